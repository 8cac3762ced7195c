"""What is reported about a target without being judged."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from mpmath import mpf

from weightcheck.impls.interface import Reply
from weightcheck.oracles.precision import precisely
from weightcheck.properties.accuracy import is_accurate
from weightcheck.properties.outcomes import Unsupported
from weightcheck.properties.slices.charts import charts
from weightcheck.properties.slices.operation import SliceOperation, SweptOperation
from weightcheck.properties.slices.ranges import range_map
from weightcheck.properties.slices.sweep import Sweep
from weightcheck.properties.trial import Bench, Trial

UNDECIDED = 64  # elements of a case, up to which mpmath says whether they are correctly rounded


def measure(operation: SliceOperation, bench: Bench) -> dict[str, Any]:
    ranges = {"value": range_map(operation, bench, "value")}
    if bench.setting.uses("reverse"):
        ranges["gradient"] = range_map(operation, bench, "reverse")
    measured = {
        "arithmetic": arithmetic_model(operation, bench),
        "range": ranges,
        "open": list(open_behaviour(operation, bench)),
    }
    return measured | ({"charts": charts(operation, bench)} if bench.setting.charts else {})


def arithmetic_model(operation: SliceOperation, bench: Bench) -> str | None:
    """The strictest model that the results meet, on every pattern at every scale."""
    setting = bench.setting
    recipes = islice(Sweep(setting, operation.orders, operation.whole).regimes(), 6)
    trials = [Trial(bench, operation.build(recipe, setting)) for recipe in recipes]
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
    (expected,), format = trial.expected(), trial.setting.format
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


def open_behaviour(operation: SweptOperation, bench: Bench) -> Iterator[dict[str, Any]]:
    for question, case, mode in operation.open_questions(bench.setting):
        if not bench.setting.uses(mode):
            continue
        with suppress(Unsupported):
            answer = Trial(bench, case).answer(mode)
            if not isinstance(answer, Reply):
                yield {"question": question, "observed": answer.detail}
            elif (values := answer.results[int(mode != "value")].values) is not None:
                yield {"question": question, "observed": values.astype(float).ravel()[:8].tolist()}
