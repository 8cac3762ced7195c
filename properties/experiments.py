"""Experiments around one failure: how much harm a case shows, and whether the fault is in it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from time import monotonic

import numpy as np

from weightcheck.properties.case import Case
from weightcheck.properties.effort import Effort
from weightcheck.properties.operation import Bench, Property
from weightcheck.properties.outcomes import (
    Judged,
    Mismatch,
    NotJudged,
    OutOfPatience,
    Unsupported,
    Violation,
)
from weightcheck.properties.trial import Trial

ROUNDINGS = 64  # that a budget may hold beside one for each term of a sum
CANCELLED = 2.0**-12  # of its terms; a result loses less than that to a mean far from zero
GAIN = 1.25  # by which a case must be worse to take another's place
CLEARLY = 8  # by which an error must fall, or a pass may only mean that the budget has grown


@dataclass(frozen=True)
class Failure:
    case: Case
    violation: Violation
    damage: float | None = None  # its relative error, if it has a wrong value


def relative_error(mismatch: Mismatch, case: Case, bench: Bench, has_slices: bool = True) -> float:
    """At its index, over the largest right value.

    Where the right values have cancelled, the budget tells how large their terms were. Otherwise
    a harmless error beside a result of zero would count as the worst of all.
    """
    expected, index = mismatch.expected, mismatch.index
    judged = np.isfinite(expected.budget)
    peak, budget = (
        np.abs(x).max(where=judged, initial=0) for x in (expected.value, expected.budget)
    )
    length = bench.operation.slice_length(case, bench.setting) if has_slices else case.first.size
    summed = max(length, case.first.size // expected.value.size)
    terms = budget / (bench.setting.format.roundoff * (ROUNDINGS + summed))
    size = max(peak, terms) if peak <= max(CLEARLY * budget, CANCELLED * terms) else peak
    unit = bench.operation.unit_of(mismatch.name, case, bench.setting) or size
    error = abs(mismatch.observed[index] - expected.value[index])
    return float(error and error / unit) if np.isfinite(error) and (unit or not error) else inf


def at_its_largest(mismatch: Mismatch) -> Mismatch:
    """At the wrong element with the largest error, which need not use most of its budget."""
    error = np.abs(mismatch.observed - mismatch.expected.value)
    wrong = np.where(mismatch.expected.admits(mismatch.observed), -1, error)
    index = np.unravel_index(np.argmax(wrong), wrong.shape)
    return replace(mismatch, index=tuple(map(int, index)))


class Lab:
    """Puts cases to one property of one target, as long as the effort stays below `limit`."""

    def __init__(
        self, bench: Bench, prop: Property, effort: Effort, wanted: Callable[[Case], bool]
    ) -> None:
        self.bench, self.prop, self.effort, self.wanted = bench, prop, effort, wanted
        self.limit, self.deadline = effort.spent, inf
        self._seen: dict[int, Failure | Judged | None] = {}

    def failure(self, case: Case, violation: Violation) -> Failure:
        if not violation.mismatch:
            return Failure(case, violation)
        largest = at_its_largest(violation.mismatch)
        damage = relative_error(largest, case, self.bench, has_slices=self.prop.shrinks)
        return Failure(case, replace(violation, mismatch=largest), damage)

    def run(self, case: Case) -> Failure | Judged | None:
        """None if the case says nothing, or cannot be afforded."""
        operation, setting = self.bench.operation, self.bench.setting
        if case.fingerprint in self._seen:
            return self._seen[case.fingerprint]
        if self.effort.spent + self.effort.cost(case) > self.limit or monotonic() > self.deadline:
            return None
        found: Failure | Judged | None = None
        if operation.in_range(case, setting) and operation.in_domain(case, setting):
            self.effort.spend_on(case)
            try:
                with suppress(NotJudged, Unsupported):
                    found = self.prop.check(Trial(self.bench, case))
            except Violation as violation:
                found = self.failure(case, violation.with_traceback(None))
                if violation.kind in ("crashed", "hung"):  # each costs the target's patience
                    self.limit = 0
            except OutOfPatience:
                self.limit = 0
        self._seen[case.fingerprint] = found
        return found

    def is_wrong(self, cases: Iterable[Case], like: Failure, clearly: bool = True) -> bool | None:
        """Whether any shows the fault. False only if they all were tried, and one shows none."""
        is_right = False
        for case in (case.under(like.case.configuration) for case in cases):
            found = self.run(case)
            if isinstance(found, Failure):
                return is_like(found.violation, like.violation) or None
            if case.fingerprint not in self._seen:
                return None
            if found and (found.informative or _would_show(like.violation.mismatch, found.nearest)):
                if clearly and found.nearest and like.damage:
                    left = relative_error(found.nearest, case, self.bench)
                    if left > min(like.damage, 1) / CLEARLY:
                        return None
                is_right = True
        return False if is_right else None

    def climb(self, start: Failure, harsher: Callable[[Case], Iterable[Case]]) -> Failure:
        """From case to worse case, as long as the same quantity is wrong."""
        operation, setting, best = self.bench.operation, self.bench.setting, start
        while best.damage is not None and best.damage < inf:
            cases = (case.under(start.case.configuration) for case in harsher(best.case))
            near = (
                x
                for x in cases
                if self.wanted(x) and operation.may_shrink_to(x, start.case, setting)
            )
            found = (x for x in map(self.run, near) if isinstance(x, Failure))
            if not (worse := next((x for x in found if is_worse(x, best)), None)):
                break
            best = worse
        return best


def is_like(one: Violation, other: Violation) -> bool:
    """One fault may give NaN in one case, a wrong number in the next, and overrun in a third."""
    return one.kind == other.kind or all(x.mismatch or x.kind == "overran" for x in (one, other))


def _would_show(fault: Mismatch | None, right: Mismatch | None) -> bool:
    """Even a result of zero tells something, if its budget is below the fault's error."""
    if not (fault and right):
        return False
    error = abs(fault.observed[fault.index] - fault.expected.value[fault.index])
    return not error <= right.expected.budget[right.index]


def is_worse(one: Failure, other: Failure) -> bool:
    if not (one.violation.mismatch and other.violation.mismatch):
        return False
    is_alike = one.violation.mismatch.name == other.violation.mismatch.name
    return is_alike and (one.damage or 0) > GAIN * (other.damage or 0)
