"""The conventions that a target might follow, with eps fitted to its own answers."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from mpmath import mpf

from weightcheck.oracles.conventions import KEYS, Convention
from weightcheck.oracles.primitives.norms import exact_guard
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Bench
from weightcheck.properties.outcomes import NotJudged, Unsupported
from weightcheck.properties.trial import Trial

EPS_KEYS = ("eps", "eps_mode", "whole_eps_mode")
NOISE = 4  # roundings, by which a measured guard may be off


def with_fitted_eps(operation: Builder, bench: Bench) -> Iterator[Convention]:
    declared = bench.setting.convention
    keys = [key for key in operation.keys if key not in EPS_KEYS]
    whole_modes = (
        KEYS["whole_eps_mode"].choices if "whole_eps_mode" in operation.keys else ("same",)
    )
    for values in product(*(KEYS[key].choices for key in keys)):
        candidate = replace(declared, **dict(zip(keys, values, strict=True)))
        # Without an eps, "always" is the same function with a looser budget.
        plain = (candidate, replace(candidate, eps=0.0))
        yield from (other for other in plain if other.eps or other.rescale == "above")
        under_candidate = replace(bench, setting=replace(bench.setting, convention=candidate))
        for fitted, whole_mode in product(_fits(operation, under_candidate), whole_modes):
            yield replace(fitted, whole_eps_mode=whole_mode)


def _fits(operation: Builder, bench: Bench) -> Iterator[Convention]:
    """For each eps_mode, the shortest decimal eps that gives the measured guard."""
    noise = NOISE * bench.setting.format.roundoff
    n, guarded = _measure_guard(operation, bench)
    if guarded <= n * (1 + noise):
        return
    for mode, eps in {"add": guarded - n, "sqrt": guarded**2 - n**2, "max": guarded}.items():
        for digits in range(1, 18):
            fitted = replace(bench.setting.convention, eps=significant(eps, digits), eps_mode=mode)
            if abs(exact_guard(mpf(n), fitted) / guarded - 1) <= noise:
                yield fitted
                break


def _measure_guard(operation: Builder, bench: Bench) -> tuple[float, float]:
    """A norm, and what the target divides by in its place. Norms fall until the guard dominates."""
    format = bench.setting.format
    n, best = 1.0, (1.0, 1.0)
    while n >= max(2.0**-60, 4 * format.smallest_normal) and best[1] < 2 * best[0]:
        try:
            row = n * np.eye(1, bench.setting.domain.length_like(1))
            y = Trial(bench, operation.scaled_to(bench.setting, row, n / 2)).result().flat[0]
        except (NotJudged, Unsupported):
            break
        if not format.smallest_normal <= float(y) <= n:
            break
        best = (n, n * (n / 2) / float(y))
        n /= 2 ** min(4, format.max_exponent // 7)
    return best
