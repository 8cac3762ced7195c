"""Group norm's cases, for a layer that has one group for each channel."""

from collections.abc import Mapping
from typing import Any

from weightcheck.properties.case import Case, Setting
from weightcheck.properties.generation.recipes import Recipe
from weightcheck.properties.ops.normalization import GroupNorm
from weightcheck.properties.spec.geometry import Sizes


class InstanceNorm(GroupNorm):
    def build(self, recipe: Recipe, setting: Setting) -> Case | None:
        return super().build(recipe.but(sizes=_in_the_image(recipe.sizes)), setting)

    def by_hand(self, setting: Setting, sizes: Sizes, arguments: Mapping[str, Any]) -> Case:
        return super().by_hand(setting, _in_the_image(sizes), arguments)


def _in_the_image(sizes: Sizes) -> Sizes:
    """A group's channels join the image's first axis, so that its slices stay as they are."""
    (channels,), (first, *rest) = sizes["c"], sizes["s"] or (1,)
    return {**sizes, "c": (1,), "s": (channels * first, *rest)}
