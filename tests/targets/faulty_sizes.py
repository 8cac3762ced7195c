"""Faulty kernels, each wrong only on a special part of the working range."""

import ml_dtypes
import numpy as np
import torch
from correct_sizes import (
    batch_normed,
    blend,
    channel_axis,
    clipped,
    column,
    convolve,
    fold_factor,
    fold_weight,
    folded,
    joint_norm,
    limited,
    moments,
    normalized,
    norms,
    rows,
    shrink,
    torch_normalized,
    torch_rows,
    torch_unrows,
    two_stage,
    unbiased,
    unit,
    unrows,
    wide,
)
from marks import faulty


def decayed(param, grad, factor):
    return (wide(grad) + factor * wide(param)).astype(grad.dtype)


def clamped(x, low, high):
    return np.clip(x.astype(np.float64), low, high).astype(x.dtype)


def gradient_until(x, dim, stop):
    """The same values, with no gradient from index stop on."""
    shape = [1] * x.ndim
    shape[dim] = -1
    return torch.where(
        torch.arange(x.shape[dim], device=x.device).reshape(shape) < stop, x, x.detach()
    )


# Faults that depend on sizes.


@faulty("weight_norm", breaks="accuracy", dtype="float32", framework="numpy")
def weight_norm_grid_of_65535(v, g, dim):
    """Slices beyond the grid's limit keep a norm of 1."""

    def norm(a):
        n = norms(a)
        n[65535:] = 1
        return n

    return normalized(v, g, dim, norm)


