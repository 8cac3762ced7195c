"""The p-norm of a slice and its guard against zero, in both tiers."""

from collections.abc import Sequence
from fractions import Fraction
from math import inf

import numpy as np
from mpmath import fsum, mpf, sqrt

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.traced import Traced

# Smoothness is the highest derivative that a slice has, as far as it is ever asked for.
SMOOTH = 2


def exact_norm(x: Sequence[mpf], p: float) -> mpf:
    if p == inf:
        return max(abs(xi) for xi in x)
    return fsum(abs(xi) ** p for xi in x) ** (1 / mpf(p))


def exact_guard(n: mpf, convention: Convention) -> mpf:
    eps = mpf(convention.eps)
    return {"add": n + eps, "sqrt": sqrt(n**2 + eps), "max": max(n, eps)}[convention.eps_mode]


def norm(x: Traced, p: float) -> Traced:
    """‖x‖ₚ by the longest correct route, so that its bound also covers the shorter ones.

    That route scales by the maximum and differentiates through it. The terms that this adds to
    a derivative cancel, but their rounding errors do not.
    """
    peak = x.peak()
    peak = peak.where(peak.value > 0, x.exactly(1))
    if p == inf:
        return peak * (x / peak).peak()
    n = peak * (x / peak).power(p).sum().power(1 / Fraction(p))
    # Unscaled code takes the rounded power 1/p of the peak as well.
    steps = x.bounded.arithmetic.unscaled_powers
    return n if p in (1, 2) else n.blurred(steps * np.abs(np.log(peak.value)))


def norm_smoothness(x: Traced, p: float) -> Array:
    """Kinks of ‖x‖ₚ: the zero slice, ties at p = ∞, and zero elements below p = 2."""
    size = x.bounded.size
    zero = size <= x.bounded.error
    if p == inf:
        tied = (size == size.max(-1, keepdims=True)).sum(-1, keepdims=True) > 1
        smoothness = np.where(tied, 0, SMOOTH)
    else:
        at_zero = SMOOTH if p >= 2 else 1 if p > 1 else 0
        smoothness = np.where(zero.any(-1, keepdims=True), at_zero, SMOOTH)
    return np.where(zero.all(-1, keepdims=True), 0, smoothness)


def guard(n: Traced, convention: Convention) -> tuple[Traced, Array]:
    """The norm with eps worked in, and the smoothness of that step."""
    smooth = np.full(n.value.shape, SMOOTH)
    if convention.eps == 0:
        return n, smooth
    eps = n.constant(convention.eps)
    if convention.eps_mode == "add":
        return n + eps, smooth
    if convention.eps_mode == "sqrt":
        return (n.power(2) + eps).power(0.5), smooth
    unsure = straddles(n, eps)
    return n.where(n.value > eps.value, eps, unsure), np.where(unsure, 0, smooth)


def straddles(a: Traced, b: Traced) -> Array:
    """Where correct code may find either of the two to be the larger."""
    return ~(a.bounded.surely_above(b.bounded) | b.bounded.surely_above(a.bounded))
