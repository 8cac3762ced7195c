"""Cases of the shapes that a user names. Of a huge one, a case holds only some slices."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import cycle, islice, product
from math import prod
from typing import Any

from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.views import Shape
from weightcheck.properties.case import Case, Sample, Setting
from weightcheck.properties.domain import LENGTH_KEYS
from weightcheck.properties.generation import fitting, shapes
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.further import REVEALING, SEEDS
from weightcheck.properties.generation.patterns import MAX_LENGTH, MAX_SIZE
from weightcheck.properties.generation.recipes import Recipe
from weightcheck.properties.spec.arguments import text_of
from weightcheck.properties.spec.geometry import Geometry, Pattern, with_length

# Dense slices of ordinary size, some that show a lost tail, and some on which a narrow sum stalls.
FILLINGS = (Filling(("random", "positive"), (1, 3, 0)), REVEALING, Filling(("exact",), (2,)))
# Beyond the working range's lengths only few terms have a tight sum. And these compress well.
SPARSE = Filling(("sparse",), (4, 0), ("sparse",))
DIMS, GROUPS = (-1, 0, 1), (32, 4, 3, 2, 1)  # that are tried, unless the domain has its own
SHORT = 3  # an axis that the first array lacks
SAMPLED, MOST = 2**18, 48  # elements in all, and places along one dimension
MOST_COMPILED = 8  # each place is two more pieces of a graph
COSTLY = 2**22  # elements, beyond which a reading of a shape is left out if there is another


def cases(operation: Builder, shape: Shape, setting: Setting) -> Iterator[Case]:
    for recipe, sample in recipes(operation, shape, setting):
        yield from built(operation, shape, setting, recipe, sample)


def built(
    operation: Builder, shape: Shape, setting: Setting, recipe: Recipe, sample: Sample
) -> Iterator[Case]:
    if case := operation.build(recipe, _as_it_is(operation, shape, setting)):
        yield replace(case, sample=sample)


def in_turn(turn: int) -> Recipe:
    """All but its sizes."""
    return Recipe({}, FILLINGS[turn], turn=turn, limit=-4, seed=SEEDS + turn)


def recipes(operation: Builder, shape: Shape, setting: Setting) -> list[tuple[Recipe, Sample]]:
    """A few, with the options in turn. Raises ValueError, with the cause, if there are none."""
    domain, options, axes = setting.domain, operation.options, operation.pattern.axes
    free = _as_it_is(operation, shape, setting)
    if not operation.ranks(free):
        raise ValueError(f"{operation.first} cannot have rank {len(shape)}")
    tried = {
        name: domain[name] or (DIMS if name == "dim" else (1,) if option.if_named else GROUPS)
        for name, option in options.items()
        if name in axes
    }
    readings = [dict(zip(tried, each, strict=True)) for each in product(*tried.values())]
    found, obstacles = list[tuple[Recipe, Sample]](), []
    for turn in range(len(FILLINGS)):
        possible = []
        for reading in readings:
            try:
                possible.append(at_shape(operation, shape, setting, in_turn(turn), reading))
            except ValueError as error:
                obstacles.append(error)
        found += islice(cycle(possible), turn, turn + 1)
    if not found:
        raise obstacles[0]
    sizes = [size(operation, recipe) for recipe, _ in found]
    return [x for x, n in zip(found, sizes, strict=True) if n <= max(COSTLY, min(sizes))]


def size(operation: Builder, recipe: Recipe) -> int:
    """Of the first array in the case."""
    return prod(operation.pattern.shape(recipe.sizes))


def _as_it_is(operation: Builder, shape: Shape, setting: Setting) -> Setting:
    """Under which nothing changes a recipe's sizes."""
    of_sizes = [
        *LENGTH_KEYS,
        *(name for name in operation.options if name in operation.pattern.axes),
    ]
    domain = setting.domain.but(rank=(len(shape),), **dict.fromkeys(of_sizes, ()))
    return replace(setting, domain=domain, shapes=(shape,))


