"""RMS, layer, group, L2 and spectral norm in JAX, safe over each dtype's whole range.

A square can overflow or underflow when the result does not, so each slice is scaled by its
largest magnitude first. Half precision is computed in float32. All are differentiable in both
modes. Under jit, eps, groups, dim and steps are static.
"""

from math import prod, sqrt

import jax.numpy as jnp
from jax import Array
from jax.lax import rsqrt, stop_gradient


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
    return _unit(_widen(x).swapaxes(dim, -1), eps).swapaxes(dim, -1).astype(x.dtype)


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
    scale = _inverse_peak(flat, 0)
    matrix = (flat * scale).reshape(m, n)
    fixed, left, right = stop_gradient((matrix, _widen(u), _widen(v)))
    for _ in range(steps):  # sums of products, which unlike a matrix product never use TF32
        right = _unit((fixed.T * left).sum(1), eps * scale)
        left = _unit((fixed * right).sum(1), eps * scale)
    # The second σ is 1. It carries the gradient, which would otherwise form 1/σ² and overflow.
    y = matrix / _sigma(fixed, left, right)
    y = (y / _sigma(y, left, right)).reshape(w.shape)
    return y.astype(w.dtype), (left.astype(u.dtype), right.astype(v.dtype))


def _sigma(matrix: Array, u: Array, v: Array) -> Array:
    return (u * (matrix * v).sum(1)).sum()


def _standardize(x: Array, eps: float, centre: bool) -> Array:
    """Each row over √(its mean square + eps), after taking out its mean if asked to."""
    _check_not_negative("eps", eps)
    if x.size == 0:
        return x
    if centre:  # moving a row until it touches zero cannot overflow, and clears a constant one
        fixed = stop_gradient(x)
        x = x - jnp.clip(0, fixed.min(-1, keepdims=True), fixed.max(-1, keepdims=True))
    scale = _inverse_peak(x, sqrt(eps))
    x, guard = x * scale, sqrt(eps) * scale
    if centre:
        x = x - x.mean(-1, keepdims=True)
    return x * rsqrt((x * x).mean(-1, keepdims=True) + guard * guard)


def _unit(x: Array, eps: Array | float) -> Array:
    """Each row over max(its norm, eps). The root comes last, since it has no slope at zero."""
    scale = _inverse_peak(x, eps)
    x, guard = x * scale, eps * scale
    return x * rsqrt(jnp.maximum((x * x).sum(-1, keepdims=True), guard * guard))


def _inverse_peak(x: Array, floor: Array | float) -> Array:
    """1/max(each row's largest magnitude, floor). It cancels, so it needs no gradient."""
    peak = jnp.abs(stop_gradient(x)).max(-1, keepdims=True, initial=0)
    # XLA flushes subnormals, and 1/peak can be one.
    smallest = jnp.finfo(x.dtype).smallest_normal  # type: ignore[no-untyped-call]
    return 1 / jnp.clip(jnp.maximum(peak, floor), smallest, 1 / smallest)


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
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _check_shape(name: str, array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")


def _check_not_negative(name: str, value: float) -> None:
    if not value >= 0:
        raise ValueError(f"{name} must not be negative, not {value}")
