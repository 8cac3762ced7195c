"""How a tensor falls into slices, and back."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array


@dataclass(frozen=True)
class Slicing:
    shape: tuple[int, ...]
    reduced: tuple[int, ...]  # the axes that a norm runs over

    @staticmethod
    @lru_cache(maxsize=256)
    def of(shape: tuple[int, ...], dim: int | None, convention: Convention) -> "Slicing":
        axes = range(len(shape))
        if dim is None:
            return Slicing(shape, tuple(axes))
        if convention.axis == "reduced":
            return Slicing(shape, (axes[dim],))
        return Slicing(shape, tuple(axis for axis in axes if axis != axes[dim]))

    @cached_property
    def kept(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.reduced)

    @cached_property
    def count(self) -> int:
        return prod(self.shape[axis] for axis in self.kept)

    @cached_property
    def length(self) -> int:
        return prod(self.shape[axis] for axis in self.reduced)

    @cached_property
    def keepdims(self) -> tuple[int, ...]:
        """The shape of one number per slice."""
        return tuple(1 if axis in self.reduced else size for axis, size in enumerate(self.shape))

    @cached_property
    def flat(self) -> tuple[int, ...]:
        """The same without the reduced axes."""
        return tuple(self.shape[axis] for axis in self.kept) or (1,)

    def rows(self, array: Array) -> Array:
        """One row per slice, of the tensor or of one number per slice."""
        return array.transpose(self.kept + self.reduced).reshape(self.count, -1)

    def restore(self, rows: Array, shape: tuple[int, ...] | None = None) -> Array:
        """The inverse of `rows`, and then in another shape if one is given."""
        order = self.kept + self.reduced
        sizes = self.shape if rows.shape[1] == self.length else self.keepdims
        tensor = rows.reshape([sizes[axis] for axis in order])
        tensor = tensor.transpose([order.index(axis) for axis in range(len(order))])
        return tensor if shape is None else tensor.reshape(shape)
