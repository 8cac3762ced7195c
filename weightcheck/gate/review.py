"""Holds one task to what a baseline says of it, or gathers its next entries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from weightcheck.gate import ratchet
from weightcheck.gate.baseline import RULES, Accepted, Key, Measured
from weightcheck.gate.extent import Extents
from weightcheck.gate.known import Comparison
from weightcheck.gate.ratchet import Accuracy
from weightcheck.gate.regressions import Regressions
from weightcheck.planning import claims
from weightcheck.processes.worker import Loaded
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.operation import Bench
from weightcheck.report.digest import count
from weightcheck.report.records import JUDGED
from weightcheck.running.outcome import Outcome
from weightcheck.running.runner import environment

NO_EXTENTS = (
    "The baseline {} does not say how large some of its faults were on today's cases, so they "
    "could grow unseen. Update it."
)
OTHER_CALL = "The baseline {} has {} as it was audited {}, which this run does not do."
OTHER_CLAIMS = (
    "The baseline {} has {} with {}, and this run has it with {}. Cases that differ are not "
    "compared. Update it."
)
NEWER_CHECKS = (
    "Some findings come from checks that are newer than the baseline {}, so they do not fail the "
    "run. Read them with `weightcheck report --ignore-baseline`, and update it."
)


@dataclass(frozen=True)
class Review:
    """What a baseline says of one task. It goes to the process that examines the task."""

    path: Path
    updating: bool
    pruning: bool
    key: Key
    accepted: list[Accepted]
    measured: Measured | None
    environment: dict[str, Any]
    by_test: bool = False

    def __call__(self, outcome: Outcome, bench: Bench, loaded: Loaded) -> None:
        comparison = Comparison(outcome, bench, loaded)
        comparison.sort_out(self.accepted, self.measured)
        ran = any(result.cases for result in outcome.results)
        measurable = isinstance(bench.operation, TensorOperation) and ran and not outcome.stopped
        cases, scores = ratchet.measure(bench) if measurable else ("", {})
        accuracy = {name: ratchet.accuracy(cases, each) for name, each in scores.items()}
        if figures := {name: each.rms for name, each in accuracy.items() if each.rms}:
            measured = outcome.summary.measured | {"rms": figures}
            outcome.summary = replace(outcome.summary, measured=measured)
        if self.updating:
            outcome.entries = self._accept(comparison), self._measured(outcome, accuracy, ran)
            return

        if self.measured and (call := self.measured.call) != outcome.task.target.call:
            how = f'with --call "{call}"' if call else "without --call"
            outcome.notes = (*outcome.notes, OTHER_CALL.format(self.path, self.key[0], how))
        if comparison.newer:
            outcome.notes = (*outcome.notes, NEWER_CHECKS.format(self.path))
        if old := self.measured:
            now, then = (
                " ".join(claims.flags(x.get("domain", {}), x.get("shapes", [])))
                or "no --domain or --shape"
                for x in (claims.as_data(bench.setting), old.as_data())
            )
            if now != then:
                other = OTHER_CLAIMS.format(self.path, old.target, then, now)
                outcome.notes = (*outcome.notes, other)
        upgrades = list(self._upgrades(outcome))
        regressions = Regressions(outcome, bench, loaded, str(self.path), upgrades)
        regressions.compare(self.measured, cases, scores)
        entries = _measurable(comparison.present, outcome)
        recorded = [entry for entry in entries if entry.extents]  # scoring costs a sweep
        extents = Extents(bench, recorded)
        for growth in filter(None, map(extents.growth, recorded)):
            regressions.outgrown(growth)
        if recorded != entries or not all(map(extents.can_compare, recorded)):
            outcome.notes = (*outcome.notes, NO_EXTENTS.format(self.path))

    def _accept(self, comparison: Comparison) -> list[Accepted]:
        outcome, entries = comparison.outcome, comparison.accept_all(self.key)
        where, notes = "{target} in {dtype}".format(**outcome.task.label), []
        if comparison.declined:
            what = f"{count(len(comparison.declined), 'finding')} of {where}"
            if self.pruning:
                entries = [entry for entry in entries if entry not in comparison.declined]
            did = f"dropped {what}" if self.pruning else f"keeps {what}"
            advice = " To drop such entries, add --prune." * (not self.pruning)
            notes.append(f"The baseline {did}, which is unsupported there now.{advice}")
        untried = [entry for entry in comparison.kept if entry not in comparison.present]
        seen = _measurable([entry for entry in entries if entry not in untried], outcome)
        extents = Extents(comparison.bench, seen)
        for growth in filter(None, map(extents.growth, seen)):  # it should not be accepted unseen
            fault = f"The baseline accepts a fault of {where} under {growth.prop.name}"
            notes.append(f"{fault} that {growth.how}.")
        outcome.notes = (*outcome.notes, *notes)
        return [replace(e, extents=extents.of(e)) if e in seen else e for e in entries]

    def _measured(self, outcome: Outcome, accuracy: dict[str, Accuracy], ran: bool) -> Measured:
        """What this run did not try, as at a lower order, stays as it was."""
        tried = {result.property for result in outcome.results}
        checked = {result.property for result in outcome.results if result.status in JUDGED}
        if old := self.measured:
            checked |= set(old.checked) - tried
            accuracy = (old.accuracy if ran else {}) | accuracy
        call, claimed = outcome.task.target.call, claims.as_data(outcome.task.setting)
        return Measured(*self.key, sorted(checked), accuracy, self.by_test, RULES, call, **claimed)

    def _upgrades(self, outcome: Outcome) -> Iterator[str]:
        for name, version in (environment([outcome.task.target]) | outcome.environment).items():
            if (before := self.environment.get(name, version)) != version:
                yield f"{name} {before} → {version}"


def _measurable(entries: Sequence[Accepted], outcome: Outcome) -> Sequence[Accepted]:
    """None, if the target's answers do not repeat, or it cannot be called any more."""
    unsteady = any(finding.property == "repeatable" for finding in outcome.findings)
    return [] if unsteady or outcome.stopped else entries
