"""Spectral norm."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from weightcheck.oracles.formats import Array
from weightcheck.oracles.ops import spectral_norm
from weightcheck.properties.checks.accuracy import are_right, results
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.generation.recipes import Draft
from weightcheck.properties.generation.values import ANY_SCALE
from weightcheck.properties.operation import Property
from weightcheck.properties.ops.normalization import EPS
from weightcheck.properties.spec.arguments import Given, Option, Result, Rule, Tensor
from weightcheck.properties.spec.geometry import Sizes

STEPS = Rule("a whole number from 0 up", lambda value: type(value) is int and value >= 0)
VECTORS = replace(ANY_SCALE, in_range=lambda rows: 2**-10 <= np.abs(rows).max() <= 1, usual=1.0)


def _unit(x: Array) -> Array:
    return np.asarray(x / np.linalg.norm(x)) if x.any() else _unit(np.ones_like(x))


class SpectralNorm(TensorOperation):
    name = "spectral_norm"
    meaning = "y, (new_u, new_v): w/uᵀWv after so many steps of power iteration, and the vectors"
    oracle = spectral_norm.ORACLE
    arguments = {
        "w": Tensor("row *rest", ranks=(2, 3, 4, 5)),
        "u": Tensor("left", VECTORS, dtype="parameter", learned=False, checked=True),
        "v": Tensor("right", VECTORS, dtype="parameter", learned=False),
        "steps": Option([1, 0, 2, 1], STEPS),
        "eps": replace(EPS, choices=[1e-12, 1e-6, 1e-12, 1e-3]),
    }
    slices, stripes, derived = "", "row", ("left", "right")
    results = {
        "y": Result(),
        "new_u": Result("the new u", "left", "statistic"),
        "new_v": Result("the new v", "right", "statistic", optional=True),  # some keep u alone
    }
    returns = ("y", ("new_u", "new_v"))
    keys = ("eps_mode", "first_vector", "overwrites")

    def fit(self, sizes: Sizes, given: Given) -> Sizes:
        if not sizes["rest"]:
            raise ValueError("w must have rank 2 or more, not 1")
        return {**sizes, "left": sizes["row"], "right": (prod(sizes["rest"]),)}

    def fill(self, draft: Draft) -> None:
        """Vectors as in a new layer, or as in training, where they have met the matrix before."""
        w = ANY_SCALE.fill(draft, "w")
        matrix = np.resize(w, (draft.geometry.count, draft.geometry.length))
        u, v = (draft.rng.uniform(-1, 1, length) for length in matrix.shape)
        if draft.recipe.seed % 4:  # then no sum cancels by chance, and budgets stay small
            v = matrix[np.abs(matrix).sum(1).argmax()] * (1 + v / 2)
            u = matrix @ v * (1 + u / 2)
        draft.rows = {"w": w, "u": _unit(u)[None], "v": _unit(v)[None]}

    def own_properties(self) -> Iterator[Property]:
        yield Property(
            "vectors",
            "the new u and v are within budget",
            lambda trial: are_right(trial, results(trial, "statistic")),
            follows=("accuracy",),
            conventional=True,
            decisive=True,
        )
