"""A slice's mean and variance, and what is made of them. docs/batch-norm.md derives the bounds."""

from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

import mpmath
import numpy as np
from mpmath import fsum

from weightcheck.oracles.bounded import LONGEST_SUM, Bounded
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.formats import Array
from weightcheck.oracles.primitives.elementary import (
    CONTEXT,
    GUARD,
    PAIR,
    Node,
    Primitive,
    as_given,
    blurred,
    drift,
    exactly,
    length,
    like,
    power,
    scalar,
    to_mpf,
)
from weightcheck.oracles.primitives.norms import LINK, NORM
from weightcheck.oracles.reductions import average, total

FEW = 3  # roundings of one term of the affine map, however it is folded

# A mean far from zero costs a one-pass variance the square of what it costs a two-pass one.
SHIFTED = Filling(("random", "ramp"), (4, 9, 0), ("random", "one_hot"), (12, -40, 100), ("centre",))
FAR = replace(SHIFTED, scales=(10, 3, 6), ratios=(1024, -1024, 400))


def exact_moments(x: Array) -> tuple[Array, Array]:
    mean = scalar(fsum(x) / len(x))
    return mean, scalar(fsum((x - mean) ** 2) / len(x))


def exact_invstd(var: Array, eps: float, convention: Convention) -> Array:
    inside = convention.eps_position == "inside"
    std = mpmath.sqrt(var[0] + eps) if inside else mpmath.sqrt(var[0]) + eps
    return scalar(1 / std if std else mpmath.nan)


def _mean(x: Bounded) -> Bounded:
    size = average(x.size + x.error)
    error = average(x.error) + drift(x)
    error += FEW * x.arithmetic.step * size + x.arithmetic.underflow
    error += np.minimum(size, x.length * x.arithmetic.flushed_below)  # each x/n may be flushed
    return Bounded(average(x.value), error, x.arithmetic)


def _mean_square(x: Bounded) -> Bounded:
    """As a sum, a running mean or a chain of `hypot`. The last two are rounded at a zero too."""
    is_sparse = x.arithmetic.model == "sparse"
    links = total(x.value != 0) if is_sparse else x.length
    squares = x.power(Fraction(2)).sum(chain=2 * LINK * (links - 1))
    return squares * x.arithmetic.constant(Fraction(1, x.length))


def _variance(deviations: Bounded, x: Bounded, mean: Bounded) -> Bounded:
    """The biased one, by two passes, by Welford's updates or by a chain of `hypot`.

    Deviations from a running mean each have their own drift. A shift δ that all of them share, as
    from rounding the final mean, adds only δ².
    """
    n, running = x.length, x
    if x.arithmetic.model == "capped" and n > LONGEST_SUM:  # so long a running mean needs blocks
        running = replace(x, arithmetic=replace(x.arithmetic, model="blocked"))
    drifted = Bounded(deviations.value, x.error + drift(running), x.arithmetic).blurred(1)
    var = _mean_square(drifted)
    shift = mean.error + average(x.error)
    return replace(var, error=var.error + shift**2)


# It is exact. Code may divide a cotangent by n before it, and lose more among the subnormals.
_TWICE: Primitive = Primitive(
    "doubling", lambda x: 2 * x, lambda x: x.signed(np.array(2)), [lambda c, *_: _TWICE(c)]
)
MEAN = Primitive(
    "mean",
    exact=lambda x: scalar(fsum(x) / len(x)),
    bound=_mean,
    pullbacks=[lambda c, _, x: c * length(x, power=-1)],
)
MEAN_SQUARE = Primitive(
    "mean square",
    exact=lambda x: MEAN.exact(x**2),
    bound=_mean_square,
    pullbacks=[lambda c, _, x: c * length(x, power=-1) * _TWICE(x)],
    tight=[*NORM.tight, PAIR],
)


def _uncentred(t: Bounded, deviations: Bounded, x: Bounded, mean: Bounded) -> Bounded:
    """A closed form takes Σ(x − mean) for zero, and leaves a tangent's mean in Σt·(x − mean)."""
    off = deviations.error + FEW * x.arithmetic.step * (x.size + mean.size)
    lost = 2 * np.abs(average(t.value)) * average(off)
    return Bounded(np.zeros_like(lost), lost, x.arithmetic)


