"""Diagnosis, warnings, measurements, and what is not called a pass."""

from functools import partial

import numpy as np
import pytest
import rows
import torch
from correct_torch import backward_by_hand
from faulty_numpy import rescales_what_it_should_keep
from support import bench_for, examine, statuses

from weightcheck.impls.references import numpy as reference
from weightcheck.running.examination import Examination


def quick(function, op, dtype="float32", framework="numpy", **options):
    return examine(bench_for(function, op, framework, dtype, profile="quick", **options))


GUARDS = {
    "add": lambda n, eps: n + eps,
    "sqrt": lambda n, eps: np.sqrt(n * n + eps),
    "max": np.maximum,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "mode", "eps"),
    [
        ("float32", "add", 3.7e-6),
        ("float32", "sqrt", 1e-12),
        ("float32", "max", 0.00125),
        ("float64", "add", 1.234567e-13),
        ("float16", "sqrt", 1e-5),
        ("bfloat16", "add", 1e-3),
    ],
)
def test_eps_is_fitted(dtype, mode, eps):
    function = partial(rows.weight_norm, norm=lambda r: GUARDS[mode](rows.norm(r), eps))
    accuracy = quick(function, "weight_norm", dtype).tallies["accuracy"]
    assert accuracy.status == "fail"
    assert accuracy.explained_by == [{"eps": eps, "eps_mode": mode}]


def test_an_eps_that_is_declared_but_absent():
    accuracy = quick(reference.renorm, "renorm", set={"eps": 1e-4}).tallies["accuracy"]
    assert accuracy.explained_by == [{"eps": 0}]


@pytest.mark.slow
def test_several_keys_at_once():
    def keras(x, p, dim, maxnorm):
        n = np.linalg.norm(x, p, dim, keepdims=True)
        return x * (np.clip(n, 0, maxnorm) / (1e-7 + n))

    assert quick(keras, "renorm").tallies["accuracy"].explained_by == [
        {"eps": 1e-7, "eps_mode": "add", "axis": "reduced", "rescale": "always"}
    ]


def test_a_refusal_is_explained_too():
    def flat(v, g, dim):
        assert g.ndim == 1
        return rows.weight_norm(v, g, None if dim == -1 else dim)

    runs = quick(flat, "weight_norm").tallies["runs"]
    assert runs.explained_by == [{"whole_tensor": "minus_one", "gain_shape": "flat"}]


@pytest.mark.slow
def test_a_convention_that_explains_only_part_is_not_named():
    def two_faults(v, g, dim):
        return rows.weight_norm(v, g, dim, lambda r: rows.norm(r[:, :1024]) + 1e-6)

    accuracy = quick(two_faults, "weight_norm").tallies["accuracy"]
    assert (accuracy.status, accuracy.explained_by) == ("fail", [])


def test_a_looser_budget_is_no_explanation():
    accuracy = quick(rescales_what_it_should_keep, "renorm").tallies["accuracy"]
    assert (accuracy.status, accuracy.explained_by) == ("fail", [])


def test_one_fault_is_linked_across_the_properties_it_breaks():
    tallies = quick(lambda v, g, dim: g * v, "weight_norm").tallies
    assert {
        name: t.follows and t.follows.prop.name for name, t in tallies.items() if t.status == "fail"
    } == {
        "accuracy": None,
        "norm": "accuracy",
        "scale_invariance": "accuracy",
    }


def test_the_range_map_ends_where_the_squares_leave_the_dtype():
    examination = quick(rows.weight_norm, "weight_norm")
    span = examination.measured["range"]["value"]
    assert 2.0**61 < span["high"] < 2.0**64 and 2.0**-70 < span["low"] < 2.0**-62
    assert span["fails_above"] and span["fails_below"]
    found = statuses(examination)
    assert (found["accuracy"], found["large_values"], found["small_values"]) == (
        "pass",
        "warn",
        "warn",
    )


