"""The oracles of batch norm, the unit and folding, against mpmath, torch and known values."""

from dataclasses import replace
from math import prod

import numpy as np
import pytest
from support import answer, own_share, precise, task_for

from weightcheck import UsageError, assert_accurate
from weightcheck.impls.references import units_numpy as reference
from weightcheck.oracles.formats import FLOAT32
from weightcheck.oracles.primitives.moments import FAR
from weightcheck.properties.generation.recipes import Recipe
from weightcheck.properties.ops.resnet_sweep import form
from weightcheck.properties.registry import OPERATIONS

UNIT, FOLD = OPERATIONS["resnet_unit"], OPERATIONS["fold_batch_norm"]
OPTIONAL = {"padding": 1, "dilation": 2, "groups": 2, "act": None}
MODE = ("layout", "training", "stride")
FORMS = {
    "far from zero": form((1, 1, 3), 2, (2, 1, 1), act=None).but(filling=FAR),
    "inference": form((2, 1, 1), 1, (1, 1, 1), training=False, act=None),
    "added": form((1, 2, 3), 1, (1, 2, 1), True),
    "shortcut": form((1, 1, 3), 1, (1, 1, 2), (2, 1, 3)),
    "wider": form((1, 1, 2), 4, (4, 1, 1), True, groups=2),
    "optional": form((1, 2, 2), 2, (2, 2, 1), **OPTIONAL),
}


def setting(op="resnet_unit", dtype="float64", framework="torch", **options):
    return replace(task_for(op, framework, dtype, **options).setting, keywords=frozenset(OPTIONAL))


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("what", ["value", "reverse", "forward", "second"])
def test_the_fast_tier_agrees_with_mpmath(name, what):
    keys = {"eps_position": "outside", "momentum_weights": "new"} if name == "added" else {}
    chosen = setting(order=2, set=keys)
    fast = UNIT.answer(UNIT.build(FORMS[name], chosen), chosen, what)[what]
    assert any((np.abs(right.value) > right.budget).any() for right in fast)
    for right in fast:
        assert (np.abs(right.value - precise(right)) <= right.budget * own_share(0.02)).all()


@pytest.mark.parametrize("op", ["batch_norm", "resnet_unit"])
def test_the_sweep_reaches_each_end_of_the_working_range(op):
    operation, chosen = OPERATIONS[op], setting(op, "float32", "numpy")
    cases = [operation.build(recipe, chosen) for recipe in operation.recipes(chosen)]
    assert None not in cases
    channels = [operation.reduced_rows(x, chosen) for x in cases if x.parameters["training"]]
    ratios = [(np.abs(rows.mean(1)) / rows.std(1)).max() for rows in channels]
    assert 990 < max(ratios) <= 2**10
    assert max(r * rows.shape[1] for r, rows in zip(ratios, channels, strict=True)) > 0.9 * 2**17
    assert {2, 2**17} <= {rows.shape[1] for rows in channels}
    assert max(len(rows) for rows in channels) == 2**12
    peaks = np.concatenate([np.abs(rows).max(1) for rows in channels])
    assert peaks.min() < 1.1 * 2**-12 and peaks.max() > 0.9 * 2**10
    assert {0, 1} < {case.parameters["momentum"] for case in cases}
    assert {1e-5, 1e-3} < {case.parameters["eps"] for case in cases}
    if op == "resnet_unit":
        modes = {
            (*x.arrays, x.arrays["filter"].shape[2], *map(x.parameters.get, MODE)) for x in cases
        }
        assert len(modes) == prod([3, 7, 2, 2, 3])


@pytest.mark.parametrize("transposed", [False, True])
def test_a_folded_convolution_equals_the_convolution_and_its_batch_norm(transposed):
    import torch
    from torch.nn import functional

    chosen = setting("fold_batch_norm")
    recipe = Recipe(
        {"groups": (2,), "i": (3,), "o": (2,), "k": (2, 3)}, extra={"conv_bias"}, seed=1
    )
    case = FOLD.build(recipe.but(parameters={"transposed": transposed}), chosen)
    fast = FOLD.answer(case, chosen, "value")["value"]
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
    arrays = {"x": x, "mean": [0], "var": [1]}
    _, right_mean, right_var, *_ = answer(
        "batch_norm", "value", arrays, FLOAT32, model="blocked", momentum=0.0
    )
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
        ((y, mean, var), r"must be y, \(new_mean, new_var\)"),
        ((y, (mean.astype("float16"), var), None), "the new running mean is float16"),
    ]:
        with pytest.raises(AssertionError, match=words):
            assert_accurate(wrong, "resnet_unit", *block)


def test_invalid_arguments_are_named(block):
    x, main, z, _ = block
    for arguments, keywords, words in [
        (block, {"layout": "nhwc"}, "layout must be one of"),
        (block, {"stride": 0}, "stride must be a whole number"),
        (block, {"stride": 2}, "z must have shape"),
        (block, {"momentum": 2}, "momentum must be from 0 to 1"),
        (block, {"groups": 2}, "groups=2 does not divide the 3"),
        (block, {"epsilon": 1e-5}, "keyword"),
        ((x, main[:4], z, None), {}, r"main must be \(filter"),
        ((x, main, None, main), {}, "a shortcut needs z"),
        ((x, (main[0], *fresh(3, "float16")), z, None), {}, "scale must be float32"),
    ]:
        with pytest.raises(UsageError, match=words):
            assert_accurate(x, "resnet_unit", *arguments, **keywords)


def test_either_side_of_relu_is_right_only_within_the_error():
    chosen = setting(dtype="float32")
    case = OPERATIONS["resnet_unit"].example(chosen, [[1, 2, 3]], z=0.0)
    case = case.with_arrays(cotangent=np.ones_like(case.first))
    by_z = UNIT.answer(case, chosen, "reverse")["reverse"][-1]
    admitted = [by_z.admits(np.full(case.first.shape, g)).ravel().tolist() for g in (0.0, 1.0)]
    assert admitted == [[True, True, False], [False, True, True]]


def test_a_gpu_and_tf32_widen_only_their_own_budgets():
    def budget(dtype, **changes):
        chosen = replace(setting(dtype=dtype, set=changes.pop("set", {})), **changes)
        case = UNIT.build(FORMS["added"], chosen)
        return UNIT.answer(case, chosen, "value")["value"][0].budget.max()

    tf32 = {"matmul": "tf32"}
    assert budget("float32") < budget("float32", executed="gpu") < 2 * budget("float32")
    assert budget("float32", set=tf32) > 1000 * budget("float32")
    assert budget("float64", set=tf32) == budget("float64")
