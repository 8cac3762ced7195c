"""Value-plus-error arithmetic: a formula run on it yields its own forward error bound.

`value` is the mathematical result. `error` bounds how far correct floating-point code may be
from it. docs/verdicts.md derives each rule.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from math import expm1, inf
from typing import Any, Literal

import numpy as np

from weightcheck.oracles import gpu
from weightcheck.oracles.formats import FLOAT32, Array, Format
from weightcheck.oracles.reductions import greatest, length_of, total

# stepwise: every step rounds to the storage format, and sums run in any order.
# capped:   stepwise, but no sum loses more than one of LONGEST_SUM terms may.
# sparse:   stepwise, but zeros cost a running statistic nothing, as when they all come first.
# blocked:  stepwise, but sums run in blocks.
# fused:    steps round to the accumulator, and only the result to the storage format.
# literal:  blocked, and along the formula's own route alone. It decides no verdict. Baselines
#           store errors as shares of it, so a change to it changes what their figures mean.
Model = Literal["stepwise", "capped", "sparse", "blocked", "fused", "literal"]

LONGEST_SUM = 2**17
SHORT = 64  # terms, up to which counting them all loses little
FEW = 2**10  # elements, up to which a call costs more than its loop
TINY = np.finfo(np.float64).smallest_normal
HALF = Fraction(1, 2)

# In units u of the accumulator:
INPUT_UNITS = 2  # rearranged code gives the formula's answer to slightly different inputs
LIBRARY_UNITS = 3  # a root or power is good to 2 ulp, which is one rounding and so much more
LOGARITHM_UNITS = 3  # a logarithm is good to 1 ulp, and its product with an exponent is rounded


@dataclass(frozen=True)
class Arithmetic:
    """What correct code may lose at each step, plus what the oracle itself loses."""

    storage: Format
    model: Model
    carrier: type[np.floating[Any]]  # the type that the oracle computes in
    on_gpu: bool = False  # root, division and power are approximate

    @cached_property
    def own(self) -> float:
        return float(np.finfo(self.carrier).eps) / 2

    @cached_property
    def wide(self) -> "Arithmetic":
        """That of scales, biases and statistics: float32 beside half-precision data."""
        return replace(self, storage=self.storage.accumulator)

    @cached_property
    def working(self) -> Format:
        return self.storage.accumulator if self.model == "fused" else self.storage

    @cached_property
    def step(self) -> float:
        return self.working.roundoff + self.own

    @cached_property
    def addition(self) -> float:
        return self.storage.accumulator.roundoff + self.own

    @cached_property
    def underflow(self) -> Any:
        """Half the spacing of the subnormals."""
        return self.carrier(self.working.smallest_normal) * self.working.roundoff

    @cached_property
    def flushed_below(self) -> float:
        """Processors can flush the subnormals of float32 and float64 at any step."""
        return self.storage.accumulator.smallest_normal

    @cached_property
    def in_float32_on_gpu(self) -> bool:
        """A GPU's float64 divides exactly."""
        return self.on_gpu and self.storage.accumulator is FLOAT32

    @cached_property
    def division(self) -> float:
        """In steps. Two, since code may multiply by the reciprocal."""
        excess = (gpu.QUOTIENT - 2) * self.addition / self.step
        return 2 + excess if self.in_float32_on_gpu else 2

    @property
    def any_route(self) -> bool:
        return self.model != "literal"

    @property
    def root(self) -> int:
        """What a root or its reciprocal loses beyond a rounding, in units of the accumulator."""
        return gpu.ROOT - 1 if self.on_gpu else LIBRARY_UNITS

    @property
    def logarithm(self) -> int:
        """What 2^(p·log₂ a) loses for each unit of |p·ln a|, in units of the accumulator."""
        return gpu.LOGARITHM if self.on_gpu else LOGARITHM_UNITS * self.any_route

    def additions(self, terms: Any, chain: Any = 0) -> Any:
        """What a sum of so many terms may lose, in units of the accumulator times its mass.

        `chain` is what it loses if it is kept as a running result of another kind, such as a norm.
        """
        any_order = np.maximum(terms - 1, 0)
        if self.model in ("blocked", "literal"):  # √k blocks of √k terms
            return np.minimum(any_order, 2 * np.sqrt(terms))
        return self.capped(np.maximum(any_order, chain))

    def capped(self, additions: Any) -> Any:
        return np.minimum(additions, LONGEST_SUM) if self.model == "capped" else additions

    def exact(self, values: Array) -> "Bounded":
        """Numbers of the storage format. A subnormal may be read as zero."""
        value = np.ascontiguousarray(values, self.carrier)
        size = np.abs(value)
        subnormal = (size < self.storage.smallest_normal) & (size > 0)
        return Bounded(value, np.where(subnormal, size, 0), self)

    def given(self, values: Array, format: Format | None = None) -> "Bounded":
        """An input. It may be off a little, which covers rearrangements without naming them."""
        own = self if format in (None, self.storage) else replace(self, storage=format)
        x, slack = (
            own.exact(values),
            INPUT_UNITS * own.storage.accumulator.roundoff * self.any_route,
        )
        return Bounded(x.value, x.error + slack * x.size, self, given_in=own)

    def constant(self, number: float | Fraction) -> "Bounded":
        """A Python number, which code rounds once to use."""
        value = np.asarray(self.number(number))
        return self.scaled(value, np.zeros_like(value), 1)

    def number(self, number: float | Fraction) -> Any:
        if isinstance(number, Fraction):
            return self.carrier(number.numerator) / self.carrier(number.denominator)
        return self.carrier(number)

    def rounded(self, value: Array, error: Array, relative: Any) -> "Bounded":
        size = np.abs(value)
        return self._or_flushed(value, size, error + relative * (size + error))

    def scaled(self, value: Array, error: Array, steps: float) -> "Bounded":
        """A product or quotient. Unlike a sum, it loses bits when it lands among the subnormals."""
        size = np.abs(value)
        reach = size + error
        error += _at_most(reach, steps * self.underflow)
        error += steps * self.step * reach
        return self._or_flushed(value, size, error)

    def terms(self, reach: Array, in_all: Array, length: int) -> Array:
        """What each term counts for in a sum of this length. `reach` is overwritten.

        No addition loses more than its smaller operand, so a tiny term counts as a fraction of one.
        """
        if not self.any_route or length <= SHORT:
            return np.asarray(reach != 0)
        among_themselves = 1 + 2 * length * self.addition
        reach *= among_themselves / np.maximum(self.addition * in_all, TINY)
        return _at_most(reach, 1.0)

    def summed(
        self, value: Array, error: Array, mass: Array, terms: Any, chain: Any = 0
    ) -> "Bounded":
        """From the totals of a sum's terms: k of them lose at most (k−1)·u·Σ|term|."""
        additions = self.additions(terms, chain)
        error = error + additions * self.addition * (mass + error)
        # Terms that cancel may leave a partial sum that is flushed.
        error += np.minimum(mass - np.abs(value), additions * self.flushed_below)
        return self.rounded(value, error, self.step)

    def _or_flushed(self, value: Array, size: Array, error: Array) -> "Bounded":
        error = np.asarray(error)
        # NumPy is slow on a ragged mask, such as zeros would give. They change nothing.
        least = size - error
        np.copyto(error, size, where=(least < self.flushed_below) & (least > 0))
        return Bounded(value, error, self)


