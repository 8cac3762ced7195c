"""RMS, layer, group and L2 norm."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, cycle
from math import prod

from weightcheck.oracles.formats import Array
from weightcheck.oracles.ops import normalization
from weightcheck.oracles.primitives.moments import SHIFTED
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks import statistics
from weightcheck.properties.checks.basic import refuses
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.generation.further import PLAIN
from weightcheck.properties.generation.patterns import MAX_LENGTH, fill_rows
from weightcheck.properties.generation.recipes import Draft, Recipe
from weightcheck.properties.generation.sweep import VIEWS
from weightcheck.properties.generation.values import ANY_SCALE, CENTRED_OR_LEVEL, FACTORS, SHIFTS
from weightcheck.properties.operation import Property
from weightcheck.properties.spec.arguments import COUNT, FINITE, Dim, Option, Result, Tensor
from weightcheck.properties.spec.geometry import ALONG_DIM

EPS = Option([1e-5, 1e-6, 1e-3, 1e-12], FINITE, span=(1e-12, 1e-3), invalid=[-1e-5])
ROWS = Tensor("*rows column")
# samples, groups, channels in each, and the image. Real layers have 32 groups, or one channel each.
IMAGES = ((2, 3, 2, (4,)), (3, 4, 1, (3, 5)), (2, 32, 4, (8, 8)), (2, 1, 6, (2, 3, 2)))
IMAGES_OF_LAYERS = ((1, 32, 10, (16, 16)), (2, 64, 1, (14, 14)), (5, 8, 16, ()), (3, 6, 3, (1, 1)))


def _weights(draft: Draft, name: str) -> Array:
    """Some are zero, as in a new residual branch."""
    weights = FACTORS.fill(draft, name)
    weights[:, 4::13] = 0
    return weights


def _residuals(draft: Draft, name: str) -> Array:
    filling = replace(draft.filling, scales=draft.filling.added_scales or draft.filling.scales)
    return fill_rows(draft.rng, filling, draft.shape(name), draft.setting.format)


WEIGHT = Tensor(
    "column", replace(FACTORS, fill=_weights), dtype="parameter", optional=True, checked=True
)
BIAS = replace(WEIGHT, values=SHIFTS)


class RmsNorm(TensorOperation):
    name = "rms_norm"
    meaning = "x/√(mean x² + eps)·weight along the last axis"
    oracle = normalization.RMS_NORM
    arguments = {"x": ROWS, "weight": WEIGHT, "eps": EPS}
    slices = "rows"
    keys: tuple[str, ...] = ("weight_offset", "eps_position", "overwrites")

    def own_properties(self) -> Iterator[Property]:
        yield statistics.long_slices(self)


class AddRmsNorm(RmsNorm):
    name = "add_rms_norm"
    meaning = "y, sum: the RMS norm of x + residual, and that sum"
    oracle = normalization.ADD_RMS_NORM
    arguments = {
        "x": ROWS,
        "residual": Tensor(ROWS.shape, replace(ANY_SCALE, fill=_residuals), dtype="parameter"),
        "weight": WEIGHT,
        "eps": EPS,
    }
    results = {"y": Result(), "sum": Result("the sum")}
    returns = ("y", "sum")


class LayerNorm(TensorOperation):
    name = "layer_norm"
    meaning = "(x − mean)/√(var + eps)·weight + bias along the last axis"
    oracle = normalization.LAYER_NORM
    arguments = {
        "x": Tensor(ROWS.shape, CENTRED_OR_LEVEL),
        "weight": WEIGHT,
        "bias": BIAS,
        "eps": EPS,
    }
    slices = "rows"
    keys = (*RmsNorm.keys, "variance")

    def own_properties(self) -> Iterator[Property]:
        yield statistics.long_slices(self)
        yield statistics.cancellation(self)


class GroupNorm(LayerNorm):
    name = "group_norm"
    meaning = "each sample's groups of channels are standardized; each channel is scaled, shifted"
    arguments = {
        "x": Tensor("n (groups c) *s", CENTRED_OR_LEVEL, ranks=(2, 3, 4, 5)),
        "groups": Option([1], COUNT, span=(1, MAX_LENGTH), derived=True),
        "weight": replace(WEIGHT, shape="(groups c)"),
        "bias": replace(BIAS, shape="(groups c)"),
        "eps": EPS,
    }
    slices = "n groups"
    axis_words = {"groups": "{} groups"}

    def recipes(self, setting: Setting) -> Iterator[Recipe]:
        images = IMAGES + IMAGES_OF_LAYERS * setting.profile.full_sweep
        views = cycle(VIEWS)
        for turn, (n, groups, c, s) in enumerate(images):
            recipe = Recipe({"n": (n,), "groups": (groups,), "c": (c,), "s": s}, turn=turn)
            for filling in (PLAIN, SHIFTED):
                yield recipe.but(filling=filling, layouts=next(views), seed=turn)
        for recipe in super().recipes(setting):
            if recipe.turn % 2:  # instance norm, with one channel in each group
                image = (prod(recipe.sizes["c"] + recipe.sizes["s"][:1]), *recipe.sizes["s"][1:])
                recipe = recipe.but(sizes={**recipe.sizes, "c": (1,), "s": image})
            yield recipe

    def own_properties(self) -> Iterator[Property]:
        def cases(setting: Setting) -> Iterator[Case]:
            case = self.example(setting, [[3, 4, 1, 5, 12]])
            yield case.with_parameters(groups=next(n for n in count(2) if case.first.shape[1] % n))

        yield from super().own_properties()
        yield refuses(
            "invalid_groups", "a count of groups that does not divide the channels", cases
        )


class L2Normalize(TensorOperation):
    name = "l2_normalize"
    meaning = "x/max(‖x‖₂, eps), with the norm along dim"
    oracle = normalization.L2_NORMALIZE
    arguments = {
        "x": Tensor(ALONG_DIM),
        "dim": Dim(),
        "eps": replace(EPS, choices=[1e-12, 1e-6, 1e-3, 0.1], span=(1e-12, 0.1)),
    }
    slices = "before after"
    keys = ("eps_mode", "overwrites")
