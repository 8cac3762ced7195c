"""Weight norm and renorm in JAX, differentiable in both modes and safe over each dtype's range.

The norm itself is never formed, because it can overflow when the result does not. Each slice is
scaled by its largest magnitude first, and half precision is computed in float32. Under jit,
p, dim and maxnorm are static.
"""

from functools import partial
from math import inf

import jax
import jax.numpy as jnp
from jax import Array


def weight_norm(v: Array, g: Array, dim: int | None = 0) -> Array:
    """g·v/‖v‖₂ for each index along dim, or for the whole tensor if None. A zero slice is NaN."""
    axes = _other_axes(v.ndim, dim)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(v.shape))
    if g.shape != shape:
        raise ValueError(f"g must have shape {shape}, not {g.shape}")
    return _with_norm(_widen(v), _widen(g), 2, axes).astype(v.dtype)


def renorm(x: Array, p: float, dim: int, maxnorm: float) -> Array:
    """Scale the slices with ‖x‖ₚ > maxnorm to that norm. The others keep their bits."""
    if not p > 0:
        raise ValueError(f"p must be positive, not {p}")
    if not maxnorm >= 0:
        raise ValueError(f"maxnorm must not be negative, not {maxnorm}")
    axes = _other_axes(x.ndim, dim)
    if maxnorm == 0:  # zero slices too must have a zero gradient
        return x * 0
    wide = _widen(x)
    _, scale, norm = _factor(jax.lax.stop_gradient(wide), p, axes)
    above = norm > maxnorm * scale
    # The branch not taken is differentiated too, so it gets harmless inputs.
    limit = jnp.where(above, maxnorm, 1).astype(wide.dtype)
    scaled = _with_norm(jnp.where(above, wide, 1), limit, p, axes)
    return jnp.where(above, scaled.astype(x.dtype), x)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _with_norm(x: Array, length: Array, p: float, axes: tuple[int, ...]) -> Array:
    """length·x/‖x‖ₚ. Autodiff would form cotangent·length, which can leave the dtype's range."""
    scaled, _, norm = _factor(x, p, axes)
    return length * (scaled / norm)


@_with_norm.defjvp
def _with_norm_jvp(
    p: float, axes: tuple[int, ...], inputs: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (x, length), (dx, dlength) = inputs, tangents
    scaled, scale, norm = _factor(x, p, axes)
    unit = scaled / norm
    radial = jnp.sum(_norm_gradient(x, unit, p, axes) * dx, axes, keepdims=True)
    return length * unit, dlength * unit + length * scale / norm * (dx - radial * unit)


def _factor(x: Array, p: float, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """scaled = x·scale, and its p-norm. The scale cancels, so it needs no gradient."""
    peak = jnp.max(jnp.abs(jax.lax.stop_gradient(x)), axes, keepdims=True, initial=0)
    # XLA flushes subnormals, and 1/peak can be one.
    smallest = jnp.finfo(x.dtype).smallest_normal  # type: ignore[no-untyped-call]
    scale = 1 / jnp.clip(peak, smallest, 1 / smallest)
    scaled = x * scale
    if p == inf:
        return scaled, scale, jnp.max(jnp.abs(scaled), axes, keepdims=True, initial=0)
    return scaled, scale, jnp.sum(jnp.abs(scaled) ** p, axes, keepdims=True) ** (1 / p)


def _norm_gradient(x: Array, unit: Array, p: float, axes: tuple[int, ...]) -> Array:
    if p == 2:  # sign(x)·|x| would have no slope at zero
        return unit
    if p == inf:  # found in x, since a GPU's division may not keep the order of near ties
        size = jnp.abs(x)
        largest = (size == jnp.max(size, axes, keepdims=True, initial=0)).astype(unit.dtype)
        return jnp.sign(unit) * largest / jnp.sum(largest, axes, keepdims=True)
    return jnp.sign(unit) * jnp.abs(unit) ** (p - 1)


def _other_axes(rank: int, dim: int | None) -> tuple[int, ...]:
    if dim is not None and not -rank <= dim < rank:
        raise IndexError(f"dim {dim} is out of range for rank {rank}")
    return tuple(axis for axis in range(rank) if dim is None or axis != dim % rank)


def _widen(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))
