"""Reruns the failing cases stored in a report against today's code."""

import shlex
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from weightcheck.errors import UsageError, one_of
from weightcheck.gate.shards import declaration_in
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.interface import Target
from weightcheck.planning import claims
from weightcheck.planning.options import Options
from weightcheck.planning.plugins import framework_for, operation_for
from weightcheck.planning.tasks import Task, task_for
from weightcheck.properties.case import Case
from weightcheck.properties.operation import Operation, Property
from weightcheck.properties.registry import OPERATIONS
from weightcheck.report.records import JUDGED, REGRESSIONS, Finding
from weightcheck.report.report import Report
from weightcheck.report.storage import case_from_data, read_report, refusing_damage
from weightcheck.running.outcome import Outcome, unchecked
from weightcheck.running.runner import Progress, Runner


def replay(path: Path, timeout: float | None, strict: bool, progress: Progress) -> Report:
    old = read_report(path)
    tasks: dict[tuple[str, str], Task] = {}
    stored = defaultdict(list)
    notes = []
    with refusing_damage(path):
        options = Options(
            device=old.device, profile=old.profile, seed=old.seed, timeout=old.timeout
        )
        declarations = {declaration["name"]: declaration for declaration in old.targets}
        for finding in old.findings:
            key = (finding.target, finding.dtype)
            declaration = declaration_in(finding.dtype, declarations[finding.target])
            if obstacle := _obstacle(finding, declaration):
                notes.append(f"{finding.target} in {finding.dtype} was not replayed: {obstacle}")
            else:
                tasks[key] = _task(declaration, finding.dtype, options)
                stored[key].append(_failure(tasks[key], finding))

    timeout = old.timeout if timeout is None else timeout
    runner = Runner(replace(options, timeout=timeout, strict=strict or old.strict), progress)

    def rerun(task: Task) -> Outcome:
        if task.target.source is None:
            return unchecked(task, "it was audited as a Python object, which cannot be imported")
        failures = stored[task.target.name, task.setting.format.name]
        try:
            return runner.examine(task, lambda examination: examination.replay(failures))
        except UsageError as error:
            return unchecked(task, str(error))

    report = runner.each(rerun, [replace(task, timeout=timeout) for task in tasks.values()])
    report.command = shlex.join(["weightcheck", "replay", str(path)])
    report.notes = list(dict.fromkeys(notes))
    report.complete = not notes and all(s.status in JUDGED for s in report.summaries)
    return report


def _obstacle(finding: Finding, declaration: dict[str, Any]) -> str:
    if finding.property in REGRESSIONS:
        return f"its {finding.property} finding stores no case, and needs the baseline"
    if declaration.keys() & {"op_source", "reference"}:
        try:
            if (op := _operation(declaration)) is None:
                return "its operation was a Python object, which cannot be imported"
            operation_for(op)
        except UsageError as error:
            return str(error)
    return ""


def _operation(declaration: dict[str, Any]) -> Operation | str | None:
    if "reference" in declaration:
        reference, inputs = (
            _source(declaration.get(key), declaration.get(f"absolute_{key}"))
            for key in ("reference", "inputs")
        )
        return Options(reference=reference, inputs=inputs).traced.op
    if "op_source" not in declaration:
        return OPERATIONS[one_of("operation", declaration["op"], OPERATIONS)]
    return _source(declaration["op_source"], declaration["absolute_op_source"])


def _task(declaration: dict[str, Any], dtype: str, options: Options) -> Task:
    name, convention = declaration["name"], declaration["convention"]
    options = replace(
        options,
        op=_operation(declaration),
        dtypes=[dtype],
        order=declaration["order"],
        keys=declaration["keys"],
        call=declaration.get("call"),
        domain=claims.parse_domain(declaration.get("domain", {})),
        shapes=claims.parse_shapes(declaration.get("shapes", [])),
        jobs=1,
    )
    if name in BUILT_IN:
        target = replace(BUILT_IN[name], convention=convention)
    else:
        framework = framework_for(declaration["framework"]).name
        source = _source(declaration["source"], declaration["absolute_source"])
        target = Target(
            name, declaration["op"], framework, source, convention, declaration["in_place"]
        )
    return task_for(target, dtype, options)


def _source(typed: str | None, absolute: str | None) -> str | None:
    """The path as typed comes first, so that a report can be replayed in another checkout."""
    if typed is None or absolute is None:
        return None
    here, there = (Path(source.rpartition(":")[0]).is_file() for source in (typed, absolute))
    return absolute if there and not here else typed


def _failure(task: Task, finding: Finding) -> tuple[Property, Case]:
    properties = {prop.name: prop for prop in task.operation.properties}
    prop = properties[one_of("property", finding.property, properties)]
    case = case_from_data(finding.case)
    with np.errstate(all="ignore"):
        return prop, task.operation.validated(case, task.setting, valid=prop.shrinks)
