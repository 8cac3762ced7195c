"""The oracles of batch norm, the unit and folding, against mpmath, torch and known values."""

from dataclasses import replace
from math import prod

import numpy as np
import pytest
from support import own_share, precise, task_for

from weightcheck import UsageError, assert_accurate
from weightcheck.impls.references import units_numpy as reference
from weightcheck.oracles.resnet_unit import Evaluation
from weightcheck.properties.registry import OPERATIONS
from weightcheck.properties.units import folding_cases
from weightcheck.properties.units.arguments import unit_of
from weightcheck.properties.units.forms import Branch, Form
from weightcheck.properties.units.recipes import build
from weightcheck.properties.units.sweep import FAR, PLAIN, sweep

OPTIONAL = {"padding": 1, "dilation": 2, "groups": 2, "act": None}
FORMS = {
    "norm": Form((1, 1, 3), 2),
    "inference": Form((2, 1, 1), 1, training=False),
    "added": Form((1, 2, 3), 1, Branch(1, 2), adds=True),
    "shortcut": Form((1, 1, 3), 1, Branch(1, 1, 2), shortcut=Branch(2, 1, 3)),
    "wider": Form((1, 1, 2), 4, Branch(4, 1), adds=True, optional={"groups": 2}),
    "optional": Form((1, 2, 2), 2, Branch(2, 2), optional=OPTIONAL),
}


def setting(op="resnet_unit", dtype="float64", framework="torch", **options):
    return task_for(op, framework, dtype, **options).setting


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("what", ["value", "reverse", "forward", "second"])
def test_the_fast_tier_agrees_with_mpmath(name, what):
    keys = {"eps_position": "outside", "momentum_weights": "new"} if name == "added" else {}
    chosen = setting(order=2, set=keys)
    unit = unit_of(build(FORMS[name], FAR if name == "norm" else PLAIN, chosen), chosen)
    evaluation = Evaluation(unit)
    fast = evaluation.results() if what == "value" else evaluation.derivatives(what)
    assert any((np.abs(right.value) > right.budget).any() for right in fast)
    for right in fast:
        assert (np.abs(right.value - precise(right)) <= right.budget * own_share(0.02)).all()


@pytest.mark.parametrize("op", ["batch_norm", "resnet_unit"])
def test_the_sweep_reaches_each_end_of_the_working_range(op):
    chosen = replace(setting(op, "float32", "numpy"), keywords=frozenset(OPTIONAL))
    cases = [build(*recipe, chosen) for recipe in sweep(chosen, op == "resnet_unit")]
    assert None not in cases
    units = [unit_of(case, chosen) for case in cases]
    channels = [unit.channels() for unit in units if unit.training]
    ratios = [(np.abs(rows.mean(1)) / rows.std(1)).max() for rows in channels]
    assert 990 < max(ratios) <= 2**10
    assert max(r * rows.shape[1] for r, rows in zip(ratios, channels, strict=True)) > 0.9 * 2**17
    assert {2, 2**17} <= {rows.shape[1] for rows in channels}
    assert max(len(rows) for rows in channels) == 2**12
    peaks = np.concatenate([np.abs(rows).max(1) for rows in channels])
    assert peaks.min() < 1.1 * 2**-12 and peaks.max() > 0.9 * 2**10
    assert {0, 1} < {unit.momentum for unit in units} and {1e-5, 1e-3} < {u.eps for u in units}
    if op == "resnet_unit":
        modes = {
            (*case.arrays, case.parameters["layout"], unit.training, main.filter[1], main.stride)
            for case, unit in zip(cases, units, strict=True)
            for main in [unit.convolutions[""]]
        }
        assert len(modes) == prod([3, 2, 2, 7, 3])


@pytest.mark.parametrize("transposed", [False, True])
def test_a_folded_convolution_equals_the_convolution_and_its_batch_norm(transposed):
    import torch
    from torch.nn import functional

    chosen = setting("fold_batch_norm")
    case = folding_cases.build(chosen, (2, 3, 2, (2, 3)), transposed, True, 1)
    fast = OPERATIONS["fold_batch_norm"].expect(case, chosen, "value", "stepwise")
    for right in fast:
        assert (np.abs(right.value - precise(right)) <= right.budget * own_share(0.02)).all()
    weight, conv_bias, scale, bias, mean, var = map(torch.tensor, case.arrays.values())
    convolve = functional.conv_transpose2d if transposed else functional.conv2d
    x = torch.linspace(-1, 1, 2 * 6 * 4 * 5, dtype=torch.float64).reshape(2, 6, 4, 5)
    sums = convolve(x, weight, conv_bias, groups=2)
    right = functional.batch_norm(sums, mean, var, scale, bias, eps=case.parameters["eps"])
    folded = [torch.tensor(right.value.astype(float)) for right in fast]
    torch.testing.assert_close(convolve(x, *folded, groups=2), right, rtol=1e-11, atol=1e-11)


