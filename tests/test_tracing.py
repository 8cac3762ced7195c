"""A traced reference means what its framework computes, and mpmath agrees with the fast tier."""

import warnings

import numpy as np
import pytest
import scipy.special
import torch
from support import answer, own_share, precise, traced
from torch import nn
from torch.nn import functional as F

import weightcheck
from weightcheck.oracles.formats import FLOAT32


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape)))


def is_floating(x):
    return torch.is_tensor(x) and x.is_floating_point()


def llama(x, weight, eps=1e-6):
    h = x.float()
    return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def channels_first(x, weight, bias):
    mean = x.mean(1, keepdim=True)
    var = (x - mean).pow(2).mean(1, keepdim=True)
    return weight[:, None] * ((x - mean) / torch.sqrt(var + 1e-6)) + bias[:, None]


def rotary(q):
    d = q.shape[-1]
    angles = (torch.arange(len(q))[:, None] * 1e4 ** (-torch.arange(0, d, 2) / d)).repeat(1, 2)
    return q * angles.cos() + torch.cat([-q[:, d // 2 :], q[:, : d // 2]], -1) * angles.sin()


def writes_into_views(x):
    out = torch.empty_like(x)
    out[:, :2] = x[:, 2:] * 2
    out[:, 2:].copy_(x[:, :2]).mul_(x[:, :2].exp())
    return out


def masked_attention(q, k):
    allowed = torch.ones(len(q), len(k), dtype=torch.bool).tril()
    return (q @ k.T).masked_fill(~allowed, -torch.inf).softmax(-1) @ k


def scaled_without_a_gradient(x):
    with torch.no_grad():
        peak = x.abs().amax(-1, keepdim=True)
    return x / peak + x * x.detach()


def masked_by_the_lowest_number(x):
    allowed, lowest = torch.ones(x.shape).tril(), torch.finfo(x.dtype).min
    filled = x.masked_fill(allowed == 0, lowest).clamp(lowest, -lowest)
    return filled.softmax(-1) + (x + (1 - allowed) * lowest).softmax(-1)


def zeroed_below(x):
    y = x * 2
    y[y < 0] = 0
    return y


ACTIVATIONS = "relu gelu silu elu selu celu mish softplus softsign hardtanh hardsigmoid hardswish"
ACTIVATIONS += " leaky_relu logsigmoid tanh sigmoid relu6 glu"
FUNCTIONS = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal erf erfc sin cos"
LABELS = torch.tensor([0, 3, -100])
IN_TORCH = {
    **{name: (getattr(F, name), randn(2, 4) * 2) for name in ACTIVATIONS.split()},
    **{name: (getattr(torch, name), randn(2, 3).abs() + 0.1) for name in FUNCTIONS.split()},
    "tanh gelu": (lambda x: F.gelu(x, approximate="tanh"), randn(5)),
    "llama": (llama, randn(2, 2, 3), randn(3)),
    "channels first": (channels_first, randn(2, 3, 2), randn(3), randn(3) + 1),
    "rotary": (rotary, randn(3, 4)),
    "writes": (writes_into_views, randn(2, 4)),
    "attention": (masked_attention, randn(3, 2), randn(3, 2) + 1),
    "fused attention": (
        lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True),
        *(randn(1, 2, 3, 2), randn(1, 2, 3, 2) + 1),
    ),
    "an unseen write": (F.cosine_similarity, randn(2, 3), randn(2, 3) + 1),
    "the lowest number": (masked_by_the_lowest_number, randn(3, 3)),
    "or": (lambda x: x * ((x > 0) + (x > -9)) * x.bool(), randn(2, 3)),
    "constant exponents": (lambda x: x ** torch.tensor([2.0, 3, 1]), randn(2, 3)),
    "signs": (lambda x: x * (-1.0) ** torch.arange(x.shape[1]), randn(2, 3)),
    "a written mask": (zeroed_below, randn(2, 3)),
    "a shape": (F.layer_norm, randn(2, 3), torch.Size([3])),
    "no gradient": (scaled_without_a_gradient, randn(2, 3)),
    "two results": (lambda x, r: (F.rms_norm(x + r, (3,)), x * r), randn(2, 3), randn(2, 3) + 1),
    "a loss": (lambda a, b: F.mse_loss(a, b) + F.huber_loss(a, b), randn(2, 3), randn(2, 3) * 2),
    "cross entropy": (F.cross_entropy, randn(3, 4), LABELS),
    "extremes": (lambda x: x.max(1)[0] + x.amin(1) * x.max(), randn(2, 3, 2)),
    "choices": (lambda x: torch.where((x > -1) & (x < 1), x * x, x.clamp(-2, 2)), randn(2, 4)),
    "statistics": (lambda x: (x - x.mean()) / x.std() + x.var(0, correction=0), randn(3, 4)),
    "norms": (lambda x: F.normalize(x, dim=0) + x.norm(1, 1, True) + x.norm(), randn(3, 2)),
    "softmaxes": (lambda x: x.logsumexp(1) + x.log_softmax(0)[:, 0], randn(3, 4)),
    "indices": (lambda x, k: x[k].cumsum(1).flip(0), randn(3, 2), torch.tensor([0, 2, 2])),
    "padding": (lambda x: F.pad(x, (1, 2), value=3) * F.pad(x, (2, 1), "reflect"), randn(1, 3)),
    "a scalar": (lambda s, x: x**s, torch.tensor(2.5), randn(4).abs()),
    "linear": (F.linear, randn(2, 3), randn(4, 3), randn(4)),
    "einsum": (lambda a, b: torch.einsum("bij,bkj->bik", a, b), randn(2, 2, 3), randn(2, 1, 3)),
    "convolution": (
        lambda x, w, b: F.conv2d(x, w, b, stride=2, padding=1, groups=2),
        *(randn(1, 2, 3, 4), randn(2, 1, 2, 3), randn(2)),
    ),
    "transposed": (
        lambda x, w: F.conv_transpose1d(x, w, None, 2, 1, 1, 2, 2),
        *(randn(1, 4, 3), randn(4, 1, 2)),
    ),
    "pooling": (
        lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True) + F.avg_pool2d(x, 3, 2, 1, True),
        randn(1, 1, 4, 3),
    ),
    "adaptive pooling": (lambda x: F.adaptive_avg_pool2d(x, (2, 2)), randn(1, 1, 5, 3)),
    "layer norm": (nn.LayerNorm(3), randn(2, 3)),
    "group norm": (nn.GroupNorm(2, 4), randn(1, 4, 3)),
    "batch norm": (nn.BatchNorm1d(2), randn(3, 2, 2)),
    "batch norm in inference": (nn.BatchNorm1d(2).eval(), randn(3, 2)),
    "instance norm": (nn.InstanceNorm1d(2), randn(2, 2, 3)),
}


def row_by_row(x):
    x = np.asarray(x, dtype=np.float64)
    out = np.zeros(x.shape)
    for k, row in enumerate(x):
        terms = np.exp(row - row.max())
        terms /= terms.sum()
        out[k] = terms
    return out.astype(np.float32)


def running_sum(x):
    first = total = x[0, 0] ** 2
    for row in x[1:]:
        total += row[0] ** 2
    return np.array(total + 3 * first, ndmin=2)


def clipped_in_place(x):
    y = x.copy()
    y[y < 0] = 0
    y[:, 0] += 1
    return y.T.reshape(-1)


IN_NUMPY = {
    "layer norm": lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1)[:, None] + 1e-5),
    "a loop": row_by_row,
    "a running sum": running_sum,
    "joined numbers": lambda x: np.concatenate(([1.0], np.hstack([x[0], 100.0]))),
    "or": lambda x: x * ((x > 0) + (x > -9)) * (2 if isinstance(x, np.ndarray) else 1),
    "a constant mask": lambda x: np.where(np.tril(np.ones(x.shape)).astype(bool), x, -x),
    "keywords": lambda x: np.pad(x.clip(min=0), pad_width=1, mode="edge").ravel().cumsum(),
    "ellipses": lambda x: np.einsum("...i,...i", x, x) + np.einsum("...i,ki->k...", x, x),
    "writes": clipped_in_place,
    "scipy": lambda x: x * scipy.special.erf(x) + scipy.special.expit(x),
    "products": lambda x: np.einsum("ij,kj->ik", x, x) + x @ x.T + np.dot(x, x[0]),
    "moves": lambda x: np.concatenate(np.split(np.pad(x, 1, constant_values=2), 2, 1)[::-1])[1:],
    "choices": lambda x: np.where(x > 0, np.tanh(x), np.clip(x, -1, 0)) * np.abs(x).min(0),
    "norms": lambda x: x / np.linalg.norm(x, axis=0) + np.std(x, ddof=1) + np.cumsum(x, 1),
}


