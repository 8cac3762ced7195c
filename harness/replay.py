"""Reruns the failing cases stored in a report against today's code."""

import shlex
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from weightcheck.errors import UsageError, one_of
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.interface import FRAMEWORKS, Target
from weightcheck.options import Options
from weightcheck.outcome import Outcome, unchecked
from weightcheck.plan import Unit, setting_for
from weightcheck.properties.case import Case
from weightcheck.properties.operation import Property
from weightcheck.records import JUDGED, REGRESSIONS, Finding, Report
from weightcheck.runner import Progress, Runner
from weightcheck.storage import case_from_data, read_report, refusing_damage


def replay(path: Path, timeout: float | None, strict: bool, progress: Progress) -> Report:
    old = read_report(path)
    units: dict[tuple[str, str], Unit] = {}
    stored = defaultdict(list)
    with refusing_damage(path):
        options = Options(
            device=old.device, profile=old.profile, seed=old.seed, timeout=old.timeout
        )
        declarations = {declaration["name"]: declaration for declaration in old.targets}
        caseless = [finding for finding in old.findings if finding.property in REGRESSIONS]
        for finding in old.findings:
            if finding.property not in REGRESSIONS:
                key = (finding.target, finding.dtype)
                units[key] = _unit(declarations[finding.target], finding.dtype, options)
                stored[key].append(_failure(units[key], finding))

    timeout = old.timeout if timeout is None else timeout
    runner = Runner(replace(options, timeout=timeout, strict=strict or old.strict), progress)

    def rerun(unit: Unit) -> Outcome:
        if unit.target.source is None:
            return unchecked(unit, "it was audited as a Python object, which cannot be imported")
        failures = stored[unit.target.name, unit.setting.format.name]
        try:
            return runner.examine(unit, lambda examination: examination.replay(failures))
        except UsageError as error:
            return unchecked(unit, str(error))

    report = runner.each(rerun, [replace(unit, timeout=timeout) for unit in units.values()])
    report.command = shlex.join(["weightcheck", "replay", str(path)])
    report.notes = [
        f"The {f.property} finding of {f.target} in {f.dtype} stores no case. "
        "Audit it against its baseline again."
        for f in caseless
    ]
    report.complete = not caseless and all(s.status in JUDGED for s in report.summaries)
    return report


def _unit(declaration: dict[str, Any], dtype: str, options: Options) -> Unit:
    name, convention = declaration["name"], declaration["convention"]
    options = replace(
        options,
        op=declaration["op"],
        dtypes=[dtype],
        order=declaration["order"],
        keys=declaration["keys"],
    )
    if name in BUILT_IN:
        target = replace(BUILT_IN[name], convention=convention)
    else:
        framework = one_of("framework", declaration["framework"], FRAMEWORKS)
        source = _source(declaration["source"], declaration["absolute_source"])
        target = Target(
            name, declaration["op"], framework, source, convention, declaration["in_place"]
        )
    return Unit(target, setting_for(target, dtype, options), options.timeout)


def _source(typed: str | None, absolute: str | None) -> str | None:
    """The path as typed comes first, so that a report can be replayed in another checkout."""
    if typed is None or absolute is None:
        return None
    here, there = (Path(source.rpartition(":")[0]).is_file() for source in (typed, absolute))
    return absolute if there and not here else typed


def _failure(unit: Unit, finding: Finding) -> tuple[Property, Case]:
    properties = {prop.name: prop for prop in unit.operation.properties}
    prop = properties[one_of("property", finding.property, properties)]
    case = case_from_data(finding.case)
    with np.errstate(all="ignore"):
        unit.operation.vet(case, unit.setting, valid=prop.shrinks)
    return prop, case
