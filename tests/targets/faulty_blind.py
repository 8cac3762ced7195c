"""Faults written from the definitions and the working range, without sight of the checks."""

from functools import partial

import blind_torch as pt
import marks
import numpy as np
import torch
from blind_units import (
    batch_norm,
    convolve,
    in_batch_norm,
    in_unit,
    last,
    moments,
    taps,
    total,
    unit,
    wide,
)
from ml_dtypes import bfloat16

faulty = partial(marks.faulty, elements=2**20)  # many of these need a large case

# Batch norm


@faulty("batch_norm")
@in_batch_norm("moments")
def one_pass_variance(rows):
    mean = total(rows) / len(rows)
    return mean, np.maximum(total(rows**2) / len(rows) - mean**2, 0)


@faulty("batch_norm")
@in_batch_norm("moments")
def one_pass_variance_on_long_channels(rows):
    mean, var = moments(rows)
    return mean, var if len(rows) < 64 else np.maximum(total(rows**2) / len(rows) - mean**2, 0)


@faulty("batch_norm")
@in_batch_norm("rstd")
def eps_raised_to_cudnn_minimum(var, eps):
    return 1 / np.sqrt(var + max(eps, 1.001e-5))


@faulty("batch_norm", dtype="float64")
@in_batch_norm("rstd")
def eps_passed_as_float(var, eps):
    return 1 / np.sqrt(var + float(np.float32(eps)))


@faulty("batch_norm")
@in_batch_norm("rstd")
def root_from_two_newton_steps(var, eps):
    v = var + np.float32(eps)
    r = (0x5F3759DF - (v.view(np.int32) >> 1)).view(np.float32)
    for _ in range(2):
        r = r * (1.5 - 0.5 * v * r * r)
    return r


@faulty("batch_norm", "long_batches")
@in_batch_norm("unbias")
def bessel_skipped_on_long_channels(var, shape, eps):
    n = int(np.prod(shape[:3]))
    return var if n > 4096 else var * (n / (n - 1))


@faulty("batch_norm", "running_statistics", dtype="bfloat16")
@in_batch_norm("unbias")
def running_variance_holds_eps(var, shape, eps):
    n = int(np.prod(shape[:3]))
    return (var + eps) * (n / (n - 1))


@faulty("batch_norm", "running_statistics")
@in_batch_norm("blend")
def zero_momentum_means_default(old, new, momentum):
    momentum = momentum or 0.9
    return momentum * old + (1 - momentum) * new


@faulty("batch_norm", "running_statistics")
@in_batch_norm("blend")
def zero_statistic_taken_for_unset(old, new, momentum):
    return np.where(old == 0, new, momentum * old + (1 - momentum) * new)


@faulty("batch_norm")
@in_batch_norm("moments")
def blocks_merged_with_equal_weights(rows):
    parts = [moments(rows[at : at + 8192]) for at in range(0, len(rows), 8192)]
    means, variances = map(np.array, zip(*parts, strict=True))
    return means.mean(0), variances.mean(0) + means.var(0)


@faulty("batch_norm")
@in_batch_norm("moments")
def spread_between_blocks_forgotten(rows):
    blocks = [rows[at : at + 4096] for at in range(0, len(rows), 4096)]
    return moments(rows)[0], sum(moments(block)[1] * len(block) for block in blocks) / len(rows)


@faulty("batch_norm", dtype="float16")
@in_batch_norm("moments")
def statistics_of_first_65535_values(rows):
    return moments(rows[:65535])


@faulty("batch_norm")
@in_batch_norm("moments")
def variance_loses_last_of_a_long_odd_channel(rows):
    n, mean = len(rows), moments(rows)[0]
    return mean, total((rows[: n - (n % 2 and n > 2**14)] - mean) ** 2) / n


@faulty("batch_norm", dtype="float16")
@in_batch_norm("moments")
def squares_in_half_precision(rows):
    mean = moments(rows)[0]
    return mean, total(wide((rows - mean).astype(np.float16) ** 2)) / len(rows)


@faulty("batch_norm", "running_statistics", dtype="bfloat16")
@in_batch_norm("moments")
def block_sums_added_in_bfloat16(rows):
    def summed(terms):
        running = np.zeros(terms.shape[1], bfloat16)
        for at in range(0, len(terms), 64):
            running += total(terms[at : at + 64]).astype(bfloat16)
        return wide(running)

    mean = summed(rows) / len(rows)
    return mean, summed((rows - mean) ** 2) / len(rows)


