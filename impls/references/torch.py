"""Weight norm and renorm in torch, twice differentiable and safe over each dtype's whole range.

The norm itself is never formed, because it can overflow when the result does not. Each slice is
divided by its largest magnitude first, and half precision is computed in float32.
"""

from math import inf
from typing import Any

import torch
from torch import Tensor


def weight_norm(v: Tensor, g: Tensor, dim: int | None = 0) -> Tensor:
    """g·v/‖v‖₂ for each index along dim, or for the whole tensor if None. A zero slice is NaN."""
    axes = _other_axes(v.ndim, dim)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(v.shape))
    if g.shape != shape:
        raise ValueError(f"g must have shape {shape}, not {tuple(g.shape)}")
    if v.numel() == 0:
        return g * v
    return _with_norm(_widen(v), _widen(g), 2, axes).to(v.dtype)


def renorm(x: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale the slices with ‖x‖ₚ > maxnorm to that norm. The others keep their bits."""
    if not p > 0:
        raise ValueError(f"p must be positive, not {p}")
    if not maxnorm >= 0:
        raise ValueError(f"maxnorm must not be negative, not {maxnorm}")
    axes = _other_axes(x.ndim, dim)
    if maxnorm == 0 or x.numel() == 0:  # zero slices too must have a zero gradient
        return x * 0
    wide = _widen(x)
    _, peak, norm = _factor(wide.detach(), p, axes)
    limit = wide.new_tensor(maxnorm)
    above = norm > limit / peak
    # The branch not taken is differentiated too, so it gets harmless inputs.
    scaled = _with_norm(wide.where(above, 1), limit.where(above, 1), p, axes)
    return scaled.to(x.dtype).where(above, x)


def renorm_(x: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """`renorm` in place. It writes through views."""
    return x.copy_(renorm(x, p, dim, maxnorm))


class _WithNorm(torch.autograd.Function):
    """length·x/‖x‖ₚ. Autograd would form cotangent·length, which can leave the dtype's range."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, length: Tensor, p: float, axes: tuple[int, ...]) -> Tensor:
        ctx.save_for_backward(x, length)
        ctx.p, ctx.axes = p, axes
        scaled, _, norm = _factor(x, p, axes)
        return length * (scaled / norm)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, Tensor, None, None]:
        # Recomputed from the inputs, so that this pass can be differentiated in turn.
        x, length = ctx.saved_tensors
        scaled, peak, norm = _factor(x, ctx.p, ctx.axes)
        unit = scaled / norm
        radial = _sum(cotangent * unit, ctx.axes)
        tangential = cotangent - radial * _norm_gradient(x, unit, ctx.p, ctx.axes)
        return length / peak / norm * tangential, radial, None, None


def _with_norm(x: Tensor, length: Tensor, p: float, axes: tuple[int, ...]) -> Tensor:
    result: Tensor = _WithNorm.apply(x, length, p, axes)  # type: ignore[no-untyped-call]
    return result


def _factor(x: Tensor, p: float, axes: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """x = scaled·peak, and the p-norm of scaled. The peak cancels, so it needs no gradient."""
    peak = _max(x.detach().abs(), axes)
    peak = peak.where(peak > 0, 1)
    scaled = x / peak
    size = scaled.abs()
    return scaled, peak, _max(size, axes) if p == inf else _sum(size**p, axes) ** (1 / p)


def _norm_gradient(x: Tensor, unit: Tensor, p: float, axes: tuple[int, ...]) -> Tensor:
    if p == 2:  # sign(x)·|x| would have no slope at zero
        return unit
    if p == inf:  # found in x, since a GPU's division may not give 1 for peak/peak
        largest = x.abs() == _max(x.abs(), axes)
        return unit.sign() * largest / _sum(largest, axes)
    return unit.sign() * unit.abs() ** (p - 1)


def _other_axes(rank: int, dim: int | None) -> tuple[int, ...]:
    if dim is not None and not -rank <= dim < rank:
        raise IndexError(f"dim {dim} is out of range for rank {rank}")
    return tuple(axis for axis in range(rank) if dim is None or axis != dim % rank)


def _widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


# To torch, no axes means all of them.
def _sum(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return x.sum(axes, keepdim=True) if axes else x


def _max(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return x.amax(axes, keepdim=True) if axes else x
