"""RMS, layer, group, L2 and spectral norm: faults are found, and conventions are named."""

from zlib import crc32

import numpy as np
import pytest
import torch
from support import (
    QUICK_RENORM,
    ROOT,
    audit,
    bench_for,
    bench_of,
    errors_not_passed,
    examine,
    first_error,
    marked,
    run_script,
    statuses,
)
from torch.nn import functional as F

import weightcheck
from weightcheck.impls.references import normalization_numpy, normalization_torch
from weightcheck.planning import plugins
from weightcheck.properties.registry import NORMALIZATION, OPERATIONS
from weightcheck.properties.trial import Trial

SETS = ("norms", "norms_torch", "norms_jax")


def members(kind):
    own = (x for x in marked(kind, *SETS) if bool(x[2].mark.breaks) == (kind == "faulty"))
    return [pytest.param(framework, f, id=f"{framework}-{name}") for framework, name, f in own]


@pytest.mark.slow
@pytest.mark.parametrize(("framework", "function"), members("faulty"))
def test_a_fault_is_found_on_every_seed(framework, function):
    target, options = (
        (function, function.mark.op, framework, *function.mark.dtypes),
        function.mark.options,
    )
    assert any(first_error(*target, profile=name, **options) for name in ("quick", "standard"))


@pytest.mark.slow
@pytest.mark.parametrize(("framework", "function"), members("correct"))
def test_correct_code_has_no_error(framework, function, request):
    """One dtype each. benchmarks/detection.py runs all four on the standard profile."""
    mark, seed = function.mark, crc32(request.node.name.encode())
    dtype = mark.dtypes[seed % len(mark.dtypes)]
    bench = bench_for(function, mark.op, framework, dtype, profile="quick", seed=seed)
    # A rule for reverse mode alone has no forward mode.
    assert errors_not_passed(examine(bench)) in ({}, {"forward_mode": "unsupported"})


def through_the_peak(x, weight, bias, eps):
    h = x.float() - x.float().mean(-1, keepdim=True)
    peak = h.abs().amax(-1, keepdim=True) + eps**0.5
    y = (h / peak) * ((h / peak).square().mean(-1, keepdim=True) + eps / peak**2).rsqrt()
    return (y * weight + bias).to(x.dtype)


def closed_form(x, weight, bias, eps):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


@pytest.mark.slow
@pytest.mark.parametrize("function", [through_the_peak, closed_form])
def test_second_derivatives_by_other_routes_pass(function):
    bench = bench_for(function, "layer_norm", "torch", profile="quick", order=2)
    assert errors_not_passed(examine(bench)) == {}


@pytest.mark.slow
@pytest.mark.parametrize(("turn", "op"), list(enumerate(op.name for op in NORMALIZATION)))
def test_a_reference_passes_everything_up_to_second_derivatives(turn, op):
    dtype = ("float16", "float64", "float32", "bfloat16")[turn % 4]
    examination = examine(bench_of(f"ref-torch/{op}", dtype, order=2))
    assert set(statuses(examination).values()) == {"pass"}
    assert examination.measured["range"]["value"]["high"] > 3e4


def narrow_sum(terms):
    return terms.astype(np.float16).cumsum(-1)[..., -1:].astype(terms.dtype)


