"""Runs units side by side, and gathers their records into a report."""

import platform
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any, TypeVar

import numpy as np

from weightcheck import crosscheck, findings
from weightcheck.errors import UsageError
from weightcheck.examination import Examination
from weightcheck.options import Options
from weightcheck.plan import Unit
from weightcheck.properties.operation import Formula
from weightcheck.properties.trial import Bench
from weightcheck.records import Report, Summary
from weightcheck.worker import Loaded, NoDevice
from weightcheck.workers import Interrupted, Pool

T = TypeVar("T")
R = TypeVar("R")


class Progress:
    """Hears of the work as it goes, from several threads. This one keeps quiet."""

    def checked_case(self, unit: Unit) -> None: ...

    def finished(self, unit: Unit, summary: Summary) -> None: ...


@dataclass(frozen=True)
class Outcome:
    unit: Unit
    summary: Summary
    examination: Examination | None = None
    loaded: Loaded | None = None


class Runner:
    def __init__(self, options: Options, progress: Progress | None = None) -> None:
        self.options, self.progress = options, progress or Progress()
        self.pool = Pool(options.workers, options.timeout)
        self.interrupted = False

    def audit(self, units: Sequence[Unit]) -> Report:
        """Raises UsageError for a target that cannot be loaded. Ctrl-C gives a partial report."""
        try:
            # A mistyped name should not come to light after minutes of other work.
            own = {unit.target.name: unit for unit in units if ":" in unit.target.name}
            if len({unit.target.name for unit in units}) > 1:
                self._map(self._load_only, own.values())
            outcomes = self._map(lambda unit: self.examine(unit, Examination.audit), units)
            disagreements = self._crosscheck(outcomes)
        finally:
            self.pool.close()
        return replace(self.report(outcomes), disagreements=disagreements)

    def each(self, work: Callable[[Unit], Outcome], units: Sequence[Unit]) -> Report:
        try:
            return self.report(self._map(work, units))
        finally:
            self.pool.close()

    def examine(self, unit: Unit, how: Callable[[Examination], None]) -> Outcome:
        try:
            with self._bench(unit) as (bench, loaded):
                examination = Examination(bench, lambda: self.progress.checked_case(unit))
                how(examination)
            outcome = Outcome(unit, findings.summary(unit, examination), examination, loaded)
        except (NoDevice, Interrupted) as obstacle:
            outcome = unchecked(unit, str(obstacle))
        if not self.pool.closed:
            self.progress.finished(unit, outcome.summary)
        return outcome

    def report(self, outcomes: Sequence[Outcome]) -> Report:
        options, units = self.options, {o.unit.target.name: o.unit for o in outcomes}.values()
        report = Report(
            options.seed,
            options.profile,
            options.device,
            options.strict,
            options.timeout,
            _environment(
                name for u in units for name in (u.target.framework, u.target.library) if name
            ),
            [unit.declaration() for unit in units],
            [outcome.summary for outcome in outcomes],
            interrupted=self.interrupted,
        )
        with np.errstate(all="ignore"):
            for o in outcomes:
                if o.examination and o.loaded:
                    report.environment |= o.loaded.environment
                    report.results += findings.results(o.unit, o.examination)
                    report.findings += findings.findings(o.unit, o.examination, o.loaded)
        return report

    @contextmanager
    def _bench(self, unit: Unit) -> Iterator[tuple[Bench, Loaded]]:
        # A faulty target's infinities and NaNs are expected in the checks' own arithmetic.
        with (
            self.pool.session(unit.target, unit.setting.device) as session,
            np.errstate(all="ignore"),
        ):
            loaded = session.loaded
            setting = replace(
                unit.setting,
                device=loaded.device,
                keywords=loaded.keywords,
                executed=loaded.executed,
            )
            yield Bench(unit.operation, setting, session.run), loaded

    def _load_only(self, unit: Unit) -> None:
        with suppress(NoDevice, Interrupted), self._bench(unit):
            pass

    def _map(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(self.options.workers) as threads:
            futures = [threads.submit(work, item) for item in items]
            while True:
                try:
                    if wait(futures, return_when=FIRST_EXCEPTION).not_done:
                        self.pool.close()
                    return [future.result() for future in futures]
                except KeyboardInterrupt:
                    # With the workers gone, each thread wraps up what it has.
                    self.interrupted = True
                    self.pool.close()

    def _crosscheck(self, outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for o in outcomes:
            if (
                o.examination
                and not o.examination.stopped
                and isinstance(o.unit.operation, Formula)
            ):
                groups[o.summary.op, o.summary.dtype].append((o.unit, o.examination))
        asked = {
            key: crosscheck.questions(group) for key, group in groups.items() if len(group) > 1
        }

        def ask(task: tuple[tuple[str, str], Unit]) -> dict[tuple[int, str], crosscheck.Answer]:
            key, unit = task
            with suppress(UsageError, NoDevice, Interrupted), self._bench(unit) as (bench, _):
                return crosscheck.answers(unit, bench, asked[key])
            return {}

        tasks = [(key, unit) for key in asked for unit, _ in groups[key]]
        tasks.sort(key=lambda task: (task[1].target.framework, task[1].target.name))
        answers = defaultdict(list)
        for (key, _), found in zip(tasks, self._map(ask, tasks), strict=True):
            answers[key].append(found)
        with np.errstate(all="ignore"):
            return [entry for key in asked for entry in crosscheck.disagreements(answers[key])]


def unchecked(unit: Unit, reason: str) -> Outcome:
    return Outcome(unit, Summary(**unit.label, status="inconclusive", detail=reason))


def _environment(frameworks: Iterable[str]) -> dict[str, Any]:
    environment = {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    for package in ("weightcheck", "numpy", "mpmath", "hypothesis", *frameworks):
        with suppress(PackageNotFoundError):
            environment[package] = version({"paddle": "paddlepaddle"}.get(package, package))
    return environment
