"""A quick way to clear large results of the form length·x/guard(‖x‖₂).

It holds each row to a lower bound of the derived budget, so that it clears nothing that the oracle
would refuse. What it cannot clear is for the oracle to decide.
"""

from collections.abc import Callable

import numpy as np

from weightcheck.oracles.bounded import LIBRARY_UNITS
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array, Format

BLOCK = 2**15  # elements, so that one float64 buffer stays in cache
SCALING, NORM = 3, 5  # the roundings that every budget has, outside the norm and in it
MARGIN = 0.999  # for float64's own rounding, and for terms of the second order

# The rows' norms and their guards → each row's factor, which is exactly 1 if it keeps its bits.
Factor = Callable[[Array, Array], Array]


def cleared(x: Array, y: Array, factor: Factor, format: Format, convention: Convention) -> Array:
    """Which rows of y are surely within budget. Only for formats narrower than float64."""
    with np.errstate(all="ignore"):
        n, low, high = _norms_and_ratios(x, y)
        guarded = _guard(n, convention)
        right = factor(n, guarded)
        error = np.maximum(np.abs(low / right - 1), np.abs(high / right - 1))
        # An eps damps the norm's error, and by no more than this.
        damping = np.where(n > 2 * _guard(np.zeros(1), convention), (n / guarded) ** 2, 0)

        def allows(additions: Array | int) -> Array:
            of_norm = NORM * format.unit + (LIBRARY_UNITS + additions / 2) * format.accumulator.unit
            budget = np.where(right == 1, 0, SCALING * format.unit + damping * of_norm)
            return np.asarray(error <= MARGIN * budget)

        # Most results pass without credit for a long sum, which takes another pass to earn.
        doubtful, additions = np.flatnonzero(~allows(0)), np.zeros(len(x))
        for rows in np.array_split(doubtful, 1 + doubtful.size * x.shape[1] // BLOCK):
            additions[rows] = _inexact_additions(x[rows].astype(np.float32, copy=False))
        return allows(additions)


def _norms_and_ratios(x: Array, y: Array) -> Array:
    """For each row: ‖x‖₂, and the least and the greatest y/x."""
    height = max(1, BLOCK // x.shape[1])
    found, buffer = np.empty((3, len(x))), np.empty((height, x.shape[1]))
    for top in range(0, len(x), height):
        rows = slice(top, top + height)
        (block := buffer[: len(x[rows])])[...] = x[rows]
        square, low, high = found[:, rows]
        np.vecdot(block, block, out=square)
        np.divide(y[rows], block, out=block)
        block.min(1, out=low)
        block.max(1, out=high)
        if np.isnan(low).any():  # a zero that stays zero says nothing
            counts = (x[rows] != 0) | (y[rows] != 0)
            block.min(1, out=low, where=counts, initial=np.inf)
            block.max(1, out=high, where=counts, initial=-np.inf)
    found[0] **= 0.5
    return found


def _guard(n: Array, convention: Convention) -> Array:
    eps = convention.eps
    guards = {"add": n + eps, "sqrt": np.sqrt(n * n + eps), "max": np.maximum(n, eps)}
    return np.asarray(guards[convention.eps_mode])


def _inexact_additions(rows: Array) -> Array:
    """None in a row of powers of two, whose sum may be exact."""
    has_fraction = (rows.view(np.uint32) << 9).any(1)
    return np.asarray(has_fraction * (np.count_nonzero(rows, axis=1) - 1))
