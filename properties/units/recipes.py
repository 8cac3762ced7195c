"""Makes a case in the working range from a form and a filling."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.random import Generator

from weightcheck.impls.interface import Layout
from weightcheck.oracles.convolution import Convolution, Shape
from weightcheck.oracles.formats import Array, Format
from weightcheck.oracles.resnet_unit import Evaluation
from weightcheck.oracles.unit import INPUTS, SOURCE, is_wide
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.slices import recipes as slices
from weightcheck.properties.slices.recipes import HIGHEST, LOWEST, factors, unit_peak
from weightcheck.properties.units.arguments import (
    MAX_RATIO,
    channels_in_range,
    format_of,
    highest_ratio,
    in_layout,
    in_range,
    unit_of,
)
from weightcheck.properties.units.forms import Filling, Form

Pattern = Callable[[Generator, Shape], Array]

ATTEMPTS = 8  # to draw values whose convolution lies in the working range
MARGIN = 0.98  # keeps a value inside the range once it is rounded


def _ramp(rng: Generator, shape: Shape) -> Array:
    """Each image and each block has a mean of its own."""
    return np.linspace(-1, 1, shape[1]) + rng.uniform(-0.1, 0.1, shape)


PATTERNS: dict[str, Pattern] = {
    **{k: pattern for k, pattern in slices.PATTERNS.items() if k not in ("constant", "zero")},
    "ramp": _ramp,
}
# "centre" has one weight, so that the output keeps an input channel's |mean|/std.
# "head" and "tail" have one tap so large that a sum in the data's format absorbs all the others.
FILTERS = ("random", "positive", "sparse", "holes", "centre", "head", "tail")


def build(form: Form, filling: Filling, setting: Setting) -> Case | None:
    """None if these shapes leave no case in the working range."""
    if min(form.output) < 1 or prod(form.output[:3]) < 2:
        return None
    rng = np.random.default_rng(filling.seed)
    for attempt in range(ATTEMPTS):
        if attempt == ATTEMPTS // 2:  # a sparse image and a sparse filter may never meet
            filling = replace(filling, patterns=("random",), filters=("random",), ratios=(0,))
        case = assemble(_inputs(rng, form, filling, setting.format), form.parameters, setting)
        if in_range(unit_of(case, setting)):
            case = _with_derivatives(rng, case, filling, setting)
            return _with_views(in_layout(case, form.layout), filling, setting)
    return None


def assemble(arrays: Mapping[str, Array], parameters: Mapping[str, Any], setting: Setting) -> Case:
    names = [name for name in INPUTS if name in arrays]
    names += [name for name in arrays if name not in names]
    rounded = {name: format_of(name, setting.format).round(arrays[name]) for name in names}
    return Case({name: x.copy() for name, x in rounded.items()}, parameters)


def _inputs(rng: Generator, form: Form, filling: Filling, format: Format) -> dict[str, Array]:
    count, n = form.channels, prod(form.output[:3])
    peaks = 2.0 ** np.resize(filling.scales, (count, 1)) * rng.uniform(0.7, 1.4, (count, 1))
    if not form.main:
        rows = _channels(rng, filling, (count, n), peaks.clip(2.0**LOWEST, 2.0**HIGHEST), format)
        return {"x": rows.T.reshape(form.output), **_vectors(rng, rows, "", form)}

    arrays = {}
    scale = filling.scales[0] // 2 if filling.image_scale is None else filling.image_scale
    for end, convolution in form.convolutions.items():
        shape = (convolution.image[3], prod(convolution.image[:3]))
        image = _channels(rng, filling, shape, np.array(2.0**scale), format)
        filter = _filter(rng, filling, convolution, image, peaks, format)
        arrays[SOURCE[end]] = image.T.reshape(convolution.image)
        arrays[f"filter{end}"] = filter.reshape(convolution.filter)
        arrays |= _vectors(rng, convolution.to_output(image, filter), end, form)
    if form.adds and not form.shortcut:  # mostly as large as what it joins, so that both matter
        sizes = np.maximum(np.abs(arrays["scale"]), 2.0**-4)
        if filling.z_scales:
            sizes = 2.0 ** np.resize(filling.z_scales, count).clip(LOWEST + 1)
        arrays["z"] = PATTERNS["holes"](rng, form.output) * sizes
    return arrays


def _cyclic(names: tuple[str, ...], shape: Shape, fill: Callable[[str, slice], Array]) -> Array:
    rows = np.empty(shape)
    for start, name in enumerate(names[: shape[0]]):
        part = slice(start, None, len(names))
        rows[part] = fill(name, part)
    return rows


def _channels(rng: Generator, filling: Filling, shape: Shape, peak: Array, format: Format) -> Array:
    blank = np.broadcast_to(0, shape)
    rows = _cyclic(filling.patterns, shape, lambda name, p: PATTERNS[name](rng, blank[p].shape))
    mean, std = rows.mean(1, keepdims=True), rows.std(1, keepdims=True)
    wanted = np.resize(filling.ratios, mean.shape)
    limit = MARGIN * min(highest_ratio(shape[1]), 1 / format.roundoff) * std
    rows += np.where(wanted == 0, mean, wanted * std).clip(-limit, limit) - mean
    rows = format.round(unit_peak(rows) * peak).astype(float)
    # Few values, or few bits, can leave a channel constant.
    spoiled = ~channels_in_range(rows)
    rows[spoiled] = format.round(unit_peak(_ramp(rng, shape)) * peak)[spoiled]
    return rows


def _filter(
    rng: Generator, filling: Filling, conv: Convolution, image: Array, peaks: Array, format: Format
) -> Array:
    count, k, _, depth = conv.filter
    blank = np.zeros((count, k * k * depth))

    def fill(name: str, part: slice) -> Array:
        if name in PATTERNS:
            return PATTERNS[name](rng, blank[part].shape)
        weights = np.zeros((len(blank[part]), k * k, depth))
        if name == "centre":
            weights[:, (k - 1) // 2 * (k + 1)] = PATTERNS["single"](rng, (len(weights), depth))
        else:
            weights += 0.49 * format.roundoff
            weights[:, 0 if name == "head" else -1] = 1
        return weights.reshape(len(weights), -1)

    rows = unit_peak(_cyclic(filling.filters, blank.shape, fill))
    reached = np.abs(conv.to_output(image, rows)).max(1, keepdims=True)
    wanted = peaks.clip(2.0**LOWEST / MARGIN, 2.0**HIGHEST * MARGIN)
    sizes = wanted / np.where(reached > 0, reached, 1)
    return format.round(rows * sizes.clip(2.0**LOWEST, 2.0**HIGHEST)).astype(float)


def _vectors(rng: Generator, rows: Array, end: str, form: Form) -> dict[str, Array]:
    """Each is of a size at which it matters beside the batch, without hiding it."""
    count, mean, var = len(rows), rows.mean(1), rows.var(1)
    scale, kind = factors(rng, (count,)), rng.integers(0, 16, count)
    bias = scale * rng.uniform(-1, 1, count) * np.sqrt(var / (var + form.eps))
    bias = np.select([kind < 2, kind == 2], [factors(rng, (count,)), 0], bias)
    scale[(kind == 0) & (np.arange(count) > 0)] = 0
    mean = mean + np.sqrt(var) * rng.uniform(-1, 1, count)
    var = np.maximum(var * 2 ** rng.uniform(-2, 2, count), (mean / MAX_RATIO / MARGIN) ** 2)
    fresh = (kind == 3) | (kind == 4)  # as in a new layer
    mean[fresh], var[fresh], scale[kind == 3], bias[kind == 3] = 0, 1, 1, 0
    unset = (kind == 5) & (form.training | (rows.var(1) + mean**2 < form.eps))
    mean[unset], var[unset] = 0, 0
    return {f"scale{end}": scale, f"bias{end}": bias, f"mean{end}": mean, f"var{end}": var}


def _with_derivatives(rng: Generator, case: Case, filling: Filling, setting: Setting) -> Case:
    if not setting.uses("reverse"):
        return case
    unit = unit_of(case, setting)
    rows = unit.channels()
    cotangent = _cyclic(
        filling.cotangents, rows.shape, lambda name, p: slices.COTANGENTS[name](rng, rows[p])
    )
    if unit.has_relu:  # where either side is right, a gradient would loosen every sum it enters
        cotangent[Evaluation(unit).stages["mask"].error > 0] = 0
    arrays = {"cotangent": unit.restore("y", cotangent + 0)}  # without −0
    if setting.uses("forward") or setting.uses("second"):
        arrays |= {f"d{name}": factors(rng, unit.arrays[name].shape) for name in unit.learned}
    return assemble({**case.arrays, **arrays}, case.parameters, setting)


def _with_views(case: Case, filling: Filling, setting: Setting) -> Case:
    images, others, cotangent = filling.layouts
    layouts = {name: images if name in SOURCE.values() else others for name in INPUTS}
    if cotangent == "expanded" and "cotangent" in case.arrays:  # what a sum or a pooling sends
        values = case.arrays["cotangent"]
        for axis in ((0,), (1, 2), (2, 3), (0, 1, 2, 3))[filling.seed % 4]:
            values = values.take([-1] * values.shape[axis], axis)
        case = case.with_arrays(cotangent=values)

    def possible(name: str, layout: Layout) -> Layout:
        if layout == "flipped" and not setting.framework.flips:
            return "padded"
        return "strided" if is_wide(name) and layout in ("transposed", "permuted") else layout

    views = {k: v for k, v in (layouts | {"cotangent": cotangent}).items() if v != "contiguous"}
    return replace(case, layouts={k: possible(k, v) for k, v in views.items() if k in case.arrays})
