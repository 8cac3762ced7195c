"""What must hold at each step in the life of a weight-normed layer."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from weightcheck.oracles import weight_norm
from weightcheck.oracles.layers import WRAPPED, either, exactly
from weightcheck.oracles.oracle import Expected
from weightcheck.properties.outcomes import Judged, NotJudged, Unsupported, Violation
from weightcheck.properties.stateful.history import Moment, Snapshot, history, is_sound
from weightcheck.properties.stateful.operation import (
    ask,
    has_modules,
    is_right,
    keeps_bits,
    keeps_objects,
    missing,
    peaks_in_range,
)
from weightcheck.properties.trial import Check, Trial

# None where the step says nothing about it.
Invariant = Callable[[Moment], Judged | None]

RUNNING = ("forward", "infer")


def at(actions: Sequence[str] | None, invariant: Invariant) -> Check:
    """The invariant at each step that has one of these actions, or at every step."""

    def check(trial: Trial) -> Judged:
        judged = None
        for moment in history(trial):
            if "unsupported" in moment.record:
                if judged is None and _is_needed(moment, actions):
                    raise Unsupported(moment.record["unsupported"])
            elif (actions is None or moment.action in actions) and (found := invariant(moment)):
                judged = found | (judged or found)
        if judged is None:
            raise NotJudged
        return judged

    return check


def _is_needed(moment: Moment, actions: Sequence[str] | None) -> bool:
    """Every check needs a layer that can be wrapped and run, and the first of its actions."""
    if moment.action == "wrap":
        return not (moment.before and moment.before.stage.dims)
    return moment.action in ("build", *RUNNING, *(actions or ())[:1])


def sound(moment: Moment, answers_for_errors: bool = False) -> tuple[Snapshot, Snapshot] | None:
    """The states around a step, unless another property has to speak first."""
    if answers_for_errors:
        moment.must_run()
    if moment.before and moment.after and is_sound(moment.after):
        return moment.before, moment.after
    return None


@contextmanager
def unless_miscomputed(moment: Moment, number: int | None = None) -> Iterator[None]:
    """A wrong value is no news if a forward pass in place of that step is wrong too."""
    try:
        yield
    except Violation as violation:
        if violation.mismatch:
            case = moment.trial.case
            steps = [*case.parameters["steps"][: (number or moment.number) - 1], ["forward"]]
            moment.trial.on(case.with_parameters(steps=steps)).presume(at(RUNNING, computes))
        raise


def spares(moment: Moment, before: Snapshot, after: Snapshot, keys: Collection[str]) -> None:
    keeps_bits(moment.call, f"{moment.label} changed {{}}", *_pair(before, after), keys)


def _pair(before: Snapshot, after: Snapshot) -> tuple[tuple[Any, Any], tuple[str, str]]:
    return (before.state, after.state), (before.source, after.source)


def runs(moment: Moment) -> Judged | None:
    moment.must_run()
    return Judged() if moment.action in ("train", *RUNNING) else None


def is_stored_as_declared(moment: Moment) -> Judged | None:
    if moment.after is None:
        return None
    moment.after.check_form(moment.call, f"after {moment.label}")
    return Judged() if moment.after.stage.dims else None


def computes(moment: Moment) -> Judged | None:
    if not (moment.before and moment.after):
        return None
    layer = moment.before
    judged = moment.output_is(f"in {moment.label}, the output", layer, layer.weights())
    return judged if layer.stage.dims else replace(judged, informative=False)


def changes_nothing(moment: Moment) -> Judged | None:
    if not (states := sound(moment)):
        return None
    keys = states[0].arrays
    spares(moment, *states, keys)
    if has_modules(moment.trial.setting):
        keeps_objects(moment.call, f"{moment.label} replaced {{}}", *_pair(*states), keys)
    return Judged()


def wrapping_preserves(moment: Moment, anywhere: bool = False) -> Judged | None:
    """It shows in a forward pass that follows at once. `anywhere` leaves the working range."""
    if not (states := sound(moment)):
        return None
    (before, after), (_, name, dim), trial = states, moment.step, moment.trial
    spares(moment, before, after, [key for key in before.arrays if key != name])
    following = history(trial)[moment.number + 1 : moment.number + 2]
    w, slicing = before.arrays[name], after.slicing(name)
    if not (following and following[0].action in RUNNING and following[0].after):
        return None
    if not (anywhere or peaks_in_range(w, slicing, zero=False)):
        return None
    convention = weight_norm.for_dim(trial.setting.convention, dim)

    def with_gain(gain: str) -> Expected:
        parameters = {"convention": convention, "gain": gain}
        return ask(
            trial, WRAPPED, slicing, [w], parameters, after.stage.arithmetic, None, "rescaled"
        )[0]

    gain = "norm" if anywhere else convention.initial_gain
    right = with_gain(gain)
    if convention.eps and gain != "ones":  # to change nothing at all is always right
        right = either(right, with_gain("guarded"))
    what = "wrapping changes the layer: the output"
    if gain == "ones":
        what = "after wrapping, with g = 1, the output"
    with unless_miscomputed(following[0]):
        return following[0].output_is(what, after, before.weights() | {name: right})


def removing_preserves(moment: Moment) -> Judged | None:
    if not (states := sound(moment, answers_for_errors=True)):
        return None
    (before, after), (_, name) = states, moment.step
    spares(moment, before, after, [key for key in after.arrays if key != name])
    at_first = history(moment.trial)[0].must_run()[1].state["extra"]
    if not after.stage.dims and (left := [k for k in after.state["extra"] if k not in at_first]):
        assertion = f'assert {left[0]!r} not in {after.source}["extra"]'
        raise Violation("left", f"{moment.label} left {left[0]} behind", moment.call, assertion)
    if not (right := before.weight(name)):
        return None
    what, source = f"removing changes the layer: {name}", f'{after.source}["arrays"][{name!r}]'
    with unless_miscomputed(moment):
        return is_right(moment.call, what, after.arrays[name], right, after.stage.format, source)


def gets_gradients(moment: Moment) -> Judged | None:
    if not (states := sound(moment)):
        return None
    layer, found, judged = states[0], moment.record["gradients"], Judged(informative=False)
    for name in layer.stage.ranks:
        keys, cotangent = layer.stage.keys(name)[::-1], moment.record["cotangents"][name]
        rights = layer.ask(name, cotangent) if name in layer.stage.dims else [exactly(cotangent)]
        for position, key in enumerate(keys):
            source = f'{moment.source}["gradients"][{key!r}]'
            if key in layer.state["frozen"]:
                continue
            if key not in found:
                message = f"{key} gets no gradient"
                raise missing(moment.call, message, key, f'{moment.source}["gradients"]')
            if rights:
                what, right = f"the gradient for {key}", rights[position]
                with unless_miscomputed(moment):
                    one = is_right(moment.call, what, found[key], right, layer.stage.format, source)
                judged |= one if name in layer.stage.dims else Judged(informative=False)
    return judged


def stays_frozen(moment: Moment) -> Judged | None:
    if not (states := sound(moment)):
        return None
    before, after = states
    for name in before.stage.ranks:
        was = before.stage.keys(name)[0] in before.state["frozen"]
        for key in after.stage.keys(name):
            if (key in after.state["frozen"]) != was:
                old, new = ("frozen", "trainable") if was else ("trainable", "frozen")
                message = f"{name} was {old}, but after {moment.label} {key} is {new}"
                assertion = f'assert ({key!r} in {after.source}["frozen"]) == {was}'
                raise Violation(new, message, moment.call, assertion)
    return Judged(bool(before.state["frozen"]))


def is_fresh(moment: Moment) -> Judged | None:
    states, (_, name) = sound(moment, answers_for_errors=True), moment.step
    if not (states and (right := states[0].weight(name))):
        return None
    what, value = f"{name} is not what g and v stand for: the value read", moment.record["value"]
    with unless_miscomputed(moment):
        format, source = states[0].stage.format, f'{moment.source}["value"]'
        return is_right(moment.call, what, value, right, format, source)


def survives_saving(moment: Moment) -> Judged | None:
    if not (states := sound(moment, answers_for_errors=True)):
        return None
    saved, after = moment.record["other"], states[1]
    complaint = f"after {moment.label}, {{}} is not what was saved"
    sources = (f'{moment.source}["other"]', after.source)
    keeps_bits(moment.call, complaint, (saved, after.state), sources, saved["arrays"])
    return Judged(bool(after.stage.dims))


def is_copied(moment: Moment) -> Judged | None:
    if not (states := sound(moment, answers_for_errors=True)):
        return None
    before, after = states
    keeps_bits(moment.call, "{} differs in the copy", *_pair(before, after), before.arrays)
    return Judged(bool(after.stage.dims))


def is_intact(moment: Moment, since: Moment, subject: str) -> Judged:
    """The layer on which this step reports is as it was before that earlier one."""
    moment.must_run(f"{subject} is broken: it")
    layer = since.before
    assert layer
    both = (layer.state, moment.record["other"]), (layer.source, f'{moment.source}["other"]')
    keeps_bits(moment.call, f"{subject} has lost its {{}}", *both, layer.arrays)
    with unless_miscomputed(moment, since.number):
        judged = moment.output_is(f"{subject} has changed: its output", layer, layer.weights())
    return replace(judged, informative=True)


def original_is_independent(moment: Moment) -> Judged:
    copies = [m for m in history(moment.trial)[: moment.number] if m.action == "copy"]
    return is_intact(moment, copies[-1], "after steps on its copy, the original")


def is_cast(moment: Moment) -> Judged | None:
    if not (states := sound(moment, answers_for_errors=True)):
        return None
    before, after = states
    format = after.stage.format
    for key, old in before.arrays.items():
        right = exactly(format.round(old.astype(np.float64)))
        subnormal = np.abs(right.value) < format.smallest_normal  # these may be flushed
        budget = np.where(np.isfinite(right.value), np.abs(right.value) * subnormal, np.inf)
        what, source = f"after {moment.label}, {key}", f'{after.source}["arrays"][{key!r}]'
        is_right(
            moment.call, what, after.arrays[key], replace(right, budget=budget), format, source
        )
    return Judged(bool(after.stage.dims))


def is_refused(what: str) -> Invariant:
    def invariant(moment: Moment) -> Judged:
        if "accepted" in moment.record:
            assertion = f'assert "accepted" not in {moment.source}'
            raise Violation(
                "accepted", f"{what} is accepted without an error", moment.call, assertion
            )
        return is_intact(moment, moment, f"{what} is refused, but the layer")

    return invariant
