"""Splitting a run into shards, and merging reports."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from weightcheck.errors import UsageError
from weightcheck.report.records import Shard, Summary
from weightcheck.report.report import Report

if TYPE_CHECKING:
    from weightcheck.planning.tasks import Task

Part = tuple[Path, Report]

OF_A_RUN = ("seed", "profile", "device", "strict", "timeout", "baseline")
SPLIT_PEERS = "There are so many shards that targets in different ones were not compared."


def split(tasks: Sequence["Task"], number: int, count: int) -> tuple[Shard, list[str]]:
    """One shard, and any note. Targets that are compared stay together unless a shard idles."""
    by_peers = defaultdict(list)
    for position, task in enumerate(tasks):
        by_peers[task.peers].append(position)
    groups, notes = list(by_peers.values()), []
    if len(groups) < min(count, len(tasks)):
        groups, notes = [[position] for position in range(len(tasks))], [SPLIT_PEERS]
    shards: list[list[int]] = [[] for _ in range(min(count, len(groups)))]
    for group in sorted(groups, key=len, reverse=True):
        min(shards, key=len).extend(group)
    # Paths differ between machines, and they do not change what is checked.
    plan = [
        (task.label, {k: v for k, v in task.declaration().items() if not k.endswith("source")})
        for task in tasks
    ]
    digest = sha256(json.dumps(plan).encode()).hexdigest()[:12]
    positions = sorted(shards[number - 1]) if number <= len(shards) else []
    return Shard(number, count, digest, positions), notes


def merge(parts: Sequence[Part]) -> Report:
    """All the shards of a run give the report of that run. Other reports go side by side."""
    runs = defaultdict(list)
    for path, report in parts:
        runs[report.shard and report.shard.plan].append((path, report))
    sharded = [run for plan, run in runs.items() if plan]
    _refuse_overlap(sharded, parts)
    wholes = [*map(_whole, sharded), *(report for _, report in runs[None])]
    merged = _joined(wholes, [summary for report in wholes for summary in report.summaries])
    for name in OF_A_RUN:
        if len(values := _unique(str(getattr(report, name)) for report in wholes)) > 1:
            merged.notes.append(f"The merged reports differ in {name}: {', '.join(values)}.")
    return merged


def _refuse_overlap(sharded: Sequence[Sequence[Part]], parts: Sequence[Part]) -> None:
    for run in sharded:
        first_path, first = run[0]
        seen: dict[int, Path] = {}
        for path, report in run:
            assert report.shard and first.shard
            number, count = report.shard.number, report.shard.count
            if not 1 <= number <= count <= 10**6:
                raise UsageError(f"{path} is damaged: there is no shard {number}/{count}")
            if len(report.shard.positions) != len(report.summaries):
                raise UsageError(f"{path} is damaged: its summaries are not those of its shard")
            differences = [
                key for key in OF_A_RUN[:4] if getattr(report, key) != getattr(first, key)
            ]
            if differences := differences + ["the number of shards"] * (count != first.shard.count):
                raise UsageError(
                    f"{first_path} and {path} are shards of different runs: "
                    f"they differ in {' and '.join(differences)}"
                )
            if number in seen:
                raise UsageError(f"shard {number}/{count} is repeated: {seen[number]} and {path}")
            seen[number] = path
    homes: dict[tuple[str, str], Path] = {}
    for path, report in parts:
        for key in ((summary.target, summary.dtype) for summary in report.summaries):
            if key in homes:
                raise UsageError(f"{key[0]} in {key[1]} is repeated: {homes[key]} and {path}")
            homes[key] = path


def _whole(run: Sequence[Part]) -> Report:
    reports = [report for _, report in run]
    shards = [report.shard for report in reports if report.shard]
    placed = [
        pair
        for shard, report in zip(shards, reports, strict=True)
        for pair in zip(shard.positions, report.summaries, strict=True)
    ]
    whole = _joined(reports, [summary for _, summary in sorted(placed, key=lambda pair: pair[0])])
    count = shards[0].count
    if missing := sorted({*range(1, count + 1)} - {shard.number for shard in shards}):
        names = ", ".join(f"{number}/{count}" for number in missing[:8]) + ", …" * bool(missing[8:])
        which = f"Shard {names} is" if len(missing) == 1 else f"Shards {names} are"
        whole.notes.append(f"{which} missing, so part of the run is unchecked.")
        whole.complete = False
    return whole


def _joined(reports: Sequence[Report], summaries: list[Summary]) -> Report:
    """With every list in the order of these summaries."""
    places = {(s.target, s.dtype): place for place, s in enumerate(summaries)}
    firsts = {(s.op, s.dtype): -place for place, s in enumerate(reversed(summaries))}
    declared = _declarations(reports)

    def all_of(name: str) -> list[Any]:
        return [entry for report in reports for entry in getattr(report, name)]

    versions: dict[str, list[Any]] = defaultdict(list)
    for report in reports:
        for name, version in report.environment.items():
            versions[name] += [version] * (version not in versions[name])
    return replace(
        reports[0],
        strict=any(report.strict for report in reports),
        environment={
            name: each[0] if len(each) == 1 else " or ".join(map(str, each))
            for name, each in versions.items()
        },
        targets=[declared[name] for name in _unique(summary.target for summary in summaries)],
        summaries=summaries,
        results=sorted(all_of("results"), key=lambda r: places[r.target, r.dtype]),
        findings=sorted(all_of("findings"), key=lambda f: places[f.target, f.dtype]),
        fixed=sorted(all_of("fixed"), key=lambda f: places.get((f["target"], f["dtype"]), 0)),
        disagreements=sorted(all_of("disagreements"), key=lambda d: firsts[d["op"], d["dtype"]]),
        interrupted=any(report.interrupted for report in reports),
        complete=all(report.complete for report in reports),
        command="\n".join(_unique(report.command for report in reports if report.command)),
        notes=sorted(set(all_of("notes"))),
        orphans=sorted(set(all_of("orphans"))),
        newcomers=sorted(set(all_of("newcomers"))),
        renamed=sorted(set(all_of("renamed"))),
        internal_errors=all_of("internal_errors"),
        shard=None,
    )


def _declarations(reports: Sequence[Report]) -> dict[str, dict[str, Any]]:
    """A target's first, and what differs in the dtypes that another run has, as its order may."""
    declared: dict[str, dict[str, Any]] = {}
    for report in reports:
        targets = {target["name"]: target for target in report.targets}
        for s in report.summaries:
            own = declaration_in(s.dtype, targets[s.target])
            first = declared.setdefault(s.target, dict(own))
            if other := {key: value for key, value in own.items() if first.get(key) != value}:
                first.setdefault("by_dtype", {})[s.dtype] = other
    return declared


def declaration_in(dtype: str, target: dict[str, Any]) -> dict[str, Any]:
    common = {key: value for key, value in target.items() if key != "by_dtype"}
    return {**common, **target.get("by_dtype", {}).get(dtype, {})}


def without_baseline(report: Report) -> Report:
    """As a run without one would have it, but for the reasons and any regressions."""
    return replace(
        report,
        findings=[replace(finding, known=False) for finding in report.findings],
        notes=[note for note in report.notes if not note.startswith("The baseline ")],
        fixed=[],
        baseline=None,
        orphans=[],
        newcomers=[],
        renamed=[],
    )


def _unique(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
