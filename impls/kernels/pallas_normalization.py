"""RMS norm as Pallas kernels, forward and backward.

A square can overflow or underflow when the result does not. So a row's 1/√(mean x² + eps) is kept
as scale·inverse, with the reciprocal of its largest magnitude. Under jit, eps is static.
"""

from functools import partial
from math import sqrt
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from weightcheck.impls.kernels.pallas_tiles import Tiles, launch


def rms_norm(x: Array, weight: Array | None, eps: float) -> Array:
    """x/√(mean x² + eps)·weight along the last axis."""
    length = x.shape[-1]
    if weight is not None and weight.shape != (length,):
        raise ValueError(f"weight must have shape {(length,)}, not {weight.shape}")
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, not {eps}")
    if x.size == 0:
        return x
    wide = jnp.promote_types(x.dtype, jnp.float32)
    gain = jnp.ones(length, wide) if weight is None else weight.astype(wide)
    return _normalize(x.reshape(-1, length), gain[None], sqrt(eps)).reshape(x.shape)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _normalize(x: Array, gain: Array, root_eps: float) -> Array:
    return _forward(x, gain, root_eps)[0]


def _forward(x: Array, gain: Array, root_eps: float) -> tuple[Array, Any]:
    column = jax.ShapeDtypeStruct((len(x), 1), gain.dtype)
    y, scale, inverse = launch(partial(forward_kernel, root_eps), (x, gain), (x, column, column))
    return y, (x, scale, inverse, gain)


def _backward(root_eps: float, saved: Any, dy: Array) -> tuple[Array, Array]:
    x, scale, inverse, gain = saved
    (dx,) = launch(backward_kernel, (x, scale, inverse, gain, dy), (x,))
    (dgain,) = launch(gain_kernel, (x.T, scale.T, inverse.T, dy.T), (gain.T,))
    return dx, dgain.T


_normalize.defvjp(_forward, _backward)


def forward_kernel(root_eps: float, tiles: Tiles, *refs: Any) -> None:
    x_ref, gain_ref, y_ref, scale_ref, inverse_ref = refs
    wide = gain_ref.dtype
    peak = tiles.max(lambda start: jnp.abs(tiles.load(x_ref, start)), wide)
    # Subnormals may be flushed, and 1/peak can be one.
    smallest = float(jnp.finfo(wide).smallest_normal)
    scale = 1 / jnp.clip(peak, max(smallest, root_eps), 1 / smallest)
    squares = tiles.sum(lambda start: (tiles.load(x_ref, start) * scale) ** 2, wide)
    inverse = 1 / jnp.sqrt(squares / tiles.length + (root_eps * scale) ** 2)
    tiles.store(scale_ref, scale)
    tiles.store(inverse_ref, inverse)

    def write(start: Any, _: None) -> None:
        normalized = tiles.load(x_ref, start) * scale * inverse
        tiles.store(y_ref, normalized * tiles.load(gain_ref, start), start)

    tiles.fold(write)


def backward_kernel(tiles: Tiles, *refs: Any) -> None:
    x_ref, scale_ref, inverse_ref, gain_ref, dy_ref, dx_ref = refs
    scale, inverse = tiles.load(scale_ref), tiles.load(inverse_ref)

    def normalized(start: Any) -> Array:
        return tiles.load(x_ref, start) * scale * inverse

    def pulled(start: Any) -> Array:
        return tiles.load(dy_ref, start) * tiles.load(gain_ref, start)

    radial = tiles.sum(lambda start: pulled(start) * normalized(start), scale.dtype) / tiles.length

    def write(start: Any, _: None) -> None:
        tiles.store(dx_ref, (pulled(start) - normalized(start) * radial) * inverse * scale, start)

    tiles.fold(write)


def gain_kernel(tiles: Tiles, *refs: Any) -> None:
    """It gets transposes, so that one program has all the terms of a sum and needs no atomics."""
    *factor_refs, dgain_ref = refs

    def terms(start: Any) -> Array:
        x, scale, inverse, dy = (tiles.load(ref, start) for ref in factor_refs)
        return x * scale * inverse * dy

    tiles.store(dgain_ref, tiles.sum(terms, dgain_ref.dtype))
