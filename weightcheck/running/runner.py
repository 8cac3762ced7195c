"""Runs tasks side by side, and gathers their records into a report."""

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

from weightcheck.errors import UsageError, describe_failure
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.interface import Target, Trouble
from weightcheck.planning.options import Options
from weightcheck.planning.tasks import Task
from weightcheck.processes.auditor_pool import AuditorPool
from weightcheck.processes.worker import Loaded, NoDevice
from weightcheck.processes.worker_pool import Interrupted, Pool, Session
from weightcheck.properties.operation import Bench
from weightcheck.report.report import Report
from weightcheck.running import arithmetic, crosscheck
from weightcheck.running.examination import Examination
from weightcheck.running.outcome import Outcome, outcome_of, unchecked
from weightcheck.running.probing import bench_for, tf32_in_kernels

R = TypeVar("R")

DISTRIBUTIONS = {"paddle": "paddlepaddle", "liger": "liger-kernel", "flaggems": "flag-gems"}

# The arguments of one piece of work, after the runner that does it.
Arguments = tuple[Task, *tuple[object, ...]]

# Goes on with a task while its target is still loaded, as a baseline does.
Review = Callable[[Outcome, Bench, Loaded], None]


class Progress:
    """Hears of the work as it goes, from several threads. This one keeps quiet."""

    def checked_case(self, task: Task) -> None: ...

    def finished(self, outcome: Outcome) -> None: ...


