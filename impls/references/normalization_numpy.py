"""RMS, layer, group, L2 and spectral norm in NumPy, safe over each dtype's whole range.

A square can overflow or underflow when the result does not, so each slice is divided by its
largest magnitude first. All arithmetic is in float64.
"""

from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def rms_norm(x: Array, weight: Array | None, eps: float) -> Array:
    """x/√(mean x² + eps)·weight along the last axis."""
    y = _standardize(_widen(x), eps, centre=False)
    return _affine(y, weight, None, x.ndim - 1).astype(x.dtype)


def layer_norm(x: Array, weight: Array | None, bias: Array | None, eps: float) -> Array:
    """(x − mean)/√(var + eps)·weight + bias along the last axis."""
    y = _standardize(_widen(x), eps, centre=True)
    return _affine(y, weight, bias, x.ndim - 1).astype(x.dtype)


def add_rms_norm(
    x: Array, residual: Array, weight: Array | None, eps: float
) -> tuple[Array, Array]:
    """The RMS norm of x + residual, and that sum."""
    _check_shape("residual", residual, x.shape)
    total = _widen(x) + _widen(residual)
    return rms_norm(total, weight, eps).astype(x.dtype), total.astype(x.dtype)


def group_norm(
    x: Array, groups: int, weight: Array | None, bias: Array | None, eps: float
) -> Array:
    """Standardize each sample's groups of channels, then scale and shift each channel."""
    if x.ndim < 2:
        raise ValueError(f"x must have shape (N, C, …), not {x.shape}")
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(f"groups must divide the {x.shape[1]} channels, but is {groups}")
    rows = _widen(x).reshape(x.shape[0], groups, prod(x.shape[1:]) // groups)
    y = _standardize(rows, eps, centre=True).reshape(x.shape)
    return _affine(y, weight, bias, 1).astype(x.dtype)


def l2_normalize(x: Array, dim: int, eps: float) -> Array:
    """x/max(‖x‖₂, eps) along dim."""
    if not -x.ndim <= dim < x.ndim:
        raise ValueError(f"dim {dim} is out of range for rank {x.ndim}")
    _check_not_negative("eps", eps)
    return _unit(_widen(x.swapaxes(dim, -1)), eps).swapaxes(dim, -1).astype(x.dtype)


def spectral_norm(
    w: Array, u: Array, v: Array, steps: int, eps: float
) -> tuple[Array, tuple[Array, Array]]:
    """w/uᵀWv after so many steps of power iteration, and the new u and v."""
    if w.ndim < 2:
        raise ValueError(f"w must have at least 2 axes, not shape {w.shape}")
    m, n = w.shape[0], prod(w.shape[1:])
    _check_shape("u", u, (m,))
    _check_shape("v", v, (n,))
    _check_not_negative("steps", steps)
    _check_not_negative("eps", eps)
    flat = _widen(w).reshape(m * n)
    scale = _peak(flat, 0)
    matrix, left, right = (flat / scale).reshape(m, n), _widen(u), _widen(v)
    for _ in range(steps):  # sums of products, which unlike a matrix product are pairwise
        right = _unit((_widen(matrix.T) * left).sum(1), eps / scale)
        left = _unit((matrix * right).sum(1), eps / scale)
    sigma = (left * (matrix * right).sum(1)).sum()
    y = (matrix / sigma).reshape(w.shape)
    return y.astype(w.dtype), (left.astype(u.dtype), right.astype(v.dtype))


def _standardize(x: Array, eps: float, centre: bool) -> Array:
    """Each row over √(its mean square + eps), after taking out its mean if asked to."""
    _check_not_negative("eps", eps)
    if x.size == 0:
        return x
    if centre:  # moving a row until it touches zero cannot overflow, and clears a constant one
        x = x - np.clip(0, x.min(-1, keepdims=True), x.max(-1, keepdims=True))
    scale = _peak(x, sqrt(eps))
    x, guard = x / scale, sqrt(eps) / scale
    if centre:
        x = x - x.mean(-1, keepdims=True)
    return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + guard * guard))


def _unit(x: Array, eps: Array | float) -> Array:
    """Each row over max(its norm, eps)."""
    scale = _peak(x, eps)
    x, guard = x / scale, eps / scale
    return np.asarray(x / np.maximum(np.sqrt((x * x).sum(-1, keepdims=True)), guard))


def _peak(x: Array, floor: Array | float) -> Array:
    """Each row's largest magnitude, but at least the floor, and never zero."""
    peak = np.abs(x).max(-1, keepdims=True, initial=np.finfo(x.dtype).smallest_normal)
    return np.asarray(np.maximum(peak, floor))


def _affine(y: Array, weight: Array | None, bias: Array | None, axis: int) -> Array:
    along = (y.shape[axis],) + (1,) * (y.ndim - 1 - axis)
    if weight is not None:
        _check_shape("weight", weight, along[:1])
        y = y * _widen(weight).reshape(along)
    if bias is not None:
        _check_shape("bias", bias, along[:1])
        y = y + _widen(bias).reshape(along)
    return y


def _widen(x: Array) -> Array:
    """NumPy sums pairwise only along contiguous memory."""
    return x.astype(np.float64, order="C")


def _check_shape(name: str, array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")


def _check_not_negative(name: str, value: float) -> None:
    if not value >= 0:
        raise ValueError(f"{name} must not be negative, not {value}")
