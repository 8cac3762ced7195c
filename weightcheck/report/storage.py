"""The JSON form of reports and of the cases stored in them."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from math import isfinite
from operator import index
from pathlib import Path
from typing import Any, get_args

from weightcheck.errors import UsageError, one_of
from weightcheck.impls.interface import Layout
from weightcheck.properties.case import Case
from weightcheck.report import schema
from weightcheck.report.arrays import PLAIN_UP_TO as PLAIN_UP_TO
from weightcheck.report.arrays import pack as pack
from weightcheck.report.arrays import restored, stored
from weightcheck.report.files import prepare_output as prepare_output
from weightcheck.report.files import read_json
from weightcheck.report.files import write as write
from weightcheck.report.records import FORMAT, Finding, Result
from weightcheck.report.report import Report


def case_to_data(case: Case) -> dict[str, Any]:
    sample = [[*dimension, length, list(x)] for dimension, (length, x) in case.sample.items()]
    return {
        "arrays": [{"name": name, **stored(array)} for name, array in case.arrays.items()],
        "parameters": dict(case.parameters),
        "layouts": dict(case.layouts),
    } | {key: x for key, x in {"sample": sample, "configuration": case.configuration}.items() if x}


def case_from_data(data: dict[str, Any]) -> Case:
    for layout in data["layouts"].values():
        one_of("layout", layout, get_args(Layout))
    sample = {(axis, k): (n, tuple(places)) for axis, k, n, places in data.get("sample", ())}
    for length, places in sample.values():
        if not all(type(x) is type(length) is int and 0 <= x < length < 2**40 for x in places):
            raise ValueError("a sampled slice lies outside its array")
    return Case(
        {array["name"]: restored(array) for array in data["arrays"]},
        loose_data(dict(data["parameters"])),
        data["layouts"],
        sample,
        index(data.get("configuration", 0)),
    )


def to_json(report: Any) -> str:
    """Of an audit's report or a model's."""
    data = {"format": FORMAT, "verdict": report.verdict, **asdict(report)}
    data |= {"reasons": report.reasons} if isinstance(report, Report) else {}
    return json.dumps(strict_data(data), indent=1, allow_nan=False) + "\n"


def strict_data(data: Any) -> Any:
    """JSON has no infinity or NaN, so they become "inf", "-inf" and "nan"."""
    if isinstance(data, dict):
        return {key: strict_data(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(strict_data, data))
    return str(data) if isinstance(data, float) and not isfinite(data) else data


def loose_data(data: Any) -> Any:
    """The inverse of `strict_data`, for data whose text is not the target's."""
    if isinstance(data, dict):
        return {key: loose_data(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(loose_data, data))
    return float(data) if data in schema.NOT_FINITE else data


def read_report(path: Path) -> Report:
    data = read_json(path, "report", FORMAT)
    with refusing_damage(path):
        report = schema.parse(Report, data)
        report.summaries = [replace(s, measured=loose_data(s.measured)) for s in report.summaries]
        report.findings = [
            replace(f, mismatch=loose_data(f.mismatch), worst=loose_data(f.worst))
            for f in report.findings
        ]
        report.disagreements = loose_data(report.disagreements)
        names = {declaration["name"] for declaration in report.targets}
        tasks = {(s.target, s.op, s.dtype) for s in report.summaries if s.target in names}
        if len(tasks) < len(report.summaries):
            raise ValueError("a summary is repeated, or its target is not declared")
        records: list[Result | Finding] = [*report.results, *report.findings]
        for record in records:
            if (record.target, record.op, record.dtype) not in tasks:
                raise ValueError(f"{record.target} has no summary in {record.dtype}")
        found = {(f.target, f.dtype) for f in report.findings}
        for s in report.summaries:
            if s.status == "fail" and (s.target, s.dtype) not in found:
                raise ValueError(f"{s.target} fails in {s.dtype}, but its findings are gone")
    return report


@contextmanager
def refusing_damage(name: object, passing: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    """What goes wrong inside, with data of free form, is put down to the file that it came from."""
    try:
        yield
    except passing:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        zlib.error,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UsageError(f"{name} is damaged: {cause}") from None
