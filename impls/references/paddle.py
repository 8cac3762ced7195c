"""Weight norm and renorm in Paddle, differentiable and safe over each dtype's whole range.

The norm itself is never formed, because it can overflow when the result does not. Each slice is
divided by its largest magnitude first, and all arithmetic is in float64.
"""

from math import inf

import paddle
from paddle import Tensor


def weight_norm(v: Tensor, g: Tensor, dim: int | None = 0) -> Tensor:
    """g·v/‖v‖₂ for each index along dim, or for the whole tensor if None. A zero slice is NaN."""
    axes = _other_axes(v.ndim, dim)
    shape = [1 if axis in axes else size for axis, size in enumerate(v.shape)]
    if list(g.shape) != shape:
        raise ValueError(f"g must have shape {shape}, not {list(g.shape)}")
    if 0 in v.shape:
        return v.clone()
    scaled, _, norm = _factor(_widen(v), 2, axes)
    return (_widen(g) * (scaled / norm)).astype(v.dtype)


def renorm(x: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale the slices with ‖x‖ₚ > maxnorm to that norm. The others keep their bits."""
    if not p > 0:
        raise ValueError(f"p must be positive, not {p}")
    if not maxnorm >= 0:
        raise ValueError(f"maxnorm must not be negative, not {maxnorm}")
    axes, wide = _other_axes(x.ndim, dim), _widen(x)
    if maxnorm == 0 or 0 in x.shape:  # zero slices too must have a zero gradient
        return (wide * 0).astype(x.dtype)
    _, peak, norm = _factor(wide.detach(), p, axes)
    limit = paddle.full([], maxnorm, "float64")
    above = (norm > limit / peak).expand(x.shape)
    # The branch not taken is differentiated too, so it gets harmless inputs.
    scaled, _, norm = _factor(paddle.where(above, wide, paddle.ones_like(wide)), p, axes)
    return paddle.where(above, limit * (scaled / norm), wide).astype(x.dtype)


def renorm_(x: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """`renorm` in place. It writes through views."""
    x[...] = renorm(x, p, dim, maxnorm)
    return x


def _factor(x: Tensor, p: float, axes: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """x = scaled·peak, and the p-norm of scaled. The peak cancels, so it needs no gradient."""
    peak = _max(x.detach().abs(), axes)
    peak = paddle.where(peak > 0, peak, paddle.ones_like(peak))
    scaled = x / peak
    if p == inf:  # as a mean of the largest, since Paddle cannot differentiate a maximum twice
        largest = _widen(scaled.abs() == _max(scaled.detach().abs(), axes))
        return scaled, peak, _sum(scaled.abs() * largest, axes) / _sum(largest, axes)
    terms = scaled * scaled if p == 2 else _power(scaled.abs(), p)  # |x| has no slope at zero
    return scaled, peak, _power(_sum(terms, axes), 1 / p)


def _power(base: Tensor, exponent: float) -> Tensor:
    """A Python exponent is narrowed to float32, but a tensor has no second derivative."""
    if exponent == 1:
        return base
    return base ** (exponent if (2 * exponent) % 1 == 0 else paddle.full_like(base, exponent))


# To Paddle, no axes means all of them.
def _sum(x: Tensor, axes: list[int]) -> Tensor:
    return x.sum(axes, keepdim=True) if axes else x


def _max(x: Tensor, axes: list[int]) -> Tensor:
    return x.amax(axes, keepdim=True) if axes else x


def _other_axes(rank: int, dim: int | None) -> list[int]:
    if dim is not None and not -rank <= dim < rank:
        raise IndexError(f"dim {dim} is out of range for rank {rank}")
    return [axis for axis in range(rank) if dim is None or axis != dim % rank]


def _widen(x: Tensor) -> Tensor:
    return x.astype("float64")
