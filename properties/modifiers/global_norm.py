"""The declaration of clip_global_norm.

A case holds the list as one tensor, which glue cuts along its first axis: into its rows, or into
parts of unequal shape. So the views, shrinking and derivatives of renorm all carry over.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from weightcheck.impls.interface import Call, Mode
from weightcheck.oracles.formats import Array
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.modifiers.constrain import L2Limit
from weightcheck.properties.operation import Property, like
from weightcheck.properties.slices import measurements
from weightcheck.properties.slices.ranges import BEYOND, RUNG, still_accurate
from weightcheck.properties.slices.recipes import LOWEST, Recipe
from weightcheck.properties.trial import Bench

GLUE = "weightcheck.impls.glue.modifiers:on_parts"
FEW_ROWS, MANY_ROWS = 4, range(200, 400)  # fused kernels take a long list in several launches
LONG = 64  # elements, from which a sum's budget is only tight if all of it has one pattern
RUNGS = 12  # magnitudes that are tried on either side of 1


class ClipGlobalNorm(L2Limit):
    name = "clip_global_norm"
    signature = "f(arrays, maxnorm)"
    meaning = "one 2-norm over a list of arrays is limited to maxnorm"
    inputs = nested = ("arrays",)
    # These compare the slices of one call, and here there is only one.
    omits = ("invalid_dim", "independence", "large_values", "small_values", "extreme_gradients")
    limit, dim = "maxnorm", None

    @cached_property
    def properties(self) -> Sequence[Property]:
        *common, empty = super().properties
        ranges = (
            Property(
                f"{size}_values",
                BEYOND[size],
                still_accurate,
                "warning",
                cases=partial(self._ladder, upward=size == "large"),
                needs=("runs", "signature", "accuracy"),
            )
            for size in BEYOND
        )
        return [*common, *ranges, empty]

    def _ladder(self, setting: Setting, upward: bool) -> Iterator[Case]:
        format = setting.format
        end = format.max_exponent if upward else format.min_exponent + 3
        maxnorm = 1.0 if upward else 8 * format.smallest_normal
        for exponent in np.linspace(0, end, RUNGS).astype(int):
            yield self.scaled_to(setting, np.ldexp([RUNG, -RUNG], exponent), maxnorm)

    def build_all(self, recipes: Iterable[Recipe], setting: Setting) -> Iterator[Case]:
        return super().build_all((one for r in recipes for one in _sharpened(r)), setting)

    def build(self, recipe: Recipe, setting: Setting) -> Case:
        if len(recipe.shape) == 1:  # its rows would have rank 0
            recipe = replace(recipe, shape=(1, *recipe.shape), dim=0)
        case = super().build(recipe, setting)
        count = len(case.first)
        many = count in MANY_ROWS and not setting.framework.compiles
        rows = many or (count <= FEW_ROWS and case.first.ndim % 2 == 0)
        return case.with_parameters(dim=None, split="rows" if rows else "unequal")

    def complete(
        self, rng: Generator, recipe: Recipe, rows: Array, setting: Setting
    ) -> tuple[list[Array], dict[str, Any]]:
        (flat,), parameters = super().complete(rng, recipe, rows.reshape(1, -1), setting)
        return [flat.reshape(rows.shape)], parameters

    def scaled_to(self, setting: Setting, rows: ArrayLike, length: float, p: float = 2.0) -> Case:
        return super().scaled_to(setting, rows, length, p).with_parameters(dim=None, split="rows")

    def oracle_parameters(self, case: Case, setting: Setting) -> dict[str, Any]:
        count = len(case.parameters.get("shapes", case.first))
        parts = count if case.parameters["split"] == "rows" else count.bit_length()
        return super().oracle_parameters(case, setting) | {"parts": parts}

    def passed_parameters(self, case: Case, setting: Setting) -> dict[str, Any]:
        return {name: case.parameters[name] for name in ("maxnorm", "split")}

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        glue = GLUE + "_in_place" * setting.in_place
        return replace(super().call(case, setting, mode, views), glue=glue)

    def is_valid(self, case: Case, setting: Setting) -> bool:
        is_list = case.first.ndim > 1 and case.parameters["split"] in ("rows", "unequal")
        return is_list and super().is_valid(case, setting)

    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        arrays, maxnorm = arguments
        if not isinstance(arrays, list) or not all(isinstance(x, np.ndarray) for x in arrays):
            raise TypeError("arrays must be a list of arrays")
        if len({x.dtype for x in arrays}) > 1:
            raise ValueError("the arrays must have one dtype")
        layout = {"split": "rows", "shapes": [x.shape for x in arrays]}
        return Case({"arrays": _joined(arrays)}, self.parameters(maxnorm) | layout)

    def unpack(self, result: Any, case: Case) -> Mapping[str, Array]:
        shapes = case.parameters["shapes"]
        if not isinstance(result, list) or len(result) != len(shapes):
            raise TypeError(f"the result is not a list of {len(shapes)} arrays")
        models = (np.broadcast_to(np.zeros((), case.first.dtype), shape) for shape in shapes)
        names = (f"result {number}" for number in range(len(shapes)))
        return {"the result, flattened,": _joined(list(map(like, models, result, names)))}

    def measure(self, bench: Bench) -> dict[str, Any]:
        return {"open": list(measurements.open_behaviour(self, bench))}


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([x.ravel() for x in arrays])[None]


def _sharpened(recipe: Recipe) -> Iterator[Recipe]:
    """Arrays of different kinds blur each other's sum, so each kind also comes alone."""
    yield recipe
    if len(recipe.scales) > 1 and np.prod(recipe.shape) <= LONG:  # and one large array hides all
        yield replace(recipe, scales=tuple(max(scale - 7, LOWEST) for scale in recipe.scales))
    if np.prod(recipe.shape) > LONG and len(recipe.patterns) <= FEW_ROWS:
        for pattern, scale in dict(zip(recipe.patterns, recipe.scales, strict=False)).items():
            if pattern in ("exact", "sparse") and len(recipe.patterns) > 1:
                yield replace(recipe, patterns=(pattern,), scales=(scale,))
