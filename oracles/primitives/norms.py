"""The p-norm of a slice, and its guard against zero."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from math import inf, log
from typing import Any

import numpy as np
from mpmath import fsum, mpf, sqrt

from weightcheck.oracles.bounded import TINY, Arithmetic, Bounded, distance
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.formats import Array
from weightcheck.oracles.primitives.elementary import (
    ABOVE,
    CONTEXT,
    FROZEN,
    GUARD,
    SMOOTH,
    SUM,
    WHERE,
    Node,
    Primitive,
    blurred,
    exactly,
    power,
    rows_with,
    same,
    scalar,
)
from weightcheck.oracles.reductions import everywhere, greatest, total

LINK = 2  # uₐ; `hypot` is good to 1 ulp


def exact_norm(x: Array, p: float) -> mpf:
    if p == inf:
        return max(abs(xi) for xi in x)
    return fsum(abs(xi) ** p for xi in x) ** (1 / mpf(p))


def exact_guard(n: mpf, convention: Convention) -> mpf:
    eps = mpf(convention.eps)
    return {"add": n + eps, "sqrt": sqrt(n**2 + eps), "max": max(n, eps)}[convention.eps_mode]


def _norm_kinks(smoothness: Sequence[Any], x: Bounded, p: float) -> Any:
    """The zero slice, ties at p = ∞, and zero elements below p = 2."""
    zero = x.size <= x.error
    if p == inf:
        tied = total(x.size == greatest(x.size)) > 1
        own = rows_with(tied, 0)
    else:
        own = rows_with(zero, SMOOTH if p >= 2 else 1 if p > 1 else 0)
    return np.where(everywhere(zero), 0, np.minimum(own, smoothness[0]))


NORM = Primitive(
    "norm",
    exact=lambda x, p: scalar(exact_norm(x, p)),
    bound=lambda x, route, p: route,
    pullbacks=(None, same),
    kinks=_norm_kinks,
    tight=[Filling(("sparse",), (3, 6), ("sparse",))],  # the bound counts the nonzero terms
    routed=True,
)


def norm(x: Node, p: float = 2, differentiated: bool = True) -> Node:
    """‖x‖ₚ by the longest correct route, so that its bound also covers the shorter ones.

    That route scales by the maximum and differentiates through it. The terms that this adds to
    a derivative cancel, but their rounding errors do not.
    """
    peak = x.peak()
    peak = WHERE(_IS_POSITIVE(peak), peak, exactly(1))
    if not differentiated:
        peak = ANY_NUMBER(peak)
    if p == inf:
        return NORM(x, peak * (x / peak).peak(), p=p)
    route = peak * power(CHAINED_SUM(power(x / peak, p), x, peak, p=p), 1 / Fraction(p))
    return NORM(x, blurred(route, partial(_other_scalings, p=p), peak), p=p)


def _chain(x: Bounded, peak: Array, p: float) -> Array:
    """What Σ|x|ᵖ loses if a running norm takes in one element at a time, in units of uₐ.

    Each link costs the norm an ulp, and the sum p times that. Unless 1/p is exact, the root does
    not undo the power, so the norm drifts by its logarithm at each link, also at a zero.
    """
    if p in (1, 2):
        return np.asarray(p * LINK * (total(x.value != 0) - 1))
    return np.asarray(p * (LINK + distance(peak)) * (x.length - 1))


def _other_scalings(arithmetic: Arithmetic, peak: Bounded, p: float) -> Array:
    """The roundings that powers and the root add if the terms are not scaled by their maximum."""
    logarithm, in_steps = distance(peak.value), arithmetic.addition / arithmetic.step
    if p in (1, 2):  # a logarithm's product with these is exact
        units = 2 * (arithmetic.logarithm - 1) * logarithm
        return np.asarray(units * in_steps * arithmetic.any_route)
    # 1/p is rounded, which costs the logarithm of the norm in whatever unit the terms are taken.
    any_unit = log(arithmetic.storage.accumulator.largest) / p * arithmetic.any_route
    return np.asarray(logarithm + (2 * arithmetic.logarithm * logarithm + any_unit) * in_steps)


CHAINED_SUM = Primitive(
    "sum, or running norm",
    exact=lambda terms, *_, p: SUM.exact(terms),
    bound=lambda terms, x, peak, p: terms.sum(_chain(x, peak.value, p)),
    pullbacks=[same],
)
# Whatever number code takes for a scale or a shift, it undoes the very same.
ANY_NUMBER = Primitive(
    "any number",
    exact=same,
    bound=lambda x: Bounded(x.value, np.zeros_like(x.value), x.arithmetic),
    kinks=FROZEN.kinks,
)
_IS_POSITIVE = Primitive(
    "> 0", lambda x: x > 0, lambda x: Bounded(x.value > 0, np.array(False), x.arithmetic)
)


def sum_of_squares(x: Node) -> Node:
    """It may be the square of a running norm."""
    return CHAINED_SUM(power(x, 2), x, x, p=2)


# A statistic of some terms, unless their sum shows that they have overflowed.
UNLESS_LOST = Primitive(
    "unless overflown",
    exact=same,
    bound=lambda x, sum: replace(x, error=np.where(np.isfinite(sum.error), x.error, inf)),
    pullbacks=[same],
    routed=True,
)


def guard(n: Node, convention: Convention) -> Node:
    """The norm with eps worked in."""
    if convention.eps == 0:
        return n
    eps = GUARD(CONTEXT, eps=convention.eps, narrowed=False)
    if convention.eps_mode == "add":
        return n + eps
    if convention.eps_mode == "sqrt":
        return power(power(n, 2) + eps, 0.5)
    return WHERE(ABOVE(n, eps), n, eps)


# y, said to have so many derivatives where the norm n is zero, although n has a kink there.
AT_ZERO = Primitive(
    "smoothness at zero",
    exact=same,
    bound=same,
    pullbacks=[same],
    kinks=lambda smoothness, y, n, order: np.where(n.value == 0, order, smoothness[0]),
)


def _shares(x: Bounded) -> tuple[Array, Array]:
    """Each element over the peak, and where that is reached."""
    peak = greatest(x.size)
    return x.value / np.maximum(peak, TINY), (x.size == peak) & (peak > 0)


def _to_the_peak(c: Bounded, x: Bounded) -> Bounded:
    """The peak's gradient is two sums over the slice, which cancel."""
    shares, at_peak = _shares(x)
    along = c.signed(shares).blurred(2).sum()
    return replace(c, error=c.error + np.where(at_peak, 2 * along.error, 0))


