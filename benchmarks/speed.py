"""The cost of `assert_accurate` on 2²⁴ elements, as ratios in one run.

Usage: python benchmarks/speed.py [PART ...] [--only NAME ...]
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import time
import tracemalloc
import warnings
from contextlib import suppress
from functools import partial
from unittest.mock import patch

import mpmath
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import weightcheck

F = torch.nn.functional
ROWS = COLUMNS = 4096
CHANNELS = 64


def batch_norm(x, scale, bias, mean, var, momentum, eps, layout):
    axis, kept = -1 if layout == "NHWC" else 1, (mean.clone(), var.clone())
    y = F.batch_norm(x.movedim(axis, 1), *kept, scale, bias, True, 1 - momentum, eps)
    return y.movedim(1, axis), kept


def add_rms_norm(x, residual, weight, eps):
    return rms_norm(total := x + residual, weight, eps), total


def rms_norm(x, weight, eps):
    return F.rms_norm(x, x.shape[-1:], weight, eps)


def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def spectral_norm(w, u, v, steps, eps):
    v = F.normalize(w.detach().T @ u, dim=0, eps=eps)
    u = F.normalize(w.detach() @ v, dim=0, eps=eps)
    return w / (u @ w @ v), (u, v)


def clip_global_norm(arrays, maxnorm):
    norm = torch.stack(torch._foreach_norm(arrays)).norm()
    return torch._foreach_mul(arrays, (maxnorm / norm).clamp(max=1))


def eager_rms_norm(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def eager_layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * weight + bias


def calls(dtype=torch.float32, rows=ROWS):
    """By name: the operation or the reference, the function, its arguments and its keywords."""
    torch.manual_seed(0)
    x, w, b, c, d = (torch.randn(n) for n in ((rows, COLUMNS), COLUMNS, COLUMNS, *[CHANNELS] * 2))
    vectors = c, d, torch.zeros(CHANNELS), torch.ones(CHANNELS)
    x, w, b, c, d, g = (t.to(dtype) for t in (x, w, b, c, d, torch.rand(rows, 1) + 0.5))
    image = x[: rows - rows % CHANNELS].view(-1, CHANNELS, CHANNELS, CHANNELS)
    options, u = {"momentum": 0.9, "eps": 1e-5}, F.normalize(g.ravel(), dim=0)
    return {
        "weight_norm": ("weight_norm", torch._weight_norm, (x, g, 0), {}),
        "l2_normalize": (
            "l2_normalize",
            lambda x, k, e: F.normalize(x, 2, k, e),
            (x, 1, 1e-12),
            {},
        ),
        "rms_norm": ("rms_norm", rms_norm, (x, w, 1e-6), {}),
        "add_rms_norm": ("add_rms_norm", add_rms_norm, (x, x.flip(0), w, 1e-6), {}),
        "layer_norm": ("layer_norm", layer_norm, (x, w, b, 1e-5), {}),
        "group_norm": ("group_norm", F.group_norm, (image, 32, c, d, 1e-5), {}),
        **{
            f"batch_norm, {k}": (
                "batch_norm",
                batch_norm,
                (image, *vectors),
                options | {"layout": k},
            )
            for k in ("NCHW", "NHWC")
        },
        "spectral_norm": ("spectral_norm", spectral_norm, (x + 0.1, u, w / 64, 1, 1e-12), {}),
        "renorm, p=2": ("renorm", torch.renorm, (x, 2.0, 0, 64.0), {}),
        "renorm, p=3": ("renorm", torch.renorm, (x, 3.0, 0, 1.0), {}),
        "clip_global_norm": ("clip_global_norm", clip_global_norm, (list(x.chunk(64)), 1.0), {}),
        "clip_values": ("clip_values", torch.clamp, (x, -0.3, 0.7), {}),
        "traced RMS norm": (eager_rms_norm, eager_rms_norm, (x, w), {}),
        "traced layer norm": (eager_layer_norm, eager_layer_norm, (x, w, b), {}),
    }


def best(*works, rounds=3, clock=time.process_time):
    """In turns, since the machine's load changes between one timing and the next."""

    def seconds(work):
        start = clock()
        work()
        return clock() - start

    return map(min, zip(*([seconds(work) for work in works] for _ in range(rounds)), strict=True))


def ours(y, op, arguments, keywords):
    weightcheck.assert_accurate(y, op, *arguments, **keywords)


def widened(arguments):
    return tree_map_only(torch.Tensor, lambda x: x.detach().double(), arguments)


def assert_all_close(observed, right):
    """The usual check. Its tolerance is wide enough for every result, which costs it no time."""
    for y, wide in zip(tree_leaves(observed), tree_leaves(right), strict=True):
        torch.testing.assert_close(y, wide.to(y.dtype), rtol=0.1, atol=100.0)


