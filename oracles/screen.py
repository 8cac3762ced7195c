"""A quick way to clear large results of the form length·x/guard(‖x‖₂).

It holds each row to a lower bound of the derived budget, so that it clears nothing that the oracle
would refuse. What it cannot clear is for the oracle to decide.
"""

from collections.abc import Callable

import numpy as np

from weightcheck.oracles.bounded import LIBRARY_UNITS, Arithmetic
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array, Format

BLOCK = 2**15  # elements, so that one float64 buffer stays in cache
SCALING, NORM = 3, 5  # the roundings that every budget has, outside the norm and in it
MARGIN = 0.999  # for float64's own rounding, and for terms of the second order

# The rows' norms and their guards → each row's factor, which is exactly 1 if it keeps its bits.
Factor = Callable[[Array, Array], Array]


def cleared(x: Array, y: Array, factor: Factor, format: Format, convention: Convention) -> Array:
    """Which rows of y are surely within the budget for blocked sums, and tightly judged by it.

    Only for formats narrower than float64.
    """
    with np.errstate(all="ignore"):
        n, least, low, high = _norms_and_ratios(x, y)
        guarded = _guard(n, convention)
        right = factor(n, guarded)
        error = np.maximum(np.abs(low / right - 1), np.abs(high / right - 1))
        # An eps damps the norm's error, and by no more than this.
        damping = np.where(n > 2 * _guard(np.zeros(1), convention), (n / guarded) ** 2, 0)
        # Near the ends of the format the oracle judges loosely or not at all, and has to say so.
        shrinking = np.minimum(np.minimum(np.abs(right), 1 / guarded), 1)
        lowest = np.minimum(least * shrinking, np.abs(right))
        ordinary = (lowest >= 2 * format.smallest_normal) & (2 * n * abs(right) <= format.largest)

        def allows(additions: Array | int) -> Array:
            of_norm = (
                NORM * format.roundoff
                + (LIBRARY_UNITS + additions / 2) * format.accumulator.roundoff
            )
            budget = np.where(right == 1, 0, SCALING * format.roundoff + damping * of_norm)
            return np.asarray(ordinary & (error <= MARGIN * budget))

        # Most results pass without credit for a long sum, which takes another pass to earn.
        doubtful, terms = np.flatnonzero(ordinary & ~allows(0)), np.ones(len(x))
        for rows in np.array_split(doubtful, 1 + doubtful.size * x.shape[1] // BLOCK):
            terms[rows] = np.count_nonzero(x[rows], axis=1)
        return allows(Arithmetic(format, "blocked", np.float64).additions(terms))


def _norms_and_ratios(x: Array, y: Array) -> Array:
    """For each row: ‖x‖₂, its least nonzero magnitude, and the least and the greatest y/x."""
    height = max(1, BLOCK // x.shape[1])
    found, buffer = np.empty((4, len(x))), np.empty((height, x.shape[1]))
    for top in range(0, len(x), height):
        rows = slice(top, top + height)
        block, sizes = buffer[: len(x[rows])], np.abs(x[rows].astype(np.float32, copy=False))
        block[...] = x[rows]
        square, least, low, high = found[:, rows]
        np.vecdot(block, block, out=square)
        np.divide(y[rows], block, out=block)
        least[...] = sizes.min(1)
        block.min(1, out=low)
        block.max(1, out=high)
        if np.isnan(low).any():  # a zero that stays zero says nothing
            counts = (sizes != 0) | (y[rows] != 0)
            least[...] = sizes.min(1, where=counts, initial=np.inf)
            block.min(1, out=low, where=counts, initial=np.inf)
            block.max(1, out=high, where=counts, initial=-np.inf)
    found[0] **= 0.5
    return found


def _guard(n: Array, convention: Convention) -> Array:
    eps = convention.eps
    guards = {"add": n + eps, "sqrt": np.sqrt(n * n + eps), "max": np.maximum(n, eps)}
    return np.asarray(guards[convention.eps_mode])