@dataclass(slots=True)  # never changed, but a frozen one takes three times as long to make
class Bounded:
    """Rows of values, each with a bound on its absolute error."""

    value: Array
    error: Array
    arithmetic: Arithmetic
    given_in: Arithmetic | None = None  # that of an input's own format
    is_nought: bool = False  # a term that no code computes, so that adding it rounds nothing
    _size: Array | None = field(default=None, init=False, repr=False)

    @property
    def length(self) -> int:
        return length_of(self.value)

    @property
    def size(self) -> Array:
        if self._size is None:  # Python 3.11's cached_property would let only one thread in
            self._size = np.asarray(np.abs(self.value))
        return self._size

    def untouched(self) -> "Bounded":
        """An input that is only copied or compared is not off at all."""
        return self.given_in.exact(self.value) if self.given_in else self

    def __add__(self, other: "Bounded") -> "Bounded":
        if self.is_nought or other.is_nought:
            return other if self.is_nought else self
        value, error = self.value + other.value, self.error + other.error
        return self.arithmetic.rounded(value, error, self.arithmetic.step)

    def __mul__(self, other: "Bounded") -> "Bounded":
        error = self.size * other.error + self.error * (other.size + other.error)
        return self.arithmetic.scaled(self.value * other.value, error, 1)

    def __truediv__(self, other: "Bounded") -> "Bounded":
        value = self.value / other.value
        error = (self.error + np.abs(value) * other.error) / _not_negative(other.size - other.error)
        return self.arithmetic.scaled(value, error, self.arithmetic.division)

    def signed(self, signs: Array) -> "Bounded":
        """Times numbers such as −1, 0 and 1, without a rounding."""
        return Bounded(self.value * signs, self.error * np.abs(signs), self.arithmetic)

    def blurred(self, roundings: Array | float) -> "Bounded":
        """The same value after this many more roundings."""
        return self.arithmetic.rounded(self.value, self.error, roundings * self.arithmetic.step)

    def power(self, p: Fraction, odd: bool = False) -> "Bounded":
        """|x|ᵖ, times sign(x) if odd. At a pole it is 0: the formula must declare that kink."""
        arithmetic, size = self.arithmetic, self.size
        if p == 0:
            value = np.sign(self.value) if odd else np.ones_like(size)
            return Bounded(value, np.zeros_like(size), arithmetic)
        if p == 1:
            return Bounded(self.value if odd else size, self.error, arithmetic)

        exponent = arithmetic.number(p)
        value = _power(size, exponent)
        steepest = size + self.error if p > 1 else _not_negative(size - self.error)
        if p > 0:
            error = exponent * _power(steepest, exponent - 1) * self.error
        else:  # the slope alone may be too small for the oracle's own format
            error = -exponent * _power(steepest, exponent) * (self.error / steepest)
        if p < 1:
            error = np.where(self.error == 0, 0, error)
            value = np.where(size == 0, 0, value)

        roundings, relative = loss_of_power(size, p, arithmetic)
        if abs(p) >= 1:  # a root stays far from the ends of the format
            error += _at_most(value + error, roundings * arithmetic.underflow)
        return arithmetic.rounded(np.copysign(value, self.value) if odd else value, error, relative)

    def below(self, ceiling: float) -> "Bounded":
        """Nothing is known of what may have overflowed. The lowest number serves as a mask."""
        beyond = (self.value > 0.99 * ceiling) | (self.value < -(1 + 2**-12) * ceiling)
        if not (beyond := beyond & np.isfinite(self.value)).any():
            return self
        return Bounded(self.value, np.where(beyond, np.inf, self.error), self.arithmetic)

    def moved(self, move: Callable[[Array], Array]) -> "Bounded":
        """`move` reshapes, transposes, repeats or picks elements."""
        return Bounded(move(self.value), move(self.error), self.arithmetic)

    def or_reciprocal(self) -> "Bounded":
        """x⁻ᵐ may be found as 1/xᵐ: zero if xᵐ overflows, and infinite if that is flushed."""
        format, size, error = self.arithmetic.working, self.size, self.error
        error = np.where((size - error) * format.largest <= 1, np.maximum(error, size), error)
        error = np.where((size + error) * format.smallest_normal >= 1, np.inf, error)
        return Bounded(self.value, error, self.arithmetic)

    def sum(self, chain: Array | int = 0) -> "Bounded":
        """Each row's sum, in any order."""
        value, error, mass = map(total, (self.value, self.error, self.size))
        terms = total(self.arithmetic.terms(self.size + self.error, mass + error, self.length))
        return self.arithmetic.summed(value, error, mass, terms, chain)

    def peak(self) -> "Bounded":
        """Each row's largest magnitude."""
        value = greatest(self.size)
        lowest, highest = greatest(self.size - self.error), greatest(self.size + self.error)
        return Bounded(value, np.maximum(highest - value, value - lowest), self.arithmetic)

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
        return Bounded(value, error, self.arithmetic)

    def surely_above(self, other: "Bounded") -> Array:
        return np.asarray(self.value - self.error > other.value + other.error)


