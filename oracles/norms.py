"""The p-norm of a slice and its guard against zero, in both tiers."""

from collections.abc import Sequence
from fractions import Fraction
from math import inf, log

import numpy as np
from mpmath import fsum, mpf, sqrt

from weightcheck.oracles.bounded import Bounded, distance
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.traced import Traced

# Smoothness is the highest derivative that a slice has, as far as it is ever asked for.
SMOOTH = 2
LINK = 2  # uₐ; `hypot` is good to 1 ulp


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
    n = peak * (x / peak).power(p).sum(_chain(x.bounded, peak.value, p)).power(1 / Fraction(p))
    return n.blurred(_other_scalings(peak.bounded, p))


def _chain(x: Bounded, peak: Array, p: float) -> Array:
    """What Σ|x|ᵖ loses if a running norm takes in one element at a time, in units of uₐ.

    Each link costs the norm an ulp, and the sum p times that. Unless 1/p is exact, the root does
    not undo the power, so the norm drifts by its logarithm at each link, also at a zero.
    """
    if p in (1, 2):
        return np.asarray(p * LINK * (np.count_nonzero(x.value, axis=-1, keepdims=True) - 1))
    return np.asarray(p * (LINK + distance(peak)) * (x.value.shape[-1] - 1))


def _other_scalings(peak: Bounded, p: float) -> Array:
    """The roundings that powers and the root add if the terms are not scaled by their maximum."""
    arithmetic, logarithm = peak.arithmetic, distance(peak.value)
    in_steps = arithmetic.addition / arithmetic.step
    if p in (1, 2):  # a logarithm's product with these is exact
        units = 2 * (arithmetic.logarithm - 1) * logarithm
        return np.asarray(units * in_steps * arithmetic.any_route)
    # 1/p is rounded, which costs the logarithm of the norm in whatever unit the terms are taken.
    any_unit = log(arithmetic.storage.accumulator.largest) / p * arithmetic.any_route
    return np.asarray(logarithm + (2 * arithmetic.logarithm * logarithm + any_unit) * in_steps)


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
