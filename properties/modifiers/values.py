"""The declarations of clip_values, mask_values and the decays."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import Any

import numpy as np
from numpy.random import Generator

from weightcheck.impls.interface import Mode
from weightcheck.oracles import elementwise
from weightcheck.oracles.formats import Array
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.conduct import refuses
from weightcheck.properties.modifiers.elementwise import Elementwise, second_rows
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Property
from weightcheck.properties.slices.measurements import open_behaviour
from weightcheck.properties.slices.recipes import HIGHEST, Recipe, factors
from weightcheck.properties.trial import Bench

# Times the recipe's scale. Their number is coprime to the sweep's fillings and views.
BOUNDS = (
    *((-0.6, 0.6), (-0.3, 1.1), (0, inf), (0.55, 0.9), (-0.9, -0.55), (0, 0.7), (-0.7, 0)),
    *((0.7, 0.7), (-inf, 0.3), (-1, 1), (0, inf)),
)
FACTORS = (0.1, 1.0, 0.01, 0.0, 0.9, 1e-4, 0.5, 0.003, 1e-8)


class ClipValues(Elementwise):
    name = "clip_values"
    signature = "f(x, low, high)"
    meaning = "each element is clamped to [low, high]"
    inputs = ("x",)
    oracle = elementwise.CLIP
    usual = {"low": -1.0, "high": 1.0}

    def fill(
        self, rng: Generator, recipe: Recipe, rows: Array, setting: Setting, turn: int
    ) -> tuple[list[Array], dict[str, float]]:
        scale = 2.0 ** ((recipe.limit or 0) + 1)
        low, high = (significant(bound * scale, 2) for bound in BOUNDS[turn % len(BOUNDS)])
        if recipe.near:  # on each bound, and a few ulps to either side
            steps = rng.integers(-3, 4, rows.shape) * 2 * setting.format.roundoff
            near = rng.choice([low, high], rows.shape) * (1 + steps)
            rows = np.where(np.abs(near) <= 2.0**HIGHEST, near, rows)
        return [rows], {"low": low, "high": high}

    def check(self, **parameters: float) -> None:
        low, high = parameters["low"], parameters["high"]
        if not (low <= high and low < inf and high > -inf):
            raise ValueError(f"[{low}, {high}] holds no number")

    def refusals(self) -> Iterable[Property]:
        def swapped(setting: Setting) -> list[Case]:
            return [self.by_hand(setting, [[3, 4]], low=1.0, high=-1.0)]

        return [refuses("invalid_bounds", "a low above high", swapped)]

    def open_questions(self, setting: Setting) -> Iterable[tuple[str, Case, Mode]]:
        question = "the gradient on a bound: x=[[-1, 1]], low=-1, high=1, cotangent=[[1, 0.5]]"
        return [(question, self.by_hand(setting, [[-1, 1]]), "reverse")]

    def measure(self, bench: Bench) -> dict[str, Any]:
        return {"open": list(open_behaviour(self, bench))}


class MaskValues(Elementwise):
    name = "mask_values"
    signature = "f(x, mask)"
    meaning = "x·mask"
    inputs = ("x", "mask")
    nested = ("mask",)  # so that assert_accurate takes a boolean one
    oracle = elementwise.MASK

    def fill(
        self, rng: Generator, recipe: Recipe, rows: Array, setting: Setting, turn: int
    ) -> tuple[list[Array], dict[str, float]]:
        """Mostly zeros and ones, but a mask may hold any factor."""
        kept = rng.random(rows.shape) < (0.5, 0.9, 0.7, 0.1, 0.5, 1, 0)[recipe.seed % 7]
        return [rows, kept * (factors(rng, rows.shape) if recipe.seed % 3 == 2 else 1.0)], {}

    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        x, mask = arguments
        if isinstance(mask, np.ndarray):
            mask = np.broadcast_to(mask.astype(x.dtype) if mask.dtype == bool else mask, x.shape)
        return super().parse([x, mask], setting)


class Decay(Elementwise):
    signature = "f(param, grad, factor)"
    inputs = ("grad", "param")
    glue = "weightcheck.impls.glue.modifiers:param_first"
    usual = {"factor": 0.1}

    def fill(
        self, rng: Generator, recipe: Recipe, rows: Array, setting: Setting, turn: int
    ) -> tuple[list[Array], dict[str, float]]:
        grad = second_rows(rng, recipe, rows, setting)
        grad[rng.random(rows.shape) < 0.25] = 0  # or a small decay would be lost in its rounding
        held = [f for f in FACTORS if not 0 < f < setting.format.smallest_normal]
        param = np.where(rows == 0, rng.choice([0.0, -0.0], rows.shape), rows)  # a mask leaves both
        return [grad, param], {"factor": held[turn % len(held)]}

    def in_range(self, case: Case, setting: Setting) -> bool:
        return 0 <= case.parameters["factor"] <= 1 and super().in_range(case, setting)

    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        param, grad, factor = arguments
        return super().parse([grad, param, factor], setting)


class L1Decay(Decay):
    name = "l1_decay"
    meaning = "grad + factor·sign(param), with sign(0) = 0"
    oracle = elementwise.L1_DECAY


class L2Decay(Decay):
    name = "l2_decay"
    meaning = "grad + factor·param"
    oracle = elementwise.L2_DECAY
