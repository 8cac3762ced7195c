"""Images and filters whose convolution lies in the working range."""

import numpy as np

from weightcheck.oracles.formats import Array
from weightcheck.oracles.ops.resnet_unit import SOURCE, convolution_of
from weightcheck.oracles.primitives.convolution import Convolution
from weightcheck.properties.generation.patterns import (
    HIGHEST,
    LOWEST,
    MARGIN,
    PATTERNS,
    centred_rows,
    in_turn,
    peaks,
    unit_peak,
)
from weightcheck.properties.generation.recipes import Draft
from weightcheck.properties.ops.batch_norm import vector_rows


def fill(draft: Draft) -> None:
    rng, filling, given, geometry = draft.rng, draft.filling, draft.given, draft.geometry
    wanted = peaks(rng, filling, geometry.count)
    scale = filling.scales[0] // 2 if filling.image_scale is None else filling.image_scale
    for end, source in SOURCE.items():
        if given[f"filter{end}"]:
            convolution = convolution_of(end, geometry.sizes, given)
            shape = (convolution.image[3], int(np.prod(convolution.image[:3])))
            image = centred_rows(rng, filling, shape, np.array(2.0**scale), draft.setting.format)
            filter = _filter(draft, convolution, image, wanted)
            sums = convolution.to_output(image, filter)
            draft.rows |= {source: image.reshape(convolution.groups, -1), f"filter{end}": filter}
            draft.rows |= vector_rows(rng, sums, given, end)
            draft.rows.setdefault("cotangent", sums)  # what a cotangent may be parallel to
    if (
        given["z"] and not given["filter_z"]
    ):  # mostly as large as what it joins, so that both matter
        sizes = np.maximum(np.abs(draft.rows["scale"]), 2.0**-4)
        if filling.added_scales:
            sizes = 2.0 ** np.resize(filling.added_scales, sizes.shape).clip(LOWEST + 1)
        draft.rows["z"] = PATTERNS["holes"](rng, (geometry.length, geometry.count)).T * sizes


def _filter(draft: Draft, convolution: Convolution, image: Array, wanted: Array) -> Array:
    (count, k, _, depth), rng, format = convolution.filter, draft.rng, draft.setting.format
    blank = np.zeros((count, k * k * depth))

    def of_kind(name: str, part: slice) -> Array:
        if name in PATTERNS:
            return PATTERNS[name](rng, blank[part].shape)
        weights = np.zeros((len(blank[part]), k * k, depth))
        if name == "centre":
            weights[:, (k - 1) // 2 * (k + 1)] = PATTERNS["single"](rng, (len(weights), depth))
        else:
            weights += 0.49 * format.roundoff
            weights[:, 0 if name == "head" else -1] = 1
        return weights.reshape(len(weights), -1)

    rows = unit_peak(in_turn(draft.filling.filters, blank.shape, of_kind))
    reached = np.abs(convolution.to_output(image, rows)).max(1, keepdims=True)
    sizes = wanted.clip(2.0**LOWEST / MARGIN, 2.0**HIGHEST * MARGIN) / np.where(
        reached > 0, reached, 1
    )
    return format.round(rows * sizes.clip(2.0**LOWEST, 2.0**HIGHEST)).astype(float)