def padded(n):
    return -(-n // 128) * 128


# The variance plus eps, from a row, its deviations and its length.
STATISTICS = {
    "right": lambda x, d, n, eps: (d * d).sum(-1, keepdims=True) / n + eps,
    "over n − 1": lambda x, d, n, eps: (d * d).sum(-1, keepdims=True) / (n - 1) + eps,
    "padded": lambda x, d, n, eps: (d * d).sum(-1, keepdims=True) / padded(n) + eps,
    "one pass": lambda x, d, n, eps: (x * x).mean(-1)[..., None] - x.mean(-1)[..., None] ** 2 + eps,
    "narrow": lambda x, d, n, eps: narrow_sum(d * d / n) + eps,
    "eps outside": lambda x, d, n, eps: (d.std(-1, keepdims=True) + eps) ** 2,
    "lost tail": lambda x, d, n, eps: (d * d)[..., :-1].sum(-1, keepdims=True) / n + eps,
}


@pytest.mark.slow
@pytest.mark.parametrize("length", [2, 1000, 2**17 - 1])
@pytest.mark.parametrize("statistic", STATISTICS)
def test_a_wrong_statistic_is_caught_on_rows_of_one_length(statistic, length):
    def layer_norm(x, weight, bias, eps):
        x = np.ascontiguousarray(x)
        d = x - x.mean(-1, keepdims=True)
        return d / np.sqrt(np.abs(STATISTICS[statistic](x, d, x.shape[-1], eps))) * weight + bias

    domain = {"min_length": length, "max_length": length, "weight": "given", "bias": "given"}
    only = ("long_slices", "cancellation") if length > 1000 else [None]
    found = [
        first_error(layer_norm, "layer_norm", only=x, profile="quick", domain=domain) for x in only
    ]
    assert any(found) == (statistic != "right")


@pytest.mark.slow
@pytest.mark.parametrize(
    "summed",
    [
        lambda terms: terms.sum(0) - terms[777:778].sum(0),
        lambda terms: terms[:65535].sum(0),
        lambda terms: terms.half().sum(0).float() if len(terms) > 1000 else terms.sum(0),
    ],
    ids=["one row of many", "the last rows", "narrowed"],
)
def test_a_parameters_gradient_that_loses_or_narrows_some_rows(summed):
    class Shift(torch.autograd.Function):
        @staticmethod
        def forward(ctx, y, bias):
            return y + bias

        @staticmethod
        def backward(ctx, dy):
            return dy, summed(dy.reshape(-1, dy.shape[-1]))

    def layer_norm(x, weight, bias, eps):
        return Shift.apply(F.layer_norm(x, x.shape[-1:], weight, None, eps), bias)

    operation, bench = OPERATIONS["layer_norm"], bench_for(layer_norm, "layer_norm", "torch")
    gradient = next(prop for prop in operation.properties if prop.name == "gradient")
    cases = (
        x for x in operation.further_cases(bench.setting) if x.first.size > 1000 * x.first.shape[-1]
    )
    assert any(Trial(bench, case).violation(gradient.check) for case in cases)


class Overwriting(torch.autograd.Function):
    @staticmethod
    def forward(ctx, y):
        return y.clone()

    @staticmethod
    def backward(ctx, dy):
        dx = dy.clone()
        dy.contiguous().zero_()
        return dx


def with_gain(x, weight, eps):
    return normalization_numpy.rms_norm(x, None if weight is None else 1 + weight, eps)


def eps_outside(x, weight, eps):
    y = x / (np.sqrt((x * x).mean(-1, keepdims=True)) + eps)
    return y if weight is None else y * weight


def unbiased(x, weight, bias, eps):
    y = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, ddof=1, keepdims=True) + eps)
    return y * (1 if weight is None else weight) + (0 if bias is None else bias)


def eps_inside(x, dim, eps):
    return x / np.sqrt((x * x).sum(dim, keepdims=True) + eps)


def overwriting(x, weight, eps):
    return Overwriting.apply(F.rms_norm(x, x.shape[-1:], weight, eps))


@pytest.mark.parametrize(
    ("function", "op", "framework", "keys"),
    [
        (with_gain, "rms_norm", "numpy", {"weight_offset": 1}),
        (eps_outside, "rms_norm", "numpy", {"eps_position": "outside"}),
        (unbiased, "layer_norm", "numpy", {"variance": "unbiased"}),
        (eps_inside, "l2_normalize", "numpy", {"eps_mode": "sqrt"}),
        (overwriting, "rms_norm", "torch", {"overwrites": "cotangent"}),
    ],
)
@pytest.mark.slow
def test_another_convention_is_named(function, op, framework, keys):
    examination = examine(bench_for(function, op, framework, profile="quick"))
    errors = [tally for tally in examination.failures if tally.prop.severity == "error"]
    assert errors and all(tally.explained_by == [keys] for tally in errors)
    declared = bench_for(function, op, framework, profile="quick", set=keys)
    assert errors_not_passed(examine(declared)) == {}


X, W = np.ones((2, 6), np.float32), np.ones(6, np.float32)


@pytest.mark.parametrize(
    ("op", "arguments", "words"),
    [
        ("group_norm", (X, 4, W, W, 1e-5), "groups=4 does not divide the 6"),
        ("group_norm", (X, 0, W, W, 1e-5), "groups must be a whole number"),
        ("layer_norm", (X, W[:5], W, 1e-5), r"weight must have shape \(6,\), not \(5,\)"),
        ("rms_norm", (X, W, -1e-5), "eps must be finite and not negative"),
        ("spectral_norm", (X, W, W, 1, 1e-12), r"u must have shape \(2,\)"),
    ],
)
def test_an_invalid_argument_is_named(op, arguments, words):
    with pytest.raises(weightcheck.UsageError, match=words):
        weightcheck.assert_accurate(X, op, *arguments)


