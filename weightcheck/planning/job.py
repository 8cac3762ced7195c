"""From what was asked for, and any configuration, to a report."""

import fnmatch
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from weightcheck.errors import UsageError
from weightcheck.gate import config, shards
from weightcheck.gate.config import Config, Entry
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.interface import Target
from weightcheck.planning import claims, plugins
from weightcheck.planning.options import Options
from weightcheck.planning.tasks import (
    Roster,
    Task,
    absolute,
    built_ins,
    extra_for,
    is_installed,
    not_installed,
    of_targets,
    own_target,
)
from weightcheck.processes.worker_pool import Pool
from weightcheck.report.records import Shard
from weightcheck.report.report import Report
from weightcheck.running.runner import Progress, Runner

# The options that were given, by their keyword in `weightcheck.audit`. They beat a configuration.
Chosen = Mapping[str, Any]

FILTERS = ("op", "framework")
UNSPOKEN = ("jobs", "shard", "charts")  # they do not change what the whole run finds


@dataclass(frozen=True)
class Job:
    options: Options
    tasks: Sequence[Task]
    command: str = ""
    notes: Sequence[str] = ()
    shard: Shard | None = None
    roster: Roster | None = None  # unless something narrowed the choice of targets
    by_test: bool = False  # a test file names the targets, and no configuration does

    def run(
        self,
        progress: Progress | None = None,
        pool: Pool | None = None,
        rescue: Callable[[Report], None] = lambda _: None,
    ) -> Report:
        """If the baseline cannot be written, `rescue` gets the report before that is raised."""
        options, gate = self.options, None
        if options.prune and not options.update_baseline:
            raise UsageError("--prune goes with --update-baseline")
        if options.baseline:
            from weightcheck.gate.gate import Gate

            gate = Gate(options.baseline, options.update_baseline, options.prune, self.by_test)
        elif options.update_baseline:
            raise UsageError(
                "say which baseline to write: --baseline FILE, or baseline in [tool.weightcheck]"
            )
        runner = Runner(options, progress, pool)
        report = runner.audit(self.tasks, gate.review_of if gate else None)
        report.command, report.shard = self.command, self.shard
        report.notes = sorted([*report.notes, *self.notes])  # as a merge of shards has them
        try:
            if gate:
                gate.conclude(report, runner.outcomes, self.roster)
        except UsageError as error:
            report.notes.append(f"The baseline was left as it is: {error}.")
            with suppress(UsageError):
                rescue(report)
            raise
        return report

    def sharded(self) -> "Job":
        if not self.options.shard:
            return self
        shard, notes = shards.split(self.tasks, *self.options.shard)
        tasks = [self.tasks[position] for position in shard.positions]
        return replace(self, tasks=tasks, shard=shard, notes=[*self.notes, *notes])


def given(**options: Any) -> Chosen:
    """Those that are not None, checked."""
    chosen = {key: value for key, value in options.items() if value is not None}
    checked = Options.of(chosen)
    # An iterator or a random seed must be read only once.
    return chosen | {
        key: getattr(checked, key)
        for key in ("seed", "dtypes", "domain", "shapes")
        if key in chosen
    }


def of_function(target: Target, options: Options) -> Job:
    return Job(options, of_targets([target], options)).sharded()


def of_names(names: Sequence[str], chosen: Chosen) -> Job:
    """As the command line reads them. The configuration counts only where it is needed."""
    is_declared = "reference" in chosen or chosen.keys() >= {*FILTERS}
    undeclared = any(":" in name for name in names) and not is_declared
    found = config.find(Path.cwd()) if undeclared or not names else None
    if found and names:
        entries = [entry for name in names for entry in _entries_named(name, found)]
    elif found:
        entries = found.entries
    else:
        entries = [Entry(name, name, {}) for name in names or ["*"]]
    job = of_entries(entries, chosen, found)
    whole = not names and not chosen.keys() & {*FILTERS, "in_place"}
    command = _command(names, {**chosen, "seed": job.options.seed} if job.options.seed else chosen)
    return replace(job, command=command, roster=job.roster if whole else None).sharded()


