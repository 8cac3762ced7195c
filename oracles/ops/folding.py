"""Folding batch norm into the convolution before it. Each slice is an output channel's weights."""

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.primitives.elementary import Node, exactly
from weightcheck.oracles.primitives.moments import affine, exact_invstd, invstd


def definition(
    weight: Array,
    conv_bias: Array | None,
    scale: Array | None,
    bias: Array | None,
    mean: Array,
    var: Array,
    eps: float,
    convention: Convention,
) -> dict[str, Array]:
    gain = exact_invstd(var, eps, convention) * (1 if scale is None else scale)
    shifted = -mean if conv_bias is None else conv_bias - mean
    return {"y": weight * gain, "new_bias": shifted * gain + (0 if bias is None else bias)}


def formula(
    weight: Node,
    conv_bias: Node | None,
    scale: Node | None,
    bias: Node | None,
    mean: Node,
    var: Node,
    eps: float,
    convention: Convention,
) -> dict[str, Node]:
    """The new bias is batch norm of the old one."""
    inverse = invstd(var, eps, convention)
    gain = inverse if scale is None else scale * inverse
    old = exactly(0) if conv_bias is None else conv_bias
    return {"y": weight * gain, "new_bias": affine(old, mean, gain, bias)}


ORACLE = Oracle(formula, definition)
