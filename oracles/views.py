"""How an array becomes rows, one for each slice, and back."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from weightcheck.oracles.formats import Array

Shape = tuple[int, ...]


@dataclass(frozen=True)
class View:
    """An array that slices share, such as a weight for each column, is repeated for each."""

    shape: Shape
    split: Shape  # the lengths of its axes, as they lie in memory
    order: tuple[int, ...]  # of these, with those that tell rows apart first
    own: Shape  # the lengths in that order, with a 1 for each axis along which it is repeated
    full: Shape  # the same, once it is repeated
    height: int
    width: int
    aligned: bool = True  # its elements line up with a slice's, unlike a convolution's input

    @staticmethod
    def of_rows(shape: Shape) -> "View":
        return View(shape, shape, (0, 1), shape, shape, shape[0], shape[1])

    @property
    def is_shared(self) -> bool:
        return self.own != self.full

    def rows(self, array: Array) -> Array:
        ordered = array.reshape(self.split).transpose(self.order)
        if self.is_shared:
            ordered = np.broadcast_to(ordered.reshape(self.own), self.full)
        return ordered.reshape(self.height, self.width)

    def restore(self, rows: Array) -> Array:
        """The inverse of `rows`. Of a repeated element, the first copy counts."""
        if self.is_shared:
            rows = rows.reshape(self.full)[tuple(map(slice, self.own))]
        return self.from_ordered(rows)

    def copies(self, rows: Array) -> Array:
        """A row for each element of the array, with all its copies."""
        repeated = [own != full for own, full in zip(self.own, self.full, strict=True)]
        last = np.argsort(repeated, kind="stable")
        return rows.reshape(self.full).transpose(last).reshape(prod(self.own), -1)

    def from_ordered(self, elements: Array) -> Array:
        ordered = elements.reshape([self.split[axis] for axis in self.order])
        return ordered.transpose(self._inverse).reshape(self.shape)

    def places(self, flat: int) -> dict[int, Array]:
        """The rows that hold an element, each with its columns that do."""
        marked = np.zeros(prod(self.shape), bool)
        marked[flat] = True
        rows = self.rows(marked)
        return {row: np.flatnonzero(rows[row]) for row in np.flatnonzero(rows.any(1)).tolist()}

    @cached_property
    def _inverse(self) -> list[int]:
        return sorted(range(len(self.order)), key=self.order.__getitem__)
