"""`weightcheck.assert_accurate`."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from weightcheck import own_data
from weightcheck.errors import AccuracyWarning, InternalError, UsageError
from weightcheck.impls.interface import FRAMEWORKS
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import MUCH, Disagreement, Expected
from weightcheck.oracles.formats import Array, Format
from weightcheck.planning.options import declare
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.confirmation import OWN_DATA, confirmed
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.operation import Operation
from weightcheck.properties.outcomes import Mismatch, Violation, within
from weightcheck.report.wording import call_text, mismatch_data, mismatch_lines


def assert_accurate(
    result: Any,
    op: str | Operation | Callable[..., Any],
    *arguments: Any,
    convention: str = "textbook",
    set: Mapping[str, Any] | None = None,
    cotangent: Any = None,
    gradients: Sequence[Any] | Mapping[str, Any] | None = None,
    **keywords: Any,
) -> None:
    """Assert that result = op(*arguments, **keywords), each element within its error budget.

    `op` is an operation, or a reference: plain torch or NumPy code. Arrays may be of any framework.
    With a `cotangent`, `gradients` are judged too: one for each array in order, or by name. None
    skips one. Raises AssertionError if anything is wrong, or if none of it can be judged, and
    UsageError if the arguments are not those of the operation.
    Issues AccuracyWarning if the result passes only by a loose bound, or much was not judged.
    """
    __tracebackhide__ = True  # pytest shows the caller's line instead
    read = own_data.of_a_reference if callable(op) else own_data.of_an_operation
    operation, given, format = read(op, arguments, keywords)
    op = operation.name
    setting = Setting(FRAMEWORKS["numpy"], format, declare(convention, operation, set or {}))
    try:
        case = own_data.with_cotangent(
            operation, operation.parse(given, setting), setting, cotangent
        )
        claimed = own_data.claimed_gradients(operation, case, gradients, cotangent is not None)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{op}: {error}") from None

    try:
        observed = {"value": own_data.checked_results(operation, result, case, setting)}
        if claimed:
            observed["reverse"] = own_data.checked_gradients(operation, case, setting, claimed)
    except (TypeError, UsageError) as error:
        raise AssertionError(f"{op}: {error}") from None
    output = next(iter(observed["value"].values()))
    if case.first.size == 0:
        return
    if output is not None and operation.clears(case, setting, output):
        del observed["value"]

    try:
        doubts = [
            doubt
            for what, arrays in observed.items()
            for doubt in _judge(operation, case, setting, cast(Quantity, what), arrays)
        ]
    except Disagreement as error:
        raise InternalError(f"weightcheck itself failed: {error}") from None
    for doubt in doubts:
        warnings.warn(f"{op} in {format.name}: {doubt}", AccuracyWarning, stacklevel=2)


def _judge(
    operation: TensorOperation,
    case: Case,
    setting: Setting,
    what: Quantity,
    observed: Mapping[str, Array | None],
) -> Iterator[str]:
    """Raises AssertionError, or yields what makes the pass a weak one."""
    __tracebackhide__ = True
    op, format = operation.name, setting.format
    call = operation.call(case, setting, "value" if what == "value" else "reverse")

    def violations(expected: Sequence[Expected]) -> Iterator[Violation]:
        for (name, array), right in zip(observed.items(), expected, strict=False):
            try:
                if array is not None:
                    within(call, name, array, right, "")
            except Violation as violation:
                yield violation.with_traceback(None)

    # Most results meet the tighter budget, and need no other.
    expected = operation.answer(case, setting, what, "blocked")[what]
    if drifting := next(violations(expected), None):
        assert drifting.mismatch
        far = f"{drifting.mismatch.name} is within the bound for sums in any order, but far less "
        far += f"accurate than blocked sums would make it{_evidence(drifting.mismatch, format)}"
        del expected, drifting
        expected = operation.answer(case, setting, what, "capped")[what]
        if wrong := list(violations(expected)):
            raise AssertionError(f"{op} in {format.name}: {_described(wrong, format)}")
        yield far
    count = len(operation.outputs) if what == "value" else None  # statistics may be left open
    for (name, array), right in zip(list(observed.items())[:count], expected, strict=False):
        if array is not None and np.isinf(right.budget).all():
            raise AssertionError(
                f"{op}: nothing was checked of {name}, as its exact value, or its error bound, "
                "is nowhere finite"
            )
        if array is not None and (share := right.vague.mean()) > MUCH:
            yield (
                f"{share:.0%} of {name} could not be judged: there the exact result or its error "
                "bound is not finite, or the bound is as large as the result"
            )


def _described(wrong: Sequence[Violation], format: Format) -> str:
    first, *others = wrong
    first = confirmed(first, format, OWN_DATA)
    assert first.mismatch
    also = "; ".join(violation.message for violation in others)
    lines = _lines([("input", call_text(first.call))]) + _evidence(first.mismatch, format)
    return first.message + lines + _lines([("also", also)] * bool(others))


def _evidence(mismatch: Mismatch, format: Format) -> str:
    with np.errstate(all="ignore"):
        return _lines(mismatch_lines(mismatch_data(mismatch, format)))


def _lines(lines: Sequence[tuple[str, str]]) -> str:
    return "".join(f"\n  {key:9} {text}" for key, text in lines)