def at_shape(
    operation: Builder, shape: Shape, setting: Setting, recipe: Recipe, reading: Mapping[str, Any]
) -> tuple[Recipe, Sample]:
    """`reading` has the options that say how the shape falls into axes."""
    recipe, dim = fitting.recipe(operation, recipe, setting), reading.get("dim", 0)
    if dim is not None and not -len(shape) <= dim < len(shape):
        raise ValueError(f"dim {dim} is out of range for rank {len(shape)}")
    chosen = {name: option.in_turn(recipe.turn) for name, option in operation.options.items()}
    given = operation.given(operation.tensors, chosen | dict(recipe.parameters), setting.convention)
    known: dict[str, Shape] = {name: (value,) for name, value in reading.items() if name != "dim"}
    pattern = Pattern.of(text_of(operation.tensors[operation.first].shape, given))
    sizes = dict.fromkeys(shapes.free_axes(operation, recipe.extra), (SHORT,)) | known
    sizes |= pattern.solve(operation.first, shape, known, (dim or 0) % len(shape))
    recipe = replace(recipe, sizes=sizes, dim=dim, is_given=True)

    planned = operation.plan(recipe, _as_it_is(operation, shape, setting))
    if not planned or planned[0].shape(operation.first) != shape:
        raise ValueError(f"{operation.first} cannot have it")
    geometry = planned[0]
    for key, value in {"rank": len(shape), "length": operation.striped(geometry).length}.items():
        if not setting.domain.allows(key, value):
            what = "rank" if key == "rank" else "slices of length"
            raise ValueError(f"the domain has no {what} {value}")
    if geometry.length > MAX_LENGTH:
        recipe = replace(recipe, filling=SPARSE)
    sample = _sample(operation, geometry, setting) if prod(shape) > MAX_SIZE else {}
    for dimension, (_, places) in sample.items():
        recipe = replace(recipe, sizes=with_length(recipe.sizes, dimension, len(places)))
    return recipe, sample


def _sample(operation: Builder, geometry: Geometry, setting: Setting) -> Sample:
    axes = (
        () if operation.convolves else geometry.slices
    )  # a convolution's slices share their input
    lengths = {
        (axis, k): length
        for axis in axes
        if axis not in operation.derived
        for k, length in enumerate(geometry.sizes[axis])
    }
    most = MOST_COMPILED if setting.framework.compiles else MOST
    strides = geometry.strides(operation.first)
    wraps = _wraps(prod(geometry.shape(operation.first)), setting)
    needed = {k: _needed(length, strides.get(k, 1), wraps) for k, length in lengths.items()}
    counts = {k: min(length, max(most, len(needed[k]))) for k, length in lengths.items()}
    # The needed places give way only in a costly case, and the two ends never do.
    for room, fewest in ((SAMPLED, {k: len(x) for k, x in needed.items()}), (COSTLY, {})):
        while prod(counts.values()) * geometry.length > room:
            if not (spare := [k for k, n in counts.items() if n > fewest.get(k, 2)]):
                break
            counts[max(spare, key=counts.__getitem__)] -= 1
    return {
        k: (lengths[k], _places(lengths[k], n, needed[k]))
        for k, n in counts.items()
        if n < lengths[k]
    }


def _wraps(size: int, setting: Setting) -> list[int]:
    """The first elements whose signed or unsigned offset is too large, in elements or in bytes."""
    limits = 2 ** (setting.index_bits - 1), 2**setting.index_bits
    firsts = (limit // unit for unit in (1, setting.format.dtype.itemsize) for limit in limits)
    return [first for first in firsts if first < size]


def _needed(length: int, stride: int, wraps: list[int]) -> list[int]:
    """Both ends, and for each wrap the last place that starts before it and the next one."""
    sides = (((first - 1) // stride + side) % length for first in wraps for side in (0, 1))
    return list(dict.fromkeys([0, length - 1, *sides]))


def _places(length: int, count: int, needed: list[int]) -> tuple[int, ...]:
    """Those that are needed, both sides of where a block may end, and others spread evenly."""
    powers = [2**k for k in range((length - 1).bit_length())][::-1][:8]
    edges = [*powers, *((length - 1) // block * block for block in (2**5, 2**8, 2**12))]
    wanted = [*needed, *(edge - side for edge in edges if edge for side in (0, 1))]
    wanted += [length * k // count + k % 2 for k in range(count - 1)]
    return tuple(sorted(list(dict.fromkeys([*wanted, *range(count)]))[:count]))
