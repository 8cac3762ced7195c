"""`weightcheck.assert_accurate`."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, cast

import numpy as np

from weightcheck import own_data
from weightcheck.errors import AccuracyWarning, InternalError, UsageError
from weightcheck.impls.interface import FRAMEWORKS, Mode
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.deferred import deferred
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import MUCH, Disagreement
from weightcheck.oracles.formats import Array, Format
from weightcheck.oracles.judging import Judgement, judged
from weightcheck.planning.options import declare
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.confirmation import OWN_DATA, confirmed
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.operation import Operation
from weightcheck.properties.outcomes import Violation, within
from weightcheck.report.wording import call_text, mismatch_data, mismatch_lines


class _Wrong(Exception):
    """An element is outside both budgets."""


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
    if case.first.size == 0:
        return

    try:
        doubts = [
            doubt
            for what, arrays in observed.items()
            for doubt in _judge(operation, case, setting, cast(Quantity, what), arrays)
        ]
    except Disagreement as error:
        raise InternalError(f"weightcheck itself failed: {error}") from None
    except _Wrong as wrong:  # without our frames, which pytest would show
        raise AssertionError(str(wrong)) from None
    for doubt in doubts:
        warnings.warn(f"{op} in {format.name}: {doubt}", AccuracyWarning, stacklevel=2)


def _judge(
    operation: TensorOperation,
    case: Case,
    setting: Setting,
    what: Quantity,
    observed: Mapping[str, Array | None],
) -> Iterator[str]:
    """Raises _Wrong or AssertionError, or yields what makes the pass a weak one."""
    __tracebackhide__ = True
    op, format = operation.name, setting.format
    question = operation.question(case, setting)
    # The call is only described, for which no array need be copied.
    arrays = {k: deferred(x.shape, x.dtype, x.__getitem__) for k, x in case.arrays.items()}
    call = operation.call(case.with_arrays(**arrays), setting, cast(Mode, what))

    def judge(model: Model, *if_far_off: Any) -> tuple[dict[str, Judgement], list[Violation]]:
        names, wrong = list(observed), []
        found = judged(question, what, model, list(observed.values()), *if_far_off)
        for number, x in found.items():
            try:
                within(call, names[number], x.observed, x.expected, "")
            except Violation as violation:
                wrong.append(violation.with_traceback(None))
        return {names[number]: x for number, x in found.items()}, wrong

    @cache
    def in_any_order() -> dict[str, Judgement]:
        found, wrong = judge("capped")
        if wrong:
            raise _Wrong(f"{op} in {format.name}: {_described(wrong, found, format)}")
        return found

    # Most results meet the tighter budget, and need no other. One that fails both needs only one.
    found, drifting = judge("blocked", in_any_order)
    if drifting:
        assert drifting[0].mismatch
        far = f"{drifting[0].mismatch.name} is within the bound for sums in any order, "
        far += "but far less accurate than blocked sums would make it"
        far += _evidence(drifting[0], found, format)
        del found, drifting
        found = in_any_order()
        yield far
    count = len(operation.outputs) if what == "value" else None  # statistics may be left open
    for name in (name for name in list(observed)[:count] if name in found):
        if found[name].is_unjudged:
            raise AssertionError(
                f"{op}: nothing was checked of {name}, as its exact value, or its error bound, "
                "is nowhere finite"
            )
        if (share := found[name].vague) > MUCH:
            yield (
                f"{share:.0%} of {name} could not be judged: there the exact result or its error "
                "bound is not finite, or the bound is as large as the result"
            )


def _described(wrong: Sequence[Violation], found: Mapping[str, Judgement], format: Format) -> str:
    first, *others = wrong
    first = confirmed(first, format, OWN_DATA)
    also = "; ".join(violation.message for violation in others)
    lines = _lines([("input", call_text(first.call))]) + _evidence(first, found, format)
    return first.message + lines + _lines([("also", also)] * bool(others))


def _evidence(violation: Violation, found: Mapping[str, Judgement], format: Format) -> str:
    assert violation.mismatch
    with np.errstate(all="ignore"):
        data = mismatch_data(violation.mismatch, format)
    if index := found[violation.mismatch.name].index:  # it holds one element of many
        data = {key: data[key] for key in ("observed", "right", "allowed")} | {"index": list(index)}
    return _lines(mismatch_lines(data))


def _lines(lines: Sequence[tuple[str, str]]) -> str:
    return "".join(f"\n  {key:9} {text}" for key, text in lines)
