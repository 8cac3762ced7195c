"""Batch norm and the unit in torch with hand-written backward passes, in replaceable steps."""

from types import SimpleNamespace

import torch
import torch.nn.functional as F

AXES = (0, 2, 3)


def wide(x):
    return x if x.dtype == torch.float64 else x.float()


def first(x, layout):
    return x.permute(0, 3, 1, 2) if layout == "NHWC" else x


def restored(x, layout):
    return x.permute(0, 2, 3, 1) if layout == "NHWC" else x


def column(v):
    return v[:, None, None]


def through_statistics(dy, xhat, n, training):
    if not training:
        return dy
    return dy - column(dy.sum(AXES) / n) - xhat * column((dy * xhat).sum(AXES) / n)


STEPS = {
    "incoming": lambda dy: dy,
    "xhat": lambda saved: saved.xhat,
    "rstd": lambda saved: saved.rstd,
    "through_statistics": through_statistics,
    "dbias": lambda dy: dy.sum(AXES),
    "gates": lambda y, r: (y + r > 0, y + r > 0),
    "dx": torch.nn.grad.conv2d_input,
    "dw": torch.nn.grad.conv2d_weight,
}


class Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale, bias, mean, var, eps, training, steps):
        rstd = torch.rsqrt(var + eps)
        xhat = (x - column(mean)) * column(rstd)
        y = xhat * column(scale) + column(bias)
        ctx.saved = SimpleNamespace(
            xhat=xhat, rstd=rstd, var=var, scale=scale, bias=bias, y=y.clone()
        )
        ctx.training, ctx.steps = training, steps
        return y

    @staticmethod
    def backward(ctx, dy):
        steps, saved = ctx.steps, ctx.saved
        dy, xhat = steps.incoming(dy), steps.xhat(saved)
        dx = steps.through_statistics(dy, xhat, dy.numel() // dy.shape[1], ctx.training)
        dx = dx * column(saved.scale * steps.rstd(saved))
        return dx, (dy * xhat).sum(AXES), steps.dbias(dy), *[None] * 5


class Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, stride, steps):
        ctx.save_for_backward(x, w)
        ctx.geometry, ctx.steps = (stride, (w.shape[2] - 1) // 2), steps
        return F.conv2d(x, w, None, *ctx.geometry)

    @staticmethod
    def backward(ctx, dy):
        (x, w), steps = ctx.saved_tensors, ctx.steps
        dx, dw = steps.dx(x.shape, w, dy, *ctx.geometry), steps.dw(x, w.shape, dy, *ctx.geometry)
        return dx, dw, None, None


class AddRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, y, r, steps):
        ctx.gates = steps.gates(y, r)
        return torch.relu(y + r)

    @staticmethod
    def backward(ctx, dy):
        return dy * ctx.gates[0], dy * ctx.gates[1], None


def normalize(steps, x, scale, bias, mean, var, momentum, eps, training):
    stats = mean, var
    if training:
        n = x.numel() // x.shape[1]
        mean = x.detach().sum(AXES) / n
        var = (x.detach() - column(mean)).square().sum(AXES) / n
        batch = mean, var * (n / (n - 1))
        stats = tuple(momentum * a + (1 - momentum) * b for a, b in zip(stats, batch, strict=True))
    return Normalize.apply(x, scale, bias, mean, var, eps, training, steps), stats


def batch_norm_of(**replaced):
    steps = SimpleNamespace(**STEPS | replaced)

    def batch_norm(x, scale, bias, mean, var, *, momentum, eps, layout, training):
        arrays = wide(first(x, layout)), scale, bias, mean, var
        y, stats = normalize(steps, *arrays, momentum, eps, training)
        return restored(y, layout).to(x.dtype), stats

    return batch_norm


def unit_of(**replaced):
    steps = SimpleNamespace(**STEPS | replaced)

    def unit(x, main, z, shortcut, *, stride, stride_z, momentum, eps, layout, training):
        def branch(x, arrays, stride):
            x, w = (wide(first(a, layout)).contiguous() for a in (x, arrays[0]))
            c = Convolve.apply(x, w, stride, steps)
            return normalize(steps, c, *arrays[1:], momentum, eps, training)

        y, stats = branch(x, main, stride)
        r, shortcut_stats = torch.zeros_like(y), None
        if shortcut is not None:
            r, shortcut_stats = branch(z, shortcut, stride_z)
        elif z is not None:
            r = wide(first(z, layout))
        return restored(AddRelu.apply(y, r, steps), layout).to(x.dtype), stats, shortcut_stats

    return unit


def in_batch_norm(step):
    return lambda function: batch_norm_of(**{step: function})


def in_unit(step):
    return lambda function: unit_of(**{step: function})
