"""How a target fares on long batches, outside the working range, and on invalid arguments."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import sqrt

import numpy as np

from weightcheck.oracles.bounded import Model
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.conduct import refuses, survives
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, NotJudged, Violation, prefixed, within
from weightcheck.properties.trial import Check, Trial
from weightcheck.properties.units.arguments import MAX_RATIO, in_layout
from weightcheck.properties.units.checks import (
    are_right,
    channels_are_independent,
    expected,
    has_signature,
    unit,
)
from weightcheck.properties.units.operation import UnitOperation

Cases = Callable[[UnitOperation, Setting], Iterator[Case]]


def edge_properties(operation: UnitOperation) -> list[Property]:
    def warning(name: str, meaning: str, check: Check, cases: Cases) -> Property:
        needs = ("runs", "signature", "accuracy", "running_statistics")
        own = partial(cases, operation)
        return Property(name, meaning, check, "warning", cases=own, needs=needs, shrinks=False)

    def refusal(name: str, what: str, spoil: Callable[[Case], Case]) -> Property:
        return refuses(name, what, lambda s: [spoil(operation.plain(s, [[1, 2], [3, 7]]))])

    properties = [
        Property(
            "long_batches",
            "the statistics of a long batch with two nonzero values are as tight as of a short one",
            partial(_holds, model="blocked"),
            cases=partial(_nearly_zero, operation),
            follows=("running_statistics", "accuracy"),
            needs=("runs", "signature", "accuracy", "running_statistics"),
            shrinks=False,
        ),
        warning("nan_kept", "a NaN reaches the result", _keeps_nan, _with_nan),
        warning("constant_channel", "a constant channel gives its bias", _is_level, _constants),
        warning("overflow", "nothing overflows sooner than the variance", _holds, _huge),
        warning("summation", "long sums are nearly as accurate as blocked ones", _blocks, _long),
        refusal("invalid_layout", "an unknown layout", with_unknown_layout),
        refusal("invalid_eps", "a negative eps", lambda c: c.with_parameters(eps=-1e-5)),
        # Too long rather than too short, so that an unchecked kernel reads its own memory.
        refusal(
            "invalid_scale",
            "a scale of the wrong size",
            lambda c: c.with_arrays(scale=np.resize(c.arrays["scale"], 3)),
        ),
    ]
    if operation.convolves:
        spoil = lambda c: c.with_arrays(z=c.first[:1])  # noqa: E731
        properties.append(refusal("invalid_z", "a z that only broadcasts to the output", spoil))
        check = partial(channels_are_independent, across_groups=True)
        apart = warning(
            "independent_groups", "a NaN spoils no other group's gradient", check, _groups
        )
        properties.append(
            replace(apart, applies=lambda s: "groups" in s.keywords and s.uses("reverse"))
        )
    else:
        meaning = "statistics of half-precision data are as accurate as float32 allows"
        wide = warning("wide_statistics", meaning, _has_wide_statistics, _narrow)
        properties.append(replace(wide, applies=lambda s: s.format is not s.format.accumulator))
    # Last, since it is the likeliest to take the worker down.
    return [*properties, warning("empty", "an empty batch returns or raises", _survives, _empty)]


def with_unknown_layout(case: Case) -> Case:
    """With all sides equal, so that the shapes fit whichever layout is assumed."""
    arrays = {k: np.resize(x, (2, 2, 2, 2)) if x.ndim == 4 else x for k, x in case.arrays.items()}
    return Case(arrays, {**case.parameters, "layout": "NWHC"})


def _keeps_nan(trial: Trial) -> Judged:
    if not (reply := survives(trial, "a NaN")):
        return Judged()
    if (y := reply.results[0].values) is None:
        raise NotJudged
    if not np.isnan(y).any():
        assertion = "assert np.isnan(read(results[0])).any()"
        message = "a NaN among the inputs leaves no trace in the result"
        raise Violation("swallowed", message, trial.call(), assertion, may_raise=True)
    return Judged()


def _with_nan(operation: UnitOperation, setting: Setting) -> Iterator[Case]:
    spoiled = operation.plain(setting, [[np.nan], [1.0]])
    yield spoiled
    yield spoiled.with_parameters(training=False)
    if operation.convolves:
        yield operation.plain(setting, [[1], [3]]).with_arrays(z=spoiled.first)


def _is_level(trial: Trial) -> Judged:
    """The result is the bias whatever the constant, so a modest constant's budget must do."""
    trial.presume(has_signature)
    x, format = trial.case.first, trial.setting.format
    modest = sqrt(trial.case.parameters["eps"]) * min(MAX_RATIO, 1 / sqrt(format.roundoff))
    right = expected(trial.on(trial.case.with_first(format.round(np.minimum(x, modest)))), "y")
    y = trial.reply().results[0].values
    assert y is not None
    with prefixed("on a constant channel"):
        return within(trial.call(), "the result", y, right, "wide(results[0])")


