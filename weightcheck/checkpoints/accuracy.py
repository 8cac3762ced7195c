"""Each target's error on a layer's weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from weightcheck.checkpoints.records import Accuracy
from weightcheck.checkpoints.slices import indices, relative_errors, rounded, rows_of
from weightcheck.impls.execution import MAX_RESULT
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array, Format
from weightcheck.properties.case import Case
from weightcheck.properties.checks.accuracy import has_signature
from weightcheck.properties.confirmation import OWN_DATA, confirmed
from weightcheck.properties.generation.patterns import FACTOR, HIGHEST, LOWEST, MAX_LENGTH
from weightcheck.properties.operation import Bench
from weightcheck.properties.outcomes import OutOfPatience, Unsupported, Violation, within
from weightcheck.properties.trial import Trial
from weightcheck.report.records import Status


def accuracies(parts: Sequence[Case], format: Format, benches: dict[str, Bench]) -> list[Accuracy]:
    judged: dict[str, list[tuple[Array, ...]]] = {name: [] for name in benches}
    obstacles: dict[str, tuple[Status, str]] = {}
    for part in parts if benches else ():
        case = rounded(part, format)
        oracle = _oracle(case, next(iter(benches.values())))
        for name in sorted(benches, key=lambda name: benches[name].setting.convention.eps):
            try:
                if name not in obstacles:
                    judged[name].append(_judge(Trial(benches[name], case, lenient=False), oracle))
            except Unsupported as reason:
                obstacles[name] = "unsupported", str(reason)
            except OutOfPatience as reason:
                obstacles[name] = "inconclusive", str(reason)
            except Violation as violation:
                obstacles[name] = "fail", violation.message
    return [
        Accuracy(name, format.name, obstacles[name][0], detail=obstacles[name][1])
        if name in obstacles
        else _accuracy(name, format, *map(np.concatenate, zip(*judged[name], strict=True)))
        for name in benches
    ]


def _oracle(case: Case, bench: Bench) -> Callable[[Convention], Expected]:
    """It costs more than any target, so those that differ only in how they are called share it."""

    @lru_cache(maxsize=1)
    def expect(convention: Convention) -> Expected:
        setting = replace(bench.setting, convention=convention)
        return bench.operation.answer(case, setting, "value")["value"][0]

    return lambda c: expect(replace(c, whole_tensor="none", gain_shape="keepdims"))


def _judge(trial: Trial, oracle: Callable[[Convention], Expected]) -> tuple[Array, ...]:
    """For each slice: its error, whether it is wrong, not finite, and in the working range."""
    case, convention = trial.case, trial.setting.convention
    if case.first.size > MAX_RESULT:
        raise OutOfPatience(f"a slice has more than {MAX_RESULT:,} elements")
    if case.first.ndim < convention.min_rank:
        raise Unsupported(f"it takes no tensor of rank {case.first.ndim}")
    trial.reply()
    has_signature(trial)
    result, expected = trial.result(), oracle(convention)
    if not (admits := expected.admits(result)).all():
        try:
            within(trial.call(), "the result", result, expected, "")
        except Violation as violation:
            confirmed(violation, trial.setting.format, OWN_DATA)
    observed, right, budget, admitted, v, g = rows_of(
        case,
        result,
        expected.value,
        expected.budget,
        admits,
        *case.arrays.values(),
    )
    peak, gain = np.abs(v).max(1).astype(np.float64), np.abs(g[:, 0]).astype(np.float64)
    working = _within(peak, LOWEST, HIGHEST) & _within(gain, -FACTOR, FACTOR)
    return (
        np.where(np.isfinite(budget).all(1), relative_errors(observed, right), np.nan),
        np.asarray(~admitted.all(1)),
        np.asarray(~np.isfinite(observed).all(1)),
        working & (v.shape[1] <= MAX_LENGTH),
    )


def _within(sizes: Array, low: int, high: int) -> Array:
    return np.asarray((sizes == 0) | ((sizes >= 2.0**low) & (sizes <= 2.0**high)))


def _accuracy(
    target: str, format: Format, errors: Array, wrong: Array, not_finite: Array, working: Array
) -> Accuracy:
    worst = None if np.isnan(errors).all() else int(np.nanargmax(errors))
    status: Status = "inconclusive" if worst is None else "pass"
    if wrong.any():
        status = "fail" if (wrong & working).any() else "warn"
    return Accuracy(
        target,
        format.name,
        status,
        None if worst is None else float(errors[worst]),
        worst,
        indices(wrong),
        indices(np.isnan(errors) & ~wrong),
        indices(not_finite),
        "no slice has a defined result in this dtype" * (status == "inconclusive"),
    )
