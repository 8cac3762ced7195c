"""The declaration of the layer under spectral norm, with its own invariants and stories."""

from collections.abc import Sequence
from functools import cached_property, partial

from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import FORMATS
from weightcheck.oracles.ops.layers import multiple_of
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, Violation
from weightcheck.properties.stateful import invariants, keeping
from weightcheck.properties.stateful.history import Moment
from weightcheck.properties.stateful.invariants import RUNNING, at, sound, spares
from weightcheck.properties.stateful.operation import has_modules, is_right, peaks_in_range
from weightcheck.properties.stateful.spectral_state import SpectralSnapshot, SpectralStage
from weightcheck.properties.stateful.steps import Step
from weightcheck.properties.stateful.wrapped import FREEZING, RUNS, SAVING_AND_COPYING, WrappedLayer


def _around(moment: Moment) -> tuple[SpectralSnapshot, SpectralSnapshot, str] | None:
    """The states around a step on a wrapped layer, and the name of its weight."""
    match sound(moment):
        case SpectralSnapshot() as before, SpectralSnapshot() as after if after.stage.dims:
            return before, after, next(iter(after.stage.dims))
    return None


def _stored_is(moment: Moment, after: SpectralSnapshot, key: str, right: Expected) -> Judged:
    array, source = after.arrays[key], f'{after.source}["arrays"][{key!r}]'
    what = f"after {moment.label}, {key}"
    return is_right(moment.call, what, array, right, FORMATS[array.dtype.name], source)


def _keeps_the_weight(moment: Moment) -> Judged | None:
    if not (states := _around(moment)):
        return None
    before, after, name = states
    spares(moment, before, after, [key for key in before.arrays if key != name])
    w, key = before.arrays[name], f"{name}_orig"
    if not peaks_in_range(w, after.slicing(name), zero=False):
        return None
    return _stored_is(moment, after, key, multiple_of(w, after.arrays[key], after.stage.format))


def _advances(moment: Moment) -> Judged | None:
    if not (states := _around(moment)):
        return None
    before, after, name = states
    judged = Judged(informative=False)
    for key, right in before.iterated(name, steps=1).items():
        if key in after.stage.advancing(name):
            judged |= _stored_is(moment, after, key, right)
    return judged


def _rests(moment: Moment) -> Judged | None:
    if not (states := _around(moment)):
        return None
    before, after, name = states
    spares(moment, before, after, after.stage.vectors(name))
    return Judged()


def _gets_gradients(moment: Moment) -> Judged | None:
    """An optimizer would move a vector that has a gradient. In JAX, only if it is told to."""
    sound(moment, answers_for_errors=moment.action == "train_twice")
    if (states := _around(moment)) and has_modules(moment.trial.setting):
        _, after, name = states
        for key, found in moment.record["gradients"].items():
            if key in after.stage.vectors(name) and found.any():
                assertion = f'assert not np.any({moment.source}["gradients"].get({key!r}, 0))'
                raise Violation("learned", f"{key} gets a gradient", moment.call, assertion)
    return invariants.gets_gradients(moment)


def _stories(w: str, dim: int | None, *_: object) -> list[list[Step]]:
    """An edit turns the matrix away from its vectors. What a wrapper may lack comes last."""
    wrap, remove, edit, freeze = ["wrap", w, dim], ["remove", w], ["edit", w, "orig"], ["freeze", w]
    forward, infer, train, twice = ["forward"], ["infer"], ["train"], ["train_twice"]
    save, load, copy, original = ["save"], ["load"], ["copy"], ["run_original"]
    return [
        [wrap, forward, forward, infer, train, infer, forward, edit, remove, forward, train],
        [wrap, infer, infer, edit, infer, load, infer, train, forward, edit, twice],
        [wrap, forward, save, infer, forward, load, forward, remove, wrap, forward],
        [wrap, twice, infer, remove, infer],
        [wrap, copy, forward, original, train, copy, forward],
        [wrap, infer, copy, edit, forward, original, infer, copy, remove, original, forward],
        [freeze, wrap, forward, train, remove, train],
        [wrap, freeze, forward, load, remove],
    ]


class SpectralNormLayer(WrappedLayer):
    name = "spectral_norm_layer"
    meaning = "a linear or convolution layer under spectral norm, from wrapping to removal"
    keys = ("eps", "eps_mode", "first_vector", "spectral_state")
    scenario = "spectral_norm_layer_scenario"
    stage, snapshot, stories = SpectralStage, SpectralSnapshot, staticmethod(_stories)

    @cached_property
    def properties(self) -> Sequence[Property]:
        numerical = partial(Property, conventional=True)
        return (
            RUNS,
            numerical(
                "signature",
                "the weight and its vectors are stored, in their shapes and the layer's dtype",
                at(None, invariants.is_stored_as_declared),
            ),
            numerical(
                "forward",
                "the layer applies w/σ from what it stores now, in training after one step",
                at(RUNNING, invariants.computes),
                decisive=True,
            ),
            numerical(
                "vectors",
                "a pass in training stores the vectors of one step",
                at(["forward"], _advances),
                follows=("forward",),
            ),
            Property(
                "vectors_in_inference",
                "a pass in inference leaves the vectors alone",
                at(["infer"], _rests),
            ),
            Property("wrap", "wrapping keeps the weight", at(["wrap"], _keeps_the_weight)),
            numerical(
                "remove",
                "removing preserves the layer's function, and leaves nothing behind",
                at(["remove"], invariants.removing_preserves),
            ),
            numerical(
                "gradient",
                "the weight gets its gradient, for which the vectors are constants",
                at(["train"], _gets_gradients),
                applies=lambda setting: "reverse" in setting.framework.modes,
            ),
            numerical(
                "gradient_after_two_passes",
                "so it does when a second forward pass precedes the backward pass",
                at(["train_twice"], _gets_gradients),
                applies=has_modules,
                follows=("gradient",),
            ),
            *FREEZING,
            numerical(
                "parameters_unchanged",
                "a pass changes neither the weight nor the bias",
                at(RUNNING, keeping.changes_nothing),
            ),
            *SAVING_AND_COPYING,
        )
