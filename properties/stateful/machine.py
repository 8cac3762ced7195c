"""The sequences that a layer is put through: a fixed sweep, then a Hypothesis state machine.

The target lives in another process, so the machine only plans. Its preconditions follow the
layer's `Stage`, the worker plays the whole sequence, and the invariants are checked on its record.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    get_state_machine_test,
    initialize,
    precondition,
    rule,
)

from weightcheck.properties.case import Case, Setting
from weightcheck.properties.generation.patterns import HIGHEST, LOWEST
from weightcheck.properties.stateful.steps import Stage, Step
from weightcheck.properties.strategies import fuzzed

Shape = tuple[int, ...]
Geometry = tuple[Shape, int | None]
Stories = Callable[[str, int | None, int, str], list[list[Step]]]

STEPS = 16
TURNS = 9  # the fewest that the sweep tells each story, so that each property has enough cases
NAMES = ("weight", "kernel", "weight", "weight_hh_l0", "weight", "w_v")
SCALES = (0, -3, 3, LOWEST + 1, 1, HIGHEST, -7)  # log₂ of a bound on the weights' size

# The first three serve JAX's quick profile, and the first six its others: each is a compilation.
GEOMETRIES: tuple[Geometry, ...] = (
    ((3, 2), 0),
    ((2, 3, 4), -2),
    ((3, 2), None),
    ((3, 3), -1),
    ((3, 2, 1, 4), 3),
    ((3, 3), 0),
    ((1, 3), 0),
    ((2, 3, 2, 2), 1),
    ((3, 1), 1),
    ((2, 1, 3, 2, 2), 2),
    ((2, 2, 3), None),
    *((shape, dim) for shape in ((2, 3), (3, 2, 4), (4, 2, 3, 5)) for dim in range(-4, 4)),
)


def stories(w: str, dim: int | None, rank: int, dtype: str) -> list[list[Step]]:
    """Every step after every other that it could depend on. What a wrapper may lack comes last."""
    wrap, remove, read = ["wrap", w, dim], ["remove", w], ["read", w]
    forward, infer, train = ["forward"], ["infer"], ["train"]
    edit_g, edit_v = ["edit", w, "g"], ["edit", w, "v"]
    copy, original, freeze, cast = ["copy"], ["run_original"], ["freeze", w], ["cast", dtype]
    wrap_bias, remove_bias = ["wrap", "bias", 0 if dim else None], ["remove", "bias"]
    return [
        [wrap, forward, train, forward, train, read, edit_g, remove, forward, train],
        [wrap, infer, edit_g, infer, edit_v, infer, ["load"], infer, train, infer, edit_g, read],
        [wrap, forward, ["load"], forward, edit_v, ["save"], train, cast, forward, train, remove],
        [wrap, read, ["load"], read, forward, edit_v, read, forward, cast, read, remove, forward],
        [wrap, copy, edit_g, forward, original, train, copy, forward],
        [wrap, infer, copy, edit_v, infer, original, infer, copy, remove, original, forward],
        [freeze, wrap, forward, train, remove, train, wrap, forward, ["remove_absent", "bias"]],
        [wrap, freeze, train, cast, remove, ["wrap", w, 0], forward],
        [wrap, wrap_bias, forward, train, remove_bias, forward, wrap_bias, remove, train, forward],
        [wrap, edit_g, ["wrap_again", w, dim], train, remove, ["remove_absent", w]],
        [["remove_absent", w], wrap, forward],
        [["wrap_out_of_range", w, -rank - 1 if dim else rank], wrap, forward],
    ]


def geometries(setting: Setting) -> Sequence[Geometry]:
    full = setting.profile.full_sweep
    count = (6 if full else 3) if setting.framework.compiles else None if full else 9
    valid = [(s, dim) for s, dim in GEOMETRIES if dim is None or -len(s) <= dim < len(s)]
    return valid[:count]


def new_layer(setting: Setting, shape: Shape, scale: int, name: str, bias: bool, seed: int) -> Case:
    """Weights within an octave, so that every slice is in range whichever dim is chosen."""
    rng = np.random.default_rng(seed)
    weight = rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape) * 2.0**scale
    return Case({"weight": setting.format.round(weight)}, {"name": name, "bias": bias, "steps": []})


def sweep(setting: Setting, kind: type[Stage], stories: Stories) -> Iterator[Case]:
    chosen = geometries(setting)
    for turn, (shape, dim) in enumerate(islice(cycle(chosen), max(len(chosen), TURNS))):
        name, scale = NAMES[turn % len(NAMES)], SCALES[turn % len(SCALES)]
        for number in range(len(stories(name, dim, 0, ""))):
            case = new_layer(setting, shape, scale, name, (turn + number) % 4 > 0, turn)
            stage = kind.of(case, setting)
            story = stories(name, stage.dim_for(dim), len(shape), stage.other_format.name)[number]
            yield case.with_parameters(steps=list(stage.allowed(story)))


class LayerMachine(RuleBasedStateMachine):
    def __init__(self, setting: Setting, kind: type[Stage], planned: list[Case]) -> None:
        super().__init__()
        self.setting, self.kind, self.planned = setting, kind, planned
        self.steps: list[Step] = []
        self.dims: dict[str, list[int | None]] = {}  # that each parameter may be wrapped along

    @initialize(
        data=st.data(),
        scale=st.integers(-4, 4) | st.integers(LOWEST + 1, HIGHEST),
        name=st.sampled_from(NAMES),
        bias=st.booleans(),
        seed=st.integers(0, 2**32),
    )
    def build(self, data: st.DataObject, scale: int, name: str, bias: bool, seed: int) -> None:
        if self.setting.framework.compiles:
            shape, dim = data.draw(st.sampled_from(geometries(self.setting)))
            self.dims = {name: [dim], "bias": [None]}
        else:
            rank = data.draw(st.sampled_from((2, 2, 3, 4, 5)))
            shape = data.draw(st.tuples(*[st.integers(1, 4 if rank < 5 else 3)] * rank))
            self.dims = {name: [None, *range(-rank, rank)], "bias": [None, 0, -1]}
        self.case = new_layer(self.setting, shape, scale, name, bias, seed)
        self.stage = self.kind.of(self.case, self.setting)

    def take(self, *step: Any) -> None:
        if self.stage.allows(list(step)):
            self.steps.append(list(step))
            self.stage = self.stage.after(list(step))

    def wrapped(self, data: st.DataObject) -> str:
        return data.draw(st.sampled_from(list(self.stage.dims)))

    @precondition(lambda self: self.stage.wrappable)
    @rule(data=st.data(), look=st.booleans())
    def wrap(self, data: st.DataObject, look: bool) -> None:
        name = data.draw(st.sampled_from(self.stage.wrappable))
        self.take("wrap", name, self.stage.dim_for(data.draw(st.sampled_from(self.dims[name]))))
        if look:
            self.take("forward")

    @precondition(lambda self: self.stage.dims)
    @rule(action=st.runner().flatmap(lambda self: st.sampled_from(self.kind.runs)))
    def run(self, action: str) -> None:
        self.take(action)

    @precondition(lambda self: self.stage.dims)
    @rule(
        data=st.data(), part=st.runner().flatmap(lambda self: st.sampled_from(self.kind.editable))
    )
    def edit(self, data: st.DataObject, part: str) -> None:
        self.take("edit", self.wrapped(data), part)

    @precondition(lambda self: self.stage.dims)
    @rule(data=st.data())
    def read(self, data: st.DataObject) -> None:
        self.take("read", self.wrapped(data))

    @precondition(lambda self: self.stage.dims)
    @rule(action=st.sampled_from(["save", "load", "copy", "run_original", "cast"]))
    def move(self, action: str) -> None:
        self.take(action, *[self.stage.other_format.name] * (action == "cast"))

    @precondition(lambda self: self.stage.dims)
    @rule(data=st.data())
    def remove(self, data: st.DataObject) -> None:
        self.take("remove", self.wrapped(data))
        self.take("forward")

    @rule(data=st.data(), action=st.sampled_from(["freeze", "freeze", "wrap", "remove"]))
    def freeze_or_misuse(self, data: st.DataObject, action: str) -> None:
        name = data.draw(st.sampled_from(list(self.stage.ranks)))
        if action != "wrap":
            self.take("freeze" if action == "freeze" else "remove_absent", name)
        elif name in self.stage.dims:
            self.take("wrap_again", name, data.draw(st.sampled_from(self.dims[name])))
        else:
            rank = self.stage.ranks[name]
            self.take("wrap_out_of_range", name, data.draw(st.sampled_from([rank, -rank - 1])))

    def teardown(self) -> None:
        if any(step[0] == "wrap" for step in self.steps):
            self.planned.append(self.case.with_parameters(steps=self.steps))


def sequences(setting: Setting, kind: type[Stage] = Stage) -> Iterator[Case]:
    """Endless runs of the machine that depend on the seed alone."""
    planned: list[Case] = []
    test = get_state_machine_test(
        lambda: LayerMachine(setting, kind, planned),  # type: ignore[arg-type]
        settings=settings(database=None, deadline=None, stateful_step_count=STEPS),
    )
    return fuzzed(test, planned, setting.seed)
