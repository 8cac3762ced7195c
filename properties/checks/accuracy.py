"""Results and derivatives against the oracle."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from weightcheck.impls.interface import Call, Mode, Returned
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.exact import ORDER
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.oracle import OUTPUT
from weightcheck.properties.case import QUANTITY, Case, Setting
from weightcheck.properties.checks.basic import check_form, runs
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, within
from weightcheck.properties.spec.formula import Formula
from weightcheck.properties.trial import DURING, Trial


def formula_of(trial: Trial) -> Formula:
    return cast(Formula, trial.operation)


def results(trial: Trial, *roles: str) -> list[str]:
    """The names of those with any of these roles, or of all."""
    operation = formula_of(trial)
    return [
        k
        for k in operation.results_of(trial.case)
        if not roles or operation.results[k].role in roles
    ]


def returned(
    trial: Trial, name: str, mode: Mode = "value", views: bool = False
) -> tuple[Returned, str]:
    """One of the results, and its name in the standalone script."""
    position = 0 if name == OUTPUT else results(trial).index(name)
    if trial.setting.in_place and position:
        position += 1  # the tensor comes first, and then all that was returned
    replies = trial.reply(mode, views).results
    if position and QUANTITY[mode] != "value":  # it follows the derivatives
        position += len(replies) - len(formula_of(trial).outputs)
    return replies[position], f"results[{position}]"


def expected(trial: Trial, name: str, model: Model = "stepwise") -> Expected:
    return trial.expected("value", model)[results(trial).index(name)]


def handed_back(trial: Trial) -> list[str]:
    """The intermediates that the target offers, and that mean something in this case."""
    offered = (
        k for k in results(trial, "intermediate") if returned(trial, k)[0].kind != "NoneType"
    )
    return [
        k for k in offered if trial.case.first.size and np.isfinite(expected(trial, k).budget).any()
    ]


def _given(trial: Trial, names: Iterable[str]) -> Iterator[str]:
    """Without the optional results that the target leaves out."""
    specs = formula_of(trial).results
    return (k for k in names if not specs[k].optional or returned(trial, k)[0].kind != "NoneType")


def check_result(trial: Trial, name: str, mode: Mode = "value", views: bool = False) -> None:
    operation, (got, source) = formula_of(trial), returned(trial, name, mode, views)
    shape = operation.geometry(trial.case, trial.setting.convention).result_view(name).shape
    words = operation.results[name].words + DURING[mode]
    dtypes = operation.result_dtypes(name, trial.case, trial.setting)
    if QUANTITY[mode] != "value":  # it may have been cast to its cotangent's
        dtypes = operation.output_dtypes(trial.case)
    check_form(trial, trial.call(mode, views), words, got, shape, source, dtypes)


def has_signature(trial: Trial) -> Judged:
    return trial.once(_has_signature)


def _has_signature(trial: Trial) -> Judged:
    trial.presume(runs)
    for name in _given(trial, (*results(trial, "output", "statistic"), *handed_back(trial))):
        check_result(trial, name)
    return Judged()


def are_right(
    trial: Trial,
    names: Iterable[str],
    mode: Mode = "value",
    views: bool = False,
    model: Model = "stepwise",
) -> Judged:
    trial.presume(has_signature)
    call, judged = trial.call(mode, views), Judged(informative=False)
    for name in _given(trial, names):
        if views or mode != "value":
            check_result(trial, name, mode, views)
        got, source = returned(trial, name, mode, views)
        assert got.values is not None
        words = formula_of(trial).results[name].words + DURING[mode]
        judged |= within(call, words, got.values, expected(trial, name, model), f"wide({source})")
    return judged


def is_accurate(trial: Trial, model: Model = "stepwise") -> Judged:
    return trial.once(_is_accurate, model)


def _is_accurate(trial: Trial, model: Model) -> Judged:
    """The intermediates go first and in their order, so that a failure names the earliest."""
    trial.presume(has_signature)
    are_right(trial, handed_back(trial), model=model)
    return are_right(trial, results(trial, "output"), model=model)


def matches_oracle(
    trial: Trial, mode: Mode, views: bool = False, model: Model = "stepwise"
) -> Judged:
    """All that a call gives back is right: the statistics or the derivatives, and the output."""
    return trial.once(_matches_oracle, mode, views, model)


def _matches_oracle(trial: Trial, mode: Mode, views: bool, model: Model) -> Judged:
    if mode == "value" and not views:
        return is_accurate(trial, model) | are_right(
            trial, results(trial, "statistic"), model=model
        )
    if QUANTITY[mode] == "value":
        return are_right(trial, results(trial, "output", "statistic"), mode, views, model)
    trial.presume(has_signature)
    replies, call = trial.reply(mode, views).results, trial.call(mode, views)
    dtypes = [[x.values.dtype.name] for x in call.inputs if mode != "forward"]
    operation, rights = formula_of(trial), trial.expected(QUANTITY[mode], model)
    dtypes += [operation.output_dtypes(trial.case)] * len(operation.outputs)
    entries = zip(derivative_names(operation, call), dtypes, rights, strict=False)
    judged = Judged(informative=False)
    for position, (name, allowed, right) in enumerate(entries, 1):
        got, source = replies[position], f"results[{position}]"
        check_form(trial, call, name, got, right.value.shape, source, allowed)
        assert got.values is not None
        judged |= within(call, name, got.values, right, f"wide({source})")
    are_right(trial, operation.outputs, mode, views, model)
    return judged


def derivative_names(operation: Formula, call: Call) -> list[str]:
    inputs = [x.name for x in call.inputs]
    of_each = ["", *(f" of {operation.results[name].words}" for name in operation.outputs[1:])]
    cotangents = [f"the cotangent{of}" for of in of_each]
    return {
        "reverse": [f"the gradient for {x}" for x in inputs],
        "reverse_with_graph": [f"the gradient for {x} with create_graph=True" for x in inputs],
        "interleaved": [f"the gradient for {x} alone{DURING[call.mode]}" for x in inputs],
        "forward": [f"the forward-mode derivative{of}" for of in of_each],
        "second": [f"the second derivative for {x}" for x in (*inputs, *cotangents)],
    }.get(call.mode, [])


def _derivative(name: str, meaning: str, mode: Mode, every: int = 1) -> Property:
    return Property(
        name,
        meaning,
        partial(matches_oracle, mode=mode),
        # Every framework is asked for the plain modes, so that one without them says so.
        applies=lambda setting: mode in ("reverse", "second") or setting.uses(mode),
        follows=("accuracy",) if mode == "reverse" else ("accuracy", "gradient"),
        order=ORDER[QUANTITY[mode]],
        against=QUANTITY[mode],
        every=every,
        conventional=True,
    )


def seldom(operation: Formula) -> int:
    """One case in so many suits a check that calls the target anew for each array."""
    return max(3, 2 * len(operation.tensors) - 1)


def properties(
    operation: Formula, sample: Callable[[Setting, int], Iterator[Case]]
) -> Iterator[Property]:
    yield Property("runs", "the call returns", runs, conventional=True)
    yield Property(
        "signature", "each result has its shape, dtype and device", has_signature, conventional=True
    )
    yield Property(
        "accuracy",
        "each element is within its error budget",
        is_accurate,
        against="value",
        conventional=True,
        decisive=True,
    )
    yield _derivative("gradient", "reverse mode is within budget", "reverse")
    every = 1 if len(operation.tensors) <= 2 else 2
    yield _derivative(
        "gradient_with_graph", "so it is with create_graph=True", "reverse_with_graph", every
    )
    meaning = "so it is with frozen inputs, calls in between, and a second backward pass"
    yield _derivative("gradient_in_a_model", meaning, "interleaved", seldom(operation))
    yield _derivative("second_derivative", "the gradient's gradient is too", "second")
    # JAX derives reverse mode from the forward rules, so `gradient` tries those on every shape.
    forward = _derivative("forward_mode", "forward mode is within budget", "forward")
    yield replace(forward, cases=lambda setting: sample(setting, 2 * seldom(operation)))
    yield Property(
        "eager",
        "the result is also right without jit",
        partial(matches_oracle, mode="eager"),
        applies=lambda setting: setting.uses("eager"),
        cases=lambda setting: sample(setting, 40),
        follows=("accuracy", "running_statistics"),
        conventional=True,
    )
