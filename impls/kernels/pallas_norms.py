"""Weight norm and renorm as Pallas kernels, forward and backward.

Both give each slice a norm: y = gain·x/‖x‖ₚ. Renorm spares the slices that are within it. The norm
is kept as norm/scale, with the reciprocal of the slice's largest magnitude, since it can overflow.
Under jit, p, dim and maxnorm are static.
"""

from functools import partial
from math import inf, prod
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from weightcheck.impls.kernels.pallas_tiles import Tiles, launch


def weight_norm(v: Array, g: Array, dim: int | None = 0) -> Array:
    """g·v/‖v‖₂ for each index along dim, or for the whole tensor if None. A zero slice is NaN."""
    shape = [1] * v.ndim
    if dim is not None:
        shape[dim] = v.shape[dim]
    if list(g.shape) != shape:
        raise ValueError(f"g must have shape {tuple(shape)}, not {g.shape}")
    if dim is None:
        return _by_slice(v[None], 0, g.ravel(), 2, False)[0]
    return _by_slice(v, dim, g.ravel(), 2, False)


def renorm(x: Array, p: float, dim: int, maxnorm: float) -> Array:
    """Scale the slices with ‖x‖ₚ > maxnorm to that norm. The others keep their bits."""
    if not p > 0:
        raise ValueError(f"p must be positive, not {p}")
    if not maxnorm >= 0:
        raise ValueError(f"maxnorm must not be negative, not {maxnorm}")
    return _by_slice(x, dim, jnp.full(x.shape[dim], maxnorm), p, True)


def _by_slice(x: Array, dim: int, gain: Array, p: float, clip: bool) -> Array:
    if x.size == 0:
        return x
    moved = jnp.moveaxis(x, dim, 0)
    rows = moved.reshape(len(moved), prod(moved.shape[1:]))
    gain = gain.astype(jnp.promote_types(x.dtype, jnp.float32))[:, None]
    return jnp.moveaxis(_with_norm(rows, gain, p, clip).reshape(moved.shape), 0, dim)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _with_norm(x: Array, gain: Array, p: float, clip: bool) -> Array:
    return _forward(x, gain, p, clip)[0]


def _forward(x: Array, gain: Array, p: float, clip: bool) -> tuple[Array, Any]:
    y, scale, norm = launch(partial(forward_kernel, p, clip), (x, gain), (x, gain, gain))
    return y, (x, gain, scale, norm)


def _backward(p: float, clip: bool, saved: Any, dy: Array) -> tuple[Array, Array]:
    return launch(partial(backward_kernel, p, clip), (*saved, dy), saved[:2])


_with_norm.defvjp(_forward, _backward)


def forward_kernel(p: float, clip: bool, tiles: Tiles, *refs: Any) -> None:
    x_ref, gain_ref, y_ref, scale_ref, norm_ref = refs
    gain = tiles.load(gain_ref)
    peak = tiles.max(lambda start: jnp.abs(tiles.load(x_ref, start)), gain.dtype)
    # Subnormals may be flushed, and 1/peak can be one.
    smallest = jnp.finfo(gain.dtype).smallest_normal
    scale = 1 / jnp.clip(peak, smallest, 1 / smallest)

    def terms(start: Any) -> Array:
        return _power(jnp.abs(tiles.load(x_ref, start) * scale), p)

    norm = peak * scale if p == inf else _power(tiles.sum(terms, gain.dtype), 1 / p)
    tiles.store(scale_ref, scale)
    tiles.store(norm_ref, norm)
    spared, divisor = _spare(gain, scale, norm, clip)

    def write(start: Any, _: None) -> None:
        x = tiles.load(x_ref, start)
        tiles.store(y_ref, jnp.where(spared, x, gain * (x * scale / divisor)), start)

    tiles.fold(write)


def backward_kernel(p: float, clip: bool, tiles: Tiles, *refs: Any) -> None:
    x_ref, gain_ref, scale_ref, norm_ref, dy_ref, dx_ref, dgain_ref = refs
    gain, scale = tiles.load(gain_ref), tiles.load(scale_ref)
    spared, norm = _spare(gain, scale, tiles.load(norm_ref), clip)

    def unit(start: Any) -> Array:
        return tiles.load(x_ref, start) * scale / norm

    def slope(start: Any) -> Array:
        if p == inf:
            return (jnp.abs(tiles.load(x_ref, start) * scale) == norm).astype(gain.dtype)
        return _power(jnp.abs(unit(start)), p - 1)

    radial = tiles.sum(lambda start: tiles.load(dy_ref, start) * unit(start), gain.dtype)
    tiles.store(dgain_ref, radial)
    if p == inf:  # tied elements share the norm's gradient
        radial /= jnp.maximum(tiles.sum(slope, gain.dtype), 1)

    def write(start: Any, _: None) -> None:
        dy = tiles.load(dy_ref, start)
        dx = gain * scale / norm * (dy - radial * jnp.sign(unit(start)) * slope(start))
        tiles.store(dx_ref, jnp.where(spared, dy, dx), start)

    tiles.fold(write)


def _spare(gain: Array, scale: Array, norm: Array, clip: bool) -> tuple[Any, Array]:
    """Which slices stay as they are, and a norm that the others may be divided by."""
    if not clip:
        return False, norm
    # With a limit of 0 none stays, since a zero slice too must have a zero gradient.
    return (norm <= gain * scale) & (gain > 0), jnp.where(norm == 0, 1, norm)


def _power(size: Array, p: float) -> Array:
    return size * size if p == 2 else jnp.sqrt(size) if p == 0.5 else size ** float(p)