@pytest.mark.parametrize("name", IN_TORCH)
def test_torch_itself_passes_and_a_small_error_fails(name):
    reference, *example = IN_TORCH[name]
    example = [x.clone().requires_grad_() if is_floating(x) else x for x in example]
    leaves = list(filter(is_floating, example))
    leaves += reference.parameters() if isinstance(reference, nn.Module) else []
    result = reference(*example)
    outputs = list(result) if isinstance(result, tuple) else [result]
    cotangent = [(randn(*y.shape) * 7).cos() for y in outputs]
    gradients = torch.autograd.grad(outputs, leaves, cotangent)

    def judge(result, gradients):
        arguments = {"cotangent": cotangent, "gradients": gradients}
        weightcheck.assert_accurate(result, reference, *example, **arguments)

    judge(result, gradients)
    with pytest.raises(AssertionError, match=r"result.* is outside"):
        judge((outputs[0], outputs[1] * 1.001) if outputs[1:] else result * 1.001, gradients)
    with pytest.raises(AssertionError, match=r"the gradient for .* is outside"):
        judge(result, [gradients[0] * 1.01, *gradients[1:]])


@pytest.mark.parametrize("name", IN_NUMPY)
def test_numpy_itself_passes_and_a_small_error_fails(name):
    reference, x = IN_NUMPY[name], randn(3, 4).numpy()
    weightcheck.assert_accurate(reference(x), reference, x)
    with pytest.raises(AssertionError, match="the result is outside"):
        weightcheck.assert_accurate(reference(x) * np.float32(1.001), reference, x)


