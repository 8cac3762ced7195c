"""The cases stay in the working range, reach all of it, and depend on the seed alone."""

import importlib
from dataclasses import replace
from functools import cache
from math import inf

import numpy as np
import pytest
from own_operations import group_norm
from support import FORMULAS, task_for

from weightcheck.impls.layouts import FILLER, lay_out
from weightcheck.properties.case import Profile
from weightcheck.properties.checks.algebra import norms
from weightcheck.properties.generation import strategies
from weightcheck.properties.generation.further import Further
from weightcheck.properties.search import search

SWEEP_ONLY = Profile("sweep", full_sweep=True, draws=0)


@cache
def sweep(op, framework):
    task = task_for(op, framework, order=0)
    setting = replace(task.setting, profile=SWEEP_ONLY)
    cases = task.operation.cases(setting)
    return [
        (case, task.operation.geometry(case, setting.convention).view("cotangent"))
        for case in cases
    ]


def searched(operation, setting, count):
    cases = []
    search(operation.search_space(setting), lambda x: cases.append(x) or 0.0, setting.seed, count)
    return [case for case in cases if case]


@pytest.mark.parametrize(
    ("op", "keys"),
    [
        *((op, {}) for op in FORMULAS),
        *((op, {"axis": "reduced", "min_rank": 2}) for op in ("weight_norm", "renorm")),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_every_case_is_in_the_working_range(op, dtype, keys):
    task = task_for(op, "torch", dtype, order=2, profile="quick", set=keys)
    operation, setting = task.operation, task.setting
    cases = [*operation.cases(setting), *operation.further_cases(setting)]
    cases += searched(operation, setting, 24) if op != "resnet_layer" else []
    assert len(cases) > 30
    assert all(operation.in_range(case, setting) for case in cases)


@pytest.mark.parametrize("framework", ["numpy", "jax"])
@pytest.mark.parametrize("op", ["weight_norm", "renorm", "batch_norm", group_norm])
def test_every_seed_gets_each_axis_long_and_two_large_at_once(op, framework):
    task = task_for(op, framework, order=0)
    operation, setting = task.operation, task.setting
    plans = filter(None, (operation.plan(x, setting) for x in Further(operation, setting)))
    geometries = [geometry for geometry, _ in plans]
    for axis in set(operation.pattern.axes) - {"groups"}:
        assert max(max(x.sizes[axis], default=1) for x in geometries) >= 2**17 - 1
    assert any(x.count > 2**16 for x in geometries)
    assert any(x.count > 1000 and x.length > 1000 and x.count * x.length % 2 for x in geometries)
    assert any(x.count > 4096 and x.length > 128 for x in geometries)


@pytest.mark.parametrize("framework", ["numpy", "jax"])
@pytest.mark.parametrize("op", ["weight_norm", "renorm"])
def test_the_sweep_reaches_the_ends_of_the_range(op, framework):
    cases = sweep(op, framework)
    dims = {(case.first.ndim, case.parameters["dim"]) for case, _ in cases}
    assert dims >= {(rank, dim) for rank in range(1, 6) for dim in range(-rank, rank)}
    assert max(view.height for _, view in cases) == 2**12
    assert max(case.first.size for case, _ in cases) == 2**20
    corners = {
        (view.width, peak)
        for case, view in cases
        for peak in np.abs(view.rows(case.first)).max(1).tolist()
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
            norms(view.rows(case.first).astype(float), p, (1,)).ravel() / limit
            for case, view in sweep("renorm", framework)
            if case.parameters["p"] == p and (limit := case.parameters["maxnorm"])
        ]
    )
    gaps = (ratios - 1) * 2**12
    assert ((gaps > 0) & (gaps < 1.01)).any() and ((gaps < 0) & (gaps > -1.01)).any()


def test_the_seed_alone_decides_the_search(tmp_path, monkeypatch):
    def cases(seed):
        task = task_for("renorm", profile="quick", seed=seed)
        found = searched(task.operation, task.setting, 40)
        return [(case.first.tobytes(), case.parameters) for case in found]

    first = cases(1)
    # Hypothesis mixes the constants of loaded modules into what it draws.
    (tmp_path / "constants.py").write_text(f"NUMBERS = {[*range(101, 400), 0.25, 1.5]}")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("constants")
    assert first == cases(1) != cases(2)


def test_the_search_climbs_toward_higher_scores():
    task = task_for("renorm")
    recipes = strategies.recipes(task.operation, task.setting)

    def high_ones(steered):
        scores = []

        def score(recipe):
            scores.append(-abs(recipe.limit - 7) if recipe.limit is not None else -20)
            return scores[-1] * steered

        for seed in range(4):
            search(recipes, score, seed, 64)
        return scores.count(0)

    assert high_ones(steered=True) > 3 * high_ones(steered=False)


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
