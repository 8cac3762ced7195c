"""Batch norm, and what the ResNet unit and folding share with it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, product

import numpy as np
from numpy.random import Generator

from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.formats import Array
from weightcheck.oracles.ops import batch_norm
from weightcheck.oracles.primitives.moments import FAR, SHIFTED
from weightcheck.oracles.views import Shape
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks import statistics
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.generation.patterns import MARGIN, MAX_RATIO, factors
from weightcheck.properties.generation.recipes import Draft, Layouts, Recipe
from weightcheck.properties.generation.values import ANY_SCALE, CENTRED, FACTORS, SHIFTS, Values
from weightcheck.properties.operation import Property
from weightcheck.properties.ops import running_statistics
from weightcheck.properties.spec.arguments import FINITE, SHARE, Given, Option, Result, Tensor

# The lengths of these lists have no common factor, so that their entries meet in every way.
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
POOLED = ((0,), (1, 2), (2, 3), (0, 1, 2, 3))
MODES = tuple(product((True, False), ("NHWC", "NCHW")))

EPS = Option(EPSILONS, FINITE, span=(1e-5, 1e-3))
OPTIONS = {
    "momentum": Option(MOMENTA, SHARE, span=(0, 1)),
    "eps": replace(EPS, invalid=[-1e-5]),
    "layout": Option(["NHWC", "NCHW"], invalid=["NWHC"]),
    "training": Option([True, True, False]),
}
MEANS = Values(ANY_SCALE.fill, lambda rows: True, usual=0.0)
VARIANCES = Values(ANY_SCALE.fill, lambda rows: (rows >= 0).all())

PLAIN = Filling(("random", "ramp", "holes"), (0, 2, -2))
FAINT = Filling(("random", "positive", "exact"), (-8, -12, -6, -10))
FAINT = replace(FAINT, filters=("random", "holes"), added_scales=(-12, -6))
LOUD = Filling(("exact", "random", "negative"), (10, 9), ("parallel", "random"))
LOUD = replace(LOUD, filters=("random", "positive"), added_scales=(10, 7))
MIXED = Filling(
    ("spike", "spread", "holes", "single", "positive"),
    (-12, 10, 0),
    ("sparse", "parallel", "constant", "one_hot", "zero"),
    filters=("holes", "random"),
    image_scale=0,
)
LONG = Filling(
    ("sparse", "ramp", "positive", "exact", "random", "spike"),
    (0, 10, -12, 10, 3),
    ("sparse", "constant", "random", "one_hot", "parallel"),
    (0, 0, 1024, 0, -1024, 0),
)
EVERY = (PLAIN, FAINT, FAR, LOUD, SHIFTED, MIXED)

# batch, height, width, channels
SMALL = [(2, 1, 1, 1), (1, 1, 3, 2), (1, 2, 1, 3), (2, 2, 2, 2), (2, 3, 4, 5), (3, 3, 3, 3)]
SMALL += [(5, 1, 1, 7), (1, 4, 5, 1), (4, 4, 8, 16)]
MEDIUM = [(3, 3, 7, 33), (65, 1, 1, 129), (1, 1, 257, 6), (1, 33, 31, 7), (17, 1, 241, 6)]
MEDIUM += [(2, 7, 7, 257)]
LARGE = ((1, 1, 3, 4096), (1, 65537, 1, 2), (32, 64, 64, 3), (4, 8, 8, 4096))

Plan = tuple[Recipe, Sequence[Filling]]  # shapes and parameters, and the fillings that they get


def vectors(optional: bool = False, extra: bool = False, end: str = "") -> dict[str, Tensor]:
    vector = Tensor("c", dtype="accumulator", extra=extra)
    return {
        f"scale{end}": replace(vector, values=FACTORS, optional=optional, checked=not extra),
        f"bias{end}": replace(vector, values=SHIFTS, optional=optional),
        f"mean{end}": replace(vector, values=MEANS, learned=False),
        f"var{end}": replace(vector, values=VARIANCES, learned=False),
    }


def vector_rows(rng: Generator, rows: Array, given: Given, end: str = "") -> dict[str, Array]:
    """Each is of a size at which it matters beside the batch, without hiding it."""
    count, mean, var, eps = len(rows), rows.mean(1), rows.var(1), given["eps"]
    scale, kind = factors(rng, (count,)), rng.integers(0, 16, count)
    bias = (
        scale * rng.uniform(-1, 1, count) * np.sqrt(var / (var + eps) if rows.shape[1] > 1 else 1)
    )
    bias = np.select([kind < 2, kind == 2], [factors(rng, (count,)), 0], bias)
    scale[(kind == 0) & (np.arange(count) > 0)] = 0
    mean = mean + np.sqrt(var) * rng.uniform(-1, 1, count)
    var = np.maximum(var * 2 ** rng.uniform(-2, 2, count), (mean / MAX_RATIO / MARGIN) ** 2)
    fresh = (kind == 3) | (kind == 4)  # as in a new layer
    mean[fresh], var[fresh], scale[kind == 3], bias[kind == 3] = 0, 1, 1, 0
    unset = (kind == 5) & (given["training"] | (rows.var(1) + mean**2 < eps))
    mean[unset], var[unset] = 0, 0
    found = {"scale": scale, "bias": bias, "mean": mean, "var": var}
    return {name + end: vector[:, None] for name, vector in found.items()}


def statistics_in_range(case: Case, end: str = "") -> bool:
    mean, var = (case.arrays[name + end].astype(float) for name in ("mean", "var"))
    is_centred = (mean**2 <= MAX_RATIO**2 * (var + case.parameters["eps"])).all()
    return bool(case.parameters["training"] or is_centred)


def in_modes(recipe: Recipe, modes: Iterable[int], fillings: Sequence[Filling]) -> Iterator[Plan]:
    for mode in modes:
        training, layout = MODES[mode % len(MODES)]
        yield (
            recipe.but(parameters={**recipe.parameters, "training": training, "layout": layout}),
            fillings,
        )


def dealt(plans: Iterable[Plan], setting: Setting) -> Iterator[Recipe]:
    """With momentum, eps and views in turn. A compiler gets the same for all a plan's fillings."""
    seeds, turns = count(), count()
    for recipe, fillings in plans:
        for position, filling in enumerate(fillings):
            if position == 0 or not setting.framework.compiles:
                recipe = recipe.but(turn=next(turns))
            seed = next(seeds)
            views = {"layouts": VIEWS[seed % len(VIEWS)], "pooled": POOLED[seed % len(POOLED)]}
            yield recipe.but(filling=filling, seed=seed, **views)


