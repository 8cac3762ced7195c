"""Weight norm and renorm in MLX, differentiable in both modes and safe over each dtype's range.

The norm itself is never formed, because it can overflow when the result does not. Each slice is
scaled by its largest magnitude first, and half precision is computed in float32.
"""

from math import inf

import mlx.core as mx


def weight_norm(v: mx.array, g: mx.array, dim: int | None = 0) -> mx.array:
    """g·v/‖v‖₂ for each index along dim, or for the whole tensor if None. A zero slice is NaN."""
    axes = _other_axes(v.ndim, dim)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(v.shape))
    if g.shape != shape:
        raise ValueError(f"g must have shape {shape}, not {g.shape}")
    if v.size == 0:
        return v
    scaled, _, norm = _factor(_widen(v), 2, axes)
    return (_widen(g) * (scaled / norm)).astype(v.dtype)


def renorm(x: mx.array, p: float, dim: int, maxnorm: float) -> mx.array:
    """Scale the slices with ‖x‖ₚ > maxnorm to that norm. The others keep their bits."""
    if not p > 0:
        raise ValueError(f"p must be positive, not {p}")
    if not maxnorm >= 0:
        raise ValueError(f"maxnorm must not be negative, not {maxnorm}")
    axes = _other_axes(x.ndim, dim)
    if maxnorm == 0 or x.size == 0:  # zero slices too must have a zero gradient
        return x * 0
    wide = _widen(x)
    _, scale, norm = _factor(mx.stop_gradient(wide), p, axes)
    above = norm > maxnorm * scale
    # The branch not taken is differentiated too, so it gets harmless inputs.
    scaled, _, norm = _factor(mx.where(above, wide, 1), p, axes)
    limit = mx.where(above, mx.array(maxnorm, wide.dtype), 1)
    return mx.where(above, (limit * (scaled / norm)).astype(x.dtype), x)


def _factor(x: mx.array, p: float, axes: tuple[int, ...]) -> tuple[mx.array, mx.array, mx.array]:
    """scaled = x·scale, and its p-norm. The scale cancels, so it needs no gradient."""
    peak = mx.stop_gradient(x).abs().max(axes, keepdims=True)
    scale = 1 / mx.maximum(peak, mx.finfo(x.dtype).smallest_normal)
    scaled = x * scale
    if p == inf:
        return scaled, scale, scaled.abs().max(axes, keepdims=True)
    powers = scaled * scaled if p == 2 else scaled.abs() ** p  # |x| has no slope at zero
    return scaled, scale, powers.sum(axes, keepdims=True) ** (1 / p)


def _other_axes(rank: int, dim: int | None) -> tuple[int, ...]:
    if dim is not None and not -rank <= dim < rank:
        raise IndexError(f"dim {dim} is out of range for rank {rank}")
    return tuple(axis for axis in range(rank) if dim is None or axis != dim % rank)


def _widen(x: mx.array) -> mx.array:
    return x if x.dtype == mx.float64 else x.astype(mx.float32)
