"""How a tensor falls into slices, and back."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.views import View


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

    def view(self, shape: tuple[int, ...] | None = None) -> View:
        """Of the tensor, or of an array in this shape that has one number for each slice."""
        shape = self.shape if shape is None else shape
        split = self.shape if prod(shape) == prod(self.shape) else self.keepdims
        ordered = tuple(split[axis] for axis in self.kept + self.reduced)
        width = prod(ordered[len(self.kept) :])
        return View(shape, split, self.kept + self.reduced, ordered, ordered, self.count, width)

    def rows(self, array: Array) -> Array:
        return self.view(array.shape).rows(array)

    def restore(self, rows: Array) -> Array:
        return self.view().restore(rows)
