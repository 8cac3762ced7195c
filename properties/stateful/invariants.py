"""Invariants on what a wrapped layer must compute, and how they are checked step by step."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.oracles.ops import weight_norm
from weightcheck.oracles.ops.layers import WRAPPED, either, exactly
from weightcheck.properties.operation import Check
from weightcheck.properties.outcomes import Judged, NotJudged, Unsupported, Violation
from weightcheck.properties.stateful.history import Moment, Snapshot, history, is_sound
from weightcheck.properties.stateful.operation import (
    ask,
    facts_of,
    is_right,
    keeps_bits,
    missing,
    peaks_in_range,
)
from weightcheck.properties.trial import Trial

# None where the step says nothing about it.
Invariant = Callable[[Moment], Judged | None]

RUNNING = ("forward", "infer")


def at(actions: Sequence[str] | None, invariant: Invariant) -> Check:
    """The invariant at each step that has one of these actions, or at every step."""

    def check(trial: Trial) -> Judged:
        try:
            return at_each_step(trial)
        except Violation as violation:
            raise replace(violation, facts=facts_of(trial)) from None

    def at_each_step(trial: Trial) -> Judged:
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
            assert moment.before
            steps = case.parameters["steps"][: (number or moment.number) - 1]
            steps += [[action] for action in moment.before.stage.looks]
            moment.trial.on(case.with_parameters(steps=steps)).presume(at(RUNNING, computes))
        raise


def spares(moment: Moment, before: Snapshot, after: Snapshot, keys: Collection[str]) -> None:
    keeps_bits(moment.call, f"{moment.label} changed {{}}", *paired(before, after), keys)


def paired(before: Snapshot, after: Snapshot) -> tuple[tuple[Any, Any], tuple[str, str]]:
    return (before.state, after.state), (before.source, after.source)


def fitting(observed: Array, rights: Sequence[Expected]) -> Expected:
    """Of several right answers, the one that was given, or else the first."""
    same_shape = (right for right in rights if right.value.shape == observed.shape)
    return next((right for right in same_shape if right.admits(observed).all()), rights[0])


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
    weights = layer.weights(training=moment.action == "forward")
    judged = moment.output_is(f"in {moment.label}, the output", layer, weights)
    return judged if layer.stage.dims else replace(judged, informative=False)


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
        return ask(trial, WRAPPED, slicing, {"w": w}, parameters, after.stage.arithmetic)[0]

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
    if not (rights := before.folded(name)):
        return None
    right = fitting(after.arrays[name], rights)
    what, source = f"removing changes the layer: {name}", f'{after.source}["arrays"][{name!r}]'
    with unless_miscomputed(moment):
        return is_right(moment.call, what, after.arrays[name], right, after.stage.format, source)


def gets_gradients(moment: Moment) -> Judged | None:
    if not (states := sound(moment)):
        return None
    layer, found, judged = states[0], moment.record["gradients"], Judged(informative=False)
    for name in layer.stage.ranks:
        cotangent, is_wrapped = moment.record["cotangents"][name], name in layer.stage.dims
        rights = layer.gradients(name, cotangent) if is_wrapped else {name: [exactly(cotangent)]}
        for key in layer.stage.learned(name)[::-1]:
            source = f'{moment.source}["gradients"][{key!r}]'
            if key in layer.state["frozen"]:
                continue
            if key not in found:
                message = f"{key} gets no gradient"
                raise missing(moment.call, message, key, f'{moment.source}["gradients"]')
            if rights.get(key):
                what, right = f"the gradient for {key}", fitting(found[key], rights[key])
                with unless_miscomputed(moment):
                    one = is_right(moment.call, what, found[key], right, layer.stage.format, source)
                judged |= one if is_wrapped else Judged(informative=False)
    return judged


def is_fresh(moment: Moment) -> Judged | None:
    states, (_, name) = sound(moment, answers_for_errors=True), moment.step
    if not (states and (right := states[0].weight(name))):
        return None
    what, value = f"{name} is not what g and v stand for: the value read", moment.record["value"]
    with unless_miscomputed(moment):
        format, source = states[0].stage.format, f'{moment.source}["value"]'
        return is_right(moment.call, what, value, right, format, source)
