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
from weightcheck.gate.known import Comparison
from weightcheck.gate.regressions import Regressions
from weightcheck.outcome import Outcome
from weightcheck.plan import Unit, absolute
from weightcheck.properties.operation import Formula
from weightcheck.properties.trial import Bench
from weightcheck.records import JUDGED, Report
from weightcheck.render.digest import count
from weightcheck.render.faults import distinct_faults, headline
from weightcheck.runner import environment
from weightcheck.worker import Loaded

NAMED_IN_A_NOTE = 5


@dataclass(frozen=True)
class Review:
    """What a baseline says of one unit. It goes to the process that examines the unit."""

    path: Path
    updating: bool
    key: Key
    accepted: list[Accepted]
    measured: Measured | None
    environment: dict[str, Any]

    def __call__(self, outcome: Outcome, bench: Bench, loaded: Loaded) -> None:
        key, old, comparison = self.key, self.measured, Comparison(outcome, bench, loaded)
        comparison.sort_out(self.accepted)
        ran = any(result.cases for result in outcome.results)
        measurable = isinstance(bench.operation, Formula) and ran and not outcome.stopped
        cases, scores = ratchet.measure(bench) if measurable else ("", {})
        accuracy = {name: ratchet.accuracy(cases, each) for name, each in scores.items()}
        if figures := {name: each.rms for name, each in accuracy.items() if each.rms}:
            measured = outcome.summary.measured | {"rms": figures}
            outcome.summary = replace(outcome.summary, measured=measured)
        if not self.updating:
            upgrades = list(self._upgrades(outcome))
            Regressions(outcome, bench, loaded, str(self.path), upgrades).compare(
                old, cases, scores
            )
            return

        # What this run did not try, as at a lower order, stays as it was.
        tried = {result.property for result in outcome.results}
        checked = {result.property for result in outcome.results if result.status in JUDGED}
        if old:
            checked |= set(old.checked) - tried
            accuracy = (old.accuracy if ran else {}) | accuracy
        outcome.entries = comparison.accept_all(key), Measured(*key, sorted(checked), accuracy)

    def _upgrades(self, outcome: Outcome) -> Iterator[str]:
        for name, version in (environment([outcome.unit.target]) | outcome.environment).items():
            if (before := self.environment.get(name, version)) != version:
                yield f"{name} {before} → {version}"


class Gate:
    def __init__(self, path: Path, updating: bool) -> None:
        """Raises UsageError, before any work is done, for a file that cannot serve."""
        self.path, self.updating = path, updating
        self.old = baseline.read(path, may_be_absent=updating)
        if updating:
            files.prepare_output(path)
        self.accepted = defaultdict(list)
        for entry in self.old.findings:
            self.accepted[entry.key].append(entry)
        self.measured = {entry.key: entry for entry in self.old.measured}
        self.names = dict.fromkeys(key[0] for key in (*self.accepted, *self.measured))

    def review_of(self, unit: Unit) -> Review:
        key = self._key(unit)
        said = self.accepted.get(key, []), self.measured.get(key), self.old.environment
        return Review(self.path, self.updating, key, *said)

    def conclude(self, report: Report, outcomes: Sequence[Outcome]) -> None:
        report.baseline = str(self.path)
        if not self.updating:
            return
        fresh = {self._key(o.unit): o.entries for o in outcomes if o.entries}
        if report.interrupted or not fresh:
            report.notes.append(f"The baseline {self.path} was left as it is.")
            return
        baseline.update(self.path, fresh, report.environment)
        accepted = count(sum(len(entries) for entries, _ in fresh.values()), "finding")
        report.notes.append(f"The baseline {self.path} now accepts this run's {accepted}.")
        # An error should not be accepted unseen.
        before = {entry.id for entry in self.old.findings}
        new = [f for f in report.findings if f.severity == "error" and f.id not in before]
        faults = [fault.lead for fault in distinct_faults(new)]
        report.notes += [
            f"The baseline has a new error of {f.target} in {f.dtype}: {headline(f)}, for {f.input}"
            for f in faults[:NAMED_IN_A_NOTE]
        ]
        if more := len(faults[NAMED_IN_A_NOTE:]):
            report.notes.append(f"The baseline has {count(more, 'more new error')}.")

    def strangers(self, units: Sequence[Unit]) -> Iterator[str]:
        """A note on the targets of the baseline that a run of everything does not have."""
        if others := sorted(self.names.keys() - {self._key(unit)[0] for unit in units}):
            names = ", ".join(others[:NAMED_IN_A_NOTE]) + ", …" * (len(others) > NAMED_IN_A_NOTE)
            yield f"The baseline has {count(len(others), 'target')} that this run lacks: {names}."

    def _key(self, unit: Unit) -> Key:
        target, device = unit.target, unit.setting.device.partition(":")[0]
        name = target.name
        if name not in self.names and target.source:  # the same file may be spelt in another way
            here, folders = absolute(target.source), ("", self.path.parent)
            same = (n for n in self.names for f in folders if absolute(os.path.join(f, n)) == here)
            name = next(same, name) if ".py:" in name else name
        return name, target.op, unit.setting.format.name, device
