"""Checks that every family of operations has a use for."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from weightcheck.impls.interface import Call, Reply, Returned
from weightcheck.oracles.formats import Array
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, NotJudged, Violation
from weightcheck.properties.trial import Trial

# Checks that need further calls or oracle values stop at this many elements.
MODEST = 2**14


def runs(trial: Trial) -> Judged:
    trial.reply()
    return Judged()


def check_form(
    trial: Trial,
    call: Call,
    name: str,
    got: Returned,
    shape: tuple[int, ...],
    source: str,
    dtypes: Sequence[str] = (),
    device: str | None = None,
) -> None:
    """An array of the right shape, dtype and device. `source` names it in the standalone script."""
    dtypes, device = dtypes or [trial.setting.format.name], device or trial.setting.device
    if got.kind != "array":
        message = f"{name} is not an array of the framework: its type is {got.kind}"
        raise Violation("type", message, call, f"assert isinstance({source}, ARRAY)")
    if got.shape != shape:
        message = f"{name} has shape {got.shape}, not {shape}"
        raise Violation("shape", message, call, f"assert tuple({source}.shape) == {shape}")
    if got.dtype not in dtypes or got.device != device:
        assertion = f"assert describe({source}) in {[(dtype, device) for dtype in dtypes]}"
        if got.dtype not in dtypes:
            message = f"{name} is {got.dtype}, not {' or '.join(dtypes)}"
            raise Violation("dtype", message, call, assertion)
        raise Violation("device", f"{name} is on {got.device}, not {device}", call, assertion)


def survives(trial: Trial, what: str) -> Reply | None:
    """The reply, or None if the target raised, as it may."""
    answer = trial.answer()
    if isinstance(answer, Reply):
        return answer
    if answer.kind != "raised":
        message = f"given {what}, the call {answer.detail}"
        raise Violation(answer.kind, message, trial.call(), may_raise=True)
    return None


def refuses(name: str, what: str, cases: Callable[[Setting], Iterable[Case]]) -> Property:
    def check(trial: Trial) -> Judged:
        if survives(trial, what):
            assertion = 'raise AssertionError("the call was accepted")'
            message = f"{what} is accepted without an error"
            raise Violation("accepted", message, trial.call(), assertion, may_raise=True)
        return Judged()

    meaning = f"{what} raises"
    return Property(name, meaning, check, "warning", cases=cases, needs=("runs",), shrinks=False)


# Given the name of the argument that holds a NaN: the array that should show it, if there is one,
# and that array's name in the standalone script.
Showing = Callable[[Trial, Reply, str], tuple[Array | None, str]]


def nan_kept(cases: Callable[[Setting], Iterable[Case]], showing: Showing) -> Property:
    """Each case has a NaN in one argument."""

    def check(trial: Trial) -> Judged:
        arguments = {**trial.case.arrays, **trial.case.parameters}
        name = next(name for name, value in arguments.items() if _holds_nan(value))
        if reply := survives(trial, f"a NaN in {name}"):
            values, source = showing(trial, reply, name)
            if values is None:
                raise NotJudged
            if not np.isnan(values).any():
                message = f"a NaN in {name} becomes a number"
                assertion = f"assert np.isnan({source}).any()"
                raise Violation("swallowed", message, trial.call(), assertion, may_raise=True)
        return Judged()

    meaning = "a NaN in an input or a bound raises, or reaches the result"
    needs = ("runs", "signature", "accuracy")
    return Property("nan_kept", meaning, check, "warning", cases=cases, needs=needs, shrinks=False)


def with_nan(case: Case, name: str) -> Case:
    """In the first element of an array, in a number, or in the last entry of a list."""
    if name in case.arrays:
        spoiled = case.arrays[name].copy()
        spoiled.flat[0] = np.nan
        return case.with_arrays(**{name: spoiled})
    value = case.parameters[name]
    return case.with_parameters(**{name: [*value[:-1], np.nan] if type(value) is list else np.nan})


def _holds_nan(value: object) -> bool:
    if isinstance(value, list | dict):
        return any(map(_holds_nan, value.values() if isinstance(value, dict) else value))
    return bool(np.any(value != value))
