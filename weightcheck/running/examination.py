"""Runs an operation's properties on one target in one dtype."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from weightcheck.properties.case import Case
from weightcheck.properties.confirmation import confirmed
from weightcheck.properties.diagnosis import diagnose
from weightcheck.properties.effort import Effort
from weightcheck.properties.experiments import Lab
from weightcheck.properties.inquiry import inquire
from weightcheck.properties.operation import Bench, Property
from weightcheck.properties.outcomes import NotJudged, OutOfPatience, Unsupported, Violation
from weightcheck.properties.search import search
from weightcheck.properties.shrinking import shrink
from weightcheck.properties.trial import Trial
from weightcheck.report.records import Stage
from weightcheck.running import refusals, tuning
from weightcheck.running.tally import Tally

INQUIRY = 1 / 3  # of the effort of checking, that may go into the worst cases and the triggers
GRACE = 2.0  # seconds that they may take, however quick the checks were
SHOWN = 2**14  # what mpmath may cost for a case that only shows how bad a fault gets
ENOUGH = 8  # informative cases of the working range, below which a property is inconclusive


class Examination:
    def __init__(self, bench: Bench, on_case: Callable[[], None] = lambda: None) -> None:
        self.bench, self.on_case = bench, on_case
        self.tallies: dict[str, Tally] = {}
        self.measured: dict[str, Any] = {}
        self.stopped, self.start = False, monotonic()
        self.stage: Stage = "sweep"
        self.failures: list[Tally] = []  # in the order of failing
        self.notes: list[str] = []
        self.visited, self.effort = 0, Effort(bench)  # the count of cases, and their cost
        self.configurations = 0  # the most that autotuners have offered a call

    def audit(self, only: str | None = None, infers: bool = True) -> None:
        """Check every property that applies, or one property without diagnosis or measurements."""
        operation, setting = self.bench.operation, self.bench.setting
        for prop in operation.properties:
            if prop.order <= setting.order and prop.applies(setting) and only in (None, prop.name):
                self.tallies[prop.name] = Tally(
                    prop, needed=1 if prop.cases or prop.optional else ENOUGH
                )
        tallies = list(self.tallies.values())
        try:
            if only and tallies[0].prop.cases:
                self._walk(tallies, tallies[0].prop.cases(setting))
            else:
                self._cover([tally for tally in tallies if not tally.prop.cases])
            if only:
                return
            self._own_cases("error")
            self._diagnose()
            self._link()
            self.inquire(INQUIRY * self.effort.spent)
            self._find_causes()
            if self._ran():
                self.measured = operation.measure(self.bench)
            self._own_cases("warning")
            self._find_causes()
            if self.configurations > 1:
                self.notes.append(tuning.note_on(self.configurations))
            if setting.domain:
                self.tallies = {k: t for k, t in self.tallies.items() if not t.is_ruled_out}
            if infers:
                self._go_on_inside()
        except OutOfPatience as stop:
            self._stop(stop)

    def replay(self, stored: Sequence[tuple[Property, Case]]) -> None:
        self.tallies = {prop.name: Tally(prop, needed=0) for prop, _ in stored}
        try:
            for prop, case in stored:
                tally = self.tallies[prop.name]
                tally = Tally(prop, needed=0) if tally.failure else tally
                # An older release took a refusal of some optional forms for an error.
                if violation := tally.check(Trial(self.bench, case, lenient=prop.name != "runs")):
                    self._fail(tally, case, confirmed(violation, self.bench.setting.format))
                elif tally.refusal:
                    tally.unsupported, tally.obstacle = 1, f"the call {tally.refusal}"
                elif not tally.cases and not tally.unsupported:
                    tally.obstacle = "the stored case now fails in another way"
                tally.finished = bool(tally.cases)
            self._link()
            self.inquire(0)
            self._find_causes()
        except OutOfPatience as stop:
            self._stop(stop)

    def _go_on_inside(self) -> None:
        """Behind a target's refusals there may be faults, which cases that it takes will show."""
        refused = [tally for tally in self.failures if refusals.is_refusal(tally)]
        if not (domain := refusals.worked_out(self.bench, refused, self.tallies.get("runs"))):
            return
        setting = replace(self.bench.setting, domain=domain, shapes=())
        inside = Examination(replace(self.bench, setting=setting), self.on_case)
        inside.audit(infers=False)
        self.stopped, self.measured = inside.stopped, inside.measured or self.measured
        self.notes += refusals.merge(
            self.tallies, self.failures, inside.tallies, inside.failures, domain
        )

    def _fail(self, tally: Tally, case: Case, violation: Violation) -> None:
        tally.failure, tally.corners = (case, violation), self._corners(tally.prop, case)
        tally.first, tally.found_by = tally.failure, self.stage
        self.failures.append(tally)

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
        return [tally for name in names for tally in self.failures if tally.prop.name == name]

    def _cover(self, tallies: list[Tally]) -> None:
        """The working range: the sweep, the further cases, and then the search."""
        operation, setting = self.bench.operation, self.bench.setting
        self._walk(tallies, operation.cases(setting), finishes=False)
        self.stage = "further"
        self._walk(tallies, operation.further_cases(setting), finishes=False)
        self.stage = "search"
        strategy = operation.search_space(setting)
        if setting.profile.draws and strategy is not None:
            search(
                strategy, partial(self._score, tallies, set()), setting.seed, setting.profile.draws
            )
        self.stage = "sweep"
        for tally in tallies:
            tally.finished = True

    def _score(self, tallies: list[Tally], seen: set[int], case: Case | None) -> float | None:
        """The largest error ÷ budget. None once nothing is left to find."""
        if _are_settled(tallies):
            return None
        if case is None or case.fingerprint in seen:  # a step that changed nothing is no progress
            return 0.0
        seen.add(case.fingerprint)
        self._visit(tallies, self._prepared(tallies, case))
        return max((t.latest for t in tallies if t.prop.against and not t.failure), default=0.0)

    def _walk(self, tallies: list[Tally], cases: Iterable[Case], finishes: bool = True) -> None:
        for trial in () if _are_settled(tallies) else self._one_ahead(tallies, iter(cases)):
            self._visit(tallies, trial)
            if _are_settled(tallies):
                break
        for tally in tallies:
            tally.finished = finishes

    def _visit(self, tallies: list[Tally], trial: Trial) -> None:
        if self._shares_compilation(tallies):
            with suppress(Unsupported, NotJudged):
                trial.answer("reverse")
        for tally in tallies[:]:
            if failure := self._failure(tally, trial):
                case, violation = failure
                self._fail(tally, case, violation)
                try:
                    self._reduce(tally, case, violation)
                finally:  # also if the target's patience runs out meanwhile
                    self._confirm(tally)
                if tally.corners and violation.mismatch:  # it must not hide a fault elsewhere
                    rest = Tally(tally.prop, 0, avoided=tally.avoided | tally.corners)
                    tallies.insert(tallies.index(tally) + 1, rest)
        self.visited += 1
        self.effort.spend_on(trial.case)
        self.configurations = max(self.configurations, len(trial.configurations))
        self.on_case()

    def _failure(self, tally: Tally, trial: Trial) -> tuple[Case, Violation] | None:
        if not (tally.is_due() and self._admits(tally, trial.case)):
            return None
        if violation := tally.check(trial):
            return trial.case, violation
        return tuning.failure_under_another(trial, tally.prop, self.visited)

    def _shares_compilation(self, tallies: Sequence[Tally]) -> bool:
        """What is compiled for the gradient also gives the value, so the gradient goes first."""
        return self.bench.setting.framework.compiles and any(
            t.prop.against == "reverse" and t.cases and not t.failure for t in tallies
        )

    def _one_ahead(self, tallies: Sequence[Tally], cases: Iterator[Case]) -> Iterator[Trial]:
        """The oracle works on the next case while the target works on this one."""

        def prepare() -> Trial | None:
            case = next(cases, None)
            return self._prepared(tallies, case) if case else None

        with ThreadPoolExecutor(1) as thread:
            upcoming = thread.submit(prepare)
            while trial := upcoming.result():
                upcoming = thread.submit(prepare)
                yield trial

    def _prepared(self, tallies: Sequence[Tally], case: Case) -> Trial:
        trial = Trial(self.bench, case)
        live = (tally.prop for tally in tallies if tally.cases and not tally.failure)
        trial.foresee({prop.against for prop in live if prop.against})
        return trial

    def _reduce(self, tally: Tally, case: Case, violation: Violation) -> None:
        prop = tally.prop
        if not prop.shrinks or (violation.kind == "hung" and prop.severity == "warning"):
            return
        # The same fault has often been shrunk already.
        if (origin := self._origin(tally, case)) and origin.failure:
            known = origin.failure[0]
            if self._admits(tally, known) and (
                found := Trial(self.bench, known).violation(prop.check)
            ):
                case, violation = known, found
        case, violation = shrink(self.bench, prop, case, violation, partial(self._admits, tally))
        tally.failure, tally.corners = (case, violation), self._corners(prop, case)

    def _confirm(self, tally: Tally) -> None:
        assert tally.failure
        case, violation = tally.failure
        tally.failure = case, confirmed(violation, self.bench.setting.format)

    def _corners(self, prop: Property, case: Case) -> frozenset[str]:
        corners = self.bench.operation.corners(case, self.bench.setting) if prop.against else ()
        return frozenset(corners)

    def _admits(self, tally: Tally, case: Case) -> bool:
        return not (tally.avoided and tally.avoided & self._corners(tally.prop, case))

    def _origin(self, tally: Tally, case: Case) -> Tally | None:
        """The failure of another property that this one comes down to."""
        prop, earlier = tally.prop, self.failures[: self.failures.index(tally)]
        failed = [
            other
            for other in self._failed(prop.follows)
            if other in earlier or prop.name not in other.prop.follows
        ]
        trial = Trial(self.bench, case)
        same = [other for other in failed if trial.violation(other.prop.check)]
        if not same:
            return failed[-1] if failed and prop.corollary else None
        corners = frozenset(self.bench.operation.corners(case, self.bench.setting))
        return next((other for other in same if other.corners <= corners), same[0])

    def _link(self) -> None:
        origins = {
            tally: origin
            for tally in self.failures
            if tally.failure and (origin := self._origin(tally, tally.failure[0]))
        }
        for tally, root in origins.items():
            while root in origins:
                root = origins[root]
            tally.follows = root

    def inquire(self, effort: float) -> None:
        """The faults share this effort. What one leaves goes to the next."""
        errors = [tally for tally in self.failures if tally.prop.severity == "error"]
        roots, end = [x for x in errors if not x.follows], self.effort.spent + effort
        # The clock counts only for a target on which the experiments cost far more than the checks.
        deadline = (now := monotonic()) + max((now - self.start) / 2, GRACE)
        for tally in errors:
            assert tally.failure and tally.first
            share = 0.0
            if tally in roots:
                share = (end - self.effort.spent) / len(roots[roots.index(tally) :])
            lab = Lab(self.bench, tally.prop, self.effort, partial(self._is_the_same, tally))
            lab.deadline = deadline
            found = inquire(lab, lab.failure(*tally.failure), lab.failure(*tally.first), share)
            if found.clearer:
                tally.failure = found.clearer.case, found.clearer.violation
                self._confirm(tally)
            format = self.bench.setting.format
            worse = (
                replace(x, violation=confirmed(x.violation, format, SHOWN)) for x in found.worse
            )
            tally.inquiry = replace(found, worse=tuple(worse))

    def _is_the_same(self, tally: Tally, case: Case) -> bool:
        """Whether a failure on this case would not belong to another fault of the property."""
        corners = self._corners(tally.prop, case)
        others = (x.corners - tally.corners for x in self._failed([tally.prop.name]))
        return not any(own and own <= corners for own in others)

    def _find_causes(self) -> None:
        for tally in sorted(self.failures, key=lambda tally: bool(tally.follows)):
            if tally.follows:
                tally.cause = tally.follows.cause
            elif tally.failure and tally.prop.shrinks and tally.cause is None:
                operation, explained = self.bench.operation, bool(tally.explained_by)
                cause = operation.likely_cause(self.bench, *tally.failure, explained)
                tuned, tally.under_each_configuration = tuning.configurations_at_fault(
                    self.bench, tally.prop, *tally.failure
                )
                tally.cause = f"{tuned} {cause or ''}".strip()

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
        # A convention explains all of a property's failures, so they are one.
        self.failures = [
            tally
            for tally in self.failures
            if not (tally.avoided and self.tallies[tally.prop.name].explained_by)
        ]


def _are_settled(tallies: Iterable[Tally]) -> bool:
    return all(tally.failure for tally in tallies)
