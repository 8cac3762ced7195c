"""Two numbers that tell weights apart in any layout: their mean and their root mean square."""

from dataclasses import replace

import numpy as np

from weightcheck.checkpoints.ports.values import Folded, Stored
from weightcheck.checkpoints.ports.weights import FoldedWeight, Layer, Weight
from weightcheck.checkpoints.tensors import Unreadable
from weightcheck.oracles.formats import Array

NEAR = 0.1  # a distance beyond what any rounding gives


class Signatures:
    """They only say which weights are worth comparing. Each tensor is read once for an axis."""

    def __init__(self) -> None:
        self._sums: dict[tuple[Weight, int], Array] = {}
        self._gains: dict[Layer, Array] = {}
        self._signatures: dict[Weight, Array] = {}

    def distance(self, a: Weight, b: Weight) -> float:
        x, y = self.of(a), self.of(b)
        if np.array_equal(x, y, equal_nan=True):
            return 0
        return float(np.nan_to_num(np.abs(x - y).max() / max(x[1], y[1]), nan=2))

    def of(self, weight: Weight) -> Array:
        if weight not in self._signatures:
            try:
                total, squares = self._totals(weight) / max(weight.size, 1)
            except Unreadable:
                total = squares = np.nan
            self._signatures[weight] = np.array([total, np.sqrt(squares)])
        return self._signatures[weight]

    def _totals(self, weight: Weight) -> Array:
        if not (
            isinstance(weight, FoldedWeight)
            and weight.plain
            and weight.leaf != "bias"
            and weight.groups == 1
        ):
            return np.asarray(_sums(weight.readings()[0].effective, 0).sum(1))
        if (key := (weight.plain, weight.axis)) not in self._sums:
            self._sums[key] = _sums(weight.plain.readings()[0].effective, weight.axis)
        if weight.norm not in self._gains:
            alone = replace(weight, plain=None, axis=0).readings()[0]
            assert isinstance(alone, Folded)
            self._gains[weight.norm] = alone.factors
        gains = self._gains[weight.norm]
        return np.asarray(np.vecdot(self._sums[key], [gains, gains**2]))


def _sums(array: Array, axis: int) -> Array:
    """Of the values and of their squares, for each index along the axis."""
    stored = Stored.of(array, axis)
    rows = (stored.rows(block).real.astype(float) for block in stored.blocks())
    return np.hstack([np.zeros((2, 0)), *([x.sum(1), np.vecdot(x, x)] for x in rows)])
