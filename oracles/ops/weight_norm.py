"""Weight norm: w = g·v/‖v‖₂ for each slice."""

from dataclasses import replace

import numpy as np
from mpmath import nan

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.primitives.elementary import SMOOTH, Node
from weightcheck.oracles.primitives.norms import AT_ZERO, exact_guard, exact_norm, guard, norm

SCALING, NORM = 3, 5  # the roundings that every budget has, outside the norm and in it


def definition(v: Array, g: Array, convention: Convention, dim: int | None = 0) -> Array:
    n = exact_guard(exact_norm(v, 2), for_dim(convention, dim))
    return np.asarray(g * v / n if n else v * nan)


def formula(v: Node, g: Node, convention: Convention, dim: int | None = 0) -> Node:
    convention, n = for_dim(convention, dim), norm(v)
    # Near zero, v/(‖v‖+eps) bends like v·‖v‖. The other guards hide the norm's kink.
    order = 1 if convention.eps_mode == "add" else SMOOTH
    return AT_ZERO(g * (v / guard(n, convention)), n, order=order)


def for_dim(convention: Convention, dim: int | None) -> Convention:
    """The convention with the eps_mode that holds for this dim."""
    if dim is None and convention.whole_eps_mode != "same":
        return replace(convention, eps_mode=convention.whole_eps_mode)
    return convention


ORACLE = Oracle(formula, definition)
