"""RMS, layer, group and L2 norm. Group norm is layer norm, with a group for a slice."""

from dataclasses import replace

import numpy as np
from mpmath import fsum, nan

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.ops import weight_norm
from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.primitives.elementary import Node, blurred, exactly, length, scalar
from weightcheck.oracles.primitives.moments import (
    FEW,
    MEAN_SQUARE,
    SCALED,
    VARIANCE,
    WEIGHTED,
    deviations,
    exact_invstd,
    exact_moments,
    invstd,
    mean_of,
)
from weightcheck.oracles.primitives.norms import RESCALED


def _gain(weight: Array | None, convention: Convention) -> Array | int:
    return 1 if weight is None else weight + convention.weight_offset


def _weighted(y: Node, weight: Node | None, inverse: Node, convention: Convention) -> Node:
    if weight is not None and convention.weight_offset:
        weight = exactly(1) + blurred(weight, 2)  # it may also be y + y·weight
    return y if weight is None else WEIGHTED(y, weight, inverse)


def rms_definition(x: Array, weight: Array | None, eps: float, convention: Convention) -> Array:
    inverse = exact_invstd(scalar(fsum(x**2) / len(x)), eps, convention)
    return np.asarray(x * inverse * _gain(weight, convention))


def rms_formula(x: Node, weight: Node | None, eps: float, convention: Convention) -> Node:
    x = RESCALED(x)
    inverse = invstd(MEAN_SQUARE(x), eps, convention)
    return _weighted(x * inverse, weight, inverse, convention)


def add_definition(
    x: Array, residual: Array, weight: Array | None, eps: float, convention: Convention
) -> dict[str, Array]:
    return {"y": rms_definition(x + residual, weight, eps, convention), "sum": x + residual}


def add_formula(
    x: Node, residual: Node, weight: Node | None, eps: float, convention: Convention
) -> dict[str, Node]:
    total = x + residual
    return {"y": rms_formula(total, weight, eps, convention), "sum": total}


def layer_definition(
    x: Array, weight: Array | None, bias: Array | None, eps: float, convention: Convention
) -> Array:
    (mean, var), n = exact_moments(x), len(x)
    if convention.variance == "unbiased":
        var = var * n / (n - 1 or nan)
    y = (x - mean) * exact_invstd(var, eps, convention) * _gain(weight, convention)
    return np.asarray(y if bias is None else y + bias)


def layer_formula(
    x: Node, weight: Node | None, bias: Node | None, eps: float, convention: Convention
) -> Node:
    x = RESCALED(x)
    mean = mean_of(x)
    centred = RESCALED(deviations(x, mean))  # code may scale before it centres, or after
    var = VARIANCE(centred, x, mean)
    if convention.variance == "unbiased":
        var = var * (length(x) / (length(x) - exactly(1)))
    inverse = invstd(var, eps, convention)
    y = _weighted(SCALED(centred, inverse, x, mean), weight, inverse, convention)
    return y if bias is None else y + blurred(bias, FEW)


def l2_definition(x: Array, eps: float, convention: Convention) -> Array:
    return weight_norm.definition(x, scalar(1), replace(convention, eps=eps))


def l2_formula(x: Node, eps: float, convention: Convention) -> Node:
    return weight_norm.formula(x, exactly(1), replace(convention, eps=eps))


RMS_NORM = Oracle(rms_formula, rms_definition)
ADD_RMS_NORM = Oracle(add_formula, add_definition)
LAYER_NORM = Oracle(layer_formula, layer_definition)
L2_NORMALIZE = Oracle(l2_formula, l2_definition)