def values(op, f, arguments, keywords):
    """The operation itself, our check of it, and the usual one."""
    y = f(*arguments, **keywords)
    return (
        lambda: f(*arguments, **keywords),
        lambda: ours(y, op, arguments, keywords),
        lambda: assert_all_close(y, f(*widened(arguments), **keywords)),
    )


def with_gradients(op, f, arguments, keywords):
    count, cotangent = {"batch_norm": 3, "spectral_norm": 1}.get(op), torch.randn_like(arguments[0])

    def both(arguments):
        arguments = tree_map_only(torch.Tensor, torch.detach, arguments)
        leaves = [x.requires_grad_() for x in arguments[:count] if torch.is_tensor(x)]
        y = f(*arguments, **keywords)
        first = tree_leaves(y)[0]
        return y, torch.autograd.grad(first, leaves, cotangent.to(first.dtype))

    y, found = both(arguments)
    given = (cotangent, None) if op == "add_rms_norm" else cotangent
    return (
        lambda: both(arguments),
        lambda: ours(y, op, arguments, keywords | {"cotangent": given, "gradients": found}),
        lambda: assert_all_close((y, found), both(widened(arguments))),
    )


def ratios(named, works_of, rounds=3):
    print("| operation | ns an element | times as fast as the usual | times the operation's cost |")
    print("|---|---|---|---|")
    for name, call in named:
        itself, checked, usual = best(*works_of(*call), rounds=rounds)
        each = 1e9 * checked / (ROWS * COLUMNS)
        print(
            f"| {name} | {each:.1f} | {usual / checked:.1f} | {checked / itself:.1f} |", flush=True
        )


def float32(chosen):
    ratios(chosen(calls()), values)


def bfloat16(chosen):
    with warnings.catch_warnings(action="ignore"):
        named = (x for x in chosen(calls(torch.bfloat16)) if x[0] != "spectral_norm")  # all vague
        ratios(named, values)


def gradients(chosen):
    named = (x for x in chosen(calls()) if x[0] != "clip_global_norm")  # it takes no cotangents
    ratios(named, with_gradients, rounds=2)


def memory(chosen):
    def extra(y, op, arguments, keywords):
        tracemalloc.start()
        with suppress(AssertionError), patch("weightcheck.assertion.OWN_DATA", COLUMNS):
            ours(y, op, arguments, keywords)  # mpmath takes its own memory on a longer slice
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return f"{peak / (4 * ROWS * COLUMNS):.2f}"

    def strided(x):
        return torch.stack([x, x], -1)[..., 0]

    print("| extra memory ÷ input | right | strided | all wrong |\n|---|---|---|---|")
    for name, (op, f, arguments, keywords) in chosen(calls()):
        y = f(*arguments, **keywords)
        apart, wrong = (partial(tree_map_only, torch.Tensor, g) for g in (strided, torch.neg))
        cases = (y, arguments), (apart(y), apart(arguments)), (wrong(y), arguments)
        print(f"| {name} |", *(f"{extra(y, op, x, keywords)} |" for y, x in cases), flush=True)


def scaling(chosen):
    small, large = (dict(chosen(calls(rows=rows))) for rows in (384, 3840))
    for name in small:
        few, many = best(*(values(*x[name])[1] for x in (small, large)))
        print(f"{name}: ten times the elements take {many / few:.1f} times as long", flush=True)


def threads(chosen):
    cores = str(os.cpu_count())
    for name, call in chosen(calls()):
        check = values(*call)[1]
        on_all = patch.dict(os.environ, OMP_NUM_THREADS=cores)(check)
        one, several = best(check, on_all, clock=time.perf_counter)
        print(f"{name}: {one / several:.2f} times as fast on {cores} threads", flush=True)


def exact(_):
    op, f, (v, g, dim), _ = calls()["weight_norm"]
    w, rows = f(v, g, dim), 8

    def with_mpmath():
        for results, row, (gain,) in zip(*(x[:rows].tolist() for x in (w, v, g)), strict=True):
            norm = mpmath.sqrt(mpmath.fsum(mpmath.mpf(x) ** 2 for x in row))
            for result, x in zip(results, row, strict=True):
                assert abs(result - gain * mpmath.mpf(x) / norm) <= 1e-5

    checked, looped = best(partial(ours, w, op, (v, g, dim), {}), with_mpmath)
    print(f"weight_norm: {looped * ROWS / rows / checked:.0f} times as fast as a loop in mpmath")


def main():
    parts = {x.__name__: x for x in (float32, bfloat16, gradients, memory, scaling, threads, exact)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--only", nargs="+", default=[""], help="how the operations' names begin")
    options = parser.parse_args()
    if unknown := {*options.parts} - parts.keys():
        parser.error(f"there is no part {unknown.pop()}")

    def chosen(named):
        return [x for x in named.items() if x[0].startswith(tuple(options.only))]

    for name in options.parts or parts:
        print(f"\n{name}\n")
        parts[name](chosen)


if __name__ == "__main__":
    main()
