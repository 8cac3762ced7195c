"""What a run did not check, the largest gaps first."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from weightcheck.oracles.formats import FORMATS
from weightcheck.report.digest import count
from weightcheck.report.faults import by_width, unique
from weightcheck.report.verdict import Run

Audit = tuple[str, str]  # a target in a dtype

ABSENT = re.compile(r"Left out for lack of a library: (\d+) of the built-ins in (.+?)\. (.*)")
HIDDEN = "hidden by the target's errors"


@dataclass(frozen=True)
class Gap:
    # Of the run as it was asked for; of built-ins; of whole audits; of some of their properties.
    kind: Literal["run", "library", "whole", "part"]
    what: str
    reason: str
    audits: list[Audit]
    leads: bool = False  # whatever its size
    libraries: tuple[str, ...] = ()  # those that are absent, and so have no audits

    @property
    def targets(self) -> list[str]:
        return unique(target for target, _ in self.audits)

    @property
    def dtypes(self) -> list[str]:
        return by_width(dtype for _, dtype in self.audits)


def gaps(report: Run) -> list[Gap]:
    """The GPU and absent libraries, and then the rest by the number of audits."""
    rest = sorted([*_unasked(report), *_obstacles(report)], key=lambda gap: -len(gap.audits))
    return [*_without_a_gpu(report), *_absent(report), *rest]


def _absent(report: Run) -> Iterator[Gap]:
    for note in filter(None, map(ABSENT.match, report.notes)):
        what = f"{count(int(note[1]), 'built-in')} of {note[2]}"
        libraries = tuple(note[2].split(", "))
        yield Gap("library", what, f"A library is not installed. {note[3]}", [], True, libraries)


def _without_a_gpu(report: Run) -> Iterator[Gap]:
    on_one = {(r.target, r.dtype) for r in report.results if r.executed == "gpu" and r.cases}
    if others := [audit for audit in _audits(report) if audit not in on_one]:
        reason = "Kernels for a GPU, and its arithmetic, may differ. --device cuda checks them."
        yield Gap("run", "no GPU ran" + " some targets" * bool(on_one), reason, others, True)


def _unasked(report: Run) -> Iterator[Gap]:
    audits = _audits(report)
    targets, dtypes = unique(t for t, _ in audits), by_width(d for _, d in audits)
    unasked = "The run did not ask for them" + ", or another shard has them" * bool(report.shard)
    if report.profile == "quick" and audits:
        reason = "The quick profile has a part of it. --profile standard has it all."
        yield Gap("run", "the rest of the working range", reason, audits)
    if audits and (others := by_width(FORMATS.keys() - dtypes)):
        yield Gap("run", ", ".join(others), f"{unasked}.", audits)
    ran = set(audits)
    if blank := [(t, d) for t in targets for d in dtypes if (t, d) not in ran]:
        yield Gap("run", "some dtypes of some targets", f"{unasked}.", blank)

    first, second = (
        {(r.target, r.dtype) for r in report.results if r.property == name}
        for name in ("gradient", "second_derivative")
    )
    if lacking := [audit for audit in audits if audit in first and audit not in second]:
        some = f"They were asked for in only {count(len({t for t, _ in second}), 'target')}. "
        reason = f"{some * bool(second)}--order 2 checks them."
        yield Gap("run", "second derivatives", reason, lacking)


def _obstacles(report: Run) -> Iterator[Gap]:
    """One gap for each reason."""
    whole = {(s.target, s.dtype): s.detail for s in report.summaries if s.detail}
    for reason in unique(whole.values()):
        yield Gap("whole", "everything", reason, [a for a in whole if whole[a] == reason])
    failed = {(s.target, s.dtype) for s in report.summaries if s.status == "fail"}
    parts = defaultdict(list)
    for r in report.results:
        if r.detail and (r.target, r.dtype) not in whole:
            behind_failure = (r.target, r.dtype) in failed and r.status != "pass"
            hidden = behind_failure and r.detail.startswith(("hidden by", "too few"))
            parts[HIDDEN if hidden else r.detail].append(r)
    for reason, results in parts.items():
        names = unique(r.property for r in results)
        what = f"{len(names)} properties" if len(names) > 5 else ", ".join(names)
        yield Gap("part", what, reason, list(dict.fromkeys((r.target, r.dtype) for r in results)))


def _audits(report: Run) -> list[Audit]:
    return [(summary.target, summary.dtype) for summary in report.summaries]
