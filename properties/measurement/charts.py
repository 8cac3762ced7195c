"""What a report plots: error against length and against magnitude, and a histogram of ulps."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from weightcheck.oracles.formats import Array
from weightcheck.properties.checks.ranges import band_case, bands
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Bench
from weightcheck.properties.outcomes import NotJudged, Unsupported
from weightcheck.properties.trial import Trial

LENGTHS = (2, 2**5, 2**9, 2**13, 2**17)  # few, since JAX compiles each
ELEMENTS = 2**12  # of a case, where its slices are short enough
POINTS = 32  # on the axis of magnitudes, at most
ULPS = (0.5, 1, 2, 4, 16, 256)  # the upper edges of the bins; the last bin has none


def charts(operation: Builder, bench: Bench) -> dict[str, Any]:
    """The first call without a result ends it, so that plots cost a target one hang at most."""
    found: dict[str, Any] = {}
    with suppress(NotJudged, Unsupported):
        for length, trial in _by_length(operation, bench):
            error, budget = _relative(operation, trial)
            found.setdefault("length", []).append([length, *_worst(error, budget)])
            if (rms := _rms(trial)) is not None:
                found.setdefault("rms", []).append([length, rms])
            if length == bench.setting.domain.length_like(LENGTHS[2]):
                found["ulps"] = _ulps(trial)
        found["magnitude"] = _by_magnitude(operation, bench)
    return found


def _by_length(operation: Builder, bench: Bench) -> Iterator[tuple[int, Trial]]:
    """Positive slices, the first of them constant: there a running sum drifts the most."""
    rng = np.random.default_rng(bench.setting.seed)
    for length in sorted(set(map(bench.setting.domain.length_like, LENGTHS))):
        rows = rng.uniform(0.25, 1, (max(ELEMENTS // length, 2), length))
        rows[0] = 0.3
        yield length, Trial(bench, operation.scaled_to(bench.setting, rows, 0.3))


def _by_magnitude(operation: Builder, bench: Bench) -> list[list[float]]:
    """The range map's own cases. Each point is the worst of the rungs around it."""
    setting, blocks = bench.setting, []
    for band in (*bands(operation, setting, False), *bands(operation, setting, True)):
        trial = Trial(bench, band_case(operation, setting, band))
        blocks.append(
            np.column_stack([band, *(x[: len(band)] for x in _relative(operation, trial))])
        )
    rungs = np.vstack(blocks)
    ladder = rungs[rungs[:, 2] > 0]
    ladder = ladder[ladder[:, 0].argsort()]
    groups = [group.T for group in np.array_split(ladder, POINTS) if len(group)]
    return [_worst(errors, budgets, 2.0**k) for k, errors, budgets in groups]


def _relative(operation: Builder, trial: Trial) -> tuple[Array, Array]:
    """Each slice's largest relative error and budget in units of u. Zeros if it is not judged."""
    expected, setting = trial.expected()[0], trial.setting
    size, rows = np.abs(expected.value), partial(operation.rows, trial.case, setting)
    judged = np.isfinite(expected.budget) & (size >= setting.format.smallest_normal)
    size, u = np.where(judged, size, 1), setting.format.roundoff

    def largest(amount: Array) -> Array:
        return np.asarray(rows(np.where(judged, amount / size / u, 0)).max(1))

    return largest(_error(trial)), largest(expected.budget)


def _rms(trial: Trial) -> float | None:
    """The error's norm over the result's, in units of u. A result near zero cannot sway it."""
    expected = trial.expected()[0]
    judged = np.isfinite(expected.budget)
    error, size = (np.linalg.norm(x[judged]) for x in (_error(trial), expected.value))
    return significant(float(error / size / trial.setting.format.roundoff), 2) if size else None


def _error(trial: Trial) -> Array:
    right = trial.expected()[0].value
    error = np.abs(trial.result().astype(right.dtype) - right)
    return np.where(np.isnan(error), np.inf, error)


def _worst(errors: Array, budgets: Array, *others: Array) -> list[float]:
    """Of the slice that uses the most of its budget: the others, the error and the budget."""
    k = np.argmax(errors / np.where(budgets > 0, budgets, np.inf))
    return [significant(float(values[k]), 3) for values in (*others, errors, budgets)]


def _ulps(trial: Trial) -> dict[str, Any]:
    expected, format = trial.expected()[0], trial.setting.format
    ulps = (_error(trial) / format.ulp(expected.value))[np.isfinite(expected.budget)]
    counts = np.bincount(np.searchsorted(ULPS, ulps.astype(float)), minlength=len(ULPS) + 1)
    return {"edges": list(ULPS), "counts": counts.tolist()}
