"""Clipping, masking and weight decay, which treat each element alone."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from weightcheck.impls.interface import Mode
from weightcheck.oracles.deferred import STORED, spread
from weightcheck.oracles.ops import modifiers
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks import ranges
from weightcheck.properties.checks.basic import refuses
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.generation.patterns import HIGHEST, factors, fill_rows
from weightcheck.properties.generation.recipes import Draft
from weightcheck.properties.generation.values import ANY_SCALE
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Property
from weightcheck.properties.spec.arguments import Given, Option, Tensor
from weightcheck.properties.spec.geometry import ALONG_DIM, Sizes

# Times the recipe's scale. Their number is coprime to the sweep's fillings and views.
BOUNDS = (
    *((-0.6, 0.6), (-0.3, 1.1), (0, inf), (0.55, 0.9), (-0.9, -0.55), (0, 0.7), (-0.7, 0)),
    *((0.7, 0.7), (-inf, 0.3), (-1, 1), (0, inf)),
)
# Beyond the sweep: each side open, negative, zero or positive.
LOWS, HIGHS = (-inf, -0.6, 0, 0.55), (-0.3, 0, 0.9, inf)
ALL_BOUNDS = [(low, high) for low in LOWS for high in HIGHS if low <= high]
DECAYS = (0.1, 1.0, 0.01, 0.0, 0.9, 1e-4, 0.5, 0.003, 1e-8)

DATA = Tensor(ALONG_DIM)
OTHER = Tensor(ALONG_DIM, replace(ANY_SCALE, usual=0.5))


class Elementwise(TensorOperation):
    slices, stripes = "before dim after", "dim"
    has_range_map = False

    def own_properties(self) -> Iterator[Property]:
        meaning = "accuracy holds from the dtype's smallest normal number to its largest"
        yield replace(ranges.beyond("large", self._ladder), name="extreme_values", meaning=meaning)

    def _ladder(self, setting: Setting) -> Iterator[Case]:
        exponents = np.arange(setting.format.min_exponent, setting.format.max_exponent + 1)
        rows, others = np.ldexp(ranges.RUNG, exponents[:, None]), list(self.tensors)[1:]
        yield self.example(
            setting, rows, **dict.fromkeys(others, np.resize([0.5, -1, 0, 1], rows.shape))
        )
        yield from (self.example(setting, rows, **{name: rows}) for name in others)


def _choice(draft: Draft, count: int) -> int:
    """Where parameters are compiled in, the fillings of one shape share them."""
    recipe = draft.recipe
    shared = sum(draft.geometry.shape("cotangent")) + (recipe.dim or 0) + (recipe.limit or 0)
    return (shared if draft.setting.framework.compiles else recipe.seed) % count


class ClipValues(Elementwise):
    name = "clip_values"
    meaning = "each element is clamped to [low, high]"
    oracle = modifiers.CLIP
    arguments = {
        "x": DATA,
        "low": Option([-1.0], span=(-inf, inf), derived=True, is_bound=True),
        "high": Option([1.0], span=(-inf, inf), derived=True, is_bound=True),
    }

    def fit(self, sizes: Sizes, given: Given) -> Sizes:
        if not (given["low"] <= given["high"] and given["low"] < inf and given["high"] > -inf):
            raise ValueError(f"[{given['low']}, {given['high']}] holds no number")
        return sizes

    def fill(self, draft: Draft) -> None:
        super().fill(draft)
        scale, rng, x = 2.0 ** ((draft.recipe.limit or 0) + 1), draft.rng, draft.rows["x"]
        bounds, turn = BOUNDS[_choice(draft, len(BOUNDS))], draft.recipe.turn
        bounds = ALL_BOUNDS[turn % len(ALL_BOUNDS)] if turn else bounds
        low, high = (significant(bound * scale, 2) for bound in bounds)
        draft.given |= {"low": low, "high": high}
        if draft.recipe.near:  # on each bound, and a few ulps to either side
            steps = rng.integers(-3, 4, x.shape) * 2 * draft.setting.format.roundoff
            near = rng.choice([low, high], x.shape) * (1 + steps)
            draft.rows["x"] = np.where(np.abs(near) <= 2.0**HIGHEST, near, x)

    def own_properties(self) -> Iterator[Property]:
        def swapped(setting: Setting) -> list[Case]:
            return [self.example(setting, [[3, 4]]).with_parameters(low=1.0, high=-1.0)]

        yield from super().own_properties()
        yield refuses("invalid_bounds", "a low above high", swapped)

    def open_questions(self, setting: Setting) -> Iterator[tuple[str, Case, Mode]]:
        question = "the gradient on a bound: x=[[-1, 1]], low=-1, high=1, cotangent=[[1, 0.5]]"
        yield question, self.example(setting, [[-1, 1]]), "reverse"


class MaskValues(Elementwise):
    name = "mask_values"
    meaning = "x·mask"
    oracle = modifiers.MASK
    arguments = {"x": DATA, "mask": OTHER}

    def fill(self, draft: Draft) -> None:
        """Mostly zeros and ones, but a mask may hold any factor."""
        rng, seed, x = draft.rng, draft.recipe.seed, ANY_SCALE.fill(draft, "x")
        kept = rng.random(x.shape) < (0.5, 0.9, 0.7, 0.1, 0.5, 1, 0)[seed % 7]
        draft.rows = {"x": x, "mask": kept * (factors(rng, x.shape) if seed % 3 == 2 else 1.0)}

    def received(self, arguments: dict[str, Any], setting: Setting) -> dict[str, Any]:
        x, mask = arguments["x"], arguments["mask"]
        if isinstance(mask, STORED):
            mask = spread(mask, x.shape, x.dtype if mask.dtype == bool else mask.dtype)
        return {"x": x, "mask": mask}


class Decay(Elementwise):
    call_form = "f(param, grad, factor)"
    arguments = {
        "grad": DATA,
        "param": replace(OTHER, dtype="parameter"),
        "factor": Option([0.1], span=(0, 1), derived=True),
    }

    def fill(self, draft: Draft) -> None:
        rng, filling, format = draft.rng, draft.filling, draft.setting.format
        param = ANY_SCALE.fill(draft, "param")
        # Each pattern and scale of the gradient meets others than its own.
        turned = replace(
            filling, patterns=filling.patterns[::-1], scales=np.roll(filling.scales, 1).tolist()
        )
        grad = fill_rows(rng, turned, param.shape, format)
        grad[rng.random(grad.shape) < 0.25] = 0  # or a small decay would be lost in its rounding
        zeros = rng.choice([0.0, -0.0], param.shape)  # a mask leaves both
        draft.rows = {"grad": grad, "param": np.where(param == 0, zeros, param)}
        held = [factor for factor in DECAYS if not 0 < factor < format.smallest_normal]
        draft.given["factor"] = held[_choice(draft, len(held))]


class L1Decay(Decay):
    name = "l1_decay"
    meaning = "grad + factor·sign(param), with sign(0) = 0"
    oracle = modifiers.L1_DECAY


class L2Decay(Decay):
    name = "l2_decay"
    meaning = "grad + factor·param"
    oracle = modifiers.L2_DECAY
