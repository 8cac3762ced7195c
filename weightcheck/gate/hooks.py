"""The hooks by which pytest finds audits. Whatever runs one is imported only once there is one."""

import re
from pathlib import Path

import pytest

from weightcheck.gate.testing import NEWS, AuditTest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "weightcheck: an audit of one target in one dtype")
    asked, folder = config.getoption("--weightcheck"), config.invocation_params.dir
    whole_project = folder == config.rootpath and not config.getoption("file_or_dir", None)
    if not (asked or whole_project):
        return
    path = config.rootpath / "pyproject.toml"
    given = [(folder / arg.partition("::")[0]).resolve() for arg in config.args]
    if _may_configure(path):
        if not any(path.resolve().is_relative_to(other) for other in given):
            config.args = [*config.args, str(path)]
    elif asked:
        raise pytest.UsageError(f"--weightcheck needs [tool.weightcheck] in {path}")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.name != "pyproject.toml" or not _may_configure(file_path):
        return None
    # Not that of a sample project among the tests' data.
    if file_path.parent != parent.config.rootpath and not parent.session.isinitpath(file_path):
        return None
    from weightcheck.gate.items import ConfiguredAudits

    return ConfiguredAudits.from_parent(parent, path=file_path)


def pytest_pycollect_makeitem(
    collector: pytest.Module | pytest.Class, name: str, obj: object
) -> list[pytest.Item] | None:
    if type(obj) is not AuditTest:
        return None
    from weightcheck.gate.items import items_of

    return items_of(collector, name, obj)


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    lines = [
        str(line)
        for outcome in ("passed", "xfailed", "skipped")
        for report in terminalreporter.getreports(outcome)
        for name, line in getattr(report, "user_properties", ())
        if name == NEWS
    ]
    if lines:
        terminalreporter.section("weightcheck")
        for line in sorted(lines):
            terminalreporter.line(line)


def _may_configure(path: Path) -> bool:
    """Whether the file has the table, or is broken and has a heading that was meant to be it."""
    try:
        if not re.search(rb"weight[-_ ]?che", path.read_bytes().replace(b"\0", b""), re.I):
            return False
    except OSError:
        return False
    from weightcheck.errors import UsageError
    from weightcheck.gate import config

    try:
        return config.table_of(path) is not None
    except UsageError:
        return bool(re.search(rb"(?im)^\W*\[+[\w.]*weight[-_ ]?che", path.read_bytes()))
