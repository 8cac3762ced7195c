"""What torch and NumPy have in common, on symbols."""

import operator
from collections.abc import Callable
from functools import partial
from math import inf, log, prod
from typing import Any

import numpy as np

from weightcheck.oracles.primitives import choices, functions, norms
from weightcheck.oracles.primitives.elementary import Node
from weightcheck.oracles.primitives.moments import MEAN_SQUARE, moments
from weightcheck.tracing.symbols import Axes, Symbol, Untraceable, along, axes_of, each, symbol

FEW_POWERS = 16  # different exponents in one array

exp, expm1 = partial(each, functions.EXP), partial(each, functions.EXPM1)
ln, log1p = partial(each, functions.LOG), partial(each, functions.LOG1P)
tanh, sigmoid = partial(each, functions.TANH), partial(each, functions.SIGMOID)
erf = partial(each, functions.ERF)
where, maximum = partial(each, choices.select), partial(each, choices.maximum)


def compare(relation: choices.Relation, a: Any, b: Any) -> Symbol:
    return each(partial(choices.COMPARE, relation=relation), a, b)


above, below = partial(compare, operator.gt), partial(compare, operator.lt)


def minimum(a: Any, b: Any) -> Symbol:
    return where(below(a, b), a, b)


def clip(x: Symbol, low: Any = None, high: Any = None) -> Symbol:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def absolute(x: Symbol) -> Symbol:
    return maximum(x, -x)


def power(x: Any, exponent: Any) -> Symbol:
    """A negative base needs constant exponents."""
    x, exponent = symbol(x), symbol(exponent)
    if (powers := exponent.numbers) is None:
        return exp(exponent * ln(x))
    if x.numbers is not None and (x.numbers <= 0).any():
        return symbol(x.numbers**powers)
    first, *others = np.unique(powers).tolist()
    if len(others) >= FEW_POWERS:
        return exp(exponent * ln(x))
    result = x**first
    for p in others:
        result = where(powers == p, x**p, result)
    return symbol(result).moved(lambda index: np.broadcast_arrays(index, powers)[0])


def _on_symbols(f: Callable[..., Symbol]) -> Callable[..., Symbol]:
    return lambda *operands: f(*map(symbol, operands))


# By NumPy's names.
ELEMENTWISE: dict[str, Callable[..., Symbol]] = {
    "add": _on_symbols(operator.add),
    "subtract": _on_symbols(operator.sub),
    "multiply": _on_symbols(operator.mul),
    "divide": _on_symbols(operator.truediv),
    "negative": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x**2,
    "sqrt": lambda x: x**0.5,
    "power": power,
    "hypot": lambda a, b: (symbol(a) ** 2 + symbol(b) ** 2) ** 0.5,
    "absolute": absolute,
    "sign": lambda x: where(above(x, 0), 1, where(below(x, 0), -1, 0)),
    "exp": exp,
    "exp2": lambda x: exp(x * log(2)),
    "expm1": expm1,
    "log": ln,
    "log2": lambda x: ln(x) / log(2),
    "log10": lambda x: ln(x) / log(10),
    "log1p": log1p,
    "logaddexp": lambda a, b: maximum(a, b) + ln(1 + exp(-absolute(symbol(a) - b))),
    "tanh": tanh,
    "expit": sigmoid,
    "erf": erf,
    "erfc": lambda x: 1 - erf(x),
    "sin": partial(each, functions.SIN),
    "cos": partial(each, functions.COS),
    "maximum": maximum,
    "minimum": minimum,
    "clip": clip,
    "where": where,
    "greater": above,
    "less": below,
    "greater_equal": partial(compare, operator.ge),
    "less_equal": partial(compare, operator.le),
    "equal": partial(compare, operator.eq),
    "not_equal": partial(compare, operator.ne),
    "logical_not": lambda a: where(a, 0, 1),
    "logical_and": lambda a, b: where(a, where(b, 1, 0), 0),
    "logical_or": lambda a, b: where(a, 1, where(b, 1, 0)),
}


def _count(x: Symbol, axes: Axes) -> int:
    return prod(x.shape[axis] for axis in axes_of(x, axes))


def _deviations(x: Symbol, axes: Axes) -> Symbol | None:
    """The array whose squared deviations along these axes x holds, if it is known to."""
    square = x.meaning("square")
    centred = square and square.of.meaning("deviations")
    return centred.of if centred and centred.axes == axes_of(x, axes) else None


def total(x: Symbol, axes: Axes) -> Symbol:
    if data := _deviations(x, axes):
        return _unless_overflown(variance(data, axes) * _count(x, axes), x, axes)
    if square := x.meaning("square"):
        return _of_squares(norms.sum_of_squares, square.of, x, axes)
    return along(Node.sum, axes, x, reduces=True)


def mean(x: Symbol, axes: Axes) -> Symbol:
    if data := _deviations(x, axes):
        return _unless_overflown(variance(data, axes), x, axes)
    if square := x.meaning("square"):
        return _of_squares(MEAN_SQUARE, square.of, x, axes)
    return along(Node.mean, axes, x, reduces=True).means("mean", x, axes_of(x, axes))


def _of_squares(f: Callable[[Node], Node], x: Symbol, squares: Symbol, axes: Axes) -> Symbol:
    return _unless_overflown(along(f, axes, x, reduces=True, rescaled=True), squares, axes)


def _unless_overflown(statistic: Symbol, squares: Symbol, axes: Axes) -> Symbol:
    """Its own bound knows nothing of the squares, which the reference holds in some format."""
    return each(norms.UNLESS_LOST, statistic, along(Node.sum, axes, squares, reduces=True))


def variance(x: Symbol, axes: Axes, correction: float = 0) -> Symbol:
    biased, n = (
        along(lambda x: moments(x)[1], axes, x, reduces=True, rescaled=True),
        _count(x, axes),
    )
    return biased * n / max(n - correction, 0) if correction else biased


def largest(x: Symbol, axes: Axes) -> Symbol:
    return along(choices.largest, axes, x, reduces=True)


def smallest(x: Symbol, axes: Axes) -> Symbol:
    return -largest(-x, axes)


def norm(x: Symbol, p: float, axes: Axes) -> Symbol:
    if p in (1, inf):  # so that a zero or a tie leaves the other gradients known
        return (total if p == 1 else largest)(absolute(x), axes)
    if p <= 0:
        raise Untraceable(f"a norm of order {p}")
    return along(partial(norms.norm, p=float(p)), axes, x, reduces=True)


def cumulative_sum(x: Symbol, axis: int | None = None) -> Symbol:
    """A product with a triangle of ones."""
    if axis is None or not x.shape:
        x, axis = x.reshape(-1), 0
    n = x.shape[axis]
    if n > 2**10:
        raise ValueError("so long a cumulative sum is not traced")
    rows = x.moved(lambda index: np.moveaxis(index, axis, -1))
    sums = (rows @ symbol(np.tri(n).T)).reshape(*rows.shape)
    return sums.moved(lambda index: np.moveaxis(index, -1, axis))
