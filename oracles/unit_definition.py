"""The ResNet unit and batch norm in mpmath. Each output channel can be worked out alone."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import prod

import numpy as np
from mpmath import fsum, mpf

from weightcheck.oracles import batch_norm as bn
from weightcheck.oracles.exact import Point, Quantity, to_mpmath
from weightcheck.oracles.formats import Array
from weightcheck.oracles.unit import SOURCE, VECTORS, Unit, stem


def definition(unit: Unit, given: Mapping[str, Array]) -> dict[str, Array]:
    """Each result by name, from NHWC arrays of mpmath numbers. A "mask" may be among these."""
    convention, results = unit.convention, {}
    y = 0 if "_z" in unit.branches else given.get("z", 0)
    for end in unit.branches:
        x = given[SOURCE[end]]
        scale, bias, mean, var = (given[name + end] for name in VECTORS)
        if unit.convolutions:
            x = results[f"conv{end}"] = unit.convolutions[end].definition(x, given[f"filter{end}"])
        results |= {f"mean{end}": mean, f"var{end}": var}
        if unit.training:
            old = _to_mpf(bn.old_weight(unit.momentum, convention))
            factor = _to_mpf(bn.correction(prod(x.shape[:3]), convention))
            mean, var = np.array(list(map(bn.exact_moments, bn.rows(x))), object).T
            results[f"mean{end}"] = results[f"mean{end}"] * old + mean * (1 - old)
            results[f"var{end}"] = results[f"var{end}"] * old + var * factor * (1 - old)
        invstd = np.array([bn.exact_invstd(v, unit.eps, convention) for v in var], object)
        results |= {f"saved_mean{end}": mean, f"saved_invstd{end}": invstd}
        y = (x - mean) * invstd * scale + bias + y
    mask = np.where(np.greater(y, 0) | (not unit.has_relu), mpf(1), mpf(0))
    mask = given.get("mask", mask)
    return results | {"y": y * mask, "mask": mask}


def exact_result(unit: Unit, name: str, flat: int, signs: Sequence[int] = (1,)) -> mpf:
    """One element of a result, after a step on each of these multiples of the images."""
    place, channel = divmod(flat, unit.shape[3])
    given = _given(alone := unit.channel(channel))
    for sign in signs:
        images = {source: sign * given[source] for source in SOURCE.values() if source in given}
        results = definition(alone, given | images)
        given |= {statistic: results[statistic] for statistic in unit.statistics}
    return results[name].flat[place]


def exact_derivative(unit: Unit, what: Quantity, name: str, flat: int) -> mpf:
    """One element of the derivative for an input, or under the name "y" for the cotangent."""
    if name in unit.images:  # a pixel reaches every output channel of its group
        pixel, channel = divmod(flat, unit.arrays[name].shape[3])
        depth, count = unit.arrays[name].shape[3] // unit.groups, unit.shape[3] // unit.groups
        group, index = channel // depth, pixel * depth + channel % depth
        reached = range(group * count, (group + 1) * count)
        return fsum(_derivative(unit.channel(c), what, name, index) for c in reached)
    if stem(name) == "filter":
        channel, index = divmod(flat, unit.arrays[name][0].size)
    else:
        index, channel = divmod(flat, unit.shape[3])
    return _derivative(unit.channel(channel), what, name, index)


def _derivative(unit: Unit, what: Quantity, name: str, index: int) -> mpf:
    fixed = _given(unit)
    if unit.has_relu:  # at its kink either side is right, and a step across it is neither
        fixed["mask"] = definition(unit, fixed)["mask"]

    def y(*learned: Array) -> list[mpf]:
        moved = {k: x.reshape(fixed[k].shape) for k, x in zip(unit.learned, learned, strict=True)}
        return list(definition(unit, fixed | moved)["y"].flat)

    inputs = [unit.arrays[k] for k in unit.learned]
    tangents = [unit.arrays[f"d{k}"] for k in unit.learned if what != "reverse"]
    point = Point(y, inputs, unit.arrays["cotangent"], tangents)
    return point.element(what, [*unit.learned, "y"].index(name), index)


def _given(unit: Unit) -> dict[str, Array]:
    return {k: to_mpmath(unit.arrays[k]).reshape(unit.arrays[k].shape) for k in unit.inputs}


def _to_mpf(number: Fraction) -> mpf:
    return mpf(number.numerator) / number.denominator
