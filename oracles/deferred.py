"""Arrays that are read a box at a time, since a copy would take as much memory again.

They stand for a tensor on a GPU, a list of arrays end to end, or a shape that strides cannot give.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from weightcheck.oracles.boxes import Box, cut, extent, inside, meeting, whole
from weightcheck.oracles.formats import Array

SMALL = 2**16  # elements, up to which an array is simply read


@dataclass(frozen=True, eq=False)
class Deferred:
    """It has as much of an array's interface as judging and describing one take."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Box], Array]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.read(whole(self.shape)), dtype)

    def __getitem__(self, key: Box | slice | int) -> Any:
        """A box, or an element or a run of a vector."""
        if isinstance(key, tuple):
            return self.read(key)
        if isinstance(key, int):
            return self[key : key + 1 or None][0]
        return self.read((slice(*key.indices(self.size)[:2]),))

    def __eq__(self, number: Any) -> Any:
        return Deferred(self.shape, np.dtype(bool), lambda box: self.read(box) == number)

    def all(self) -> bool:
        return all(self.read(box).all() for box in cut(self.shape, SMALL))

    def reshape(self, shape: tuple[int, ...]) -> "Stored":
        return reshaped(self, shape)

    def ravel(self) -> "Stored":
        return reshaped(self, (self.size,))

    def transpose(self, order: Sequence[int]) -> "Deferred":
        if list(order) == (inverse := np.argsort(order).tolist()) == sorted(order):
            return self

        def read(box: Box) -> Array:
            return self.read(tuple(box[k] for k in inverse)).transpose(order)

        return Deferred(tuple(self.shape[k] for k in order), self.dtype, read)


Stored = Array | Deferred
STORED = (np.ndarray, Deferred)


def deferred(shape: tuple[int, ...], dtype: np.dtype[Any], read: Callable[[Box], Array]) -> Any:
    """A small array is read at once."""
    return Deferred(shape, dtype, read) if prod(shape) > SMALL else read(whole(shape))


def window(array: Stored, box: Box) -> Stored:
    if isinstance(array, np.ndarray) or extent(box) == array.shape:
        return array[box] if isinstance(array, np.ndarray) else array
    return Deferred(extent(box), array.dtype, lambda part: array[inside(box, part)])


def spread(array: Stored, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Broadcast and cast. Raises ValueError if it does not fit the shape."""
    np.broadcast_to(np.broadcast_to(0, array.shape), shape)
    array = reshaped(array, (1,) * (len(shape) - array.ndim) + array.shape)

    def read(box: Box) -> Array:
        part = array[meeting(box, array.shape)].astype(dtype, copy=False)
        return np.broadcast_to(part, extent(box))

    return deferred(shape, dtype, read)


def end_to_end(arrays: Sequence[Stored], dtype: np.dtype[Any]) -> Any:
    """As one row."""
    parts = [reshaped(x, (x.size,)) for x in arrays if x.size]
    starts = [0, *accumulate(x.size for x in parts)]

    def read(box: Box) -> Array:
        start, stop = box[1].start, box[1].stop
        numbers = range(bisect_right(starts, start) - 1, bisect_right(starts, stop - 1))
        runs = [parts[k][max(start - starts[k], 0) : stop - starts[k]] for k in numbers]
        runs = [run.astype(dtype, copy=False) for run in runs]
        return np.asarray(runs[0] if len(runs) == 1 else np.concatenate(runs))[None]

    return deferred((1, starts[-1]), dtype, read) if parts else np.empty((1, 0), dtype)


def reshaped(array: Stored, shape: tuple[int, ...]) -> Stored:
    """A view where there is one."""
    old = array.shape
    if old == shape:
        return array
    if isinstance(array, np.ndarray) and (array.size <= SMALL or _has_view(array, shape)):
        return array.reshape(shape)
    if [n for n in old if n > 1] == [n for n in shape if n > 1]:
        return _with_other_ones(array, shape)
    groups = list(_groups(old, shape))

    def read(box: Box) -> Array:
        """Each group is read as a run that covers the box's part of it."""
        source, runs, covers = list(whole(old)), [], list(whole(shape))
        for theirs, ours in groups:
            corners = zip(*((side.start, side.stop - 1) for side in box[ours]), strict=True)
            ends = [int(np.ravel_multi_index(corner, shape[ours])) for corner in corners]
            covers[ours], first, last = _cover(shape[ours], *ends)
            source[theirs], start, stop = _cover(old[theirs], first, last)
            runs.append((stop + 1 - start, slice(first - start, last + 1 - start)))
        lengths, wanted = zip(*runs, strict=True)
        covered = array[tuple(source)].reshape(lengths)[wanted].reshape(extent(tuple(covers)))
        pairs = zip(box, covers, strict=True)
        return np.asarray(covered[*(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)])

    return Deferred(shape, array.dtype, read)


def _with_other_ones(array: Stored, shape: tuple[int, ...]) -> Deferred:
    ours = iter(k for k, n in enumerate(shape) if n > 1)
    axes = [next(ours) if n > 1 else None for n in array.shape]

    def read(box: Box) -> Array:
        part: Array = array[tuple([slice(0, 1) if k is None else box[k] for k in axes])]
        return part.reshape(extent(box))

    return Deferred(shape, array.dtype, read)


def _groups(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold as many elements in both shapes."""
    before = [{prod(shape[:k]): k for k in range(len(shape) + 1)} for shape in (old, new)]
    for a, b in pairwise(sorted(before[0].keys() & before[1].keys())):
        yield slice(before[0][a], before[0][b]), slice(before[1][a], before[1][b])


def _has_view(array: Array, shape: Sequence[int]) -> bool:
    array = array.squeeze()
    return all(
        array.strides[k] == array.strides[k + 1] * array.shape[k + 1]
        for axes, _ in _groups(array.shape, shape)
        for k in range(axes.start, axes.stop - 1)
    )


def _cover(shape: Sequence[int], first: int, last: int) -> tuple[list[slice], int, int]:
    """The least box that is a run of elements and holds these two, and that run's own ends."""
    sides = []
    for axis in range(len(shape)):
        stride, n = prod(shape[axis + 1 :]), shape[axis]
        sides.append(slice(first // stride % n, last // stride % n + 1))
        if first // stride != last // stride:
            first, last = first - first % stride, last - last % stride + stride - 1
    return sides, first, last
