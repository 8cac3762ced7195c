"""The declaration of the weight-normed layer."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from weightcheck.impls.interface import Reply
from weightcheck.oracles.formats import FLOAT16, Array
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.basic import nan_kept
from weightcheck.properties.operation import Property
from weightcheck.properties.ops.weight_norm import WeightNorm
from weightcheck.properties.stateful import invariants, keeping, machine
from weightcheck.properties.stateful.history import Snapshot
from weightcheck.properties.stateful.invariants import RUNNING, at
from weightcheck.properties.stateful.steps import Stage
from weightcheck.properties.stateful.wrapped import FREEZING, RUNS, SAVING_AND_COPYING, WrappedLayer
from weightcheck.properties.trial import Trial


def _wrapped_and_run(setting: Setting, row: Sequence[float]) -> Case:
    steps = [["wrap", "weight", int(setting.convention.axis == "reduced")], ["forward"]]
    weight = setting.format.round([row])
    return Case({"weight": weight}, {"name": "weight", "bias": False, "steps": steps})


def _small_weights(setting: Setting) -> Iterator[Case]:
    """Down to where their squares would underflow in float32."""
    return (_wrapped_and_run(setting, [3 * x, 4 * x]) for x in (1e-7, 1e-10, 1e-13, 1e-16))


def _last_output(trial: Trial, reply: Reply, _: str) -> tuple[Array | None, str]:
    last = reply.facts["steps"][-1]
    if "error" in last:  # a refusal, which keeps a NaN from spreading as well
        return np.array(np.nan), ""
    return last.get("output"), 'facts["steps"][-1]["output"]'


def _refusal(name: str, action: str, what: str) -> Property:
    meaning = f"{what} raises, and leaves the layer intact"
    return Property(name, meaning, at([action], keeping.is_refused(what)), "warning")


class WeightNormLayer(WrappedLayer):
    name = "weight_norm_layer"
    meaning = "a linear or convolution layer under weight norm, from wrapping to removal"
    keys = (*WeightNorm.keys, "initial_gain")
    scenario = "weight_norm_layer_scenario"
    stage, snapshot, stories = Stage, Snapshot, staticmethod(machine.stories)

    @cached_property
    def properties(self) -> Sequence[Property]:
        numerical = partial(Property, conventional=True)
        return (
            RUNS,
            numerical(
                "signature",
                "g and v are stored in the declared shapes and the layer's dtype",
                at(None, invariants.is_stored_as_declared),
            ),
            numerical(
                "forward",
                "the layer applies g·v/‖v‖ of the g and v that it stores now",
                at(RUNNING, invariants.computes),
                decisive=True,
            ),
            numerical(
                "wrap",
                "wrapping preserves the layer's function",
                at(["wrap"], invariants.wrapping_preserves),
            ),
            numerical(
                "remove",
                "removing does too, and leaves nothing behind",
                at(["remove"], invariants.removing_preserves),
            ),
            numerical(
                "gradient",
                "g and v get their gradients",
                at(["train"], invariants.gets_gradients),
                applies=lambda setting: "reverse" in setting.framework.modes,
            ),
            *FREEZING,
            Property(
                "parameters_unchanged",
                "a forward pass changes no stored parameter",
                at((*RUNNING, "read"), keeping.changes_nothing),
            ),
            Property(
                "fresh_weight",
                "the weight is never stale when it is read",
                at(["read"], invariants.is_fresh),
            ),
            *SAVING_AND_COPYING,
            Property("cast", "a cast rounds each parameter once", at(["cast"], keeping.is_cast)),
            _refusal("wrap_twice", "wrap_again", "wrapping twice"),
            _refusal("remove_absent", "remove_absent", "removing what is absent"),
            _refusal("invalid_dim", "wrap_out_of_range", "a dim out of range"),
            Property(
                "wrap_small_weights",
                "wrapping also preserves weights below the working range",
                at(["wrap"], partial(invariants.wrapping_preserves, anywhere=True)),
                "warning",
                applies=lambda s: s.format is not FLOAT16 and s.convention.initial_gain != "ones",
                cases=_small_weights,
                needs=("runs", "signature"),
                follows=("wrap",),
                shrinks=False,
            ),
            nan_kept(lambda setting: [_wrapped_and_run(setting, [np.nan, 4])], _last_output),
        )
