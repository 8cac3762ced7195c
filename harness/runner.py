"""Runs units side by side, and gathers their records into a report."""

import platform
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any, TypeVar

import numpy as np

from weightcheck import crosscheck
from weightcheck.errors import UsageError
from weightcheck.examination import Examination
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.interface import Target
from weightcheck.options import Options
from weightcheck.outcome import Outcome, outcome_of, unchecked
from weightcheck.plan import Unit
from weightcheck.probing import bench_for
from weightcheck.properties.trial import Bench
from weightcheck.records import Report
from weightcheck.worker import Loaded, NoDevice
from weightcheck.workers import Interrupted, Pool

R = TypeVar("R")


# Goes on with a unit while its target is still loaded, as a baseline does.
Review = Callable[[Outcome, Bench, Loaded], None]


class Progress:
    """Hears of the work as it goes, from several threads. This one keeps quiet."""

    def checked_case(self, unit: Unit) -> None: ...

    def finished(self, outcome: Outcome) -> None: ...


class Runner:
    def __init__(
        self, options: Options, progress: Progress | None = None, pool: Pool | None = None
    ) -> None:
        """The workers of a pool that is handed in outlive the run, unless it goes wrong."""
        self.options, self.progress = options, progress or Progress()
        self.pool, self.own_pool = pool or Pool(options.workers, options.timeout), pool is None
        self.interrupted = False

    def audit(self, units: Sequence[Unit], review: Review | None = None) -> Report:
        """Raises UsageError for a target that cannot be loaded. Ctrl-C gives a partial report."""
        try:
            # A mistyped name should not come to light after minutes of other work.
            own = {u.target.name: u for u in units if u.target.name not in BUILT_IN}
            if len({unit.target.name for unit in units}) > 1:
                self._map(self._load_only, list(own.values()))
            outcomes = self._map(lambda unit: self.examine(unit, Examination.audit, review), units)
            disagreements = self._crosscheck(outcomes)
        finally:
            self._finish()
        return replace(self._report(outcomes), disagreements=disagreements)

    def each(self, work: Callable[[Unit], Outcome], units: Sequence[Unit]) -> Report:
        try:
            return self._report(self._map(work, units))
        finally:
            self._finish()

    def examine(
        self, unit: Unit, how: Callable[[Examination], None], review: Review | None = None
    ) -> Outcome:
        try:
            with self._bench(unit) as (bench, loaded):
                examination = Examination(bench, lambda: self.progress.checked_case(unit))
                how(examination)
                outcome = outcome_of(unit, examination, loaded)
                if review:
                    review(outcome, bench, loaded)
        except (NoDevice, Interrupted) as obstacle:
            outcome = unchecked(unit, str(obstacle))
        if not self.pool.closed:
            self.progress.finished(outcome)
        return outcome

    def _finish(self) -> None:
        if self.own_pool:
            self.pool.close()

    def _report(self, outcomes: Sequence[Outcome]) -> Report:
        options, units = self.options, {o.unit.target.name: o.unit for o in outcomes}.values()
        report = Report(
            options.seed,
            options.profile,
            options.device,
            options.strict,
            options.timeout,
            environment(unit.target for unit in units),
            [unit.declaration() for unit in units],
            [outcome.summary for outcome in outcomes],
            interrupted=self.interrupted,
        )
        for outcome in outcomes:
            report.environment |= outcome.environment
            report.results += outcome.results
            report.findings += outcome.findings
            report.fixed += outcome.fixed
        report.notes = sorted({note for outcome in outcomes for note in outcome.notes})
        return report

    @contextmanager
    def _bench(self, unit: Unit) -> Iterator[tuple[Bench, Loaded]]:
        # A faulty target's infinities and NaNs are expected in the checks' own arithmetic.
        with (
            self.pool.session(unit.target, unit.setting.device) as session,
            np.errstate(all="ignore"),
        ):
            yield bench_for(session, unit.operation, unit.setting)

    def _load_only(self, unit: Unit) -> None:
        with suppress(NoDevice, Interrupted), self.pool.session(unit.target, unit.setting.device):
            pass

    def _map(self, work: Callable[[Unit], R], units: Sequence[Unit]) -> list[R]:
        """One framework after the other, since a worker holds only one and is slow to start."""
        places = sorted(range(len(units)), key=lambda place: units[place].target.framework)
        with ThreadPoolExecutor(self.options.workers) as threads:
            futures = {place: threads.submit(work, units[place]) for place in places}
            while True:
                try:
                    if wait(futures.values(), return_when=FIRST_EXCEPTION).not_done:
                        self.pool.close()
                    return [futures[place].result() for place in range(len(units))]
                except KeyboardInterrupt:
                    # With the workers gone, each thread wraps up what it has.
                    self.interrupted = True
                    self.pool.close()

    def _crosscheck(self, outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for outcome in outcomes:
            if outcome.questions is not None:
                groups[outcome.unit.peers].append(outcome)
        asked = {
            peers: crosscheck.questions(group[0].unit, [o.questions or [] for o in group])
            for peers, group in groups.items()
            if len(group) > 1
        }

        def ask(unit: Unit) -> dict[tuple[int, str], crosscheck.Answer]:
            with suppress(UsageError, NoDevice, Interrupted), self._bench(unit) as (bench, _):
                return crosscheck.answers(unit, bench, asked[unit.peers])
            return {}

        units = [o.unit for o in outcomes if o.questions is not None and o.unit.peers in asked]
        answers = defaultdict(list)
        for unit, found in zip(units, self._map(ask, units), strict=True):
            answers[unit.peers].append(found)
        with np.errstate(all="ignore"):
            return [entry for each in answers.values() for entry in crosscheck.disagreements(each)]


def environment(targets: Iterable[Target]) -> dict[str, Any]:
    versions = {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    libraries = (name for target in targets for name in (target.framework, target.library) if name)
    for package in dict.fromkeys(("weightcheck", "numpy", "mpmath", "hypothesis", *libraries)):
        with suppress(PackageNotFoundError):
            versions[package] = version({"paddle": "paddlepaddle"}.get(package, package))
    return versions
