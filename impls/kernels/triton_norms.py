"""Weight norm and renorm as Triton kernels, forward and backward.

Both give each slice a norm: y = gain·x/‖x‖ₚ. Renorm spares the slices that are within it. The norm
is kept as peak·norm, with the slice's largest magnitude, since the product can overflow.
"""

from math import inf
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from weightcheck.impls.kernels.triton_tiles import accumulator, launch, own_rows, slices_of, tile

INFINITY = tl.constexpr(inf)


def weight_norm(v: Tensor, g: Tensor, dim: int | None = 0) -> Tensor:
    """g·v/‖v‖₂ for each index along dim, or for the whole tensor if None. A zero slice is NaN."""
    slices, shape = slices_of(v, dim), [1] * v.ndim
    if dim is not None:
        shape[dim] = v.shape[dim]
    if list(g.shape) != shape:
        raise ValueError(f"g must have shape {tuple(shape)}, not {tuple(g.shape)}")
    return _WithNorm.apply(v, g.flatten().to(accumulator(v)), slices, 2.0, False)


def renorm(x: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale the slices with ‖x‖ₚ > maxnorm to that norm. The others keep their bits."""
    if not p > 0:
        raise ValueError(f"p must be positive, not {p}")
    if not maxnorm >= 0:
        raise ValueError(f"maxnorm must not be negative, not {maxnorm}")
    slices = slices_of(x, dim)
    # In a tensor, since Triton narrows a Python number to float32.
    limit = x.new_tensor(maxnorm, dtype=accumulator(x)).expand(slices[0])
    return _WithNorm.apply(x, limit, slices, float(p), True)


class _WithNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, slices: Any, p: float, clip: bool) -> Tensor:
        x, gain = x.contiguous(), gain.contiguous()
        y, peak, norm = torch.empty_like(x), torch.empty_like(gain), torch.empty_like(gain)
        launch(forward_kernel, slices, x, gain, y, peak, norm, P=p, CLIP=clip)
        ctx.save_for_backward(x, gain, peak, norm)
        ctx.slices, ctx.constants = slices, {"P": p, "CLIP": clip}
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        x, gain, peak, norm = ctx.saved_tensors
        dx, dgain = torch.empty_like(x), torch.zeros_like(gain)
        arguments = (x, gain, peak, norm, dy.contiguous(), dx, dgain)
        launch(backward_kernel, ctx.slices, *arguments, **ctx.constants)
        return dx, dgain, None, None, None


@triton.jit
def forward_kernel(
    x_ptr: tl.tensor, gain_ptr: tl.tensor, y_ptr: tl.tensor, peak_ptr: tl.tensor,
    norm_ptr: tl.tensor,
    count: tl.tensor, length: tl.tensor, run: tl.tensor,
    P: tl.constexpr, CLIP: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = own_rows(ROWS)
    gain = tl.load(gain_ptr + row, row < count, 1)

    sizes = tl.full((ROWS, COLUMNS), 0, gain.dtype)
    for start in range(0, length, COLUMNS):
        at, inside = tile(row, start, count, length, run, COLUMNS)
        sizes = tl.maximum(sizes, tl.abs(tl.load(x_ptr + at, inside, 0).to(gain.dtype)))
    peak = tl.max(sizes, 1, keep_dims=True)
    norm = (peak > 0).to(gain.dtype)
    peak = tl.where(peak > 0, peak, 1)

    if P != INFINITY:
        terms = tl.full((ROWS, COLUMNS), 0, gain.dtype)
        for start in range(0, length, COLUMNS):
            at, inside = tile(row, start, count, length, run, COLUMNS)
            terms += _power(tl.abs(tl.load(x_ptr + at, inside, 0).to(gain.dtype)) / peak, P)
        norm = _power(tl.sum(terms, 1, keep_dims=True), 1 / P)
    tl.store(peak_ptr + row, peak, row < count)
    tl.store(norm_ptr + row, norm, row < count)

    spared, norm = _spare(gain, peak, norm, CLIP)
    for start in range(0, length, COLUMNS):
        at, inside = tile(row, start, count, length, run, COLUMNS)
        x = tl.load(x_ptr + at, inside, 0).to(gain.dtype)
        tl.store(y_ptr + at, tl.where(spared, x, gain * (x / peak / norm)), inside)


@triton.jit
def backward_kernel(
    x_ptr: tl.tensor, gain_ptr: tl.tensor, peak_ptr: tl.tensor, norm_ptr: tl.tensor,
    dy_ptr: tl.tensor, dx_ptr: tl.tensor, dgain_ptr: tl.tensor,
    count: tl.tensor, length: tl.tensor, run: tl.tensor,
    P: tl.constexpr, CLIP: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = own_rows(ROWS)
    gain = tl.load(gain_ptr + row, row < count, 1)
    peak = tl.load(peak_ptr + row, row < count, 1)
    spared, norm = _spare(gain, peak, tl.load(norm_ptr + row, row < count, 1), CLIP)

    terms = tl.full((ROWS, COLUMNS), 0, gain.dtype)
    at_peak = tl.full((ROWS, COLUMNS), 0, gain.dtype)
    for start in range(0, length, COLUMNS):
        at, inside = tile(row, start, count, length, run, COLUMNS)
        x = tl.load(x_ptr + at, inside, 0).to(gain.dtype)
        terms += tl.load(dy_ptr + at, inside, 0).to(gain.dtype) * (x / peak / norm)
        at_peak += (tl.abs(x) == peak).to(gain.dtype)
    radial = tl.sum(terms, 1, keep_dims=True)
    tl.store(dgain_ptr + row, radial, row < count)

    if P == INFINITY:  # tied elements share the norm's gradient
        radial = radial / tl.maximum(tl.sum(at_peak, 1, keep_dims=True), 1)
    for start in range(0, length, COLUMNS):
        at, inside = tile(row, start, count, length, run, COLUMNS)
        x = tl.load(x_ptr + at, inside, 0).to(gain.dtype)
        dy = tl.load(dy_ptr + at, inside, 0).to(gain.dtype)
        if P == INFINITY:
            slope = (tl.abs(x) == peak).to(gain.dtype)
        else:
            slope = _power(tl.abs(x) / peak / norm, P - 1)
        dx = gain / peak / norm * (dy - radial * tl.where(x < 0, -slope, slope))
        tl.store(dx_ptr + at, tl.where(spared, dy, dx), inside)


@triton.jit
def _spare(gain: tl.tensor, peak: tl.tensor, norm: tl.tensor, CLIP: tl.constexpr) -> Any:
    """Which slices stay as they are, and a norm that the others may be divided by."""
    # With a limit of 0 none stays, since a zero slice too must have a zero gradient.
    return (peak * norm <= gain) & (gain > 0) & CLIP, tl.where((norm == 0) & CLIP, 1, norm)


@triton.jit
def _power(size: tl.tensor, P: tl.constexpr) -> tl.tensor:
    """sizeᴾ, and 0 where the size is."""
    if P == 0:
        result = (size > 0).to(size.dtype)
    elif P == 0.5:
        result = tl.sqrt(size)
    elif P == 1:
        result = size
    elif P == 2:
        result = size * size
    else:
        result = tl.where(size == 0, 0, tl.exp2(tl.log2(size) * P))
    return result
