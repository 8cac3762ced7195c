"""Folding batch norm into the convolution before it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from weightcheck.oracles.ops import folding
from weightcheck.properties.case import Setting
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.generation.patterns import HIGHEST, LOWEST, factors
from weightcheck.properties.generation.recipes import Draft, Recipe
from weightcheck.properties.generation.sweep import VIEWS
from weightcheck.properties.generation.values import ANY_SCALE
from weightcheck.properties.ops.batch_norm import EPS, VARIANCES, vectors
from weightcheck.properties.spec.arguments import COUNT, Option, Result, Tensor

CHANNELS = "(groups o)"
BOUNDED = replace(ANY_SCALE, in_range=lambda rows: np.abs(rows).max() <= 2.0**HIGHEST)
SQUARES = replace(VARIANCES, in_range=lambda rows: ((rows >= 0) & (rows <= 4.0**HIGHEST)).all())
VALUES = {"bias": BOUNDED, "mean": BOUNDED, "var": SQUARES}

# groups; inputs and outputs of each group; the kernel
GEOMETRIES = (
    *((1, 1, 2, (1, 1)), (4, 1, 1, (1, 1)), (1, 3, 3, (3, 3)), (2, 3, 2, (2, 3)), (2, 2, 2, (3,))),
    *((3, 1, 2, (1, 2, 3)), (1, 2, 5, (7, 7)), (1, 3, 2, ()), (1, 1, 1, (4, 4))),
    *((1, 65, 129, (3, 3)), (32, 4, 4, (3, 3)), (1, 2, 4096, (1, 1))),
)


class FoldBatchNorm(TensorOperation):
    name = "fold_batch_norm"
    call_form = "f(weight, conv_bias, scale, bias, mean, var, *, eps, groups, transposed)"
    meaning = "weight, bias of one convolution that computes BN(conv(x)) in inference"
    oracle = folding.ORACLE
    arguments = {
        "weight": Tensor(
            lambda given: "(groups i) o *k" if given["transposed"] else f"{CHANNELS} i *k",
            BOUNDED,
            ranks=(2, 3, 4, 5),
        ),
        "conv_bias": Tensor(CHANNELS, BOUNDED, extra=True),
        **{
            name: replace(vector, shape=CHANNELS, values=VALUES.get(name, vector.values))
            for name, vector in vectors(optional=True).items()
        },
        "eps": EPS,
        "groups": Option([1], COUNT, span=(1, 32)),
        "transposed": Option([False, True]),
    }
    extra_forms = [(), ("conv_bias",)]
    slices = "groups o"
    longest = {"k": 7, "groups": 32}
    results = {"y": Result("the folded weight"), "new_bias": Result("the folded bias", CHANNELS)}
    returns = ("y", "new_bias")
    keys = ("eps_position",)
    has_range_map, differentiable = False, False  # it is done once, after training

    def recipes(self, setting: Setting) -> Iterator[Recipe]:
        geometries = GEOMETRIES if setting.profile.full_sweep else GEOMETRIES[:4]
        for seed, (geometry, transposed, extra) in enumerate(
            product(geometries, (False, True), self.extra_forms)
        ):
            groups, inputs, outputs, kernel = geometry
            yield Recipe(
                {"groups": (groups,), "i": (inputs,), "o": (outputs,), "k": kernel},
                parameters={"transposed": transposed},
                turn=seed,
                extra=frozenset(extra),
                layouts=VIEWS[seed // 3 % len(VIEWS)],
                seed=seed,
            )

    def fill(self, draft: Draft) -> None:
        """Each channel has a deviation of its own, above or below √eps."""
        rng, shape, view = draft.rng, draft.shape("weight"), draft.geometry.view("weight")
        vector = (shape[0], 1)
        std = 2 ** rng.uniform(LOWEST, (-6, 2, HIGHEST - 1)[draft.recipe.seed % 3], vector)
        weight = rng.uniform(-1, 1, shape) * (rng.random(shape) < 0.9)
        draft.rows["weight"] = weight if draft.recipe.periodic else view.rows(weight)
        if draft.given["conv_bias"]:
            draft.rows["conv_bias"] = std * rng.uniform(-2, 2, vector)
        scale = factors(rng, vector) * (np.arange(shape[0]) % 7 != 6)[:, None]
        draft.rows |= {"scale": scale, "bias": scale * rng.uniform(-1, 1, vector)}
        draft.rows |= {"mean": std * rng.uniform(-2, 2, vector), "var": std**2}
