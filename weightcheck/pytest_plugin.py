"""The pytest plugin's entry. Every pytest loads it, so it needs nothing that an old one lacks."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest

OLDEST = (7, 0)  # the first with paths in its hooks


def pytest_addoption(parser: "pytest.Parser", pluginmanager: "pytest.PytestPluginManager") -> None:
    import pytest

    if getattr(pytest, "version_tuple", (0,)) < OLDEST:
        return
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
    from weightcheck.gate import hooks

    pluginmanager.register(hooks)
