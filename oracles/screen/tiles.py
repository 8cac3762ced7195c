"""Tests that clear all of a tile at once, the cheapest first. They leave no array behind."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from weightcheck.oracles.boxes import Box
from weightcheck.oracles.formats import FLOAT32, Array
from weightcheck.oracles.screen.estimates import Estimate
from weightcheck.oracles.screen.lazy import (
    Lazy,
    Plan,
    Values,
    apply,
    as_given,
    in_hardware,
    is_dense,
    split,
    terms_of,
)

ORDINARY = 2.0**100  # within this factor of 1, a ratio in float32 loses only a rounding


def tests(y: Lazy, x: Estimate) -> Iterator[Lazy]:
    """Whether y is within the budget of x."""
    given, (factor, core), step = as_given(y), split(x.value), x.arithmetic.step

    def test(function: Any, *operands: Any) -> Lazy:
        return Lazy(y.band, function, operands, (), True)

    if np.all(x.relative < 6 * step):  # so few steps often give the nearest number
        yield test(_are_rounded, given, x.value)
    if core and not isinstance(x.absolute, Lazy) and y.band.inner:
        # Only equal numbers have a ratio that rounds to 1, so that costs no slack.
        slack = np.maximum(x.relative - 2 * FLOAT32.roundoff, np.where(factor == 1, 0, -1))
        size = np.abs(factor)
        is_ordinary = (size * ORDINARY > 1) & (size < ORDINARY) & ~np.isnan(x.absolute)
        slack = np.where(is_ordinary, slack * size, np.nan)
        ends, axes = (factor - slack, factor + slack), y.band.inner
        if (plain := as_given(core)) is None:
            yield test(partial(_are_between, axes), apply(np.divide, y, core), *ends)
        else:
            yield test(partial(_are_in_ratio, axes), given, plain, *ends)
    cheap = sum(_for_all_slices(term) for term in terms_of(x.absolute) if not is_dense(term))
    if isinstance(cheap, Lazy) or np.any(cheap):
        yield test(_are_below, abs(y - x.value), cheap)
    yield test(_are_below, abs(y - x.value), x.floor)


def _for_all_slices(term: Values) -> Values:
    """With the least of the slices' factors, so that one row of it serves a whole tile."""
    factor, core = split(term)
    return np.min(factor) * core if core else term


def _are_rounded(y: Array, value: Array) -> Any:
    """No budget refuses the right value, rounded once."""
    return (y == np.asarray(value).astype(y.dtype)).all()


def _are_in_ratio(axes: tuple[int, ...], y: Array, x: Array, low: Array, high: Array) -> Any:
    return _are_between(axes, in_hardware(y) / in_hardware(x), low, high)


def _are_between(axes: tuple[int, ...], ratios: Array, low: Array, high: Array) -> Any:
    least, most = ratios.min(axes, keepdims=True), ratios.max(axes, keepdims=True)
    return ((low <= least) & (most <= high)).all()


def _are_below(a: Array, b: Array) -> Any:
    return (a <= b).all()


@dataclass
class Attempt:
    """A test in one thread, which gives up once it has failed more often than it has passed."""

    plan: Plan
    credit: int = 2

    def clears(self, tile: Box) -> bool:
        if not self.credit:
            return False
        passes = bool(self.plan(tile)[0])
        self.credit += 1 if passes else -1
        return passes
