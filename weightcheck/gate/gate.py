"""Holds a whole run to a baseline, or writes the baseline's next version."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from weightcheck.gate import baseline
from weightcheck.gate.baseline import Key
from weightcheck.gate.review import Review
from weightcheck.impls.interface import Target
from weightcheck.planning.tasks import Roster, Task, absolute
from weightcheck.report import files
from weightcheck.report.digest import count
from weightcheck.report.faults import distinct_faults, headline
from weightcheck.report.report import Report
from weightcheck.report.verdict import NAMED, listed
from weightcheck.running.outcome import Outcome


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

    def review_of(self, task: Task) -> Review:
        key = self._key(task)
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
        new = {o.task.target for o in outcomes if self._key(o.task)[:2] not in known}
        report.orphans, report.newcomers = names, sorted({target.name for target in new})
        report.renamed = sorted({t.name for t in new if t.op in {op for _, op, *_ in orphans}})

    def _update(self, report: Report, outcomes: Sequence[Outcome], dropped: list[Key]) -> None:
        fresh = {self._key(o.task): o.entries for o in outcomes if o.entries}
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

    def _key(self, task: Task) -> Key:
        target, device = task.target, task.setting.device.partition(":")[0]
        return self._name(target), target.op, task.setting.format.name, device

    def _name(self, target: Target) -> str:
        """As the baseline spells it, since the same file may be spelt in another way."""
        if target.name in self.names or not target.source or ".py:" not in target.name:
            return target.name
        here, folders = absolute(target.source), ("", self.path.parent)
        same = (n for n in self.names for f in folders if absolute(os.path.join(f, n)) == here)
        return next(same, target.name)