@faulty("weight_norm", breaks="accuracy", dtype="float32", framework="numpy")
def weight_norm_split_k_loses_last_partial(v, g, dim):
    """With 48 or more slices of over 6144 elements, a ragged last split is not added."""

    def norm(a):
        split = len(a) >= 48 and a.shape[1] > 6144
        return norms(a[:, : a.shape[1] // 2048 * 2048] if split else a)

    return normalized(v, g, dim, norm)


@faulty("weight_norm", breaks="accuracy", dtype="float32", framework="numpy")
def weight_norm_transpose_skips_corner_tile(v, g, dim):
    """The last-dim path for over 512 by 512 omits the tile that is ragged both ways."""

    def norm(a):
        if dim in (-1, v.ndim - 1) and min(a.shape) > 512:
            a = a.copy()
            a[len(a) // 32 * 32 :, a.shape[1] // 32 * 32 :] = 0
        return norms(a)

    return normalized(v, g, dim, norm)


@faulty("renorm", breaks="accuracy", dtype="float32", framework="numpy")
def renorm_signed_16_bit_slice_index(x, p, dim, maxnorm):
    """From slice 32768 on, a wrapped index reads another slice's norm."""
    return limited(x, p, dim, maxnorm, lambda a, p: norms(a, p)[np.arange(len(a)).astype(np.int16)])


@faulty("renorm", breaks="accuracy", dtype="float32", framework="numpy")
def renorm_middle_dim_without_grid_stride(x, p, dim, maxnorm):
    """With over 128 elements behind a middle dim, only 256 outer blocks are reduced."""
    inner = int(np.prod(x.shape[dim % x.ndim + 1 :]))
    stop = 256 * inner if inner > 128 else None
    return limited(x, p, dim, maxnorm, lambda a, p: norms(a[:, :stop], p))


@faulty("constrain_l2_norm", breaks="accuracy", dtype="float32", framework="numpy")
def constrain_tall_path_drops_tail(x, limit):
    """Over 12288 rows of over 16 columns are summed four at a time, without a tail."""

    def norm(a, p):
        tall = len(a) > 12288 and a.shape[1] > 16
        return norms(a[:, : a.shape[1] // 4 * 4] if tall else a)

    return x.copy() if x.ndim < 2 else limited(x, 2, 0, limit, norm)


@faulty("clip_global_norm", breaks="accuracy", dtype="float32", framework="numpy")
def clip_global_second_launch_overwrites(arrays, maxnorm):
    """A launch holds 320 chunks of 2048 elements, and only the last launch's sum survives."""
    chunks = [f[i : i + 2048] for f in map(np.ravel, arrays) for i in range(0, f.size, 2048)]
    return clipped(arrays, joint_norm(chunks[(len(chunks) - 1) // 320 * 320 :]), maxnorm)


@faulty("clip_values", breaks="views", dtype="float32", framework="numpy")
def clip_values_view_has_16_bit_extent(x, low, high):
    """The kernel for views holds the last axis's length in 16 bits."""
    y = clamped(x, low, high)
    if not x.flags.c_contiguous:
        done = x.shape[-1] & 0xFFFF
        y[..., done:] = x[..., done:]
    return y


@faulty("l2_decay", breaks="accuracy", dtype="float32", framework="numpy")
def l2_decay_edge_tiles_overlap(param, grad, factor):
    """When the first two axes exceed 192, both edge kernels decay the ragged corner."""
    y = decayed(param, grad, factor)
    if y.ndim > 1 and min(y.shape[:2]) > 192:
        corner = tuple(slice(n // 64 * 64, None) for n in y.shape[:2])
        y[corner] = decayed(param[corner], y[corner], factor)
    return y


@faulty("batch_norm", breaks="accuracy", dtype="float32", framework="numpy")
def batch_norm_grid_of_65535_images(x, scale, bias, mean, var, *, momentum, eps, layout, training):
    """Images beyond the grid's limit are left out of the sums, but are counted."""

    def stats(a):
        stop = 65535 * (a.shape[1] // len(x))
        return moments(a, lambda t: two_stage(t[:, :stop]))

    return batch_normed(x, scale, bias, mean, var, momentum, eps, layout, training, stats)


@faulty("batch_norm", breaks="accuracy", dtype="float32", framework="numpy")
def batch_norm_ragged_channels_lose_partial(
    x, scale, bias, mean, var, *, momentum, eps, layout, training
):
    """NHWC, over 512 channels and 384 values: tail channels miss the last of four partials."""

    def total(a):
        sums = two_stage(a)
        if layout == "NHWC" and len(a) > 512 and a.shape[1] > 384:
            tail = len(a) // 32 * 32
            sums[tail:] = two_stage(a[tail:, : a.shape[1] * 3 // 4])
        return sums

    return batch_normed(
        x, scale, bias, mean, var, momentum, eps, layout, training, lambda a: moments(a, total)
    )


@faulty("batch_norm", breaks="running_statistics", dtype="float32", framework="numpy")
def batch_norm_updates_16384_channels(
    x, scale, bias, mean, var, *, momentum, eps, layout, training
):
    """The update's one block, 1024 threads of 16 channels, leaves later statistics stale."""
    y, (new_mean, new_var) = batch_normed(
        x, scale, bias, mean, var, momentum, eps, layout, training
    )
    new_mean[16384:], new_var[16384:] = mean[16384:], var[16384:]
    return y, (new_mean, new_var)


@faulty("resnet_unit", breaks="accuracy", dtype="float32", framework="numpy")
def unit_wide_rows_lose_halo(
    x, main, z, shortcut, *, stride, stride_z, momentum, eps, layout, training
):
    """Rows are cut into tiles of 1536 columns, each padded with zeros of its own."""

    def conv(a, w, step):
        if w.shape[1] % 2 == 0:
            return convolve(a, w, step)
        tiles = [convolve(a[:, :, i : i + 1536], w, step) for i in range(0, a.shape[2], 1536)]
        return np.concatenate(tiles, 2)

    return unit(x, main, z, shortcut, stride, stride_z, momentum, eps, layout, training, conv)


@faulty("fold_batch_norm", breaks="accuracy", dtype="float32", framework="numpy")
def fold_large_transposed_reuses_factor_tile(
    weight, conv_bias, scale, bias, mean, var, *, eps, groups, transposed
):
    """A transposed weight with two axes over 256 loads only the first 256 factors."""
    factor = fold_factor(scale, var, eps)
    w, b = folded(weight, conv_bias, factor, bias, mean, groups, transposed)
    if transposed and min(weight.shape[:2]) > 256:
        w = fold_weight(weight, factor[np.arange(len(factor)) % 256], groups, transposed)
    return w, b


@faulty("weight_norm", breaks="gradient", dtype="float32", framework="torch")
def weight_norm_backward_loses_last_rows(v, g, dim):
    """Over 8192 slices of 24 or more elements go eight to a block, rounded down, for dg."""
    count = g.numel()
    if count > 8192 and v.numel() // count >= 24:
        g = gradient_until(g.reshape(-1), 0, count // 8 * 8)
    return torch_normalized(v, g, dim)


@faulty("batch_norm", breaks="gradient", dtype="float32", framework="torch")
def batch_norm_backward_loses_image_rows(
    x, scale, bias, mean, var, *, momentum, eps, layout, training
):
    """For images over 96 by 96, the gradient of scale misses a ragged last band of rows."""
    axis = channel_axis(layout)
    a = x.double().movedim(axis, 3)
    m, s, new = mean.double(), var.double(), (mean.clone(), var.clone())
    if training:
        m = a.mean((0, 1, 2))
        s = ((a - m) ** 2).mean((0, 1, 2))
        batch = m, unbiased(s, a.numel() // len(m))
        new = tuple(
            torch.from_numpy(blend(old.detach().numpy(), column(b.detach().numpy()), momentum))
            for old, b in zip((mean, var), batch, strict=True)
        )
    y = (a - m) / (s + eps).sqrt()
    if scale is not None:
        gain = scale.double().expand(a.shape)
        if min(a.shape[1:3]) > 96:
            gain = gradient_until(gain, 1, a.shape[1] // 16 * 16)
        y = y * gain
    if bias is not None:
        y = y + bias.double()
    return y.movedim(3, axis).to(x.dtype).contiguous(), new


# Gross faults that need several ordinary conditions at once.


@faulty("weight_norm", breaks="accuracy", dtype="float32", framework="numpy")
def weight_norm_vector_path_shares_gain(v, g, dim):
    """Rank 4, dim 2, a last axis that is a multiple of 8: two slices share one gain."""
    if v.ndim == 4 and dim in (2, -2) and v.shape[3] % 8 == 0:
        g = g.ravel()[np.arange(g.size) // 2 * 2]
    return normalized(v, g, dim)


@faulty("renorm", breaks="accuracy", dtype="float32", framework="numpy")
def renorm_vector_max_ignores_negatives(x, p, dim, maxnorm):
    """With p = inf, dim 0 and a length that is a multiple of 12, the maximum lacks abs."""

    def norm(a, p):
        packed = p == np.inf and dim % x.ndim == 0 and a.shape[1] % 12 == 0
        return a.max(1, keepdims=True) if packed else norms(a, p)

    return limited(x, p, dim, maxnorm, norm)


@faulty("renorm", breaks="views", dtype="float32", framework="numpy")
def renorm_strided_cube_dispatched_as_square(x, p, dim, maxnorm):
    """With p = 3, a negative dim and a gapped last axis, the 2-norm kernel is chosen."""
    gapped = x.shape[-1] > 1 and min(map(abs, x.strides)) > x.itemsize
    return limited(x, 2 if p == 3 and dim < 0 and gapped else p, dim, maxnorm)


@faulty("clip_values", breaks="accuracy", dtype="float32", framework="numpy")
def clip_values_floor_taken_for_relu(x, low, high):
    """A one-sided clamp from a positive bound, on a multiple of 16 elements, runs as ReLU."""
    relu = high == np.inf and low > 0 and x.size % 16 == 0
    return clamped(x, 0.0 if relu else low, high)


@faulty("l2_decay", breaks="views", dtype="float32", framework="numpy")
def l2_decay_square_transpose_taken_as_dense(param, grad, factor):
    """A transposed square param with a side that is a multiple of 4 is read in memory order."""
    square = param.ndim == 2 and param.shape[0] == param.shape[1]
    if square and len(param) % 4 == 0 and param.flags.f_contiguous:
        param = param.T
    return decayed(param, grad, factor)


@faulty("batch_norm", breaks="accuracy", dtype="float32", framework="numpy")
def batch_norm_packed_inference_loses_sign(
    x, scale, bias, mean, var, *, momentum, eps, layout, training
):
    """NHWC inference on one image with channels in eights takes the root of scale squared."""
    if (
        scale is not None
        and not training
        and layout == "NHWC"
        and len(x) == 1
        and x.shape[3] % 8 == 0
    ):
        scale = np.abs(scale)
    return batch_normed(x, scale, bias, mean, var, momentum, eps, layout, training)


@faulty("resnet_unit", breaks="accuracy", dtype="float32", framework="numpy")
def unit_downsampling_pads_one_side(
    x, main, z, shortcut, *, stride, stride_z, momentum, eps, layout, training
):
    """With k = 3, stride 2 and an even height and width, all padding goes at the far edges."""

    def conv(a, w, step):
        if w.shape[1] == 3 and step == 2 and a.shape[1] % 2 == 0 and a.shape[2] % 2 == 0:
            return convolve(a, w, 1)[:, 1::2, 1::2]
        return convolve(a, w, step)

    return unit(x, main, z, shortcut, stride, stride_z, momentum, eps, layout, training, conv)


@faulty("fold_batch_norm", breaks="accuracy", dtype="float32", framework="numpy")
def fold_depthwise_multiplier_interleaved(
    weight, conv_bias, scale, bias, mean, var, *, eps, groups, transposed
):
    """A transposed depthwise weight with a multiplier reads its factors multiplier-major."""
    factor = fold_factor(scale, var, eps)
    w, b = folded(weight, conv_bias, factor, bias, mean, groups, transposed)
    if transposed and len(weight) == groups:
        w = fold_weight(weight, factor.reshape(-1, groups).T, groups, transposed)
    return w, b


@faulty("renorm", breaks="gradient", dtype="float32", framework="torch")
def renorm_backward_holds_norm_constant(x, p, dim, maxnorm):
    """With p = 1, rank 3 and a last axis that is a multiple of 4, the norm has no gradient."""
    a = torch_rows(x, dim)
    over = torch.linalg.vector_norm(a.detach(), p, 1, keepdim=True) > maxnorm
    n = torch.linalg.vector_norm(torch.where(over, a, 1.0), p, 1, keepdim=True)
    if p == 1 and x.ndim == 3 and x.shape[2] % 4 == 0:
        n = n.detach()
    return torch_unrows(torch.where(over, a * (maxnorm / n), a), x, dim)


# Less accurate methods on special paths, whose error grows toward a corner.


@faulty("weight_norm", breaks="accuracy", dtype="float16", framework="numpy")
def weight_norm_half2_squares_underflow(v, g, dim):
    """Float16 matrices with slices in multiples of 8 are squared in float16 when that fits."""

    def norm(a):
        if v.dtype != np.float16 or v.ndim != 2 or a.shape[1] % 8:
            return norms(a)
        with np.errstate(over="ignore"):
            n = np.sqrt(two_stage(wide(a.astype(np.float16) ** 2)))
        return np.where(np.isfinite(n) & (n > 0), n, norms(a))

    return normalized(v, g, dim, norm)


@faulty("weight_norm", breaks="accuracy", dtype="bfloat16", framework="numpy")
def weight_norm_lanes_accumulate_in_bfloat16(v, g, dim):
    """Last dim, slices in multiples of 24 up to 3072: four lanes add in bfloat16."""

    def norm(a):
        packed = dim in (-1, v.ndim - 1) and a.shape[1] % 24 == 0 and a.shape[1] <= 3072
        if v.dtype != ml_dtypes.bfloat16 or not packed:
            return norms(a)
        lanes = np.zeros((len(a), 4), v.dtype)
        for i in range(0, a.shape[1], 4):
            lanes = (wide(lanes) + a[:, i : i + 4] ** 2).astype(v.dtype)
        return np.sqrt(two_stage(wide(lanes)))

    return normalized(v, g, dim, norm)


@faulty("batch_norm", breaks="accuracy", dtype="float32", framework="numpy")
def batch_norm_aligned_planes_use_one_pass(
    x, scale, bias, mean, var, *, momentum, eps, layout, training
):
    """NCHW planes in multiples of 16, up to 256, use E[x^2] - E[x]^2 in float32."""

    def one_pass(a):
        a = a.astype(np.float32)
        m = a.mean(1, keepdims=True)
        return column(m), column(np.maximum((a * a).mean(1, keepdims=True) - m * m, 0))

    plane = x.shape[2] * x.shape[3]
    fast = layout == "NCHW" and plane % 16 == 0 and plane <= 256 and x.dtype != np.float64
    stats = one_pass if fast else moments
    return batch_normed(x, scale, bias, mean, var, momentum, eps, layout, training, stats)


@faulty("renorm", breaks="accuracy", dtype="float32", framework="numpy")
def renorm_fixed_point_atomics(x, p, dim, maxnorm):
    """With p = 3 on a middle dim, cubes are added as integers in steps of 2^-40."""

    def norm(a, p):
        if p != 3 or not 0 < dim % x.ndim < x.ndim - 1:
            return norms(a, p)
        steps = np.rint(np.abs(a.astype(np.float64)) ** 3 * 2.0**40)
        return np.cbrt(two_stage(steps) * 2.0**-40).astype(a.dtype)

    return limited(x, p, dim, maxnorm, norm)


@faulty("constrain_l2_norm", breaks="accuracy", dtype="float32", framework="numpy")
def constrain_series_near_the_limit(x, limit):
    """Rank 4 with square taps: up to 12% over the limit, the factor is a quadratic series."""
    if x.ndim < 2:
        return x.copy()
    a = rows(wide(x), 0)
    n = norms(a)
    factor = shrink(n, limit)
    if x.ndim == 4 and x.shape[2] == x.shape[3]:
        e = np.clip(n / limit, 1, 2) ** 2 - 1
        factor = np.where(e < 0.25, 1 - e / 2 + 3 * e * e / 8, factor)
    return unrows(a * factor, x, 0)


@faulty("fold_batch_norm", breaks="accuracy", dtype="float32", framework="numpy")
def fold_eps_as_first_order_correction(
    weight, conv_bias, scale, bias, mean, var, *, eps, groups, transposed
):
    """With channels in fours and no conv bias, a variance over 16 eps takes eps linearly."""
    factor = fold_factor(scale, var, eps)
    if conv_bias is None and len(var) % 4 == 0:
        s = np.maximum(column(var), 16 * eps)
        factor = np.where(s > 16 * eps, column(scale, 1.0) / np.sqrt(s) * (1 - eps / s / 2), factor)
    return folded(weight, conv_bias, factor, bias, mean, groups, transposed)


@faulty("clip_global_norm", breaks="accuracy", dtype="float32", framework="numpy")
def clip_global_factor_in_fixed_point(arrays, maxnorm):
    """Equal arrays, a multiple of 4 of them, get a factor in steps of 2^-24."""
    n = joint_norm(arrays)
    if n > maxnorm and len(arrays) % 4 == 0 and len({a.shape for a in arrays}) == 1:
        maxnorm = n * np.rint(maxnorm / n * 2.0**24) * 2.0**-24
    return clipped(arrays, n, maxnorm)


# Faults on the optional forms.


@faulty("batch_norm", breaks="accuracy", dtype="float32", framework="numpy")
def batch_norm_without_scale_drops_bias(
    x, scale, bias, mean, var, *, momentum, eps, layout, training
):
    """One affine flag, taken from scale, also switches off the bias."""
    bias = None if scale is None else bias
    return batch_normed(x, scale, bias, mean, var, momentum, eps, layout, training)


@faulty("batch_norm", breaks="accuracy", dtype="float32", framework="numpy")
def batch_norm_without_bias_skips_shift(
    x, scale, bias, mean, var, *, momentum, eps, layout, training
):
    """NHWC inference without a bias skips the fused shift, which also holds the mean."""
    y, new = batch_normed(x, scale, bias, mean, var, momentum, eps, layout, training)
    if bias is None and not training and layout == "NHWC":
        y = (wide(x) * fold_factor(scale, var, eps).ravel()).astype(x.dtype)
    return y, new


@faulty("batch_norm", breaks="running_statistics", dtype="float32", framework="numpy")
def batch_norm_single_value_divides_by_zero(
    x, scale, bias, mean, var, *, momentum, eps, layout, training
):
    """With one value in a channel, Bessel's correction makes the running variance NaN."""
    y, (new_mean, new_var) = batch_normed(
        x, scale, bias, mean, var, momentum, eps, layout, training
    )
    if training and x.size == var.size:
        new_var = np.full_like(var, np.nan)
    return y, (new_mean, new_var)


@faulty("fold_batch_norm", breaks="accuracy", dtype="float32", framework="numpy")
def fold_without_either_bias_returns_zeros(
    weight, conv_bias, scale, bias, mean, var, *, eps, groups, transposed
):
    """With neither a conv bias nor a bias, the folded bias is taken to be zero."""
    factor = fold_factor(scale, var, eps)
    w, b = folded(weight, conv_bias, factor, bias, mean, groups, transposed)
    return w, np.zeros_like(b) if bias is None and conv_bias is None else b


@faulty("weight_norm", breaks="accuracy", dtype="bfloat16", framework="numpy")
def weight_norm_last_dim_reinterprets_gain(v, g, dim):
    """The last-dim kernel reads the bytes of a float32 g as the dtype of v."""
    if dim in (-1, v.ndim - 1) and g.itemsize > v.itemsize:
        g = g.ravel().view(v.dtype)[: g.size]
    return normalized(v, g, dim)


@faulty("clip_global_norm", breaks="accuracy", dtype="float32", framework="numpy")
def clip_global_each_dtype_on_its_own(arrays, maxnorm):
    """Arrays are grouped by dtype, and the groups' norms are never combined."""
    n = {t: joint_norm([a for a in arrays if a.dtype == t]) for t in {a.dtype for a in arrays}}
    return [clipped([a], n[a.dtype], maxnorm)[0] for a in arrays]


@faulty("clip_global_norm", breaks="accuracy", dtype="float32", framework="numpy")
def clip_global_zero_means_off(arrays, maxnorm):
    """A maxnorm of 0 is taken to mean no limit."""
    return clipped(arrays, joint_norm(arrays), maxnorm or np.inf)


@faulty("clip_global_norm", breaks="accuracy", dtype="float32", framework="numpy")
def clip_global_second_stage_ignores_p_of_1(arrays, maxnorm, p=2):
    """With p = 1, the arrays' norms are combined by a 2-norm."""
    each = np.array([joint_norm([a], p) for a in arrays])
    return clipped(arrays, joint_norm([each], max(p, 2)), maxnorm)
