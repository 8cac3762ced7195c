"""Correct NumPy implementations, each taking another of the liberties that correct code has."""

from functools import partial

import ml_dtypes
import numpy as np
from marks import correct
from rows import from_rows, norm, renorm, to_rows, total, weight_norm, widen


def _sequential(terms):
    return np.cumsum(terms, 1, dtype=terms.dtype)[:, -1:]


def _largest_first(terms):
    return _sequential(np.sort(terms, 1)[:, ::-1])


def _flushed(x):
    return np.where(np.abs(x) < ml_dtypes.finfo(x.dtype).smallest_normal, 0, x).astype(x.dtype)


@correct("weight_norm")
def sequential_sum(v, g, dim):
    return weight_norm(v, g, dim, partial(norm, total=_sequential))


@correct("renorm")
def worst_order_of_summation(x, p, dim, maxnorm):
    return renorm(x, p, dim, maxnorm, partial(norm, total=_largest_first))


@correct("weight_norm")
def reciprocal_root_of_a_dot_product(v, g, dim):
    r = widen(to_rows(v, dim))
    inverse = np.einsum("ij,ij->i", r, r)[:, None] ** -0.5
    return from_rows(r * (inverse * widen(g).reshape(-1, 1)), v, dim)


@correct("renorm")
def scaled_by_the_maximum(x, p, dim, maxnorm):
    def scaled(r, p):
        peak = np.abs(r).max(1, keepdims=True)
        return peak * norm(r * (1 / np.where(peak > 0, peak, 1)), p, _sequential)

    return renorm(x, p, dim, maxnorm, scaled)


@correct("weight_norm")
def rounded_between_steps(v, g, dim):
    def stored(x):
        return widen(x.astype(v.dtype))

    r = widen(to_rows(v, dim))
    scaled = stored(r / np.abs(r).max(1, keepdims=True))
    unit = stored(scaled / stored(np.sqrt(total(stored(scaled * scaled)))))
    return from_rows(unit * widen(g).reshape(-1, 1), v, dim)


@correct("renorm")
def flushes_subnormals(x, p, dim, maxnorm):
    return _flushed(renorm(_flushed(x), p, dim, maxnorm))


@correct("renorm")
def compares_powers_and_divides(x, p, dim, maxnorm):
    r = widen(to_rows(x, dim))
    above = norm(r, p) >= maxnorm if p == np.inf else total(np.abs(r) ** p) >= maxnorm**p
    return from_rows(np.where(above & (r != 0), r / (norm(r, p) / maxnorm), r), x, dim)


@correct("renorm", in_place=True)
def in_place_slice_by_slice(x, p, dim, maxnorm):
    for piece in np.moveaxis(x, dim, 0)[..., None]:
        if (n := np.linalg.norm(widen(piece).ravel(), p)) > maxnorm:
            piece[...] = widen(piece) * (maxnorm / n)


@correct("weight_norm", convention="flax")
def under_flax_convention(v, g, dim):
    assert g.ndim == 1
    return weight_norm(v, g, dim, lambda r: np.sqrt(total(r * r) + 1e-12))


@correct("weight_norm", convention="paddle")
def under_paddle_convention(v, g, dim):
    assert g.ndim == 1 and dim is not None
    if dim == -1:
        return weight_norm(v, g, None, lambda r: norm(r) + 1e-12)
    return weight_norm(v, g, dim, lambda r: np.maximum(norm(r), 1e-12))


@correct("renorm", convention="keras")
def under_keras_convention(x, p, dim, maxnorm):
    n = np.linalg.norm(widen(x), p, dim, keepdims=True)
    return (widen(x) * (np.clip(n, 0, maxnorm) / (1e-7 + n))).astype(x.dtype)


@correct("weight_norm", set={"axis": "reduced", "eps": 1e-3, "eps_mode": "max"})
def along_an_axis_with_a_floor(v, g, dim):
    n = np.sqrt((widen(v) ** 2).sum(dim, keepdims=True))
    return (widen(g) * widen(v) / np.maximum(n, 1e-3)).astype(v.dtype)
