"""Cases of shapes just beyond what a signed 32-bit offset can reach."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import ceil, prod

from weightcheck.oracles.views import Shape
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.generation import fitting, given_shapes, shapes
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.spec.geometry import Geometry, with_length

# A slice's length, and whether slices are columns. Kernels have paths of their own for each.
SLICES = ((4096, False), (20_000, True), (32_805, False))
FEW = 4  # slices, before they are multiplied
IMAGE = (5, 8)  # for an operation that takes only images
# A kernel may wrap only the offset at which a block of rows starts, so one must start beyond.
BEYOND = 1 + 1 / 32


def cases(operation: Builder, setting: Setting) -> Iterator[Case]:
    """None, if slices cannot be sampled or the domain has no such shape."""
    for turn in range(0 if operation.convolves else len(SLICES)):
        with suppress(ValueError):
            yield from _in_turn(operation, setting, turn)


def _in_turn(operation: Builder, setting: Setting, turn: int) -> Iterator[Case]:
    """A small case is moved into the domain, and then gets more slices."""
    recipe, (length, across) = given_shapes.in_turn(turn), SLICES[turn]
    image = IMAGE if min(operation.tensors[operation.first].ranks) > 3 else ()
    matrix, dim = shapes.matrix(operation, setting, FEW, length // prod(image), across)
    small = replace(recipe, sizes=shapes.from_shape(operation, matrix + image, dim))
    if not (planned := operation.plan(fitting.recipe(operation, small, setting), setting)):
        return
    geometry, given = planned
    reading = {name: given[name] for name in operation.options if name in operation.pattern.axes}
    shape = _grown(operation, geometry, setting)
    sampled = given_shapes.at_shape(operation, shape, setting, recipe, reading)
    yield from given_shapes.built(operation, shape, setting, *sampled)


def _grown(operation: Builder, geometry: Geometry, setting: Setting) -> Shape:
    """So that the outermost index times its stride passes the limit, and not only a sum of such."""
    pattern, striped = (
        geometry.patterns[operation.first],
        shapes.slice_axes(operation, setting.convention),
    )
    fixed = {*operation.derived, *operation.longest, *operation.options.keys() - {"dim"}}
    free = [k for k in pattern.places(geometry.sizes) if k[0] in set(geometry.slices) - fixed]
    if not free:
        raise ValueError("its slices cannot be multiplied")
    grown = min(free, key=lambda dimension: dimension[0] not in striped)
    step = setting.domain.multiple if operation.is_elementwise else 1  # the tensor is one slice

    def at(steps: int) -> Shape:
        return pattern.shape(with_length(geometry.sizes, grown, steps * step))

    steps = ceil(2 ** (setting.index_bits - 1) * BEYOND / prod(at(1)))
    outermost = next(length for length in at(steps + 1) if length > 1)
    return at(ceil(steps * outermost / (outermost - 1)) | 1)  # odd, for a ragged last block
