"""Batch norm. Each slice is a channel, and an absent scale or bias is 1 or 0."""

from fractions import Fraction

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.primitives.elementary import Node, to_mpf, untouched
from weightcheck.oracles.primitives.moments import (
    affine,
    bessel,
    exact_invstd,
    exact_moments,
    invstd,
    moments,
    running,
)


def old_weight(momentum: float, convention: Convention) -> Fraction:
    return Fraction(momentum) if convention.momentum_weights == "old" else 1 - Fraction(momentum)


def definition(
    x: Array,
    scale: Array | None,
    bias: Array | None,
    mean: Array,
    var: Array,
    momentum: float,
    eps: float,
    training: bool,
    convention: Convention,
) -> dict[str, Array]:
    new_mean, new_var = mean, var
    if training:
        old = to_mpf(old_weight(momentum, convention))
        factor = to_mpf(bessel(len(x))) if convention.running_variance == "unbiased" else 1
        mean, var = exact_moments(x)
        new_mean = new_mean * old + mean * (1 - old)
        new_var = new_var * old + var * factor * (1 - old)
    inverse = exact_invstd(var, eps, convention)
    y = (x - mean) * inverse * (1 if scale is None else scale) + (0 if bias is None else bias)
    saved = {"saved_mean": mean, "saved_invstd": inverse}
    return {"y": y, "new_mean": new_mean, "new_var": new_var, **saved}


def formula(
    x: Node,
    scale: Node | None,
    bias: Node | None,
    mean: Node,
    var: Node,
    momentum: float,
    eps: float,
    training: bool,
    convention: Convention,
) -> dict[str, Node]:
    results = {"new_mean": untouched(mean), "new_var": untouched(var)}
    if training:
        weight, unbiased = (
            old_weight(momentum, convention),
            convention.running_variance == "unbiased",
        )
        old_mean, old_var, (mean, var) = mean, var, moments(x)
        results["new_mean"] = running(old_mean, mean, x, weight)
        results["new_var"] = running(old_var, var, x, weight, unbiased)
    inverse = invstd(var, eps, convention)
    if training:
        results |= {"saved_mean": mean, "saved_invstd": inverse}
    return {"y": affine(x, mean, inverse if scale is None else scale * inverse, bias), **results}


ORACLE = Oracle(formula, definition)
