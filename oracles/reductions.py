"""Reductions along each slice, as the primitives' bounds take them.

Bounds use no others. So they also run on a piece of a slice, if they are told the slice's totals.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, TypeVar

import numpy as np

from weightcheck.oracles.formats import Array

T = TypeVar("T")


@dataclass(frozen=True)
class _Piece:
    length: int  # of the whole slice
    completed: Callable[[np.ufunc, Array], Array]  # the piece's own reduction → the slice's

    def run(self, work: Callable[[], T]) -> T:
        context = copy_context()
        context.run(_PIECE.set, self)
        return context.run(work)


_PIECE: ContextVar[_Piece | None] = ContextVar("piece", default=None)


def length_of(x: Array) -> int:
    own = x.shape[-1] if x.ndim else 1
    return piece.length if own > 1 and (piece := _PIECE.get()) else own


def _reduced(ufunc: np.ufunc, x: Any) -> Array:
    own: Array = ufunc.reduce(x, -1, keepdims=True)
    piece = _PIECE.get()
    return piece.completed(ufunc, own) if piece and length_of(x) > 1 else own


total = partial(_reduced, np.add)
greatest, least = partial(_reduced, np.maximum), partial(_reduced, np.minimum)
anywhere, everywhere = partial(_reduced, np.logical_or), partial(_reduced, np.logical_and)


def average(x: Array) -> Array:
    return total(x) / length_of(x)


def in_pieces(works: Sequence[Callable[[], T]], length: int) -> list[T]:
    """Each work bounds a piece, of two elements or more, of the same slices.

    A round is told the totals that the last one found. So each gets one more level of nested
    reductions right, and a round that changes none had them all right.
    """
    known: list[Array] = []
    while True:
        results, found = _round(works, length, known)
        if len(known) == len(found) and all(map(_are_equal, known, found)):
            return results
        known = found


def _round(
    works: Sequence[Callable[[], T]], length: int, known: Sequence[Array]
) -> tuple[list[T], list[Array]]:
    found: dict[int, Array] = {}

    def completed(numbers: "count[int]", ufunc: np.ufunc, own: Array) -> Array:
        k = next(numbers)
        found[k] = ufunc(found[k], own) if k in found else own.copy()
        return known[k].copy() if known else own  # bounds work in place

    results = [_Piece(length, partial(completed, count())).run(work) for work in works]
    return results, list(found.values())


def _are_equal(a: Array, b: Array) -> bool:
    return np.array_equal(a, b, equal_nan=True)


def extrapolated(work: Callable[[], T], width: int, length: int) -> T:
    """An estimate from pieces of this width, as if the rest of each slice were like its piece."""

    def completed(ufunc: np.ufunc, own: Array) -> Array:
        return own * (length / width) if ufunc is np.add else own

    return _Piece(length, completed).run(work)
