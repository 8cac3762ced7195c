"""The ResNet unit's stage relu(BN(x) + r) as Triton kernels, forward and backward.

The convolution before it is the torch reference's. A channel's mean is kept as rough + rest, where
the rest is the mean of x − rough, so that a large mean costs no accuracy.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from weightcheck.impls.kernels.triton_tiles import launch, own_rows, slices_of, tile
from weightcheck.impls.references.units_torch import (
    Branch,
    Statistics,
    convolve,
    from_nchw,
    to_nchw,
)


def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor, **options: Any
) -> tuple[Tensor, Statistics]:
    return stage(x, (scale, bias, mean, var), None, relu=False, **options)


def resnet_unit(
    x: Tensor,
    main: Branch,
    z: Tensor | None = None,
    shortcut: Branch | None = None,
    *,
    stride: int = 1,
    stride_z: int = 1,
    layout: str = "NHWC",
    **options: Any,
) -> tuple[Tensor, Statistics, Statistics | None]:
    """relu(BN(conv(x)) + r), where r is 0, z, or BN(conv(z)) with a shortcut."""
    if shortcut is not None and z is None:
        raise ValueError("a shortcut needs z")

    def branch(source: Tensor, arrays: Branch, step: int, r: Tensor | None, relu: bool) -> Any:
        convolved = convolve(to_nchw(source, layout), to_nchw(arrays[0], layout), step, None, 1, 1)
        return stage(convolved, arrays[1:], r, relu, layout="NCHW", **options)

    r, statistics_z = None if z is None else to_nchw(z, layout), None
    if z is not None and shortcut is not None:
        r, statistics_z = branch(z, shortcut, stride_z, None, relu=False)
    y, statistics = branch(x, main, stride, r, relu=True)
    return from_nchw(y, layout, x), statistics, statistics_z


def stage(
    x: Tensor,
    vectors: Branch,
    r: Tensor | None,
    relu: bool,
    *,
    momentum: float = 0.9,
    eps: float = 1e-5,
    layout: str = "NHWC",
    training: bool = True,
) -> tuple[Tensor, Statistics]:
    """y, and the running statistics: momentum·old + (1 − momentum)·batch, the variance unbiased."""
    if layout not in ("NHWC", "NCHW"):
        raise ValueError(f"layout must be 'NHWC' or 'NCHW', not {layout!r}")
    channels, n, _ = slices = slices_of(x, 1 if layout == "NCHW" else x.ndim - 1)
    if any(vector.shape != (channels,) for vector in vectors):
        raise ValueError(f"scale, bias, mean and var must have shape ({channels},)")
    if r is not None and r.shape != x.shape:
        raise ValueError(f"the residual has shape {r.shape} and the output {x.shape}")
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, not {eps}")
    if training and n < 2:
        raise ValueError("training needs at least two values in each channel")
    scale, bias, mean, var = vectors
    # Each channel's rough mean, rest, variance and eps. Training overwrites the first three.
    moments = torch.stack(
        [mean, torch.zeros_like(mean), var, torch.full_like(var, eps)], 1
    ).detach()
    y = _Stage.apply(r, x, scale, bias, moments, slices, {"TRAINING": training, "RELU": relu})
    if training:
        mean = momentum * mean + (1 - momentum) * (moments[:, 0] + moments[:, 1])
        var = momentum * var + (1 - momentum) * (n / (n - 1)) * moments[:, 2]
    return y, (mean, var)


class _Stage(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        r, *arrays, ctx.slices, ctx.flags = arguments
        x, scale, bias, moments = (array.contiguous() for array in arrays)
        r = None if r is None else r.contiguous()
        y, ctx.adds = torch.empty_like(x), r is not None
        launch(forward_kernel, ctx.slices, x, r, scale, bias, moments, y, **ctx.flags)
        ctx.save_for_backward(x, scale, moments, y if ctx.flags["RELU"] else None)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, moments, y = ctx.saved_tensors
        dx, dr = torch.empty_like(x), torch.empty_like(x) if ctx.adds else None
        dscale, dbias = torch.zeros_like(scale), torch.zeros_like(scale)
        arguments = (x, scale, moments, y, dy.contiguous(), dx, dr, dscale, dbias)
        launch(backward_kernel, ctx.slices, *arguments, **ctx.flags)
        return dr, dx, dscale, dbias, None, None, None


@triton.jit
def forward_kernel(
    x_ptr: tl.tensor, r_ptr: tl.tensor, scale_ptr: tl.tensor, bias_ptr: tl.tensor,
    moments_ptr: tl.tensor, y_ptr: tl.tensor,
    count: tl.tensor, length: tl.tensor, run: tl.tensor,
    TRAINING: tl.constexpr, RELU: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = own_rows(ROWS)
    rough, rest, var, eps = _moments(moments_ptr, row, count)
    if TRAINING:
        zero = tl.full((ROWS, 1), 0, var.dtype)
        rough = _average(x_ptr, zero, zero, row, count, length, run, False, ROWS, COLUMNS)
        rest = _average(x_ptr, rough, zero, row, count, length, run, False, ROWS, COLUMNS)
        var = _average(x_ptr, rough, rest, row, count, length, run, True, ROWS, COLUMNS)
        tl.store(moments_ptr + 4 * row, rough, row < count)
        tl.store(moments_ptr + 4 * row + 1, rest, row < count)
        tl.store(moments_ptr + 4 * row + 2, var, row < count)

    gain = tl.load(scale_ptr + row, row < count, 0) / tl.sqrt(var + eps)
    bias = tl.load(bias_ptr + row, row < count, 0)
    for start in range(0, length, COLUMNS):
        at, inside = tile(row, start, count, length, run, COLUMNS)
        y = (tl.load(x_ptr + at, inside, 0).to(var.dtype) - rough - rest) * gain + bias
        if r_ptr is not None:
            y += tl.load(r_ptr + at, inside, 0).to(var.dtype)
        if RELU:
            y = tl.where(y < 0, 0, y)  # tl.maximum would swallow a NaN
        tl.store(y_ptr + at, y, inside)


@triton.jit
def backward_kernel(
    x_ptr: tl.tensor, scale_ptr: tl.tensor, moments_ptr: tl.tensor, y_ptr: tl.tensor,
    dy_ptr: tl.tensor, dx_ptr: tl.tensor, dr_ptr: tl.tensor, dscale_ptr: tl.tensor,
    dbias_ptr: tl.tensor,
    count: tl.tensor, length: tl.tensor, run: tl.tensor,
    TRAINING: tl.constexpr, RELU: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = own_rows(ROWS)
    rough, rest, var, eps = _moments(moments_ptr, row, count)
    inverse = 1 / tl.sqrt(var + eps)

    along = tl.full((ROWS, COLUMNS), 0, var.dtype)
    total = tl.full((ROWS, COLUMNS), 0, var.dtype)
    for start in range(0, length, COLUMNS):
        at, inside = tile(row, start, count, length, run, COLUMNS)
        dy = _through_relu(dy_ptr, y_ptr, at, inside, RELU).to(var.dtype)
        normalized = (tl.load(x_ptr + at, inside, 0).to(var.dtype) - rough - rest) * inverse
        along += tl.where(inside, dy * normalized, 0)
        total += dy
    dscale, dbias = tl.sum(along, 1, keep_dims=True), tl.sum(total, 1, keep_dims=True)
    tl.store(dscale_ptr + row, dscale, row < count)
    tl.store(dbias_ptr + row, dbias, row < count)

    gain = tl.load(scale_ptr + row, row < count, 0) * inverse
    for start in range(0, length, COLUMNS):
        at, inside = tile(row, start, count, length, run, COLUMNS)
        dy = _through_relu(dy_ptr, y_ptr, at, inside, RELU).to(var.dtype)
        if dr_ptr is not None:
            tl.store(dr_ptr + at, dy, inside)
        if TRAINING:  # the statistics move with x
            normalized = (tl.load(x_ptr + at, inside, 0).to(var.dtype) - rough - rest) * inverse
            dy -= (dbias + normalized * dscale) / length
        tl.store(dx_ptr + at, gain * dy, inside)


@triton.jit
def _moments(moments_ptr: tl.tensor, row: tl.tensor, count: tl.tensor) -> Any:
    at, real = moments_ptr + 4 * row, row < count
    rough, rest = tl.load(at, real, 0), tl.load(at + 1, real, 0)
    return rough, rest, tl.load(at + 2, real, 1), tl.load(at + 3, real, 1)


@triton.jit
def _average(
    x_ptr: tl.tensor,
    rough: tl.tensor, rest: tl.tensor, row: tl.tensor, count: tl.tensor, length: tl.tensor,
    run: tl.tensor,
    SQUARE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Of x − rough − rest or of its square, for each channel."""
    terms = tl.full((ROWS, COLUMNS), 0, rough.dtype)
    for start in range(0, length, COLUMNS):
        at, inside = tile(row, start, count, length, run, COLUMNS)
        term = tl.load(x_ptr + at, inside, 0).to(rough.dtype) - rough - rest
        if SQUARE:  # divided first, the sum cannot overflow
            term *= term / length
        terms += tl.where(inside, term, 0)
    total = tl.sum(terms, 1, keep_dims=True)
    return total if SQUARE else total / length


@triton.jit
def _through_relu(
    dy_ptr: tl.tensor, y_ptr: tl.tensor, at: tl.tensor, inside: tl.tensor, RELU: tl.constexpr
) -> tl.tensor:
    dy = tl.load(dy_ptr + at, inside, 0)
    if RELU:
        dy = tl.where(tl.load(y_ptr + at, inside, 0) <= 0, 0, dy)
    return dy
