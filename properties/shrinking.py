"""Greedy shrinking of a failing case, toward the smallest shape and the simplest values."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from math import isfinite
from typing import Any

import numpy as np

from weightcheck.oracles.formats import FLOAT64, Array, Format
from weightcheck.properties.case import Case
from weightcheck.properties.numbers import decimal_places, digits_of
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import OutOfPatience, Violation
from weightcheck.properties.trial import Bench, Trial

# Effort counts calls on tiny arrays, not seconds, so that a seed always gives the same witness.
EFFORT = {"error": 3000, "warning": 400}
EFFORT_TO_COMPILE = 30

FEW_VALUES = 64  # an array with more distinct values than this is simply noise
# Parameters whose plainest value is not the shortest number.
USUAL: dict[str, Any] = {"p": 2, "mode": "fan_in", "split": "rows"}


def shrink(
    bench: Bench,
    prop: Property,
    case: Case,
    violation: Violation,
    wanted: Callable[[Case], bool] = lambda _: True,
) -> tuple[Case, Violation]:
    operation, setting = bench.operation, bench.setting
    # An error must stay in the working range, or it would become a mere warning.
    admits = operation.in_range if prop.severity == "error" else operation.is_valid
    effort, tried, compiled = float(EFFORT[prop.severity]), set(), set()

    def measure(case: Case) -> tuple[float, ...]:
        return operation.complexity(case, setting) or complexity(case, setting.format)

    def improve(candidate: Case, bar: tuple[float, ...]) -> Violation | None:
        nonlocal effort
        if not admits(candidate, setting) or measure(candidate) >= bar:
            return None
        if not wanted(candidate):
            return None
        signature = repr(([x.shape for x in candidate.arrays.values()], candidate.parameters))
        if (key := (signature, _contents(candidate))) in tried:
            return None
        effort -= operation.effort(candidate)
        if setting.framework.compiles and signature not in compiled:
            effort -= EFFORT_TO_COMPILE
        tried.add(key)
        compiled.add(signature)
        found = Trial(bench, candidate).violation(prop.check)
        return found if found and found.kind == violation.kind else None

    moves, idle, turn = operation.moves(setting), 0, 0
    with suppress(OutOfPatience):
        while idle < len(moves):
            bar = measure(case)
            for candidate in moves[turn](case, violation):
                if effort <= 0:
                    return case, violation
                if found := improve(candidate, bar):
                    case, violation, idle = candidate, found, 0
                    break
            else:
                idle, turn = idle + 1, (turn + 1) % len(moves)
    return case, violation


def complexity(case: Case, format: Format) -> tuple[float, ...]:
    """What shrinking lowers, most important first."""
    return (
        case.first.size,
        case.first.ndim,
        len(case.layouts),
        *(clutter(array, format) for array in case.arrays.values()),
        sum(_oddness(name, value) for name, value in case.parameters.items()),
    )


def clutter(array: Array, format: Format) -> float:
    """Roughly how much there is to read: digits, signs and powers of ten."""
    values, counts = np.unique(array.astype(np.float64), return_counts=True)
    if len(values) > FEW_VALUES:
        return 1000.0 * np.count_nonzero(array)
    digits = [digits_of(value, format) if value else 0.5 for value in values.tolist()]
    return float(counts @ (digits + np.abs(decimal_places(values)) + (values < 0)))


def _oddness(name: str, value: Any) -> float:
    if value == USUAL.get(name, np.nan):
        return 0
    if isinstance(value, str | list):
        return 1
    if value is None or not isfinite(value):
        return 5
    if isinstance(value, int):
        return abs(value) + 5 * (value < 0)
    return clutter(np.array(value), FLOAT64) + bool(value != 1)


def _contents(case: Case) -> Hashable:
    return (*case.layouts.items(), *(hash(array.tobytes()) for array in case.arrays.values()))
