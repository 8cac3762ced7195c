"""The processes of a run: shards of audits, and files of tests."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import filter as matching
from math import ceil
from pathlib import Path
from xml.etree import ElementTree

from gpu import plan
from weightcheck.gate import baseline
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.planning import job
from weightcheck.processes.worker_pool import Interrupted
from weightcheck.report.records import JUDGED
from weightcheck.report.report import Report
from weightcheck.report.storage import read_report
from weightcheck.running.outcome import unchecked
from weightcheck.running.runner import Runner

CUT_OFF, PENDING = "the deadline cut it off", "it has not finished yet"
LIBRARIES = ("torch/", "compiled/torch.")
UNSHRUNK = "The deadline came before it could be told from the known fault of this property."
# The parts share the cores, so more threads in each would only get in the way.
ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS")
# With this cache, a compiled backward pass keeps the first maxnorm that it saw. That fault of
# torch's shows on other cases after each history of compilations, so no baseline can hold it.
NO_STALE_GRAPHS = {"TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}


class Part:
    cores, stop_signal = 1, signal.SIGTERM

    def __init__(self, name: str, output: Path, arguments: Sequence[str], device: str) -> None:
        self.name, self.output, self.log = name, output, output.with_suffix(".log")
        self.command = [sys.executable, "-m", *arguments]
        self.environment = dict.fromkeys(ONE_THREAD, "1") | NO_STALE_GRAPHS
        self.environment["WEIGHTCHECK_TEST_DEVICE"] = device
        self.process: subprocess.Popen[bytes] | None = None
        self.failures: list[str] = []  # of weightcheck itself

    def start(self) -> None:
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self.environment,
                start_new_session=True,
            )

    def has_ended(self) -> bool:
        return bool(self.process and self.process.poll() is not None)

    def stop(self) -> None:
        """It writes what it has."""
        assert self.process
        self.process.send_signal(self.stop_signal)

    def kill(self) -> None:
        assert self.process
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def collect(self, cut_off: bool) -> str:
        """Reads what it has left, and says in a few words how it went."""
        raise NotImplementedError

    def _broke(self) -> str:
        assert self.process
        last = " ".join(self.log.read_text(errors="replace").split())[-300:]
        self.failures.append(f"in {self.name}, which ended with {self.process.returncode}: {last}")
        return "it ended without a result"


class Tests(Part):
    stop_signal = signal.SIGINT

    def __init__(self, file: str, folder: Path, device: str, cores: int) -> None:
        output = folder / f"{Path(file).stem}.xml"
        arguments = ["pytest", "-q", "-p", "no:cacheprovider", f"--junitxml={output}", file]
        super().__init__(file, output, arguments + ["-n", str(cores)] * (cores > 1), device)
        self.cores, self.passed, self.state = cores, False, PENDING

    def collect(self, cut_off: bool) -> str:
        cases = []
        with suppress(OSError, ElementTree.ParseError):
            cases = [x for x in ElementTree.parse(self.output).iter("testcase") if x.get("name")]
        self.failures = [
            f"in {self.name}::{case.get('name')}: {fault.get('message', '')[:300]}"
            for case in cases
            for fault in case
            if fault.tag in ("failure", "error")
        ]
        skipped = sum(case.find("skipped") is not None for case in cases)
        passed = sum(len(case) == 0 for case in cases)
        self.state = f"{passed} passed, {len(self.failures)} failed, {skipped} skipped"
        if cut_off:
            self.state += f", and {CUT_OFF}"
        elif self.process and self.process.returncode and not self.failures:
            self.state = self._broke()
        self.passed = bool(passed) and not cut_off and not self.failures
        return self.state


class Shard(Part):
    def __init__(self, work: job.Job, output: Path, required: bool) -> None:
        assert work.options.shard
        names = ", ".join(task.target.name for task in work.tasks)
        arguments = [*shlex.split(work.command), "--shard", "{}/{}".format(*work.options.shard)]
        arguments += ["--jobs", "1", "--json", str(output)]
        name = f"{names} in {work.options.dtypes[0]}"
        super().__init__(name, output, arguments, work.options.device)
        self.work, self.required = work, required
        self.report = self._unchecked(PENDING)
        self.cut = 0  # audits

    @property
    def unjudged(self) -> list[str]:
        return [f"{s.target} in {s.dtype}" for s in self.report.summaries if s.status not in JUDGED]

    def collect(self, cut_off: bool) -> str:
        if self.output.exists():
            self.report = read_report(self.output)
            if self.report.interrupted:
                self._mark_the_cut()
        elif cut_off:
            self.report, self.cut = self._unchecked(CUT_OFF), len(self.work.tasks)
        else:
            self.report = self._unchecked(self._broke())
        failing = {finding.target for finding in self.report.failing}
        return ", ".join(
            "known" if s.status == "fail" and s.target not in failing else s.status
            for s in self.report.summaries
        )

    def _unchecked(self, reason: str) -> Report:
        report = Runner(self.work.options).each(lambda t: unchecked(t, reason), self.work.tasks)
        return replace(report, shard=self.work.shard)

    def _mark_the_cut(self) -> None:
        """An audit that did not end is no pass, however far it came. Its new errors stand."""
        report, path = self.report, self.work.options.baseline
        cut = {
            x.target for x in (*report.results, *report.summaries) if x.detail == str(Interrupted())
        }
        known = (
            {(f.target, f.dtype, f.property) for f in baseline.read(path).findings} if path else ()
        )
        report.findings = [
            replace(f, known=True, reason=f.reason or UNSHRUNK)
            if f.target in cut and (f.target, f.dtype, f.property) in known
            else f
            for f in report.findings
        ]
        cut_short = cut - {finding.target for finding in report.failing}
        report.summaries = [
            replace(s, status="inconclusive", detail=CUT_OFF) if s.target in cut_short else s
            for s in report.summaries
        ]
        report.interrupted, self.cut = False, len(cut)


def shards(
    stages: Sequence[plan.Stage], device: str, profile: str, known: Path, folder: Path
) -> Iterator[Shard]:
    taken: set[tuple[str, str]] = set()
    for place, stage in enumerate(stages):
        names = (name for pattern in stage.patterns.split() for name in matching(BUILT_IN, pattern))
        if not (fresh := [name for name in names if (name, stage.dtype) not in taken]):
            continue
        taken |= {(name, stage.dtype) for name in fresh}
        are_ours = not any(name.startswith(LIBRARIES) for name in fresh)
        chosen = job.given(
            dtypes=[stage.dtype],
            device=device,
            profile=profile,
            # Our references claim float32's own precision, and no baseline excuses them.
            set={"matmul": "exact"} if are_ours else None,
            baseline=None if are_ours else known,
            shapes=[plan.HUGE_ON_A_CPU if device == "cpu" else plan.HUGE] if stage.huge else None,
        )
        whole, count = job.of_names(fresh, chosen), ceil(len(fresh) / stage.per_shard)
        for number in range(1, count + 1):
            work = replace(whole, options=replace(whole.options, shard=(number, count))).sharded()
            yield Shard(work, folder / f"{place}-{number}.json", stage.required)
