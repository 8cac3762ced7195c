"""`weightcheck.assert_accurate`."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from weightcheck.errors import AccuracyWarning, InternalError, UsageError, one_of
from weightcheck.impls.adapters import Adapter, adapter_for
from weightcheck.impls.interface import FRAMEWORKS
from weightcheck.impls.wrappers import flattened
from weightcheck.oracles.expected import MUCH, Disagreement, Expected
from weightcheck.oracles.formats import FORMATS, Array, Format
from weightcheck.planning.options import declare
from weightcheck.planning.plugins import imported_adapters, operation_for
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.confirmation import OWN_DATA, confirmed
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.operation import Operation
from weightcheck.properties.outcomes import Mismatch, Violation, within
from weightcheck.properties.spec.formula import like
from weightcheck.report.wording import call_text, mismatch_data, mismatch_lines


def assert_accurate(
    result: Any,
    op: str | Operation,
    *arguments: Any,
    convention: str = "textbook",
    set: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> None:
    """Assert that result = op(*arguments, **keywords), each element within its error budget.

    Arrays may be of any framework. Raises AssertionError if the result is wrong, or if
    none of it can be judged, and UsageError if the arguments are not those of the operation.
    Issues AccuracyWarning if the result passes only by a loose bound, or much was not judged.
    """
    __tracebackhide__ = True  # pytest shows the caller's line instead
    operation = operation_for(op)
    op = operation.name
    if not isinstance(operation, TensorOperation):
        raise UsageError(f"one result of {op} cannot be judged; use weightcheck.audit")
    given = _arguments(operation, arguments, keywords)
    format = _narrowest(given[operation.first])
    setting = Setting(FRAMEWORKS["numpy"], format, declare(convention, operation, set or {}))
    try:
        case = operation.parse(given, setting)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{op}: {error}") from None

    try:
        observed = _results(operation, _read_all(result, "the result"), case, setting)
    except (TypeError, UsageError) as error:
        raise AssertionError(f"{op}: {error}") from None
    output = next(iter(observed.values()))
    if case.first.size == 0 or (output is not None and operation.clears(case, setting, output)):
        return

    try:
        doubts = list(_judge(operation, case, setting, observed))
    except Disagreement as error:
        raise InternalError(f"weightcheck itself failed: {error}") from None
    for doubt in doubts:
        warnings.warn(f"{op} in {format.name}: {doubt}", AccuracyWarning, stacklevel=2)


def _judge(
    operation: TensorOperation, case: Case, setting: Setting, observed: Mapping[str, Array | None]
) -> Iterator[str]:
    """Raises AssertionError, or yields what makes the pass a weak one."""
    __tracebackhide__ = True
    op, format, call = operation.name, setting.format, operation.call(case, setting, "value")

    def violations(expected: Sequence[Expected]) -> Iterator[Violation]:
        for (name, array), right in zip(observed.items(), expected, strict=False):
            try:
                if array is not None:
                    within(call, name, array, right, "")
            except Violation as violation:
                yield violation.with_traceback(None)

    # Most results meet the tighter budget, and need no other.
    expected = operation.answer(case, setting, "value", "blocked")["value"]
    if drifting := next(violations(expected), None):
        assert drifting.mismatch
        far = f"{drifting.mismatch.name} is within the bound for sums in any order, but far less "
        far += f"accurate than blocked sums would make it{_evidence(drifting.mismatch, format)}"
        del expected, drifting
        expected = operation.answer(case, setting, "value", "capped")["value"]
        if wrong := list(violations(expected)):
            raise AssertionError(f"{op} in {format.name}: {_described(wrong, format)}")
        yield far
    if np.isinf(expected[0].budget).all():
        raise AssertionError(
            f"{op}: nothing was checked, as the exact result, or its error bound, is nowhere finite"
        )
    if (share := expected[0].vague.mean()) > MUCH:
        yield (
            f"{share:.0%} of the result could not be judged: there the exact result or its error "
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


def _arguments(
    operation: TensorOperation, arguments: Sequence[Any], keywords: dict[str, Any]
) -> dict[str, Any]:
    """By name, with NumPy arrays in place of the caller's."""
    positional = operation.positional
    for name in keywords:
        one_of("keyword", name, [*positional, *operation.by_keyword, "convention", "set"])
    given = dict(zip(positional, arguments, strict=False))
    usage = f"{operation.name} is {operation.signature}, but got"
    for name in given.keys() & keywords:
        raise UsageError(f"{usage} {name} twice")
    given |= keywords
    missing = [name for name in positional if name not in given]
    if missing or len(arguments) > len(positional):
        lacking = f", and no {', '.join(missing)}" * bool(missing)
        raise UsageError(f"{usage} {len(arguments) + len(keywords)} arguments{lacking}")

    def read(name: str, value: Any) -> Any:
        if name in operation.options:
            return value
        return _read_all(list(value) if isinstance(value, Iterator) else value, name)

    return {name: read(name, value) for name, value in given.items()}


