"""Products of matrices and vectors. A slice holds a matrix row after row."""

from functools import partial

import numpy as np
from mpmath import fdot

from weightcheck.oracles.bounded import Bounded
from weightcheck.oracles.formats import Array
from weightcheck.oracles.primitives.convolution import bilinear
from weightcheck.oracles.primitives.elementary import Node, Primitive
from weightcheck.oracles.primitives.moving import gather
from weightcheck.oracles.views import Shape


def exact_times(w: Array, v: Array, transposed: bool = False) -> Array:
    rows = w.reshape(len(v), -1).T if transposed else w.reshape(-1, len(v))
    return np.array([fdot(row, v) for row in rows], object)


def _times(w: Bounded, v: Bounded, transposed: bool = False) -> Bounded:
    def rows(x: Array) -> Array:
        return x.reshape(len(x), v.length, -1).mT if transposed else x.reshape(len(x), -1, v.length)

    products = w.moved(rows) * v.moved(lambda x: x[:, None])
    return products.sum().moved(lambda x: x[..., 0])


def _outer(u: Bounded, v: Bounded) -> Bounded:
    products = u.moved(lambda x: x[..., None]) * v.moved(lambda x: x[:, None])
    return products.moved(lambda x: x.reshape(len(x), -1))


# Wv, or Wᵀv if transposed, and uvᵀ. Neither has a derivative.
TIMES = Primitive("matrix times vector", exact_times, _times)
OUTER = Primitive("outer product", lambda u, v: np.outer(u, v).ravel(), _outer)


def _exact_products(a: Array, b: Array, sides: Shape, tf32: bool) -> Array:
    count, m, k, n = sides
    pairs = zip(a.reshape(count, m, k), b.reshape(count, k, n), strict=True)
    return np.array([fdot(row, column) for x, y in pairs for row in x for column in y.T], object)


def products(a: Array, b: Array, sides: Shape) -> Array:
    count, m, k, n = sides
    return (a.reshape(-1, count, m, k) @ b.reshape(-1, count, k, n)).reshape(-1, count * m * n)


def _transposed(x: Node, count: int, m: int, n: int) -> Node:
    return gather(x, np.arange(count * m * n).reshape(count, m, n).mT.ravel())


def _for_the_left(c: Node, _: Node, a: Node, b: Node, sides: Shape, tf32: bool) -> Node:
    count, m, k, n = sides
    return MATMUL(c, _transposed(b, count, k, n), sides=(count, m, n, k), tf32=tf32)


def _for_the_right(c: Node, _: Node, a: Node, b: Node, sides: Shape, tf32: bool) -> Node:
    count, m, k, n = sides
    return MATMUL(_transposed(a, count, m, k), c, sides=(count, k, m, n), tf32=tf32)


# With sides (count, m, k, n): so many products of an m×k and a k×n matrix.
MATMUL: Primitive = Primitive(
    "matrix product",
    exact=_exact_products,
    bound=lambda a, b, sides, tf32: bilinear(partial(products, sides=sides), a, b, tf32),
    pullbacks=(_for_the_left, _for_the_right),
)
