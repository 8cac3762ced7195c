"""Values with a floor: a lower bound of the error that oracles/bounded.py gives them.

Each rule is the one there, less the terms of the second order and those for underflow.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from weightcheck.oracles.bounded import Arithmetic, Bounded, loss_of_power
from weightcheck.oracles.formats import Array
from weightcheck.oracles.screen.lazy import (
    Band,
    Lazy,
    Values,
    apply,
    chosen,
    inverse,
    is_dense,
    raised,
)

LONG = 2**13  # terms
LOPSIDED = 64  # roundings
REACH = 1.5  # of a sum's terms with their errors, beside their mass


class Unscreenable(Exception):
    """The formula has a step for which the screen has no rule."""


@dataclass(frozen=True)
class Frame:
    """Where estimates are made, and how closely."""

    band: Band
    arithmetic: Arithmetic
    is_fine: bool  # floors also have the terms that differ from element to element

    def estimate(self, value: Values, relative: Any = 0.0, *terms: Values) -> "Estimate":
        kept = (x for x in terms if self.is_fine or not is_dense(x))
        return Estimate(self, value, relative, _total(kept))

    def spread(self, x: "Estimate | Bounded") -> "Estimate":
        """A number for each slice. An unbounded error becomes NaN, within which nothing lies."""
        if isinstance(x, Estimate):
            return x
        value, error = self.per_slice(x.value), self.per_slice(x.error)
        error = np.where(np.isinf(error), np.nan, error)
        relative = np.where(value == 0, 0, error / np.abs(value))
        return Estimate(self, value, relative, np.where(value == 0, error, 0))

    def per_slice(self, rows: Any) -> Array:
        """From a column to the band's axes."""
        shape = self.band.without(self.band.inner) if np.size(rows) > 1 else ()
        return np.asarray(rows, float).reshape(shape)

    def reduced(self, *asked: tuple[np.ufunc, Values]) -> list[Array]:
        """As columns."""
        if self.band.length == 1:
            raise Unscreenable
        return [x.reshape(-1, 1) for x in self.band.reduced(*asked)]


