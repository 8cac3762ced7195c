"""Weight norm and renorm in NumPy, safe over each dtype's whole range.

The norm itself is never formed, because it can overflow when the result does not. Each slice is
divided by its largest magnitude first, and all arithmetic is in float64.
"""

from math import inf, prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

Array = NDArray[Any]


def weight_norm(v: Array, g: Array, dim: int | None = 0) -> Array:
    """g·v/‖v‖₂ for each index along dim, or for the whole tensor if None. A zero slice is NaN."""
    axes = _other_axes(v.ndim, dim)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(v.shape))
    if g.shape != shape:
        raise ValueError(f"g must have shape {shape}, not {g.shape}")
    scaled, _, norm = _factor(v, 2, axes)
    with np.errstate(invalid="ignore"):
        return np.asarray(g.astype(np.float64) * (scaled / norm), v.dtype)


def renorm(x: Array, p: float, dim: int, maxnorm: float) -> Array:
    """Scale the slices with ‖x‖ₚ > maxnorm to that norm. The others keep their bits."""
    if not p > 0:
        raise ValueError(f"p must be positive, not {p}")
    if not maxnorm >= 0:
        raise ValueError(f"maxnorm must not be negative, not {maxnorm}")
    scaled, peak, norm = _factor(x, p, _other_axes(x.ndim, dim))
    with np.errstate(over="ignore", invalid="ignore"):  # in slices that are not selected
        return np.where(norm > maxnorm / peak, (maxnorm * (scaled / norm)).astype(x.dtype), x)


def renorm_(x: Array, p: float, dim: int, maxnorm: float) -> Array:
    """`renorm` in place. It writes through views."""
    x[...] = renorm(x, p, dim, maxnorm)
    return x


def _other_axes(rank: int, dim: int | None) -> tuple[int, ...]:
    kept = None if dim is None else normalize_axis_index(dim, rank)
    return tuple(axis for axis in range(rank) if axis != kept)


def _factor(x: Array, p: float, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """x = scaled·peak, and the p-norm of scaled."""
    x = x.astype(np.float64)
    peak = np.abs(x).max(axes, keepdims=True, initial=0)
    peak = np.where(peak > 0, peak, 1)
    scaled = x / peak
    if p == inf:
        return scaled, peak, np.abs(scaled).max(axes, keepdims=True, initial=0)
    # NumPy sums pairwise only along contiguous memory, so give each slice a row.
    terms = np.moveaxis(np.abs(scaled) ** p, axes, range(-len(axes), 0))
    rows = np.ascontiguousarray(terms).reshape(peak.size, prod(x.shape[axis] for axis in axes))
    return scaled, peak, rows.sum(1).reshape(peak.shape) ** (1 / p)
