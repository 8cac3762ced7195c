"""How a function must behave around its answer: memory, state and views."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from operator import or_

import numpy as np

from weightcheck.impls.interface import Mode, Reply
from weightcheck.oracles.expected import Expected
from weightcheck.properties.checks.accuracy import formula_of, has_signature, matches_oracle, seldom
from weightcheck.properties.checks.basic import MODEST, runs
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import (
    Judged,
    NotJudged,
    Unsupported,
    Violation,
    prefixed,
    within,
)
from weightcheck.properties.spec.formula import Formula
from weightcheck.properties.trial import DURING, Trial

LARGE = 2**19  # elements, beyond which a case gets no second call that differs only in its memory

# What it means when each further result of a repeated call differs from the first.
UNREPEATABLE = {
    "overwritten": "a later call overwrote an earlier result",
    "unsteady": "the same call gave another result",
    "stale": "an array that was given new values gave another result than a new array",
    "poisoned": "other values past the inputs' ends and in free memory gave another result",
}


def modes_that_are_right(trial: Trial) -> list[Mode]:
    """The plain modes that pass on this case, so that a failure on a variant of it is news."""
    trial.presume(partial(matches_oracle, mode="value"))
    modes = formula_of(trial).modes(trial.setting)
    return [mode for mode in modes if trial.holds(partial(matches_oracle, mode=mode))]


def leaves_inputs_alone(trial: Trial) -> Judged:
    trial.presume(runs)
    for mode in formula_of(trial).modes(trial.setting):
        with suppress(Unsupported):
            if isinstance(trial.answer(mode), Reply):
                wrote_nothing(trial, mode, views=False)
    return Judged()


def wrote_nothing(trial: Trial, mode: Mode, views: bool) -> None:
    call, reply = trial.call(mode, views), trial.reply(mode, views)
    may_overwrite = trial.setting.convention.overwrites == "cotangent"
    excused = [x.name for x in call.cotangents if may_overwrite]
    for name in (name for name in reply.changed if name not in excused):
        assertion = f"assert read(placed[{name!r}]).tobytes() == {name}.tobytes()"
        raise Violation("wrote", f"the call{DURING[mode]} changed {name}", call, assertion)
    for name in reply.overrun:
        assertion = f"assert (read(memory[{name!r}])[gaps_{name}] == filler).all()"
        raise Violation("wrote", f"the call wrote outside the view {name}", call, assertion)


def repeats(trial: Trial) -> Judged:
    if trial.case.first.size > LARGE:
        raise NotJudged
    trial.presume(has_signature)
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


def handles_views(trial: Trial) -> Judged:
    if not trial.case.layouts or trial.case.first.size > LARGE:
        raise NotJudged
    judged = Judged(informative=False)
    for mode in modes_that_are_right(trial):
        if any(x.layout != "contiguous" for x in trial.call(mode, views=True).operands):
            with prefixed("on a view"):
                judged |= matches_oracle(trial, mode, views=True)
            if not trial.reply(mode).changed:
                wrote_nothing(trial, mode, views=True)
    return judged


def equals_twin(trial: Trial) -> Judged:
    right = trial.expected()[0]
    twin = np.where(np.isinf(right.budget), 0, trial.result(twin=True).astype(right.value.dtype))
    gap = trial.result().astype(twin.dtype) - twin
    judged = within(
        trial.call(),
        "the difference from the out-of-place result",
        gap,
        Expected(np.zeros_like(gap), 2 * right.budget),
        "wide(results[0]) - wide(twin(put(x, device)))",
    )
    return replace(judged, informative=bool((np.abs(twin) > 2 * right.budget).any()))


def slices_are_independent(trial: Trial, gradients: bool = True) -> Judged:
    """A gradient that every slice has a share in is spoiled with them, and is not judged."""
    operation, case, setting = formula_of(trial), trial.case, trial.setting
    geometry = operation.geometry(case, setting.convention)
    if geometry.count < 2 or case.first.size > MODEST:
        raise NotJudged
    modes = [mode for mode in modes_that_are_right(trial) if gradients or mode == "value"]
    name = next(k for k in case.arrays if set(geometry.slices) <= set(geometry.patterns[k].axes))
    rows = geometry.view(name).rows(case.arrays[name]).copy()
    # The ends of the slice, where a neighbour's loop would overrun into it.
    rows[geometry.count // 2, [0, -1]] = np.nan
    poisoned = trial.on(operation.with_rows(case, setting, name, rows))
    with prefixed("with a NaN in another slice"):
        runs(poisoned)
        return reduce(or_, (matches_oracle(poisoned, mode) for mode in reversed(modes)))


def properties(operation: Formula) -> Iterator[Property]:
    meaning = "no input is written to, also not backward"
    may_overwrite = "overwrites" in operation.keys
    yield Property("inputs_unchanged", meaning, leaves_inputs_alone, conventional=may_overwrite)
    meaning = "a call repeats, also amid poisoned memory, and spares earlier results"
    yield Property("repeatable", meaning, repeats, every=seldom(operation))
    meaning = "transposed, strided and offset views are handled as well"
    yield Property(
        "views",
        meaning,
        handles_views,
        applies=lambda s: s.framework.mutable and s.domain.allows("views", "yes"),
    )
    yield Property(
        "in_place",
        "the in-place form agrees with the other",
        equals_twin,
        applies=lambda setting: setting.has_twin,
        follows=("accuracy",),
    )
    if operation.slices:
        meaning = "a NaN in one slice leaves the others right"
        yield Property("independence", meaning, slices_are_independent, every=3)
