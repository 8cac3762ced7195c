"""The declaration of freezing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from weightcheck.impls.interface import Call, Mode, Operand, same_bits
from weightcheck.oracles.formats import Array
from weightcheck.oracles.ops.layers import exactly
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.basic import MODEST
from weightcheck.properties.operation import Pass, Property
from weightcheck.properties.outcomes import Judged, Violation
from weightcheck.properties.shrinking import without_views
from weightcheck.properties.stateful.module import Euclidean
from weightcheck.properties.stateful.operation import (
    RUNS,
    array_passes,
    facts_of,
    is_right,
    on_views,
    operand,
)
from weightcheck.properties.stateful.renormed import Renormed
from weightcheck.properties.trial import Trial

CALLS = (
    "the result of the first call",
    "the result once x and the last result have been written to",
    "the result on a new array of NaN, inf and 0",
)


def frozen_at(case: Case) -> Array:
    """The weights to restore. Those that are given differ from x, unless it is zero."""
    return np.ascontiguousarray(-np.flip(case.first)) if case.parameters["given"] else case.first


def restores(trial: Trial, views: bool = False) -> Judged:
    results, call = facts_of(trial, views)["results"], trial.call(views=views)
    right, format = exactly(frozen_at(trial.case)), trial.setting.format
    size = np.abs(right.value)
    right = replace(right, budget=size * (size < format.smallest_normal))  # these may be flushed
    for number, (name, result) in enumerate(zip(CALLS, results, strict=True)):
        is_right(call, name, result, right, format, f'facts["results"][{number}]')
    return Judged(bool(size.any()))


def leaves_inputs_alone(trial: Trial) -> Judged:
    facts, call = facts_of(trial), trial.call()
    if facts["wrote"]:
        raise Violation("wrote", "the call changed x", call, 'assert not facts["wrote"]')
    if not all(same_bits(weights, frozen_at(trial.case)) for weights in facts["weights"]):
        assertion = 'assert facts["weights"][0].tobytes() == weights.tobytes()'
        raise Violation("shared", "the given weights were changed", call, assertion)
    return Judged()


class Freeze(Renormed):
    name = "freeze"
    signature = "f(weights=None)(x)"
    meaning = "every call restores the given weights, or else the first x that was seen"
    scenario = "freeze_scenario"
    renorm = Euclidean()

    @cached_property
    def properties(self) -> Sequence[Property]:
        return (
            RUNS,
            Property("restores", "every call gives the frozen weights", restores, decisive=True),
            Property(
                "inputs_unchanged",
                "the given weights are not written to, nor is x unless in place",
                leaves_inputs_alone,
            ),
            on_views(restores),
        )

    def cases(self, setting: Setting) -> Iterator[Case]:
        for case in self.renorm_cases(setting):
            if case.first.size <= MODEST:
                yield from (replace(case, parameters={"given": given}) for given in (False, True))

    def as_renorm(self, case: Case) -> Case:
        return Case({"x": case.first}, {"p": 2.0, "dim": 0, "maxnorm": 1.0})

    def is_valid(self, case: Case, setting: Setting) -> bool:
        return self.renorm.is_valid(self.as_renorm(case), setting)

    def in_range(self, case: Case, setting: Setting) -> bool:
        return self.is_valid(case, setting)  # copying is exact at any scale

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        x = operand(case, "x", views)
        given = [Operand("weights", frozen_at(case))] * case.parameters["given"]
        return self.playing(setting, [x, *given], _in_place=setting.in_place, _layout=x.layout)

    def passes(self, setting: Setting) -> Sequence[Pass]:
        def not_given(case: Case, _: Violation) -> Iterator[Case]:
            yield case.with_parameters(given=False)

        return [without_views, not_given, *array_passes(setting)]
