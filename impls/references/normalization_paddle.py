"""RMS, layer, group, L2 and spectral norm in Paddle, safe over each dtype's whole range.

A square can overflow or underflow when the result does not, so each slice is divided by its
largest magnitude first. All arithmetic is in float64, and all are twice differentiable.
"""

import sys
from math import prod, sqrt

import paddle
from paddle import Tensor


def rms_norm(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    """x/√(mean x² + eps)·weight along the last axis."""
    y = _standardize(_widen(x), eps, centre=False)
    return _affine(y, weight, None, x.ndim - 1).astype(x.dtype)


def layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """(x − mean)/√(var + eps)·weight + bias along the last axis."""
    y = _standardize(_widen(x), eps, centre=True)
    return _affine(y, weight, bias, x.ndim - 1).astype(x.dtype)


def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor | None, eps: float
) -> tuple[Tensor, Tensor]:
    """The RMS norm of x + residual, and that sum."""
    _check_shape("residual", residual, tuple(x.shape))
    total = _widen(x) + _widen(residual)
    return rms_norm(total, weight, eps).astype(x.dtype), total.astype(x.dtype)


def group_norm(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """Standardize each sample's groups of channels, then scale and shift each channel."""
    if x.ndim < 2:
        raise ValueError(f"x must have shape (N, C, …), not {tuple(x.shape)}")
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(f"groups must divide the {x.shape[1]} channels, but is {groups}")
    rows = _widen(x).reshape([x.shape[0], groups, prod(x.shape[1:]) // groups])
    y = _standardize(rows, eps, centre=True).reshape(x.shape)
    return _affine(y, weight, bias, 1).astype(x.dtype)


def l2_normalize(x: Tensor, dim: int, eps: float) -> Tensor:
    """x/max(‖x‖₂, eps) along dim."""
    if not -x.ndim <= dim < x.ndim:
        raise ValueError(f"dim {dim} is out of range for rank {x.ndim}")
    _check_not_negative("eps", eps)
    y = _unit(_widen(x).moveaxis(dim, -1), _number(eps))
    return y.moveaxis(-1, dim).astype(x.dtype)


def spectral_norm(
    w: Tensor, u: Tensor, v: Tensor, steps: int, eps: float
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """w/uᵀWv after so many steps of power iteration, and the new u and v."""
    if w.ndim < 2:
        raise ValueError(f"w must have at least 2 axes, not shape {tuple(w.shape)}")
    m, n = w.shape[0], prod(w.shape[1:])
    _check_shape("u", u, (m,))
    _check_shape("v", v, (n,))
    _check_not_negative("steps", steps)
    _check_not_negative("eps", eps)
    flat = _widen(w).reshape([m * n])
    scale = _peak(flat, _number(0))
    matrix, left, right = (flat / scale).reshape([m, n]), _widen(u.detach()), _widen(v.detach())
    fixed, guard = matrix.detach(), _number(eps) / scale
    for _ in range(steps):
        right = _unit((fixed.T * left).sum(1), guard)
        left = _unit((fixed * right).sum(1), guard)
    # The second σ is 1. It carries the gradient, which would otherwise form 1/σ² and overflow.
    y = matrix / _sigma(fixed, left, right)
    y = (y / _sigma(y, left, right)).reshape(w.shape)
    return y.astype(w.dtype), (left.astype(u.dtype), right.astype(v.dtype))


def _sigma(matrix: Tensor, u: Tensor, v: Tensor) -> Tensor:
    return _sum(u * (matrix * v).sum(1))


def _standardize(x: Tensor, eps: float, centre: bool) -> Tensor:
    """Each row over √(its mean square + eps), after taking out its mean if asked to."""
    _check_not_negative("eps", eps)
    if 0 in x.shape:
        return x
    if centre:  # moving a row until it touches zero cannot overflow, and clears a constant one
        low, high = x.detach().amin(-1, keepdim=True), x.detach().amax(-1, keepdim=True)
        x = x - _number(0).maximum(low).minimum(high)
    floor, length = _number(sqrt(eps)), _number(x.shape[-1])
    scale = _peak(x, floor)
    x, guard = x / scale, floor / scale
    if centre:
        x = x - _sum(x) / length
    return x / (_sum(x * x) / length + guard * guard).sqrt()


def _unit(x: Tensor, eps: Tensor) -> Tensor:
    """Each row over max(its norm, eps). The root comes last, since it has no slope at zero."""
    scale = _peak(x, eps)
    x, guard = x / scale, eps / scale
    square = _sum(x * x)
    return x / paddle.where(square < guard * guard, guard * guard, square).sqrt()


def _peak(x: Tensor, floor: Tensor) -> Tensor:
    """Each row's largest magnitude, but at least the floor. It cancels, so it needs no gradient."""
    peak = _number(1) if 0 in x.shape else x.detach().abs().amax(-1, keepdim=True)
    return peak.maximum(_number(sys.float_info.min)).maximum(floor)


def _sum(x: Tensor) -> Tensor:
    return x.sum(-1, keepdim=True)


def _number(value: float) -> Tensor:
    """Paddle may narrow a Python number to float32."""
    return paddle.to_tensor([value], "float64")


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None, axis: int) -> Tensor:
    along = (y.shape[axis],) + (1,) * (y.ndim - 1 - axis)
    if weight is not None:
        _check_shape("weight", weight, along[:1])
        y = y * _widen(weight).reshape(along)
    if bias is not None:
        _check_shape("bias", bias, along[:1])
        y = y + _widen(bias).reshape(along)
    return y


def _widen(x: Tensor) -> Tensor:
    return x.astype("float64")


def _check_shape(name: str, array: Tensor, shape: tuple[int, ...]) -> None:
    if tuple(array.shape) != shape:
        raise ValueError(f"{name} must have shape {shape}, not {tuple(array.shape)}")


def _check_not_negative(name: str, value: float) -> None:
    if not value >= 0:
        raise ValueError(f"{name} must not be negative, not {value}")