class Runner:
    def __init__(
        self, options: Options, progress: Progress | None = None, pool: Pool | None = None
    ) -> None:
        """The workers of a pool that is handed in outlive the run, unless it goes wrong."""
        self.options, self.progress = options, progress or Progress()
        self.pool, self.own_pool = pool or Pool(options.workers, options.timeout), pool is None
        self.auditors: AuditorPool | None = None
        self.outcomes: list[Outcome] = []
        self.interrupted = False
        self.internal_errors: list[str] = []

    def audit(
        self, tasks: Sequence[Task], review_of: Callable[[Task], Review] | None = None
    ) -> Report:
        """Raises UsageError for a target that cannot be loaded. Ctrl-C gives a partial report."""
        # One pool must know all the workers on a GPU, and a user's operation may exist only here.
        can_leave = all(u.setting.device == "cpu" and u.is_of_a_built_in_operation for u in tasks)
        if can_leave and self.own_pool and min(self.options.workers, len(tasks)) > 1:
            self.auditors = AuditorPool()
        try:
            # A mistyped name should not come to light after minutes of other work.
            own = {u.target.name: u for u in tasks if u.target.name not in BUILT_IN}
            if len({task.target.name for task in tasks}) > 1:
                self._map(Runner._load_only, [(task,) for task in own.values()])
            calls = [(task, Examination.audit, review_of and review_of(task)) for task in tasks]
            self.outcomes = self._map(Runner.examine, calls)
            try:
                disagreements = self._crosscheck(self.outcomes)
            except Exception as error:
                disagreements = []
                self.internal_errors.append(f"in comparing targets: {describe_failure(error)}")
        finally:
            self._finish()
        return replace(self._report(self.outcomes), disagreements=disagreements)

    def each(self, work: Callable[[Task], Outcome], tasks: Sequence[Task]) -> Report:
        try:
            return self._report(self._map(lambda _, task: work(task), [(u,) for u in tasks]))
        finally:
            self._finish()

    def examine(
        self, task: Task, how: Callable[[Examination], None], review: Review | None = None
    ) -> Outcome:
        try:
            with self._bench(task) as (task, bench, loaded, session):
                examination = Examination(bench, lambda: self.progress.checked_case(task))
                how(examination)
                outcome = outcome_of(task, examination, loaded)
                if review:
                    review(outcome, bench, loaded)
                on_products = arithmetic.notes(task, loaded, outcome.findings)
                outcome.notes = (*outcome.notes, *session.notes, *on_products)
        except (NoDevice, Interrupted) as obstacle:
            outcome = unchecked(task, str(obstacle))
        except UsageError:
            raise
        except Exception as error:  # nothing found here can be trusted, but the other tasks can
            outcome = unchecked(task, "weightcheck itself failed")
            outcome.internal_error = describe_failure(error)
        return outcome

    def _finish(self) -> None:
        if self.own_pool:
            self.pool.close()
        if self.auditors:
            self.auditors.close()

    def _stop(self) -> None:
        """With the workers gone, each examination wraps up what it has."""
        self.pool.close()
        if self.auditors:
            self.auditors.interrupt()

    def _report(self, outcomes: Sequence[Outcome]) -> Report:
        options, tasks = self.options, {o.task.target.name: o.task for o in outcomes}
        # Only a task whose target was loaded has the arithmetic that was in force.
        tasks |= {o.task.target.name: o.task for o in outcomes if o.results}
        report = Report(
            options.seed,
            options.profile,
            options.device,
            options.strict,
            options.timeout,
            environment(task.target for task in tasks.values()),
            [task.declaration() for task in tasks.values()],
            [outcome.summary for outcome in outcomes],
            interrupted=self.interrupted,
        )
        for outcome in outcomes:
            report.environment |= outcome.environment
            report.results += outcome.results
            report.findings += outcome.findings
            report.fixed += outcome.fixed
            if outcome.internal_error:
                where = "on {target} in {dtype}".format(**outcome.task.label)
                report.internal_errors.append(f"{where}: {outcome.internal_error}")
        report.internal_errors += self.internal_errors
        report.notes = sorted({x for o in outcomes for x in (*o.notes, *o.task.operation.notes)})
        return report

    @contextmanager
    def _bench(self, task: Task) -> Iterator[tuple[Task, Bench, Loaded, Session]]:
        # A faulty target's infinities and NaNs are expected in the checks' own arithmetic.
        with (
            self.pool.session(task.target, task.setting.device) as session,
            np.errstate(all="ignore"),
        ):
            tf32 = session.loaded.tf32 | tf32_in_kernels(session, task.operation, task.setting)
            session.loaded = replace(session.loaded, tf32=tf32)
            task = arithmetic.as_in_force(task, session.loaded)
            yield task, *bench_for(session, task.operation, task.setting), session

    def _load_only(self, task: Task) -> None:
        with suppress(NoDevice, Interrupted), self.pool.session(task.target, task.setting.device):
            pass

    def _answers(self, task: Task, asked: Sequence[crosscheck.Question]) -> crosscheck.Answers:
        with suppress(UsageError, NoDevice, Interrupted), self._bench(task) as (_, bench, *_):
            return crosscheck.answers(task, bench, asked)
        return {}

    def _carry_out(self, work: Callable[..., R], task: Task, *rest: object) -> R:
        if self.auditors:
            arguments = self.pool.timeout, work, (task, *rest)
            with suppress(Trouble):  # the auditor is gone, so the work is done here
                answer: R = self.auditors.carry_out(
                    arguments, partial(self.progress.checked_case, task)
                )
                return answer
        return work(self, task, *rest)

    def _map(self, work: Callable[..., R], calls: Sequence[Arguments]) -> list[R]:
        """One framework after the other, since a worker holds only one and is slow to start."""

        def run(arguments: Arguments) -> R:
            answer = self._carry_out(work, *arguments)
            if isinstance(answer, Outcome) and not self.pool.closed:
                self.progress.finished(answer)
            return answer

        places = sorted(range(len(calls)), key=lambda place: calls[place][0].target.framework)
        with ThreadPoolExecutor(self.options.workers) as threads:
            futures = {place: threads.submit(run, calls[place]) for place in places}
            while True:
                try:
                    if wait(futures.values(), return_when=FIRST_EXCEPTION).not_done:
                        self._stop()
                    return [futures[place].result() for place in range(len(calls))]
                except KeyboardInterrupt:
                    self.interrupted = True
                    self._stop()

    def _crosscheck(self, outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for outcome in outcomes:
            if outcome.questions is not None:
                groups[outcome.task.peers].append(outcome)
        asked = {
            peers: crosscheck.questions(group[0].task, [o.questions or [] for o in group])
            for peers, group in groups.items()
            if len(group) > 1
        }
        tasks = [o.task for o in outcomes if o.questions is not None and o.task.peers in asked]
        answers = defaultdict(list)
        calls = [(task, asked[task.peers]) for task in tasks]
        for task, found in zip(tasks, self._map(Runner._answers, calls), strict=True):
            answers[task.peers].append(found)
        with np.errstate(all="ignore"):
            return [entry for each in answers.values() for entry in crosscheck.disagreements(each)]


def _libraries(target: Target) -> tuple[str | None, ...]:
    family = target.name.partition("/")[0] if target.name in BUILT_IN else None
    return target.framework, target.library or family


def environment(targets: Iterable[Target]) -> dict[str, Any]:
    versions = {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    libraries = (name for target in targets for name in _libraries(target) if name)
    for package in dict.fromkeys(("weightcheck", "numpy", "mpmath", "hypothesis", *libraries)):
        with suppress(PackageNotFoundError):
            versions[package] = version(DISTRIBUTIONS.get(package, package))
    return versions
