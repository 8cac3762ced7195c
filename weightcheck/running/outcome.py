"""What is kept of one task once it is done: records, and none of its arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from weightcheck.planning.tasks import Task
from weightcheck.processes.worker import Loaded
from weightcheck.report.records import Finding, Result, Status, Summary
from weightcheck.running import crosscheck, findings
from weightcheck.running.examination import Examination

if TYPE_CHECKING:
    from weightcheck.gate.baseline import Entries


@dataclass
class Outcome:
    task: Task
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


def outcome_of(task: Task, examination: Examination, loaded: Loaded) -> Outcome:
    return Outcome(
        task,
        findings.summary(task, examination),
        list(findings.results(task, examination)),
        list(findings.findings(task, examination, loaded)),
        environment=loaded.environment,
        notes=(*loaded.notes, *(f"{task.target.name} {note}" for note in examination.notes)),
        questions=crosscheck.witnesses(examination),
        stopped=examination.stopped,
    )


def unchecked(task: Task, reason: str) -> Outcome:
    return Outcome(task, task.summary("inconclusive", reason))
