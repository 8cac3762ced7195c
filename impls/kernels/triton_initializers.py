"""Uniform and normal initialization as a Triton kernel, seeded by torch's generator."""

from math import inf, isnan

import torch
import triton
import triton.language as tl
from torch import Tensor

from weightcheck.impls.kernels.triton_tiles import accumulator

BLOCK = 1024
INTERPRETED_BLOCK = 2**16  # there a program takes milliseconds, however little it does
WORD = tl.constexpr(2.0**-32)
TURN = tl.constexpr(6.283185307179586)


def uniform(tensor: Tensor, a: float = 0, b: float = 1) -> Tensor:
    """On [a, b). Rounding alone would reach b."""
    if not a <= b:
        raise ValueError(f"a ≤ b must hold, and {a} and {b} break it")
    low, high = ends = torch.tensor([a, b], dtype=torch.float64).to(tensor.dtype)
    above_low, below_high = torch.nextafter(ends, ends.new_tensor([inf, -inf])).tolist()
    lowest = float(low) if float(low) >= a else above_low
    highest = float(high) if float(high) < b else below_high
    if lowest > highest:  # no number of the dtype lies between
        lowest = highest = float(low)
    return _fill(tensor, [a, b - a, lowest, highest], normal=False)


def normal(tensor: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    if not std >= 0:
        raise ValueError(f"std must not be negative, not {std}")
    if isnan(mean):  # a GPU's minimum and maximum would make a number of it
        raise ValueError("mean must not be NaN")
    return _fill(tensor, [mean, std, -inf, inf], normal=True)


@torch.no_grad()
def _fill(tensor: Tensor, law: list[float], normal: bool) -> Tensor:
    dense = tensor.new_empty(tensor.shape)  # copying it writes through any view
    seed = torch.randint(2**62, (1,), device=tensor.device)
    # In a tensor, since Triton narrows a Python number to float32.
    numbers = tensor.new_tensor(law, dtype=accumulator(tensor))
    if size := tensor.numel():
        block = min(triton.next_power_of_2(size), INTERPRETED_BLOCK) if tensor.is_cpu else BLOCK
        with torch.cuda.device_of(tensor):
            grid = (triton.cdiv(size, block),)
            fill_kernel[grid](dense, seed, numbers, size, NORMAL=normal, BLOCK=block)
    return tensor.copy_(dense)


@triton.jit
def fill_kernel(
    out_ptr: tl.tensor, seed_ptr: tl.tensor, law_ptr: tl.tensor,
    size: tl.tensor,
    NORMAL: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    shift, scale = tl.load(law_ptr), tl.load(law_ptr + 1)
    lowest, highest = tl.load(law_ptr + 2), tl.load(law_ptr + 3)
    first, second, third, fourth = tl.randint4x(tl.load(seed_ptr), at)
    variate = _unit(first, second, scale.dtype)
    if NORMAL:  # Box and Muller's transform; tl.randn has no value beyond 5.7σ
        angle = _unit(third, fourth, scale.dtype) * TURN
        variate = tl.sqrt(-2 * tl.log(variate)) * tl.cos(angle)
    value = tl.minimum(tl.maximum(shift + scale * variate, lowest), highest)
    tl.store(out_ptr + at, value, at < size)


@triton.jit
def _unit(high: tl.tensor, low: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Uniform on (0, 1], from two random words."""
    return (high.to(dtype) + (low.to(dtype) + 0.5) * WORD) * WORD
