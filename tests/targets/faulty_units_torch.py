"""Batch norms and units in torch whose results are right, and whose gradients are not."""

from functools import partial

import torch
from correct_units_torch import AXES, by_hand, closed_form, norm_of, normalizer, unit_of
from marks import faulty
from torch.nn import functional

norm = partial(faulty, "batch_norm", "gradient", framework="torch")
unit = partial(faulty, "resnet_unit", "gradient", framework="torch")


def _with_backward(backward):
    return norm_of(normalizer(by_hand(backward)))


def _frozen_variance(x):
    var, mean = torch.var_mean(x, AXES, correction=0)
    return var.detach(), mean


def _over_one_less(g, unit, gain, training):
    n = g[:, 0].numel()
    if training:
        g = g - g.mean(AXES, True) - unit * (g * unit).sum(AXES, True) / (n - 1)
    return g * gain


def _with_gradient_of(value, other):
    return value.detach() + (other - other.detach())


def _narrow_backward(image, filter, *options):
    other = functional.conv2d(image, filter.bfloat16().to(filter.dtype), *options)
    return _with_gradient_of(functional.conv2d(image, filter, *options), other)


def _flipped_backward(image, filter, *options):
    other = functional.conv2d(image, filter.flip(2, 3), *options)
    return _with_gradient_of(functional.conv2d(image, filter, *options), other)


frozen_variance = norm()(norm_of(normalizer(moments=_frozen_variance)))
frozen_variance_in_bfloat16 = norm(dtype="bfloat16")(norm_of(normalizer(moments=_frozen_variance)))
unbiased_backward = norm(dtype="float16")(_with_backward(_over_one_less))
trains_backward = norm(cause="training=False")(
    _with_backward(lambda g, unit, gain, _: closed_form(g, unit, gain, True))
)
half_backward = norm()(_with_backward(lambda g, *rest: closed_form(g, *rest).half().float()))
mask_before_the_sum = unit(cause="a z")(
    unit_of(normalizer(), lambda y, r: _with_gradient_of(torch.relu(y + r), (y + r) * (y > 0)))
)
unmasked_residual = unit(dtype="bfloat16", cause="a z")(
    unit_of(normalizer(), lambda y, r: torch.relu(y + r.detach()) + (r - r.detach()))
)
narrow_backward = unit()(unit_of(normalizer(), convolve=_narrow_backward))
flipped_backward = unit(elements=8)(unit_of(normalizer(), convolve=_flipped_backward))
