"""Each primitive on estimates. A step on numbers for whole slices has its usual bound.

A bound does not shrink when its operands' errors grow, so on floors it gives a floor.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from math import inf
from typing import Any

import numpy as np

from weightcheck.oracles.bounded import Bounded
from weightcheck.oracles.evaluation import steps
from weightcheck.oracles.primitives.elementary import CONTEXT, Node, relative_drift, same
from weightcheck.oracles.primitives.functions import FUNCTION_UNITS, FromALibrary
from weightcheck.oracles.primitives.moments import FEW
from weightcheck.oracles.screen.estimates import Estimate, Frame, Unscreenable, summed
from weightcheck.oracles.screen.lazy import Lazy, apply, reaches_peak

Number = Estimate | Bounded  # one for each element, or for each slice


def estimated(frame: Frame, inputs: Mapping[Node, Number], results: Sequence[Node]) -> list[Number]:
    """Raises Unscreenable."""
    values: dict[Node, Any] = {CONTEXT: frame.arithmetic, **inputs}
    for node in steps(results):
        if node.primitive:
            y = _step(frame, node, [values[x] for x in node.operands])
            values[node] = y.below(node.ceiling) if type(y) is Bounded and node.ceiling < inf else y
    return [values[x] for x in results]


def _step(frame: Frame, node: Node, operands: Sequence[Any]) -> Any:
    assert node.primitive
    name, bound, settings = node.primitive.name, node.primitive.bound, node.settings
    if name in ON_A_MATRIX:
        return ON_A_MATRIX[name](frame, *operands, **settings)
    if not any(isinstance(x, Estimate) for x in operands):
        return FOR_SLICES.get(name, bound)(*operands, **settings)
    if bound is same or name in ALIKE:
        return bound(*operands, **settings)
    if isinstance(bound, FromALibrary):
        return _function(bound, *operands)
    if name in ELEMENTWISE:
        return ELEMENTWISE[name](*map(frame.spread, operands), **settings)
    if name in OTHERS:
        return OTHERS[name](*operands, **settings)
    raise Unscreenable(name)


def _exact(function: Callable[..., Any], x: Estimate, *others: Estimate) -> Estimate:
    return x.frame.estimate(apply(function, x.value, *(y.value for y in others)))


def _function(library: FromALibrary, x: Estimate) -> Estimate:
    arithmetic = x.arithmetic
    spread = apply(lambda *x: library.spread(Bounded(x[0], x[1], arithmetic)), x.value, x.floor)
    relative = library.steps * arithmetic.step + FUNCTION_UNITS * arithmetic.addition
    value, absolute = apply(library.fast, x.value), library.absolute * arithmetic.addition
    return x.frame.estimate(value, relative, absolute, spread)


def _relu(x: Estimate) -> Estimate:
    terms = x.absolute * apply(np.greater, x.value, 0.0)
    return x.frame.estimate(apply(np.clip, x.value, 0.0, inf), x.relative, terms)


def _compare(a: Estimate, b: Estimate, relation: Callable[..., Any]) -> Estimate:
    if relation in (operator.gt, operator.lt):  # in the one form that `chosen` knows
        return _exact(np.greater, *((a, b) if relation is operator.gt else (b, a)))
    return _exact(relation, a, b)


def _choose(condition: Estimate, a: Estimate, b: Estimate, doubt: float) -> Estimate:
    holds = condition.value
    is_plain = isinstance(holds, Lazy) and holds.function is np.greater
    return a.where(holds if is_plain else apply(np.not_equal, holds, 0.0), b)


def _scaled(deviations: Estimate, gain: Estimate, x: Estimate, mean: Estimate) -> Estimate:
    folding = (FEW * x.arithmetic.step * y.size for y in (x, mean))
    terms = deviations.absolute, *folding
    return x.frame.estimate(deviations.value, deviations.relative, *terms) * gain


def _at_peaks(c: Estimate, x: Estimate) -> Estimate:
    return c.signed(apply(np.sign, x.value) * reaches_peak(x.value, x.frame.band))


def _blurred(x: Number, *sources: Number, by: Any) -> Number:
    if callable(by):
        by = 0 if any(type(y) is Estimate for y in sources) else by(x.arithmetic, *sources)
    return x.blurred(x.frame.per_slice(by) if isinstance(x, Estimate) else by)


def _like(x: Number, other: Number) -> Number:
    return other.frame.spread(x) if isinstance(other, Estimate) else x.sum()


def _mean(x: Estimate) -> Bounded:
    value, floor, size = (total / x.length for total in x.totals())
    relative = relative_drift(x.arithmetic, x.length) + FEW * x.arithmetic.step
    return Bounded(value, floor + relative * size, x.arithmetic)


def _mean_square(x: Estimate) -> Bounded:
    return x.power(Fraction(2)).sum() * x.arithmetic.constant(Fraction(1, x.length))


def _variance(deviations: Estimate, x: Estimate, mean: Number) -> Bounded:
    (mass,) = x.frame.reduced((np.add, x.size))
    drift = relative_drift(replace(x.arithmetic, model="blocked"), x.length) * mass / x.length
    drifted = x.frame.estimate(deviations.value, 0.0, x.floor, x.frame.per_slice(drift))
    var = _mean_square(drifted := drifted.blurred(1))
    if x.frame.is_fine:
        return var
    # Drift costs 2·drift·mean|d|, which a coarse floor drops. But (Σ|d|)² ≥ (Σd²)³ ÷ Σd⁴.
    *_, second, fourth = drifted.power(Fraction(2)).summands()
    size = np.where(fourth > 0, second * np.sqrt(second / fourth), 0) / x.length
    return replace(var, error=var.error + 2 * drift * size)


def _largest(x: Estimate, _: Estimate) -> Bounded:
    (value,) = x.frame.reduced((np.maximum, x.value))
    return Bounded(value, np.reshape(x.relative, (-1, 1)) * np.abs(value), x.arithmetic)


def _winners(x: Estimate) -> Estimate:
    ties = apply(np.equal, x.value, x.frame.per_slice(*x.frame.reduced((np.maximum, x.value))))
    return x.frame.estimate(ties * (1 / x.frame.per_slice(*x.frame.reduced((np.add, ties)))))


def _vector(frame: Frame, v: Bounded, axis: int) -> Estimate:
    value, error = (frame.band.read(x.T if axis == 0 else x) for x in (v.value, v.error))
    return frame.estimate(value, 0.0, error)


def _times(frame: Frame, w: Estimate, v: Bounded, transposed: bool = False) -> Bounded:
    x = w * _vector(frame, v, axis := 0 if transposed else 1)
    return summed(frame.arithmetic, *(total.reshape(1, -1) for total in x.summands_along((axis,))))


def _outer(frame: Frame, u: Bounded, v: Bounded) -> Estimate:
    return _vector(frame, u, 0) * _vector(frame, v, 1)


def _without_doubt(condition: Bounded, a: Bounded, b: Bounded, **_: float) -> Bounded:
    """The oracle sums in another order, so it may centre the same span on the other side."""
    return a.where(condition.value != 0, b)


FOR_SLICES: dict[str, Callable[..., Bounded]] = {"where": _without_doubt, "choice": _without_doubt}

# The band is one slice, whose two axes are those of the matrix.
ON_A_MATRIX: dict[str, Callable[..., Number]] = {
    "matrix times vector": _times,
    "outer product": _outer,
}

# Their own bounds take estimates too.
ALIKE = {"−", "doubling", "length", "norm", "running average"}
ALIKE |= {"softmax", "log-softmax", "log-sum-exp"}

# These get an estimate for each operand.
ELEMENTWISE: dict[str, Callable[..., Estimate]] = {
    "+": operator.add,
    "×": operator.mul,
    "÷": operator.truediv,
    "quotient": operator.truediv,
    "power": Estimate.power,
    "weighting": lambda x, weight, _: x * weight,
    "affine map": _scaled,
    "narrowing": lambda x: x.blurred(1),
    "copy": lambda x: x.frame.estimate(x.value),
    "sign": partial(_exact, np.sign),
    ">": partial(_exact, np.greater),
    "comparison": _compare,
    "where": lambda condition, a, b: a.where(condition.value, b),
    "choice": _choose,
    "relu": _relu,
    "at the peaks": _at_peaks,
    "share in the maximum": _winners,
    "nought": lambda c, *_: replace(c.frame.estimate(0.0), is_nought=True),
    # These only add to the error of their first operand.
    "power or reciprocal": same,
    "to the peak": same,
    "either route": same,
}

OTHERS: dict[str, Callable[..., Number]] = {
    "further roundings": _blurred,
    "sum or repetition": _like,
    "sum": Estimate.sum,
    "sum, or running norm": lambda terms, *_, p: terms.sum(),
    "sum of exponentials": Estimate.sum,
    "peak": Estimate.peak,
    "maximum": _largest,
    "mean": _mean,
    "mean, or running mean": same,
    "mean square": _mean_square,
    "variance": _variance,
    "unless overflown": same,
}
