"""RMS norm and layer norm as Triton kernels, forward and backward.

A sum or a square can overflow or underflow when the result does not. So each row is normalized as
((x − shift)/peak − mean)/deviation. The shift moves it until it touches zero, and the peak is then
its largest magnitude. RMS norm has no shift and no mean.
"""

from math import inf, prod, sqrt
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from weightcheck.impls.kernels.triton_tiles import accumulator, launch, own_rows, slices_of, tile

INFINITY = tl.constexpr(inf)


def rms_norm(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    """x/√(mean x² + eps)·weight along the last axis."""
    return _normalize(x, weight, None, eps, centre=False)


def layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """(x − mean)/√(var + eps)·weight + bias along the last axis."""
    return _normalize(x, weight, bias, eps, centre=True)


def _normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, centre: bool
) -> Tensor:
    length = x.shape[-1]
    for name, vector in (("weight", weight), ("bias", bias)):
        if vector is not None and vector.shape != (length,):
            raise ValueError(f"{name} must have shape {(length,)}, not {tuple(vector.shape)}")
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, not {eps}")
    wide = accumulator(x)
    weight, bias = (None if v is None else v.to(wide).contiguous() for v in (weight, bias))
    # √eps and the least peak. In a tensor, since Triton narrows a Python number to float32.
    floors = x.new_tensor([sqrt(eps), max(sqrt(eps), torch.finfo(wide).tiny)], dtype=wide)
    return _Normalize.apply(x.contiguous(), weight, bias, floors, centre)


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        x, weight, bias, floors, ctx.centre = arguments
        count, length = prod(x.shape[:-1]), x.shape[-1]
        ctx.rows, ctx.has_bias = (count, length, length), bias is not None
        y, moments = torch.empty_like(x), floors.new_empty(count, 4)
        launch(forward_kernel, ctx.rows, x, weight, bias, floors, moments, y, CENTRE=ctx.centre)
        ctx.save_for_backward(x, weight, moments)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, moments = ctx.saved_tensors
        dy, dx = dy.contiguous(), torch.empty_like(x)
        launch(backward_kernel, ctx.rows, x, weight, moments, dy, dx, CENTRE=ctx.centre)
        dweight = None if weight is None else moments.new_zeros(x.shape[-1])
        dbias = moments.new_zeros(x.shape[-1]) if ctx.has_bias else None
        if dweight is not None or dbias is not None:
            launch(parameters_kernel, slices_of(x, -1), x, moments, dy, dweight, dbias)
        return dx, dweight, dbias, None, None


