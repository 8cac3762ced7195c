"""The 2-norm constraint on a layer's weights, and the clipping of a list by its global norm."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np

from weightcheck.oracles.deferred import STORED, end_to_end
from weightcheck.oracles.formats import FLOAT32, FLOAT64, Array, Format
from weightcheck.oracles.ops import renorm
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks import ranges
from weightcheck.properties.generation.patterns import LOWEST
from weightcheck.properties.generation.recipes import Draft, Recipe
from weightcheck.properties.operation import Property
from weightcheck.properties.ops.renorm import LIMIT, NormLimit
from weightcheck.properties.spec.arguments import POSITIVE, Given, Option, Tensor
from weightcheck.properties.spec.formula import like
from weightcheck.properties.spec.geometry import Sizes

FEW_ROWS, MANY_ROWS = 4, range(200, 400)  # fused kernels take a long list in several launches
LONG = 64  # elements, from which a sum's budget is only tight if all of it has one pattern
RUNGS = 12  # magnitudes that are tried on either side of 1
WIDENED = ("first", "second")  # from this part on, every other one has a wider dtype


class ConstrainL2Norm(NormLimit):
    name = "constrain_l2_norm"
    meaning = "renorm with p=2 and dim=0; a vector, such as a bias, is unchanged"
    oracle = renorm.CONSTRAIN
    arguments = {"x": Tensor("row *rest"), "limit": replace(LIMIT, rule=POSITIVE)}
    slices = "row"
    sets_norm = "limit"
    keys = ("eps", "eps_mode")
    formerly = {"maxnorm": "limit"}

    def limit(self, case: Case) -> float:
        return super().limit(case) if case.first.ndim > 1 else inf


class ClipGlobalNorm(NormLimit):
    """A case holds the list as one tensor, which a wrapper cuts along its first axis: into its
    rows, or into parts of unequal shape."""

    name = "clip_global_norm"
    meaning = "one norm over a list of arrays is limited to maxnorm"
    oracle = renorm.CLIP
    arguments = {
        "arrays": Tensor("row *rest", ranks=(2, 3, 4, 5)),
        "maxnorm": replace(LIMIT, forms={0.0: "zero_limit"}),
        "p": Option([2.0, 1.0, inf], POSITIVE, if_named=True),
        "split": Option(["rows", "unequal"], derived=True, hidden=True),
        "widened": Option([None], hidden=True, forms=dict.fromkeys(WIDENED, "mixed_dtypes")),
    }
    slices, stripes, lists = "", "row", ("row",)
    keys = ("eps", "eps_mode")
    has_range_map = False  # that compares the slices of one call, and here there is only one

    def callee(self, case: Case, setting: Setting) -> str:
        return f"on_parts(function, KIT, split, {case.parameters['widened']!r}, {setting.in_place})"

    def can_pass(self, sizes: Sizes, given: Given, setting: Setting) -> bool:
        widest = FLOAT64 if setting.framework.has_float64 else FLOAT32
        can_widen = setting.format.precision < widest.precision and sizes["row"][0] > 1
        return (can_widen or not given["widened"]) and super().can_pass(sizes, given, setting)

    def recipes(self, setting: Setting) -> Iterator[Recipe]:
        """Arrays of different kinds blur each other's sum, so each kind also comes alone."""
        for recipe in super().recipes(setting):
            if not recipe.sizes["rest"]:  # its rows would have rank 0
                recipe = recipe.but(sizes={"row": (1,), "rest": recipe.sizes["row"]})
            patterns, scales = recipe.filling.patterns, recipe.filling.scales
            is_long = prod(map(prod, recipe.sizes.values())) > LONG
            yield recipe
            if len(scales) > 1 and not is_long:  # and one large array hides all the others
                yield recipe.but(scales=tuple(max(scale - 7, LOWEST) for scale in scales))
            if is_long and 1 < len(patterns) <= FEW_ROWS:
                for pattern, scale in dict(zip(patterns, scales, strict=False)).items():
                    if pattern in ("exact", "sparse"):
                        yield recipe.but(patterns=(pattern,), scales=(scale,))

    def fill(self, draft: Draft) -> None:
        super().fill(draft)
        count, *rest = draft.geometry.shape("arrays")
        many = count in MANY_ROWS and not draft.setting.framework.compiles
        draft.given["split"] = (
            "rows" if many or (count <= FEW_ROWS and len(rest) % 2) else "unequal"
        )

    def received(self, arguments: dict[str, Any], setting: Setting) -> dict[str, Any]:
        arrays = arguments["arrays"]
        if not isinstance(arrays, list) or not all(isinstance(x, STORED) for x in arrays):
            raise TypeError("arrays must be a list of arrays")
        forms = tuple((x.shape, x.dtype) for x in arrays)
        return arguments | {"arrays": _joined(arrays), "shapes": forms}

    def formats(self, name: str, data: Format) -> tuple[Format, ...]:
        """A caller's mixed list is joined in float64."""
        return (data, FLOAT64) if name == "arrays" else (data,)

    def collected(self, result: Any, case: Case) -> Any:
        forms = case.parameters["shapes"]
        if not isinstance(result, list) or len(result) != len(forms):
            raise TypeError(f"the result is not a list of {len(forms)} arrays")
        for number, (part, (shape, dtype)) in enumerate(zip(result, forms, strict=True)):
            like(part, shape, [dtype.name], f"result {number}")
        return _joined(result)

    def own_properties(self) -> Iterator[Property]:
        yield from super().own_properties()
        yield ranges.summation(self)
        for size in ranges.BEYOND:
            yield ranges.beyond(size, partial(self._ladder, upward=size == "large"))

    def _ladder(self, setting: Setting, upward: bool) -> Iterator[Case]:
        format = setting.format
        end = format.max_exponent if upward else format.min_exponent + 3
        maxnorm = 1.0 if upward else 8 * format.smallest_normal
        for exponent in np.linspace(0, end, RUNGS).astype(int):
            yield self.scaled_to(setting, np.ldexp([ranges.RUNG, -ranges.RUNG], exponent), maxnorm)


def _joined(arrays: list[Array]) -> Any:
    """In a dtype that holds them all."""
    dtypes = {x.dtype for x in arrays}
    dtype = dtypes.pop() if len(dtypes) == 1 else np.dtype(np.float64)
    return end_to_end(arrays, dtype)
