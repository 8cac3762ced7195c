"""Value-plus-error arithmetic: a formula run on it yields its own forward error bound.

`value` is the mathematical result. `error` bounds how far correct floating-point code may be
from it. docs/verdicts.md derives each rule.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

import numpy as np

from weightcheck.oracles import gpu
from weightcheck.oracles.formats import FLOAT32, Array, Format

# stepwise: every step rounds to the storage format, and sums run in any order.
# fused:    steps round to the accumulator, and only the result to the storage format.
# blocked:  stepwise, but sums run in blocks.
# rescaled: stepwise, but terms may be scaled by any number, so that no sum is exact.
Model = Literal["stepwise", "fused", "blocked", "rescaled"]

# A library's root or power is good to 2 ulp = 4u of the accumulator: one rounding and this many u.
LIBRARY_UNITS = 3


@dataclass(frozen=True)
class Arithmetic:
    """What correct code may lose at each step, plus what the oracle itself loses."""

    storage: Format
    model: Model
    carrier: type[np.floating[Any]]  # the type that the oracle computes in
    on_gpu: bool = False  # root, division and power are approximate, and subnormals are flushed

    @cached_property
    def own(self) -> float:
        return float(np.finfo(self.carrier).eps) / 2

    @cached_property
    def working(self) -> Format:
        return self.storage.accumulator if self.model == "fused" else self.storage

    @cached_property
    def step(self) -> float:
        return self.working.unit + self.own

    @cached_property
    def addition(self) -> float:
        return self.storage.accumulator.unit + self.own

    @cached_property
    def underflow(self) -> Any:
        """Half the spacing of the subnormals."""
        return self.carrier(self.working.smallest_normal) * self.working.unit

    @cached_property
    def in_float32_on_gpu(self) -> bool:
        """A GPU's float64 divides exactly, and keeps its subnormals."""
        return self.on_gpu and self.storage.accumulator is FLOAT32

    @cached_property
    def division(self) -> float:
        """In steps. Two, since code may multiply by the reciprocal."""
        excess = (gpu.QUOTIENT - 2) * self.addition / self.step
        return 2 + excess if self.in_float32_on_gpu else 2

    @cached_property
    def unscaled_powers(self) -> float:
        """The steps, for each unit of |ln peak|, of a norm whose terms are not scaled first."""
        return 1 + self.on_gpu * 2 * gpu.LOGARITHM * self.addition / self.step

    def given(self, values: Array, may_sum_exactly: bool = False) -> "Bounded":
        """An input. It is exact, but a subnormal may be read as zero."""
        value = np.ascontiguousarray(values, self.carrier)
        size = np.abs(value)
        error = np.where(size < self.storage.smallest_normal, size, 0)
        if not may_sum_exactly:
            return Bounded(value, error, self)
        binary = ((np.frexp(size)[0] <= 0.5) & (error == 0)).all(-1, keepdims=True)
        return Bounded(value, error, self, binary)

    def constant(self, number: float | Fraction) -> "Bounded":
        """A Python number, which code rounds once to use."""
        value = np.asarray(self.number(number))
        return Bounded(value, np.abs(value) * self.step, self)

    def number(self, number: float | Fraction) -> Any:
        if isinstance(number, Fraction):
            return self.carrier(number.numerator) / self.carrier(number.denominator)
        return self.carrier(number)


