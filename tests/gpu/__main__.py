"""Audits the built-ins and tests the kernels on a GPU. The exit status is that of an audit."""

import argparse
import os
import shutil
import signal
import sys
import time
from contextlib import closing
from math import inf
from pathlib import Path

from gpu import known, plan
from gpu.parts import Part, Tests, shards
from gpu.run import report_of, run
from weightcheck.cli.shared import EXIT
from weightcheck.defaults import DEFAULT_TIMEOUT
from weightcheck.errors import UsageError
from weightcheck.gate import baseline
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.planning.options import Options
from weightcheck.processes.worker import NoDevice
from weightcheck.processes.worker_pool import Pool
from weightcheck.report import terminal
from weightcheck.report.destinations import Destinations
from weightcheck.report.report import Report

BASELINES = (Path("reports/gpu-baseline.json"), Path("reports/baseline.json"))
WORK = Path("build/gpu")  # each part's report and log


def room_for(jobs: int, device: str) -> int:
    """Raises NoDevice. Whatever starts next also finds torch in the disk's cache."""
    with (
        closing(pool := Pool(jobs, DEFAULT_TIMEOUT)),
        pool.session(BUILT_IN["torch/renorm"], device),
    ):
        return pool.size


def main() -> int:
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="every dtype, the standard profile")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to rehearse")
    parser.add_argument("--deadline", type=float, default=inf, metavar="SECONDS")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--reports", type=Path, help="default: reports, or build in a rehearsal")
    asked = parser.parse_args()
    device, jobs = Options(device=asked.device, jobs=asked.jobs).device, asked.jobs
    jobs = jobs if device == "cpu" else room_for(jobs, device)

    folder = asked.reports or Path("build" if device == "cpu" else "reports")
    destinations = Destinations({"json": folder / "gpu.json", "markdown": folder / "gpu.md"})
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir(parents=True)
    accepted = known.for_device(device.partition(":")[0], BASELINES)
    (path := WORK / "baseline.json").write_text(baseline.as_text(accepted), "utf-8")
    stages, profile = (plan.FULL, "standard") if asked.full else (plan.SHORT, "quick")
    parts: list[Part] = [Tests(file, WORK, device, max(jobs // 5, 1)) for file in plan.TESTS]
    parts += shards(stages, device, profile, path, WORK)
    command = f"make test-gpu{'-full' * asked.full} DEVICE={device}"

    def write(is_final: bool = False) -> Report:
        destinations.write(report := report_of(parts, command, str(path), is_final))
        return report

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run(parts, jobs, start + asked.deadline, write)
    terminal.show(report := write(is_final=True), terminal.make_console())
    print(f"{report.notes[0]} The report is {folder / 'gpu.md'}, and the logs are in {WORK}.")
    return EXIT["internal" if report.internal_errors else report.verdict]


try:
    sys.exit(main())
except (NoDevice, UsageError) as error:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(EXIT["inconclusive" if isinstance(error, NoDevice) else "usage"])
