"""The fixed sweep of the working range, which every seed shares. Small cases come first."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, product
from typing import Any

from weightcheck.oracles.convolution import Shape
from weightcheck.properties.case import Setting
from weightcheck.properties.slices.recipes import Layouts
from weightcheck.properties.units.forms import Branch, Filling, Form, Recipe

Plan = tuple[Form, tuple[Filling, ...]]

# The lengths have no common factor, so that the entries meet in every way.
MOMENTA = (0.9, 0.0, 0.1, 1.0, 0.99, 0.37, 0.9)
EPSILONS = (1e-5, 1e-3, 1e-4, 1e-5, 3e-5)
VIEWS: tuple[Layouts, ...] = (
    ("permuted", "permuted", "permuted"),
    ("transposed", "contiguous", "contiguous"),
    ("strided", "strided", "strided"),
    ("contiguous", "contiguous", "expanded"),
    ("offset", "offset", "offset"),
    ("contiguous", "transposed", "contiguous"),
    ("padded", "padded", "transposed"),
    ("contiguous", "contiguous", "transposed"),
    ("flipped", "flipped", "flipped"),
    ("permuted", "contiguous", "expanded"),
    ("transposed", "transposed", "transposed"),
)
MODES = tuple(product((True, False), ("NHWC", "NCHW")))

PLAIN = Filling(("random", "ramp", "holes"), (0, 2, -2))
FAINT = Filling(
    ("random", "positive", "exact"),
    (-8, -12, -6, -10),
    filters=("random", "holes"),
    z_scales=(-12, -6),
)
LOUD = Filling(
    ("exact", "random", "negative"),
    (10, 9),
    filters=("random", "positive"),
    cotangents=("parallel", "random"),
    z_scales=(10, 7),
)
MIXED = Filling(
    ("spike", "spread", "holes", "single", "positive"),
    (-12, 10, 0),
    filters=("holes", "random"),
    cotangents=("sparse", "parallel", "constant", "one_hot", "zero"),
    image_scale=0,
)
# A mean far from zero costs a one-pass variance the square of what it costs a two-pass one.
SHIFTED = Filling(("random", "ramp"), (4, 9, 0), (12, -40, 100), ("centre",), ("random", "one_hot"))
FAR = replace(SHIFTED, scales=(10, 3, 6), ratios=(1024, -1024, 400))
# With few terms the budget is tight however long the sum, so narrow products and lost tails show.
SPARSE = Filling(("sparse",), (0, 10), filters=("random",), cotangents=("sparse", "one_hot"))
SPARSE_FILTER = Filling(("random",), filters=("sparse", "centre"), cotangents=("sparse",))
# Terms of one sign, whose sum outgrows half precision.
ONE_SIGN = Filling(("positive", "ramp"), (0, 10), filters=("positive",), cotangents=("constant",))
LOPSIDED = Filling(("random",), (6,), (20,), ("head", "tail"), image_scale=0)
LONG = Filling(
    ("sparse", "ramp", "positive", "exact", "random", "spike"),
    (0, 10, -12, 10, 3),
    (0, 0, 1024, 0, -1024, 0),
    cotangents=("sparse", "constant", "random", "one_hot", "parallel"),
)
EXTREME_IMAGES = (replace(PLAIN, image_scale=10), replace(FAINT, image_scale=-12))
EVERY = (PLAIN, FAINT, FAR, LOUD, SHIFTED, MIXED)

# batch, height, width, channels
SMALL: tuple[Shape, ...] = (
    (2, 1, 1, 1),
    (1, 1, 3, 2),
    (1, 2, 1, 3),
    (2, 2, 2, 2),
    (2, 3, 4, 5),
    (3, 3, 3, 3),
    (5, 1, 1, 7),
    (1, 4, 5, 1),
    (4, 4, 8, 16),
)
MEDIUM: tuple[Shape, ...] = (
    (3, 3, 7, 33),
    (65, 1, 1, 129),
    (1, 1, 257, 6),
    (1, 33, 31, 7),
    (17, 1, 241, 6),
    (2, 7, 7, 257),
)
LARGE: tuple[Shape, ...] = ((1, 1, 3, 4096), (1, 65537, 1, 2), (32, 64, 64, 3), (4, 8, 8, 4096))


def sweep(setting: Setting, convolves: bool) -> Iterator[Recipe]:
    """A compiler pays for each form, so it gets fewer forms, and each with all its fillings."""
    plans = _unit(setting) if convolves else _batch_norm(setting)
    seeds, turns = count(), count()
    for form, fillings in plans:
        for position, filling in enumerate(fillings):
            if position == 0 or not setting.framework.compiles:
                turn = next(turns)
                momentum, eps = MOMENTA[turn % len(MOMENTA)], EPSILONS[turn % len(EPSILONS)]
                form = replace(form, momentum=momentum, eps=eps)
            seed = next(seeds)
            yield form, replace(filling, layouts=VIEWS[seed % len(VIEWS)], seed=seed)


def some_forms(convolves: bool, one_padding: bool) -> Iterator[Recipe]:
    """Endless small and plain cases, which begin with one of each layout and mode."""
    for turn in count():
        shape = SMALL[(4 + turn) % len(SMALL)]
        form = Form(shape[:3], shape[3])
        if convolves:
            k, stride, residual = (3, 1, 2, 5, 4)[turn % 5], 1 + turn % 3, (2, 1, 1)[turn % 3]
            form = _geometry(turn, k, stride, residual, one_padding)
        (form,) = _in_modes(form, [(0, 3, 1, 2, 1, 0, 1)[turn % 7]])
        yield form, replace(PLAIN, seed=turn)


def _in_modes(form: Form, modes: Iterable[int]) -> Iterator[Form]:
    for mode in modes:
        training, layout = MODES[mode % len(MODES)]
        yield replace(form, training=training, layout=layout)


def _batch_norm(setting: Setting) -> Iterator[Plan]:
    def plans(shape: Shape, modes: Iterable[int], *fillings: Filling) -> Iterator[Plan]:
        return ((form, fillings) for form in _in_modes(Form(shape[:3], shape[3]), modes))

    if not setting.profile.full_sweep:
        for turn, shape in enumerate(SMALL[1:5]):
            yield from plans(shape, [turn, 3 - turn][: 2 - setting.framework.compiles], *EVERY)
        yield from plans((1, 17, 241, 6), [0], LONG)
        return
    few = setting.framework.compiles
    for turn, shape in enumerate(SMALL):
        yield from plans(shape, (0, 1, 2 + turn % 2) if few else range(4), *EVERY)
    for turn, shape in enumerate(MEDIUM):
        yield from plans(shape, (0, 1, 2 + turn % 2), LONG, replace(MIXED, ratios=(0, 1024)))
    for turn, shape in enumerate(LARGE):
        yield from plans(shape, (0, 1, 2, 3) if turn == 0 else (0, 1) if turn < 3 else [0], LONG)


def _unit(setting: Setting) -> Iterator[Plan]:
    full, few = setting.profile.full_sweep, setting.framework.compiles
    for mode in range(4 if full or not few else 2):
        tiny = Form((1, 1, 2 + mode), 1 + mode % 3, Branch(1 + mode // 2, 1), adds=mode > 1)
        yield from ((form, EVERY) for form in _in_modes(tiny, [mode]))

    geometries = list(product((1, 2, 3), (3, 1, 2, 4, 5, 7, 6)))
    if not full:
        geometries = [(1, 3), (2, 1), (2, 2), (3, 5), (2, 7), (1, 4)][: 4 if few else None]
    turns = count()
    for number, (stride, k) in enumerate(geometries):
        if full and not few:
            choices = list(product(range(3), range(4)))
        else:  # both layouts, and the residuals and inference in turn
            choices = [((number + m) % 3, m + 2 * ((number + m) % 4 == 3)) for m in (0, 1)]
            choices = choices[number % 2 :][:1] if few and not full else choices
        for residual, mode in choices:
            turn = next(turns)
            form = _geometry(turn, k, stride, residual, "padding" in setting.keywords)
            filling = PLAIN if turn % 2 else EVERY[turn // 2 % len(EVERY)]
            yield from ((f, EVERY if few else (filling,)) for f in _in_modes(form, [mode]))

    # In inference, so that a channel's budget owes nothing to its statistics.
    if full:
        yield Form((1, 9, 8), 8, Branch(2, 7), training=False), (LOPSIDED,)
        yield Form((2, 7, 9), 8, Branch(1, 7), layout="NCHW", training=False), (LOPSIDED,)
    yield from _optional(setting)
    for turn, (form, fillings) in enumerate(_special() if full else _special()[-2:-1]):
        modes = [turn % 2] if few or not full else [0, 1] + [2 + turn % 2] * (len(fillings) > 1)
        yield from ((f, fillings) for f in _in_modes(form, modes))


def _geometry(turn: int, k: int, stride: int, residual: int, one_padding: bool) -> Form:
    """Unequal sides that leave each remainder of the stride, and images smaller than the filter."""
    height = (k + stride, 2, 2 * stride + 1, k + 1, 3)[turn % 5]
    width = stride + 2 + turn % 7 % 3 + (turn % 11 < 4) * k
    inputs, channels = ((2, 3), (3, 2), (1, 2), (3, 3), (4, 1), (k, 2), (2, 5))[turn % 7]
    shortcut_k = k if one_padding else (1, k, 3, 1, 2, k, 5)[turn // 2 % 7]
    shortcut = Branch((3, 1, inputs, 2, 5)[turn % 5], shortcut_k, 1 + turn // 3 % 7 % 3)
    return Form(
        ((2, 1, 3, 2, 1)[turn // 3 % 5], height, width),
        channels,
        Branch(inputs, k, stride),
        adds=residual == 1,
        shortcut=shortcut if residual == 2 else None,
    )


def _special() -> list[Plan]:
    """Lengths around a block's, deep sums, and the ends of the working range."""
    tight = (SPARSE_FILTER, SPARSE, ONE_SIGN)
    return [
        (Form((2, 3, 3), 3, Branch(3, 3), shortcut=Branch(3, 3)), (PLAIN, *EXTREME_IMAGES, FAR)),
        (Form((2, 3, 4), 2, Branch(2, 2), shortcut=Branch(1, 2, 2)), (FAINT, FAR, LOUD, SHIFTED)),
        (Form((1, 3, 2), 17, Branch(33, 3), adds=True), (PLAIN, *tight)),
        (Form((2, 1, 3), 129, Branch(65, 1), shortcut=Branch(129, 1, 2)), (PLAIN, *tight)),
        (Form((33, 2, 1), 9, Branch(8, 1), adds=True), (PLAIN, FAR, SPARSE)),
        (Form((1, 33, 65), 2, Branch(3, 7, 2)), (PLAIN, SPARSE)),
        (Form((1, 3, 257), 2, Branch(2, 3), adds=True), (PLAIN, LOUD)),
        (Form((1, 257, 3), 2, Branch(1, 3), adds=True), (PLAIN, FAINT)),
        (Form((1, 4, 3), 2, Branch(512, 3)), tight),
        (Form((1, 2, 2), 2, Branch(2049, 1), adds=True), tight),
        (Form((2, 8, 8), 64, Branch(64, 3), adds=True), (PLAIN, SPARSE_FILTER)),
        (Form((1, 1, 3), 4096, Branch(2, 1)), (PLAIN,)),
        (Form((1, 17, 241), 2, Branch(5, 1), adds=True), (replace(LONG, filters=("centre",)),)),
        (Form((8, 128, 128), 2, Branch(2, 1)), (replace(LONG, filters=("centre", "random")),)),
    ]


