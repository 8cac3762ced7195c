"""The declaration of the weight-normed layer."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, combinations, islice

import numpy as np

from weightcheck.impls.interface import Call, Mode, Operand, Reply
from weightcheck.oracles.formats import FLOAT16, Array
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.basic import nan_kept
from weightcheck.properties.operation import Pass, Property
from weightcheck.properties.ops.weight_norm import WeightNorm
from weightcheck.properties.outcomes import Judged, Violation
from weightcheck.properties.shrinking import clutter
from weightcheck.properties.stateful import invariants, keeping, machine
from weightcheck.properties.stateful.invariants import RUNNING, at
from weightcheck.properties.stateful.operation import (
    Stateful,
    array_passes,
    has_modules,
    peaks_in_range,
)
from weightcheck.properties.stateful.steps import Stage, Step
from weightcheck.properties.strategies import MAX_RANK
from weightcheck.properties.trial import Trial

MAX_WEIGHTS = 2**8  # each takes a one-hot input of its own
EXHAUSTIVE = 6  # steps, up to which shrinking tries every subsequence


def _runs(trial: Trial) -> Judged:
    trial.reply()
    return at(("build", "wrap", "train", "edit", "freeze", *RUNNING), invariants.runs)(trial)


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


class WeightNormLayer(Stateful):
    name = "weight_norm_layer"
    signature = "a class with wrap(layer, name, dim)"
    meaning = "a linear or convolution layer under weight norm, from wrapping to removal"
    keys = (*WeightNorm.keys, "initial_gain")
    scenario = "weight_norm_layer_scenario"

    @cached_property
    def properties(self) -> Sequence[Property]:
        numerical = partial(Property, conventional=True)
        return (
            numerical("runs", "the call returns", _runs),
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
            Property(
                "frozen",
                "frozen stays frozen, and trainable stays trainable",
                at(("wrap", "load", "copy", "cast", *RUNNING), keeping.stays_frozen),
                applies=has_modules,
            ),
            Property(
                "frozen_after_removal",
                "so they do when weight norm is removed",
                at(["remove"], keeping.stays_frozen),
                applies=has_modules,
            ),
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
            Property(
                "save_and_load",
                "a checkpoint restores every parameter",
                at(("save", "load"), keeping.survives_saving),
            ),
            Property("copy", "the layer can be copied", at(["copy"], keeping.is_copied)),
            Property(
                "independent_copy",
                "steps on a copy leave the original alone",
                at(["run_original"], keeping.original_is_independent),
            ),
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

    def cases(self, setting: Setting) -> Iterator[Case]:
        drawn = islice(machine.sequences(setting), setting.profile.draws)
        return chain(machine.sweep(setting), drawn)

    def is_valid(self, case: Case, setting: Setting) -> bool:
        weight, name, steps = case.first, case.parameters["name"], case.parameters["steps"]
        return bool(
            2 <= weight.ndim <= MAX_RANK
            and 0 < weight.size <= MAX_WEIGHTS
            and np.isfinite(weight).all()
            and name in machine.NAMES
            and list(Stage.of(case, setting).allowed(steps)) == steps
        )

    def in_range(self, case: Case, setting: Setting) -> bool:
        """A later state that has left the range is not judged."""
        each_alone = Slicing(case.first.shape, ())
        return self.is_valid(case, setting) and peaks_in_range(case.first, each_alone, zero=False)

    def validated(self, case: Case, setting: Setting, valid: bool) -> Case:
        super().validated(
            case, setting, valid=True
        )  # a step names a method, so none goes unchecked
        return case

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        stage, parameters = Stage.of(case, setting), case.parameters
        return self.playing(
            setting,
            [Operand("weight", case.first)],
            name=parameters["name"],
            bias=parameters["bias"],
            steps=[stage.passed(step, setting.convention) for step in parameters["steps"]],
        )

    def complexity(self, case: Case, setting: Setting) -> tuple[float, ...]:
        steps = case.parameters["steps"]
        oddities = [case.parameters["bias"], case.parameters["name"] != "weight"]
        oddities += [step == ["infer"] for step in steps]
        oddities += [abs(0.5 if s[2] is None else s[2]) for s in steps if s[0].startswith("wrap")]
        size = (case.first.size, case.first.ndim)
        return (len(steps), sum(oddities), *size, clutter(case.first, setting.format))

    def passes(self, setting: Setting) -> Sequence[Pass]:
        def with_steps(case: Case, steps: Sequence[Step]) -> Case:
            return case.with_parameters(steps=list(Stage.of(case, setting).allowed(steps)))

        def fewer_steps(case: Case, _: Violation) -> Iterator[Case]:
            steps = case.parameters["steps"]
            count = len(steps)
            sizes = range(count) if count <= EXHAUSTIVE else (count - 1, count - 2)
            prefixes = (steps[:size] for size in range(count))
            for kept in chain(prefixes, *(combinations(steps, size) for size in sizes)):
                yield with_steps(case, kept)

        def plainer_steps(case: Case, _: Violation) -> Iterator[Case]:
            name, steps = case.parameters["name"], case.parameters["steps"]
            yield with_steps(case.with_parameters(bias=False), steps)
            for old in (name, "bias"):
                renamed = [["weight" if word in (name, old) else word for word in s] for s in steps]
                yield with_steps(case.with_parameters(name="weight"), renamed)
            for k, step in enumerate(steps):
                others = [[*step[:2], dim] for dim in (0, 1, 2, -3) if step[0].startswith("wrap")]
                for plain in [["forward"]] if step == ["infer"] else others:
                    yield with_steps(case, [*steps[:k], plain, *steps[k + 1 :]])

        return [fewer_steps, plainer_steps, *array_passes(setting)]
