"""The properties of an operation that standardizes channels and keeps running statistics."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod, sqrt

import numpy as np

from weightcheck.impls.interface import Trouble
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.views import Shape
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks import statistics
from weightcheck.properties.checks.accuracy import (
    are_right,
    expected,
    formula_of,
    has_signature,
    matches_oracle,
    results,
)
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.patterns import MAX_RATIO
from weightcheck.properties.generation.recipes import Recipe
from weightcheck.properties.operation import Check, Property
from weightcheck.properties.outcomes import (
    Judged,
    NotJudged,
    Unsupported,
    Violation,
    prefixed,
    within,
)
from weightcheck.properties.passes import Passes
from weightcheck.properties.trial import Trial

BASIC = ("runs", "signature", "running_statistics", "accuracy")


def properties(operation: Builder, plain: Sequence[Recipe]) -> Iterator[Property]:
    yield Property(
        "running_statistics",
        "the new running mean and variance are within budget",
        partial(_statistics, training=True),
        applies=_trains,
        follows=("accuracy",),
        conventional=True,
        decisive=True,
    )
    yield Property(
        "inference",
        "inference changes no statistic",
        partial(_statistics, training=False),
        applies=lambda setting: setting.domain.allows("training", False),
    )
    relation = partial(Property, cases=partial(some_cases, operation, plain), follows=BASIC)
    yield relation(
        "layouts",
        "NHWC and NCHW agree",
        partial(_layouts_agree, operation),
        applies=lambda setting: len(setting.domain["layout"]) != 1,
        corollary=True,
    )
    meaning = "the running statistics are right when three steps each get those of the last"
    yield relation(
        "several_steps", meaning, _several_steps, applies=lambda s: _trains(s) and not s.in_place
    )

    meaning = (
        "the statistics of a long batch with two nonzero values are as tight as of a short one"
    )
    long_batches = _edge(operation, "long_batches", meaning, statistics.is_tight, _nearly_zero)
    yield replace(long_batches, severity="error", follows=BASIC[2:])
    yield _edge(
        operation, "constant_channel", "a constant channel gives its bias", _is_level, _constants
    )
    yield _edge(operation, "overflow", "nothing overflows sooner than the variance", _holds, _huge)
    yield _edge(
        operation, "summation", "long sums are nearly as accurate as blocked ones", _blocks, _long
    )


def _trains(setting: Setting) -> bool:
    return setting.domain.allows("training", True)


def wide_statistics(operation: Builder) -> Property:
    def check(trial: Trial) -> Judged:
        with prefixed("beside float32 arithmetic"):
            return are_right(trial, results(trial, "statistic"), model="fused")

    def cases(operation: Builder, setting: Setting) -> Iterator[Case]:
        step = 2 * setting.format.roundoff
        yield operation.example(setting, [[1, 2, 4]])
        yield operation.example(setting, [[1, 1 + step, 1 + 3 * step]], momentum=0.0)

    meaning = "statistics of half-precision data are as accurate as float32 allows"
    prop = _edge(operation, "wide_statistics", meaning, check, cases)
    return replace(prop, applies=lambda s: _trains(s) and s.format is not s.format.accumulator)


def some_cases(operation: Builder, plain: Sequence[Recipe], setting: Setting) -> Iterator[Case]:
    """A few of each mode, for properties that need further calls or compilations."""
    quick, full = (2, 4) if setting.framework.compiles else (6, 24)
    return operation.build_all(plain[: full if setting.profile.full_sweep else quick], setting)


def _edge(
    operation: Builder,
    name: str,
    meaning: str,
    check: Check,
    cases: Callable[[Builder, Setting], Iterator[Case]],
) -> Property:
    own = partial(cases, operation)
    return Property(name, meaning, check, "warning", _trains, own, needs=BASIC, shrinks=False)


def _statistics(trial: Trial, training: bool) -> Judged:
    if trial.case.parameters["training"] != training:
        raise NotJudged
    if training:
        return are_right(trial, results(trial, "statistic"))
    with prefixed("in inference"):
        return are_right(trial, results(trial, "statistic"))


def in_layout(operation: Builder, case: Case, setting: Setting, layout: str) -> Case:
    sizes = operation.geometry(case, setting.convention).sizes
    layout = setting.domain.fit("layout", layout)
    return next(Passes(operation, setting).reshaped(case, sizes, layout=layout))


def _layouts_agree(operation: Builder, trial: Trial) -> Judged:
    """Two answers that differ by more than both budgets cannot both be right."""
    layout = "NHWC" if trial.case.parameters["layout"] == "NCHW" else "NCHW"
    twins = [trial, trial.on(in_layout(operation, trial.case, trial.setting, layout))]
    right = [twin for twin in twins if twin.holds(partial(matches_oracle, mode="value"))]
    if not right:
        raise NotJudged
    with prefixed(f"unlike in {right[0].case.parameters['layout']}"):
        return matches_oracle(twins[right[0] is trial], "value")


def _several_steps(trial: Trial) -> Judged:
    """Each step is held to the statistics that the target itself gave in the one before."""
    operation, case, setting = formula_of(trial), trial.case, trial.setting
    if not case.parameters["training"]:
        raise NotJudged
    trial.presume(has_signature)
    names = results(trial, "statistic")
    kept = [name.removeprefix("new_") for name in names]
    images = ["x", "z"][: len(names) // 2]
    body = operation.expression(case, setting, "callee")
    step = f"lambda callee, {', '.join(images + kept)}: {body}"
    lists = f"[{', '.join(images)}], [{', '.join(kept)}]"
    call = replace(
        trial.call(), expression=f"three_steps({step}, {operation.callee(case, setting)}, {lists})"
    )
    try:
        replies = trial.bench.run(call).results
    except Trouble as trouble:
        if trouble.kind == "unsupported":
            raise Unsupported(trouble.detail) from None
        raise Violation(trouble.kind, f"a further call {trouble.detail}", call) from None

    judged = Judged(informative=False)
    for position, got in enumerate(replies):
        number, place = divmod(position, len(names))
        if not place:
            now, case = trial.on(case), case.with_arrays(**{k: -case.arrays[k] for k in images})
        right = expected(now, names[place])
        if got.values is None or (got.shape, got.dtype) != (
            right.value.shape,
            case.arrays[kept[place]].dtype.name,
        ):
            raise NotJudged
        words = f"{operation.results[names[place]].words} after step {number + 1}"
        judged |= within(call, words, got.values, right, f"wide(results[{position}])")
        case = case.with_arrays(**{kept[place]: got.values})
    return judged


def _holds(trial: Trial, model: Model = "stepwise") -> Judged:
    return are_right(trial, results(trial, "output", "statistic"), model=model)


def _blocks(trial: Trial) -> Judged:
    with prefixed("beside a blocked sum"):
        return _holds(trial, "blocked")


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


def _constants(operation: Builder, setting: Setting) -> Iterator[Case]:
    for n in (2, 3, 100) if setting.profile.full_sweep else (2,):
        for value in (0, 0.1, 1000001, 1001, 3e9):
            rows = np.full((1, n), min(value, setting.format.largest / 2))
            yield operation.example(setting, rows, bias=0.25)  # so that a relu hides nothing


def _huge(operation: Builder, setting: Setting) -> Iterator[Case]:
    size = min(0.6 * sqrt(setting.format.accumulator.largest), setting.format.largest / 2)
    yield operation.example(setting, [[size, -size] * 2])


def _long(operation: Builder, setting: Setting) -> Iterator[Case]:
    """On values so alike, the rounding errors of a running sum all point the same way."""
    longest = 2**17 if "filter" in operation.tensors else 2**20
    for n in dict.fromkeys((2**14, 2**17, longest) if setting.profile.full_sweep else (2**14,)):
        case = _as_images(
            operation.example(setting, np.tile([[100, 101], [0.1, 0.3]], n // 2)), (64, 64)
        )
        yield case
        if n == 2**17:
            yield in_layout(operation, case, setting, "NCHW")


def _nearly_zero(operation: Builder, setting: Setting) -> Iterator[Case]:
    """The mean is 0 in any order, and two squares are nonzero. A running mean meets them last."""
    for height in (33, 129, 513) if setting.profile.full_sweep else (33,):
        if not (n := statistics.level_length(height * 32, setting)):
            return
        rows = np.zeros((2, n))
        rows[:, -2:] = [[30, -30], [-700, 700]]
        case = _as_images(operation.example(setting, rows, momentum=0.25), (height, 32))
        yield in_layout(operation, case, setting, "NCHW" if height == 33 else "NHWC")


def _as_images(case: Case, sides: Shape) -> Case:
    if case.first.shape[3:] != (2,) or case.parameters["layout"] != "NHWC":
        return case
    if case.first.size % (2 * prod(sides)) or case.parameters.get("stride", 1) != 1:  # in a domain
        return case
    images = {k: x for k, x in case.arrays.items() if x.shape == case.first.shape}
    return case.with_arrays(**{k: x.reshape(-1, *sides, 2) for k, x in images.items()})
