"""Tells the findings of one task that a baseline accepts from the new ones and the fixed ones."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace

from weightcheck.gate.baseline import RULES, Accepted, Key, Measured, Witness, as_found
from weightcheck.processes.worker import Loaded
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.operation import Bench
from weightcheck.report.records import JUDGED, Finding, Status
from weightcheck.report.storage import strict_data
from weightcheck.running.examination import Examination
from weightcheck.running.outcome import Outcome, outcome_of

LARGEST_WITNESS = 2048  # characters; for a larger case, the seed that finds it is kept instead
NEWER = "found by a check that is newer than the baseline"
FACTS = ("id", "property", "corner", "severity", "message", "reason")  # that an entry keeps


class Comparison:
    def __init__(self, outcome: Outcome, bench: Bench, loaded: Loaded) -> None:
        self.outcome, self.bench, self.loaded = outcome, bench, loaded
        self.properties = {prop.name: prop for prop in bench.operation.properties}
        self.kept: list[Accepted] = []  # the entries that still hold, or went untried
        self.present: list[Accepted] = []  # those that were seen to hold
        self.declined: list[Accepted] = []  # those whose witness the target no longer takes
        self.newer: list[Finding] = []  # those that the baseline's release could not have made
        setting = bench.setting
        self._runs = {(setting.seed, setting.profile.name): replace(outcome)}  # as it is now

    def sort_out(self, entries: Sequence[Accepted], measured: Measured | None) -> None:
        """Mark the outcome's known findings, and add those that only their witness shows."""
        checked = measured.checked if measured else ()
        for entry in entries:
            status, witnessed = self._retry(entry)
            found = _counterpart(entry, self.outcome.findings)
            if outdated := entry.witness.rules != RULES:
                found = found or _first(entry.property, self.outcome.findings)
            # At a lower order, a witness may pass only because no derivative is taken.
            passes = status == "pass" and entry.witness.order <= self.bench.setting.order
            if passes and not (found and (outdated or self._may_be_the_same(found))):
                facts = {name: getattr(entry, name) or "" for name in FACTS}
                self.outcome.fixed.append(self.outcome.task.label | facts)
                continue
            self.kept.append(entry)
            if found := found or witnessed:
                self.present.append(entry)
                self._accept(found, entry.reason)
            elif status == "unsupported":
                self.declined.append(entry)
        for finding in self.outcome.findings:
            if not finding.known:
                older = self._under_older_rules(finding, entries, checked)
                if entry_of_fault := older or self._another_face_of(finding):
                    self._accept(finding, entry_of_fault.reason)
                elif measured and measured.rules != RULES and self._is_news(finding, checked):
                    self.newer.append(finding)
                    self._accept(finding, NEWER)

    def accept_all(self, key: Key) -> list[Accepted]:
        """The entries of an updated baseline. Those that still hold stay as they are."""
        setting = self.bench.setting
        entries = [e for e in self.kept if e.witness.rules == RULES or e not in self.present]
        for f in self.outcome.findings:
            if not any((e.property, e.corner) == (f.property, f.corner) for e in entries):
                small = len(json.dumps(case := strict_data(f.case))) <= LARGEST_WITNESS
                stored = case if small and self._fails_alone(f) else None
                witness = Witness(setting.seed, setting.profile.name, setting.order, stored, RULES)
                facts = {name: getattr(f, name) for name in FACTS}
                facts["reason"] = f.reason.removeprefix(NEWER)
                entries.append(Accepted(*key, **facts, witness=witness))
            self._accept(f, f.reason)
        return entries

    def _under_older_rules(
        self, finding: Finding, entries: Sequence[Accepted], checked: Collection[str]
    ) -> Accepted | None:
        """An entry of an earlier release that may stand for this finding of unchanged code.

        Its witness may now pass, or shrink into another corner. Its error may have been a false
        alarm that hid other properties. The frozen cases still show what has really gone wrong.
        """
        order = self.properties[finding.property].order
        for entry in (entry for entry in entries if entry.witness.rules != RULES):
            hid = entry.severity == "error" and finding.property not in checked
            if entry.property == finding.property or (hid and order <= entry.witness.order):
                return entry
        return None

    def _is_news(self, finding: Finding, checked: Collection[str]) -> bool:
        """Whether the baseline's release lacked the case or the property that shows this."""
        is_new_property = (
            finding.property not in checked and not self.properties[finding.property].order
        )
        return bool(checked) and (finding.found_by != "sweep" or is_new_property)

    def _retry(self, entry: Accepted) -> tuple[Status, Finding | None]:
        """How the entry's witness fares today, and the finding if it still fails."""
        applies = any(result.property == entry.property for result in self.outcome.results)
        if not applies or self.outcome.stopped:
            return "inconclusive", None
        if replayed := self._replay(entry.property, entry.witness):
            return replayed.results[0].status, next(iter(replayed.findings), None)
        if _counterpart(entry, self.outcome.findings):
            return "inconclusive", None  # it was found again, and nothing more can be learnt
        run = self._run(entry.witness)
        if found := _counterpart(entry, run.findings):
            return "fail", found
        judged = any(r.property == entry.property and r.status in JUDGED for r in run.results)
        if any(r.property == entry.property and r.status == "unsupported" for r in run.results):
            return "unsupported", None
        return "pass" if judged and not run.stopped else "inconclusive", None

    def _replay(self, name: str, witness: Witness) -> Outcome | None:
        """None if there is no case, or if it is no input under today's declaration."""
        if not (case := witness.restored(self.bench, prop := self.properties[name])):
            return None
        setting = replace(self.bench.setting, order=min(witness.order, self.bench.setting.order))
        examination = Examination(replace(self.bench, setting=setting))
        examination.replay([(prop, case)])
        return outcome_of(self.outcome.task, examination, self.loaded)

    def _run(self, witness: Witness) -> Outcome:
        """Today's code, audited as it was when the witness was found."""
        if (key := (witness.seed, witness.profile)) not in self._runs:
            setting = replace(as_found(self.bench.setting, *key), charts=False)
            examination = Examination(replace(self.bench, setting=setting))
            examination.audit()
            task = replace(self.outcome.task, setting=setting)
            self._runs[key] = outcome_of(task, examination, self.loaded)
        return self._runs[key]

    def _fails_alone(self, finding: Finding) -> bool:
        setting = self.bench.setting
        witness = Witness(setting.seed, setting.profile.name, setting.order, finding.case)
        replayed = None if self.outcome.stopped else self._replay(finding.property, witness)
        return self.outcome.stopped or bool(replayed and replayed.findings)

    def _may_be_the_same(self, finding: Finding) -> bool:
        """Although the old witness passes. A sample can do so by chance, and so can flaky code."""
        return not (
            isinstance(self.bench.operation, TensorOperation) and self._fails_alone(finding)
        )

    def _another_face_of(self, finding: Finding) -> Accepted | None:
        """An accepted fault that this seed shows in one more way than its own seed does today."""
        origin = next((f for f in self.outcome.findings if f.id == finding.same_fault_as), None)
        for entry in self.present:
            same_cases = entry.witness.profile == self.bench.setting.profile.name
            related = (
                entry.property == finding.property
                or (origin and _counterpart(entry, [origin]))
                or (same_cases and entry.severity == "error")
            )
            if related and not self.outcome.stopped:
                own = self._run(entry.witness)
                return None if own.stopped or _counterpart(finding, own.findings) else entry
        return None

    def _accept(self, finding: Finding, reason: str | None) -> None:
        self.outcome.add(replace(finding, known=True, reason=reason or ""))


def _counterpart(of: Accepted | Finding, findings: Sequence[Finding]) -> Finding | None:
    return next((f for f in findings if (f.property, f.corner) == (of.property, of.corner)), None)


def _first(prop: str, findings: Sequence[Finding]) -> Finding | None:
    return next((finding for finding in findings if finding.property == prop), None)
