"""Properties that relate several calls to each other."""

from dataclasses import replace
from functools import partial

import numpy as np

from weightcheck.impls.interface import Call, Trouble
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.oracles.resnet_unit import Evaluation
from weightcheck.oracles.unit import BRANCH, SOURCE
from weightcheck.properties.case import Case
from weightcheck.properties.outcomes import (
    Judged,
    NotJudged,
    Unsupported,
    Violation,
    prefixed,
    within,
)
from weightcheck.properties.trial import Trial
from weightcheck.properties.units.arguments import in_layout
from weightcheck.properties.units.checks import (
    expected,
    has_signature,
    matches_oracle,
    unit,
    words,
)
from weightcheck.properties.units.operation import GLUE, UnitOperation

SIGNS = (1, -1, 1)  # of the inputs in the steps of the glue `unit_steps`


def layouts_agree(trial: Trial) -> Judged:
    """Two answers that differ by more than both budgets cannot both be right."""
    layout = "NHWC" if trial.case.parameters["layout"] == "NCHW" else "NCHW"
    twins = [trial, trial.on(in_layout(trial.case, layout))]
    right = [twin for twin in twins if twin.holds(partial(matches_oracle, mode="value"))]
    if not right:
        raise NotJudged
    other = twins[right[0] is trial]
    with prefixed(f"unlike in {right[0].case.parameters['layout']}"):
        return matches_oracle(other, "value")


def follows_several_steps(trial: Trial) -> Judged:
    if not trial.case.parameters["training"]:
        raise NotJudged
    assert isinstance(trial.operation, UnitOperation)
    call, results = _through(trial, trial.operation.steps_glue)
    evaluation, judged = Evaluation(unit(trial)), Judged(informative=False)
    names = evaluation.unit.statistics
    for position, observed in enumerate(results):
        step, name = position // len(names) + 1, names[position % len(names)]
        right, source = evaluation.running(name, SIGNS[:step]), f"wide(results[{position}])"
        if observed.shape != right.value.shape:
            raise NotJudged
        judged |= within(call, f"{words(name)} after step {step}", observed, right, source)
    return judged


def fused_equals_unfused(trial: Trial) -> Judged:
    if "z" not in trial.case.arrays or not unit(trial).has_relu:
        raise NotJudged
    call, (fused, *summands) = _through(trial, f"{GLUE}:unit_unfused")
    if any(summand.shape != fused.shape for summand in summands):
        raise NotJudged
    right = expected(trial, "y")
    budget = right.budget.copy()
    for end in unit(trial).branches:
        for sign in (1, -1):
            budget += expected(trial.on(_alone(trial.case, end, sign)), "y").budget
    first, second = (summand.astype(budget.dtype) for summand in summands)
    # The glue's subtraction rounds only where both sides of relu are within their budgets of zero.
    judged = within(
        call,
        "the difference from the unfused result",
        fused.astype(budget.dtype) - np.maximum(first + second, 0),
        Expected(np.zeros_like(budget), budget),
        "wide(results[0]) - np.maximum(wide(results[1]) + wide(results[2]), 0)",
    )
    return replace(judged, informative=bool((right.value > budget).any()))


def _alone(case: Case, end: str, sign: int) -> Case:
    """One branch as a plain unit, with its output times the sign before relu."""
    arrays = {"x": case.arrays[SOURCE[end]], **{name: case.arrays[name + end] for name in BRANCH}}
    arrays |= {name: sign * arrays[name] for name in ("scale", "bias")}
    return Case(arrays, {**case.parameters, "stride": case.parameters[f"stride{end}"]})


def _through(trial: Trial, glue: str) -> tuple[Call, list[Array]]:
    """The results of another glue on the same arguments."""
    trial.presume(has_signature)
    call = replace(trial.call(), glue=glue)
    try:
        results = trial.bench.run(call).results
    except Trouble as trouble:
        if trouble.kind == "unsupported":
            raise Unsupported(trouble.detail) from None
        raise Violation(trouble.kind, f"a further call {trouble.detail}", call) from None
    values = [result.values for result in results if result.values is not None]
    if len(values) < len(results):
        raise NotJudged
    return call, values
