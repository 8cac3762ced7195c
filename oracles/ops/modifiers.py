"""Clipping, masking and weight decay. Each element is a slice of its own."""

from math import inf

import numpy as np
from mpmath import mpf, sign

from weightcheck.oracles.formats import Array
from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.primitives.elementary import (
    ABOVE,
    SIGN,
    WHERE,
    Node,
    constant,
    scalar,
    untouched,
)


def exact_clip(x: Array, low: float, high: float) -> Array:
    return scalar(min(max(x[0], mpf(low)), mpf(high)))


def clip(x: Node, low: float, high: float) -> Node:
    y = x = untouched(x)
    if low > -inf:
        y = WHERE(ABOVE(x, constant(low)), y, constant(low))
    if high < inf:
        y = WHERE(ABOVE(constant(high), x), y, constant(high))
    return y


def exact_mask(x: Array, mask: Array) -> Array:
    return scalar(x[0] * mask[0])


def exact_l1_decay(grad: Array, param: Array, factor: float) -> Array:
    return scalar(grad[0] + factor * sign(param[0]))


def exact_l2_decay(grad: Array, param: Array, factor: float) -> Array:
    return np.asarray(grad + factor * param)


CLIP = Oracle(clip, exact_clip)
MASK = Oracle(lambda x, mask: x * mask, exact_mask)
L1_DECAY = Oracle(lambda grad, param, factor: grad + factor * SIGN(param), exact_l1_decay)
L2_DECAY = Oracle(lambda grad, param, factor: grad + factor * param, exact_l2_decay)