@pytest.mark.parametrize("name", IN_TORCH)
def test_mpmath_agrees_on_every_derivative(name):
    reference, *example = IN_TORCH[name]
    operation, rng = traced(reference, *example, for_audit=False), np.random.default_rng(0)
    floats = [x.numpy() for x in example if is_floating(x)]
    given = dict(
        zip((k for k in operation.positional if k in operation.tensors), floats, strict=False)
    )
    inputs = operation.outline.inputs
    shapes = {
        k: [operation.outline.axes[axis].example for axis in x.axes] for k, x in inputs.items()
    }
    arrays = {k: given.get(k, rng.uniform(0.5, 1, shapes[k])) for k in inputs}
    values = answer(operation, "value", arrays, FLOAT32)
    arrays |= {
        k: rng.normal(size=y.value.shape) for k, y in zip(operation.cotangents, values, strict=True)
    }
    arrays |= {f"d{k}": rng.normal(size=shapes[k]) for k, x in inputs.items() if x.fixed is None}
    for what in ("value", "reverse", "second"):  # the last holds forward mode
        for ours in answer(operation, what, arrays, FLOAT32):
            assert np.isfinite(ours.budget).all()
            off = np.abs(ours.value - precise(ours))
            assert (off <= ours.budget * own_share(0.02) + 1e-25).all()


