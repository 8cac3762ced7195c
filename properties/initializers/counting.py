"""Counts the values up to each threshold, without the sort that is slow on some processors."""

import numpy as np

from weightcheck.oracles.formats import Array

CELLS = 2**14
BLOCK = 2**15  # values, which fit in a cache


class Thresholds:
    def __init__(self, grid: Array) -> None:
        """The grid ascends, and has the dtype of the values."""
        self.grid = grid
        self._before, self._after = np.insert(grid, 0, -np.inf), np.insert(grid, len(grid), np.inf)
        self._guesses = np.searchsorted(self._cell(grid), np.arange(CELLS))

    def count(self, values: Array) -> Array:
        """How many values are at most each threshold."""
        counts, flat = np.zeros(len(self.grid) + 1, int), values.ravel()
        for start in range(0, len(flat), BLOCK):
            counts += np.bincount(self._place(flat[start : start + BLOCK]), minlength=len(counts))
        return counts.cumsum()[:-1]

    def _place(self, x: Array) -> Array:
        """np.searchsorted(grid, x), which is needed only where an evenly spaced table errs."""
        place: Array = self._guesses.take(self._cell(x), mode="clip")
        wrong = np.flatnonzero(~((self._before.take(place) < x) & (x <= self._after.take(place))))
        place[wrong] = np.searchsorted(self.grid, x[wrong])
        return place

    def _cell(self, x: Array) -> Array:
        low, high = self.grid[0], self.grid[-1]
        with np.errstate(all="ignore"):
            return np.asarray((x - low) * (CELLS / (high - low))).astype(np.intp)
