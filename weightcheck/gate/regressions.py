"""What has got worse since the baseline without being a finding of the audit itself."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from weightcheck.gate import ratchet
from weightcheck.gate.baseline import Measured
from weightcheck.gate.extent import Growth
from weightcheck.gate.ratchet import RIGHT, UNSUPPORTED, WRONG, Score
from weightcheck.oracles.exact import ORDER
from weightcheck.processes.worker import Loaded
from weightcheck.properties.case import QUANTITY, Case
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Bench, Property
from weightcheck.report.records import Finding, Result, Status
from weightcheck.running.examination import Examination
from weightcheck.running.findings import identity
from weightcheck.running.outcome import Outcome, outcome_of

GROWTH = 1.5  # the factor by which an RMS error may grow
WORSE, ONCE_RIGHT = "worse than in the baseline", "right in the baseline"  # corners
NOUNS = {"value": "the result", "gradient": "the gradient"}
CASES = {
    "small": "cases of up to 1,024 elements",
    "medium": "cases of 1,025 to 16,384 elements",
    "large": "cases of over 16,384 elements",
}


@dataclass(frozen=True)
class Regressions:
    outcome: Outcome
    bench: Bench
    loaded: Loaded
    baseline: str  # its path
    upgrades: Sequence[str]  # what differs in the environment

    def compare(self, old: Measured | None, cases: str, now: Mapping[str, Sequence[Score]]) -> None:
        """Add results and findings to the outcome."""
        # Only the cases that were right: the others are accepted, and fixing them costs nothing.
        once_right = {
            name: [
                (place, score)
                for place, score in enumerate(scores)
                if old.accuracy[name].marks[place : place + 1] in ("", RIGHT)
            ]
            for name, scores in now.items()
            if old and name in old.accuracy and old.accuracy[name].cases == cases
        }
        if old:
            self._coverage(old, [score for each in once_right.values() for _, score in each])
        if now:
            self._rms(old, {name: [s for _, s in each] for name, each in once_right.items()}, now)
        for name, each in once_right.items():
            wrong = [place for place, score in each if score.mark == WRONG]
            if wrong and all(f.known or f.severity != "error" for f in self.outcome.findings):
                self._newly_wrong(name, wrong)

    def _coverage(self, old: Measured, once_right: Sequence[Score]) -> None:
        lost = [
            result
            for result in self.outcome.results
            if result.property in old.checked
            and result.status in ("unsupported", "inconclusive")
            and result.unsupported
        ]
        refused = [score for score in once_right if score.mark == UNSUPPORTED]
        if lost:
            names = ", ".join(result.property for result in lost)
            what, cause = f"{names} {'is' if len(lost) == 1 else 'are'}", lost[0].detail
        elif refused:
            what, cause = f"{len(refused)} of the frozen cases are", refused[0].obstacle
        else:
            return
        self._result("coverage", "fail", 0)
        self._finding("coverage", f"{what} checked in the baseline, and now unsupported", cause)

    def _rms(
        self,
        old: Measured | None,
        once_right: Mapping[str, Sequence[Score]],
        now: Mapping[str, Sequence[Score]],
    ) -> None:
        figures = {
            (name, size): (before, after)
            for name, scores in once_right.items()
            for size, after in ratchet.rms(scores).items()
            if old and (before := old.accuracy[name].rms.get(size))
        }
        count = sum(bool(score.squares) for scores in once_right.values() for score in scores)
        missing = " and ".join(NOUNS[name] for name in now if name not in once_right)
        detail = f"the baseline has no figure for {missing} on these cases: update it"
        if not figures and not missing:
            if any(old and old.accuracy[name].rms for name in now):
                self._result("rms_error", "inconclusive", 0, "no frozen case is right any more")
            return
        self._result(
            "rms_error", "pass" if figures else "inconclusive", count, detail * bool(missing)
        )
        growth = {key: after / before for key, (before, after) in figures.items()}
        if max(growth.values(), default=0) > GROWTH:
            name, size = worst = max(growth, key=growth.__getitem__)
            was, is_now = (f"{significant(100 * share, 2):g}%" for share in figures[worst])
            message = (
                f"the RMS error of {NOUNS[name]} is {growth[worst]:.1f} times the baseline's on "
                f"{CASES[size]}: {is_now} of the budget for blocked sums, up from {was}"
            )
            self._finding("rms_error", message, _why(growth, name, size))

    def _newly_wrong(self, name: str, places: Sequence[int]) -> None:
        """A new fault behind an accepted one. It is not shrunk, which would lead to the old one."""
        operation, setting = self.bench.operation, self.bench.setting
        _, case = next(islice(ratchet.frozen_cases(operation, setting), places[0], None))
        order = ORDER[QUANTITY[ratchet.QUANTITIES[name]]]
        applying = {result.property for result in self.outcome.results}
        for prop in operation.properties:
            if prop.name in applying and not prop.cases and prop.order <= order:
                message = "on a case that was right in the baseline"
                cause = f"{len(places)} of the frozen cases have gone wrong."
                if self._fail_on(prop, case, ONCE_RIGHT, message, cause):
                    return

    def outgrown(self, growth: Growth) -> None:
        """An accepted fault that is no longer the one that was accepted."""
        prop, new = growth.prop, [f for f in self.outcome.findings if not f.known]
        failed = any(f.property == prop.name and f.severity == "error" for f in new)
        said = any(f.property in prop.follows and f.corner in (WORSE, ONCE_RIGHT) for f in new)
        if not (failed or said):
            cause = f"The fault that the baseline accepts {growth.how}."
            self._fail_on(prop, growth.case, WORSE, WORSE, cause)

    def _fail_on(self, prop: Property, case: Case, corner: str, message: str, cause: str) -> bool:
        """Add an error, if the property fails on this case."""
        (examination := Examination(self.bench)).replay([(prop, case)])
        for found in outcome_of(self.outcome.task, examination, self.loaded).findings:
            renamed = replace(
                found,
                id=identity(self.outcome.task, prop.name, corner),
                severity="error",
                corner=corner,
                message=f"{message}, {found.message}",
                cause=self._cause(cause),
                command=self._command(),
            )
            self.outcome.add(renamed)
        return bool(examination.failures)

    def _result(self, name: str, status: Status, cases: int, detail: str = "") -> None:
        result = Result(
            **self.outcome.task.label,
            property=name,
            status=status,
            executed=self.bench.setting.executed,
            cases=cases,
            informative=cases,
            unsupported=0,
            budget_used=0.0,
            samples=0,
            detectable_scale_error=None,
            detail=detail,
        )
        self.outcome.results = [*self.outcome.results, result]

    def _finding(self, name: str, message: str, cause: str) -> None:
        finding = Finding(
            id=identity(self.outcome.task, name),
            **self.outcome.task.label,
            property=name,
            severity="error",
            message=message,
            elements=0,
            input="",
            mismatch=None,
            explained_by=[],
            cause=self._cause(cause),
            same_fault_as=None,
            command=self._command(),
            script=None,
            case={},
        )
        self.outcome.add(finding)

    def _cause(self, cause: str) -> str:
        upgrades = f" Since the baseline: {', '.join(self.upgrades)}." * bool(self.upgrades)
        return f"{cause.rstrip('.')}.{upgrades}"

    def _command(self) -> str | None:
        command = self.outcome.task.command()
        return command and f"{command} --baseline {shlex.quote(self.baseline)}"


def _why(growth: Mapping[tuple[str, str], float], name: str, size: str) -> str:
    small = growth.get((name, "small"))
    if size != "small" and small and growth[name, size] > GROWTH * small:
        return f"On small cases it is {small:.1f} times the baseline's, so it comes with size."
    return "It does not come with size."
