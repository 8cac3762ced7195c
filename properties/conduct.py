"""How a function must behave around its answer: memory, state, and arguments it should refuse."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from weightcheck.impls.interface import Mode, Reply
from weightcheck.oracles.expected import Expected
from weightcheck.properties.accuracy import has_signature, matches_oracle, runs
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import (
    Judged,
    NotJudged,
    Unsupported,
    Violation,
    prefixed,
    within,
)
from weightcheck.properties.trial import DURING, Trial

# Checks that need further calls or oracle values stop at this many elements.
MODEST = 2**14

# What it means when each further result of a repeated call differs from the first.
UNREPEATABLE = {
    "overwritten": "a later call overwrote an earlier result",
    "unsteady": "the same call gave another result",
    "stale": "an array that was given new values gave another result than a new array",
    "poisoned": "other values past the inputs' ends and in free memory gave another result",
}


def plain_modes(setting: Setting) -> list[Mode]:
    return ["value", "reverse"] if setting.uses("reverse") else ["value"]


def modes_that_are_right(trial: Trial) -> list[Mode]:
    """The plain modes that pass on this case, so that a failure on a variant of it is news."""
    trial.presume(partial(matches_oracle, mode="value"))
    modes = plain_modes(trial.setting)
    return [mode for mode in modes if trial.holds(partial(matches_oracle, mode=mode))]


def leaves_inputs_alone(trial: Trial) -> Judged:
    trial.presume(runs)
    for mode in plain_modes(trial.setting):
        with suppress(Unsupported):
            if isinstance(trial.answer(mode), Reply):
                wrote_nothing(trial, mode, views=False)
    return Judged()


def wrote_nothing(trial: Trial, mode: Mode, views: bool) -> None:
    call, reply = trial.call(mode, views), trial.reply(mode, views)
    for name in reply.changed:
        assertion = f"assert read(placed[{name!r}]).tobytes() == {name}.tobytes()"
        raise Violation("wrote", f"the call{DURING[mode]} changed {name}", call, assertion)
    for name in reply.overrun:
        assertion = f"assert (read(memory[{name!r}])[gaps_{name}] == filler).all()"
        raise Violation("wrote", f"the call wrote outside the view {name}", call, assertion)


def repeats(trial: Trial) -> Judged:
    trial.presume(has_signature)
    return is_repeatable(trial)


def is_repeatable(trial: Trial) -> Judged:
    call = trial.call("repeat")
    first, *others = (result.values for result in trial.reply("repeat").results)
    if first is None:
        raise NotJudged
    for position, (other, kind) in enumerate(zip(others, UNREPEATABLE, strict=False), 1):
        if other is not None and np.array_equal(first, other, equal_nan=True):
            continue
        message, name = UNREPEATABLE[kind], f"results[{position}]"
        # Atomics add in another order each time, and another address may pick another code path.
        may_vary = kind == "poisoned" or (trial.setting.executed == "gpu" and kind != "overwritten")
        if not may_vary or other is None or other.shape != first.shape:
            assertion = f"assert np.array_equal(results[0], {name}, equal_nan=True)"
            raise Violation(kind, message, call, assertion)
        (right, *_) = trial.expected()
        if right.value.shape != first.shape:
            raise NotJudged
        gap = other.astype(right.value.dtype) - first.astype(right.value.dtype)
        allowed = Expected(np.zeros_like(gap), 2 * right.budget)
        source = f"{name}.astype(float) - results[0].astype(float)"
        within(call, f"{message}, and the difference", gap, allowed, source)
    return Judged(bool(first.any()))


def handles_views(
    trial: Trial,
    right_modes: Callable[[Trial], list[Mode]] = modes_that_are_right,
    matches: Callable[..., Judged] = matches_oracle,
) -> Judged:
    if not trial.case.layouts:
        raise NotJudged
    judged = Judged(informative=False)
    for mode in right_modes(trial):
        if any(x.layout != "contiguous" for x in trial.call(mode, views=True).operands):
            with prefixed("on a view"):
                judged |= matches(trial, mode, views=True)
            if not trial.reply(mode).changed:
                wrote_nothing(trial, mode, views=True)
    return judged


def equals_twin(trial: Trial) -> Judged:
    (right,) = trial.expected()
    twin = np.where(np.isinf(right.budget), 0, trial.result(twin=True).astype(right.value.dtype))
    gap = trial.result().astype(twin.dtype) - twin
    judged = within(
        trial.call(),
        "the difference from the out-of-place result",
        gap,
        Expected(np.zeros_like(gap), 2 * right.budget),
        "wide(results[0]) - wide(twin(put(x, device), *parameters))",
    )
    return replace(judged, informative=bool((np.abs(twin) > 2 * right.budget).any()))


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


def survives_empty(trial: Trial) -> Judged:
    if survives(trial, "an empty array") and (violation := trial.violation(has_signature)):
        raise replace(violation, may_raise=True)
    return Judged()


CONDUCT = (
    Property("inputs_unchanged", "no input is written to, also not backward", leaves_inputs_alone),
    Property(
        "repeatable",
        "a call repeats, also amid poisoned memory, and spares earlier results",
        repeats,
        every=3,
    ),
    Property(
        "views",
        "transposed, strided and offset views are handled as well",
        handles_views,
        applies=lambda setting: setting.framework.mutable,
    ),
    Property(
        "in_place",
        "the in-place form agrees with the other",
        equals_twin,
        applies=lambda setting: setting.has_twin,
        follows=("accuracy",),
    ),
)
