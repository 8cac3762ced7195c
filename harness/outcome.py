"""What is kept of one unit once it is done: records, and none of its arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from weightcheck import crosscheck, findings
from weightcheck.examination import Examination
from weightcheck.plan import Unit
from weightcheck.records import Finding, Result, Status, Summary
from weightcheck.worker import Loaded

if TYPE_CHECKING:
    from weightcheck.gate.baseline import Entries


@dataclass
class Outcome:
    unit: Unit
    summary: Summary
    results: list[Result] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    fixed: list[dict[str, Any]] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    # Tiny failing cases to put to other targets. None if this one is in no state to be compared.
    questions: list[crosscheck.Question] | None = None
    stopped: bool = False  # the target hung or crashed too often
    internal_error: str = ""  # how weightcheck itself failed on it
    entries: "Entries | None" = None  # for the next version of a baseline

    def add(self, finding: Finding) -> None:
        """In place of any with its id, and with statuses to match. No list is changed in place."""
        self.findings = list(({f.id: f for f in self.findings} | {finding.id: finding}).values())
        status: Status = "fail" if finding.severity == "error" else "warn"
        self.results = [
            replace(result, status=status, detail="")
            if result.property == finding.property
            else result
            for result in self.results
        ]
        if status == "fail" or self.summary.status == "pass":
            self.summary = replace(self.summary, status=status, detail="")


def outcome_of(unit: Unit, examination: Examination, loaded: Loaded) -> Outcome:
    return Outcome(
        unit,
        findings.summary(unit, examination),
        list(findings.results(unit, examination)),
        list(findings.findings(unit, examination, loaded)),
        environment=loaded.environment,
        notes=loaded.notes,
        questions=crosscheck.witnesses(examination),
        stopped=examination.stopped,
    )


def unchecked(unit: Unit, reason: str) -> Outcome:
    return Outcome(unit, unit.summary("inconclusive", reason))