def fresh(count, dtype="float32"):
    return [np.full(count, start, dtype) for start in (1, 0, 0, 1)]


def test_the_right_values_of_known_faults():
    x = np.resize(np.float32([100, 101]), (256, 64, 64, 1))
    _, (mean, var) = reference.batch_norm(x, *fresh(1), momentum=0)
    assert (mean[0], var[0]) == (100.5, pytest.approx(0.25, rel=2e-6))
    chosen = setting("batch_norm", "float32")
    case = OPERATIONS["batch_norm"].plain(chosen, x.reshape(-1, 1), momentum=0.0)
    _, right_mean, right_var, *_ = Evaluation(unit_of(case, chosen), "blocked").results()
    assert right_mean.admits(mean).all() and not right_mean.admits(np.array([101.52])).any()
    assert right_var.admits(var).all() and not right_var.admits(np.array([1.29])).any()

    y, _ = reference.batch_norm(np.full((2, 1, 1, 1), 1000001, "float32"), *fresh(1))
    assert not y.any()
    x, weight = np.float32([np.nan, 1]).reshape(2, 1, 1, 1), np.ones((4, 1, 1, 1), "float32")
    assert np.isnan(reference.resnet_unit(x, (weight, *fresh(4)))[0]).all()
    folded = reference.fold_batch_norm(weight, None, *fresh(4), groups=4, transposed=True)
    assert folded[0].shape == (4, 1, 1, 1)
    assert_accurate(folded, "fold_batch_norm", weight, None, *fresh(4), groups=4, transposed=True)


@pytest.fixture
def block():
    rng = np.random.default_rng(0)
    x, z, filter = (rng.normal(size=s).astype("float16") for s in [(2, 5, 4, 3)] * 2 + [(3,) * 4])
    return x, (filter, *fresh(3)), z, None


def test_one_result_is_judged_with_its_statistics_and_intermediates(block):
    y, (mean, var), _ = result = reference.resnet_unit(*block)
    for right in (y, result, (*result, {"mask": y > 0})):
        assert_accurate(right, "resnet_unit", *block)
    assert_accurate(reference.resnet_unit(*block, act=None), "resnet_unit", *block, act=None)
    for wrong, words in [
        (y * np.float16(1.1), "the result is outside"),
        ((y, (mean, var * 1.05), None), "the new running variance is outside"),
        ((*result, {"mask": y <= 0}), "the relu mask is outside"),
        ((*result, {"maks": y > 0}), "not 'maks'"),
        ((y, mean, var), r"a \(mean, var\) for each branch"),
        ((y, (mean.astype("float16"), var), None), "the new running mean is float16"),
    ]:
        with pytest.raises(AssertionError, match=words):
            assert_accurate(wrong, "resnet_unit", *block)


def test_invalid_arguments_are_named(block):
    x, main, z, _ = block
    for arguments, keywords, words in [
        (block, {"layout": "nhwc"}, "layout must be one of"),
        (block, {"stride": 0}, "stride must be a whole number"),
        (block, {"stride": 2}, "the residual has shape"),
        (block, {"momentum": 2}, "momentum must be from 0 to 1"),
        (block, {"groups": 2}, "does not fit the 3 channels"),
        (block, {"epsilon": 1e-5}, "keyword"),
        ((x, main[:4], z, None), {}, r"main must be \(filter"),
        ((x, main, None, main), {}, "a shortcut needs z"),
        ((x, (main[0], *fresh(3, "float16")), z, None), {}, "scale must be float32"),
        ((x[:1, :1, :1], main, None, None), {}, "at least two values"),
    ]:
        with pytest.raises(UsageError, match=words):
            assert_accurate(x, "resnet_unit", *arguments, **keywords)


def test_either_side_of_relu_is_right_only_within_the_error():
    chosen = setting(dtype="float32")
    case = OPERATIONS["resnet_unit"].plain(chosen, [[1], [2], [3]])
    case = case.with_arrays(z=np.zeros_like(case.first), cotangent=np.ones_like(case.first))
    by_z = Evaluation(unit_of(case, chosen)).derivatives("reverse")[-1]
    admitted = [by_z.admits(np.full(case.first.shape, g)).ravel().tolist() for g in (0.0, 1.0)]
    assert admitted == [[True, True, False], [False, True, True]]


def test_a_gpu_and_tf32_widen_only_their_own_budgets():
    def budget(dtype, **changes):
        chosen = replace(setting(dtype=dtype, set=changes.pop("set", {})), **changes)
        case = build(FORMS["added"], PLAIN, chosen)
        return Evaluation(unit_of(case, chosen)).results()[0].budget.max()

    tf32 = {"matmul": "tf32"}
    assert budget("float32") < budget("float32", executed="gpu") < 2 * budget("float32")
    assert budget("float32", set=tf32) > 1000 * budget("float32")
    assert budget("float64", set=tf32) == budget("float64")
