"""Small kernels for each part of Triton's language, with what each must give.

The right values come from torch, or from the meaning that Triton's code generator gives. This file
runs in a process of its own, on the device of its first argument, and prints what went wrong.
"""

import json
import sys
import traceback

import numpy as np
import torch

from weightcheck.impls.guard_bands import Overrun
from weightcheck.impls.kernels.languages import choose_interpreter

DEVICE = sys.argv[1]
choose_interpreter(DEVICE)

import pytest  # noqa: E402
import triton  # noqa: E402
import triton.language as tl  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

from weightcheck.impls.kernels.triton_launches import watch_launches  # noqa: E402

N = tl.constexpr(16)
NAN, INF = float("nan"), float("inf")


def numbers(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return (torch.randn(shape, generator=generator) * 8).to(DEVICE, dtype)


def row(*values, dtype=torch.float32):
    return torch.tensor((values * 16)[:16], dtype=dtype, device=DEVICE)


def same(found, right, rtol=0.0):
    torch.testing.assert_close(found, right.to(found), rtol=rtol, atol=rtol, equal_nan=True)


@triton.jit
def on_rows(x_ptr, y_ptr, z_ptr, F: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(z_ptr + at, F(tl.load(x_ptr + at), tl.load(y_ptr + at)))


def apply(f, x, y=None, dtype=None):
    z = torch.empty_like(x, dtype=dtype)
    on_rows[1,](x, x if y is None else y, z, f)
    return z


def check_and_or_not_are_elementwise():
    @triton.jit
    def f(x, y):
        return (x > 0 and y > 0) + 2 * (x > 0 or y > 0).to(tl.int32) + 4 * (not x > 0).to(tl.int32)

    x, y = row(1, 1, -1, -1), row(1, -1)
    same(apply(f, x, y), row(3, 2, 6, 4))


def check_bfloat16_rounds_to_nearest_even():
    @triton.jit
    def narrowed(x, y):
        return x.to(tl.bfloat16)

    @triton.jit
    def truncated(x, y):
        return x.to(tl.bfloat16, fp_downcast_rounding="rtz")

    @triton.jit
    def stepwise(x, y):
        return x * y

    x = row(1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -3.4e38, NAN, 1e-40, -1.00776, 0.1)
    same(apply(narrowed, x), x.bfloat16())
    same(apply(truncated, x), (x.view(torch.int32) & -65536).view(torch.float32))
    a, b = numbers(2, 16, dtype=torch.bfloat16)
    same(apply(stepwise, a, b), a * b)


def check_scalars_have_the_types_of_a_launch():
    @triton.jit
    def kernel(out, narrow, wide: tl.float64, count, large):
        tl.store(out, narrow)
        tl.store(out + 1, wide)
        tl.store(out + 2, count * count)
        tl.store(out + 3, large * 2)
        for k in range(count, count + 1):
            tl.store(out + 4, (k * k).to(tl.float64))
        half = tl.full((), 1, tl.float16)
        tl.store(out + 5, half + 1e-4)  # a literal takes the other operand's type
        small = 1e-4
        tl.store(out + 6, half + small)  # a variable is float32

    out = torch.zeros(7, dtype=torch.float64, device=DEVICE)
    kernel[1,](out, 0.1, 0.1, 2**16 + 1, 2**31)
    as_float32 = torch.tensor([0.1, 1.0001]).tolist()
    assert out.tolist() == [as_float32[0], 0.1, 2**17 + 1, 2**32, 2**17 + 1, 1, as_float32[1]]


def check_integers():
    @triton.jit
    def quotient(x, y):
        return x // y * 100 + x % y

    @triton.jit
    def unsigned(x, y):
        a, b = x.to(tl.uint32), y.to(tl.uint32)
        return (a >> 28) + (a > b) + tl.minimum(a, b) % 5 + (x >> 28).to(tl.uint32)

    @triton.jit
    def high(x, y):
        return tl.umulhi(x.to(tl.uint32), y.to(tl.uint32))

    x, y = row(7, -7, dtype=torch.int32), row(2, 2, -2, -2, dtype=torch.int32)
    same(apply(quotient, x, y), row(301, -301, -299, 299))
    same(apply(unsigned, x, y), row(3, 17, 2, 14 + (2**32 - 7) % 5))
    same(apply(high, x, y), row(0, 1, 6, -9))


def check_maximum_ignores_nan_unless_told():
    @triton.jit
    def plain(x, y):
        return tl.maximum(x, y) + tl.max(x) + tl.clamp(x, 0.0, 0.0)

    @triton.jit
    def told(x, y):
        return tl.maximum(x, y, tl.PropagateNan.ALL)

    @triton.jit
    def compared(x, y):
        return (x != y) + 2 * (x < y).to(tl.int32) + 4 * (x == x).to(tl.int32)

    x, y = row(NAN, 1), row(2)
    same(apply(plain, x, y), row(3))
    same(apply(told, x, y), row(NAN, 2))
    same(apply(compared, x, y), row(1, 7))


def check_conversion_to_integers_saturates():
    @triton.jit
    def f(x, y):
        return x.to(tl.int32)

    found = apply(f, row(-1.9, 3e9, -INF, NAN), dtype=torch.int32)
    assert found[:4].tolist() == [-1, 2**31 - 1, -(2**31), 0]


def check_functions():
    @triton.jit
    def own(x, y):
        return tl.exp(x) + tl.log2(y) + tl.erf(x) + tl.rsqrt(y) + tl.fma(x, y, x) + tl.sigmoid(x)

    @triton.jit
    def of_libdevice(x, y):
        roots = libdevice.rsqrt(y) + libdevice.sqrt_rn(y) + libdevice.div_rn(x, y)
        return libdevice.tanh(x) + libdevice.pow(y, x) + libdevice.erf(x) + roots

    x, y = numbers(16) / 8, numbers(16).abs()
    same(apply(own, x, y), x.exp() + y.log2() + x.erf() + y.rsqrt() + x * y + x + x.sigmoid(), 1e-5)
    right = x.tanh() + y**x + x.erf() + y.rsqrt() + y.sqrt() + x / y
    same(apply(of_libdevice, x, y), right, 1e-5)


@triton.jit
def affine_after(a, b, c, d):
    return a * c, b * c + d


@triton.jit
def larger_in_size(a, b):
    if tl.abs(a) > tl.abs(b):
        return a
    return b


def check_reductions_and_scans():
    @triton.jit
    def reduced(x, y):
        block = x[:, None] * y[None, :]
        return tl.sum(block, 0) + tl.min(block, 1) + tl.argmax(x, 0) + tl.sum(x * 0 + 1)

    @triton.jit
    def scanned(x, y):
        return tl.associative_scan((x, y), 0, affine_after)[1] + tl.cumsum(y, reverse=True)

    @triton.jit
    def branching(x, y):
        return tl.reduce(x, 0, larger_in_size) + y * 0

    x, y = numbers(2, 16).round()
    block = x[:, None] * y
    same(apply(reduced, x, y), block.sum(0) + block.amin(1) + x.argmax() + 16)
    x, states = row(1, -1, 2), [0.0]
    for a, b in zip(x.tolist(), y.tolist(), strict=True):
        states.append(states[-1] * a + b)
    same(apply(scanned, x, y), y.new_tensor(states[1:]) + y.flip(0).cumsum(0).flip(0))
    same(apply(branching, row(1, -5, 3)), row(-5))


def check_rearrangements():
    @triton.jit
    def f(x, y):
        left, right = tl.split(tl.reshape(tl.trans(tl.reshape(x, (2, 8))), (8, 2)))
        woven = tl.reshape(tl.join(right, left), (N,))
        return woven + tl.gather(tl.sort(x), y, 0) + tl.flip(x, 0) + tl.histogram(y, N)

    x, y = numbers(16).round(), row(3, 1, 4, 1, 5, dtype=torch.int32)
    woven = x.reshape(2, 8).flip(0).T.flatten()
    same(apply(f, x, y), woven + x.sort()[0][y] + x.flip(0) + y.bincount(minlength=16))


def check_products_use_tf32_unless_told():
    @triton.jit
    def kernel(a_ptr, b_ptr, PRECISION: tl.constexpr):
        at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
        product = tl.dot(tl.load(a_ptr + at), tl.load(b_ptr + at), input_precision=PRECISION)
        tl.store(b_ptr + at, product)

    a = numbers(16, 16)
    for precision, right in {
        "ieee": a,
        "tf32": (a.view(torch.int32) & -8192).view(a.dtype),
    }.items():
        kernel[1,](a, b := torch.eye(16, device=DEVICE), precision)
        same(b, right)


def check_block_pointers_descriptors_and_tuples():
    @triton.jit
    def kernel(source, pair, rows):
        block = tl.make_block_ptr(pair[0], (rows, N), (N, 1), (0, 0), (N, N), (1, 0))
        total = source.load([0, 0]) + tl.load(block, boundary_check=(0,), padding_option="zero")
        tl.store(pair[1] + tl.arange(0, N), tl.sum(total, 0))

    x, out = numbers(5, 16).round(), row(0)
    kernel[1,](TensorDescriptor.from_tensor(x, [16, 16]), (x, out), 5)
    same(out, 2 * x.sum(0))


@triton.jit(noinline=True)
def steps_to_one(n):
    steps = 0
    while n != 1:
        if n % 2 == 0:
            n //= 2
        else:
            n = 3 * n + 1
        steps += 1
    return steps


def check_programs_that_branch_apart():
    @triton.jit
    def kernel(out, count):
        n = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
        if n >= count:
            return
        tl.store(out + n, steps_to_one(n + 1))

    kernel[3, 4](out := torch.zeros(10, device=DEVICE), 10)
    assert out.tolist() == [0, 1, 7, 2, 5, 8, 16, 3, 19, 6]


def check_atomics_and_locks():
    @triton.jit
    def kernel(counts, tickets, lock, total, peak):
        n = tl.program_id(0)
        tl.atomic_add(counts + tl.arange(0, N) % 2, 1.0)
        tl.store(tickets + 1 + n, tl.atomic_add(tickets, 1))
        tl.atomic_max(peak, 5.0 - n)
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total, volatile=True) + n)
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)

    counts, peak = torch.zeros(2, device=DEVICE), torch.full([1], -INF, device=DEVICE)
    tickets, lock, total = (torch.zeros(n, dtype=torch.int32, device=DEVICE) for n in (201, 1, 1))
    kernel[200,](counts, tickets, lock, total, peak)
    assert counts.tolist() == [1600, 1600] and peak.item() == 5
    assert sorted(tickets.tolist()) == [*range(201)] and total.item() == 199 * 100


