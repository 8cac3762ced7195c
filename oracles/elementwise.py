"""Clipping, masking and weight decay. Each element is a slice of its own."""

from collections.abc import Sequence
from math import inf

import numpy as np
from mpmath import mpf, sign

from weightcheck.oracles.bounded import Bounded
from weightcheck.oracles.formats import Array
from weightcheck.oracles.norms import SMOOTH, straddles
from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.traced import Traced

One = Sequence[mpf]


def exact_clip(x: One, *, low: float, high: float) -> list[mpf]:
    return [min(max(x[0], mpf(low)), mpf(high))]


def clip(x: Traced, *, low: float, high: float) -> tuple[Traced, Array]:
    x = x.untouched()
    y, kink = x, np.zeros(x.value.shape, bool)
    for bound, inside in ((low, x.value > low), (high, x.value < high)):
        if abs(bound) < inf:
            unsure = straddles(x, edge := x.constant(bound))
            y, kink = y.where(inside, edge, unsure), kink | unsure
    return y, np.where(kink, 0, SMOOTH)


def exact_mask(x: One, mask: One) -> list[mpf]:
    return [x[0] * mask[0]]


def mask(x: Traced, mask: Traced) -> tuple[Traced, Array]:
    return x * mask, np.array(SMOOTH)


def exact_l1_decay(grad: One, param: One, *, factor: float) -> list[mpf]:
    return [grad[0] + factor * sign(param[0])]


def l1_decay(grad: Traced, param: Traced, *, factor: float) -> tuple[Traced, Array]:
    flushed = param.bounded.untouched().error > 0  # a subnormal may be read as zero
    signs = Traced(Bounded(np.sign(param.value), flushed * 1.0, param.bounded.arithmetic))
    smoothness = np.where(flushed | (param.value == 0), 0, SMOOTH)
    return grad + grad.constant(factor) * signs, smoothness


def exact_l2_decay(grad: One, param: One, *, factor: float) -> list[mpf]:
    return [grad[0] + factor * param[0]]


def l2_decay(grad: Traced, param: Traced, *, factor: float) -> tuple[Traced, Array]:
    return grad + grad.constant(factor) * param, np.array(SMOOTH)


CLIP = Oracle(exact_clip, clip)
MASK = Oracle(exact_mask, mask)
L1_DECAY = Oracle(exact_l1_decay, l1_decay)
L2_DECAY = Oracle(exact_l2_decay, l2_decay)
