"""The files that a command writes."""

import os
import re
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from weightcheck.errors import UsageError
from weightcheck.report import files

BASELINE = re.compile(rb'"kind"\s*:\s*"baseline"')


class Destinations:
    def __init__(self, paths: Mapping[str, Any], precious: Iterable[Path | None] = ()) -> None:
        """Paths by format. Raises UsageError now if one cannot be written, or must not be."""
        self.paths = {kind: Path(path) for kind, path in paths.items() if path is not None}
        taken = {os.path.realpath(path): "is read by this command" for path in precious if path}
        for kind, path in self.paths.items():
            files.prepare_output(path)
            if path.exists() and not path.is_file():  # a pipe or a device
                continue
            if use := taken.get(os.path.realpath(path)) or _holds_a_baseline(path):
                raise UsageError(f"will not write the {kind} report to {path}, which {use}")
            taken[os.path.realpath(path)] = f"takes the {kind} report"
        self._texts: dict[str, str] = {}

    def render(self, report: Any) -> None:
        """Ahead of `write`, where nothing should be written unless all can be."""
        self._texts = {kind: _render(kind, report) for kind in self.paths}

    def write(self, report: Any) -> None:
        """Every file that can be written is. Then any failure is raised."""
        failures: list[Exception] = []
        for kind, path in self.paths.items():
            try:
                files.write(path, self._texts.get(kind) or _render(kind, report))
            except Exception as failure:
                failures.append(failure)
        if ours := [failure for failure in failures if not isinstance(failure, UsageError)]:
            raise ours[0]
        if failures:
            raise UsageError("; ".join(map(str, failures)))


def _render(kind: str, report: Any) -> str:
    if kind == "json":
        from weightcheck.report.storage import to_json

        return to_json(report)
    if hasattr(report, "sheet"):
        return str(getattr(import_module("weightcheck.render.sheets"), kind)(report.sheet()))
    text: str = import_module(f"weightcheck.render.{kind}").render(report)
    return text


def _holds_a_baseline(path: Path) -> str:
    """Its reasons were written by hand, and no run brings them back."""
    try:
        raw = files.read(path, "baseline")
    except UsageError:
        return ""
    # Not by parsing, which a baseline in the middle of a merge would escape. UTF-16 has zeros.
    return "is a baseline" * bool(BASELINE.search(raw.replace(b"\0", b"")))
