"""Boxes: the parts into which large arrays are cut, and the threads that share them out."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import pairwise, product
from typing import TypeVar

Box = tuple[slice, ...]  # each with a start and a stop
T = TypeVar("T")

MOST_THREADS = 8  # beyond that they only wait for the interpreter


def whole(shape: Iterable[int]) -> Box:
    return tuple(slice(0, n) for n in shape)


def extent(box: Box) -> tuple[int, ...]:
    return tuple([side.stop - side.start for side in box])


def meeting(box: Box, shape: Sequence[int]) -> Box:
    """Its part of an array that is broadcast along the axes of length 1."""
    return tuple([side if n > 1 else slice(0, 1) for side, n in zip(box, shape, strict=False)])


def inside(outer: Box, box: Box) -> Box:
    """A box that is counted from the outer one's corner, counted as that is."""
    pairs = zip(outer, box, strict=True)
    return tuple([slice(a.start + b.start, a.start + b.stop) for a, b in pairs])


def sides_of(shape: Sequence[int], size: int, order: Sequence[int] | None = None) -> list[int]:
    """Those of a box of at most this size. The axes that are last in the order stay whole."""
    sides = list(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        sides[axis] = max(min(shape[axis], size), 1)
        size //= sides[axis]
    return sides


def cut(shape: Sequence[int], size: int, order: Sequence[int] | None = None) -> list[Box]:
    """Into such boxes, all about alike."""
    sides = sides_of(shape, size, order)
    return list(product(*(_evenly(n, -(-n // k)) for n, k in zip(shape, sides, strict=True))))


def _evenly(length: int, count: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(length * k // count for k in range(count + 1))]


def threads() -> int:
    """OMP_NUM_THREADS limits them, as it does those of the frameworks."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(asked) if asked.isdecimal() and int(asked) else cores or 1, MOST_THREADS)


def shared_out(work: Callable[[Sequence[Box]], T], boxes: Sequence[Box], most: int) -> list[T]:
    """The work on a run of the boxes in each of at most so many threads."""
    first, *others = (boxes[run] for run in _evenly(len(boxes), max(min(most, len(boxes)), 1)))
    if not others:
        return [work(first)]
    with ThreadPoolExecutor(len(others)) as pool:  # the context holds NumPy's settings
        started = [pool.submit(copy_context().run, work, run) for run in others]
        return [work(first), *(future.result() for future in started)]
