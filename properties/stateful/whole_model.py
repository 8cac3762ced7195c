"""The declaration of max-norm on a whole model."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from weightcheck.impls.interface import Call, Mode
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.ops.layers import LIMITED, either
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.basic import with_nan
from weightcheck.properties.operation import Pass, Property
from weightcheck.properties.ops.renorm import Renorm
from weightcheck.properties.outcomes import Violation
from weightcheck.properties.shrinking import clutter, without_views
from weightcheck.properties.stateful.children import child_properties, kind_of
from weightcheck.properties.stateful.models import DEFAULTS, RANKS, by_position, models
from weightcheck.properties.stateful.operation import (
    Stateful,
    array_passes,
    ask,
    operand,
    peaks_in_range,
)
from weightcheck.properties.trial import Trial


class MaxNormModel(Stateful):
    name = "max_norm_model"
    signature = "f(model, *, maxnorm=2, last_maxnorm=0.5)"
    meaning = "each child's weight but a batch norm's is renormed along dim 0, the last tighter"
    keys = Renorm.keys
    scenario = "max_norm_scenario"

    @cached_property
    def properties(self) -> Sequence[Property]:
        return child_properties(lambda trial: trial.once(_rights), _each_with_nan)

    def cases(self, setting: Setting) -> Iterator[Case]:
        return models(setting)

    def is_valid(self, case: Case, setting: Setting) -> bool:
        kinds, limits = case.parameters["children"], DEFAULTS | case.parameters["limits"]
        weighted = {f"weight_{k}": kind for k, kind in enumerate(kinds) if RANKS[kind]}
        return (
            list(weighted) == list(case.arrays) != []
            and list(limits) == list(DEFAULTS)
            and 0 < limits["last_maxnorm"] <= limits["maxnorm"]
            and all(
                x.ndim in RANKS[kind]
                and (kind == "batch_norm" or x.ndim >= setting.convention.min_rank)
                and x.size
                and np.isfinite(x).all()
                for kind, x in zip(weighted.values(), case.arrays.values(), strict=True)
            )
        )

    def in_range(self, case: Case, setting: Setting) -> bool:
        return self.is_valid(case, setting) and all(
            peaks_in_range(x, Slicing.of(x.shape, 0, setting.convention), zero=True)
            for x in case.arrays.values()
        )

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        weights = [operand(case, name, views) for name in case.arrays]
        children = [
            kind_of(case.arrays[f"weight_{k}"].ndim) if kind == "layer" else kind
            for k, kind in enumerate(case.parameters["children"])
        ]
        return self.playing(
            setting,
            weights,
            children=children,
            arguments=case.parameters["limits"],
            _alone=False,
            _layouts=[x.layout for x in weights],
        )

    def complexity(self, case: Case, setting: Setting) -> tuple[float, ...]:
        kinds, arrays = case.parameters["children"], case.arrays.values()
        return (
            len(kinds),
            len(case.layouts) + len(case.parameters["limits"]) + kinds.count("embedding"),
            sum(x.size for x in arrays),
            sum(x.ndim for x in arrays),
            sum(clutter(x, setting.format) for x in arrays),
        )

    def effort(self, case: Case) -> float:
        return 1 + sum(x.size for x in case.arrays.values()) / 2**13

    def passes(self, setting: Setting) -> Sequence[Pass]:
        return [without_views, _fewer_children, _plainer, *array_passes(setting)]


def _each_with_nan(setting: Setting) -> Iterator[Case]:
    case = Case({"weight_0": setting.format.round([[3, 4]])}, {"children": ["layer"], "limits": {}})
    yield with_nan(case, "weight_0")
    yield case.with_parameters(limits=dict.fromkeys(DEFAULTS, np.nan))


def _fewer_children(case: Case, _: Violation) -> Iterator[Case]:
    kinds = case.parameters["children"]
    for gone in range(len(kinds)):
        rest = kinds[:gone] + kinds[gone + 1 :]
        kept = [name for name in case.arrays if name != f"weight_{gone}"]
        arrays = by_position(rest, [case.arrays[name] for name in kept])
        renamed = zip(arrays, kept, strict=True)
        layouts = {new: case.layouts[old] for new, old in renamed if old in case.layouts}
        yield Case(arrays, {**case.parameters, "children": rest}, layouts)


def _plainer(case: Case, _: Violation) -> Iterator[Case]:
    yield case.with_parameters(limits={})
    kinds = case.parameters["children"]
    yield case.with_parameters(children=["layer" if k == "embedding" else k for k in kinds])


def _rights(trial: Trial) -> Mapping[str, Expected]:
    case, setting = trial.case, trial.setting
    maxnorm, last = (DEFAULTS | case.parameters["limits"]).values()
    kinds = case.parameters["children"]
    limited = [k for k, kind in enumerate(kinds) if kind in ("layer", "embedding")]

    def to(k: int, *limits: float) -> Expected:
        x = case.arrays[f"weight_{k}"]
        parameters: dict[str, Any] = {"p": 2.0, "limits": limits, "convention": setting.convention}
        slicing = Slicing.of(x.shape, 0, setting.convention)
        return ask(trial, LIMITED, slicing, {"x": x}, parameters, setting.format)[0]

    # The last weight may be held to both limits in turn, or to its own alone.
    return {
        f"{k}.weight": either(to(k, last), to(k, maxnorm, last))
        if k == limited[-1]
        else to(k, maxnorm)
        for k in limited
    }
