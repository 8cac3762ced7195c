"""Holds each unit of a run to a baseline, or gathers the baseline's next version."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from weightcheck import files
from weightcheck.gate import baseline, ratchet
from weightcheck.gate.baseline import Accepted, Key, Measured
from weightcheck.gate.extent import Extents
from weightcheck.gate.known import Comparison
from weightcheck.gate.ratchet import Accuracy
from weightcheck.gate.regressions import Regressions
from weightcheck.impls.interface import Target
from weightcheck.outcome import Outcome
from weightcheck.plan import Roster, Unit, absolute
from weightcheck.properties.operation import Formula
from weightcheck.properties.trial import Bench
from weightcheck.records import JUDGED, Report
from weightcheck.render.digest import count
from weightcheck.render.faults import distinct_faults, headline
from weightcheck.runner import environment
from weightcheck.verdict import NAMED, listed
from weightcheck.worker import Loaded

NO_EXTENTS = (
    "The baseline {} does not say how large some of its faults were on today's cases, so they "
    "could grow unseen. Update it."
)


@dataclass(frozen=True)
class Review:
    """What a baseline says of one unit. It goes to the process that examines the unit."""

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
        comparison.sort_out(self.accepted)
        ran = any(result.cases for result in outcome.results)
        measurable = isinstance(bench.operation, Formula) and ran and not outcome.stopped
        cases, scores = ratchet.measure(bench) if measurable else ("", {})
        accuracy = {name: ratchet.accuracy(cases, each) for name, each in scores.items()}
        if figures := {name: each.rms for name, each in accuracy.items() if each.rms}:
            measured = outcome.summary.measured | {"rms": figures}
            outcome.summary = replace(outcome.summary, measured=measured)
        if self.updating:
            outcome.entries = self._accept(comparison), self._measured(outcome, accuracy, ran)
            return

        upgrades = list(self._upgrades(outcome))
        regressions = Regressions(outcome, bench, loaded, str(self.path), upgrades)
        regressions.compare(self.measured, cases, scores)
        entries = _measurable(comparison.present, outcome)
        extents = Extents(bench, entries)
        for growth in filter(None, map(extents.growth, entries)):
            regressions.outgrown(growth)
        if not all(map(extents.can_compare, entries)):
            outcome.notes = (*outcome.notes, NO_EXTENTS.format(self.path))

    def _accept(self, comparison: Comparison) -> list[Accepted]:
        outcome, entries = comparison.outcome, comparison.accept_all(self.key)
        where, notes = "{target} in {dtype}".format(**outcome.unit.label), []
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
        return Measured(*self.key, sorted(checked), accuracy, self.by_test)

    def _upgrades(self, outcome: Outcome) -> Iterator[str]:
        for name, version in (environment([outcome.unit.target]) | outcome.environment).items():
            if (before := self.environment.get(name, version)) != version:
                yield f"{name} {before} → {version}"


def _measurable(entries: Sequence[Accepted], outcome: Outcome) -> Sequence[Accepted]:
    """None, if the target's answers do not repeat, or it cannot be called any more."""
    unsteady = any(finding.property == "repeatable" for finding in outcome.findings)
    return [] if unsteady or outcome.stopped else entries


class Gate:
    def __init__(self, path: Path, updating: bool, pruning: bool, by_test: bool) -> None:
        """Raises UsageError, before any work is done, for a file that cannot serve."""
        self.path, self.updating, self.pruning, self.by_test = path, updating, pruning, by_test
        self.old = baseline.read(path, may_be_absent=updating)
        if updating:
            files.prepare_output(path)
        self.accepted = defaultdict(list)
        for entry in self.old.findings:
            self.accepted[entry.key].append(entry)
        self.measured = {entry.key: entry for entry in self.old.measured}
        self.keys = [*self.accepted, *self.measured]
        self.names = dict.fromkeys(key[0] for key in self.keys)

    def review_of(self, unit: Unit) -> Review:
        key = self._key(unit)
        said = self.accepted.get(key, []), self.measured.get(key), self.old.environment
        return Review(self.path, self.updating, self.pruning, key, *said, self.by_test)

    def conclude(self, report: Report, outcomes: Sequence[Outcome], roster: Roster | None) -> None:
        report.baseline = str(self.path)
        orphans = self._orphans(roster) if roster else []
        names = sorted({target for target, *_ in orphans})
        if names:
            have = f"{count(len(names), 'target')} that this run lacks: {listed(names)}"
            if self.pruning:
                report.notes.append(f"The baseline dropped {have}.")
            else:
                report.notes.append(f"The baseline has {have}. See --prune.")
        report.notes.sort()  # as a merge of shards has them
        if self.updating:
            self._update(report, outcomes, orphans if self.pruning else [])
            return
        known = {key[:2] for key in self.keys}
        new = {o.unit.target for o in outcomes if self._key(o.unit)[:2] not in known}
        report.orphans, report.newcomers = names, sorted({target.name for target in new})
        report.renamed = sorted({t.name for t in new if t.op in {op for _, op, *_ in orphans}})

    def _update(self, report: Report, outcomes: Sequence[Outcome], dropped: list[Key]) -> None:
        fresh = {self._key(o.unit): o.entries for o in outcomes if o.entries}
        if report.interrupted or report.internal_errors or not fresh:
            report.notes.append(f"The baseline {self.path} was left as it is.")
            return
        baseline.update(self.path, {key: ([], None) for key in dropped} | fresh, report.environment)
        accepted = count(sum(len(entries) for entries, _ in fresh.values()), "finding")
        report.notes.append(f"The baseline {self.path} now accepts this run's {accepted}.")
        # An error should not be accepted unseen.
        before = {entry.id for entry in self.old.findings}
        new = [f for f in report.findings if f.severity == "error" and f.id not in before]
        faults = [fault.lead for fault in distinct_faults(new)]
        report.notes += [
            f"The baseline has a new error of {f.target} in {f.dtype}: {headline(f)}, for {f.input}"
            for f in faults[:NAMED]
        ]
        if more := len(faults[NAMED:]):
            report.notes.append(f"The baseline has {count(more, 'more new error')}.")

    def _orphans(self, roster: Roster) -> list[Key]:
        configured = {(self._name(target), target.op) for target in roster.targets}
        configured |= {key[:2] for key, entry in self.measured.items() if entry.by_test}
        return [key for key in self.keys if roster.covers(key[0]) and key[:2] not in configured]

    def _key(self, unit: Unit) -> Key:
        target, device = unit.target, unit.setting.device.partition(":")[0]
        return self._name(target), target.op, unit.setting.format.name, device

    def _name(self, target: Target) -> str:
        """As the baseline spells it, since the same file may be spelt in another way."""
        if target.name in self.names or not target.source or ".py:" not in target.name:
            return target.name
        here, folders = absolute(target.source), ("", self.path.parent)
        same = (n for n in self.names for f in folders if absolute(os.path.join(f, n)) == here)
        return next(same, target.name)
