"""Spectral norm: w/σ, where σ = uᵀWv after some steps of power iteration.

The whole matrix is one slice. For derivatives the vectors are constants.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from mpmath import fdot, nan

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.exact import Arrays
from weightcheck.oracles.formats import Array
from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.primitives.elementary import FROZEN, Node, blurred, untouched
from weightcheck.oracles.primitives.matrices import OUTER, TIMES, exact_times
from weightcheck.oracles.primitives.norms import exact_guard, exact_norm, guard, norm

Vector = TypeVar("Vector", Array, Node)


def _iterated(
    times: Callable[..., Vector],
    unit: Callable[[Vector], Vector],
    u: Vector,
    v: Vector,
    steps: int,
    convention: Convention,
) -> tuple[Vector, Vector]:
    for _ in range(steps):
        if convention.first_vector == "u":
            u = unit(times(v))
        v = unit(times(u, transposed=True))
        if convention.first_vector == "v":
            u = unit(times(v))
    return u, v


def definition(
    w: Array, u: Array, v: Array, steps: int, eps: float, convention: Convention, held: Arrays
) -> dict[str, Array]:
    def unit(x: Array) -> Array:
        return np.asarray(x / (exact_guard(exact_norm(x, 2), replace(convention, eps=eps)) or nan))

    u, v = _iterated(partial(exact_times, held["w"]), unit, u, v, steps, convention)
    return {"y": w / (fdot(u, exact_times(w, v)) or nan), "new_u": u, "new_v": v}


def formula(
    w: Node, u: Node, v: Node, steps: int, eps: float, convention: Convention
) -> dict[str, Node]:
    def unit(x: Node) -> Node:
        return x / guard(norm(x, differentiated=False), replace(convention, eps=eps))

    u, v = _iterated(partial(TIMES, w), unit, u, v, steps, convention)
    # One sum of all the terms loses no less than uᵀ(Wv) or (uᵀW)v, but for the rounded vector.
    sigma = (w * FROZEN(blurred(OUTER(u, v), 1))).sum()
    return {"y": w / sigma, "new_u": untouched(u), "new_v": untouched(v)}


ORACLE = Oracle(formula, definition)
