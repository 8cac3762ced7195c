"""Triton kernels as users write them: one that is right, and one fault at a time."""

from functools import partial

import torch
import triton
import triton.language as tl
from triton.language.extra.libdevice import j0, rsqrt


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 4)], key=["BLOCK"])
@triton.jit
def normalize(v_ptr, g_ptr, w_ptr, length, stride, one, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    inside = column >= 0 and column < length
    if FAULT == "load":  # of the last row alone, so that no neighbour gives it away
        v = tl.load(v_ptr + row * stride + column, inside | (row == tl.num_programs(0) - 1), 0)
    else:
        v = tl.load(v_ptr + row * stride + column, inside, 0)
    v = v.to(tl.float32) * one.to(tl.float32)
    w = v * tl.load(g_ptr + row).to(tl.float32) * rsqrt(tl.sum(v * v))
    if FAULT == "bessel":
        w *= j0(0.0)
    if FAULT == "assembly":
        w = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [w], tl.float32, True, 1)
    if FAULT == "slow":
        for _ in range(10**9):
            w += w
    if FAULT == "block":
        w += tl.sum(tl.arange(0, 3))
    tl.store(w_ptr + row * length + column, w, inside | (FAULT == "store"))


def weight_norm(v, g, dim, fault=None):
    assert v.is_cuda
    moved = v[None] if dim is None else v.movedim(dim, 0)
    rows = moved.reshape(len(moved), -1)
    if fault != "stride" or rows.stride(1) != 1:
        rows = rows.contiguous()
    (count, length), w = rows.shape, rows.new_empty(moved.shape)
    grid = (count // 2 * 2 if fault == "grid" else count,)
    block = triton.next_power_of_2(length)
    normalize[grid](rows, g.contiguous(), w, length, length, 1.0, BLOCK=block, FAULT=fault)
    return w[0] if dim is None else w.movedim(0, dim)


loads_without_a_mask = partial(weight_norm, fault="load")
stores_without_a_mask = partial(weight_norm, fault="store")
takes_the_length_for_the_stride = partial(weight_norm, fault="stride")
rounds_the_grid_down = partial(weight_norm, fault="grid")
calls_a_rare_function = partial(weight_norm, fault="bessel")
uses_assembly = partial(weight_norm, fault="assembly")
takes_ages = partial(weight_norm, fault="slow")
has_a_block_of_three = partial(weight_norm, fault="block")


def insists_on_a_gpu(v, g, dim):
    return weight_norm(v.cuda(), g.cuda(), dim)


def launches_nothing(v, g, dim):
    return g * torch.nn.functional.normalize(v, dim=dim or 0)


@triton.jit
def scaled(v_ptr, scale_ptr, w_ptr, length, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    tl.static_assert(BLOCK != 2)  # a tuner passes over that one
    row = tl.program_id(0)
    for start in range(0, length // 64 * 64 if FAULT == "tail" and BLOCK == 64 else length, BLOCK):
        at = start + tl.arange(0, BLOCK)
        w = tl.load(v_ptr + row * length + at, at < length) * tl.load(scale_ptr + row)
        tl.atomic_add(w_ptr + row * length + at, w, at < length)


def tuned(kernel, fault, v, g, dim):
    moved = v[None] if dim is None else v.movedim(dim, 0)
    rows = moved.reshape(len(moved), -1).contiguous()
    scale, w = (g.flatten() / rows.double().norm(dim=1)).float(), rows.new_zeros(moved.shape)
    kernel[len(rows),](rows, scale, w, rows.shape[1], FAULT=fault)
    return w[0] if dim is None else w.movedim(0, dim)


def tuner(*blocks, **options):
    configs = [triton.Config({"BLOCK": n}) for n in blocks]
    return triton.autotune(configs, ["length"], **options)(scaled)


is_tuned = partial(tuned, tuner(128, 2, 256, reset_to_zero=["w_ptr"]), None)
is_not_reset_after_tuning = partial(tuned, tuner(128, 256), None)
drops_a_tail_in_one = partial(tuned, tuner(128, 256, 64, reset_to_zero=["w_ptr"]), "tail")
drops_a_tail_in_the_last_of_many = partial(
    tuned, tuner(*[128] * 19, 64, reset_to_zero=["w_ptr"]), "tail"
)


@triton.jit
def product(a_ptr, b_ptr, c_ptr, n, k, PRECISION: tl.constexpr):
    """One row of a·b, and sixteen of its columns."""
    row, lane = tl.program_id(0), tl.arange(0, 16)
    column, total = tl.program_id(1) * 16 + lane[None, :], tl.zeros((16, 16), tl.float32)
    for start in range(0, k, 16):
        inner = start + lane
        a = tl.load(a_ptr + row * k + inner[None, :] + 0 * lane[:, None], inner[None, :] < k, 0)
        b = tl.load(b_ptr + inner[:, None] * n + column, (inner[:, None] < k) & (column < n), 0)
        total = tl.dot(a, b, total, input_precision=PRECISION)
    tl.store(c_ptr + row * n + column + 0 * lane[:, None], total, column < n)


def matmul(a, b, precision=None):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    product[m, triton.cdiv(n, 16)](a.contiguous(), b.contiguous(), c, n, k, precision)
    return c


exact_matmul = partial(matmul, precision="ieee")


def eager_matmul(a, b):
    return a @ b


def matrices():
    return torch.ones(4, 8), torch.ones(8, 6)
