"""How an array becomes rows, one for each slice, and back."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count
from math import prod

import numpy as np

from weightcheck.oracles.boxes import Box, extent, meeting, whole
from weightcheck.oracles.deferred import Stored, reshaped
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
        ordered = elements.reshape(self._ordered)
        return ordered.transpose(self._inverse).reshape(self.shape)

    def places(self, flat: int) -> dict[int, Array]:
        """The rows that hold an element, each with its columns that do."""
        index = np.unravel_index(flat, self.split)
        ordered = np.ravel_multi_index([index[axis] for axis in self.order], self._ordered)
        position = np.unravel_index(ordered, self.own)
        box = [
            slice(k, k + 1) if own == full else slice(0, full)
            for k, own, full in zip(position, self.own, self.full, strict=True)
        ]
        copies = np.ravel_multi_index(tuple(np.mgrid[box]), self.full).ravel()
        rows, columns = np.divmod(copies, self.width)
        return dict.fromkeys(np.unique(rows).tolist(), np.unique(columns))

    # Large arrays are read a box at a time, and never copied.

    @cached_property
    def grid(self) -> Shape:
        """`full` without its ones. The first `kept` of these axes tell rows apart."""
        return tuple(n for n in self.full if n > 1)

    @cached_property
    def kept(self) -> int:
        return next(k for k in count() if prod(self.grid[:k]) == self.height)

    @cached_property
    def on_grid(self) -> Shape:
        """`own` along the same axes."""
        return tuple(own for own, full in zip(self.own, self.full, strict=True) if full > 1)

    def gridded(self, array: Stored) -> Stored:
        return reshaped(reshaped(array, self.split).transpose(self.order), self.on_grid)

    def completed(self, box: Box) -> Box:
        """With the grid's axes. Those that the box lacks are whole."""
        return (*box, *whole(self.grid[len(box) :]))[: len(self.grid)]

    def block(self, gridded: Stored, box: Box) -> Array:
        """The rows of a box of the grid."""
        shape = extent(box := self.completed(box))
        elements = np.broadcast_to(gridded[meeting(box, self.on_grid)], shape)
        return elements.reshape(prod(shape[: self.kept]), -1)

    def row(self, array: Stored, number: int) -> Array:
        box = tuple(slice(k, k + 1) for k in np.unravel_index(number, self.grid[: self.kept]))
        return self.block(self.gridded(array), box).ravel()

    def flat(self, position: Shape) -> int:
        """The index in the array of the element at this position of the grid."""
        ordered = np.unravel_index(np.ravel_multi_index(position, self.on_grid), self._ordered)
        return int(np.ravel_multi_index([ordered[k] for k in self._inverse], self.split))

    @cached_property
    def _ordered(self) -> Shape:
        return tuple(self.split[axis] for axis in self.order)

    @cached_property
    def _inverse(self) -> list[int]:
        return sorted(range(len(self.order)), key=self.order.__getitem__)
