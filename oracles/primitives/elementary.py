"""The record of a primitive, the node that applies one, and the primitives of arithmetic."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce
from itertools import count
from math import inf
from typing import Any

import numpy as np
from mpmath import fsum, mpf, nan, sign

from weightcheck.oracles.bounded import Arithmetic, Bounded
from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.formats import Array
from weightcheck.oracles.reductions import anywhere, average, everywhere, greatest, total

# Smoothness is the highest derivative that a slice has, as far as one is ever asked for.
UNDEFINED, SMOOTH = -1, 2

Number = float | Fraction


def _inherited(smoothness: Sequence[Any], *_: Any, **settings: Any) -> Any:
    return reduce(np.minimum, smoothness)


@dataclass(frozen=True, eq=False)
class Primitive:
    """All that is known of one step. Each rule also gets the step's settings by keyword."""

    name: str
    exact: Callable[..., Array]  # one slice of each operand in mpmath → the result
    bound: Callable[..., Bounded]  # bounded rows of each operand → the result
    # For the first operands: (cotangent, result, *operands) → that operand's share of the gradient.
    pullbacks: Sequence[Callable[..., "Node"] | None] = ()
    # (the operands' smoothness, *bounded operands) → the result's
    kinks: Callable[..., Any] = _inherited
    tight: Sequence[Filling] = ()  # inputs on which the bound stays small, however long the slice
    # Its last operand computes it from other primitives, for the bound and the pullback alone.
    routed: bool = False
    moves: bool = False  # it may lay a slice out as a matrix, on whose rows the other steps work

    def __call__(self, *operands: "Node", **settings: Any) -> "Node":
        return Node(self, operands, settings)


