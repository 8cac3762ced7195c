"""The shortcut for large results clears nothing that the oracle refuses."""

from itertools import islice

import numpy as np
import pytest
from support import bench_for

from weightcheck.oracles.screen import cleared

CONVENTIONS = [{}, {"eps": 1e-3}, {"eps": 1e-3, "eps_mode": "sqrt"}, {"eps": 1, "eps_mode": "max"}]


@pytest.mark.parametrize("op", ["weight_norm", "renorm"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("keys", CONVENTIONS)
def test_a_cleared_row_is_within_budget(op, dtype, keys):
    bench = bench_for(None, op, dtype=dtype, set=keys, profile="quick")
    operation, setting, rng = bench.operation, bench.setting, np.random.default_rng(0)
    counts = np.zeros(2, int)
    for case in islice(operation.cases(setting), 70):
        if not (scaling := operation.factor(case, setting)):
            continue
        x = operation.rows(case, setting, case.first)
        question = operation.question(case, setting).of_slices(np.arange(len(x)))
        (right,) = question.answer("value")["value"]
        for share in (0, 0.5, 0.9, 1.05, 2):  # of the budget, in one direction for each row
            off = share * rng.choice([-1, 1], (len(right.value), 1))
            y = setting.format.round(right.value + off * np.nan_to_num(right.budget, posinf=0))
            sure = cleared(x, y, scaling[0], setting.format, scaling[1])
            admitted = right.admits(y).all(1)
            assert admitted[sure].all()
            counts += sure.sum(), (~admitted).sum()
    assert (counts > 50).all()


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 0, 1e-30])
@pytest.mark.parametrize("place", [0, 1])
def test_one_wrong_element_is_enough(wrong, place):
    bench = bench_for(None, "weight_norm")
    case = bench.operation.scaled_to(bench.setting, [[0, 3, 4], [0, 3, 4]], 1)
    y = np.float32([[0, 0.6, 0.8], [0, 0.6, 0.8]])
    assert bench.operation.clears(case, bench.setting, y)
    unchanged, y[1, place] = wrong == y[1, place], wrong
    assert bench.operation.clears(case, bench.setting, y) == unchanged
