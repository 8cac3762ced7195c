"""Correct code that was written without sight of the checks, to take every liberty allowed."""

import blind_torch as pt
import numpy as np
import torch
from blind_units import batch_norm_of, in_batch_norm, in_unit, moments, taps, total, unit_of, wide
from marks import correct
from ml_dtypes import finfo

NO_FLOAT16 = ("bfloat16", "float32", "float64")  # where an intermediate would leave its range


def in_order(rows):
    return np.cumsum(rows, axis=0)[-1]


def sequential_moments(rows):
    share = rows.dtype.type(1 / len(rows))
    mean = in_order(rows) * share
    return mean, in_order((rows - mean)[::-1] ** 2) * share


def folded(rows, mean, rstd, scale, bias):
    gain = scale * rstd
    return rows * gain + (bias - mean * gain)


def merged_moments(rows):
    """Chan's update, over a tree whose leaves are single values."""
    n, mean, m2 = np.ones((len(rows), 1), rows.dtype), rows, np.zeros_like(rows)
    while len(n) > 1:
        a, b, rest = slice(0, len(n) - 1, 2), slice(1, None, 2), slice(len(n) // 2 * 2, None)
        both, delta = n[a] + n[b], mean[b] - mean[a]
        m2 = np.concatenate([m2[a] + m2[b] + delta**2 * (n[a] * n[b] / both), m2[rest]])
        mean = np.concatenate([mean[a] + delta * (n[b] / both), mean[rest]])
        n = np.concatenate([both, n[rest]])
    return mean[0], m2[0] / len(rows)


sequential_and_folded = correct("batch_norm")(
    batch_norm_of(moments=sequential_moments, affine=folded)
)
merged_pairwise = correct("batch_norm")(batch_norm_of(moments=merged_moments))


@correct("batch_norm")
@in_batch_norm("moments")
def terms_divided_before_the_sum(rows):
    mean = in_order(rows / len(rows))
    return mean, in_order((rows - mean) ** 2 / len(rows))


@correct("batch_norm")
@in_batch_norm("moments")
def scaled_by_the_maximum(rows):
    top = np.abs(rows).max(0)
    top = np.where(top > 0, top, 1)
    mean, var = moments(rows / top)
    return mean * top, var * top * top


@correct("batch_norm", ("float16", "bfloat16", "float32"))
@in_batch_norm("moments")
def one_pass_in_float64(rows):
    rows = rows.astype(np.float64)
    mean = total(rows) / len(rows)
    return mean, np.maximum(total(rows**2) / len(rows) - mean**2, 0)


@correct("batch_norm")
@in_batch_norm("blend")
def weight_of_the_batch_from_a_rounded_momentum(old, new, momentum):
    momentum = old.dtype.type(momentum)
    return momentum * old + (1 - momentum) * new


@correct("batch_norm")
@in_batch_norm("blend")
def statistics_interpolated(old, new, momentum):
    return old + (1 - momentum) * (new - old)


@correct("batch_norm", NO_FLOAT16)
def every_step_stored(x, *arrays, **options):
    def stored(a):
        return wide(a.astype(x.dtype))

    def affine(rows, mean, rstd, scale, bias):
        return stored(stored(stored(rows - stored(mean)) * stored(rstd)) * scale) + bias

    return batch_norm_of(affine=affine)(x, *arrays, **options)


@correct("batch_norm", NO_FLOAT16)
def folded_map_stored(x, *arrays, **options):
    def affine(rows, mean, rstd, scale, bias):
        gain = scale * rstd
        return rows.astype(x.dtype) * gain.astype(x.dtype) + (bias - mean * gain).astype(x.dtype)

    return batch_norm_of(affine=affine)(x, *arrays, **options)


backward_by_hand = correct("batch_norm", framework="torch")(pt.batch_norm_of())


@correct("batch_norm", framework="torch")
def folded_under_autograd(x, scale, bias, mean, var, *, momentum, eps, layout, training):
    rows, stats = pt.wide(pt.first(x, layout)), (mean, var)
    if training:
        var, mean = torch.var_mean(rows, pt.AXES, correction=0)
        n = rows.numel() // len(scale)
        batch = mean.detach(), var.detach() * n / max(n - 1, 1)
        stats = tuple(torch.lerp(new, old, momentum) for old, new in zip(stats, batch, strict=True))
    gain = scale * (var + eps) ** -0.5
    y = torch.addcmul(pt.column(bias - mean * gain), rows, pt.column(gain))
    return pt.restored(y, layout).to(x.dtype), stats


@correct("resnet_unit")
@in_unit("convolve")
def one_matrix_product(x, w, stride):
    patches = np.concatenate([tap for _, _, tap in taps(x, w.shape[1], stride)], axis=3)
    return np.tensordot(patches, w.reshape(len(w), -1), (3, 1))


unit_sequential_and_folded = correct("resnet_unit")(
    unit_of(moments=sequential_moments, affine=folded)
)
unit_merged_pairwise = correct("resnet_unit")(unit_of(moments=merged_moments))


@correct("resnet_unit")
@in_unit("stored")
def each_stage_stored(y, dtype):
    return wide(y.astype(dtype))


@correct("resnet_unit")
def inference_folded_into_the_filter(x, main, z, shortcut, *, eps, training, **options):
    def fold(w, scale, bias, mean, var):
        gain = scale / np.sqrt(var + eps)
        one = np.ones_like(var)
        return wide(w) * gain[:, None, None, None], one, bias - mean * gain, 0 * one, one

    if training:
        return unit_of()(x, main, z, shortcut, eps=eps, training=True, **options)
    folded = fold(*main), z, shortcut and fold(*shortcut)
    y, _, _ = unit_of()(x, *folded, eps=0, training=False, **options)
    return y, tuple(main[3:]), shortcut and tuple(shortcut[3:])


unit_backward_by_hand = correct("resnet_unit", framework="torch")(pt.unit_of())


@correct("constrain_l2_norm")
def compares_squares(x, limit):
    if x.ndim < 2:
        return x.copy()
    rows = wide(x).reshape(len(x), -1)
    squares = in_order(rows.T**2)[:, None]
    scaled = rows * np.sqrt(limit * limit / squares)
    return np.where(squares > limit * limit, scaled, rows).astype(x.dtype).reshape(x.shape)


@correct("clip_global_norm")
def norm_of_norms(arrays, maxnorm):
    assert maxnorm
    norms = np.array([np.sqrt(in_order(wide(a).ravel() ** 2)) for a in arrays])
    factor = maxnorm / np.maximum(np.sqrt(in_order(norms**2)), maxnorm)
    return [(wide(a) * factor).astype(a.dtype) for a in arrays]


@correct("clip_global_norm")
def chain_of_hypotenuses(arrays, maxnorm):
    assert maxnorm
    norm = np.hypot.reduce([np.linalg.norm(wide(a).ravel()) for a in arrays])
    return [(wide(a) / np.maximum(norm / maxnorm, 1)).astype(a.dtype) for a in arrays]


@correct("clip_values")
def bounds_rounded_first(x, low, high):
    low, high = x.dtype.type(low), x.dtype.type(high)
    return np.where(x < low, low, np.where(x > high, high, x))


@correct("mask_values")
def product_flushed(x, mask):
    y = (wide(x) * mask).astype(x.dtype)
    return np.where(np.abs(y) < finfo(x.dtype).tiny, np.zeros_like(y), y)


@correct("l1_decay")
def decay_by_branches(param, grad, factor):
    g = wide(grad)
    return np.where(param > 0, g + factor, np.where(param < 0, g - factor, g)).astype(grad.dtype)


@correct("l2_decay", NO_FLOAT16)
def decay_in_the_dtype(param, grad, factor):
    return grad + param.dtype.type(factor) * param