def _moved_by(t: Bounded, x: Bounded) -> tuple[Array, Array]:
    """The peak's tangent, and the relative error of a sum over the slice."""
    shares, at_peak = _shares(x)
    mass = x.arithmetic.exact(np.abs(shares)).blurred(4).sum()
    return greatest(t.size * at_peak), mass.error / np.maximum(mass.value, 1)


def _from_the_peak(t: Bounded, x: Bounded) -> Bounded:
    """The peak's tangent moves the slice along itself, and the sums that follow undo that."""
    moved, relative = _moved_by(t, x)
    return replace(t, error=t.error + np.abs(_shares(x)[0]) * moved * relative)


def _curvature(t: Bounded, c: Bounded, x: Bounded) -> Bounded:
    """x/peak is curved. Its terms in a second derivative, each a gradient over the peak, cancel."""
    (shares, at_peak), (moved, relative) = _shares(x), _moved_by(t, x)
    peak = greatest(x.size)
    lost = 2 * (c.error + relative * c.size) / np.where(peak > 0, peak, inf)
    of_the_peak = total(lost * (t.size + 2 * np.abs(shares) * moved))
    return Bounded(
        np.zeros_like(lost), lost * moved + np.where(at_peak, of_the_peak, 0), x.arithmetic
    )


# x itself, for code that divides it by its peak and differentiates through that.
RESCALED = Primitive("scaling by the peak", same, same, [lambda c, _, x: _TO_THE_PEAK(c, x)])
_FROM_THE_PEAK = Primitive("from the peak", same, _from_the_peak)
_CURVATURE = Primitive("curvature of the scaling", lambda t, *_: 0 * t, _curvature)
_TO_THE_PEAK: Primitive = Primitive(
    "to the peak",
    exact=same,
    bound=_to_the_peak,
    pullbacks=(lambda t, _, c, x: _FROM_THE_PEAK(t, x), lambda t, _, c, x: _CURVATURE(t, c, x)),
)
