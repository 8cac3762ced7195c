"""The arguments of batch norm and the unit: their layouts, their validity and their range."""

from dataclasses import replace
from math import inf, prod
from typing import Any

import numpy as np

from weightcheck.oracles.formats import Array, Format
from weightcheck.oracles.unit import SOURCE, VECTORS, Unit, is_wide
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.slices.recipes import (
    FACTOR,
    HIGHEST,
    LOWEST,
    MAX_COUNT,
    MAX_LENGTH,
    MAX_SIZE,
)

MAX_RATIO, MAX_DRIFT = 2**10, 2**17  # of a channel's |mean|/std, and of n times that
MAX_K, MAX_STRIDE = 7, 3
EPS_RANGE = (1e-5, 1e-3)

# Images and filters change layout by the same permutation.
FROM_NHWC = {"NHWC": (0, 1, 2, 3), "NCHW": (0, 3, 1, 2)}
TO_NHWC = {"NHWC": (0, 1, 2, 3), "NCHW": (0, 2, 3, 1)}

USUAL: dict[str, Any] = {"momentum": 0.9, "eps": 1e-5, "layout": "NHWC", "training": True}
STRIDES = {"stride": 1, "stride_z": 1}
# A case has these only where they differ, and only for a target that names them.
OPTIONAL: dict[str, Any] = {"padding": None, "dilation": 1, "groups": 1, "act": "relu"}


def format_of(name: str, format: Format) -> Format:
    """Of an input, a result, or the tangent of an input."""
    return format.accumulator if is_wide(name.removeprefix("d")) else format


def permuted(array: Array, axes: tuple[int, ...]) -> Array:
    return array.transpose(axes) if array.ndim == len(axes) else array


def in_layout(case: Case, layout: str) -> Case:
    if layout == (old := case.parameters["layout"]):
        return case
    axes = tuple(TO_NHWC[old][axis] for axis in FROM_NHWC[layout])
    # A copy, since an axis of size 1 would keep its old stride, from which torch guesses a format.
    arrays = {name: permuted(x, axes).copy() for name, x in case.arrays.items()}
    return replace(case, arrays=arrays).with_parameters(layout=layout)


def unit_of(case: Case, setting: Setting) -> Unit:
    parameters = dict(case.parameters)
    axes = TO_NHWC[parameters.pop("layout")]
    arrays = {name: permuted(array, axes) for name, array in case.arrays.items()}
    return Unit(
        setting.format, arrays, **parameters, convention=setting.convention, on_gpu=setting.on_gpu
    )


def validate(case: Case, setting: Setting) -> Unit:
    """Raises ValueError, with the cause, unless these are arguments of the operation."""
    _validate_parameters(case)
    unit = unit_of(case, setting)
    for name in unit.inputs:
        array, dtype = unit.arrays[name], format_of(name, setting.format).dtype
        if array.ndim != (rank := 1 if is_wide(name) else 4):
            raise ValueError(f"{name} must have rank {rank}, not {array.ndim}")
        if array.dtype != dtype:
            raise ValueError(f"{name} must be {dtype.name}, not {array.dtype.name}")

    def passed(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(shape[axis] for axis in FROM_NHWC[case.parameters["layout"]])

    for end, convolution in unit.convolutions.items():
        (count, k, width, depth), channels = convolution.filter, convolution.image[3]
        if k != width or depth * unit.groups != channels or count % unit.groups or not count * k:
            raise ValueError(
                f"a filter of shape {passed(convolution.filter)} is not square, or does not fit "
                f"the {channels} channels of {SOURCE[end]} with groups={unit.groups}"
            )
        if min(convolution.output[1:]) < 1:
            raise ValueError(f"{SOURCE[end]} is too small for its filter")
    if "z" in unit.arrays:
        shape = unit.convolutions["_z"].output if "_z" in unit.branches else unit.arrays["z"].shape
        if shape != unit.shape:
            raise ValueError(f"the residual has shape {passed(shape)}, not {passed(unit.shape)}")
    for name in filter(is_wide, unit.inputs):
        if unit.arrays[name].shape != unit.shape[3:]:
            raise ValueError(f"{name} has shape {unit.arrays[name].shape}, not {unit.shape[3:]}")
    if unit.training and prod(unit.shape[:3]) < 2:
        raise ValueError("training needs at least two values in each channel")
    return unit


def _validate_parameters(case: Case) -> None:
    given = STRIDES | OPTIONAL | dict(case.parameters)
    for name, choices in (
        ("layout", tuple(TO_NHWC)),
        ("training", (True, False)),
        ("act", ("relu", None)),
    ):
        if given[name] not in choices:
            raise ValueError(f"{name} must be one of {choices}, not {given[name]!r}")
    for name, least in (*STRIDES.items(), ("dilation", 1), ("groups", 1), ("padding", 0)):
        value = given[name]
        if not (isinstance(value, int) and value >= least) and (name, value) != ("padding", None):
            raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")
    if not 0 <= given["momentum"] <= 1:
        raise ValueError(f"momentum must be from 0 to 1, not {given['momentum']}")
    if not 0 <= given["eps"] < inf:
        raise ValueError(f"eps must be finite and not negative, not {given['eps']}")


def can_be_passed(case: Case, setting: Setting) -> bool:
    """Whether the target names the case's keywords. Its one padding must suit both filters."""
    paddings = {(x.shape[2] - 1) // 2 for k, x in case.arrays.items() if k.startswith("filter")}
    return OPTIONAL.keys() & case.parameters <= setting.keywords and (
        len(paddings) < 2 or "padding" not in setting.keywords
    )


def highest_ratio(n: int) -> float:
    return min(MAX_RATIO, MAX_DRIFT / n)


def channels_in_range(rows: Array) -> Array:
    peak, std = np.abs(rows).max(1), rows.std(1)
    centred = np.abs(rows.mean(1)) <= highest_ratio(rows.shape[1]) * std
    return np.asarray(centred & (std > 0) & (peak >= 2.0**LOWEST) & (peak <= 2.0**HIGHEST))


def in_range(unit: Unit) -> bool:
    """Of a valid unit."""
    n, count = prod(unit.shape[:3]), unit.shape[3]
    sizes = {name: np.abs(array.astype(float)) for name, array in unit.arrays.items()}
    factors = [sizes[k] for k in ("scale", "scale_z", "cotangent") if k in sizes]
    tensors = [sizes[name].max() for name in unit.inputs if not is_wide(name)]
    return (
        2 <= n <= MAX_LENGTH
        and count <= MAX_COUNT
        and max(n * count, *(size.size for size in sizes.values())) <= MAX_SIZE
        and EPS_RANGE[0] <= unit.eps <= EPS_RANGE[1]
        and all(c.filter[1] <= MAX_K and c.stride <= MAX_STRIDE for c in unit.convolutions.values())
        and all(peak == 0 or 2.0**LOWEST <= peak <= 2.0**HIGHEST for peak in tensors)
        and all(((x == 0) | (x >= 2.0**-FACTOR) & (x <= 2.0**FACTOR)).all() for x in factors)
        and all(_branch_in_range(unit, end) for end in unit.branches)
    )


def _branch_in_range(unit: Unit, end: str) -> bool:
    _, bias, mean, var = (unit.arrays[name + end].astype(float) for name in VECTORS)
    return bool(
        (np.abs(bias) <= 2.0**FACTOR).all()
        and (var >= 0).all()
        and (unit.training or (mean**2 <= MAX_RATIO**2 * (var + unit.eps)).all())
        and channels_in_range(unit.channels(end)).all()
    )
