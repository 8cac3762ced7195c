"""What the declarations of wrapped layers share: a case is a weight and a sequence of steps."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice

import numpy as np

from weightcheck.impls.interface import Call, Mode, Operand
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.operation import Pass, Property
from weightcheck.properties.outcomes import Judged, Violation
from weightcheck.properties.shrinking import clutter
from weightcheck.properties.stateful import invariants, keeping, machine
from weightcheck.properties.stateful.history import Snapshot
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


RUNS = Property("runs", "the call returns", _runs, conventional=True)
FREEZING = (
    Property(
        "frozen",
        "frozen stays frozen, and trainable stays trainable",
        at(("wrap", "load", "copy", "cast", *RUNNING), keeping.stays_frozen),
        applies=has_modules,
    ),
    Property(
        "frozen_after_removal",
        "so they do when the norm is removed",
        at(["remove"], keeping.stays_frozen),
        applies=has_modules,
    ),
)
SAVING_AND_COPYING = (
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
)


class WrappedLayer(Stateful):
    signature = "a class with wrap(layer, name, dim)"
    stage: type[Stage]
    snapshot: type[Snapshot]
    stories: machine.Stories

    def cases(self, setting: Setting) -> Iterator[Case]:
        drawn = islice(machine.sequences(setting, self.stage), setting.profile.draws)
        return chain(machine.sweep(setting, self.stage, self.stories), drawn)

    def is_valid(self, case: Case, setting: Setting) -> bool:
        weight, name, steps = case.first, case.parameters["name"], case.parameters["steps"]
        return bool(
            2 <= weight.ndim <= MAX_RANK
            and 0 < weight.size <= MAX_WEIGHTS
            and np.isfinite(weight).all()
            and name in machine.NAMES
            and list(self.stage.of(case, setting).allowed(steps)) == steps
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
        stage, parameters = self.stage.of(case, setting), case.parameters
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
            return case.with_parameters(steps=list(self.stage.of(case, setting).allowed(steps)))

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
