"""A finding of any operation survives the JSON report, and fails again when it is replayed."""

import json

import numpy as np
import pytest
from support import bench_for, examine, statuses

from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.registry import INITIALIZERS, NORMS, OPERATIONS
from weightcheck.report.storage import case_from_data, case_to_data, strict_data
from weightcheck.running.examination import Examination


def careless(op):
    """Accepts any argument, and gives a wrong answer of the right form."""
    if isinstance(OPERATIONS[op], TensorOperation):
        return lambda x, *_: x + 1
    if op in ("fans", "gain", "prior_bias"):
        return lambda *_: (7, 7) if op == "fans" else 7
    if op in ("linear_init", "conv_init", "reset"):
        return lambda rng, layers: layers
    return lambda rng, shape, dtype, **_: np.full(shape, 99, dtype)


# Operations with glue or state are replayed in their own test files.
@pytest.mark.slow
@pytest.mark.parametrize("op", [op.name for op in (*NORMS, *INITIALIZERS)])
def test_stored_cases_fail_again(op):
    bench = bench_for(careless(op), op, dtype="bfloat16", profile="quick")
    failed = {name: tally for name, tally in examine(bench).tallies.items() if tally.failure}
    stored = []
    for tally in failed.values():
        text = json.dumps(strict_data(case_to_data(tally.failure[0])), allow_nan=False)
        stored.append((tally.prop, case := case_from_data(json.loads(text))))
        bench.operation.validated(case, bench.setting, valid=tally.prop.shrinks)
    (again := Examination(bench)).replay(stored)
    assert failed and statuses(again) == {name: tally.status for name, tally in failed.items()}
