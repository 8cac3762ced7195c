"""What a layer makes of weight norm and renorm: wrapping, adding a bias, and limiting twice."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from mpmath import fsum, mpf

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array, Format
from weightcheck.oracles.ops import renorm, weight_norm
from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.primitives import elementary
from weightcheck.oracles.primitives.elementary import Node, blurred, scalar
from weightcheck.oracles.primitives.norms import exact_guard, exact_norm, guard, norm

# v may be stored as any multiple of w. That rounds each element twice, and moves ‖v‖ by as much.
RESCALING = 4


def _gain_guard(convention: Convention, gain: str) -> Convention:
    """Every initial gain but 1 is the norm under some guard."""
    guards = {"norm": replace(convention, eps=0.0), "sqrt": replace(convention, eps_mode="sqrt")}
    return guards.get(gain, convention)


def _wrapped(w: Array, convention: Convention, gain: str) -> Array:
    g = mpf(1) if gain == "ones" else exact_guard(exact_norm(w, 2), _gain_guard(convention, gain))
    return weight_norm.definition(w, scalar(g), convention)


def _wrapped_formula(w: Node, convention: Convention, gain: str) -> Node:
    g = elementary.exactly(1) if gain == "ones" else guard(norm(w), _gain_guard(convention, gain))
    return blurred(weight_norm.formula(w, g, convention), RESCALING)


def _in_turn(limit: Callable[..., Any]) -> Callable[..., Any]:
    def limited(x: Any, p: float, limits: Sequence[float], convention: Convention) -> Any:
        for maxnorm in limits:
            x = limit(x, p, maxnorm, convention)
        return x

    return limited


# The weight just after wrapping. `gain` is a value of initial_gain, or "guarded" for the g that
# makes up for eps.
WRAPPED = Oracle(_wrapped_formula, _wrapped)
# Renorm to each of the limits in turn.
LIMITED = Oracle(_in_turn(renorm.formula), _in_turn(renorm.definition))


def exactly(values: Array) -> Expected:
    wide = np.asarray(values.astype(np.float64), np.longdouble)
    return Expected(wide, np.zeros_like(wide))


def multiple_of(w: Array, observed: Array, format: Format) -> Expected:
    """The positive multiple of w that has the observed array's largest magnitude."""
    wide = exactly(w).value
    peak = np.abs(observed.astype(np.float64)).max()
    value = wide * (peak / np.abs(wide).max() if 0 < peak < np.inf else 1)
    rounded = Expected(value, 2 * RESCALING * format.roundoff * np.abs(value))
    return Expected(value, _or_flushed(rounded, format))


def either(first: Expected, second: Expected) -> Expected:
    """The first value, with room for the second."""
    reach = np.abs(second.value - first.value) + second.budget
    return replace(first, budget=np.maximum(first.budget, reach))


def affine(weight: Expected, bias: Expected, format: Format) -> Expected:
    """A layer's output for a one-hot input. Only adding the bias rounds, perhaps in two steps."""
    value = weight.value.astype(np.longdouble) + bias.value
    budget = _or_flushed(weight, format) + _or_flushed(bias, format)
    rounding = format.roundoff + format.accumulator.roundoff * (format is not format.accumulator)
    rounding += float(np.finfo(np.longdouble).eps)
    budget = budget + np.where(bias.value == 0, 0, rounding * (np.abs(value) + budget))
    fits = np.abs(value) + budget <= format.largest
    budget = np.where(fits, _or_flushed(Expected(value, budget), format), np.inf)

    def exact(flat: int) -> mpf:
        terms = (x.rearranged(partial(np.broadcast_to, shape=value.shape)) for x in (weight, bias))
        return fsum(x.exact(flat) if x.exact else float(x.value.flat[flat]) for x in terms)

    return Expected(value, budget, exact, weight.cost + bias.cost)


def _or_flushed(expected: Expected, format: Format) -> Array:
    size, budget = np.abs(expected.value), expected.budget
    return np.where(size - budget < format.smallest_normal, np.maximum(budget, size), budget)
