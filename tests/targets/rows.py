"""Plain NumPy versions of both operations, with hooks for the sets to change one step each."""

import numpy as np


def to_rows(x, dim):
    return x.reshape(1, -1) if dim is None else np.moveaxis(x, dim, 0).reshape(x.shape[dim], -1)


def from_rows(rows, like, dim):
    if dim is None:
        return rows.reshape(like.shape).astype(like.dtype)
    return np.moveaxis(rows.reshape(np.moveaxis(like, dim, 0).shape), 0, dim).astype(like.dtype)


def widen(x):
    return x.astype(np.float64 if x.dtype == np.float64 else np.float32)


def total(terms):
    return terms.sum(1, keepdims=True)


def norm(rows, p=2, total=total):
    if p == np.inf:
        return np.abs(rows).max(1, keepdims=True)
    return total(np.abs(rows) ** p) ** (1 / p)


def weight_norm(v, g, dim, norm=norm):
    rows = widen(to_rows(v, dim))
    return from_rows(widen(g).reshape(-1, 1) * rows / norm(rows), v, dim)


def renorm(x, p, dim, maxnorm, norm=norm):
    rows = widen(to_rows(x, dim))
    n = norm(rows, p)
    return from_rows(np.where(n > maxnorm, rows * (maxnorm / n), rows), x, dim)