def of_entries(entries: Sequence[Entry], chosen: Chosen, found: Config | None) -> Job:
    if found and not entries:
        raise UsageError(
            f'{found.path}: [tool.weightcheck] has no targets. For all built-ins: targets = ["*"]'
        )
    settings = found.settings if found else {}
    options = Options.of({**settings, **chosen})
    chosen = {**chosen, "seed": options.seed}  # a random one is drawn once
    tasks: dict[str, list[Task]] = {}
    absent: list[Target] = []
    for entry in entries:
        declared = layered(settings, entry.settings)
        if not _passes(declared, chosen):
            continue
        own = _tasks(entry, layered(declared, chosen), absent)
        if not own and not (found and chosen.keys() & {*FILTERS, "in_place"}):
            raise _nothing_left([entry])
        if found and ":" in entry.target and entry.name in tasks:
            raise UsageError(f"{found.path} has {entry.name} twice. Give one of them a name.")
        tasks |= own
    if not tasks:
        raise _nothing_left(entries)
    planned = [task for each in tasks.values() for task in each]
    roster = Roster([*(task.target for task in planned), *absent])
    return Job(options, planned, notes=[*_notes(absent)], roster=roster)


def layered(*layers: Chosen) -> dict[str, Any]:
    """Later layers win, and so do their convention keys and domain keys, one by one."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key in ("op", "reference", "inputs") if layer.keys() & {"op", "reference"} else ():
            merged.pop(key, None)  # each says anew what is right
        merged |= layer
    for name in ("set", "domain"):
        merged[name] = {k: v for layer in layers for k, v in layer.get(name, {}).items()}
    return merged


def _entries_named(name: str, found: Config) -> list[Entry]:
    def matches(entry: Entry) -> bool:
        return name == entry.name or absolute(name) == absolute(entry.target)

    return list(filter(matches, found.entries)) or [Entry(name, name, {})]


def _passes(declared: Chosen, chosen: Chosen) -> bool:
    """Whether a target that says what it is gets past --op and --framework."""
    own, asked = (Options(op=x.get("op"), framework=x.get("framework")) for x in (declared, chosen))
    pairs = ((own.op_name, asked.op_name), (own.framework, asked.framework))
    return all(None in pair or pair[0] == pair[1] for pair in pairs)


def _tasks(entry: Entry, settings: Chosen, absent: list[Target]) -> dict[str, list[Task]]:
    """By the name of each target that the entry stands for."""
    options, pattern = Options.of(settings), entry.target
    if ":" in pattern:
        if entry.name in BUILT_IN:
            raise UsageError(f"{entry.name} is the name of a built-in target")
        return {entry.name: of_targets([own_target(entry.name, pattern, options)], options)}
    offered = {} if pattern in BUILT_IN else plugins.offered_targets()
    wanted = built_ins(pattern, options, offered)
    absent += (target for target in wanted if not is_installed(target))
    tasks = {t.name: of_targets([t], options) for t in wanted if t not in absent}
    for name in fnmatch.filter(offered, pattern):
        other = config.offered(name, offered[name])
        if (
            _passes(other.settings, settings)
            and other.settings.get("in_place", False) >= options.in_place
        ):
            tasks |= _tasks(other, layered(other.settings, settings), absent)
    if wanted and not tasks:
        raise not_installed(pattern, wanted[0])
    return tasks


def _nothing_left(entries: Sequence[Entry]) -> UsageError:
    asked = ", ".join(repr(entry.name) for entry in entries)
    return UsageError(f"--op, --framework and --in-place leave no target of {asked}")


def _notes(absent: Sequence[Target]) -> Iterator[str]:
    by_extra = defaultdict(set)
    for target in absent:
        by_extra[extra_for(target)].add(target.name)
    for extra, names in by_extra.items():
        families = ", ".join(sorted({name.partition("/")[0] for name in names}))
        yield (
            f"Left out for lack of a library: {len(names)} of the built-ins in {families}. "
            f"To add them: pip install 'weightcheck[{extra}]'"
        )


def _command(names: Sequence[str], chosen: Chosen) -> str:
    words = ["weightcheck", "audit", *names]
    for key, value in chosen.items():
        flag = f"--{key.replace('_', '-')}"
        if key == "dtypes":
            words += [word for dtype in value for word in ("--dtype", dtype)]
        elif key == "set":
            words += [word for pair in value.items() for word in (flag, "{}={}".format(*pair))]
        elif key == "domain":
            words += claims.flags(value, ())
        elif key == "shapes":
            words += claims.flags({}, value)
        elif key == "op":
            words += [flag, plugins.source_of(plugins.operation_for(value)) or value.name]
        elif key in ("reference", "inputs"):
            words += [flag, value if isinstance(value, str) else getattr(value, "__name__", "…")]
        elif key not in UNSPOKEN and value is not False:
            words += [flag] if value is True else [flag, str(value)]
    return shlex.join(words)