def check_a_table_of_pointers():
    @triton.jit
    def kernel(table):
        address = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
        tl.store(address + tl.arange(0, N), 2 * tl.load(address + tl.arange(0, N)))

    x, y = row(1), row(3)
    kernel[2,](torch.tensor([x.data_ptr(), y.data_ptr()], device=DEVICE))
    same(x + y, row(8))


@triton.jit
def doubling(x_ptr, y_ptr, shift):
    at = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    tl.store(y_ptr + at + shift, 2 * tl.load(x_ptr + at))


def check_a_million_programs_and_a_kernel_compiled_ahead():
    x = numbers(2**20 + 3)
    doubling.warmup(x, y := torch.empty_like(x), 0, grid=(1,))[len(x), 1, 1](x, y, 0)
    same(y, 2 * x)


def check_a_store_outside_its_tensor():
    for shift, words in {2: "past the end of y_ptr", -2: "before the start of y_ptr"}.items():
        with pytest.raises(Overrun, match=words):
            doubling[np.int64(16),](row(1), row(1), shift)


def check_a_load_outside_its_tensor_gives_poison():
    doubling[4,](torch.ones(2, device=DEVICE), y := row(0), 0)
    same(y[:4], y.new_tensor([2, 2, 2 * 12288, NAN]))


def check_what_a_gpu_refuses_is_refused():
    @triton.jit
    def changes_its_type(x, y):
        total = 0
        for _ in range(4):
            total += x
        return total

    with pytest.raises(triton.CompilationError):
        apply(changes_its_type, row(1))
    with pytest.raises(RuntimeError, match=r"refuses the grid|invalid argument"):
        doubling[1, 2**16](x := numbers(2**16), x, 0)


def check_questions_about_the_device():
    x, driver = row(1), triton.runtime.driver.active
    assert x.is_cuda and x.device.type == "cuda" and x.device == driver.get_active_torch_device()
    count = torch.cuda.get_device_properties(x.device).multi_processor_count
    assert count == driver.utils.get_device_properties(x.device.index)["multiprocessor_count"] > 1
    with torch.cuda.device(x.device):
        same(torch.ones(16, device=x.device), x)


if __name__ == "__main__":
    watch_launches(DEVICE)
    outcomes = {name: "" for name in dir() if name.startswith("check_")}
    for name in outcomes:
        try:
            globals()[name]()
        except BaseException:
            outcomes[name] = traceback.format_exc()
    print(json.dumps(outcomes))