@dataclass(frozen=True)
class Bounded:
    """Rows of values, each with a bound on its absolute error."""

    value: Array
    error: Array
    arithmetic: Arithmetic
    # Rows that hold only zeros and powers of two, however the code is arranged.
    binary: Array | bool = False

    @cached_property
    def size(self) -> Array:
        return np.asarray(np.abs(self.value))

    def _rounded(
        self, value: Array, error: Array, relative: Any, binary: Array | bool = False
    ) -> "Bounded":
        error = error + relative * (np.abs(value) + error)
        return self._result(value, error, binary)

    def _result(self, value: Array, error: Array, binary: Array | bool) -> "Bounded":
        if self.arithmetic.in_float32_on_gpu:  # any step may flush a subnormal to zero
            size = np.abs(value)
            error = np.where(size - error < FLOAT32.smallest_normal, np.maximum(error, size), error)
        return Bounded(value, error, self.arithmetic, binary)

    def _scaled(self, value: Array, error: Array, steps: float, binary: Array | bool) -> "Bounded":
        """A product or quotient. Unlike a sum, it loses bits when it lands among the subnormals."""
        reach = np.abs(value) + error
        error += np.minimum(reach, steps * self.arithmetic.underflow)
        error += steps * self.arithmetic.step * reach
        return self._result(value, error, binary)

    def __add__(self, other: "Bounded") -> "Bounded":
        return self._rounded(
            self.value + other.value, self.error + other.error, self.arithmetic.step
        )

    def __mul__(self, other: "Bounded") -> "Bounded":
        error = self.size * other.error + self.error * (other.size + other.error)
        return self._scaled(self.value * other.value, error, 1, self.binary & other.binary)

    def __truediv__(self, other: "Bounded") -> "Bounded":
        value = self.value / other.value
        error = (self.error + np.abs(value) * other.error) / np.maximum(other.size - other.error, 0)
        return self._scaled(value, error, self.arithmetic.division, self.binary & other.binary)

    def signed(self, signs: Array) -> "Bounded":
        """Times −1, 0 or 1, which is exact."""
        return Bounded(self.value * signs, self.error * np.abs(signs), self.arithmetic)

    def blurred(self, roundings: Array) -> "Bounded":
        """The same value after this many more roundings."""
        return self._rounded(self.value, self.error, roundings * self.arithmetic.step)

    def power(self, p: Fraction, odd: bool = False) -> "Bounded":
        """|x|ᵖ, times sign(x) if odd. At a pole it is 0: the formula must declare that kink."""
        arithmetic, size = self.arithmetic, self.size
        if p == 0:
            value = np.sign(self.value) if odd else np.ones_like(size)
            return Bounded(value, np.zeros_like(size), arithmetic)
        if p == 1:
            return Bounded(self.value if odd else size, self.error, arithmetic, self.binary)

        exponent = arithmetic.number(p)
        value = _power(size, exponent)
        steepest = size + self.error if p > 1 else np.maximum(size - self.error, 0)
        error = abs(exponent) * _power(steepest, exponent - 1) * self.error
        if p < 1:
            error = np.where(self.error == 0, 0, error)
            value = np.where(size == 0, 0, value)
        else:
            error += np.minimum(value + error, arithmetic.underflow)

        relative: Any = arithmetic.step
        by_logarithm = arithmetic.on_gpu and p not in (2, Fraction(1, 2), Fraction(-1, 2))
        if by_logarithm:
            relative += (gpu.power_units(size, exponent) - 1) * arithmetic.addition
        elif p != 2 and arithmetic.on_gpu:
            relative += (gpu.ROOT - 1) * arithmetic.addition
        elif p != 2:
            relative += LIBRARY_UNITS * arithmetic.addition
        if p not in (2, Fraction(1, 2)):  # x·x·x and x·√x round twice
            relative += arithmetic.step
        if p.denominator > 2:  # the exponent is rounded too: x^(p+pu) = xᵖ·(1 + pu·ln x)
            relative += arithmetic.step * np.abs(exponent * np.log(np.where(size > 0, size, 1)))

        # Only whole powers stay binary: code that rescales by 2 takes 4^1.5 to an irrational.
        binary = self.binary if p.denominator == 1 and not by_logarithm else False
        return self._rounded(
            np.copysign(value, self.value) if odd else value, error, relative, binary
        )

    def sum(self) -> "Bounded":
        """Each row's sum, in any order: k nonzero terms lose at most (k−1)·u·Σ|term|."""
        arithmetic = self.arithmetic
        error = self.error.sum(-1, keepdims=True)
        mass = self.size.sum(-1, keepdims=True)
        terms = np.count_nonzero(self.size + self.error, axis=-1, keepdims=True)
        additions = np.maximum(terms - 1, 0)
        if arithmetic.model == "blocked":  # √k blocks of √k terms
            additions = np.minimum(additions, 2 * np.sqrt(terms))
        if np.any(self.binary) and arithmetic.model != "rescaled":
            # Partial sums are multiples of the smallest term, so they are exact while they fit.
            smallest = self.size.min(-1, keepdims=True, where=self.size > 0, initial=np.inf)
            fits = mass <= smallest * 2.0**arithmetic.storage.accumulator.precision
            additions = np.where(self.binary & fits, 0, additions)
        error += additions * arithmetic.addition * (mass + error)
        return self._rounded(self.value.sum(-1, keepdims=True), error, arithmetic.step)

    def peak(self) -> "Bounded":
        """Each row's largest magnitude."""
        value = self.size.max(-1, keepdims=True)
        lowest = (self.size - self.error).max(-1, keepdims=True)
        highest = (self.size + self.error).max(-1, keepdims=True)
        error = np.maximum(highest - value, value - lowest)
        return Bounded(value, error, self.arithmetic, self.binary)

    def broadcast(self, shape: tuple[int, ...]) -> "Bounded":
        value, error = np.broadcast_to(self.value, shape), np.broadcast_to(self.error, shape)
        return Bounded(value, error, self.arithmetic)

    def where(self, condition: Array, other: "Bounded", unsure: Array | bool = False) -> "Bounded":
        """This where the condition holds, else the other. Where unsure, either is right."""
        value = np.where(condition, self.value, other.value)
        error = np.where(condition, self.error, other.error)
        if np.any(unsure):
            hull = np.maximum(*(np.abs(b.value - value) + b.error for b in (self, other)))
            error = np.where(unsure, hull, error)
        binary = np.where(condition, self.binary, other.binary) & np.logical_not(unsure)
        return Bounded(value, error, self.arithmetic, binary)

    def surely_above(self, other: "Bounded") -> Array:
        return np.asarray(self.value - self.error > other.value + other.error)


def _power(base: Array, exponent: Any) -> Array:
    """The general power is slow, and the usual exponents do not need it."""
    if exponent == 3:
        return np.asarray(base * base * base)
    if exponent == 1.5:
        return np.asarray(base * np.sqrt(base))
    if exponent == -0.5:
        return np.asarray(1 / np.sqrt(base))
    return np.asarray(base**exponent)
