"""Faults that need a long axis, two large ones, or an optional form are found by generation."""

from dataclasses import replace

import faulty_paths
import numpy as np
import pytest
import torch
from own_operations import group_norm
from support import QUICK_RENORM, audit, bench_for, examine, first_error, marked, statuses, sweep
from support import weightcheck as command

import weightcheck
from weightcheck.impls.references import modifiers_numpy, units_numpy
from weightcheck.running.examination import Examination

ONLY_BY_SEARCH = (
    "l2_decay_pointwise_filters_swap_operands",
    "weight_norm_whole_tensor_integer_atomics",
    "constrain_rank_3_aligns_squares_to_peak",
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "function"),
    [
        pytest.param(framework, function, id=name)
        for framework, name, function in marked("faulty", "sizes", "paths")
        if name not in ONLY_BY_SEARCH
    ],
)
def test_a_fault_of_the_set_is_found_on_every_seed(framework, function):
    mark = function.mark
    assert first_error(function, mark.op, framework, *mark.dtypes, only=mark.breaks)


def batch_norm(x, scale, bias, mean, var, *, momentum, eps, layout, training, samples=None):
    """In torch. Only so many samples have a share in the bias's gradient."""
    a = x.double().movedim(1, -1) if layout == "NCHW" else x.double()
    rows, (m, v), new = a.reshape(-1, a.shape[-1]), (mean, var), (mean, var)
    if training:
        m, v, n = rows.mean(0), rows.var(0, correction=0), len(rows)
        batch = m.detach(), v.detach() * n / max(n - 1, 1)
        new = [
            (momentum * old + (1 - momentum) * b).float() for old, b in zip(new, batch, strict=True)
        ]
    shift = bias.double().expand(a.shape)
    shift = torch.cat([shift[:samples], shift[samples or len(a) :].detach()])
    y = ((a - m) / (v.double() + eps).sqrt() * scale + shift).to(x.dtype)
    return y.movedim(-1, 1) if layout == "NCHW" else y, new


@pytest.mark.slow
@pytest.mark.parametrize(
    ("samples", "error"), [(768, "gradient"), (65535, "gradient"), (None, None)]
)
def test_a_backward_pass_that_stops_after_so_many_samples(samples, error):
    def kernel(*arrays, **keywords):
        return batch_norm(*arrays, **keywords, samples=samples)

    assert first_error(kernel, "batch_norm", "torch", only="gradient") == error


@pytest.mark.slow
def test_a_large_batch_of_ragged_images():
    def kernel(x, *vectors, layout, **keywords):
        y, statistics = units_numpy.batch_norm(x, *vectors, layout=layout, **keywords)
        pixels = x[0].size // len(vectors[-1])
        if len(x) > 2048 and pixels > 8 and pixels % 8 and keywords["training"]:
            y[-1] = 0
        return y, statistics

    assert first_error(kernel, "batch_norm", only="accuracy") == "accuracy"


def test_a_domain_gives_batch_norm_other_ranks():
    def no_backward_at_rank_3(x, *vectors, **keywords):
        y, statistics = batch_norm(x, *vectors, **keywords)
        if y.requires_grad and x.ndim == 3:
            y.register_hook(lambda gradient: gradient[:, :, :, 0])
        return y, statistics

    def error(**options):
        arguments = no_backward_at_rank_3, "batch_norm", "torch"
        return first_error(*arguments, only="gradient", profile="quick", **options)

    assert error() is error(domain={"rank": [2, 5]}) is None
    assert error(domain={"rank": "2,3,4,5"}) == "gradient"


def test_a_domain_stays_with_its_findings(tmp_path):
    (tmp_path / "kernel.py").write_text("def f(x, p, dim, maxnorm):\n    return x")
    run, report = audit("kernel.py:f", *QUICK_RENORM, "--domain", "rank=4, 3", cwd=tmp_path)
    finding = report["findings"][0]
    assert "--domain rank=3,4" in finding["command"] and "--domain rank=3,4" in report["command"]
    assert "x=[[[" in finding["input"]
    assert run.returncode == command("replay", "report.json", cwd=tmp_path).returncode == 1


def in_the_first_dtype(arrays, maxnorm):
    norm = np.sqrt(sum((x.astype(float) ** 2).sum() for x in arrays if x.dtype == arrays[0].dtype))
    return [(x.astype(float) * min(1, maxnorm / max(norm, 1e-300))).astype(x.dtype) for x in arrays]