def axes_of(reference, *example):
    outline = traced(reference, *example).outline
    axes = [outline.axes[axis] for axis in next(iter(outline.inputs.values())).axes]
    return [(x.multiple, x.least, x.separable) for x in axes]


ROWS, REDUCED, FIXED = (1, 1, True), (1, 1, False), (0, 1, False)


@pytest.mark.parametrize(
    ("reference", "example", "axes"),
    [
        (llama, [randn(8, 8), randn(8)], [ROWS, REDUCED]),  # equal lengths are told apart
        (F.glu, [randn(3, 8)], [ROWS, (2, 2, False)]),
        (lambda x: x.view(len(x), 4, -1).softmax(-1), [randn(3, 8)], [ROWS, (4, 4, False)]),
        (lambda x: x * torch.ones(8).cumsum(0), [randn(3, 8)], [ROWS, FIXED]),
        (lambda x: F.avg_pool1d(x, 3), [randn(2, 9)], [ROWS, (1, 3, False)]),
        (
            F.scaled_dot_product_attention,
            [randn(2, 3, 4, 5)] * 3,
            [ROWS, ROWS, ROWS, REDUCED],
        ),
        (nn.BatchNorm1d(4), [randn(5, 4)], [(1, 2, False), (0, 1, True)]),
        # None of these treats each row alone and alike, though small random numbers say so.
        (lambda x: torch.where(x > 100, x - x.mean(0), x), [randn(3, 8)], [REDUCED, ROWS]),
        (lambda x: x / len(x), [randn(3, 8)], [REDUCED, ROWS]),
        (lambda x: torch.cat([x[:100] * 2, x[100:]]), [randn(3, 8)], [REDUCED, ROWS]),
    ],
)
def test_which_axes_vary_and_which_tell_slices_apart(reference, example, axes):
    assert axes_of(reference, *example) == axes


class Straight(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, dy):
        return dy


def sorts(x):
    return x.sort()[0]


def branches(x):
    return x if x.sum() > 0 else -x


def swallows_errors(x):
    try:
        return x.floor()
    except Exception:
        return x


def behind_our_back(x):
    out = torch.zeros(x.shape)
    out.numpy()[...] = np.random.default_rng().random(x.shape)
    return out + x


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (sorts, r"traced: sort, in line \d+ of .*test_tracing.py: `return x.sort\(\)\[0\]`"),
        (branches, "a branch or a Python number that depends on"),
        (swallows_errors, "traced: floor, in line"),
        (lambda x: F.dropout(x, 0.5), "draws random numbers"),
        (lambda x: torch.tensor(x.detach().numpy()), "numpy, which takes the numbers out"),
        (lambda x: x.gather(1, x.max(1, keepdim=True)[1]), "such as its indices"),
        (lambda x: x.sum(dtype=torch.int64).float(), "sum in int64"),
        (lambda x: F.embedding(LABELS[:1], x, padding_idx=0), "padding_idx"),
        (lambda x: x.long().float(), "a cast to int64"),
        (lambda x: x.view(torch.int32).float(), "a view of float32 as int32"),
        (Straight.apply, "Straight, an autograd function"),
        (behind_our_back, "two runs differ"),
        (lambda x: x.argmax(), "must return arrays of floats"),
        (lambda x: x @ x[0, 0], "cannot be run, since it raises RuntimeError"),
    ],
)
def test_what_cannot_be_traced_is_named(reference, words):
    with pytest.raises(weightcheck.UsageError, match=words):
        weightcheck.assert_accurate(randn(2, 3), reference, randn(2, 3))


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x: np.sort(x), "traced: sort, in line"),
        (lambda x: np.pad(x, 1, constant_values=(1, 2)), "pad in such a mode"),
        (lambda x: x[x > 0], "an index that depends on the values"),
        (lambda x: x * float(x.sum()), "a branch or a Python number"),
        (lambda x: scipy.special.softmax(x), "cannot be traced"),
    ],
)
def test_what_cannot_be_traced_in_numpy_is_named(reference, words):
    with pytest.raises(weightcheck.UsageError, match=words):
        weightcheck.assert_accurate(np.ones((2, 3)), reference, np.ones((2, 3)))


