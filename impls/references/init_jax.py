"""Initializers in JAX. Each samples in float32 or wider and rounds once.

Sampling in half precision, as jax.random does when asked, leaves too few values and no tails.
Under jit, everything but the key is static.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from math import erfc, inf, pi, sqrt
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr, ndtri
from jax.typing import DTypeLike

from weightcheck.impls.references import scales

Shape = tuple[int, ...]


def constant(key: Array, shape: Shape, dtype: DTypeLike, val: float) -> Array:
    return jnp.full(shape, val, dtype)


def zeros(key: Array, shape: Shape, dtype: DTypeLike) -> Array:
    return jnp.zeros(shape, dtype)


def ones(key: Array, shape: Shape, dtype: DTypeLike) -> Array:
    return jnp.ones(shape, dtype)


def vector(key: Array, shape: Shape, dtype: DTypeLike, vector: Sequence[float]) -> Array:
    return jnp.asarray(np.reshape(vector, shape), dtype)


def uniform(key: Array, shape: Shape, dtype: DTypeLike, a: float = 0, b: float = 1) -> Array:
    """On [a, b). Rounding alone would reach b."""
    scales.check_order(a, b, "a ≤ b")
    return _uniform(
        key, shape, dtype, a, b, scales.numbers_within(dtype, a, float(np.nextafter(b, -inf)))
    )


@partial(jax.jit, static_argnums=(1, 2))
def _uniform(key: Array, shape: Shape, dtype: DTypeLike, a: float, b: float, ends: Any) -> Array:
    return jnp.clip(jax.random.uniform(key, shape, _wide(dtype), a, b), *ends).astype(dtype)


def normal(key: Array, shape: Shape, dtype: DTypeLike, mean: float = 0, std: float = 1) -> Array:
    scales.check_order(0, std, "0 ≤ std")
    return _normal(key, shape, dtype, mean, std)


@partial(jax.jit, static_argnums=(1, 2))
def _normal(key: Array, shape: Shape, dtype: DTypeLike, mean: float, std: float) -> Array:
    return (mean + std * jax.random.normal(key, shape, _wide(dtype))).astype(dtype)


def trunc_normal(
    key: Array,
    shape: Shape,
    dtype: DTypeLike,
    mean: float = 0,
    std: float = 1,
    a: float = -2,
    b: float = 2,
) -> Array:
    """By inverting the CDF in the lower tail, where nothing cancels."""
    low, high, scale = scales.standard_bounds(mean, std, a, b)
    if high > -8:
        cdf = [erfc(-z / sqrt(2)) / 2 for z in (low, high)]
        return _by_quantile(
            key, shape, dtype, cdf, (mean, scale), scales.numbers_within(dtype, a, b)
        )
    return _by_newton(
        key, shape, dtype, (low, high), (mean, scale), scales.numbers_within(dtype, a, b)
    )


@partial(jax.jit, static_argnums=(1, 2))
def _by_quantile(
    key: Array, shape: Shape, dtype: DTypeLike, cdf: Any, affine: Any, ends: Any
) -> Array:
    u = jax.random.uniform(key, shape, _wide(dtype))
    u += jnp.finfo(u.dtype).eps / 2  # type: ignore[no-untyped-call]  # mid-step, so never 0 or 1
    return jnp.clip(affine[0] + affine[1] * ndtri(cdf[0] + u * (cdf[1] - cdf[0])), *ends).astype(
        dtype
    )


@partial(jax.jit, static_argnums=(1, 2))
def _by_newton(
    key: Array, shape: Shape, dtype: DTypeLike, bounds: Any, affine: Any, ends: Any
) -> Array:
    """Where Φ underflows: start from its asymptote, and take Newton's steps on its logarithm."""
    low, high = (jnp.asarray(z, _wide(dtype)) for z in bounds)
    u = jax.random.uniform(key, shape, _wide(dtype))
    drop = jnp.log1p(u * jnp.expm1(log_ndtr(low) - log_ndtr(high)))
    z = -jnp.sqrt(high**2 - 2 * drop)
    for _ in range(2):
        z -= (log_ndtr(z) - log_ndtr(high) - drop) * jnp.exp(log_ndtr(z) + z**2 / 2) * sqrt(2 * pi)
    return jnp.clip(affine[0] + affine[1] * z, *ends).astype(dtype)


