"""The range in which a target is right, its arithmetic, and its answers to open questions."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from mpmath import mpf

from weightcheck.impls.interface import Mode, Reply
from weightcheck.oracles.precision import precisely
from weightcheck.properties.case import Case
from weightcheck.properties.checks.accuracy import is_accurate
from weightcheck.properties.checks.ranges import range_map
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.sweep import Sweep
from weightcheck.properties.measurement.charts import charts
from weightcheck.properties.operation import Bench
from weightcheck.properties.outcomes import NotJudged, Unsupported
from weightcheck.properties.trial import Trial

UNDECIDED = 64  # elements of a case, up to which mpmath says whether they are correctly rounded


def of_the_range(operation: Builder, bench: Bench) -> dict[str, Any]:
    ranges = {"value": range_map(operation, bench, "value")}
    if bench.setting.uses("reverse"):
        ranges["gradient"] = range_map(operation, bench, "reverse")
    measured = {
        "arithmetic": arithmetic_model(operation, bench),
        "range": ranges,
    }
    return measured | ({"charts": charts(operation, bench)} if bench.setting.charts else {})


def arithmetic_model(operation: Builder, bench: Bench) -> str | None:
    """The strictest model that the results meet, on every pattern at every scale."""
    setting = bench.setting
    recipes = islice(Sweep(operation, setting).regimes(), 6)
    trials = [Trial(bench, case) for case in operation.build_all(recipes, setting)]
    if any(trial.violation(is_accurate) for trial in trials):
        return None
    if not (trials := [trial for trial in trials if trial.holds(is_accurate)]):
        return None
    if all(map(_correctly_rounded, trials)):
        return "correctly rounded"
    narrow = setting.format is not setting.format.accumulator
    fused = narrow and all(trial.holds(partial(is_accurate, model="fused")) for trial in trials)
    return "fused" if fused else "stepwise"


def _correctly_rounded(trial: Trial) -> bool:
    expected, format = trial.expected()[0], trial.setting.format
    value = expected.value
    normal = np.isfinite(expected.budget) & (np.abs(value) >= format.smallest_normal)
    result, half = trial.result(), (format.ulp(value) / 2).astype(float)
    excess = np.abs(result.astype(value.dtype) - value) - half
    doubt = 64 * np.finfo(value.dtype).eps * np.abs(value)
    if not (excess <= doubt)[normal].all():
        return False
    # Where the fast tier is no finer than the format, it can decide nothing.
    undecided = np.flatnonzero(normal & (excess > -doubt))[:UNDECIDED].tolist()
    assert expected.exact
    with precisely():
        return all(
            abs(float(result.flat[k]) - expected.exact(k)) * (1 - mpf(2) ** -100) <= half.flat[k]
            for k in undecided
        )


def open_behaviour(
    bench: Bench, questions: Iterable[tuple[str, Case, Mode]]
) -> Iterator[dict[str, Any]]:
    for question, case, mode in questions:
        if not bench.setting.uses(mode):
            continue
        with suppress(NotJudged, Unsupported):
            answer = Trial(bench, case).answer(mode)
            if not isinstance(answer, Reply):
                yield {"question": question, "observed": answer.detail}
            elif (values := answer.results[int(mode != "value")].values) is not None:
                yield {"question": question, "observed": values.astype(float).ravel()[:8].tolist()}