def _narrowest(first: Any) -> Format:
    arrays = first if isinstance(first, list) else [first]
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays):
        raise UsageError(f"the first argument holds no array: its type is {type(first).__name__}")
    formats = [FORMATS[one_of("dtype", array.dtype.name, FORMATS)] for array in arrays]
    return min(formats, key=lambda format: format.precision)


def _results(
    operation: TensorOperation, result: Any, case: Case, setting: Setting
) -> dict[str, Array | None]:
    """By their words. What was not handed back is None: statistics may all be left out."""
    names, (form, intermediates) = operation.results_of(case), operation.result_form(case)
    parts = [operation.collected(result, case)]
    has_statistics = any(operation.results[name].role == "statistic" for name in names)
    if form and (isinstance(result, list) or not has_statistics):
        if form[-1] is None and isinstance(result, list):  # the last None may be left out too
            form, result = form[:-1], [part for part in result if part is not None]
        parts = flattened(result, form, intermediates)

    def checked(name: str, part: Any) -> Array | None:
        spec = operation.results[name]
        if part is None and spec.role == "intermediate":
            return None
        shape = operation.geometry(case, setting.convention).result_view(name).shape
        return like(part, shape, operation.result_dtypes(name, case, setting), spec.words)

    found = {name: checked(name, part) for name, part in zip(names, parts, strict=False)}
    return {operation.results[name].words: found.get(name) for name in names}


def _read_all(tree: Any, name: str) -> Any:
    """Sequences become lists, and what is no array stays as it is."""
    if isinstance(tree, list | tuple):
        return [_read_all(part, name) for part in tree]
    if isinstance(tree, dict):
        return {key: _read_all(part, name) for key, part in tree.items()}
    return _read(tree, name, ("bool", *FORMATS)) if _adapter_of(tree) else tree


def _read(array: Any, name: str, dtypes: Collection[str] = FORMATS) -> Array:
    if not (adapter := _adapter_of(array)):
        raise UsageError(f"{name} is not an array: its type is {type(array).__name__}")
    dtype, device = adapter.describe(array)
    if device == "meta":
        raise UsageError(f"{name} is on the meta device, so it holds no values")
    if dtype not in dtypes:
        raise UsageError(f"{name} is {dtype}, not one of {', '.join(FORMATS)}")
    with suppress(Exception):  # NumPy can share the memory of most arrays on the CPU
        if (shared := np.asarray(adapter.KIT.frozen(array))).dtype.name == dtype:
            return np.atleast_1d(shared)
    return np.atleast_1d(adapter.read(array))


def _adapter_of(array: Any) -> Adapter | None:
    if isinstance(array, np.generic):
        return adapter_for("numpy")
    adapters = imported_adapters(array)
    return next((adapter for adapter in adapters if isinstance(array, adapter.ARRAY)), None)
