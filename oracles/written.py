"""A formula that a user writes once, run in both tiers: on bounded numbers, and in mpmath."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
from mpmath import fsum, mpf, nan, sign

from weightcheck.oracles.formats import Array
from weightcheck.oracles.norms import SMOOTH
from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.traced import Traced

UNDEFINED = -1  # the smoothness of a row that has no value


@dataclass(frozen=True, eq=False)
class Rows:
    """An array inside a formula. Reductions run along its last axis, and keep that axis."""

    numbers: Any  # Traced or Precise
    kinks: list[Array]  # the smoothness of each row at each step so far, shared by all steps

    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to us

    def __add__(self, other: "Rows | float") -> "Rows":
        return self._with(self.numbers + self._lift(other))

    def __sub__(self, other: "Rows | float") -> "Rows":
        return self + -other

    def __rsub__(self, other: float) -> "Rows":
        return -self + other

    def __mul__(self, other: "Rows | float") -> "Rows":
        return self._with(self.numbers * self._lift(other))

    def __truediv__(self, other: "Rows | float") -> "Rows":
        return self._with(self.numbers / self._lift(other))

    def __rtruediv__(self, other: float) -> "Rows":
        return self._with(self._lift(other) / self.numbers)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Rows":
        return self._with(-self.numbers)

    def __abs__(self) -> "Rows":
        self._declare(lambda x: x.size <= x.error, 0)
        return self._with(self.numbers.power(1))

    def __pow__(self, exponent: float) -> "Rows":
        p = Fraction(exponent)
        if p.denominator > 1:
            self._declare(lambda x: x.value < 0, UNDEFINED)
        if p < 0 or p.denominator > 1:
            self._declare(lambda x: x.size <= x.error, max(int(p // 1), UNDEFINED))
        power = self.numbers.power(p, odd=p % 2 == 1)
        return self._with(power.or_reciprocal() if p < -1 and isinstance(power, Traced) else power)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on an array")

    def sqrt(self) -> "Rows":
        return self**0.5

    def sum(self) -> "Rows":
        return self._with(self.numbers.sum())

    def mean(self) -> "Rows":
        return self.sum() / int(self.numbers.value.shape[-1])

    def peak(self) -> "Rows":
        """The largest magnitude."""
        self._declare(lambda x: x.size <= x.error, 0, every=True)
        self._declare(_ties, 0)
        return self._with(self.numbers.peak())

    def _with(self, numbers: Any) -> "Rows":
        return Rows(numbers, self.kinks)

    def _lift(self, other: "Rows | float") -> Any:
        return other.numbers if isinstance(other, Rows) else self.numbers.constant(float(other))

    def _declare(self, at: Callable[[Any], Array], smoothness: int, every: bool = False) -> None:
        """Rows with any such element, or with every one, have only so many derivatives."""
        if isinstance(self.numbers, Traced):
            kinked = (np.all if every else np.any)(at(self.numbers.bounded), -1, keepdims=True)
            self.kinks.append(np.where(kinked, smoothness, SMOOTH))


def _ties(x: Any) -> Array:
    """Where correct code may take either of two elements for the largest."""
    contenders = x.size + x.error >= (x.size - x.error).max(-1, keepdims=True)
    return np.asarray(contenders.sum(-1, keepdims=True) > 1)


@dataclass(frozen=True)
class Precise:
    """One row of mpmath numbers, with the steps of `Traced`."""

    value: Array

    def constant(self, number: float) -> "Precise":
        return Precise(np.array([mpf(number)], object))

    def __add__(self, other: "Precise") -> "Precise":
        return Precise(self.value + other.value)

    def __mul__(self, other: "Precise") -> "Precise":
        return Precise(self.value * other.value)

    def __truediv__(self, other: "Precise") -> "Precise":
        pairs = np.broadcast(self.value, other.value)
        return Precise(np.array([a / b if b else nan for a, b in pairs], object))

    def __neg__(self) -> "Precise":
        return Precise(-self.value)

    def power(self, p: Fraction, odd: bool = False) -> "Precise":
        exponent = mpf(p.numerator) / p.denominator
        sizes = [abs(x) ** exponent if x or p >= 0 else nan for x in self.value]
        return Precise(np.array(sizes, object) * (list(map(sign, self.value)) if odd else 1))

    def sum(self) -> "Precise":
        return Precise(np.array([fsum(self.value)], object))

    def peak(self) -> "Precise":
        return Precise(np.array([max(map(abs, self.value))], object))


def oracle_of(written: Callable[..., Rows]) -> Oracle:
    """`written` takes its arrays by position, and its numbers by name."""

    def definition(*inputs: Array, numbers: dict[str, float]) -> list[mpf]:
        return list(written(*(Rows(Precise(x), []) for x in inputs), **numbers).numbers.value)

    def formula(*inputs: Traced, numbers: dict[str, float]) -> tuple[Traced, Array]:
        kinks = [np.full((len(inputs[0].value), 1), SMOOTH)]
        result = written(*(Rows(x, kinks) for x in inputs), **numbers)
        return result.numbers, reduce(np.minimum, kinks)

    return Oracle(definition, formula)
