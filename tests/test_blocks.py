"""`assert_accurate` on large arrays: the oracle's verdict, in little memory, from any device."""

import threading
import tracemalloc
import warnings
from math import inf

import numpy as np
import pytest
import torch

import weightcheck
from weightcheck import assertion, own_data
from weightcheck.impls.adapters import torch as adapter
from weightcheck.oracles import blocks, boxes, deferred, judging
from weightcheck.oracles.screen import clearing, lazy

F = torch.nn.functional


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def batch_norm(x, scale, bias, mean, var, layout, **_):
    x, kept = x.movedim(-1 if layout == "NHWC" else 1, 1), (mean.clone(), var.clone())
    y = F.batch_norm(x, *kept, scale, bias, True, 0.1, 1e-5)
    return y.movedim(1, -1 if layout == "NHWC" else 1), kept


def clip_global_norm(arrays, limit):
    norm = torch.cat([x.double().ravel() for x in arrays]).norm()
    return [(x * (limit / norm)).to(x.dtype) for x in arrays]


def spectral_norm(w, u, v, steps, eps):
    v = F.normalize(w.detach().T @ u, dim=0)
    u = F.normalize(w.detach() @ v, dim=0)
    return w / (u @ w @ v), (u, v)


def eager(x, w):
    return w * torch.softmax(x, -1)


def sums(x, w):
    return (x * w).square().sum(-1)


def rolled(x, w):
    return w * x.roll(1, -1)


