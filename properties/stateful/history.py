"""The record of a sequence, step by step. Each step is judged from the state that it found."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightcheck.impls.interface import Call, same_bits
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array, Format
from weightcheck.oracles.ops import weight_norm
from weightcheck.oracles.ops.layers import affine, exactly
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.generation.patterns import HIGHEST, LOWEST
from weightcheck.properties.outcomes import Judged, Violation
from weightcheck.properties.stateful.operation import (
    ask,
    facts_of,
    has_form,
    is_right,
    missing,
    peaks_in_range,
)
from weightcheck.properties.stateful.steps import REFUSALS, Stage, Step
from weightcheck.properties.trial import Trial

GAINS = (2.0**LOWEST, 2.0 ** (HIGHEST + 4))  # the norms that slices in range can have


class Snapshot:
    """A weight-normed layer's stored parameters at one time, and what they stand for."""

    def __init__(self, trial: Trial, stage: Stage, state: Mapping[str, Any], source: str) -> None:
        self.trial, self.stage, self.state, self.source = trial, stage, state, source
        keys = [key for name in stage.ranks for key in stage.keys(name)]
        self.arrays: Mapping[str, Array] = {k: x for k, x in state["arrays"].items() if k in keys}
        self.axis: int = facts_of(trial)["output_axis"]
        self._weights: dict[str, Expected | None] = {}

    def shape(self, name: str) -> tuple[int, ...]:
        shape = self.trial.case.first.shape
        return (shape[self.axis],) if name == "bias" else shape

    def slicing(self, name: str) -> Slicing:
        return Slicing.of(self.shape(name), self.stage.dims[name], self.trial.setting.convention)

    def check_form(self, call: Call, when: str) -> None:
        for name in self.stage.ranks:
            for key in self.stage.keys(name):
                source = f'{self.source}["arrays"][{key!r}]'
                if key not in self.arrays:
                    message = f"{when}, the layer stores no {key}"
                    raise missing(call, message, key, f'{self.source}["arrays"]')
                has_form(call, f"{when}, {key}", self.arrays[key], *self.form(name, key), source)

    def form(self, name: str, key: str) -> tuple[tuple[int, ...], Format]:
        shape = self._gain_shape(name) if key == f"{name}_g" else self.shape(name)
        return shape, self.stage.format

    def _gain_shape(self, name: str) -> tuple[int, ...]:
        if self.stage.dims[name] is None and self.arrays[f"{name}_g"].shape == ():
            return ()  # under every convention, a whole tensor's g may be a scalar
        flat = self.trial.setting.convention.gain_shape == "flat"
        return self.slicing(name).flat if flat else self.slicing(name).keepdims

    def ask(self, name: str, cotangent: Array | None = None) -> list[Expected] | None:
        """The wrapped weight, or the gradients for v and g. None outside the working range."""
        g, v = (self.arrays[key] for key in self.stage.keys(name))
        size, slicing = np.abs(g.astype(np.float64)), self.slicing(name)
        if not (peaks_in_range(v, slicing, zero=False) and GAINS[0] <= size.min()):
            return None
        if not size.max() <= GAINS[1]:
            return None
        convention = weight_norm.for_dim(self.trial.setting.convention, self.stage.dims[name])
        question = (
            slicing,
            {"v": v, "g": g},
            {"convention": convention},
            self.stage.arithmetic,
            cotangent,
        )
        return ask(self.trial, weight_norm.ORACLE, *question)

    def weight(self, name: str) -> Expected | None:
        if name not in self._weights:
            found = self.ask(name) if name in self.stage.dims else [exactly(self.arrays[name])]
            self._weights[name] = found[0] if found and np.isfinite(found[0].value).all() else None
        return self._weights[name]

    def weights(self, training: bool = True) -> dict[str, Expected | None]:
        """What a pass applies."""
        return {name: self.weight(name) for name in self.stage.ranks}

    def folded(self, name: str) -> list[Expected]:
        """Each weight that removal may leave. Empty outside the working range."""
        return [weight] if (weight := self.weight(name)) else []

    def gradients(self, name: str, cotangent: Array) -> dict[str, list[Expected]]:
        """The same for the gradients of a wrapped parameter, by key."""
        found = zip(self.stage.keys(name)[::-1], self.ask(name, cotangent) or (), strict=False)
        return {key: [right] for key, right in found}


