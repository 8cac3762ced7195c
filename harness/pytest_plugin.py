"""The pytest plugin. Every pytest run imports it, so the rest waits until there is an audit."""

from __future__ import annotations

from pathlib import Path

import pytest

from weightcheck.gate.testing import AuditTest

NEWS = "weightcheck"  # the name of a test's property that holds a line for the summary


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("weightcheck")
    group.addoption(
        "--weightcheck",
        action="store_true",
        help="audit the targets of [tool.weightcheck], even where paths are given",
    )
    group.addoption(
        "--weightcheck-update-baseline",
        action="store_true",
        help="accept the findings and the accuracy of the audits that run",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "weightcheck: an audit of one target in one dtype")
    asked = config.getoption("--weightcheck")
    if not asked and config.args_source != pytest.Config.ArgsSource.TESTPATHS:
        return
    path = config.rootpath / "pyproject.toml"
    given = [
        (config.invocation_params.dir / arg.partition("::")[0]).resolve() for arg in config.args
    ]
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


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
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
    """Whether the file has the table, or is broken and names us."""
    try:
        if b"weight" not in path.read_bytes().lower():
            return False
    except OSError:
        return False
    from weightcheck.errors import UsageError
    from weightcheck.gate import config

    try:
        return config.table_of(path) is not None
    except UsageError:
        return True
