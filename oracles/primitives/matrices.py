"""Products of a matrix and vectors. A slice holds the matrix row after row."""

from collections.abc import Callable

import numpy as np
from mpmath import fdot

from weightcheck.oracles.bounded import Bounded
from weightcheck.oracles.formats import Array
from weightcheck.oracles.primitives.elementary import Primitive


def exact_times(w: Array, v: Array, transposed: bool = False) -> Array:
    rows = w.reshape(len(v), -1).T if transposed else w.reshape(-1, len(v))
    return np.array([fdot(row, v) for row in rows], object)


def _moved(x: Bounded, move: Callable[[Array], Array]) -> Bounded:
    return Bounded(move(x.value), move(x.error), x.arithmetic)


def _times(w: Bounded, v: Bounded, transposed: bool = False) -> Bounded:
    def rows(x: Array) -> Array:
        return x.reshape(len(x), v.length, -1).mT if transposed else x.reshape(len(x), -1, v.length)

    products = _moved(w, rows) * _moved(v, lambda x: x[:, None])
    return _moved(products.sum(), lambda x: x[..., 0])


def _outer(u: Bounded, v: Bounded) -> Bounded:
    products = _moved(u, lambda x: x[..., None]) * _moved(v, lambda x: x[:, None])
    return _moved(products, lambda x: x.reshape(len(x), -1))


# Wv, or Wᵀv if transposed, and uvᵀ. Neither has a derivative.
TIMES = Primitive("matrix times vector", exact_times, _times)
OUTER = Primitive("outer product", lambda u, v: np.outer(u, v).ravel(), _outer)
