"""Runs units side by side, and gathers their records into a report."""

import platform
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any, TypeVar

import numpy as np

from weightcheck import crosscheck
from weightcheck.errors import UsageError, describe_failure
from weightcheck.examination import Examination
from weightcheck.examiners import Examiners
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.interface import Target, Trouble
from weightcheck.options import Options
from weightcheck.outcome import Outcome, outcome_of, unchecked
from weightcheck.plan import Unit
from weightcheck.probing import bench_for
from weightcheck.properties.trial import Bench
from weightcheck.records import Report
from weightcheck.worker import Loaded, NoDevice
from weightcheck.workers import Interrupted, Pool, Session

R = TypeVar("R")

# The arguments of one piece of work, after the runner that does it.
Task = tuple[Unit, *tuple[object, ...]]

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
        self.examiners: Examiners | None = None
        self.outcomes: list[Outcome] = []
        self.interrupted = False
        self.internal_errors: list[str] = []

    def audit(
        self, units: Sequence[Unit], review_of: Callable[[Unit], Review] | None = None
    ) -> Report:
        """Raises UsageError for a target that cannot be loaded. Ctrl-C gives a partial report."""
        # One pool must know all the workers on a GPU, and a user's operation may exist only here.
        can_leave = all(u.setting.device == "cpu" and u.is_of_a_built_in_operation for u in units)
        if can_leave and self.own_pool and min(self.options.workers, len(units)) > 1:
            self.examiners = Examiners()
        try:
            # A mistyped name should not come to light after minutes of other work.
            own = {u.target.name: u for u in units if u.target.name not in BUILT_IN}
            if len({unit.target.name for unit in units}) > 1:
                self._map(Runner._load_only, [(unit,) for unit in own.values()])
            tasks = [(unit, Examination.audit, review_of and review_of(unit)) for unit in units]
            self.outcomes = self._map(Runner.examine, tasks)
            try:
                disagreements = self._crosscheck(self.outcomes)
            except Exception as error:
                disagreements = []
                self.internal_errors.append(f"in comparing targets: {describe_failure(error)}")
        finally:
            self._finish()
        return replace(self._report(self.outcomes), disagreements=disagreements)

    def each(self, work: Callable[[Unit], Outcome], units: Sequence[Unit]) -> Report:
        try:
            return self._report(self._map(lambda _, unit: work(unit), [(u,) for u in units]))
        finally:
            self._finish()

    def examine(
        self, unit: Unit, how: Callable[[Examination], None], review: Review | None = None
    ) -> Outcome:
        try:
            with self._bench(unit) as (bench, loaded, session):
                examination = Examination(bench, lambda: self.progress.checked_case(unit))
                how(examination)
                outcome = outcome_of(unit, examination, loaded)
                if review:
                    review(outcome, bench, loaded)
                outcome.notes = (*outcome.notes, *session.notes)
        except (NoDevice, Interrupted) as obstacle:
            outcome = unchecked(unit, str(obstacle))
        except UsageError:
            raise
        except Exception as error:  # nothing found here can be trusted, but the other units can
            outcome = unchecked(unit, "weightcheck itself failed")
            outcome.internal_error = describe_failure(error)
        return outcome

    def _finish(self) -> None:
        if self.own_pool:
            self.pool.close()
        if self.examiners:
            self.examiners.close()

    def _stop(self) -> None:
        """With the workers gone, each examination wraps up what it has."""
        self.pool.close()
        if self.examiners:
            self.examiners.interrupt()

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
            if outcome.internal_error:
                where = "on {target} in {dtype}".format(**outcome.unit.label)
                report.internal_errors.append(f"{where}: {outcome.internal_error}")
        report.internal_errors += self.internal_errors
        report.notes = sorted({note for outcome in outcomes for note in outcome.notes})
        return report

    @contextmanager
    def _bench(self, unit: Unit) -> Iterator[tuple[Bench, Loaded, Session]]:
        # A faulty target's infinities and NaNs are expected in the checks' own arithmetic.
        with (
            self.pool.session(unit.target, unit.setting.device) as session,
            np.errstate(all="ignore"),
        ):
            yield *bench_for(session, unit.operation, unit.setting), session

    def _load_only(self, unit: Unit) -> None:
        with suppress(NoDevice, Interrupted), self.pool.session(unit.target, unit.setting.device):
            pass

    def _answers(self, unit: Unit, asked: Sequence[crosscheck.Question]) -> crosscheck.Answers:
        with suppress(UsageError, NoDevice, Interrupted), self._bench(unit) as (bench, *_):
            return crosscheck.answers(unit, bench, asked)
        return {}

    def _carry_out(self, work: Callable[..., R], unit: Unit, *rest: object) -> R:
        if self.examiners:
            task = self.pool.timeout, work, (unit, *rest)
            with suppress(Trouble):  # the examiner is gone, so the work is done here
                answer: R = self.examiners.carry_out(
                    task, partial(self.progress.checked_case, unit)
                )
                return answer
        return work(self, unit, *rest)

    def _map(self, work: Callable[..., R], tasks: Sequence[Task]) -> list[R]:
        """One framework after the other, since a worker holds only one and is slow to start."""

        def run(task: Task) -> R:
            answer = self._carry_out(work, *task)
            if isinstance(answer, Outcome) and not self.pool.closed:
                self.progress.finished(answer)
            return answer

        places = sorted(range(len(tasks)), key=lambda place: tasks[place][0].target.framework)
        with ThreadPoolExecutor(self.options.workers) as threads:
            futures = {place: threads.submit(run, tasks[place]) for place in places}
            while True:
                try:
                    if wait(futures.values(), return_when=FIRST_EXCEPTION).not_done:
                        self._stop()
                    return [futures[place].result() for place in range(len(tasks))]
                except KeyboardInterrupt:
                    self.interrupted = True
                    self._stop()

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
        units = [o.unit for o in outcomes if o.questions is not None and o.unit.peers in asked]
        answers = defaultdict(list)
        tasks = [(unit, asked[unit.peers]) for unit in units]
        for unit, found in zip(units, self._map(Runner._answers, tasks), strict=True):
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