def calls(n=48, dtype=torch.float32):
    """By name: the operation, its function, and their arguments. Each has 96·n elements."""
    x, image, w = (normal(*shape, dtype=dtype) for shape in ((n, 96), (n // 4, 6, 8, 8), (96,)))
    c, wide = normal(6, dtype=dtype), normal(6).to(torch.promote_types(dtype, torch.float32))
    vectors, options = (wide, -wide, wide / 2, wide**2), {"momentum": 0.9, "eps": 1e-5}
    last = image.movedim(1, -1).contiguous()
    vector = F.normalize(normal(n, dtype=dtype), dim=0)
    return {
        "weight norm": ("weight_norm", torch._weight_norm, (x, normal(n, 1, dtype=dtype), 0), {}),
        "renorm": ("renorm", torch.renorm, (image, 3.0, 1, 1.0), {}),
        "layer norm": (
            "layer_norm",
            lambda x, w, b, eps: F.layer_norm(x, [96], w, b, eps),
            (x, w, -w, 1e-5),
            {},
        ),
        "group norm": ("group_norm", F.group_norm, (image, 2, c, -c, 1e-5), {}),
        "NCHW": ("batch_norm", batch_norm, (image, *vectors), options | {"layout": "NCHW"}),
        "NHWC": ("batch_norm", batch_norm, (last, *vectors), options | {"layout": "NHWC"}),
        "list": ("clip_global_norm", clip_global_norm, ([x[:5], x[5:].T, w], 1.0), {}),
        "clamp": ("clip_values", torch.clamp, (image, -0.3, 0.7), {}),
        "mask": ("mask_values", torch.mul, (x, x < 1), {}),
        "spectral": ("spectral_norm", spectral_norm, (x, vector, w / 10, 1, 1e-12), {}),
        "traced": (eager, eager, (x, w), {}),
        "traced sums": (sums, sums, (x, w), {}),
        "traced views": (rolled, rolled, (x, w), {}),
    }


def outcome(*arguments, **keywords):
    with warnings.catch_warnings(record=True) as issued:
        warnings.simplefilter("always")
        try:
            weightcheck.assert_accurate(*arguments, **keywords)
        except AssertionError as error:
            return [str(error)]
    return [f"warning: {warning.message}" for warning in issued]


def changed(y, change):
    """In its first array."""
    return type(y)([change(y[0]), *y[1:]]) if isinstance(y, list | tuple) else change(y)


def with_one(value):
    def change(y):
        y = y.detach().clone(memory_format=torch.contiguous_format)
        y.view(-1)[y.numel() // 3] += value
        return y

    return change


def scattered(x):
    """The same numbers, with no two axes that one stride could walk."""
    if isinstance(x, list | tuple):
        return type(x)(map(scattered, x))
    if not torch.is_tensor(x):
        return x
    room = x.new_empty([n + 1 for n in reversed(x.shape)]).permute(*reversed(range(x.ndim)))
    return room[tuple(map(slice, x.shape))].copy_(x)


@pytest.fixture(autouse=True)
def mpmath_only_for_short_slices(monkeypatch):
    monkeypatch.setattr(assertion, "OWN_DATA", 2**10)


@pytest.fixture
def both(monkeypatch):
    """The outcomes at once, and in blocks so small that these arrays have many."""

    def run(*arguments, **keywords):
        at_once = outcome(*arguments, **keywords)
        with monkeypatch.context() as patch:
            patch.setattr(judging, "AT_ONCE", 0)
            patch.setattr(blocks, "BLOCK", 2**7 + 2**5)
            patch.setattr(clearing, "LARGEST_TILE", 2**9)
            patch.setattr(clearing, "SLICES", 20)
            patch.setattr(deferred, "SMALL", 2**7)
            return at_once, outcome(*arguments, **keywords)

    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    return run


@pytest.mark.parametrize("name", calls())
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_blocks_give_the_same_outcome(both, name, dtype):
    op, f, arguments, keywords = calls(dtype=dtype)[name]
    y = f(*arguments, **keywords)
    at_once, in_blocks = both(y, op, *arguments, **keywords)
    assert in_blocks == at_once
    assert at_once == [] or dtype is torch.bfloat16  # where much may be vague
    for value, layout in ((3, scattered), (np.nan, lambda x: x)):
        wrong = layout(changed(y, with_one(value)))
        at_once, in_blocks = both(wrong, op, *layout(arguments), **keywords)
        assert in_blocks == at_once
        assert "observed" in at_once[0] or (name, dtype) == ("spectral", torch.bfloat16)


@pytest.mark.parametrize("name", [name for name in calls() if name not in ("list", "mask")])
def test_and_the_same_for_gradients(both, name):
    op, f, arguments, keywords = calls()[name]
    count = {"batch_norm": 3, "spectral_norm": 1}.get(op)
    leaves = [x.requires_grad_() for x in arguments[:count] if torch.is_tensor(x)]
    y = f(*arguments, **keywords)
    first = y[0] if isinstance(y, tuple) else y
    gradients = torch.autograd.grad(
        first, leaves, cotangent := normal(first.numel()).view(first.shape)
    )

    def outcomes(*gradients):
        return both(y, op, *arguments, **keywords, cotangent=cotangent, gradients=gradients)

    assert outcomes(*gradients) == ([], [])
    for k, gradient in enumerate(gradients):
        at_once, in_blocks = outcomes(*gradients[:k], with_one(1)(gradient), *gradients[k + 1 :])
        assert "the gradient for" in at_once[0]
        # Of a few numbers, the oracle alone shows all.
        assert in_blocks == at_once or (gradient.numel() < 16 and "gradient for" in in_blocks[0])


@pytest.mark.parametrize("rows", [slice(0, 3), slice(0, 14), slice(1, None, 2), slice(None)])
@pytest.mark.parametrize("scale", [np.nan, inf, 1e30, 1e-42])
def test_and_the_same_where_much_is_not_judged(both, rows, scale):
    x = normal(48, 96)
    x[rows] *= scale
    at_once, in_blocks = both(
        F.rms_norm(x.double(), [96], eps=1e-6).float(), "rms_norm", x, None, 1e-6
    )
    assert in_blocks == at_once


def test_a_sum_in_one_long_chain_is_a_warning(both):
    v, g = np.full((2, 2**15), 0.7, np.float32), np.ones((2, 1), np.float32)
    norm = np.sqrt(np.cumsum(v * v, 1)[:, -1:])
    at_once, in_blocks = both(v / norm, "weight_norm", v, g, 0)
    assert "far less accurate than blocked sums" in at_once[0]
    assert in_blocks == at_once


@pytest.mark.parametrize("name", [name for name in calls() if name != "traced views"])
def test_a_right_result_needs_no_full_bounds(monkeypatch, name):
    monkeypatch.delattr(blocks.Blocks, "tallies")
    monkeypatch.delattr(judging, "_at_once")
    op, f, arguments, keywords = calls(2**10)[name]
    assert outcome(f(*arguments, **keywords), op, *arguments, **keywords) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["layer norm", "NHWC", "list", "clamp", "mask"])
@pytest.mark.parametrize("factor", [1, 2])
def test_it_takes_less_memory_than_a_strided_input(name, factor):
    op, f, arguments, keywords = calls(n := 2**15)[name]
    y = scattered(changed(f(*arguments, **keywords), lambda y: y * factor))
    arguments = scattered(arguments)
    tracemalloc.start()
    try:
        found = outcome(y, op, *arguments, **keywords)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(found) == factor - 1
    assert peak < 4 * 96 * n


@pytest.mark.parametrize("name", ["layer norm", "NHWC", "list", "mask", "traced"])
def test_a_tensor_on_another_device_comes_over_in_blocks(monkeypatch, name):
    """The stand-in for a GPU is an adapter that says so, and notes what it is asked to read."""
    op, f, arguments, keywords = calls(2**12)[name]
    y, sizes, describe, read = f(*arguments, **keywords), [], adapter.describe, adapter.read
    wrong = changed(y, with_one(1))
    expected = outcome(wrong, op, *arguments, **keywords)
    monkeypatch.setattr(adapter, "describe", lambda x: (describe(x)[0], "cuda:0"))
    monkeypatch.setattr(adapter, "read", lambda x: sizes.append(x.numel()) or read(x))
    assert outcome(y, op, *arguments, **keywords) == []
    assert outcome(wrong, op, *arguments, **keywords) == expected != []
    assert max(sizes) <= 2 * own_data.SMALL < 96 * 2**12 / 2


@pytest.mark.parametrize("asked", [1, 3])
def test_tiles_are_shared_among_threads(monkeypatch, asked):
    seen, call = set(), lazy.Plan.__call__
    monkeypatch.setenv("OMP_NUM_THREADS", str(asked))
    monkeypatch.setattr(
        lazy.Plan, "__call__", lambda *x: seen.add(threading.current_thread()) or call(*x)
    )
    op, f, arguments, _ = calls(2**12)["layer norm"]
    assert outcome(f(*arguments), op, *arguments) == []
    assert (len(seen) > 1) == (asked > 1)


@pytest.mark.parametrize(
    "shape", [(360,), (6, 60), (2, 3, 1, 60), (24, 15), (4, 9, 10), (1, 8, 45)]
)
def test_each_box_of_a_deferred_reshape_is_numpys(shape):
    x = np.arange(360).reshape(5, 1, 12, 6).T
    lazily = deferred.Deferred(x.shape, x.dtype, x.__getitem__).reshape(shape)
    order = np.roll(range(len(shape)), 1).tolist()
    for size in (1, 7, 50, 360):
        for box in boxes.cut(shape, size) + boxes.cut(shape, size, order):
            assert np.array_equal(lazily[box], x.reshape(shape)[box])
