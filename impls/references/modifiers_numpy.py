"""Constraints and value modifiers in NumPy."""

from collections.abc import Iterable

import numpy as np

from weightcheck.impls.references.numpy import Array, renorm


def constrain_l2_norm(x: Array, limit: float) -> Array:
    """Limit the 2-norm of each x[i]. A vector, such as a bias, is unchanged."""
    if not limit > 0:
        raise ValueError(f"limit must be positive, not {limit}")
    return renorm(x, 2, 0, limit) if x.ndim > 1 else x.copy()


def clip_global_norm(arrays: Iterable[Array], maxnorm: float, p: float = 2) -> list[Array]:
    """Limit the p-norm of all the arrays together."""
    if not maxnorm >= 0:
        raise ValueError(f"maxnorm must be 0 or more, not {maxnorm}")
    if not (arrays := list(arrays)):  # an iterator would be empty on the second pass
        return []
    clipped = renorm(_joined(arrays)[None], p, 0, maxnorm)[0]
    parts = np.split(clipped, np.cumsum([x.size for x in arrays[:-1]], dtype=int))
    return [part.reshape(x.shape).astype(x.dtype) for x, part in zip(arrays, parts, strict=True)]


def clip_values(x: Array, low: float, high: float) -> Array:
    if not low <= high:
        raise ValueError(f"low must not be above high, but {low} > {high}")
    return np.asarray(np.clip(x.astype(np.float64), low, high), x.dtype)


def mask_values(x: Array, mask: Array) -> Array:
    return np.asarray(x * mask, x.dtype)


def l1_decay(param: Array, grad: Array, factor: float) -> Array:
    return l2_decay(np.sign(param), grad, factor)


def l2_decay(param: Array, grad: Array, factor: float) -> Array:
    """Computed in a wider format, where a small factor does not underflow."""
    return np.asarray(grad.astype(np.float64) + factor * param.astype(np.float64), grad.dtype)


# The in-place forms write through views.
def constrain_l2_norm_(x: Array, limit: float) -> None:
    x[...] = constrain_l2_norm(x, limit)


def clip_global_norm_(arrays: Iterable[Array], maxnorm: float, p: float = 2) -> None:
    arrays = list(arrays)
    for x, clipped in zip(arrays, clip_global_norm(arrays, maxnorm, p), strict=True):
        x[...] = clipped


def clip_values_(x: Array, low: float, high: float) -> None:
    x[...] = clip_values(x, low, high)


def mask_values_(x: Array, mask: Array) -> None:
    x[...] = mask_values(x, mask)


def l1_decay_(param: Array, grad: Array, factor: float) -> None:
    grad[...] = l1_decay(param, grad, factor)


def l2_decay_(param: Array, grad: Array, factor: float) -> None:
    grad[...] = l2_decay(param, grad, factor)


def _joined(arrays: list[Array]) -> Array:
    """NumPy knows no common type for float16 and bfloat16."""
    return np.concatenate([x.ravel().astype(np.float64) for x in arrays])