# Zero in a gradient. It brings that error to the next derivative, and to forward mode.
_NOUGHT = Primitive(
    "nought",
    exact=lambda c, deviations, *_: deviations * 0,
    bound=lambda c, deviations, *_: replace(deviations.moved(np.zeros_like), is_nought=True),
    pullbacks=[lambda t, _, c, *statistics: _UNCENTRED(t, *statistics)],
)
_UNCENTRED: Primitive = Primitive("uncentred tangent", lambda *_: scalar(0), _uncentred)
VARIANCE = Primitive(
    "variance",
    exact=lambda deviations, *_: MEAN_SQUARE.exact(deviations),
    bound=_variance,
    pullbacks=(
        lambda c, _, deviations, x, mean: c * length(x, power=-1) * _TWICE(deviations),
        lambda c, _, deviations, x, mean: _NOUGHT(c, deviations, x, mean),
    ),
    tight=[SHIFTED, FAR, PAIR],
)


@lru_cache
def deviations(x: Node, mean: Node) -> Node:
    """One node for the variance and the affine map: code may sum both their gradients at once."""
    return x - mean


@lru_cache
def mean_of(x: Node) -> Node:
    return MEAN(x)


def moments(x: Node) -> tuple[Node, Node]:
    """The mean and the biased variance."""
    mean = mean_of(x)
    return mean, VARIANCE(deviations(x, mean), x, mean)


def invstd(var: Node, eps: float, convention: Convention | None = None) -> Node:
    """1/√(var + eps), or 1/(√var + eps) by another convention."""
    guard = GUARD(CONTEXT, eps=eps, narrowed=True)  # in the data's format it may be subnormal
    if convention and convention.eps_position == "outside":
        return exactly(1) / (power(var, 0.5) + guard)
    return power(var + guard, -0.5)


def _scaled(deviations: Bounded, gain: Bounded, x: Bounded, mean: Bounded) -> Bounded:
    """Folding rounds x and the mean before they cancel. An error of the gain cancels with them."""
    folding = FEW * x.arithmetic.step * (x.size + mean.size + deviations.error)
    return replace(deviations, error=deviations.error + folding) * gain


SCALED = Primitive(
    "affine map",
    exact=lambda deviations, gain, *_: deviations * gain,
    bound=_scaled,
    pullbacks=(
        lambda c, _, deviations, gain, x, mean: c * gain,
        # As the difference of two sums, which covers the centred form.
        lambda c, _, deviations, gain, x, mean: (
            like(c * blurred(x, FEW), gain) - like(c * mean, gain)
        ),
    ),
)


def affine(x: Node, mean: Node, gain: Node, bias: Node | None = None) -> Node:
    """(x − mean)·gain + bias, or x·gain + (bias − mean·gain)."""
    scaled = SCALED(deviations(x, mean), gain, x, mean)
    return scaled if bias is None else scaled + blurred(bias, FEW)


def _weighted(x: Bounded, weight: Bounded, inverse: Bounded) -> Bounded:
    """Code may apply the weight before the inverse deviation, and lose that product's last bits."""
    y = x * weight
    lost = np.minimum(y.size + y.error, x.arithmetic.underflow * inverse.size)
    return replace(y, error=y.error + lost)


WEIGHTED: Primitive = Primitive(
    "weighting",
    exact=lambda x, weight, _: x * weight,
    bound=_weighted,
    pullbacks=(
        lambda c, _, x, weight, inverse: c * weight,
        lambda c, _, x, weight, inverse: WEIGHTED(x, c, inverse),
    ),
)


def bessel(n: int) -> Fraction:
    return Fraction(n, max(n - 1, 1))


def _exact_running(old: Array, batch: Array, x: Array, weight: Fraction, unbiased: bool) -> Array:
    return np.asarray(
        old * to_mpf(weight) + batch * to_mpf((1 - weight) * bessel(len(x)) ** unbiased)
    )


def _running(old: Bounded, batch: Bounded, x: Bounded, weight: Fraction, unbiased: bool) -> Bounded:
    """It is kept in the accumulator's format, and only the batch's term may be narrowed.

    Either weight may be found as 1 minus the other, or as in old + w·(batch − old), so the error
    of each is absolute.
    """
    narrow, wide = batch.arithmetic, batch.arithmetic.wide

    def weighted(term: Bounded, w: Fraction) -> Bounded:
        factor = Bounded(np.asarray(wide.number(w)), np.asarray(FEW * wide.step), wide)
        return replace(term, arithmetic=wide) * factor

    news = weighted((batch * narrow.constant(bessel(x.length) ** unbiased)).blurred(2), 1 - weight)
    slack = narrow.underflow * (weight != 1)
    if unbiased and x.length == 1:  # it is undefined, so any finite number will do
        slack = wide.storage.largest / 2
    return weighted(old, weight) + replace(news, error=news.error + slack)


RUNNING = Primitive("running average", _exact_running, _running)


def running(old: Node, batch: Node, x: Node, weight: Fraction, unbiased: bool = False) -> Node:
    """weight·old + (1 − weight)·batch, where batch is a statistic of x."""
    return RUNNING(as_given(old), batch, x, weight=weight, unbiased=unbiased)
