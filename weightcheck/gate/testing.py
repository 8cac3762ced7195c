"""`weightcheck.as_test`. A test file pays nothing for it until the tests are collected."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from weightcheck.properties.operation import Operation

NEWS = "weightcheck"  # the name of a test's property that holds a line for the summary


@dataclass(frozen=True)
class AuditTest:
    target: Callable[..., Any] | str
    options: Mapping[str, Any]


def as_test(
    target: Callable[..., Any] | str,
    op: "str | Operation | None" = None,
    framework: str | None = None,
    **options: Any,
) -> AuditTest:
    """Assigned to a name such as `test_renorm`, this gives pytest one test for each dtype.

    The keywords are the keys of [tool.weightcheck], whose values they replace.
    """
    return AuditTest(target, {"op": op, "framework": framework, **options})
