"""Invariants on what a wrapped layer must keep: its bits, its flags and its original."""

from dataclasses import replace

import numpy as np

from weightcheck.oracles.ops.layers import exactly
from weightcheck.properties.outcomes import Judged, Violation
from weightcheck.properties.stateful.history import Moment, history
from weightcheck.properties.stateful.invariants import (
    Invariant,
    paired,
    sound,
    spares,
    unless_miscomputed,
)
from weightcheck.properties.stateful.operation import (
    has_modules,
    is_right,
    keeps_bits,
    keeps_objects,
)


def changes_nothing(moment: Moment) -> Judged | None:
    if not (states := sound(moment)):
        return None
    keys = states[0].stage.unchanged(moment.action)
    spares(moment, *states, keys)
    if has_modules(moment.trial.setting):
        keeps_objects(moment.call, f"{moment.label} replaced {{}}", *paired(*states), keys)
    return Judged()


def stays_frozen(moment: Moment) -> Judged | None:
    if not (states := sound(moment)):
        return None
    before, after = states
    frozen = {n: before.stage.learned(n)[0] in before.state["frozen"] for n in before.stage.ranks}
    for name, was in frozen.items():
        for key in after.stage.learned(name):
            if (key in after.state["frozen"]) != was:
                old, new = ("frozen", "trainable") if was else ("trainable", "frozen")
                message = f"{name} was {old}, but after {moment.label} {key} is {new}"
                assertion = f'assert ({key!r} in {after.source}["frozen"]) == {was}'
                raise Violation(new, message, moment.call, assertion)
    return Judged(any(frozen.values()))


def survives_saving(moment: Moment) -> Judged | None:
    if not (states := sound(moment, answers_for_errors=True)):
        return None
    saved, after = moment.record["other"], states[1]
    complaint = f"after {moment.label}, {{}} is not what was saved"
    sources = (f'{moment.source}["other"]', after.source)
    keys = [key for key in saved["arrays"] if key in after.arrays]
    keeps_bits(moment.call, complaint, (saved, after.state), sources, keys)
    return Judged(bool(after.stage.dims))


def is_copied(moment: Moment) -> Judged | None:
    if not (states := sound(moment, answers_for_errors=True)):
        return None
    before, after = states
    keeps_bits(moment.call, "{} differs in the copy", *paired(before, after), before.arrays)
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
