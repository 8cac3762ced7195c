"""The cases of folding: their sweep, their validity and their shrinking."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from math import inf, prod
from typing import Any

import numpy as np
from hypothesis import strategies as st

from weightcheck.properties.case import Case, Setting
from weightcheck.properties.outcomes import Violation
from weightcheck.properties.slices.recipes import HIGHEST, LOWEST, factors
from weightcheck.properties.strategies import SIDES, examples
from weightcheck.properties.units import moves
from weightcheck.properties.units.arguments import MAX_K, format_of
from weightcheck.properties.units.sweep import EPSILONS

PARAMETERS = {"eps": 1e-5, "groups": 1, "transposed": False}
VIEWS = ("transposed", "strided", "permuted", "offset")

# groups; inputs and outputs of each group; the kernel
Geometry = tuple[int, int, int, tuple[int, ...]]
GEOMETRIES: tuple[Geometry, ...] = (
    (1, 1, 2, (1, 1)),
    (4, 1, 1, (1, 1)),
    (1, 3, 3, (3, 3)),
    (2, 3, 2, (2, 3)),
    (2, 2, 2, (3,)),
    (3, 1, 2, (1, 2, 3)),
    (1, 2, 5, (7, 7)),
    (1, 3, 2, ()),
    (1, 1, 1, (4, 4)),
    (1, 65, 129, (3, 3)),
    (32, 4, 4, (3, 3)),
    (1, 2, 4096, (1, 1)),
)
KERNELS = st.lists(st.integers(1, MAX_K), min_size=1, max_size=3).map(tuple)
DRAWN = st.tuples(st.tuples(SIDES, SIDES, SIDES, KERNELS), st.integers(0, 2**32 - 1))


def cases(setting: Setting) -> Iterator[Case]:
    geometries = GEOMETRIES if setting.profile.full_sweep else GEOMETRIES[:4]
    drawn = islice(examples(DRAWN, setting.seed), setting.profile.draws // 4)
    for geometry, seed in (*((g, 4 * turn) for turn, g in enumerate(geometries)), *drawn):
        for turn, (transposed, biased) in enumerate(product((False, True), repeat=2)):
            yield build(setting, geometry, transposed, biased, seed + turn)


def build(setting: Setting, geometry: Geometry, transposed: bool, biased: bool, seed: int) -> Case:
    """Each channel has a deviation of its own, above or below √eps."""
    (groups, inputs, outputs, kernel), rng = geometry, np.random.default_rng(seed)
    first, second = (inputs, outputs) if transposed else (outputs, inputs)
    count, shape = groups * outputs, (groups * first, second, *kernel)
    std = 2 ** rng.uniform(LOWEST, (-6, 2, HIGHEST - 1)[seed % 3], count)
    arrays = {"weight": rng.uniform(-1, 1, shape) * (rng.random(shape) < 0.9)}
    arrays |= {"conv_bias": std * rng.uniform(-2, 2, count)} if biased else {}
    scale = factors(rng, (count,)) * (np.arange(count) % 7 != 6)
    arrays |= {"scale": scale, "bias": scale * rng.uniform(-1, 1, count)}
    arrays |= {"mean": std * rng.uniform(-2, 2, count), "var": std**2}
    parameters = {"eps": EPSILONS[seed % len(EPSILONS)], "groups": groups, "transposed": transposed}
    rounded = {k: format_of(k, setting.format).round(x) for k, x in arrays.items()}
    layouts: dict[str, Any] = {"weight": VIEWS[seed // 3 % len(VIEWS)], "var": "strided"}
    return Case(rounded, parameters, layouts)


def validate(case: Case, setting: Setting) -> None:
    shape, (eps, groups, transposed) = case.first.shape, map(case.parameters.get, PARAMETERS)
    if not (isinstance(eps, float) and 0 <= eps < inf):
        raise ValueError(f"eps must be finite and not negative, not {eps}")
    if len(shape) < 2 or not prod(shape) or not groups or groups < 1 or shape[0] % groups:
        raise ValueError(f"no convolution with groups={groups} has a weight of shape {shape}")
    vector = (shape[1] * groups if transposed else shape[0],)
    for name, array in case.arrays.items():
        dtype = format_of(name, setting.format).dtype
        if (array.shape, array.dtype) != (wanted := shape if name == "weight" else vector, dtype):
            got = f"{array.dtype.name} of shape {array.shape}"
            raise ValueError(f"{name} is {got}, not {dtype.name} of shape {wanted}")


def smaller(case: Case, _: Violation) -> Iterator[Case]:
    arrays = {name: x for name, x in case.arrays.items() if name != "conv_bias"}
    yield replace(case, arrays=arrays)
    yield case.with_parameters(eps=PARAMETERS["eps"])
    groups, transposed = case.parameters["groups"], case.parameters["transposed"]
    # With an axis for the groups, each axis can be cut on its own.
    weight = case.first.reshape(groups, -1, *case.first.shape[1:])
    vectors = {k: x.reshape(groups, -1) for k, x in case.arrays.items() if k != "weight"}
    for axis, length in enumerate(weight.shape):
        for chosen in moves.cuts(length):
            cut, kept = weight.take(chosen, axis), vectors
            if axis in (0, 1 + transposed):
                kept = {k: x.take(chosen, min(axis, 1)) for k, x in vectors.items()}
            smaller = case.with_first(cut.reshape(-1, *cut.shape[2:])).with_parameters(
                groups=len(cut)
            )
            yield smaller.with_arrays(**{k: x.ravel() for k, x in kept.items()})


def oversized_scale(setting: Setting) -> Iterator[Case]:
    case = build(setting, GEOMETRIES[0], False, False, 0)
    yield case.with_arrays(scale=np.resize(case.arrays["scale"], 3))
