"""The ResNet unit as a layer: the unit's checks, on a layer that is loaded with its arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

from weightcheck.impls.interface import Call, Mode
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.accuracy import matches_oracle
from weightcheck.properties.checks.basic import refuses
from weightcheck.properties.domain import Traits
from weightcheck.properties.generation.recipes import Recipe
from weightcheck.properties.operation import Check, Property
from weightcheck.properties.ops import resnet_start
from weightcheck.properties.ops.batch_norm import EVERY, plain_recipes
from weightcheck.properties.ops.resnet_sweep import ADDED, plain_forms
from weightcheck.properties.ops.resnet_unit import ResNetUnit
from weightcheck.properties.outcomes import Judged, NotJudged, prefixed
from weightcheck.properties.spec.arguments import Given
from weightcheck.properties.spec.geometry import Sizes
from weightcheck.properties.trial import Trial

SHARED = (
    "runs",
    "signature",
    "accuracy",
    "running_statistics",
    "inference",
    "invalid_layout",
    "nan_kept",
    "given_shapes",
    "outside_domain",
)


class ResNetLayer(ResNetUnit):
    name = "resnet_layer"
    signature = "f(inputs, outputs, k, *, seed, dtype, …)"
    positional = ResNetUnit().positional
    meaning = "a layer that computes the unit, and keeps its running statistics"
    differentiable = False  # loading a layer cuts it off from the arrays that it was given

    def __init__(self, switch: str = "is_test") -> None:
        self.switch = switch  # the one that turns training off, or else one that asks for a z

    @cached_property
    def properties(self) -> Sequence[Property]:
        def missing_z(switch: str) -> Property:
            cases = lambda setting: [self.example(setting, [[1, 3]])]  # noqa: E731
            refusal = refuses(f"{switch}_without_z", f"{switch} without a z", cases)
            check = partial(_switched, switch, refusal.check)
            return replace(refusal, check=check, applies=lambda s: s.domain.allows("z", "none"))

        shared = {prop.name: prop for prop in ResNetUnit().properties}
        found = [
            *(shared[name] for name in SHARED),
            replace(shared["several_steps"], cases=self.some_cases),
            Property(
                "global_statistics",
                "use_global_stats, like is_test, normalizes with the running statistics",
                partial(_switched, "use_global_stats", _is_frozen),
                cases=lambda s: (
                    case.with_parameters(training=False) for case in self.some_cases(s)
                ),
                follows=("accuracy", "inference"),
            ),
            resnet_start.PROPERTY,
            missing_z("fuse_add"),
            missing_z("has_shortcut"),
        ]
        return sorted(found, key=lambda prop: prop.severity)

    def recipes(self, setting: Setting) -> Iterator[Recipe]:
        """The unit's own audit has the long sums. Half of these leave the defaults alone."""
        count = 21 if setting.profile.full_sweep and not setting.framework.compiles else 6
        for turn, recipe in enumerate(plain_recipes(plain_forms(count))):
            if turn % 2 != turn // 4 % 2:
                recipe = recipe.but(turn=turn)
            if turn % 6 in (2, 4) and recipe.extra == {*ADDED}:
                recipe = recipe.but(extra=frozenset())
            yield from (recipe.but(filling=filling, seed=setting.seed + turn) for filling in EVERY)

    def further_cases(self, setting: Setting) -> Iterator[Case]:
        return iter(())

    def search_space(self, setting: Setting) -> Any:
        return None

    def some_cases(self, setting: Setting) -> Iterator[Case]:
        return islice(self.cases(setting), 0, 4 * len(EVERY), len(EVERY))

    def can_pass(self, sizes: Sizes, given: Given, setting: Setting) -> bool:
        one_k = not given["filter_z"] or sizes["k"] == sizes["k_z"]
        return one_k and super().can_pass(sizes, given, replace(setting, keywords=frozenset()))

    def keywords(self, setting: Setting) -> list[str]:
        return [name for name in self.by_keyword if not self.options[name].if_named]

    def callee(self, case: Case, setting: Setting) -> str:
        return f"layer_as_unit(function, {self.switch!r})"

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        return (
            resnet_start.call(case)
            if "seed" in case.parameters
            else super().call(case, setting, mode)
        )

    def optional_forms(self, case: Case, setting: Setting) -> list[str]:
        return [] if "seed" in case.parameters else super().optional_forms(case, setting)

    def traits(self, case: Case, setting: Setting) -> Traits:
        return {} if "seed" in case.parameters else super().traits(case, setting)

    def validated(self, case: Case, setting: Setting, valid: bool) -> Case:
        if "seed" in case.parameters:
            return resnet_start.validated(case)
        return super().validated(case, setting, valid)

    def received(self, arguments: dict[str, Any], setting: Setting) -> dict[str, Any]:
        raise ValueError("judge a layer's result as one of resnet_unit")


def _switched(switch: str, check: Check, trial: Trial) -> Judged:
    return check(Trial(replace(trial.bench, operation=ResNetLayer(switch)), trial.case))


def _is_frozen(trial: Trial) -> Judged:
    if trial.case.parameters["training"]:
        raise NotJudged
    with prefixed("with use_global_stats"):
        trial.reply()
        return matches_oracle(trial, "value")
