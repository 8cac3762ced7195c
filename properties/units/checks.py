"""Results, running statistics, intermediates and derivatives against the oracle."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np

from weightcheck.impls.interface import Mode, Returned
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.unit import Unit, stem
from weightcheck.properties import conduct
from weightcheck.properties.accuracy import check_form, derivative_names, runs
from weightcheck.properties.case import QUANTITY
from weightcheck.properties.conduct import MODEST, is_repeatable, plain_modes
from weightcheck.properties.outcomes import Judged, NotJudged, prefixed, within
from weightcheck.properties.trial import DURING, Trial
from weightcheck.properties.units.arguments import format_of, in_layout, unit_of

WORDS = {
    "y": "result",
    "mean": "new running mean",
    "var": "new running variance",
    "conv": "convolution's output",
    "saved_mean": "saved mean",
    "saved_invstd": "saved inverse deviation",
    "mask": "relu mask",
}


def words(name: str) -> str:
    return f"the {WORDS[stem(name)]}" + " of the shortcut" * name.endswith("_z")


def unit(trial: Trial) -> Unit:
    return unit_of(trial.case, trial.setting)


def returned(trial: Trial, name: str, mode: Mode, views: bool) -> tuple[Returned, str]:
    """One of the results, and its name in the standalone script."""
    position = trial.once(unit).results.index(name)
    if trial.setting.in_place and position:  # x comes first, and then all that was returned
        position += 1
    return trial.reply(mode, views).results[position], f"results[{position}]"


def handed_back(trial: Trial) -> list[str]:
    """The intermediates that the target offers. Inference has no statistics to save."""
    stages = [s for s in trial.once(unit).stages if trial.once(unit).training or "saved" not in s]
    return [s for s in stages if returned(trial, s, "value", False)[0].kind != "NoneType"]


def in_format_of(trial: Trial, name: str, **changes: Any) -> Trial:
    """For `check_form`, which takes the dtype and the device from the setting."""
    setting = replace(trial.setting, format=format_of(name, trial.setting.format), **changes)
    return Trial(replace(trial.bench, setting=setting), trial.case)


def check_result(trial: Trial, name: str, mode: Mode = "value", views: bool = False) -> None:
    got, source = returned(trial, name, mode, views)
    call, shape = trial.call(mode, views), expected(trial, name).value.shape
    is_stage = name in trial.once(unit).stages  # which may be kept in any floating-point type
    if not (is_stage and got.shape == shape and got.values is not None):
        check_form(in_format_of(trial, name), call, words(name), got, shape, source)


def expected(trial: Trial, name: str, model: Model = "stepwise") -> Expected:
    return trial.expected("value", model)[trial.once(unit).results.index(name)]


def has_signature(trial: Trial) -> Judged:
    return trial.once(_has_signature)


def _has_signature(trial: Trial) -> Judged:
    trial.presume(runs)
    for name in ("y", *trial.once(unit).statistics, *handed_back(trial)):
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
    for name in names:
        if views or mode != "value":
            check_result(trial, name, mode, views)
        got, source = returned(trial, name, mode, views)
        assert got.values is not None
        right = expected(trial, name, model)
        judged |= within(call, words(name) + DURING[mode], got.values, right, f"wide({source})")
    return judged


def is_accurate(trial: Trial) -> Judged:
    return trial.once(_is_accurate)


def _is_accurate(trial: Trial) -> Judged:
    """The stages go in their order, so that a failure names the first that is wrong."""
    trial.presume(has_signature)
    are_right(trial, handed_back(trial))
    return are_right(trial, ["y"])


def updates_statistics(trial: Trial) -> Judged:
    if not trial.case.parameters["training"]:
        raise NotJudged
    return are_right(trial, trial.once(unit).statistics)


def keeps_statistics(trial: Trial) -> Judged:
    if trial.case.parameters["training"]:
        raise NotJudged
    with prefixed("in inference"):
        return are_right(trial, trial.once(unit).statistics)


def matches_oracle(trial: Trial, mode: Mode, views: bool = False) -> Judged:
    """All that a call gives back is right: the statistics or the derivatives, and the result."""
    return trial.once(_matches_oracle, mode, views)


def _matches_oracle(trial: Trial, mode: Mode, views: bool) -> Judged:
    if QUANTITY[mode] == "value":
        return are_right(trial, ["y", *trial.once(unit).statistics], mode, views)
    trial.presume(has_signature)
    call, results = trial.call(mode, views), trial.reply(mode, views).results
    likes = [x.name for x in call.inputs if mode != "forward"] + ["y"]
    entries = zip(derivative_names(call), likes, trial.expected(QUANTITY[mode]), strict=False)
    judged = Judged(informative=False)
    for position, (name, like, right) in enumerate(entries, 1):
        got, source = results[position], f"results[{position}]"
        check_form(in_format_of(trial, like), call, name, got, right.value.shape, source)
        assert got.values is not None
        judged |= within(call, name, got.values, right, f"wide({source})")
    are_right(trial, ["y"], mode, views)
    return judged


def modes_that_are_right(trial: Trial) -> list[Mode]:
    """The plain modes that pass on this case, so that a failure on a variant of it is news."""
    trial.presume(partial(matches_oracle, mode="value"))
    return [m for m in plain_modes(trial.setting) if trial.holds(partial(matches_oracle, mode=m))]


def repeats(trial: Trial) -> Judged:
    trial.presume(has_signature)
    return is_repeatable(trial)


def handles_views(trial: Trial) -> Judged:
    if trial.case.first.size > 4 * MODEST:
        raise NotJudged
    return conduct.handles_views(trial, modes_that_are_right, matches_oracle)


def channels_are_independent(trial: Trial, across_groups: bool = False) -> Judged:
    """Groups may be computed as one convolution with zeros, which is right on finite values."""
    count = trial.once(unit).shape[3]
    if count < 2 or trial.case.first.size > MODEST:
        raise NotJudged
    modes, case = modes_that_are_right(trial), in_layout(trial.case, "NHWC")
    if "groups" in case.parameters and not across_groups:
        modes = ["value"]
    if "filter" in case.arrays:
        filter = case.arrays["filter"].copy()
        filter[count // 2] = np.nan
        case = case.with_arrays(filter=filter)
    else:
        x = case.first.copy()
        x[[0, -1], [0, -1], [0, -1], count // 2] = np.nan  # where a neighbour's loop would overrun
        case = case.with_first(x)
    poisoned = trial.on(in_layout(case, trial.case.parameters["layout"]))
    with prefixed("with a NaN in another channel"):
        runs(poisoned)
        return reduce(or_, (matches_oracle(poisoned, mode) for mode in modes))
