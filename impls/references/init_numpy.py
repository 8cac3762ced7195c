"""Initializers in NumPy. Each samples in float64 and rounds once."""

from collections.abc import Mapping, Sequence
from math import expm1, inf, prod, sqrt
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike, NDArray

from weightcheck.impls.references import scales

Array = NDArray[Any]
Shape = tuple[int, ...]


def constant(rng: Generator, shape: Shape, dtype: DTypeLike, val: float) -> Array:
    return np.full(shape, val, dtype)


def zeros(rng: Generator, shape: Shape, dtype: DTypeLike) -> Array:
    return np.zeros(shape, dtype)


def ones(rng: Generator, shape: Shape, dtype: DTypeLike) -> Array:
    return np.ones(shape, dtype)


def vector(rng: Generator, shape: Shape, dtype: DTypeLike, vector: Sequence[float]) -> Array:
    return np.array(vector, dtype).reshape(shape)


def uniform(rng: Generator, shape: Shape, dtype: DTypeLike, a: float = 0, b: float = 1) -> Array:
    """On [a, b). Rounding alone would reach b."""
    scales.check_order(a, b, "a ≤ b")
    ends = scales.numbers_within(dtype, a, np.nextafter(b, -inf))
    return np.clip(rng.uniform(a, b, shape), *ends).astype(dtype)


def normal(
    rng: Generator, shape: Shape, dtype: DTypeLike, mean: float = 0, std: float = 1
) -> Array:
    return rng.normal(mean, std, shape).astype(dtype)


def trunc_normal(
    rng: Generator,
    shape: Shape,
    dtype: DTypeLike,
    mean: float = 0,
    std: float = 1,
    a: float = -2,
    b: float = 2,
) -> Array:
    """By rejection from a proposal that suits the interval, so that it is quick in any tail."""
    low, high, scale = scales.standard_bounds(mean, std, a, b)
    z = np.empty(prod(shape))
    pending = np.arange(z.size)
    while pending.size:
        z[pending], accepted = _propose(rng, pending.size, low, high)
        pending = pending[~accepted]
    return np.clip(mean + scale * z.reshape(shape), *scales.numbers_within(dtype, a, b)).astype(
        dtype
    )


def _propose(rng: Generator, n: int, low: float, high: float) -> tuple[Array, Array]:
    if high < -0.5:  # a Rayleigh tail, whose density is the normal's times |z|
        z = -np.sqrt(high**2 - 2 * np.log1p(rng.random(n) * expm1((high**2 - low * low) / 2)))
        return z, rng.random(n) * z >= high
    if high - low > 2:
        z = rng.standard_normal(n)
        return z, (low <= z) & (z <= high)
    z = rng.uniform(low, high, n)
    return z, rng.random(n) <= np.exp((min(high, 0) ** 2 - z**2) / 2)


def xavier_uniform(
    rng: Generator, shape: Shape, dtype: DTypeLike, gain: float = 1, layout: str = "out_in"
) -> Array:
    bound = sqrt(3) * scales.xavier_std(shape, gain, layout)
    return uniform(rng, shape, dtype, -bound, bound)


def xavier_normal(
    rng: Generator, shape: Shape, dtype: DTypeLike, gain: float = 1, layout: str = "out_in"
) -> Array:
    return normal(rng, shape, dtype, 0, scales.xavier_std(shape, gain, layout))


def kaiming_uniform(
    rng: Generator,
    shape: Shape,
    dtype: DTypeLike,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    layout: str = "out_in",
) -> Array:
    bound = sqrt(3) * scales.kaiming_std(shape, a, mode, nonlinearity, layout)
    return uniform(rng, shape, dtype, -bound, bound)


def kaiming_normal(
    rng: Generator,
    shape: Shape,
    dtype: DTypeLike,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    layout: str = "out_in",
) -> Array:
    return normal(rng, shape, dtype, 0, scales.kaiming_std(shape, a, mode, nonlinearity, layout))


def variance_scaling(
    rng: Generator,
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
        return uniform(rng, shape, dtype, -width, width)
    if distribution == "truncated_normal":
        return trunc_normal(rng, shape, dtype, 0.0, width, -scales.CUT * width, scales.CUT * width)
    return normal(rng, shape, dtype, 0.0, width)


def lecun_uniform(rng: Generator, shape: Shape, dtype: DTypeLike, layout: str = "out_in") -> Array:
    return variance_scaling(rng, shape, dtype, 1, "fan_in", "uniform", layout)


def lecun_normal(rng: Generator, shape: Shape, dtype: DTypeLike, layout: str = "out_in") -> Array:
    return variance_scaling(rng, shape, dtype, 1, "fan_in", "normal", layout)


def orthogonal(rng: Generator, shape: Shape, dtype: DTypeLike, gain: float = 1) -> Array:
    """A Haar matrix with shape[0] rows. QR's own choice of signs would bias it."""
    rows, columns = shape[0], scales.fans(shape)[0]
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.copysign(gain, np.diagonal(r))
    return np.asarray(q if rows >= columns else q.T, dtype).reshape(shape)


def layer_init(rng: Generator, layer: Mapping[str, Any], layout: str = "out_in") -> dict[str, Any]:
    """A linear or convolution layer's "kernel", and its "bias" if any, from U(±1/√fan_in)."""
    bound = scales.layer_bound(layer["kernel"].shape, layout)
    drawn = {k: x for k, x in layer.items() if k in ("kernel", "bias") and x is not None}
    return {**layer} | {k: uniform(rng, x.shape, x.dtype, -bound, bound) for k, x in drawn.items()}


def reset(rng: Generator, model: Mapping[str, Any], layout: str = "out_in") -> dict[str, Any]:
    """A model of nested dicts, with each "kernel", "embedding" and norm's "scale" drawn anew."""
    fresh = {k: reset(rng, x, layout) if isinstance(x, Mapping) else x for k, x in model.items()}
    arrays: dict[str, Any] = {k: x for k, x in fresh.items() if isinstance(x, np.ndarray)}
    if "kernel" in arrays:
        return layer_init(rng, fresh, layout)
    rules: dict[str, Any] = {"embedding": normal, "scale": ones}
    rules |= {"bias": zeros} if "scale" in arrays else {}
    return fresh | {k: rules[k](rng, x.shape, x.dtype) for k, x in arrays.items() if k in rules}
