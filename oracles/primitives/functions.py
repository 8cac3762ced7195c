"""The elementary functions, softmax and division. docs/references.md explains the bounds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import pi, sqrt
from typing import Any

import mpmath
import numpy as np

from weightcheck.oracles import gpu
from weightcheck.oracles.bounded import Bounded
from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.formats import Array
from weightcheck.oracles.primitives.choices import largest
from weightcheck.oracles.primitives.convolution import in_memory
from weightcheck.oracles.primitives.elementary import (
    DIVIDE,
    SUM,
    Node,
    Primitive,
    constant,
    exactly,
    like,
    power,
    same,
)
from weightcheck.oracles.primitives.norms import ANY_NUMBER
from weightcheck.oracles.reductions import total

# In units u of the accumulator:
FUNCTION_UNITS = 7  # a library's function is good to 4 ulp, which is one rounding and so much more
EXPONENT_UNITS = 2  # for each unit of |x| in 2^(x·log₂e)
ABSOLUTE_UNITS = 12  # where code gets a function of size 1 from another, as tanh from the sigmoid
RESCALING_UNITS = 1 + gpu.EXPONENTIAL  # of a running sum of exponentials, at each new maximum


@dataclass(frozen=True)
class FromALibrary:
    """The bound of a function."""

    fast: Callable[[Array], Array]
    spread: Callable[[Bounded], Array]  # how far the operand's error can move the value
    absolute: int
    steps: int

    def __call__(self, x: Bounded) -> Bounded:
        arithmetic, value = x.arithmetic, self.fast(x.value)
        library = (FUNCTION_UNITS * np.abs(value) + self.absolute) * arithmetic.addition
        y = in_memory(arithmetic.scaled(value, self.spread(x) + library, self.steps))
        return replace(y, error=np.where(np.isneginf(x.value) & (value == 0), 0, y.error))


def _function(
    name: str,
    exact: Callable[[Any], Any],
    fast: Callable[[Array], Array],
    spread: Callable[[Bounded], Array],
    pullback: Callable[[Node, Node, Node], Node],
    absolute: int = 0,
    steps: int = 1,
) -> Primitive:
    def each(x: Array) -> Array:
        values = (exact(xi) for xi in x)
        return np.array([y if type(y) is mpmath.mpf else mpmath.nan for y in values], object)

    return Primitive(name, each, FromALibrary(fast, spread, absolute, steps), [pullback])


def _spread_of_exp(x: Bounded) -> Array:
    error = x.error + EXPONENT_UNITS * x.arithmetic.addition * x.size
    return np.asarray(np.exp(x.value + error) * -np.expm1(-error))


def _spread_of_log(x: Array, error: Array) -> Array:
    return np.asarray(-np.log1p(-error / x))


def _falling(slope: Callable[[Array], Array]) -> Callable[[Bounded], Array]:
    """Of a function that is steepest at zero."""
    return lambda x: x.error * slope(np.maximum(x.size - x.error, 0))


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _erf(x: Array) -> Array:
    from scipy.special import erf  # slow to import

    return np.asarray(erf(x.astype(float)), x.dtype)


EXP: Primitive = _function("exp", mpmath.exp, np.exp, _spread_of_exp, lambda c, y, x: c * y)
EXPM1 = _function(
    "expm1", mpmath.expm1, np.expm1, _spread_of_exp, lambda c, y, x: c * (y + exactly(1))
)
LOG = _function(
    "log",
    mpmath.log,
    np.log,
    lambda x: _spread_of_log(x.value, x.error) + gpu.LOGARITHM * x.arithmetic.addition,
    lambda c, y, x: c / x,
)
LOG1P = _function(
    "log1p",
    mpmath.log1p,
    np.log1p,
    lambda x: _spread_of_log(1 + x.value, x.error),
    lambda c, y, x: c / (x + exactly(1)),
)
TANH = _function(
    "tanh",
    mpmath.tanh,
    np.tanh,
    _falling(lambda x: np.cosh(x) ** -2),
    lambda c, y, x: c * (exactly(1) - y * y),
    ABSOLUTE_UNITS,
)
SIGMOID = _function(
    "sigmoid",
    lambda x: 1 / (1 + mpmath.exp(-x)),
    _sigmoid,
    _falling(lambda x: _sigmoid(x) * _sigmoid(-x)),
    lambda c, y, x: c * y * (exactly(1) - y),
    ABSOLUTE_UNITS // 2,
    steps=4,  # as 1/(1 + e⁻ˣ), where e⁻ˣ overflows just as the result becomes subnormal
)
ERF = _function(
    "erf",
    mpmath.erf,
    _erf,
    _falling(lambda x: 2 / sqrt(pi) * np.exp(-x * x)),
    lambda c, y, x: c * constant(2 / sqrt(pi)) * EXP(-power(x, 2)),
    ABSOLUTE_UNITS,
)
SIN: Primitive = _function(
    "sin", mpmath.sin, np.sin, lambda x: x.error, lambda c, y, x: c * COS(x), ABSOLUTE_UNITS
)
COS: Primitive = _function(
    "cos", mpmath.cos, np.cos, lambda x: x.error, lambda c, y, x: -c * SIN(x), ABSOLUTE_UNITS
)


def _rescaled_sum(terms: Bounded) -> Bounded:
    plain = terms.sum()
    rounding = plain.size * terms.arithmetic.step + total(terms.error)
    return replace(plain, error=plain.error + RESCALING_UNITS * np.abs(plain.error - rounding))


_RESCALED_SUM = Primitive(
    "sum of exponentials",
    SUM.exact,
    _rescaled_sum,
    [same],
    # Few terms matter, and those at the end; and padding with zeros would outweigh the negative.
    tight=[Filling(("sparse", "pair", "negative"), (5, 3, 4), ("sparse", "random"))],
)
# Each is its last operand, with the gradient that code gets from the stored result.
_SOFTMAX = Primitive(
    "softmax", lambda x, y: y, lambda x, y: y, [lambda c, y, *_: y * c - y * (c * y).sum()]
)
_LOG_SOFTMAX = replace(
    _SOFTMAX, name="log-softmax", pullbacks=[lambda c, y, *_: c - EXP(y) * c.sum()]
)
_LOG_SUM_EXP = replace(_SOFTMAX, name="log-sum-exp", pullbacks=[lambda c, y, x, _: c * EXP(x - y)])


def _exponentials(x: Node) -> tuple[Node, Node, Node]:
    """The shift, each e^(x − shift), and their sum."""
    shift = ANY_NUMBER(largest(x))
    terms = EXP(x - shift)
    return shift, terms, _RESCALED_SUM(terms)


def softmax(x: Node) -> Node:
    _, terms, in_all = _exponentials(x)
    return _SOFTMAX(x, terms / in_all)


def log_sum_exp(x: Node) -> Node:
    shift, _, in_all = _exponentials(x)
    return _LOG_SUM_EXP(x, shift + LOG(in_all))


def log_softmax(x: Node) -> Node:
    return _LOG_SOFTMAX(x, x - log_sum_exp(x))


_EITHER = Primitive(
    "either route",
    exact=same,
    bound=lambda a, b: replace(a, error=np.maximum(a.error, b.error)),
    pullbacks=[same],
    routed=True,
)
# A reference's own backward pass divides each element twice before it sums, which may leave the
# range of its format where one division of the sum would not.
QUOTIENT = replace(
    DIVIDE,
    name="quotient",
    pullbacks=(
        DIVIDE.pullbacks[0],
        lambda c, y, a, b: -_EITHER(like(c * y, b) / b, like(c * (y / b), b)),
    ),
)
