"""What is reported about a target without being judged."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from weightcheck.impls.interface import Reply
from weightcheck.properties.accuracy import is_accurate
from weightcheck.properties.outcomes import Unsupported
from weightcheck.properties.slices.charts import charts
from weightcheck.properties.slices.operation import SliceOperation, SweptOperation
from weightcheck.properties.slices.ranges import range_map
from weightcheck.properties.slices.sweep import Sweep
from weightcheck.properties.trial import Bench, Trial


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
    error = np.abs(trial.result().astype(value.dtype) - value)
    oracle_error = 64 * np.finfo(value.dtype).eps * np.abs(value)
    return bool((error <= format.ulp(value) / 2 + oracle_error)[normal].all())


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
