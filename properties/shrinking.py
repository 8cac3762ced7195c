"""Greedy shrinking of a failing case, toward the smallest shape and the simplest values."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import isfinite
from typing import Any

import numpy as np

from weightcheck.oracles.formats import FLOAT64, FORMATS, Array, Format
from weightcheck.properties.case import Case
from weightcheck.properties.effort import Effort
from weightcheck.properties.numbers import decimal_places, digits_of
from weightcheck.properties.operation import Bench, Property
from weightcheck.properties.outcomes import OutOfPatience, Violation
from weightcheck.properties.trial import Trial

EFFORT = {"error": 3000, "warning": 400}

FEW_VALUES = 64  # an array with more distinct values than this is simply noise
USUAL: dict[str, Any] = {"p": 2, "mode": "fan_in"}  # where the plainest is not the shortest number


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
    effort, tried = Effort(bench), set()

    def measure(case: Case) -> tuple[float, ...]:
        return operation.complexity(case, setting) or complexity(case, setting.format)

    def improve(candidate: Case, bar: tuple[float, ...]) -> Violation | None:
        if not admits(candidate, setting) or measure(candidate) >= bar:
            return None
        if not operation.in_domain(candidate, setting):
            return None
        if not (wanted(candidate) and operation.may_shrink_to(candidate, case, setting)):
            return None
        if candidate.fingerprint in tried:
            return None
        effort.spend_on(candidate)
        tried.add(candidate.fingerprint)
        found = Trial(bench, candidate).violation(prop.check)
        return found if found and found.kind == violation.kind else None

    passes, idle, turn = operation.passes(setting), 0, 0
    with suppress(OutOfPatience):
        while idle < len(passes):
            bar = measure(case)
            for simpler in passes[turn](case, violation):
                candidate = simpler.under(case.configuration)
                if effort.spent >= EFFORT[prop.severity]:
                    return case, violation
                if found := improve(candidate, bar):
                    case, violation, idle = candidate, found, 0
                    break
            else:
                idle, turn = idle + 1, (turn + 1) % len(passes)
    return case, violation


def without_views(case: Case, _: Violation) -> Iterator[Case]:
    yield replace(case, layouts={})
    for name in case.layouts:
        yield replace(case, layouts={k: v for k, v in case.layouts.items() if k != name})


def complexity(case: Case, format: Format) -> tuple[float, ...]:
    """What shrinking lowers, most important first."""
    return (
        case.first.size,
        case.first.ndim,
        len(case.layouts),
        *(clutter(array, format) for array in case.arrays.values()),
        sum(_oddness(name, value) for name, value in case.parameters.items()),
    )


def clutter(array: Array, format: Format | None = None) -> float:
    """Roughly how much there is to read: digits, signs and powers of ten."""
    measure = _clutter if array.size <= FEW_VALUES**2 else _clutter.__wrapped__
    return measure(array.tobytes(), array.dtype, format or FORMATS[array.dtype.name])


@lru_cache(maxsize=1024)  # most arrays of a candidate are those of the case before
def _clutter(data: bytes, dtype: np.dtype[Any], format: Format) -> float:
    array = np.frombuffer(data, dtype)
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