def a_root_of_the_maximum(arrays, maxnorm, p=2):
    peak = max(np.abs(x).max() for x in arrays)
    return modifiers_numpy.clip_global_norm(arrays, maxnorm * peak**0.5 if p > 2 else maxnorm, p)


def zero_over_zero(arrays, maxnorm):
    norm = np.sqrt(sum((x.astype(float) ** 2).sum() for x in arrays))
    return [x if norm < maxnorm else (x / norm * maxnorm).astype(x.dtype) for x in arrays]


@pytest.mark.parametrize(
    ("kernel", "dtype", "trait"),
    [
        (in_the_first_dtype, "bfloat16", {"widened": "second"}),
        (a_root_of_the_maximum, "float32", {"p": np.inf}),
        (zero_over_zero, "float32", {"maxnorm": 0}),
    ],
)
def test_clipping_in_a_form_that_is_seldom_tested(kernel, dtype, trait):
    bench = bench_for(kernel, "clip_global_norm", dtype=dtype, profile="quick")
    case, _ = sweep(bench, "accuracy").tallies["accuracy"].failure
    assert case.parameters.items() >= trait.items() and case.first.size <= 2


def test_a_refusal_of_an_optional_form_is_listed_and_fails_nothing():
    def needs_both(weight, conv_bias, scale, bias, *statistics, **keywords):
        return units_numpy.fold_batch_norm(
            weight, conv_bias, +scale, +bias, *statistics, **keywords
        )

    report = weightcheck.audit(
        needs_both, "fold_batch_norm", "numpy", dtypes="float32", profile="quick", strict=True
    )
    (result,) = (x for x in report.results if x.property == "absent_arrays")
    assert report.ok and result.status == "unsupported" and "TypeError" in result.detail
    assert "None for an optional array" in str(report)


def test_a_clamp_that_loses_nan_draws_a_warning():
    def clamp(x, low, high):
        return np.fmin(np.fmax(x, x.dtype.type(low)), x.dtype.type(high))

    found = statuses(examine(bench_for(clamp, "clip_values", profile="quick")))
    assert (found["accuracy"], found["nan_kept"]) == ("pass", "warn")


@weightcheck.operation(eps=[1e-5])
def standardize(x, eps):
    centred = x - x.mean()
    return centred / ((centred * centred).mean() + eps).sqrt()


@pytest.mark.slow
@pytest.mark.parametrize(("longest", "error"), [(2**14, "accuracy"), (2**17, None)])
def test_a_variance_over_n_minus_1_on_long_rows(longest, error):
    def kernel(x, eps):
        wide = x.astype(float)
        var = wide.var(-1, keepdims=True, ddof=int(x.shape[-1] > longest))
        return ((wide - wide.mean(-1, keepdims=True)) / np.sqrt(var + eps)).astype(x.dtype)

    assert first_error(kernel, standardize, only="accuracy") == error


def by_groups(x, groups, weight, bias, eps):
    rows = x.astype(float).reshape(len(x), groups, -1)
    y = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + eps)
    y = y.reshape(*x.shape[:2], -1)
    y = y if weight is None else y * weight.astype(float)[:, None]
    return (y if bias is None else y + bias.astype(float)[:, None]).reshape(x.shape).astype(x.dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_group_norm_from_one_short_file(dtype):
    def no_weight_without_a_bias(x, groups, weight, bias, eps):
        return by_groups(x, groups, None if bias is None else weight, bias, eps)

    def one_group(x, groups, *others):
        return by_groups(x, 1, *others)

    found = statuses(examine(bench_for(by_groups, group_norm, dtype=dtype)))
    assert found["accuracy"] == found["absent_arrays"] == "pass" and "fail" not in found.values()
    for kernel, trait in ((no_weight_without_a_bias, "bias=None"), (one_group, "2 or more groups")):
        examination = examine(bench_for(kernel, group_norm, dtype=dtype, profile="quick"))
        assert trait in examination.tallies["accuracy"].inquiry.trigger


@pytest.mark.slow
def test_the_search_finds_what_the_fixed_cases_miss():
    function = faulty_paths.weight_norm_whole_tensor_integer_atomics
    assert first_error(function, "weight_norm", only="accuracy", profile="quick") is None
    bench = bench_for(function, "weight_norm", profile="quick")
    longer = replace(bench.setting.profile, draws=512)
    examination = Examination(replace(bench, setting=replace(bench.setting, profile=longer)))
    examination.audit("accuracy")
    (failure, *_) = examination.failures
    assert failure.found_by == "search" and failure.failure[0].parameters["dim"] is None