def _constants(operation: UnitOperation, setting: Setting) -> Iterator[Case]:
    for n in (2, 3, 100)[: 1 + 2 * setting.profile.full_sweep]:
        for value in (0, 0.1, 1000001, 1001, 3e9):
            case = operation.plain(setting, np.full((n, 1), min(value, setting.format.largest / 2)))
            yield case.with_arrays(bias=case.arrays["scale"] / 4)  # so that relu hides nothing


def _holds(trial: Trial, model: Model = "stepwise") -> Judged:
    return are_right(trial, ["y", *unit(trial).statistics], model=model)


def _huge(operation: UnitOperation, setting: Setting) -> Iterator[Case]:
    size = min(0.6 * sqrt(setting.format.accumulator.largest), setting.format.largest / 2)
    yield operation.plain(setting, np.resize([[size], [-size]], (4, 1)))


def _blocks(trial: Trial) -> Judged:
    with prefixed("beside a blocked sum"):
        return _holds(trial, "blocked")


def _long(operation: UnitOperation, setting: Setting) -> Iterator[Case]:
    """On values so alike, the rounding errors of a running sum all point the same way."""
    full = setting.profile.full_sweep
    lengths = [2**14] + [2**17] * full + [2**20] * (full and not operation.convolves)
    for n in lengths:
        case = operation.plain(setting, np.resize([[100, 0.1], [101, 0.3]], (n, 2)))
        yield (case := _as_images(case, 64, 64))
        if n == 2**17:
            yield in_layout(case, "NCHW")


def _nearly_zero(operation: UnitOperation, setting: Setting) -> Iterator[Case]:
    """The mean is 0 in any order, and two squares are nonzero. A running mean meets them last."""
    for rows in (33, 129, 513)[: 1 + 2 * setting.profile.full_sweep]:
        x = np.zeros((rows * 32, 2))
        x[-2:] = [[30, -700], [-30, 700]]
        case = _as_images(operation.plain(setting, x, momentum=0.25), rows, 32)
        yield in_layout(case, "NCHW" if rows == 33 else "NHWC")


def _as_images(case: Case, height: int, width: int) -> Case:
    images = {k: x for k, x in case.arrays.items() if x.shape == case.first.shape}
    return case.with_arrays(**{k: x.reshape(-1, height, width, 2) for k, x in images.items()})


def _has_wide_statistics(trial: Trial) -> Judged:
    with prefixed("beside float32 arithmetic"):
        return are_right(trial, unit(trial).statistics, model="fused")


def _narrow(operation: UnitOperation, setting: Setting) -> Iterator[Case]:
    step = 2 * setting.format.roundoff
    yield operation.plain(setting, [[1], [2], [4]])
    yield operation.plain(setting, [[1.0], [1 + step], [1 + 3 * step]], momentum=0.0)


def _groups(operation: UnitOperation, setting: Setting) -> Iterator[Case]:
    case = operation.plain(setting, [[1, 2], [3, 7], [4, 3]], groups=2)
    x = setting.format.round(np.arange(12).reshape(3, 1, 1, 4) ** 2)
    filter = setting.format.round(np.ones((2, 1, 1, 2)))
    yield case.with_arrays(x=x, dx=x, filter=filter, dfilter=filter)


def _survives(trial: Trial) -> Judged:
    survives(trial, "an empty batch")
    return Judged()


def _empty(operation: UnitOperation, setting: Setting) -> Iterator[Case]:
    case = operation.plain(setting, np.ones((0, 2)))
    yield from (case, case.with_parameters(training=False))