@faulty("batch_norm", "independence")
@in_batch_norm("moments")
def nan_spreads_through_a_shared_scale(rows):
    top = np.exp2(np.ceil(np.log2(np.abs(rows).max() + np.float32(1e-9))))
    mean, var = moments(rows / top)
    return mean * top, var * top * top


@faulty("batch_norm")
@in_batch_norm("affine")
def bias_table_of_2048_channels(rows, mean, rstd, scale, bias):
    return (rows - mean) * rstd * scale + bias[np.arange(len(bias)) % 2048]


@faulty("batch_norm")
@in_batch_norm("affine")
def bias_folded_into_the_mean(rows, mean, rstd, scale, bias):
    gain = rstd * scale
    return (rows - (mean - bias / gain)) * gain


@faulty("batch_norm")
def layout_guessed_from_the_shape(x, scale, *rest, layout, **options):
    guess = "NCHW" if x.shape[1] == len(scale) > 1 else layout
    return batch_norm(x, scale, *rest, layout=guess, **options)


def dense(v):
    """What a kernel reads that ignores a vector's stride."""
    if v.strides[0] <= 0:
        return v
    return np.lib.stride_tricks.as_strided(v, strides=(v.itemsize,))


@faulty("batch_norm", "views")
def stride_of_running_variance_ignored(x, scale, bias, mean, var, **options):
    return batch_norm(x, scale, bias, mean, dense(var), **options)


@faulty("batch_norm", "inference")
def inference_blends_statistics_with_themselves(x, *arrays, momentum, training, **options):
    y, stats = batch_norm(x, *arrays, momentum=momentum, training=training, **options)
    return y, stats if training else tuple(momentum * s + (1 - momentum) * s for s in stats)


@faulty("batch_norm")
def full_momentum_taken_for_inference(x, *arrays, momentum, training, **options):
    return batch_norm(x, *arrays, momentum=momentum, training=training and momentum < 1, **options)


@faulty("batch_norm", "gradient", framework="torch")
@pt.in_batch_norm("through_statistics")
def backward_divides_by_n_minus_one_on_long_channels(dy, xhat, n, training):
    return pt.through_statistics(dy, xhat, n - (n > 256), training)


@faulty("batch_norm", "gradient", framework="torch")
@pt.in_batch_norm("through_statistics")
def backward_always_trains(dy, xhat, n, training):
    return pt.through_statistics(dy, xhat, n, True)


@faulty("batch_norm", "gradient", framework="torch")
@pt.in_batch_norm("xhat")
def backward_inverts_the_output(saved):
    return (saved.y - pt.column(saved.bias)) / pt.column(saved.scale)


@faulty("batch_norm", "gradient", dtype="bfloat16", framework="torch")
@pt.in_batch_norm("rstd")
def backward_has_its_own_eps(saved):
    return torch.rsqrt(saved.var + 1e-5)


@faulty("batch_norm", "views", framework="torch")
@pt.in_batch_norm("incoming")
def backward_ignores_the_offset(dy):
    return dy.as_strided(dy.shape, dy.stride(), 0)


@faulty("batch_norm", "gradient", framework="torch")
@pt.in_batch_norm("dbias")
def bias_gradient_loses_a_long_tail(dy):
    rows = dy.transpose(0, 1).flatten(1)
    n = rows.shape[1]
    return rows[:, : n - n % 4 if n > 2**14 else n].sum(1)


# The unit


