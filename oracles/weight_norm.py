"""Weight norm: w = g·v/‖v‖₂ for each slice."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from mpmath import mpf, nan

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.norms import exact_guard, exact_norm, guard, norm
from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.traced import Traced


def definition(v: Sequence[mpf], g: Sequence[mpf], *, convention: Convention) -> list[mpf]:
    n = exact_guard(exact_norm(v, 2), convention)
    return [g[0] * vi / n if n else nan for vi in v]


def formula(v: Traced, g: Traced, *, convention: Convention) -> tuple[Traced, Array]:
    n = norm(v, 2)
    guarded, smoothness = guard(n, convention)
    if convention.eps_mode == "add":  # near zero, v/(‖v‖+eps) bends like v·‖v‖
        smoothness = np.where(n.value == 0, 1, smoothness)
    return g * (v / guarded), smoothness


def for_dim(convention: Convention, dim: int | None) -> Convention:
    """The convention with the eps_mode that holds for this dim."""
    if dim is None and convention.whole_eps_mode != "same":
        return replace(convention, eps_mode=convention.whole_eps_mode)
    return convention


ORACLE = Oracle(definition, formula)
