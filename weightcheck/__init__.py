"""Property-based numerical verification of weight norm and weight constraints."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from weightcheck.moved import Redirect

if TYPE_CHECKING:
    from weightcheck.api import audit
    from weightcheck.assertion import assert_accurate
    from weightcheck.checkpoints.ports.compare import compare_checkpoints
    from weightcheck.defining import operation
    from weightcheck.errors import AccuracyWarning, InternalError, UsageError
    from weightcheck.gate.testing import as_test
    from weightcheck.impls.interface import Framework
    from weightcheck.report.records import Finding, Result
    from weightcheck.report.report import Report

__all__ = [
    "AccuracyWarning",
    "Finding",
    "Framework",
    "InternalError",
    "Report",
    "Result",
    "UsageError",
    "as_test",
    "assert_accurate",
    "audit",
    "compare_checkpoints",
    "operation",
]

# Loaded on first use, so that a worker or a reference implementation pays for none of it.
_HOMES = {
    "audit": "api",
    "as_test": "gate.testing",
    "assert_accurate": "assertion",
    "compare_checkpoints": "checkpoints.ports.compare",
    "operation": "defining",
    "AccuracyWarning": "errors",
    "InternalError": "errors",
    "UsageError": "errors",
    "Framework": "impls.interface",
    "Finding": "report.records",
    "Report": "report.report",
    "Result": "report.records",
}

sys.meta_path.append(Redirect())


def __getattr__(name: str) -> Any:
    if name in ("formulas", "strategies"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
