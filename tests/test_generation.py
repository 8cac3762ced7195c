"""The cases stay in the working range, reach all of it, and depend on the seed alone."""

from dataclasses import replace
from functools import cache
from math import inf

import numpy as np
import pytest
from support import task_for

from weightcheck.impls.layouts import FILLER, lay_out
from weightcheck.properties.case import Profile
from weightcheck.properties.checks.algebra import norms

SWEEP_ONLY = Profile("sweep", full_sweep=True, draws=0)


@cache
def sweep(op, framework):
    task = task_for(op, framework, order=0)
    setting = replace(task.setting, profile=SWEEP_ONLY)
    cases = list(task.operation.cases(setting))
    return [(case, task.operation.slicing(case, setting.convention)) for case in cases]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("op", ["weight_norm", "renorm"])
@pytest.mark.parametrize("keys", [{}, {"axis": "reduced", "min_rank": 2}])
def test_every_case_is_in_the_working_range(op, dtype, keys):
    task = task_for(op, "torch", dtype, order=2, profile="quick", set=keys)
    cases = list(task.operation.cases(task.setting))
    assert len(cases) > 60
    assert all(task.operation.in_range(case, task.setting) for case in cases)


@pytest.mark.parametrize("framework", ["numpy", "jax"])
@pytest.mark.parametrize("op", ["weight_norm", "renorm"])
def test_the_sweep_reaches_the_ends_of_the_range(op, framework):
    cases = sweep(op, framework)
    dims = {(case.first.ndim, case.parameters["dim"]) for case, _ in cases}
    assert dims >= {(rank, dim) for rank in range(1, 6) for dim in range(-rank, rank)}
    assert max(slicing.count for _, slicing in cases) == 2**12
    assert max(case.first.size for case, _ in cases) == 2**20
    corners = {
        (slicing.length, peak)
        for case, slicing in cases
        for peak in np.abs(slicing.rows(case.first)).max(1).tolist()
    }
    assert corners >= {(n, peak) for n in (6, 2**17) for peak in (2**-12, 2**10)}
    layouts = {layout for case, _ in cases for layout in case.layouts.values()}
    assert layouts == {"transposed", "permuted", "strided", "offset", "padded"} | (
        {"flipped"} if framework == "numpy" else set()
    )


@pytest.mark.parametrize("framework", ["numpy", "jax"])
@pytest.mark.parametrize("p", [1, 1.5, 2, 3, inf])
def test_the_sweep_comes_near_maxnorm_from_both_sides(framework, p):
    ratios = np.concatenate(
        [
            norms(slicing.rows(case.first).astype(float), p, (1,)).ravel() / limit
            for case, slicing in sweep("renorm", framework)
            if case.parameters["p"] == p and (limit := case.parameters["maxnorm"])
        ]
    )
    gaps = (ratios - 1) * 2**12
    assert ((gaps > 0) & (gaps < 1.01)).any() and ((gaps < 0) & (gaps > -1.01)).any()


def test_the_seed_alone_decides_the_cases():
    def cases(seed):
        task = task_for("renorm", profile="quick", seed=seed)
        return [(c.first.tobytes(), c.parameters) for c in task.operation.cases(task.setting)]

    assert cases(1) == cases(1) != cases(2)


@pytest.mark.parametrize(
    "layout", ["transposed", "permuted", "strided", "padded", "offset", "flipped"]
)
def test_a_view_holds_the_values_and_is_no_plain_array(layout):
    values = np.arange(24.0).reshape(2, 3, 4)
    storage = lay_out(values, layout)
    view = storage.view(storage.memory)
    assert (view == values).all()
    assert (storage.memory[storage.gaps()] == FILLER).all()
    assert storage.offset or not view.flags.c_contiguous