@dataclass(eq=False, slots=True)
class Node:
    """An array inside a formula. Reductions run over each slice, and keep its axis."""

    primitive: Primitive | None = None  # an input has none
    operands: tuple["Node", ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    number: int = field(default_factory=count().__next__)  # operands are made first
    ceiling: float = inf  # the largest number of the format that it is known to be held in

    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to us

    def __add__(self, other: "Node | Number") -> "Node":
        return ADD(self, _node(other))

    def __sub__(self, other: "Node | Number") -> "Node":
        return self + -other

    def __rsub__(self, other: Number) -> "Node":
        return -self + other

    def __mul__(self, other: "Node | Number") -> "Node":
        return MULTIPLY(self, _node(other))

    def __truediv__(self, other: "Node | Number") -> "Node":
        return DIVIDE(self, _node(other))

    def __rtruediv__(self, other: Number) -> "Node":
        return DIVIDE(_node(other), self)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Node":
        return NEGATE(self)

    def __abs__(self) -> "Node":
        return power(self, 1)

    def __pow__(self, exponent: Number) -> "Node":
        p = Fraction(exponent)
        result = power(NOT_NEGATIVE(self) if p.denominator > 1 else self, p, odd=p % 2 == 1)
        return OR_RECIPROCAL(result) if p < -1 else result

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on an array")

    def sqrt(self) -> "Node":
        return self**0.5

    def sum(self) -> "Node":
        return SUM(self)

    def mean(self) -> "Node":
        """A mean of products is taken as a sum. Any other may also be kept as a running mean."""
        mean = SUM(self) / length(self)
        return mean if self.primitive in (MULTIPLY, POWER) else OR_RUNNING(mean, self)

    def peak(self) -> "Node":
        """The largest magnitude."""
        return PEAK(self)


CONTEXT = Node()  # the operand of constants, which stands for the arithmetic


def _node(value: Node | Number) -> Node:
    return value if isinstance(value, Node) else constant(float(value))


def to_mpf(number: Number) -> mpf:
    return mpf(number.numerator) / number.denominator if type(number) is Fraction else mpf(number)


def scalar(number: Any) -> Array:
    """One number for a whole slice."""
    return np.array([number], object)


def same(x: Any, *_: Any, **settings: Any) -> Any:
    """The rule of a step that changes no value, and the pullback of one that changes no slope."""
    return x


def rows_with(marked: Array, smoothness: int) -> Array:
    return np.where(anywhere(marked), smoothness, SMOOTH)


# Constants

CONSTANT = Primitive(
    "constant",
    exact=lambda _, number: scalar(to_mpf(number)),
    bound=Arithmetic.constant,
)
EXACTLY = Primitive(
    "exact constant",
    exact=CONSTANT.exact,
    bound=lambda arithmetic, number: arithmetic.exact(np.array([number])),
)
LENGTH = Primitive(
    "length",
    exact=lambda x, times, power: scalar(times * mpf(len(x)) ** power),
    bound=lambda x, times, power: x.arithmetic.constant(times * Fraction(x.length) ** power),
)


def constant(number: Number) -> Node:
    """A Python number, which code rounds once to use."""
    return CONSTANT(CONTEXT, number=number)


def _guard(arithmetic: Arithmetic, eps: float, narrowed: bool) -> Bounded:
    guard = arithmetic.constant(eps)
    if arithmetic.any_route and arithmetic.flushed_below < eps <= arithmetic.underflow:
        return arithmetic.rounded(guard.value, np.zeros_like(guard.value), 2 * arithmetic.step)
    return NARROW.bound(guard) if narrowed else guard


# An eps may be rounded, but not to zero: then it would guard nothing.
GUARD = Primitive("eps", lambda _, eps, narrowed: scalar(mpf(eps)), _guard)


def exactly(number: int) -> Node:
    """A number that every format holds, such as 0 or 1."""
    return EXACTLY(CONTEXT, number=number)


def length(x: Node, times: int = 1, power: int = 1) -> Node:
    """A constant: a multiple of a power of the slice's length."""
    return LENGTH(x, times=times, power=power)


# Arithmetic


def _exact_quotient(a: Array, b: Array) -> Array:
    return np.array([x / y if y else nan for x, y in np.broadcast(a, b)], object)


def _exact_power(x: Array, p: Fraction, odd: bool) -> Array:
    exponent = to_mpf(p)
    sizes = (abs(xi) ** exponent if xi or p >= 0 else nan for xi in x)
    return np.array([s * sign(xi) if odd else s for s, xi in zip(sizes, x, strict=True)], object)


def _power_pullback(c: Node, _: Node, x: Node, p: Fraction, odd: bool) -> Node:
    return c * constant(p) * power(x, p - 1, not odd) if p else exactly(0)


def _power_kinks(smoothness: Sequence[Any], x: Bounded, p: Fraction, odd: bool) -> Any:
    if p.denominator == 1 and p >= 0 and odd == (p % 2 == 1):  # a polynomial
        return smoothness[0]
    at_zero = int(p) - 1 if p.denominator == 1 else int(p // 1)
    return np.minimum(smoothness[0], rows_with(x.size <= x.error, max(at_zero, UNDEFINED)))


ADD = Primitive("+", operator.add, operator.add, (same, same))
NEGATE = Primitive("−", operator.neg, lambda x: x.signed(np.array(-1)), [lambda c, *_: -c])
MULTIPLY = Primitive(
    "×", operator.mul, operator.mul, (lambda c, _, a, b: c * b, lambda c, _, a, b: c * a)
)
DIVIDE = Primitive(
    "÷",
    exact=_exact_quotient,
    bound=operator.truediv,
    pullbacks=(lambda c, _, a, b: c / b, lambda c, quotient, a, b: -like(c * quotient, b) / b),
)
POWER = Primitive("power", _exact_power, Bounded.power, [_power_pullback], _power_kinks)
OR_RECIPROCAL = Primitive("power or reciprocal", same, Bounded.or_reciprocal, [same])
NOT_NEGATIVE = Primitive(
    "base of a root",
    exact=lambda x: np.where(x < 0, nan, x),
    bound=same,
    pullbacks=[same],
    kinks=lambda smoothness, x: np.minimum(smoothness[0], rows_with(x.value < 0, UNDEFINED)),
)


def power(x: Node, p: Number, odd: bool = False) -> Node:
    """|x|ᵖ, times sign(x) if odd."""
    return POWER(x, p=Fraction(p), odd=odd)


def _may_be_flushed(x: Bounded) -> Array:
    return np.asarray((x.size > 0) & (x.size < x.arithmetic.storage.smallest_normal))


SIGN = Primitive(
    "sign",
    exact=lambda x: np.array(list(map(sign, x)), object),
    bound=lambda x: Bounded(np.sign(x.value), _may_be_flushed(x) * 1.0, x.arithmetic),
    kinks=lambda _, x: rows_with(_may_be_flushed(x) | (x.value == 0), 0),
)


# Roundings that code may add or leave out

NARROW: Primitive = Primitive(
    "narrowing",
    exact=same,
    bound=lambda x: x * x.arithmetic.exact(np.array([1])),
    pullbacks=[lambda c, *_: NARROW(c)],
)
UNTOUCHED = Primitive("copy", same, Bounded.untouched, [same])
FROZEN = Primitive(
    "constant for derivatives",
    exact=same,
    bound=same,
    kinks=lambda smoothness, _: np.where(smoothness[0] == UNDEFINED, UNDEFINED, SMOOTH),
)
BLUR: Primitive = Primitive(
    "further roundings",
    exact=same,
    bound=lambda x, *sources, by: x.blurred(by(x.arithmetic, *sources) if callable(by) else by),
    pullbacks=[lambda c, _, x, *sources, by: BLUR(c, *sources, by=by)],
    kinks=lambda smoothness, *_, by: smoothness[0],
)


def as_given(x: Node) -> Node:
    """An input in its own format. A formula gets it rounded to the data's, as code may."""
    return x.operands[0] if x.primitive is NARROW else x


def untouched(x: Node) -> Node:
    """An input that is only copied or compared is not off at all."""
    return UNTOUCHED(as_given(x))


def blurred(x: Node, by: float | Callable[..., Any], *sources: Node) -> Node:
    """After so many more roundings, or as many as by(arithmetic, *bounded sources)."""
    return BLUR(x, *sources, by=by)


# Reductions


def _like(x: Bounded, other: Bounded) -> Bounded:
    if x.value.shape == other.value.shape:
        return x
    return x.sum() if x.length > other.length else x.broadcast(other.value.shape)


def _peak_kinks(smoothness: Sequence[Any], x: Bounded) -> Any:
    """Where correct code may take either of two elements for the largest, or all for zero."""
    contenders = x.size + x.error >= greatest(x.size - x.error)
    zero = everywhere(x.size <= x.error)
    return np.where(zero | (total(contenders) > 1), 0, smoothness[0])


def drift(x: Bounded) -> Array:
    """What summing costs a mean. A running mean is rounded at each value, also at a zero."""
    return np.asarray(relative_drift(x.arithmetic, x.length) * average(x.size + x.error))


def relative_drift(arithmetic: Arithmetic, n: int) -> Any:
    return (arithmetic.additions(n + 1) + 2) * arithmetic.addition


def _or_running(mean: Bounded, x: Bounded) -> Bounded:
    if not x.arithmetic.any_route:
        return mean
    running = Bounded(mean.value, average(x.error) + drift(x), x.arithmetic)
    return Bounded(mean.value, np.maximum(mean.error, running.blurred(1).error), x.arithmetic)


# A sum's bound counts the terms that matter. A pair that cancels leaves few even after centring.
PAIR = Filling(("pair",), (0, 6), ("sparse",))

OR_RUNNING = Primitive("mean, or running mean", same, _or_running, [same])
SUM = Primitive(
    "sum",
    exact=lambda x: scalar(fsum(x)),
    bound=Bounded.sum,
    pullbacks=[same],
    tight=[PAIR],
)
LIKE = Primitive(
    "sum or repetition",
    exact=lambda x, other: scalar(fsum(x)) if len(x) > len(other) else np.resize(x, len(other)),
    bound=_like,
    pullbacks=[same],
)
PEAK = Primitive(
    "peak",
    exact=lambda x: scalar(max(map(abs, x))),
    bound=Bounded.peak,
    pullbacks=[lambda c, _, x: AT_PEAKS(c, x)],
    kinks=_peak_kinks,
)
# Code may credit any tied element, so all are credited.
AT_PEAKS: Primitive = Primitive(
    "at the peaks",
    exact=lambda c, x: c * SIGN.exact(x) * (abs(x) == max(abs(x))),
    bound=lambda c, x: c.signed(np.sign(x.value) * (x.size == greatest(x.size))),
    pullbacks=[lambda cotangent, _, c, x: AT_PEAKS(cotangent, x)],
)


def like(x: Node, other: Node) -> Node:
    """Summed or repeated over each slice, to the other's shape."""
    return LIKE(x, other)


# Branches. A condition's value says if it holds, and its error if code may find otherwise.


def straddles(a: Bounded, b: Bounded) -> Array:
    """Where correct code may find either of the two to be the larger."""
    return ~(a.surely_above(b) | b.surely_above(a))


def _where_kinks(smoothness: Sequence[Any], condition: Bounded, *_: Bounded) -> Any:
    return np.where(condition.error, 0, np.where(condition.value, *smoothness[1:]))


ABOVE = Primitive(
    ">",
    exact=operator.gt,
    bound=lambda a, b: Bounded(a.value > b.value, straddles(a, b), a.arithmetic),
)
WHERE: Primitive = Primitive(
    "where",
    exact=np.where,
    bound=lambda condition, a, b: a.where(condition.value, b, condition.error),
    pullbacks=(
        None,
        lambda c, _, condition, a, b: WHERE(condition, c, exactly(0)),
        lambda c, _, condition, a, b: WHERE(condition, exactly(0), c),
    ),
    kinks=_where_kinks,
)


def _relu(x: Bounded) -> Bounded:
    error = np.maximum(x.error + np.minimum(x.value, 0), 0)
    return Bounded(np.maximum(x.value, 0), error, x.arithmetic)


def exact_relu(x: Array) -> Array:
    """The threshold lies beyond a numerical derivative's step, which must not cross the kink."""
    return np.where(x <= 2.0**-150, mpf(0), x)


# It declares no kink: where the error reaches across zero, either side's gradient is right.
RELU = Primitive(
    "relu", exact_relu, _relu, [lambda c, _, x: WHERE(ABOVE(x, exactly(0)), c, exactly(0))]
)