@dataclass(frozen=True)
class Estimate:
    """Its floor is relative·|value| + absolute, where `relative` is one number for each slice."""

    frame: Frame
    value: Values
    relative: Any
    absolute: Values
    is_nought: bool = False  # as in Bounded

    @property
    def arithmetic(self) -> Arithmetic:
        return self.frame.arithmetic

    @property
    def length(self) -> int:
        return self.frame.band.length

    @cached_property
    def size(self) -> Values:
        return abs(self.value)

    @cached_property
    def floor(self) -> Values:
        return self.relative * self.size + self.absolute

    def __add__(self, other: "Estimate") -> "Estimate":
        if self.is_nought or other.is_nought:
            return other if self.is_nought else self
        if not self.frame.is_fine and any(map(_is_lopsided, (self, other))):
            terms = self.absolute, other.absolute, *(x.relative * x.size for x in (self, other))
            return Estimate(self.frame, self.value + other.value, 0.0, _total(terms))
        # |a| + |b| ≥ |a + b|, which is cheaper, but loses what cancels.
        is_cheaper = not self.frame.is_fine and is_dense(self.value) and is_dense(other.value)
        common = np.minimum(self.relative, other.relative) if is_cheaper else 0.0
        own = ((x.relative - common) * x.size for x in (self, other))
        value, relative = self.value + other.value, common + self.arithmetic.step
        return self.frame.estimate(value, relative, self.absolute, other.absolute, *own)

    def __mul__(self, other: "Estimate") -> "Estimate":
        relative = self.relative + other.relative + self.arithmetic.step
        terms = self.absolute * other.size, other.absolute * self.size
        return self.frame.estimate(self.value * other.value, relative, *terms)

    def __truediv__(self, other: "Estimate") -> "Estimate":
        value = inverse(other.value)
        reciprocal = self.frame.estimate(value, other.relative, other.absolute * (value * value))
        return (self * reciprocal).blurred(self.arithmetic.division - 1)

    def signed(self, signs: Values) -> "Estimate":
        return self.frame.estimate(self.value * signs, self.relative, self.absolute * abs(signs))

    def blurred(self, roundings: Any) -> "Estimate":
        relative = self.relative + roundings * self.arithmetic.step
        return Estimate(self.frame, self.value, relative, self.absolute)

    def power(self, p: Fraction, odd: bool = False) -> "Estimate":
        """|x|ᵖ, times sign(x) if odd."""
        if p == 0:
            return self.frame.estimate(apply(np.sign, self.value) if odd else 1.0)
        if p == 1:
            return replace(self, value=self.value if odd else self.size, is_nought=False)
        exponent = float(p)
        slope = abs(exponent) * raised(self.value, exponent - 1)
        if odd and p > 1:
            value = self.value * raised(self.value, exponent - 1)
        else:
            value = raised(self.value, exponent) * (apply(np.sign, self.value) if odd else 1.0)
        _, loss = loss_of_power(np.ones(()), p, self.arithmetic)
        return self.frame.estimate(
            value, abs(exponent) * self.relative + loss, self.absolute * slope
        )

    def where(self, holds: Values, other: "Estimate") -> "Estimate":
        """`holds` is 1 or 0. Where it is in doubt, the budget spans both sides and so this one."""
        value = chosen(holds, self.value, other.value)
        if isinstance(holds, Lazy):
            common = np.minimum(self.relative, other.relative)
            own = ((x.relative - common) * x.size + x.absolute for x in (self, other))
            return self.frame.estimate(value, common, chosen(holds, *own))
        relative = np.where(holds, self.relative, other.relative)
        return self.frame.estimate(value, relative, chosen(holds, self.absolute, other.absolute))

    def totals(self, *more: tuple[np.ufunc, Values]) -> list[Array]:
        """Each slice's sum of the values, of the floors and of the sizes, and any more."""
        asked = ((np.add, x) for x in (self.value, self.absolute, self.size))
        value, absolute, mass, *others = self.frame.reduced(*asked, *more)
        return [value, np.reshape(self.relative, (-1, 1)) * mass + absolute, mass, *others]

    def summands(self) -> list[Array]:
        """What `summed` takes. For a short sum, the peak bounds the squares well enough."""
        if self.length > LONG:
            return self.totals((np.add, self.value * self.value))
        value, floor, mass, peak = self.totals((np.maximum, self.size))
        return [value, floor, mass, peak * mass]

    def summands_along(self, axes: tuple[int, ...]) -> list[Array]:
        terms = self.value, self.absolute, self.relative * self.size, self.size
        asked = ((np.add, x) for x in (*terms, self.value * self.value))
        value, absolute, relative, *others = self.frame.band.reduced(*asked, axes=axes)
        return [value, absolute + relative, *others]

    def sum(self) -> Bounded:
        return summed(self.arithmetic, *self.summands())

    def peak(self) -> Bounded:
        (peak,) = self.frame.reduced((np.maximum, self.size))
        return Bounded(peak, np.reshape(self.relative, (-1, 1)) * peak, self.arithmetic)


def summed(
    arithmetic: Arithmetic, value: Array, floor: Array, mass: Array, squares: Array
) -> Bounded:
    """From the sums of the terms t, their floors, |t| and t².

    A term counts as min(1, |t|/T) of one, where T is uₐ times the reach of all. For any a ≥ 2T
    that is at least 2|t|/a − t²/a². Errors that make the reach more than REACH·mass outweigh
    a modest floor by themselves.
    """
    a = np.maximum(squares / mass, 2 * arithmetic.addition * REACH * mass)
    is_modest = floor < (REACH - 1) / 2 * mass
    terms = np.where(is_modest, (2 * mass - squares / a) / a, 1)
    return arithmetic.summed(value, floor, mass, terms)


def _total(terms: Iterable[Values]) -> Values:
    """The dense ones come last, so that the others are added up at little cost."""
    return sum(sorted(terms, key=lambda x: (is_dense(x), isinstance(x, Lazy))), 0.0)


def _is_lopsided(x: Estimate) -> bool:
    """Whether its error dwarfs that of adding to it, as after a long sum."""
    return is_dense(x.value) and bool(np.any(x.relative > LOPSIDED * x.arithmetic.step))