def test_a_reference_says_nothing_by_its_own_rounding():
    x, weight = randn(4, 64), randn(64)

    def sloppy(x, weight):
        return llama(x.bfloat16(), weight.bfloat16()).float()

    weightcheck.assert_accurate(llama(x, weight), sloppy, x, weight)
    with pytest.raises(AssertionError, match="outside its error budget"):
        weightcheck.assert_accurate(sloppy(x, weight), sloppy, x, weight)


def test_nothing_is_demanded_only_where_the_reference_itself_overflows():
    x, weight = torch.tensor([[3.0, 4], [300, 400]]).half(), torch.ones(2).half()

    def narrow(x, weight):
        return weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)

    with pytest.warns(weightcheck.AccuracyWarning, match="50% of the result could not be judged"):
        weightcheck.assert_accurate(narrow(x, weight), narrow, x, weight)
    with pytest.raises(AssertionError, match="outside its error budget"):
        weightcheck.assert_accurate(narrow(x, weight), llama, x, weight)


@pytest.mark.parametrize("scale", [2**-12, 200])
def test_a_references_own_backward_pass_may_leave_the_range_of_float16(scale):
    def narrow(x):
        return x / x.abs().mean(-1, keepdim=True) + x / (x * x).mean(-1, keepdim=True).sqrt()

    x = torch.cat([randn(40, 32).clamp(-1, 1) * scale, torch.eye(1, 32) * scale, randn(1, 32)])
    x, dy = x.half().requires_grad_(), randn(42, 32).cos().half() * (torch.arange(32) > 0)
    y = narrow(x)
    with warnings.catch_warnings(action="ignore", category=weightcheck.AccuracyWarning):
        weightcheck.assert_accurate(
            y, narrow, x, cotangent=dy, gradients=torch.autograd.grad(y, x, dy)
        )


def test_keywords_reach_the_reference_and_other_frameworks_can_have_one():
    import jax.numpy as jnp

    x, weight = randn(4, 8) / 100, randn(8)
    weightcheck.assert_accurate(llama(x, weight, 1e-3), llama, x, weight=weight, eps=1e-3)
    with pytest.raises(AssertionError):
        weightcheck.assert_accurate(llama(x, weight, 1e-3), llama, x, weight=weight)
    x = jnp.asarray(x.numpy())
    weightcheck.assert_accurate(jnp.tanh(x), np.tanh, x)


def test_the_example_and_the_module_are_left_as_they_are():
    x, module = randn(3, 2), nn.BatchNorm1d(2)
    y = nn.BatchNorm1d(2)(x)
    weightcheck.assert_accurate(y, module, x)
    weightcheck.assert_accurate(x * 2, lambda x: x.mul_(2), x)
    assert torch.equal(x, randn(3, 2)) and not module.running_mean.any()
    assert module.num_batches_tracked == 0
    places = torch.arange(3)
    weightcheck.assert_accurate(x * 2, lambda x, k: x * k.add_(2)[0], x, places)
    assert places.tolist() == [0, 1, 2]


def test_autograds_modes_change_nothing():
    x = randn(2, 3).requires_grad_()
    y = x.var(False) * x.softmax(-1)
    gradients = torch.autograd.grad(y, x, dy := randn(2, 3).cos())

    def reference(x):
        return x.var(False) * x.softmax(-1)

    weightcheck.assert_accurate(y, torch.inference_mode()(reference), x)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            weightcheck.assert_accurate(y, reference, x, cotangent=dy, gradients=gradients)


def test_a_detached_result_has_no_gradient():
    x, dy = randn(2, 3), randn(2, 3).cos()
    options = {"cotangent": (dy, dy), "gradients": 2 * dy}
    weightcheck.assert_accurate((2 * x, 2 * x), lambda x: (y := 2 * x, y.detach()), x, **options)
