"""The JSON form of reports and of the cases stored in them."""

import base64
import json
import os
import zlib
from dataclasses import MISSING, asdict, fields
from math import isfinite, prod
from pathlib import Path
from typing import Any, get_args

import numpy as np

from weightcheck.errors import UsageError, one_of
from weightcheck.impls.interface import Layout
from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.properties.case import Case
from weightcheck.records import FORMAT, Finding, Report, Result, Summary

PLAIN_UP_TO = 256  # elements; larger arrays are compressed
MAX_ELEMENTS = 2**24


def pack(array: Array) -> str:
    return base64.b64encode(zlib.compress(array.tobytes())).decode()


def case_to_data(case: Case) -> dict[str, Any]:
    def stored(array: Array) -> dict[str, Any]:
        head = {"dtype": array.dtype.name, "shape": list(array.shape)}
        if array.size > PLAIN_UP_TO:
            return head | {"zlib": pack(array)}
        return head | {"values": array.astype(float).ravel().tolist()}

    return {
        "arrays": [{"name": name, **stored(array)} for name, array in case.arrays.items()],
        "parameters": dict(case.parameters),
        "layouts": dict(case.layouts),
    }


def case_from_data(data: dict[str, Any]) -> Case:
    def restored(stored: dict[str, Any]) -> Array:
        dtype, shape = FORMATS[one_of("dtype", stored["dtype"], FORMATS)].dtype, stored["shape"]
        if not 0 <= prod(shape) <= MAX_ELEMENTS:
            raise ValueError(f"shape {shape} is not that of a case")
        if "zlib" not in stored:
            return np.array(list(map(float, stored["values"]))).astype(dtype).reshape(shape)
        limit = prod(shape) * dtype.itemsize + 1
        raw = zlib.decompressobj().decompress(base64.b64decode(stored["zlib"]), limit)
        return np.frombuffer(raw, dtype).reshape(shape).copy()

    for layout in data["layouts"].values():
        one_of("layout", layout, get_args(Layout))
    return Case(
        {stored["name"]: restored(stored) for stored in data["arrays"]},
        {k: float(v) if v in ("inf", "-inf", "nan") else v for k, v in data["parameters"].items()},
        data["layouts"],
    )


def to_json(report: Any) -> str:
    """Of an audit's report or a model's."""
    data = {"format": FORMAT, "verdict": report.verdict, **asdict(report)}
    return json.dumps(strict_data(data), indent=1, allow_nan=False) + "\n"


def strict_data(data: Any) -> Any:
    """JSON has no infinity or NaN, so they become "inf", "-inf" and "nan"."""
    if isinstance(data, dict):
        return {key: strict_data(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(strict_data, data))
    return str(data) if isinstance(data, float) and not isfinite(data) else data


def read_report(path: Path) -> Report:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise UsageError(f"{path} is not a weightcheck report: it has no format number")
    if data.get("kind") == "model":
        raise UsageError(f"{path} is the report of a model, which stores no cases")
    if data["format"] != FORMAT:
        raise UsageError(f"{path} has format {data['format']}, and this release reads {FORMAT}")
    try:
        for key, record in (("summaries", Summary), ("results", Result), ("findings", Finding)):
            data[key] = [_record(record, entry) for entry in data[key]]
        report: Report = _record(Report, data)
    except (KeyError, TypeError) as error:
        raise damaged(path, error) from None
    return report


def _record(record: Any, entry: dict[str, Any]) -> Any:
    """A field with a default may be absent, as it is from the files of earlier releases."""
    required = {f.name for f in fields(record) if f.default is f.default_factory is MISSING}
    return record(
        **{f.name: entry[f.name] for f in fields(record) if f.name in {*entry, *required}}
    )


def damaged(path: Path, error: Exception) -> UsageError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else error
    return UsageError(f"{path} is damaged: {cause}")


def prepare_output(path: Path) -> None:
    """Fail now rather than after the run."""
    if path.suffix == ".py":
        raise UsageError(f"will not write a report to {path}, which is named like Python source")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: permission denied")


def write(path: Path, text: str) -> None:
    """All or nothing, so that an earlier file survives a failure."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device
            path.write_text(text, "utf-8")
            return
        final = path.resolve()
        draft = final.with_name(f".{final.name}.{os.getpid()}")
        try:
            draft.write_text(text, "utf-8")
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
