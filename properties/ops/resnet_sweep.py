"""The sweep of the ResNet unit: the geometries of its convolutions. Small cases come first."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, product
from typing import Any

from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.ops.resnet_unit import BRANCH
from weightcheck.oracles.primitives.convolution import SPARSE, SPARSE_FILTER
from weightcheck.oracles.primitives.moments import FAR, SHIFTED
from weightcheck.oracles.views import Shape
from weightcheck.properties.case import Setting
from weightcheck.properties.generation.recipes import Recipe
from weightcheck.properties.ops.batch_norm import EVERY, FAINT, LONG, LOUD, PLAIN, Plan, in_modes

ADDED, SHORTCUT = ("z",), ("z", *(f"{name}_z" for name in BRANCH))

# Terms of one sign, whose sum outgrows half precision.
ONE_SIGN = Filling(("positive", "ramp"), (0, 10), ("constant",), filters=("positive",))
LOPSIDED = Filling(scales=(6,), ratios=(20,), filters=("head", "tail"), image_scale=0)

Branch = tuple[int, int, int]  # input channels, k, stride


def form(
    image: Shape, channels: int, main: Branch, residual: Branch | bool = False, **optional: Any
) -> Recipe:
    """The image is batch, height and width. The residual is a shortcut, or True for an added z."""
    groups, (inputs, k, stride) = optional.get("groups", 1), main
    sizes = dict(zip("nhw", image, strict=True))
    sizes |= {"groups": groups, "o": channels // groups, "i": inputs // groups, "k": k}
    parameters = {"stride": stride, "stride_z": 1, **optional}
    extra: tuple[str, ...] = ADDED if residual else ()
    if isinstance(residual, tuple):
        (sizes["i_z"], sizes["k_z"], parameters["stride_z"]), extra = residual, SHORTCUT
    return Recipe(
        {k: (n,) for k, n in sizes.items()}, parameters=parameters, extra=frozenset(extra)
    )


def geometry(turn: int, k: int, stride: int, residual: int, one_padding: bool) -> Recipe:
    """Unequal sides that leave each remainder of the stride, and images smaller than the filter."""
    height = (k + stride, 2, 2 * stride + 1, k + 1, 3)[turn % 5]
    width = stride + 2 + turn % 7 % 3 + (turn % 11 < 4) * k
    inputs, channels = ((2, 3), (3, 2), (1, 2), (3, 3), (4, 1), (k, 2), (2, 5))[turn % 7]
    shortcut_k = k if one_padding else (1, k, 3, 1, 2, k, 5)[turn // 2 % 7]
    shortcut = ((3, 1, inputs, 2, 5)[turn % 5], shortcut_k, 1 + turn // 3 % 7 % 3)
    image = ((2, 1, 3, 2, 1)[turn // 3 % 5], height, width)
    return form(image, channels, (inputs, k, stride), shortcut if residual == 2 else residual == 1)


def plain_forms(count: int) -> Iterator[Recipe]:
    for turn in range(count):
        yield geometry(turn, (3, 1, 2, 5, 4)[turn % 5], 1 + turn % 3, (2, 1, 1)[turn % 3], True)


def plans(setting: Setting) -> Iterator[Plan]:
    """A compiler pays for each form, so it gets fewer forms, and each with all its fillings."""
    full, few = setting.profile.full_sweep, setting.framework.compiles
    for mode in range(4 if full or not few else 2):
        tiny = form((1, 1, 2 + mode), 1 + mode % 3, (1 + mode // 2, 1, 1), mode > 1)
        yield from in_modes(tiny, [mode], EVERY)

    kernels = list(product((1, 2, 3), (3, 1, 2, 4, 5, 7, 6)))
    if not full:
        kernels = [(1, 3), (2, 1), (2, 2), (3, 5), (2, 7), (1, 4)][: 4 if few else None]
    turns = count()
    for number, (stride, k) in enumerate(kernels):
        if full and not few:
            choices = list(product(range(3), range(4)))
        else:  # both layouts, and the residuals and inference in turn
            choices = [((number + m) % 3, m + 2 * ((number + m) % 4 == 3)) for m in (0, 1)]
            choices = [choices[number % 2]] if few and not full else choices
        for residual, mode in choices:
            turn = next(turns)
            filling = PLAIN if turn % 2 else EVERY[turn // 2 % len(EVERY)]
            recipe = geometry(turn, k, stride, residual, "padding" in setting.keywords)
            yield from in_modes(recipe, [mode], EVERY if few else [filling])

    if full:  # in inference, so that a channel's budget owes nothing to its statistics
        yield from in_modes(form((1, 9, 8), 8, (2, 7, 1)), [2], [LOPSIDED])
        yield from in_modes(form((2, 7, 9), 8, (1, 7, 1)), [3], [LOPSIDED])
    yield from _with_keywords(setting)
    for turn, (recipe, fillings) in enumerate(_special() if full else _special()[-2:-1]):
        modes = [turn % 2]
        if full and not few:
            modes = [0, 1, 2 + turn % 2] if len(fillings) > 1 else [0, 1]
        yield from in_modes(recipe, modes, fillings)


def _special() -> list[Plan]:
    """Lengths around a block's, deep sums, and the ends of the working range."""
    tight = (SPARSE_FILTER, SPARSE, ONE_SIGN)
    extreme_images = (replace(PLAIN, image_scale=10), replace(FAINT, image_scale=-12))
    return [
        (form((2, 3, 3), 3, (3, 3, 1), (3, 3, 1)), (PLAIN, *extreme_images, FAR)),
        (form((2, 3, 4), 2, (2, 2, 1), (1, 2, 2)), (FAINT, FAR, LOUD, SHIFTED)),
        (form((1, 3, 2), 17, (33, 3, 1), True), (PLAIN, *tight)),
        (form((2, 1, 3), 129, (65, 1, 1), (129, 1, 2)), (PLAIN, *tight)),
        (form((33, 2, 1), 9, (8, 1, 1), True), (PLAIN, FAR, SPARSE)),
        (form((1, 33, 65), 2, (3, 7, 2)), (PLAIN, SPARSE)),
        (form((1, 3, 257), 2, (2, 3, 1), True), (PLAIN, LOUD)),
        (form((1, 257, 3), 2, (1, 3, 1), True), (PLAIN, FAINT)),
        (form((1, 4, 3), 2, (512, 3, 1)), tight),
        (form((1, 2, 2), 2, (2049, 1, 1), True), tight),
        (form((2, 8, 8), 64, (64, 3, 1), True), (PLAIN, SPARSE_FILTER)),
        (form((1, 1, 3), 4096, (2, 1, 1)), (PLAIN,)),
        (form((1, 17, 241), 2, (5, 1, 1), True), (replace(LONG, filters=("centre",)),)),
        (form((8, 128, 128), 2, (2, 1, 1)), (replace(LONG, filters=("centre", "random")),)),
    ]


def _with_keywords(setting: Setting) -> Iterator[Plan]:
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
            residual = (2, k, 2) if [*named] == ["act"] else turn % 2 == 1
            recipe = form((2, 6, 7), 6 * (1 + turn % 2), (6, k, stride), residual, **named)
            modes = range(4) if full and not setting.framework.compiles else [turn % 3]
            yield from in_modes(recipe, modes, [PLAIN])
