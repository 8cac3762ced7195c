"""Correct batch norms and units in torch, with autograd's backward pass and with their own."""

import torch
from marks import correct
from torch.nn import functional

NORM, UNIT = correct("batch_norm", framework="torch"), correct("resnet_unit", framework="torch")
AXES = (0, 2, 3)


def widened(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def column(vector):
    return vector[:, None, None]


def closed_form(g, unit, gain, training):
    if training:
        g = g - g.mean(AXES, True) - unit * (g * unit).mean(AXES, True)
    return g * gain


def by_hand(backward):
    """Normalization with this gradient for x."""

    class Normalize(torch.autograd.Function):
        @staticmethod
        def forward(context, x, scale, bias, mean, invstd, training):
            unit = (x - column(mean)) * column(invstd)
            context.save_for_backward(unit, column(scale * invstd))
            context.training = training
            return unit * column(scale) + column(bias)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(context, g):
            unit, gain = context.saved_tensors
            dx = backward(g, unit, gain, context.training)
            return dx, (g * unit).sum(AXES), g.sum(AXES), None, None, None

    return lambda x, scale, bias, mean, invstd, training: Normalize.apply(
        x, scale, bias, mean.detach(), invstd.detach(), training
    )


def _folded(x, scale, bias, mean, invstd, training):
    gain = scale * invstd
    return x * column(gain) + column(bias - mean * gain)


def _natively(x, scale, bias, mean, var, *, momentum, eps, training):
    """Dense copies, since torch's own backward pass is wrong on some views."""
    x, scale = _dense(x), _dense(scale)
    mean, var = mean.clone(), var.clone()
    y = functional.batch_norm(x, mean, var, scale, bias, training, 1 - momentum, eps)
    if y.requires_grad:
        y.register_hook(lambda g: g if g is None else _dense(g))  # None is an undefined gradient
    return y, (mean, var)


def _dense(x):
    return x.clone(memory_format=torch.contiguous_format)


def normalizer(affine=_folded, moments=lambda x: torch.var_mean(x, AXES, correction=0)):
    def normalize(x, scale, bias, mean, var, *, momentum, eps, training):
        wide = widened(x)  # once, or each share of the gradient would have to fit in float16
        spread, centre = moments(wide) if training else (var, mean)
        if training:
            n = x[:, 0].numel()
            mean = torch.lerp(centre.detach(), mean, momentum)
            var = torch.lerp(spread.detach() * (n / (n - 1)), var, momentum)
        y = affine(wide, scale, bias, centre, torch.rsqrt(spread + eps), training)
        return y.to(x.dtype), (mean, var)

    return normalize


def _first(x, layout):
    return x.permute(0, 3, 1, 2) if layout == "NHWC" else x


def _back(y, layout):
    return y.permute(0, 2, 3, 1) if layout == "NHWC" else y


def norm_of(normalize):
    def function(x, *vectors, layout, **keywords):
        y, statistics = normalize(_first(x, layout), *vectors, **keywords)
        return _back(y, layout), statistics

    return function


def unit_of(normalize, finish=lambda y, r: torch.relu(y + r), convolve=functional.conv2d):
    def function(x, main, z, shortcut, *, stride, stride_z, layout, **keywords):
        def branch(image, arrays, step):
            image, filter = _first(image, layout), _first(arrays[0], layout)
            sums = convolve(widened(image), widened(filter), None, step, (filter.shape[2] - 1) // 2)
            return normalize(sums.to(x.dtype), *arrays[1:], **keywords)

        y, statistics = branch(x, main, stride)
        r, others = torch.zeros_like(y) if z is None else _first(z, layout), None
        if shortcut:
            r, others = branch(z, shortcut, stride_z)
        return _back(finish(y, r), layout), statistics, others

    return function


folded = NORM(norm_of(normalizer()))
own_backward = NORM(norm_of(normalizer(by_hand(closed_form))))
native = NORM(norm_of(_natively))
folded_unit = UNIT(unit_of(normalizer()))
own_backward_unit = UNIT(unit_of(normalizer(by_hand(closed_form))))
native_unit = UNIT(unit_of(_natively))
