"""The declaration of the ResNet unit as a layer: the unit's checks, on a layer that is loaded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

from weightcheck.impls.interface import Call, Mode
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import Expected
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.conduct import refuses
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, NotJudged, prefixed
from weightcheck.properties.trial import Check, Trial
from weightcheck.properties.units import checks, start
from weightcheck.properties.units.declaration import ResNetUnit
from weightcheck.properties.units.edges import with_unknown_layout
from weightcheck.properties.units.sweep import EPSILONS, EVERY, MOMENTA, some_forms

GLUE = "weightcheck.impls.glue.resnet_layer"
SHARED = ("runs", "signature", "accuracy", "running_statistics", "inference")


class ResNetLayer(ResNetUnit):
    name = "resnet_layer"
    signature = "f(inputs, outputs, k, *, seed, dtype, …)"
    meaning = "a layer that computes the unit, and keeps its running statistics"
    steps_glue = f"{GLUE}:layer_steps"

    def __init__(self, switch: str = "is_test") -> None:
        self.switch = switch  # the one that turns training off, or else one that asks for a z

    @cached_property
    def properties(self) -> Sequence[Property]:
        def missing_z(switch: str) -> Property:
            refusal = refuses(f"{switch}_without_z", f"{switch} without a z", self.without_z)
            return replace(refusal, check=partial(_switched, switch, refusal.check))

        shared = {prop.name: prop for prop in ResNetUnit().properties}
        return [
            *(shared[name] for name in SHARED),
            replace(shared["several_steps"], cases=self.some_cases),
            Property(
                "global_statistics",
                "use_global_stats, like is_test, normalizes with the running statistics",
                partial(_switched, "use_global_stats", _is_frozen),
                cases=self.frozen_cases,
                follows=("accuracy", "inference"),
            ),
            start.PROPERTY,
            refuses("invalid_layout", "an unknown layout", self.unknown_layout),
            missing_z("fuse_add"),
            missing_z("has_shortcut"),
        ]

    def cases(self, setting: Setting) -> Iterator[Case]:
        """The unit's own audit has the long sums. Half of these leave the defaults alone."""
        count = 21 if setting.profile.full_sweep and not setting.framework.compiles else 6
        for turn, (form, _) in enumerate(islice(some_forms(True, one_padding=True), count)):
            if turn % 2 != turn // 4 % 2:
                momentum, eps = MOMENTA[turn % len(MOMENTA)], EPSILONS[turn % len(EPSILONS)]
                form = replace(form, momentum=momentum, eps=eps)
            form = replace(form, adds=False) if turn % 6 in (2, 4) else form
            fillings = (replace(f, seed=setting.seed + turn) for f in EVERY)
            yield from self.build_all(((form, filling) for filling in fillings), _plain(setting))

    def some_cases(self, setting: Setting) -> Iterator[Case]:
        return islice(self.cases(setting), 0, 4 * len(EVERY), len(EVERY))

    def frozen_cases(self, setting: Setting) -> Iterator[Case]:
        return (case.with_parameters(training=False) for case in self.some_cases(setting))

    def without_z(self, setting: Setting) -> list[Case]:
        return [self.plain(setting, [[1], [3]])]

    def unknown_layout(self, setting: Setting) -> list[Case]:
        return [with_unknown_layout(self.plain(setting, [[1, 2], [3, 7]]))]

    def is_valid(self, case: Case, setting: Setting) -> bool:
        sides = {x.shape[2] for name, x in case.arrays.items() if name.startswith("filter")}
        return len(sides) == 1 and super().is_valid(case, _plain(setting))

    def vet(self, case: Case, setting: Setting, valid: bool) -> None:
        if "seed" in case.parameters:
            start.vet(case)
        else:
            super().vet(case, _plain(setting), valid)

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        """Always for the value: loading a layer cuts it off from the arrays that it was given."""
        if "seed" in case.parameters:
            return start.call(case, f"{GLUE}:layer_start")
        call = super().call(case, _plain(setting), "value")
        parameters = (*call.parameters, ("switch", self.switch))
        return replace(call, parameters=parameters, glue=f"{GLUE}:layer_results")

    def expect(self, case: Case, setting: Setting, what: Quantity, model: Model) -> list[Expected]:
        return super().expect(case, setting, "value", model)

    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        raise ValueError("judge a layer's result as one of resnet_unit")


def _plain(setting: Setting) -> Setting:
    """Without derivatives, and without the unit's optional keywords."""
    return replace(setting, order=0, keywords=frozenset())


def _switched(switch: str, check: Check, trial: Trial) -> Judged:
    return check(Trial(replace(trial.bench, operation=ResNetLayer(switch)), trial.case))


def _is_frozen(trial: Trial) -> Judged:
    if trial.case.parameters["training"]:
        raise NotJudged
    with prefixed("with use_global_stats"):
        trial.reply()
        return checks.matches_oracle(trial, "value")
