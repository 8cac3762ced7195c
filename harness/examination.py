"""Runs an operation's properties on one target in one dtype."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from math import inf
from typing import Any

from weightcheck.properties.case import Case
from weightcheck.properties.diagnosis import diagnose
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import NotJudged, OutOfPatience, Unsupported, Violation
from weightcheck.properties.shrinking import shrink
from weightcheck.properties.trial import Bench, Trial
from weightcheck.records import Status

ENOUGH = 8  # informative cases of the working range, below which a property is inconclusive
EXACT_UP_TO = 16  # elements, up to which mpmath itself confirms a witness


@dataclass
class Tally:
    """How one property has fared so far."""

    prop: Property
    needed: int
    cases: int = 0
    informative: int = 0
    unsupported: int = 0
    budget_used: float = 0.0
    samples: int = 0
    scale_error: float = inf
    finished: bool = False
    obstacle: str = ""
    failure: tuple[Case, Violation] | None = None
    follows: str | None = None  # the failed property that this failure comes down to
    cause: str | None = None
    explained_by: list[dict[str, Any]] = field(default_factory=list)

    @property
    def status(self) -> Status:
        if self.failure:
            return "fail" if self.prop.severity == "error" else "warn"
        if self.finished and self.informative >= self.needed:
            return "pass"
        return "unsupported" if self.unsupported and not self.informative else "inconclusive"

    @property
    def detail(self) -> str:
        if self.status == "inconclusive" and self.finished:
            return self.obstacle or "too few cases could be judged"
        if self.status == "pass" and self.unsupported:
            return f"some cases are unsupported: {self.obstacle}"
        return "" if self.failure else self.obstacle


class Examination:
    def __init__(self, bench: Bench, on_case: Callable[[], None] = lambda: None) -> None:
        self.bench, self.on_case = bench, on_case
        self.tallies: dict[str, Tally] = {}
        self.measured: dict[str, Any] = {}
        self.stopped = False
        self._failures: list[Tally] = []  # in the order of failing

    def audit(self, only: str | None = None) -> None:
        """Check every property that applies, or one property without diagnosis or measurements."""
        operation, setting = self.bench.operation, self.bench.setting
        for prop in operation.properties:
            if prop.order <= setting.order and prop.applies(setting) and only in (None, prop.name):
                self.tallies[prop.name] = Tally(prop, needed=1 if prop.cases else ENOUGH)
        tallies = list(self.tallies.values())
        try:
            if only:
                self._walk(tallies, (tallies[0].prop.cases or operation.cases)(setting))
                return
            self._walk([t for t in tallies if not t.prop.cases], operation.cases(setting))
            self._own_cases("error")
            self._link()
            self._diagnose()
            self._find_causes()
            if self._ran():
                self.measured = operation.measure(self.bench)
            self._own_cases("warning")
            self._find_causes()
        except OutOfPatience as stop:
            self._stop(stop)

    def replay(self, stored: Sequence[tuple[Property, Case]]) -> None:
        self.tallies = {prop.name: Tally(prop, needed=0) for prop, _ in stored}
        try:
            for prop, case in stored:
                tally = self.tallies[prop.name]
                if violation := self._check(tally, self._witness(case)):
                    self._fail(tally, case, violation)
                elif not tally.cases and not tally.unsupported:
                    tally.obstacle = "the stored case now fails in another way"
                tally.finished = bool(tally.cases)
            self._link()
            self._find_causes()
        except OutOfPatience as stop:
            self._stop(stop)

    def _fail(self, tally: Tally, case: Case, violation: Violation) -> None:
        tally.failure = (case, violation)
        self._failures.append(tally)

    def _stop(self, stop: OutOfPatience) -> None:
        self.stopped = True
        for tally in self.tallies.values():
            if not tally.finished:
                tally.obstacle = str(stop)

    def _ran(self) -> bool:
        return any(tally.cases for tally in self.tallies.values() if not tally.prop.cases)

    def _own_cases(self, severity: str) -> None:
        for tally in self.tallies.values():
            prop = tally.prop
            if prop.cases and prop.severity == severity:
                if failed := self._failed(prop.needs):
                    tally.obstacle = f"hidden by the failure of {failed[0].prop.name}"
                elif self._ran():
                    self._walk([tally], prop.cases(self.bench.setting))
                else:
                    first = next(iter(self.tallies.values()))
                    tally.unsupported, tally.obstacle = min(first.unsupported, 1), first.obstacle

    def _failed(self, names: Iterable[str]) -> list[Tally]:
        return [t for name in names if (t := self.tallies.get(name)) and t.failure]

    def _walk(self, tallies: Sequence[Tally], cases: Iterable[Case]) -> None:
        for number, trial in enumerate(self._one_ahead(tallies, iter(cases))):
            if self._shares_compilation(tallies):
                with suppress(Unsupported):
                    trial.answer("reverse")
            for tally in tallies:
                due = not tally.failure and number % tally.prop.every == 0
                if due and (violation := self._check(tally, trial)):
                    self._fail(tally, trial.case, violation)
                    self._reduce(tally, trial.case, violation)
            self.on_case()
            if all(tally.failure for tally in tallies):
                break
        for tally in tallies:
            tally.finished = True

    def _shares_compilation(self, tallies: Sequence[Tally]) -> bool:
        """What is compiled for the gradient also gives the value, so the gradient goes first."""
        return self.bench.setting.framework.compiles and any(
            t.prop.against == "reverse" and t.cases and not t.failure for t in tallies
        )

    def _one_ahead(self, tallies: Sequence[Tally], cases: Iterator[Case]) -> Iterator[Trial]:
        """The oracle works on the next case while the target works on this one."""

        def prepare() -> Trial | None:
            if (case := next(cases, None)) is None:
                return None
            trial = Trial(self.bench, case)
            live = (tally.prop for tally in tallies if tally.cases and not tally.failure)
            trial.foresee({prop.against for prop in live if prop.against})
            return trial

        with ThreadPoolExecutor(1) as thread:
            upcoming = thread.submit(prepare)
            while trial := upcoming.result():
                upcoming = thread.submit(prepare)
                yield trial

    def _check(self, tally: Tally, trial: Trial) -> Violation | None:
        try:
            judged = tally.prop.check(trial)
        except Violation as violation:
            tally.cases += 1
            return violation.with_traceback(None)
        except Unsupported as reason:
            tally.unsupported += 1
            tally.obstacle = tally.obstacle or str(reason)
        except NotJudged:
            pass
        else:
            tally.cases += 1
            tally.informative += judged.informative
            tally.budget_used = max(tally.budget_used, judged.budget_used)
            tally.samples += judged.samples
            tally.scale_error = min(tally.scale_error, judged.scale_error)
        return None

    def _reduce(self, tally: Tally, case: Case, violation: Violation) -> None:
        prop = tally.prop
        if not prop.shrinks or (violation.kind == "hung" and prop.severity == "warning"):
            return
        # The same fault has often been shrunk already.
        if (origin := self._origin(tally, case)) and origin.failure:
            known = origin.failure[0]
            if found := Trial(self.bench, known).violation(prop.check):
                case, violation = known, found
        tally.failure = case, violation = shrink(self.bench, prop, case, violation)
        if violation.mismatch:
            tally.failure = (case, self._witness(case).violation(prop.check) or violation)

    def _witness(self, case: Case) -> Trial:
        operation, setting = self.bench.operation, self.bench.setting
        exact = case.first.size <= EXACT_UP_TO and operation.is_valid(case, setting)
        return Trial(self.bench, case, exact)

    def _origin(self, tally: Tally, case: Case) -> Tally | None:
        """The failure of another property that this one comes down to."""
        prop, earlier = tally.prop, takewhile(lambda other: other is not tally, self._failures)
        before = {other.prop.name for other in earlier}
        failed = [
            other
            for other in self._failed(prop.follows)
            if other.prop.name in before or prop.name not in other.prop.follows
        ]
        trial = Trial(self.bench, case)
        same = next((other for other in failed if trial.violation(other.prop.check)), None)
        return same or (failed[-1] if failed and prop.corollary else None)

    def _link(self) -> None:
        origins = {
            tally.prop.name: origin.prop.name
            for tally in self._failures
            if tally.failure and (origin := self._origin(tally, tally.failure[0]))
        }
        for name, root in origins.items():
            while root in origins:
                root = origins[root]
            self.tallies[name].follows = root

    def _find_causes(self) -> None:
        for tally in sorted(self._failures, key=lambda tally: bool(tally.follows)):
            if tally.follows:
                tally.cause = self.tallies[tally.follows].cause
            elif tally.failure and tally.prop.shrinks and tally.cause is None:
                operation, explained = self.bench.operation, bool(tally.explained_by)
                tally.cause = operation.likely_cause(self.bench, *tally.failure, explained)

    def _diagnose(self) -> None:
        suspects = [
            (tally.prop, tally.failure[0])
            for tally in self.tallies.values()
            if tally.failure
            and tally.prop.conventional
            and tally.failure[1].kind not in ("crashed", "hung")
        ]
        for name, explanations in diagnose(self.bench, suspects).items():
            self.tallies[name].explained_by = explanations
