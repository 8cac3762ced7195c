"""Turns a finished examination into records."""

import re
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from typing import Any

from weightcheck.oracles.conventions import NAMED
from weightcheck.oracles.formats import Format
from weightcheck.planning.tasks import Task
from weightcheck.processes.worker import Loaded
from weightcheck.properties.checks.claims import GIVEN_SHAPES
from weightcheck.properties.numbers import significant
from weightcheck.report.records import Finding, Result, Status, Summary
from weightcheck.report.storage import case_to_data
from weightcheck.report.wording import call_text, mismatch_data, number
from weightcheck.reproduce.scripts import standalone_script
from weightcheck.running.examination import Examination
from weightcheck.running.tally import Tally


def results(task: Task, examination: Examination) -> Iterator[Result]:
    for name, tally in examination.tallies.items():
        yield Result(
            **task.label,
            property=name,
            status=tally.status,
            executed=examination.bench.setting.executed,
            cases=tally.cases,
            informative=tally.informative,
            unsupported=tally.unsupported,
            budget_used=round(tally.budget_used, 3),
            samples=tally.samples,
            detectable_scale_error=_scale_error(examination) if tally.samples else None,
            detail=tally.detail,
            confirmed=tally.confirmed,
        )


def _scale_error(examination: Examination) -> float | None:
    smallest = min(tally.scale_error for tally in examination.tallies.values())
    return significant(smallest, 2) if smallest < 1 else None


def summary(task: Task, examination: Examination) -> Summary:
    tallies = list(examination.tallies.values())
    # A replay has only the properties that once failed, and each of them decides.
    decisive = [tally for tally in tallies if tally.prop.decisive or not tally.needed]
    unchecked = [tally for tally in decisive if tally.status in ("unsupported", "inconclusive")]
    unchecked += [
        t for t in tallies if t.prop.name == GIVEN_SHAPES and (t.unsupported or not t.cases)
    ]
    statuses = {tally.status for tally in tallies}
    status: Status = "warn" if "warn" in statuses else "pass"
    if "fail" in statuses:
        status, unchecked = "fail", []
    elif unchecked:
        status = "unsupported" if unchecked[0].status == "unsupported" else "inconclusive"
    detail = unchecked[0].detail if unchecked else ""
    only_tiny = any(tally.only_tiny for tally in tallies if not tally.prop.order)
    return task.summary(status, detail, measured=examination.measured, only_tiny=only_tiny)


def findings(task: Task, examination: Examination, loaded: Loaded) -> Iterator[Finding]:
    order = list(examination.tallies)
    for tally in sorted(examination.failures, key=lambda tally: order.index(tally.prop.name)):
        assert tally.failure
        name, (case, violation) = tally.prop.name, tally.failure
        mismatch, format, root = violation.mismatch, task.setting.format, tally.follows or tally
        yield Finding(
            id=_id(task, tally),
            **task.label,
            property=name,
            severity=tally.prop.severity,
            message=violation.message,
            elements=case.first.size,
            input=call_text(violation.call),
            mismatch=mismatch_data(mismatch, format) if mismatch else None,
            explained_by=tally.explained_by,
            cause=f"{_advice(tally, loaded)} {_cause(task, tally)}".strip(),
            same_fault_as=_id(task, tally.follows) if tally.follows else None,
            command=task.command(),
            script=standalone_script(
                task,
                loaded,
                name,
                violation,
                [failure.violation for failure in tally.inquiry.worse],
                is_explained=_comes_from_values(root),
                is_tuned=examination.configurations > 1 and not root.under_each_configuration,
            ),
            case=case_to_data(case),
            corner=_corner(tally),
            confirmed=True if mismatch else None,
            found_by=tally.found_by,
            domain=tally.domain.as_data() if tally.domain else None,
            worst=_worst(tally, format),
            trigger="" if tally.explained_by else tally.inquiry.trigger,
            documented=_documented(task, root),
        )


def _comes_from_values(tally: Tally) -> bool:
    return tally.prop.severity == "warning" or tally.inquiry.is_in_the_values


def _documented(task: Task, tally: Tally) -> str:
    facts = f"{task.setting.format.name} {tally.prop.name} {tally.inquiry.trigger} {tally.cause}"
    known, worst = task.target.documented, tally.inquiry.worse[-1:]
    is_small = known and all((x.damage or 0) <= known.most for x in worst)
    return known.note if known and is_small and re.search(known.sign, facts) else ""


def _worst(tally: Tally, format: Format) -> dict[str, Any] | None:
    for worst in tally.inquiry.worse[-1:]:
        if worst.damage is not None and worst.violation.mismatch:
            return {
                "relative_error": significant(worst.damage, 2),
                "input": call_text(worst.violation.call),
                "mismatch": mismatch_data(worst.violation.mismatch, format),
            }
    return None


def identity(task: Task, prop: str, corner: str = "") -> str:
    """It leaves out the message and the input, which change with wording and seed."""
    words = "\0".join([*task.label.values(), prop, *[corner] * bool(corner)])
    return sha256(words.encode(errors="backslashreplace")).hexdigest()[:12]


def _id(task: Task, tally: Tally) -> str:
    return identity(task, tally.prop.name, _corner(tally))


def _corner(tally: Tally) -> str:
    return ", ".join(sorted(tally.corners))


def _advice(tally: Tally, loaded: Loaded) -> str:
    """Arguments in the wrong places show on any input, and no convention explains them."""
    is_basic = tally.prop.name in ("runs", "signature") or tally.prop.decisive
    return loaded.advice if is_basic and not tally.explained_by else ""


def _cause(task: Task, tally: Tally) -> str:
    sentences = [tally.cause] if tally.cause else []
    if tally.explained_by:
        options = ", or ".join(_as_options(task, keys) for keys in tally.explained_by)
        sentences.append(f"It follows another convention. If that is meant, declare it: {options}.")
    return " ".join(sentences)


def _as_options(task: Task, keys: dict[str, Any]) -> str:
    convention = replace(task.setting.convention, **keys)
    names = [name for name in NAMED if task.named(name) == convention]
    options = " ".join(f"--set {key}={number(value)}" for key, value in keys.items())
    return f"{options} (the {names[0]} convention)" if names else options
