"""The stages of batch norm, in mpmath and with their error bounds. Each row is a channel.

docs/batch-norm.md derives the bounds.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import mpmath
import numpy as np
from mpmath import fsum, mpf

from weightcheck.oracles.bounded import LONGEST_SUM, Arithmetic, Bounded
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.norms import LINK
from weightcheck.oracles.traced import Traced

FEW = np.array(3)  # roundings of one term of the affine map, however it is folded


def exact_moments(x: Sequence[mpf]) -> tuple[mpf, mpf]:
    mean = fsum(x) / len(x)
    return mean, fsum((xi - mean) ** 2 for xi in x) / len(x)


def exact_invstd(var: mpf, eps: float, convention: Convention) -> mpf:
    inside = convention.eps_position == "inside"
    std = mpmath.sqrt(var + eps) if inside else mpmath.sqrt(var) + eps
    return 1 / std if std else mpmath.nan


def old_weight(momentum: float, convention: Convention) -> Fraction:
    return Fraction(momentum) if convention.momentum_weights == "old" else 1 - Fraction(momentum)


def correction(n: int, convention: Convention) -> Fraction:
    """What the batch variance is multiplied by before it is kept."""
    return Fraction(n, n - 1) if convention.running_variance == "unbiased" else Fraction(1)


def average(x: Traced) -> Traced:
    data, arithmetic = x.bounded, x.bounded.arithmetic
    size = (data.size + data.error).mean(-1, keepdims=True)
    error = data.error.mean(-1, keepdims=True) + _drift(data)
    error += FEW * arithmetic.step * size + arithmetic.underflow
    return Traced(
        Bounded(data.value.mean(-1, keepdims=True), error, arithmetic),
        (x, lambda c, _: c * x.constant(Fraction(1, x.value.shape[-1]))),
    )


def variance(x: Bounded, mean: Bounded, deviations: Traced) -> Traced:
    """The biased one, by two passes, by Welford's updates or by a chain of `hypot`.

    Deviations from a running mean each have their own drift. A shift δ that all of them share, as
    from rounding the final mean, adds only δ².
    """
    n = x.value.shape[-1]
    running = x
    if x.arithmetic.model == "capped" and n > LONGEST_SUM:  # so long a running mean needs blocks
        running = replace(x, arithmetic=replace(x.arithmetic, model="blocked"))
    drift = _drift(running)
    drifted = Bounded(deviations.value, x.error + drift, x.arithmetic).blurred(np.array(1))
    var = drifted.power(Fraction(2)).sum(chain=2 * LINK * (n - 1))
    var *= x.arithmetic.constant(Fraction(1, n))
    shift = mean.error + x.error.mean(-1, keepdims=True)
    return Traced(
        replace(var, error=var.error + shift**2),
        (deviations, lambda c, _: c * c.constant(Fraction(2, n)) * deviations),
    )


def _drift(x: Bounded) -> Array:
    """What summing costs a mean. A running mean is rounded at each value, also at a zero."""
    additions = x.arithmetic.additions(x.value.shape[-1] + 1)
    size = (x.size + x.error).mean(-1, keepdims=True)
    return np.asarray((additions + 2) * x.arithmetic.addition * size)


def invstd(var: Traced, eps: float, convention: Convention) -> Traced:
    guard = narrowed(var.constant(eps))
    if convention.eps_position == "inside":
        return (var + guard).power(-0.5)
    return var.exactly(1) / (var.power(0.5) + guard)


def affine(x: Traced, mean: Traced, deviations: Traced, gain: Traced, bias: Traced) -> Traced:
    """(x − mean)·gain + bias, or x·gain + (bias − mean·gain).

    Folding rounds x and the mean before they cancel. An error of the gain is common to both, and
    cancels with them. The gradient for the gain is bounded as the difference of two sums.
    """
    centred = deviations.bounded
    folding = FEW * centred.arithmetic.step * (x.bounded.size + mean.bounded.size + centred.error)
    scaled = Traced(
        replace(centred, error=centred.error + folding) * gain.bounded,
        (deviations, lambda c, _: c * gain),
        (gain, lambda c, _: (c * x.blurred(FEW)).sum() + -(c * mean).sum()),
    )
    return scaled + bias.blurred(FEW)


def narrowed(x: Traced) -> Traced:
    """Rounded to the data's format, where it may be subnormal."""
    return x * x.exactly(1)


def relu(x: Traced) -> tuple[Traced, Bounded]:
    """max(x, 0), and its mask. Where the error reaches across zero, either side is right."""
    data = x.bounded
    above, unsure = data.value > 0, ~(data.size > data.error)

    def gated(c: Traced, _: Traced) -> Traced:
        return Traced(c.bounded.where(above, c.exactly(0).bounded, unsure), (c, gated))

    error = np.maximum(data.error + np.minimum(data.value, 0), 0)
    y = Traced(Bounded(np.maximum(data.value, 0), error, data.arithmetic), (x, gated))
    return y, Bounded(above.astype(float), unsure.astype(float), data.arithmetic)


def wide(arithmetic: Arithmetic) -> Arithmetic:
    """That of scales, biases and statistics: float32 beside half-precision data."""
    return replace(arithmetic, storage=arithmetic.storage.accumulator)


def updated(old: Bounded, batch: Bounded, weight: Fraction, factor: Fraction) -> Bounded:
    """weight·old + (1 − weight)·factor·batch, where only the batch's term may be narrowed.

    Either weight may be found as 1 minus the other, or as in old + w·(batch − old), so the error
    of each is absolute.
    """
    narrow, arithmetic = batch.arithmetic, old.arithmetic

    def weighted(term: Bounded, w: Fraction) -> Bounded:
        return term * Bounded(np.asarray(arithmetic.number(w)), FEW * arithmetic.step, arithmetic)

    batch = (batch * narrow.constant(factor)).blurred(np.array(2))
    news = weighted(replace(batch, arithmetic=arithmetic), 1 - weight)
    news = replace(news, error=news.error + narrow.underflow * (weight != 1))
    return weighted(old, weight) + news


def rows(array: Array) -> Array:
    """One row for each channel of an NHWC array or a vector."""
    return array.reshape(-1, array.shape[-1]).T