@pytest.mark.slow
def test_the_arithmetic_model_is_reported():
    def model(function):
        return quick(function, "weight_norm", "float16").measured["arithmetic"]

    def nudged(v, g, dim):  # to the farther neighbour, where that is still within one u
        wide = reference.weight_norm(v.astype(float), g.astype(float), dim)
        nearest = wide.astype(v.dtype)
        other = np.nextafter(nearest, np.where(wide > nearest, np.inf, -np.inf).astype(v.dtype))
        return np.where(abs(other - wide) < 2**-11 * abs(wide), other, nearest)

    assert model(reference.weight_norm) == "correctly rounded"
    assert model(nudged) == "fused"
    assert model(lambda v, g, dim: g * rows.weight_norm(v, np.ones_like(g), dim)) == "stepwise"


@pytest.mark.slow
def test_a_running_sum_is_a_warning():
    running = partial(rows.norm, total=lambda terms: np.cumsum(terms, 1)[:, -1:])
    found = statuses(quick(partial(rows.weight_norm, norm=running), "weight_norm"))
    assert (found["accuracy"], found["summation"]) == ("pass", "warn")


def test_accepting_invalid_arguments_is_a_warning():
    def lenient(x, p, dim, maxnorm):
        return reference.renorm(x, abs(p) or 1, dim % x.ndim, abs(maxnorm))

    found = statuses(quick(lenient, "renorm"))
    assert [name for name, status in found.items() if status != "pass"] == [
        "invalid_p",
        "invalid_dim",
        "invalid_maxnorm",
    ]


def test_a_zero_slice_is_reported_and_not_judged():
    def refusing(v, g, dim):
        if v.size and not rows.to_rows(v, dim).any(1).all():
            raise ZeroDivisionError("a zero slice")
        return reference.weight_norm(v, g, dim)

    examination = quick(refusing, "weight_norm")
    assert set(statuses(examination).values()) == {"pass"}
    assert examination.measured["open"][0]["observed"] == "raised ZeroDivisionError: a zero slice"


def test_too_few_informative_cases_are_no_pass():
    def nearly_nothing(x, p, dim, maxnorm):
        if maxnorm:
            raise NotImplementedError
        return 0 * x

    assert statuses(quick(nearly_nothing, "renorm"))["accuracy"] == "unsupported"


def test_in_place_is_held_to_its_twin():
    def twin(x, p, dim, maxnorm):
        return reference.renorm(x, p, dim, 2 * maxnorm)

    found = statuses(quick(reference.renorm_, "renorm", in_place=True, twin=twin))
    assert (found["accuracy"], found["in_place"]) == ("pass", "fail")


@pytest.mark.slow
def test_a_backward_pass_that_cannot_be_differentiated_is_unsupported():
    found = statuses(quick(backward_by_hand, "weight_norm", framework="torch", order=2))
    assert (found["gradient"], found["second_derivative"]) == ("pass", "unsupported")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "op", "dtype", "prop"),
    [
        (torch._weight_norm, "weight_norm", "float16", "gradient_with_graph"),
        (torch._weight_norm, "weight_norm", "float64", "second_derivative"),
        (torch.renorm, "renorm", "float32", "gradient"),
    ],
)
def test_faults_in_torch_are_found(function, op, dtype, prop):
    examination = Examination(bench_for(function, op, "torch", dtype, convention="torch", order=2))
    examination.audit(only=prop)
    assert examination.tallies[prop].failure[0].first.size <= 2


@pytest.mark.slow
def test_a_fault_in_a_corner_does_not_hide_one_outside_it():
    def renorm(x, p, dim, maxnorm):
        y = reference.renorm(x, p if p == 2 else 7, dim, maxnorm)
        return np.where(np.abs(x) > 500, x, y)

    failures = [t for t in quick(renorm, "renorm").failures if t.prop.name == "accuracy"]
    assert sorted(sorted(t.corners) for t in failures) == [["large values"], ["p≠2"]]
