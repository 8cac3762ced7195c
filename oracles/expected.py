"""Right values with their budgets, and the way from each of them to mpmath's."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import mpmath
import numpy as np
from mpmath import mpf

from weightcheck.oracles.bounded import Bounded
from weightcheck.oracles.formats import Array
from weightcheck.oracles.precision import precisely

MUCH = 1 / 4  # of a result; if more of it is vague, a pass says too little


class Disagreement(Exception):
    """mpmath contradicts the fast tier. That is a fault of ours, and never a target's."""


@dataclass(frozen=True)
class Expected:
    """The right values, and how far each may be off. An infinite budget means not judged."""

    value: Array
    budget: Array
    # One element from the definition alone, by its flat index. None if the values are exact.
    exact: Callable[[int], mpf] | None = None
    cost: int = 0  # of that, in numbers that the definition goes through

    def admits(self, observed: Array) -> Array:
        """Which elements are within budget, or not judged."""
        with np.errstate(all="ignore"):
            error = np.abs(observed.astype(self.value.dtype) - self.value)
        return np.asarray((error <= self.budget) | np.isinf(self.budget))

    def used(self, observed: Array) -> Array:
        """Error ÷ budget, and −1 for what is not judged."""
        with np.errstate(all="ignore"):
            used = np.asarray(observed - self.value)  # worked out in place
            np.abs(used, out=used)
            used /= np.fmax(self.budget, used == 0)  # no error uses none of a budget of zero
            np.copyto(used, -1, where=np.isinf(self.budget))
        return used

    @property
    def vague(self) -> Array:
        """Which elements are not judged, or so loosely that zero would do."""
        size = np.abs(self.value)
        return np.asarray(np.isinf(self.budget) | (size > 0) & (size <= self.budget))

    def precise(self, flat: int) -> np.longdouble:
        if self.exact is None:
            return np.longdouble(self.value.flat[flat])
        with precisely():
            return np.longdouble(mpmath.nstr(self.exact(flat), 25))

    def rearranged(self, move: Callable[[Array], Array]) -> "Expected":
        """`move` reshapes, transposes, repeats or picks elements."""
        shape, size, exact = self.value.shape, self.value.size, self.exact

        def moved(flat: int) -> mpf:
            assert exact
            return exact(int(move(np.arange(size).reshape(shape)).flat[flat]))

        return Expected(move(self.value), move(self.budget), exact and moved, self.cost)

    def reshaped(self, shape: tuple[int, ...]) -> "Expected":
        return replace(self, value=self.value.reshape(shape), budget=self.budget.reshape(shape))

    def only(self, judged: Array) -> "Expected":
        if np.shape(judged) == self.value.shape == self.budget.shape and judged.all():
            return self
        value, budget = np.where(judged, self.value, 0), np.where(judged, self.budget, np.inf)
        return replace(self, value=value, budget=budget)


def stored(result: Bounded, defined: Array) -> Expected:
    """The budget of a result once it is written in the storage format."""
    storage, size, budget = result.arithmetic.storage, result.size, result.error
    if result.arithmetic.model == "fused":
        budget = budget + storage.roundoff * (size + budget)
    # A result that may be subnormal may be flushed to zero, or rounded on the subnormal grid.
    subnormal = (size - budget < storage.smallest_normal) & (size + budget > 0)
    if subnormal.any():
        spacing = 2 * storage.roundoff * storage.smallest_normal
        budget = np.where(subnormal, np.maximum(budget + spacing, size), budget)
    return Expected(result.value, budget).only(defined & (size + budget <= storage.largest))
