"""Constraints and value modifiers in JAX."""

from collections.abc import Iterable
from itertools import accumulate

import jax.numpy as jnp
from jax import Array

from weightcheck.impls.references.jax import renorm


def constrain_l2_norm(x: Array, limit: float) -> Array:
    """Limit the 2-norm of each x[i]. A vector, such as a bias, is unchanged."""
    if not limit > 0:
        raise ValueError(f"limit must be positive, not {limit}")
    return renorm(x, 2, 0, limit) if x.ndim > 1 else x


def clip_global_norm(arrays: Iterable[Array], maxnorm: float, p: float = 2) -> list[Array]:
    """Limit the p-norm of all the arrays together."""
    if not maxnorm >= 0:
        raise ValueError(f"maxnorm must be 0 or more, not {maxnorm}")
    if not (arrays := list(arrays)):  # an iterator would be empty on the second pass
        return []
    clipped = renorm(jnp.concatenate([x.ravel() for x in arrays])[None], p, 0, maxnorm)[0]
    parts = jnp.split(clipped, list(accumulate(x.size for x in arrays[:-1])))
    return [part.reshape(x.shape).astype(x.dtype) for x, part in zip(arrays, parts, strict=True)]


def clip_values(x: Array, low: float, high: float) -> Array:
    if not low <= high:
        raise ValueError(f"low must not be above high, but {low} > {high}")
    return jnp.clip(x, low, high)


def mask_values(x: Array, mask: Array) -> Array:
    return x * mask.astype(x.dtype)


def l1_decay(param: Array, grad: Array, factor: float) -> Array:
    return l2_decay(jnp.sign(param), grad, factor)


def l2_decay(param: Array, grad: Array, factor: float) -> Array:
    """Computed in a wider format, where a small factor does not underflow."""
    return (grad + factor * param.astype(jnp.promote_types(grad.dtype, "float32"))).astype(
        grad.dtype
    )
