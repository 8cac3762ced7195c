"""The declaration of folding batch norm into a convolution."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial, reduce
from operator import index, or_
from typing import Any

import numpy as np

from weightcheck.impls.interface import Call, Mode, Operand
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.folding import Folding
from weightcheck.oracles.formats import Array
from weightcheck.oracles.unit import VECTORS
from weightcheck.properties.accuracy import check_form, runs
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.conduct import leaves_inputs_alone, refuses, wrote_nothing
from weightcheck.properties.operation import Formula, Move, Property, like
from weightcheck.properties.outcomes import Judged, NotJudged, Violation, prefixed, within
from weightcheck.properties.slices.recipes import FACTOR, HIGHEST
from weightcheck.properties.trial import Bench, Trial
from weightcheck.properties.units import folding_cases, moves
from weightcheck.properties.units.arguments import EPS_RANGE
from weightcheck.properties.units.folding_cases import PARAMETERS
from weightcheck.properties.units.operation import GLUE
from weightcheck.properties.units.values import mess, plainer_values

RESULTS = ("the folded weight", "the folded bias")


class FoldBatchNorm(Formula):
    name = "fold_batch_norm"
    signature = "f(weight, conv_bias, scale, bias, mean, var, *, eps, groups, transposed)"
    meaning = "weight, bias of one convolution that computes BN(conv(x)) in inference"
    inputs = ("weight", *VECTORS)
    nested = ("conv_bias",)
    keys = ("eps_position",)

    @cached_property
    def properties(self) -> Sequence[Property]:
        return [
            Property("runs", "the call returns", runs),
            Property(
                "signature", "both results have their shape, dtype and device", _has_signature
            ),
            Property(
                "accuracy",
                "each element is within its error budget",
                _is_accurate,
                against="value",
                conventional=True,
                decisive=True,
            ),
            Property("inputs_unchanged", "no input is written to", leaves_inputs_alone),
            Property(
                "views",
                "transposed, strided and offset views are handled as well",
                _handles_views,
                applies=lambda setting: setting.framework.mutable,
            ),
            refuses("invalid_scale", "a scale of the wrong size", folding_cases.oversized_scale),
        ]

    def cases(self, setting: Setting) -> Iterator[Case]:
        return folding_cases.cases(setting)

    def shared_cases(self, setting: Setting) -> Iterable[Case]:
        return [folding_cases.build(setting, folding_cases.GEOMETRIES[0], False, True, 0)]

    def is_valid(self, case: Case, setting: Setting) -> bool:
        try:
            folding_cases.validate(case, setting)
        except ValueError:
            return False
        return all(np.isfinite(array).all() for array in case.arrays.values())

    def in_range(self, case: Case, setting: Setting) -> bool:
        sizes = {name: np.abs(array.astype(float)) for name, array in case.arrays.items()}
        scale = sizes["scale"]
        return bool(
            self.is_valid(case, setting)
            and EPS_RANGE[0] <= case.parameters["eps"] <= EPS_RANGE[1]
            and ((scale == 0) | (scale >= 2.0**-FACTOR) & (scale <= 2.0**FACTOR)).all()
            and ((case.arrays["var"] >= 0) & (sizes.pop("var") <= 4.0**HIGHEST)).all()
            and all(size.max() <= 2.0**HIGHEST for size in sizes.values())
        )

    def vet(self, case: Case, setting: Setting, valid: bool) -> None:
        if [name for name in case.arrays if name != "conv_bias"] != [*self.inputs]:
            raise ValueError(f"a stored case lacks an input of {self.name}")
        hash(self.call(case, setting, "value").parameters)
        if valid:
            folding_cases.validate(case, setting)

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        """Always for the value: folding is done once, and is not differentiated."""
        layouts = case.layouts if views else {}
        return Call(
            "value",
            tuple(Operand(k, x, layouts.get(k, "contiguous")) for k, x in case.arrays.items()),
            tuple((key, case.parameters[key]) for key in PARAMETERS),
            glue=f"{GLUE}:folding_results",
            several=True,
        )

    def expect(self, case: Case, setting: Setting, what: Quantity, model: Model) -> list[Expected]:
        given = (setting.format, case.arrays, setting.convention, setting.on_gpu)
        return Folding(*given, **case.parameters).fast(model)

    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        weight, conv_bias, *vectors, eps, groups, transposed = arguments
        if not isinstance(conv_bias, np.ndarray | None):
            raise ValueError("conv_bias must be an array or None")
        arrays = {"weight": weight} | ({} if conv_bias is None else {"conv_bias": conv_bias})
        parameters = {
            "eps": PARAMETERS["eps"] if eps is None else float(eps),
            "groups": 1 if groups is None else index(groups),
            "transposed": bool(transposed),
        }
        case = Case(arrays | dict(zip(VECTORS, vectors, strict=True)), parameters)
        folding_cases.validate(case, setting)
        return case

    def unpack(self, result: Any, case: Case) -> Mapping[str, Array]:
        if not (isinstance(result, list) and len(result) == 2):
            raise TypeError("the result must be weight, bias")
        models = (case.first, case.arrays["bias"].astype(case.first.dtype))
        return {k: like(model, x, k) for k, model, x in zip(RESULTS, models, result, strict=True)}

    def moves(self, setting: Setting) -> Sequence[Move]:
        return [moves.without_views, folding_cases.smaller, plainer_values]

    def complexity(self, case: Case, setting: Setting) -> tuple[float, ...]:
        unusual = sum(case.parameters[key] != usual for key, usual in PARAMETERS.items())
        return (case.first.size, len(case.arrays), len(case.layouts), unusual, *mess(case))

    def likely_cause(self, bench: Bench, case: Case, violation: Violation, explained: bool) -> str:
        traits = [f"{k}={v}" for k, v in case.parameters.items() if v != PARAMETERS[k]]
        traits += ["a conv_bias"] * ("conv_bias" in case.arrays)
        return f"The simplest failing case found has {' and '.join(traits)}." if traits else ""


def _results(trial: Trial, views: bool) -> list[tuple[str, Array, Expected, str]]:
    """Each result's name, values, right values and source, once its form is checked."""
    found, results = [], trial.reply(views=views).results
    for position, (name, right) in enumerate(zip(RESULTS, trial.expected(), strict=True)):
        position += position * trial.setting.in_place  # the weight comes first, then both results
        got, source = results[position], f"results[{position}]"
        check_form(trial, trial.call(views=views), name, got, right.value.shape, source)
        assert got.values is not None
        found.append((name, got.values, right, f"wide({source})"))
    return found


def _has_signature(trial: Trial) -> Judged:
    trial.presume(runs)
    _results(trial, views=False)
    return Judged()


def _is_accurate(trial: Trial, views: bool = False) -> Judged:
    trial.presume(_has_signature)
    judge = partial(within, trial.call(views=views))
    return reduce(or_, (judge(*result) for result in _results(trial, views)))


def _handles_views(trial: Trial) -> Judged:
    if not trial.case.layouts:
        raise NotJudged
    trial.presume(_is_accurate)
    with prefixed("on a view"):
        judged = _is_accurate(trial, views=True)
    if not trial.reply().changed:
        wrote_nothing(trial, "value", views=True)
    return judged
