"""Beyond the working range: magnitudes up to the ends of the dtype, and the range map."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from typing import Any

import numpy as np

from weightcheck.impls.interface import Mode
from weightcheck.oracles.formats import Array
from weightcheck.properties.case import QUANTITY, Case, Setting
from weightcheck.properties.checks.accuracy import is_accurate, matches_oracle
from weightcheck.properties.checks.basic import runs
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.operation import Bench, Property
from weightcheck.properties.outcomes import Judged, NotJudged, Unsupported, Violation
from weightcheck.properties.trial import Trial

# Rung k of the ladder is this slice times 2ᵏ. All of it is normal for every k of the format.
RUNG = np.array([1.0, -1.3, 1.7])
BANDS = 4  # on each side of 1; a band of rungs is one call, with one g or maxnorm
SINGLE_RUNGS = 32  # the same, where a call has only one slice

BEYOND = {
    "large": "accuracy holds up to the dtype's largest number",
    "small": "accuracy holds down to its smallest normal number",
}


def bands(operation: Builder, setting: Setting, upward: bool) -> list[Array]:
    """Exponents, outward from 0."""
    end = setting.format.max_exponent + 1 if upward else setting.format.min_exponent - 1
    exponents = np.arange(0, end) if upward else np.arange(-1, end, -1)
    two = operation.example(setting, _rungs(exponents[:2]))  # a domain may allow only one slice
    if operation.geometry(two, setting.convention).count > 1:
        return np.array_split(exponents, BANDS)
    return [band[-1:] for band in np.array_split(exponents, min(SINGLE_RUNGS, len(exponents)))]


def _rungs(exponents: Array) -> Array:
    return np.asarray(np.ldexp(RUNG, exponents[:, None]))


def band_case(operation: Builder, setting: Setting, exponents: Array) -> Case:
    """Scaled to a norm just below that of its lowest rung, as far as the results stay normal."""
    lowest = max(exponents.min(), setting.format.min_exponent + 3)
    return operation.scaled_to(setting, _rungs(exponents), float(np.ldexp(0.7, lowest)))


def _ladder(operation: Builder, setting: Setting, upward: bool) -> Iterator[Case]:
    format, outward = setting.format, bands(operation, setting, upward)
    whole_ladder = _rungs(np.concatenate(outward))
    length = 1.0 if upward else 8 * format.smallest_normal
    for turn in range(operation.turns if setting.profile.full_sweep else 1):
        yield operation.scaled_to(setting, whole_ladder, length, turn)
    yield from (band_case(operation, setting, band) for band in outward)
    if upward:  # a norm that the format cannot hold, and a slice that spans most of it
        top = format.largest
        rows = [[top] * 3, [-top] * 3, [top, 1, -(top**0.5)]]
        yield operation.scaled_to(setting, rows, 1.0)
        # There renorm's factor is subnormal, and may be flushed. Here it is not.
        yield operation.scaled_to(setting, rows[:2], 64.0)


def still_accurate(trial: Trial) -> Judged:
    runs(trial)
    return is_accurate(trial)


def beyond(size: str, cases: Callable[[Setting], Iterator[Case]]) -> Property:
    needs = ("runs", "signature", "accuracy")
    return Property(
        f"{size}_values", BEYOND[size], still_accurate, "warning", cases=cases, needs=needs
    )


def properties(operation: Builder) -> list[Property]:
    def both_ways(setting: Setting) -> Iterator[Case]:
        both = chain(bands(operation, setting, True), bands(operation, setting, False))
        return (band_case(operation, setting, band) for band in both)

    def gradient(trial: Trial) -> Judged:
        wrong = ~_rungs_right(operation, trial, "value")[0]
        if wrong.any():  # those slices are reported as large or small values
            rows = operation.rows(trial.case, trial.setting, trial.case.first).copy()
            rows[wrong] = rows[~wrong][0] if not wrong.all() else 1
            trial = trial.on(operation.with_rows(trial.case, trial.setting, operation.first, rows))
            trial.presume(is_accurate)
        return matches_oracle(trial, "reverse")

    return [
        *(beyond(size, partial(_ladder, operation, upward=size == "large")) for size in BEYOND),
        Property(
            "extreme_gradients",
            "so does the gradient's, wherever the result is right",
            gradient,
            "warning",
            applies=lambda setting: setting.uses("reverse"),
            cases=both_ways,
            needs=("runs", "signature", "accuracy", "gradient"),
            order=1,
        ),
        summation(operation),
    ]


def summation(operation: Builder) -> Property:
    def check(trial: Trial) -> Judged:
        trial.presume(is_accurate)
        try:
            return is_accurate(trial, "blocked")
        except Violation as violation:
            message = "the result is within budget, but far less accurate than with a blocked sum"
            raise replace(violation, message=message) from None

    def cases(setting: Setting) -> Iterator[Case]:
        """On a constant slice, the rounding errors of a running sum all point the same way."""
        length = 2**16 if setting.profile.full_sweep else 2**14
        rows = np.repeat([[0.3], [1.1], [7.0]], length, 1)
        if operation.tensors[operation.first].values.shortest > 1:  # it needs a spread
            rows[:, ::2] /= 3
        yield operation.scaled_to(setting, rows, 16.0)

    meaning = "long sums are nearly as accurate as blocked ones"
    needs = ("runs", "signature", "accuracy")
    return Property("summation", meaning, check, "warning", cases=cases, needs=needs)


def range_map(operation: Builder, bench: Bench, mode: Mode) -> dict[str, Any] | None:
    """The unbroken run of rungs around 1 that are within budget. None if 1 itself is not."""
    ends = []
    for upward in (True, False):
        rungs = list(_climb(operation, bench, mode, upward))
        good = list(takewhile(lambda rung: rung[1], rungs))
        shown = [exponent for exponent, _, informative in good if informative]
        if upward and not shown:
            return None
        ends.append((shown[-1] if shown else 0, len(good) < len(rungs)))
    (top, fails_above), (bottom, fails_below) = ends
    return {
        "low": float(np.ldexp(RUNG[0], bottom)),
        "high": float(np.ldexp(RUNG[-1], top)),
        "fails_below": fails_below,
        "fails_above": fails_above,
    }


def _climb(
    operation: Builder, bench: Bench, mode: Mode, upward: bool
) -> Iterator[tuple[int, bool, bool]]:
    """Each rung's exponent, whether it is right, and whether that says anything."""
    for band in bands(operation, bench.setting, upward):
        trial = Trial(bench, band_case(operation, bench.setting, band))
        try:
            right, informative = _rungs_right(operation, trial, mode)
        except (NotJudged, Unsupported):
            right = informative = np.zeros(len(band), bool)
        # A domain may have had the rungs repeated.
        yield from zip(band.tolist(), right.tolist(), informative.tolist(), strict=False)
        if not right.all():
            return


def _rungs_right(operation: Builder, trial: Trial, mode: Mode) -> tuple[Array, Array]:
    """For each slice: whether it is within budget, and whether zeros would not be."""
    rows = partial(operation.rows, trial.case, trial.setting)
    observed = trial.result(mode, position=int(mode != "value"))
    expected = trial.expected(QUANTITY[mode])[0]
    right = expected.admits(observed)
    informative = np.abs(expected.value) > expected.budget
    return np.asarray(rows(right).all(1)), np.asarray(rows(informative).any(1))