def _optional(setting: Setting) -> Iterator[Plan]:
    """Only the activation is varied beside a shortcut, to which the others may or may not apply."""
    variations: list[tuple[int, int, dict[str, Any]]] = [
        (3, 1, {"padding": 0}),
        (3, 1, {"dilation": 2}),
        (1, 1, {"groups": 2}),
        (1, 1, {"act": None}),
        (2, 2, {"padding": 2, "dilation": 3, "groups": 3, "act": None}),
        (1, 2, {"padding": 1}),
        (3, 2, {"groups": 6}),
        (3, 1, {"padding": 2, "dilation": 2}),
        (4, 3, {"padding": 3, "groups": 2}),
    ]
    full = setting.profile.full_sweep
    for turn, (k, stride, optional) in enumerate(variations[: None if full else 5]):
        if named := {key: value for key, value in optional.items() if key in setting.keywords}:
            shortcut = Branch(2, k, 2) if [*named] == ["act"] else None
            main, channels = Branch(6, k, stride), 6 * (1 + turn % 2)
            form = Form((2, 6, 7), channels, main, turn % 2 == 1, shortcut, optional=named)
            modes = range(4) if full and not setting.framework.compiles else [turn % 3]
            yield from ((f, (PLAIN,)) for f in _in_modes(form, modes))
