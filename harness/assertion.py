"""`weightcheck.assert_accurate`."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from weightcheck.errors import UsageError, one_of
from weightcheck.impls.adapters import adapter_for
from weightcheck.impls.interface import FRAMEWORKS
from weightcheck.options import declare
from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.properties.case import Setting
from weightcheck.properties.operation import Formula
from weightcheck.properties.outcomes import Violation, within
from weightcheck.properties.registry import OPERATIONS
from weightcheck.wording import call_text, mismatch_data, mismatch_lines


def assert_accurate(
    result: Any,
    op: str,
    *arguments: Any,
    convention: str = "textbook",
    set: Mapping[str, Any] | None = None,
) -> None:
    """Assert that result = op(*arguments), with each element within its derived error budget.

    Arrays may be of any framework. Raises AssertionError if the result is wrong, or if
    none of it can be judged, and UsageError if the arguments are not those of the operation.
    """
    __tracebackhide__ = True  # pytest shows the caller's line instead
    operation = OPERATIONS[one_of("operation", op, OPERATIONS)]
    if not isinstance(operation, Formula):
        raise UsageError(f"one result of {op} cannot be judged; use weightcheck.audit")
    if len(arguments) != operation.signature.count(",") + 1:
        raise UsageError(f"{op} is {operation.signature}, but got {len(arguments)} arguments")
    count = len(operation.inputs)
    inputs = [_read(x, name) for x, name in zip(arguments, operation.inputs, strict=False)]
    first, format = inputs[0], FORMATS[inputs[0].dtype.name]
    setting = Setting(FRAMEWORKS["numpy"], format, declare(convention, op, set or {}))
    try:
        case = operation.parse([*inputs, *arguments[count:]], setting)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{op}: {error}") from None

    try:
        observed = _read(result, "the result")
    except UsageError as error:
        raise AssertionError(f"{op}: {error}") from None
    if (observed.shape, observed.dtype) != (first.shape, first.dtype):
        got, wanted = (f"{x.dtype.name} of shape {x.shape}" for x in (observed, first))
        raise AssertionError(f"{op}: the result is {got}, not {wanted}")
    if first.size == 0:
        return

    (expected,) = operation.expect(case, setting, "value", "stepwise", exact=False)
    call = operation.call(case, setting, "value")
    try:
        within(call, "the result", observed, expected, "")
    except Violation as violation:
        assert violation.mismatch
        with np.errstate(all="ignore"):
            lines = mismatch_lines(mismatch_data(violation.mismatch, format))
        details = "".join(f"\n  {k:9} {text}" for k, text in [("input", call_text(call)), *lines])
        raise AssertionError(f"{op} in {format.name}: {violation.message}{details}") from None
    if np.isinf(expected.budget).all():
        raise AssertionError(f"{op}: nothing was checked, as the exact result is nowhere finite")


def _read(array: Any, name: str) -> Array:
    if isinstance(array, np.generic):
        array = np.asarray(array)
    for framework in FRAMEWORKS:
        if framework in sys.modules and isinstance(
            array, (adapter := adapter_for(framework)).ARRAY
        ):
            if (dtype := adapter.describe(array)[0]) not in FORMATS:
                raise UsageError(f"{name} is {dtype}, not one of {', '.join(FORMATS)}")
            return adapter.read(array)
    raise UsageError(f"{name} is not an array: its type is {type(array).__name__}")