@triton.jit
def forward_kernel(
    x_ptr: tl.tensor, weight_ptr: tl.tensor, bias_ptr: tl.tensor, floors_ptr: tl.tensor,
    moments_ptr: tl.tensor, y_ptr: tl.tensor,
    count: tl.tensor, length: tl.tensor, run: tl.tensor,
    CENTRE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row, root_eps = own_rows(ROWS), tl.load(floors_ptr)
    wide: tl.constexpr = root_eps.dtype

    lows = tl.full((ROWS, COLUMNS), INFINITY, wide)
    highs = -lows
    for start in range(0, length, COLUMNS):
        at, inside = tile(row, start, count, length, run, COLUMNS)
        x = tl.load(x_ptr + at, inside, 0).to(wide)
        lows = tl.where(inside & (x < lows), x, lows)
        highs = tl.where(inside & (x > highs), x, highs)
    low, high = tl.min(lows, 1, keep_dims=True), tl.max(highs, 1, keep_dims=True)
    shift = tl.full((ROWS, 1), 0, wide)
    if CENTRE:
        shift = tl.minimum(tl.maximum(shift, low), high)
    peak = tl.maximum(tl.maximum(high - shift, shift - low), tl.load(floors_ptr + 1))

    mean = tl.full((ROWS, 1), 0, wide)
    if CENTRE:
        mean = _average(x_ptr, shift, peak, mean, row, count, length, run, False, ROWS, COLUMNS)
    variance = _average(x_ptr, shift, peak, mean, row, count, length, run, True, ROWS, COLUMNS)
    guard = root_eps / peak
    deviation = tl.sqrt(variance + guard * guard)
    tl.store(moments_ptr + 4 * row, shift, row < count)
    tl.store(moments_ptr + 4 * row + 1, peak, row < count)
    tl.store(moments_ptr + 4 * row + 2, mean, row < count)
    tl.store(moments_ptr + 4 * row + 3, deviation, row < count)

    for start in range(0, length, COLUMNS):
        at, inside = tile(row, start, count, length, run, COLUMNS)
        y = _centred(x_ptr + at, inside, shift, peak, mean) / deviation
        if weight_ptr is not None:
            y *= _parameters(weight_ptr, start, length, COLUMNS)
        if bias_ptr is not None:
            y += _parameters(bias_ptr, start, length, COLUMNS)
        tl.store(y_ptr + at, y, inside)


@triton.jit
def backward_kernel(
    x_ptr: tl.tensor, weight_ptr: tl.tensor, moments_ptr: tl.tensor, dy_ptr: tl.tensor,
    dx_ptr: tl.tensor,
    count: tl.tensor, length: tl.tensor, run: tl.tensor,
    CENTRE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = own_rows(ROWS)
    shift, peak, mean, deviation = _moments(moments_ptr, row, count)

    along = tl.full((ROWS, COLUMNS), 0, peak.dtype)
    total = tl.full((ROWS, COLUMNS), 0, peak.dtype)
    for start in range(0, length, COLUMNS):
        at, inside = tile(row, start, count, length, run, COLUMNS)
        dy = tl.load(dy_ptr + at, inside, 0).to(peak.dtype)
        if weight_ptr is not None:
            dy *= _parameters(weight_ptr, start, length, COLUMNS)
        along += dy * (_centred(x_ptr + at, inside, shift, peak, mean) / deviation)
        total += dy
    radial = tl.sum(along, 1, keep_dims=True) / length
    common = tl.sum(total, 1, keep_dims=True) / length

    for start in range(0, length, COLUMNS):
        at, inside = tile(row, start, count, length, run, COLUMNS)
        dy = tl.load(dy_ptr + at, inside, 0).to(peak.dtype)
        if weight_ptr is not None:
            dy *= _parameters(weight_ptr, start, length, COLUMNS)
        if CENTRE:
            dy -= common
        dy -= radial * (_centred(x_ptr + at, inside, shift, peak, mean) / deviation)
        tl.store(dx_ptr + at, dy / deviation / peak, inside)


@triton.jit
def parameters_kernel(
    x_ptr: tl.tensor, moments_ptr: tl.tensor, dy_ptr: tl.tensor, dweight_ptr: tl.tensor,
    dbias_ptr: tl.tensor,
    count: tl.tensor, length: tl.tensor, run: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Its slices are x's columns, so one program has all the terms of a sum: no atomics."""
    column = own_rows(ROWS)
    along = tl.full((ROWS, COLUMNS), 0, moments_ptr.dtype.element_ty)
    total = tl.full((ROWS, COLUMNS), 0, moments_ptr.dtype.element_ty)
    for start in range(0, length, COLUMNS):
        at, inside = tile(column, start, count, length, run, COLUMNS)
        row = start + tl.arange(0, COLUMNS)[None, :].to(tl.int64)
        shift, peak, mean, deviation = _moments(moments_ptr, row, length)
        dy = tl.load(dy_ptr + at, inside, 0).to(peak.dtype)
        along += dy * (_centred(x_ptr + at, inside, shift, peak, mean) / deviation)
        total += dy
    if dweight_ptr is not None:
        tl.store(dweight_ptr + column, tl.sum(along, 1, keep_dims=True), column < count)
    if dbias_ptr is not None:
        tl.store(dbias_ptr + column, tl.sum(total, 1, keep_dims=True), column < count)


@triton.jit
def _moments(moments_ptr: tl.tensor, row: tl.tensor, count: tl.tensor) -> Any:
    """Each row's shift, peak, mean and deviation."""
    at, real = moments_ptr + 4 * row, row < count
    shift, peak = tl.load(at, real, 0), tl.load(at + 1, real, 1)
    return shift, peak, tl.load(at + 2, real, 0), tl.load(at + 3, real, 1)


@triton.jit
def _centred(
    x_ptrs: tl.tensor, inside: tl.tensor, shift: tl.tensor, peak: tl.tensor, mean: tl.tensor
) -> tl.tensor:
    """A tile of (x − shift)/peak − mean, with zeros past the matrix."""
    return tl.where(inside, (tl.load(x_ptrs, inside, 0).to(peak.dtype) - shift) / peak - mean, 0)


@triton.jit
def _average(
    x_ptr: tl.tensor, shift: tl.tensor, peak: tl.tensor, mean: tl.tensor, row: tl.tensor,
    count: tl.tensor, length: tl.tensor, run: tl.tensor,
    SQUARE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Of the centred values or of their squares, for each row."""
    terms = tl.full((ROWS, COLUMNS), 0, peak.dtype)
    for start in range(0, length, COLUMNS):
        at, inside = tile(row, start, count, length, run, COLUMNS)
        term = _centred(x_ptr + at, inside, shift, peak, mean)
        terms += term * term if SQUARE else term
    return tl.sum(terms, 1, keep_dims=True) / length


@triton.jit
def _parameters(
    vector_ptr: tl.tensor, start: tl.tensor, length: tl.tensor, COLUMNS: tl.constexpr
) -> tl.tensor:
    column = start + tl.arange(0, COLUMNS)[None, :]
    return tl.load(vector_ptr + column, column < length, 0)
