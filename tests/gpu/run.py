"""Runs the parts side by side until a deadline, and keeps one report of them up to date."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from gpu.known import BORROWED
from gpu.parts import Part, Shard, Tests
from weightcheck.gate.shards import merge
from weightcheck.report.report import Report
from weightcheck.report.verdict import listed

POLL, WRITE_EVERY = 0.2, 10.0  # seconds
# Before the deadline: when the parts are asked to stop, and when those that go on are killed.
STOP_AT, KILL_AT = 20.0, 12.0


def run(parts: Sequence[Part], cores: int, deadline: float, write: Callable[[], object]) -> None:
    """In their order. The deadline is a time of `time.monotonic`, and Ctrl-C brings it forward."""
    waiting, running, start = deque(parts), list[Part](), time.monotonic()
    next_write, has_news = start, True

    def collect(part: Part, cut_off: bool) -> None:
        how = part.collect(cut_off)
        print(f"[{time.monotonic() - start:.0f} s] {part.name}: {how}", flush=True)

    try:
        with suppress(KeyboardInterrupt):
            while (waiting or running) and time.monotonic() < deadline - STOP_AT:
                while waiting and sum(part.cores for part in running) < cores:
                    waiting[0].start()
                    running.append(waiting.popleft())
                if has_news and time.monotonic() >= next_write:
                    write()
                    next_write, has_news = time.monotonic() + WRITE_EVERY, False
                time.sleep(POLL)
                for part in [part for part in running if part.has_ended()]:
                    collect(part, cut_off=False)
                    running.remove(part)
                    has_news = True
        for part in running:
            part.stop()
        grace = min(time.monotonic() + STOP_AT, deadline) - KILL_AT
        while time.monotonic() < grace and not all(part.has_ended() for part in running):
            time.sleep(POLL)
    finally:
        for part in running:
            part.kill()
    for part in running:
        collect(part, cut_off=True)
    for part in waiting:
        part.collect(cut_off=True)


def report_of(parts: Sequence[Part], command: str, baseline: str, is_final: bool) -> Report:
    shards = [part for part in parts if isinstance(part, Shard)]
    tests = [part for part in parts if isinstance(part, Tests)]
    report = merge([(part.output, replace(part.report, baseline=baseline)) for part in shards])
    lacking = [part.name for part in tests if not part.passed]
    lacking += [name for part in shards if part.required for name in part.unjudged]

    total, cut = len(report.summaries), sum(part.cut for part in shards)
    said = [f"All {total} audits ran to their end." if is_final else "The run has not ended."]
    if cut:
        said = [f"The deadline cut off {cut} of {total} audits, which have not passed."]
    if lacking and is_final:
        said.append(f"A pass needs these, too: {listed(lacking)}.")
    if report.device == "cpu":
        said.insert(0, "This is a rehearsal: nothing ran on a GPU.")
    notes = [" ".join(said), " ".join(f"{part.name}: {part.state}." for part in tests)]

    # A fault of the CPU's code that a GPU's never had is not a fixed one.
    fixed = [entry for entry in report.fixed if not entry["reason"].startswith(BORROWED)]
    if absent := len(report.fixed) - len(fixed):
        notes.append(f"{absent} findings that are known on the CPU did not appear.")
    return replace(
        report,
        command=command,
        notes=[*filter(None, notes), *report.notes],
        fixed=fixed,
        complete=report.complete and is_final and not lacking,
        internal_errors=[*report.internal_errors, *(x for part in parts for x in part.failures)],
    )
