"""Correct JAX implementations."""

import jax
import jax.numpy as jnp
from marks import correct


def _widen(x):
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


@correct("weight_norm")
def reciprocal_root(v, g, dim):
    axes = [axis for axis in range(v.ndim) if dim is None or axis != dim % v.ndim]
    wide = _widen(v)
    return (wide * jax.lax.rsqrt((wide**2).sum(axes, keepdims=True)) * _widen(g)).astype(v.dtype)


@correct("renorm")
def mapped_over_slices(x, p, dim, maxnorm):
    def one(piece):
        above = (jnp.linalg.norm(piece.ravel(), p) > maxnorm) | (maxnorm == 0)
        n = jnp.linalg.norm(jnp.where(above & piece.any(), piece, 1).ravel(), p)
        return jnp.where(above, piece / n * maxnorm, piece)

    return jax.vmap(one, dim, dim)(_widen(x)).astype(x.dtype)