def _images(shape: Shape) -> Recipe:
    return Recipe({"n": shape[:1], "s": shape[1:3], "c": shape[3:]}, periodic=shape[3] > 2**10)


class BatchNorm(TensorOperation):
    name = "batch_norm"
    call_form = "f(x, scale, bias, mean, var, *, momentum, eps, layout, training)"
    meaning = "y, (new_mean, new_var): each channel is standardized, scaled and shifted"
    oracle = batch_norm.ORACLE
    arguments = {
        "x": Tensor(
            lambda given: "n c *s" if given["layout"] == "NCHW" else "n *s c", CENTRED, ranks=[4]
        ),
        **vectors(optional=True),
        **OPTIONS,
    }
    slices = "c"
    results = {
        "y": Result(),
        "new_mean": Result("the new running mean", "c", "statistic", wide=True),
        "new_var": Result("the new running variance", "c", "statistic", wide=True),
        "saved_mean": Result("the saved mean", "c", "intermediate", wide=True),
        "saved_invstd": Result("the saved inverse deviation", "c", "intermediate", wide=True),
    }
    returns = ("y", ("new_mean", "new_var"))
    keys = ("running_variance", "momentum_weights", "eps_position")
    has_range_map, attempts = False, 8

    def fill(self, draft: Draft) -> None:
        x = CENTRED.fill(draft, "x")
        draft.rows = {"x": x, **vector_rows(draft.rng, x, draft.given)}

    def admits(self, case: Case, setting: Setting) -> bool:
        return statistics_in_range(case)

    def recipes(self, setting: Setting) -> Iterator[Recipe]:
        return dealt(self._plans(setting), setting)

    def _plans(self, setting: Setting) -> Iterator[Plan]:
        few = setting.framework.compiles
        if not setting.profile.full_sweep:
            for turn, shape in enumerate(SMALL[1:5]):
                yield from in_modes(_images(shape), [turn] if few else [turn, 3 - turn], EVERY)
            yield from in_modes(_images((1, 17, 241, 6)), [0], [LONG])
            return
        for turn, shape in enumerate(SMALL):
            yield from in_modes(_images(shape), (0, 1, 2 + turn % 2) if few else range(4), EVERY)
        for turn, shape in enumerate(MEDIUM):
            fillings = (LONG, replace(MIXED, ratios=(0, 1024)))
            yield from in_modes(_images(shape), (0, 1, 2 + turn % 2), fillings)
        for shape, modes in zip(LARGE, (4, 2, 2, 1), strict=True):
            yield from in_modes(_images(shape), range(modes), [LONG])

    def own_properties(self) -> Iterator[Property]:
        forms = (_images(SMALL[(4 + turn) % len(SMALL)]) for turn in range(24))
        yield from running_statistics.properties(self, list(plain_recipes(forms)))
        yield running_statistics.wide_statistics(self)
        yield statistics.cancellation(self)


def plain_recipes(forms: Iterable[Recipe]) -> Iterator[Recipe]:
    """They begin with one of each layout and mode."""
    for turn, form in enumerate(forms):
        ((recipe, _),) = in_modes(form, [(0, 3, 1, 2, 1, 0, 1)[turn % 7]], ())
        yield recipe.but(filling=PLAIN, seed=turn)
