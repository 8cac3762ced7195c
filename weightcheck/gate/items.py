"""Audits as pytest items: one for each target and dtype."""

import os
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from inspect import getmembers
from pathlib import Path
from typing import Any

import pytest

from weightcheck.api import wrap
from weightcheck.errors import UsageError, one_of
from weightcheck.gate import config
from weightcheck.gate.config import OF_A_TARGET, OF_THE_RUN, Entry
from weightcheck.gate.testing import NEWS, AuditTest
from weightcheck.impls.interface import Target
from weightcheck.planning import job
from weightcheck.planning.job import Job
from weightcheck.planning.options import Options
from weightcheck.planning.tasks import Roster, Task
from weightcheck.processes.worker_pool import Pool
from weightcheck.report.digest import printable
from weightcheck.report.report import Report

UPDATE = "--weightcheck-update-baseline"
POOLS = pytest.StashKey[dict[float, Pool]]()  # by timeout


class AuditItem(pytest.Item):
    def __init__(self, *, work: Job, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.work, self.folder = work, Path.cwd()  # its paths start there, and a fixture may leave
        self.add_marker("weightcheck")

    def runtest(self) -> None:
        try:
            with chdir(self.folder):
                _need_a_baseline(self.work.options)
                report = self.work.run(pool=self._pool())
        except UsageError as error:
            lines = map(printable, (error, *getattr(error, "__notes__", ())))
            raise pytest.fail.Exception("\n".join(lines), pytrace=False) from None
        if report.interrupted:
            raise KeyboardInterrupt
        self.user_properties += [(NEWS, printable(line)) for line in self._news(report)]
        if report.verdict == "fail" or report.internal_errors or report.renamed:
            pytest.fail(str(report), pytrace=False)
        if report.verdict == "inconclusive":
            why = report.summaries[0].detail or " ".join(report.reasons)
            pytest.skip(printable(f"not checked: {why}"))
        # What would have failed the test, but for the baseline.
        if known := [f for f in report.findings if f.severity == "error" or report.strict]:
            reasons = (
                f"{f.property}: {f.reason or f.message}" for f in known if not f.same_fault_as
            )
            pytest.xfail(printable(f"known: {'; '.join(dict.fromkeys(reasons))}"))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def _pool(self) -> Pool:
        """Workers serve one item after another, since a framework takes seconds to import."""
        pools, timeout = self.config.stash.setdefault(POOLS, {}), self.work.options.timeout
        if timeout not in pools or pools[timeout].closed:
            pools[timeout] = Pool(1, timeout)
            self.config.add_cleanup(pools[timeout].close)
        return pools[timeout]

    def _news(self, report: Report) -> Iterator[str]:
        """What a test that does not fail would keep to itself."""
        if fixed := dict.fromkeys(entry["property"] for entry in report.fixed):
            yield f"{self.name} is fixed since the baseline: {', '.join(fixed)}"
        if warnings := dict.fromkeys(f.property for f in report.findings if not f.known):
            yield f"{self.name} has warnings: {', '.join(warnings)}"
        for result in report.results:
            if result.property == "rms_error" and result.detail:
                yield f"{self.name}: {result.detail}"


class ConfiguredAudits(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        with _refusing():
            found = config.read(Path(os.path.relpath(self.path)))
            if found and found.entries:
                work = job.of_entries(found.entries, _chosen(self.config), found)
                yield from (_item(self, task.target.name, work, task) for task in work.tasks)


def items_of(parent: pytest.Collector, name: str, test: AuditTest) -> list[pytest.Item]:
    with _refusing(name):
        for key in test.options:
            one_of("keyword", key, (*OF_A_TARGET, *OF_THE_RUN))
        chosen = {**job.given(**test.options), **_chosen(parent.config)}
        found = config.find(parent.path.parent)
        if isinstance(test.target, str):
            work = job.of_entries([Entry(test.target, test.target, {})], chosen, found)
            work = replace(work, roster=None, by_test=True)
        else:
            options = Options.of(job.layered(found.settings if found else {}, chosen))
            # Two lambdas have one name, and so has one function under two declarations.
            target = replace(wrap(test.target, options), name=f"{parent.nodeid}::{name}")
            work = replace(job.of_function(target, options), roster=_roster(parent, found))
    several = len({task.target.name for task in work.tasks}) > 1
    return [_item(parent, name, work, task, several) for task in work.tasks]


def _roster(parent: pytest.Collector, found: config.Config | None) -> Roster:
    """The audits of one test file or class, as far as a baseline names them."""
    default = found.settings.get("op") if found else None
    tests = (
        (name, x) for name, x in getmembers(getattr(parent, "obj", None)) if type(x) is AuditTest
    )
    ops = {name: Options(op=test.options["op"] or default).op_name for name, test in tests}
    targets = [Target(f"{parent.nodeid}::{name}", op or "", "", None) for name, op in ops.items()]
    return Roster(targets, parent.nodeid)


def _item(
    parent: pytest.Collector, name: str, work: Job, task: Task, several: bool = False
) -> pytest.Item:
    which = f"{task.target.name}-" * several + task.setting.format.name
    alone = replace(work, tasks=[task], notes=())
    return AuditItem.from_parent(parent, name=f"{name}[{which}]", work=alone)


def _need_a_baseline(options: Options) -> None:
    """The job would refuse too, but with the command line's flags."""
    if options.update_baseline and not options.baseline:
        raise UsageError(f'{UPDATE} needs baseline = "FILE" in [tool.weightcheck] or in as_test')
    if options.baseline and not options.update_baseline and not os.path.lexists(options.baseline):
        raise UsageError(f"there is no baseline {options.baseline}. Write it with pytest {UPDATE}.")


def _chosen(pytest_config: pytest.Config) -> job.Chosen:
    return {"update_baseline": pytest_config.getoption(UPDATE)}


@contextmanager
def _refusing(name: str = "") -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        message = f"{name}: {error}" if name else str(error)
        raise pytest.Collector.CollectError(printable(message)) from None