def xavier_uniform(
    key: Array, shape: Shape, dtype: DTypeLike, gain: float = 1, layout: str = "out_in"
) -> Array:
    bound = sqrt(3) * scales.xavier_std(shape, gain, layout)
    return uniform(key, shape, dtype, -bound, bound)


def xavier_normal(
    key: Array, shape: Shape, dtype: DTypeLike, gain: float = 1, layout: str = "out_in"
) -> Array:
    return normal(key, shape, dtype, 0.0, scales.xavier_std(shape, gain, layout))


def kaiming_uniform(
    key: Array,
    shape: Shape,
    dtype: DTypeLike,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    layout: str = "out_in",
) -> Array:
    bound = sqrt(3) * scales.kaiming_std(shape, a, mode, nonlinearity, layout)
    return uniform(key, shape, dtype, -bound, bound)


def kaiming_normal(
    key: Array,
    shape: Shape,
    dtype: DTypeLike,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    layout: str = "out_in",
) -> Array:
    return normal(key, shape, dtype, 0.0, scales.kaiming_std(shape, a, mode, nonlinearity, layout))


def variance_scaling(
    key: Array,
    shape: Shape,
    dtype: DTypeLike,
    scale: float = 1,
    mode: str = "fan_in",
    distribution: str = "truncated_normal",
    layout: str = "out_in",
) -> Array:
    """With variance scale/fan. "normal" is untruncated."""
    width = scales.scaling_width(shape, scale, mode, distribution, layout)
    if distribution == "uniform":
        return uniform(key, shape, dtype, -width, width)
    if distribution == "truncated_normal":
        return trunc_normal(key, shape, dtype, 0.0, width, -scales.CUT * width, scales.CUT * width)
    return normal(key, shape, dtype, 0.0, width)


def lecun_uniform(key: Array, shape: Shape, dtype: DTypeLike, layout: str = "out_in") -> Array:
    return variance_scaling(key, shape, dtype, 1, "fan_in", "uniform", layout)


def lecun_normal(key: Array, shape: Shape, dtype: DTypeLike, layout: str = "out_in") -> Array:
    return variance_scaling(key, shape, dtype, 1, "fan_in", "normal", layout)


@partial(jax.jit, static_argnums=(1, 2))
def orthogonal(key: Array, shape: Shape, dtype: DTypeLike, gain: float = 1) -> Array:
    """A Haar matrix with shape[0] rows. QR's own choice of signs would bias it."""
    rows, columns = shape[0], scales.fans(shape)[0]
    tall = jax.random.normal(key, (max(rows, columns), min(rows, columns)), _wide(dtype))
    q, r = jnp.linalg.qr(tall)
    q = gain * jnp.where(jnp.diagonal(r) < 0, -q, q)
    return (q if rows >= columns else q.T).reshape(shape).astype(dtype)


def layer_init(key: Array, layer: Mapping[str, Any], layout: str = "k_in_out") -> dict[str, Any]:
    """A flax layer's "kernel", and its "bias" if any, from U(±1/√fan_in)."""
    bound, fresh = scales.layer_bound(layer["kernel"].shape, layout), dict(layer)
    for number, name in enumerate(("kernel", "bias")):
        if (x := layer.get(name)) is not None:
            fresh[name] = uniform(jax.random.fold_in(key, number), x.shape, x.dtype, -bound, bound)
    return fresh


def reset(key: Array, model: Mapping[str, Any], layout: str = "k_in_out") -> dict[str, Any]:
    """flax parameters, with each "kernel", "embedding" and norm's "scale" drawn anew."""
    if hasattr(model.get("kernel"), "shape"):
        return layer_init(key, model, layout)
    rules: dict[str, Any] = {"embedding": normal, "scale": ones}
    rules |= {"bias": zeros} if "scale" in model else {}
    fresh = dict(model)
    for number, (name, x) in enumerate(model.items()):
        if isinstance(x, Mapping):
            fresh[name] = reset(jax.random.fold_in(key, number), x, layout)
        elif name in rules and x is not None:
            fresh[name] = rules[name](jax.random.fold_in(key, number), x.shape, x.dtype)
    return fresh


def _wide(dtype: DTypeLike) -> Any:
    return jnp.promote_types(dtype, jnp.float32)