@faulty("resnet_unit")
@in_unit("convolve")
def even_filters_padded_by_half(x, w, stride):
    return convolve(x, w, stride, before=(w.shape[1] // 2,) * 2)


@faulty("resnet_unit")
@in_unit("convolve")
def same_padding_at_stride_three(x, w, stride):
    k = w.shape[1]
    before = [max((-(-side // 3) - 1) * 3 + k - side, 0) // 2 for side in x.shape[1:3]]
    return convolve(x, w, stride, before=before if stride == 3 else None)


@faulty("resnet_unit")
@in_unit("convolve")
def six_by_six_filter_transposed(x, w, stride):
    return convolve(x, w.swapaxes(1, 2) if w.shape[1] == 6 else w, stride)


@faulty("resnet_unit")
@in_unit("convolve")
def stem_path_clamps_at_the_border(x, w, stride):
    return convolve(x, w, stride, mode="edge" if (w.shape[1], stride) == (7, 2) else "constant")


@faulty("resnet_unit")
@in_unit("convolve")
def deep_filters_use_tf32(x, w, stride):
    def cut(a):
        return ((a.view(np.int32) + 0x1000) & ~0x1FFF).view(np.float32)

    return convolve(cut(x), cut(w), stride) if w[0].size >= 512 else convolve(x, w, stride)


@faulty("resnet_unit")
@in_unit("convolve")
def tail_of_input_channels_dropped(x, w, stride):
    channels = x.shape[3]
    kept = channels - channels % 8 if channels > 64 else channels
    return convolve(x[..., :kept], w[..., :kept], stride)


@faulty("resnet_unit")
@in_unit("convolve")
def second_tile_of_filters_repeats_the_first(x, w, stride):
    return convolve(x, w[np.arange(len(w)) % 128], stride)


@faulty("resnet_unit")
@in_unit("convolve")
def halo_lost_between_tiles_of_64_columns(x, w, stride):
    if stride > 1 or w.shape[1] % 2 == 0:
        return convolve(x, w, stride)
    tiles = [convolve(x[:, :, at : at + 64], w, 1) for at in range(0, x.shape[2], 64)]
    return np.concatenate(tiles, axis=2)


@faulty("resnet_unit", dtype="float16")
@in_unit("convolve")
def taps_added_in_half_precision(x, w, stride):
    products = (np.tensordot(tap, w[:, i, j], (3, 1)) for i, j, tap in taps(x, w.shape[1], stride))
    return wide(sum(product.astype(np.float16) for product in products))


@faulty("resnet_unit")
@in_unit("moments")
def fused_one_pass_variance(rows):
    mean = total(rows) / len(rows)
    return mean, np.maximum(total(rows**2) / len(rows) - mean**2, 0)


@faulty("resnet_unit")
@in_unit("moments")
def fused_statistics_stop_at_32768(rows):
    return moments(rows[: 2**15])


@faulty("resnet_unit")
@in_unit("finish")
def output_clipped_at_255(y, r):
    return np.clip(y + r, 0, 255)


@faulty("resnet_unit")
@in_unit("finish")
def residual_passes_through_float16(y, r):
    return np.maximum(y + np.asarray(r, np.float16), 0)


def with_shortcut_options(change):
    def changed(x, main, z, shortcut, **options):
        y, stats, shortcut_stats = unit(x, main, z, shortcut, **options)
        if shortcut is None:
            return y, stats, None
        own = options | change(options, z, y)
        c = convolve(*(wide(last(a, own["layout"])) for a in (z, shortcut[0])), own["stride_z"])
        keys = {key: own[key] for key in ("momentum", "eps", "training")}
        r, shortcut_stats = batch_norm(c, *shortcut[1:], layout="NHWC", **keys)
        r = r if own["layout"] == "NHWC" else r.transpose(0, 3, 1, 2)
        return unit(x, main, r, None, **options)[0], stats, shortcut_stats

    return changed


@faulty("resnet_unit", dtype="float16")
@with_shortcut_options
def shortcut_has_default_eps(options, z, y):
    return {"eps": 1e-5}


@faulty("resnet_unit")
@with_shortcut_options
def shortcut_always_trains(options, z, y):
    return {"training": last(y, options["layout"])[..., 0].size > 1}


@faulty("resnet_unit", "runs")
@with_shortcut_options
def shortcut_stride_at_most_two(options, z, y):
    return {"stride_z": min(options["stride_z"], 2)}


@faulty("resnet_unit")
def shortcut_filter_taken_for_one_by_one(x, main, z, shortcut, **options):
    if shortcut is not None and shortcut[0].shape[2] % 2:
        w, centre = np.zeros_like(shortcut[0]), shortcut[0].shape[2] // 2
        at = (slice(None), centre, centre)
        last(w, options["layout"])[at] = last(shortcut[0], options["layout"])[at]
        shortcut = (w, *shortcut[1:])
    return unit(x, main, z, shortcut, **options)


@faulty("resnet_unit", "views")
def residual_read_in_memory_order(x, main, z, shortcut, **options):
    if z is not None and shortcut is None:
        z = z.ravel("K").reshape(z.shape)
    return unit(x, main, z, shortcut, **options)


@faulty("resnet_unit", "inputs_unchanged")
def shortcut_statistics_written_in_place(x, main, z, shortcut, **options):
    y, stats, shortcut_stats = unit(x, main, z, shortcut, **options)
    if shortcut is not None:
        shortcut[4][...] = shortcut_stats[1]
    return y, stats, shortcut_stats


@faulty("resnet_unit", "gradient", framework="torch")
@pt.in_unit("gates")
def residual_gradient_skips_the_gate(y, r):
    return y + r > 0, torch.ones_like(y)


@faulty("resnet_unit", "gradient", framework="torch")
@pt.in_unit("gates")
def gate_opens_at_a_thousandth(y, r):
    return (y + r > 1e-3,) * 2


@faulty("resnet_unit", "gradient", framework="torch")
@pt.in_unit("dw")
def filter_gradient_from_32_images(x, shape, dy, *geometry):
    return torch.nn.grad.conv2d_weight(x[:32], shape, dy[:32], *geometry)


@faulty("resnet_unit", "gradient", framework="torch")
@pt.in_unit("dx")
def input_gradient_lacks_output_padding(shape, w, dy, stride, padding):
    dx = torch.nn.functional.conv_transpose2d(dy, w, None, stride, padding)
    return torch.nn.functional.pad(dx, (0, shape[3] - dx.shape[3], 0, shape[2] - dx.shape[2]))


@faulty("resnet_unit", "gradient", framework="torch")
@pt.in_unit("dw")
def filter_gradient_uses_tf32(x, shape, dy, *geometry):
    if x.dtype == torch.float32:
        x = ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
    return torch.nn.grad.conv2d_weight(x, shape, dy, *geometry)


# Modifiers


def shrunk(x, norms, limit):
    return np.where(norms > limit, wide(x) * (limit / norms), wide(x)).astype(x.dtype)


def row_norms(x):
    return np.sqrt((wide(x) ** 2).sum(tuple(range(1, x.ndim)), keepdims=True))


@faulty("constrain_l2_norm")
def column_taken_for_a_bias(x, limit):
    is_bias = x.ndim < 2 or x.squeeze().ndim < 2 <= len(x)
    return x.copy() if is_bias else shrunk(x, row_norms(x), limit)


@faulty("constrain_l2_norm")
def limit_has_slack(x, limit):
    norms = row_norms(x)
    return x.copy() if x.ndim < 2 else np.where(norms > limit * 1.0005, shrunk(x, norms, limit), x)


@faulty("constrain_l2_norm")
def legal_rows_divided_and_multiplied(x, limit):
    norms = np.maximum(row_norms(x), np.float32(1e-30))
    return x.copy() if x.ndim < 2 else x / norms * np.minimum(norms, limit)


def global_norm(arrays):
    return np.sqrt(sum((wide(a) ** 2).sum() for a in arrays))


@faulty("clip_global_norm")
def table_of_32_arrays(arrays, maxnorm):
    norm = global_norm(arrays[:32])
    return [shrunk(a, norm, maxnorm) for a in arrays]


@faulty("clip_global_norm", dtype="float16")
def norm_of_each_array_stored_in_half(arrays, maxnorm):
    norm = global_norm([global_norm([a]).astype(a.dtype) for a in arrays])
    return [shrunk(a, norm, maxnorm) for a in arrays]


@faulty("clip_global_norm")
def chunk_after_65536_left_out(arrays, maxnorm):
    norm = global_norm([a.ravel()[: 2**16] for a in arrays])
    return [shrunk(a, norm, maxnorm) for a in arrays]


@faulty("clip_global_norm")
def equal_norms_counted_once(arrays, maxnorm):
    norm = global_norm([np.unique([global_norm([a]) for a in arrays])])
    return [shrunk(a, norm, maxnorm) for a in arrays]


@faulty("clip_values")
def zero_bound_taken_for_none(x, low, high):
    return np.clip(wide(x), low, high or np.inf).astype(x.dtype)


@faulty("clip_values")
def clamp_by_absolute_values(x, low, high):
    return (np.abs(x - low) - np.abs(x - high) + low + high) / 2


@faulty("clip_values", dtype="float64")
def bounds_passed_as_floats(x, low, high):
    return np.clip(x, np.float32(low), np.float32(high))


@faulty("mask_values")
def mask_taken_for_boolean(x, mask):
    return x * (mask != 0)


@faulty("l1_decay")
def sign_by_smooth_quotient(param, grad, factor):
    return grad + factor * (param / (np.abs(param) + 1e-8))


@faulty("l1_decay")
def negative_zero_has_a_sign(param, grad, factor):
    return grad + factor * ((param > 0).astype(param.dtype) - np.signbit(param))


@faulty("l2_decay")
def zero_gradients_skipped(param, grad, factor):
    return np.where(grad == 0, grad, grad + factor * param)


@faulty("l2_decay")
def tiny_factors_skipped(param, grad, factor):
    return grad + (factor if factor > 1e-5 else 0) * param


@faulty("l2_decay", dtype="float16")
def factor_underflows_in_half(param, grad, factor):
    return grad + np.float16(factor) * param