def _at_most(x: Array, limit: Any) -> Array:
    """Against one number, `clip` is several times as fast as np.minimum and np.maximum."""
    return np.asarray(x.clip(-inf, limit) if x.size > FEW else np.minimum(x, limit))


def _not_negative(x: Array) -> Array:
    return np.asarray(x.clip(0.0, inf) if x.size > FEW else np.maximum(x, 0))


def distance(size: Array) -> Array:
    """|ln size|, and 0 for zero."""
    return np.asarray(np.abs(np.log(np.where(size > 0, size, 1))))


def loss_of_power(size: Array, p: Fraction, arithmetic: Arithmetic) -> tuple[int, Any]:
    """Its roundings and its relative error, which is least at a size of 1."""
    roundings, relative = _by_a_library(size, p, arithmetic)
    if p.denominator <= 2 and arithmetic.any_route:
        roundings, multiplying = _by_multiplying(p, arithmetic)
        relative = np.maximum(relative, multiplying)
    return roundings, relative


def _by_a_library(size: Array, p: Fraction, arithmetic: Arithmetic) -> tuple[int, Any]:
    """The roundings and the relative error of a power function. Most may be 2^(p·log₂ x)."""
    roundings = 1 if p in (2, HALF) else 2
    units: Any = 0
    if abs(p) == HALF:
        units = arithmetic.root
    elif p != 2 and arithmetic.on_gpu:
        units = gpu.power_units(size, float(p)) - 1
    elif p != 2:
        units = LIBRARY_UNITS + arithmetic.logarithm * abs(float(p)) * distance(size)
    relative = roundings * arithmetic.step + units * arithmetic.addition
    if p.denominator > 2:  # the exponent is rounded too: x^(p+pu) = xᵖ·(1 + pu·ln x)
        relative += np.expm1(arithmetic.step * abs(float(p)) * distance(size))
    return roundings, relative


def _by_multiplying(p: Fraction, arithmetic: Arithmetic) -> tuple[int, float]:
    """The same for x^(±m/2) as a product of m factors, each a root, a reciprocal or both."""
    m, is_root = abs(p.numerator), p.denominator == 2
    roundings = m * (is_root + (p < 0)) + m - 1
    relative = roundings * arithmetic.step + m * is_root * arithmetic.root * arithmetic.addition
    return roundings, expm1(relative) if m > 2 else relative


def _power(base: Array, exponent: Any) -> Array:
    """The general power is slow, and the usual exponents do not need it."""
    if exponent == 3:
        return np.asarray(base * base * base)
    if exponent == 1.5:
        return np.asarray(base * np.sqrt(base))
    if exponent == -0.5:
        return np.asarray(1 / np.sqrt(base))
    return np.asarray(base**exponent)
