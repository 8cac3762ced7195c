"""Renorm: slices with ‖x‖ₚ > maxnorm are scaled to it."""

from collections.abc import Sequence

import numpy as np
from mpmath import mpf, nan

from weightcheck.oracles.bounded import LIBRARY_UNITS
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.norms import (
    SMOOTH,
    exact_guard,
    exact_norm,
    guard,
    norm,
    norm_smoothness,
    straddles,
)
from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.traced import Traced


def definition(
    x: Sequence[mpf], *, p: float, maxnorm: float, convention: Convention, parts: int = 0
) -> list[mpf]:
    n = exact_norm(x, p)
    if n <= maxnorm and convention.rescale == "above":
        return list(x)
    guarded = exact_guard(n, convention)
    return [xi * min(n, maxnorm) / guarded if guarded else nan for xi in x]


def formula(
    x: Traced, *, p: float, maxnorm: float, convention: Convention, parts: int = 0
) -> tuple[Traced, Array]:
    """With `parts`, a slice is spread over so many arrays, each of which may get its own norm."""
    if maxnorm == np.inf and convention.rescale == "above":
        return x.untouched(), np.array(SMOOTH)
    if maxnorm == 0 and (convention.eps or convention.rescale == "above"):
        return x * x.exactly(0), np.array(SMOOTH)  # zero everywhere, so it has no kink

    n, limit = norm(x, p), x.constant(maxnorm)
    if parts:  # a norm of norms: squares and their inexact sum count half, then a second root
        arithmetic = x.bounded.arithmetic
        additions = LIBRARY_UNITS + (parts - 1) / 2
        n = n.blurred(np.array(2 + additions * arithmetic.addition / arithmetic.step))
    guarded, smoothness = guard(n, convention)
    smoothness = np.minimum(smoothness, norm_smoothness(x, p))
    above, unsure = n.value > limit.value, straddles(n, limit)
    if convention.rescale == "always":
        return x * (limit.where(above, n, unsure) / guarded), np.where(unsure, 0, smoothness)

    # Code may hold either the norm or the guarded norm against the limit.
    unsure |= ~above & ~limit.bounded.surely_above(guarded.bounded)
    scaled, one = above | unsure, x.exactly(1)
    y = (x * (limit / guarded.where(scaled, one))).where(above, x.untouched(), unsure)
    return y, np.where(unsure, 0, np.where(above, smoothness, SMOOTH))


ORACLE = Oracle(definition, formula)