def leaves(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]


def test_assert_accurate_judges_gradients():
    x, w, b, dy = leaves((5, 7), 7, 7, (5, 7))
    y = F.layer_norm(x, (7,), w, b, 1e-5)
    dx, dw, db = torch.autograd.grad(y, (x, w, b), dy)

    def judge(gradients, cotangent=dy, bias=b):
        arguments = x, w, bias, 1e-5
        weightcheck.assert_accurate(
            y, "layer_norm", *arguments, cotangent=cotangent, gradients=gradients
        )

    for gradients in ((dx, dw, db), (None, dw, None), {"bias": db}):
        judge(gradients)
    with pytest.raises(AssertionError, match="the gradient for weight is outside"):
        judge((dx, dw * 1.0001, db))
    with pytest.raises(AssertionError, match=r"the gradient for bias is float32 of shape \(5, 7\)"):
        judge((dx, dw, dy))
    for arguments, words in (
        ([(dx, dw)], "those for x, weight, bias"),
        ([None], "go together"),
        ([(None, None, None)], "none would be checked"),
        ([(dx, dw, db), dy[0]], "the cotangent is float32 of shape"),
        ([(dx, dw, db), dy, None], "bias is None"),
    ):
        with pytest.raises(weightcheck.UsageError, match=words):
            judge(*arguments)


def test_both_results_of_add_rms_norm_take_a_cotangent():
    x, residual, w, dy, dsum = leaves((5, 7), (5, 7), 7, (5, 7), (5, 7))
    results = normalization_torch.add_rms_norm(x, residual, w, 1e-6)
    gradients = torch.autograd.grad(results, (x, residual, w), (dy, dsum))
    arguments = results, "add_rms_norm", x, residual, w, 1e-6
    weightcheck.assert_accurate(*arguments, cotangent=(dy, dsum), gradients=gradients)
    with pytest.raises(AssertionError, match="the gradient for x is outside"):
        weightcheck.assert_accurate(*arguments, cotangent=(dy, None), gradients=gradients)


def test_the_vectors_of_spectral_norm_are_constants_for_the_gradient():
    w = torch.tensor([[3.0, 4]], requires_grad=True)
    arguments = w, torch.ones(1), torch.tensor([1.0, 0]), 1, 1e-12
    result = w / 5, (torch.ones(1), torch.tensor([0.6, 0.8]))
    right = {"cotangent": torch.tensor([[1.0, -2]]), "gradients": torch.tensor([[0.32, -0.24]])}
    weightcheck.assert_accurate(result, "spectral_norm", *arguments, **right)
    with pytest.raises(AssertionError, match="the new v is outside"):
        weightcheck.assert_accurate((w / 5, arguments[1:3]), "spectral_norm", *arguments)


def test_an_eps_that_rounds_to_zero_guards_nothing():
    zeros = np.zeros((1, 2), np.float16)
    weightcheck.assert_accurate(zeros, "l2_normalize", zeros, 1, 1e-12)
    with pytest.raises(AssertionError, match="not finite"):
        weightcheck.assert_accurate(zeros * np.nan, "l2_normalize", zeros, 1, 1e-12)


@pytest.mark.slow
def test_the_script_of_a_lost_second_cotangent(tmp_path):
    source = """import torch
def f(x, residual, weight, eps):
    total = x + residual
    return torch.rms_norm(total, x.shape[-1:], weight, eps), total{}
"""
    (tmp_path / "k.py").write_text(source.format(".detach()"))
    flags = ["--op", "add_rms_norm", "--framework", "torch", *QUICK_RENORM[4:]]
    _, report = audit("k.py:f", *flags, cwd=tmp_path)
    (finding,) = (x for x in report["findings"] if x["property"] == "gradient")
    assert run_script(finding["script"], tmp_path).returncode == 1
    (tmp_path / "k.py").write_text(source.format(""))
    assert run_script(finding["script"], tmp_path).returncode == 0


def test_a_users_operation_of_the_same_name_comes_first(monkeypatch):
    own = plugins.operation_for(f"{ROOT}/examples/rms_norm.py:rms_norm")
    assert own.name == "rms_norm" and own is not OPERATIONS["rms_norm"]
    with pytest.raises(weightcheck.UsageError, match="leave no target"):
        weightcheck.audit("ref-numpy/rms_norm", op=own)

    class Point:
        def load(self):
            return own

    monkeypatch.setattr(plugins, "_entry_points", lambda what: {"rms_norm": Point()})
    assert plugins.operation_for("rms_norm") is own