@dataclass(frozen=True)
class Moment:
    """One step. Number 0 builds the layer."""

    trial: Trial
    number: int
    step: Step
    record: Mapping[str, Any]
    before: Snapshot | None
    after: Snapshot | None  # absent if the step stopped the sequence

    @property
    def action(self) -> str:
        return str(self.step[0])

    @property
    def source(self) -> str:
        return f'facts["steps"][{self.number}]'

    @property
    def label(self) -> str:
        return f"step {self.number} ({self.action})" if self.number else "building the layer"

    @property
    def call(self) -> Call:
        return self.trial.call()

    def must_run(self, complaint: str = "") -> tuple[Snapshot, Snapshot]:
        """The states before and after."""
        if "error" in self.record:
            message = f"{complaint or self.label} raised {self.record['error']}"
            assertion = f'assert "error" not in {self.source}, {self.source}["error"]'
            raise Violation(
                f"raised {self.record['error'].partition(':')[0]}", message, self.call, assertion
            )
        assert self.after
        return self.before or self.after, self.after

    def output_is(
        self, what: str, layer: Snapshot, weights: Mapping[str, Expected | None]
    ) -> Judged:
        """One-hot inputs give the weight plus the bias, and zeros give the bias."""
        (weight, *rest), format = weights.values(), layer.stage.format
        bias = rest[0] if rest else exactly(np.zeros(layer.shape("bias")))
        # One infinite weight would spoil its whole row, as 0·∞.
        if not (weight and bias and all(np.isfinite(e.budget).all() for e in (weight, bias))):
            return Judged(informative=False)
        along = [1] * weight.value.ndim
        along[layer.axis] = -1
        spread = bias.rearranged(lambda x: x.reshape(along))
        judged = Judged(informative=False)
        for key, inputs, right in (
            ("offset", "a zero input", affine(bias, exactly(np.zeros(1)), layer.stage.arithmetic)),
            ("output", "one-hot inputs", affine(weight, spread, layer.stage.arithmetic)),
        )[:: 1 if rest else -1]:
            name, source = f"{what} for {inputs}", f"{self.source}[{key!r}]"
            judged |= is_right(self.call, name, self.record[key], right, format, source)
        return judged


def history(trial: Trial) -> list[Moment]:
    """Up to the first step after which there is no sound layer to judge the next from."""
    return trial.once(_history)


def _history(trial: Trial) -> list[Moment]:
    return list(_moments(trial))


def _moments(trial: Trial) -> Iterator[Moment]:
    steps = [["build"], *trial.case.parameters["steps"]]
    layer: Any = trial.operation  # a WrappedLayer, whose module imports this one
    stage, before = layer.stage.of(trial.case, trial.setting), None
    for number, (step, record) in enumerate(zip(steps, facts_of(trial)["steps"], strict=False)):
        stage, source = stage.after(step), f'facts["steps"][{number}]["state"]'
        after = layer.snapshot(trial, stage, record["state"], source) if "state" in record else None
        yield Moment(trial, number, step, record, before, after)
        if after is None or not is_sound(after):
            return
        if (
            before
            and step[0] in REFUSALS
            and not _is_same(before.arrays, record["other"]["arrays"])
        ):
            return
        before = after


def is_sound(layer: Snapshot) -> bool:
    try:
        layer.check_form(Call("value", (), ()), "")
    except Violation:
        return False
    return True


def _is_same(before: Mapping[str, Array], after: Mapping[str, Array]) -> bool:
    return all(key in after and same_bits(array, after[key]) for key, array in before.items())
