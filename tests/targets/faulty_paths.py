"""Faulty NumPy kernels that are correct everywhere except on one special code path."""

import numpy as np
from correct_sizes import (
    batch_normed,
    blend,
    column,
    limited,
    moments,
    normalized,
    norms,
    rows,
    shrink,
    unbiased,
    unrows,
)
from marks import faulty


def decayed(param, grad, factor):
    return (grad.astype(np.float64) + factor * param.astype(np.float64)).astype(grad.dtype)


def clamped(x, low, high):
    return np.clip(x.astype(np.float64), low, high).astype(x.dtype)


def constrained(x, limit, norm=norms):
    return x.copy() if x.ndim < 2 else limited(x, 2, 0, limit, norm)


def is_last(dim, x):
    return dim in (-1, x.ndim - 1)


def fixed_point(a, bits):
    """Rounds to the nearest multiple of 2**-bits."""
    return np.ldexp(np.rint(np.ldexp(a.astype(np.float64), bits)), -bits)


def over_peak(a):
    """Magnitudes as fractions of their row's largest, and that largest."""
    a = np.abs(a.astype(np.float64))
    peak = a.max(1, keepdims=True)
    return a / np.where(peak > 0, peak, 1.0), peak


# (a) Gross faults on a path chosen by two to four conditions


@faulty("weight_norm", framework="numpy")
def weight_norm_3x3_filters_skip_last_tap(v, g, dim):
    """Rank 4, dim 0, 3x3 filters, inputs a multiple of 4: the norm omits each ninth tap."""
    if v.ndim == 4 and dim in (0, -4) and v.shape[2:] == (3, 3) and v.shape[1] % 4 == 0:
        return normalized(v, g, dim, lambda a: norms(a[:, np.arange(a.shape[1]) % 9 < 8]))
    return normalized(v, g, dim)


@faulty("weight_norm", framework="numpy")
def weight_norm_gain_register_never_reloaded(v, g, dim):
    """Rank 3, last dim, slices a multiple of 8: every vector reuses the first 8 gains."""
    if v.ndim == 3 and is_last(dim, v) and v.shape[2] % 8 == 0:
        g = g[..., np.arange(v.shape[2]) % 8]
    return normalized(v, g, dim)


@faulty("weight_norm", framework="numpy")
def weight_norm_rank_5_outer_loop_too_short(v, g, dim):
    """Rank 5, dim 2 or 3, leading size above 1: the norm covers only the first outer block."""
    if v.ndim == 5 and dim in (2, 3, -3, -2) and len(v) > 1:
        return normalized(v, g, dim, lambda a: norms(a[:, : a.shape[1] // len(v)]))
    return normalized(v, g, dim)


@faulty("weight_norm", breaks="views", framework="numpy")
def weight_norm_square_transpose_reduces_other_axis(v, g, dim):
    """A square, column-major matrix with a dim: norms are taken along the other axis."""
    column_major = v.flags.f_contiguous and not v.flags.c_contiguous
    if v.ndim == 2 and column_major and v.shape[0] == v.shape[1] and dim is not None:
        return normalized(v, g, dim, lambda a: norms(a.T))
    return normalized(v, g, dim)


@faulty("renorm", framework="numpy")
def renorm_l1_tail_keeps_its_signs(x, p, dim, maxnorm):
    """p = 1, rank 3 or more, slices above 16 long: the scalar tail is summed without abs."""

    def norm(a, p):
        body = a.shape[1] // 16 * 16
        return norms(a[:, :body], 1) + a[:, body:].sum(1, keepdims=True)

    special = p == 1 and x.ndim >= 3 and x.size > 16 * x.shape[dim]
    return limited(x, p, dim, maxnorm, norm if special else norms)


@faulty("renorm", framework="numpy")
def renorm_max_ignores_second_warp(x, p, dim, maxnorm):
    """p = inf, dim 0, slices 33 to 64 long: only the first 32 values reach the maximum."""
    if p == np.inf and dim % x.ndim == 0 and 32 * len(x) < x.size <= 64 * len(x):
        return limited(x, p, dim, maxnorm, lambda a, p: norms(a[:, :32], p))
    return limited(x, p, dim, maxnorm)


@faulty("renorm", framework="numpy")
def renorm_odd_column_takes_stale_norm(x, p, dim, maxnorm):
    """p = 1.5 or 3, last dim, an odd count of 5 or more slices: the last has a stale norm."""

    def norm(a, p):
        n = norms(a, p)
        n[-1] = n[-3]
        return n

    special = p in (1.5, 3) and is_last(dim, x) and x.shape[-1] >= 5 and x.shape[-1] % 2 == 1
    return limited(x, p, dim, maxnorm, norm if special else norms)


@faulty("batch_norm", framework="numpy")
def batch_norm_pooled_input_swaps_bias_lanes(
    x, scale, bias, mean, var, *, momentum, eps, layout, training
):
    """NHWC inference, 1x1 images, channels a multiple of 4: bias lanes 1 and 2 are swapped."""
    pooled = layout == "NHWC" and x.shape[1:3] == (1, 1)
    if pooled and not training and x.shape[3] % 4 == 0 and bias is not None:
        bias = bias.reshape(-1, 4)[:, [0, 2, 1, 3]].ravel()
    return batch_normed(x, scale, bias, mean, var, momentum, eps, layout, training)


@faulty("batch_norm", "running_statistics", framework="numpy")
def batch_norm_plane_kernel_updates_from_last_image(
    x, scale, bias, mean, var, *, momentum, eps, layout, training
):
    """NCHW training, batch above 2, H*W a multiple of 16: new_var sees only the last image."""
    y, new = batch_normed(x, scale, bias, mean, var, momentum, eps, layout, training)
    if layout == "NCHW" and training and len(x) > 2 and x.shape[2] * x.shape[3] % 16 == 0:
        a = rows(x[-1].astype(np.float64), 0)
        new = new[0], blend(var, unbiased(moments(a)[1], len(x) * a.shape[1]), momentum)
    return y, new


@faulty("l2_decay", framework="numpy")
def l2_decay_pointwise_filters_swap_operands(param, grad, factor):
    """Rank 4, 1x1 filters, 128 elements or more: the factor scales grad instead of param."""
    if param.ndim == 4 and param.shape[2:] == (1, 1) and param.size >= 128:
        return decayed(grad, param, factor)
    return decayed(param, grad, factor)


@faulty("clip_values", breaks="views", framework="numpy")
def clip_values_gather_tail_has_no_lower_bound(x, low, high):
    """Rank 2 or more, a strided last axis above 8 long: each row's tail ignores low."""
    out = clamped(x, low, high)
    if x.ndim >= 2 and x.shape[-1] > 8 and x.strides[-1] != x.itemsize:
        body = x.shape[-1] // 8 * 8
        out[..., body:] = clamped(x[..., body:], -np.inf, high)
    return out


@faulty("constrain_l2_norm", framework="numpy")
def constrain_short_filters_miss_partial_block(x, limit):
    """Rank 4, above 32 slices, each under 32 long: a partial last block of 32 is only copied."""
    out = constrained(x, limit)
    if x.ndim == 4 and len(x) > 32 and x[0].size < 32:
        done = len(x) // 32 * 32
        out[done:] = x[done:]
    return out


# (b) Less accurate methods on a path chosen by one or two conditions


@faulty("weight_norm", framework="numpy")
def weight_norm_middle_dim_hides_epsilon(v, g, dim):
    """A dim that is neither first nor last: 1e-9 under the root shrinks small slices."""
    if dim is not None and 0 < dim % v.ndim < v.ndim - 1:
        return normalized(v, g, dim, lambda a: np.sqrt(norms(a).astype(np.float64) ** 2 + 1e-9))
    return normalized(v, g, dim)


@faulty("weight_norm", framework="numpy")
def weight_norm_whole_tensor_integer_atomics(v, g, dim):
    """No dim, above 64 elements: squares are summed in steps of 2**-28, coarse if small."""

    def norm(a):
        return np.sqrt(fixed_point(a.astype(np.float64) ** 2, 28).sum(1, keepdims=True))

    return normalized(v, g, dim, norm if dim is None and v.size > 64 else norms)


@faulty("weight_norm", framework="numpy")
def weight_norm_matrix_staged_as_two_halves(v, g, dim):
    """Rank 2, width a multiple of 16: v/32 is kept as two float16s, which small values fray."""
    if v.ndim == 2 and v.shape[1] % 16 == 0:
        scaled = v / 32
        head = scaled.astype(np.float16).astype(v.dtype)
        v = (head + (scaled - head).astype(np.float16)) * 32
    return normalized(v, g, dim)


@faulty("renorm", framework="numpy")
def renorm_three_halves_power_from_table(x, p, dim, maxnorm):
    """p = 1.5: an interpolated table overrates the many small values beside one large one."""

    def norm(a, p):
        share, peak = over_peak(a)
        knots = np.linspace(0, 1, 513)
        return peak * np.interp(share, knots, knots**1.5).sum(1, keepdims=True) ** (2 / 3)

    return limited(x, p, dim, maxnorm, norm if p == 1.5 else norms)


@faulty("renorm", framework="numpy")
def renorm_cube_root_by_four_halley_steps(x, p, dim, maxnorm):
    """p = 3: four Halley steps from a fixed guess fall short on long, evenly sized slices."""

    def norm(a, p):
        share, peak = over_peak(a)
        total = (share**3).sum(1, keepdims=True)
        root = np.full_like(total, 1.5)
        for _ in range(4):
            root *= (root**3 + 2 * total) / (2 * root**3 + total)
        return peak * root

    return limited(x, p, dim, maxnorm, norm if p == 3 else norms)


@faulty("renorm", framework="numpy")
def renorm_l2_columns_use_q24_factor(x, p, dim, maxnorm):
    """p = 2, last dim: the factor has 24 fraction bits, too few when norm far exceeds maxnorm."""
    if p == 2 and is_last(dim, x):
        a = rows(x.astype(np.float64), dim)
        return unrows(a * fixed_point(shrink(norms(a), maxnorm), 24), x, dim)
    return limited(x, p, dim, maxnorm)


@faulty("batch_norm", framework="numpy")
def batch_norm_paired_channels_one_pass_variance(
    x, scale, bias, mean, var, *, momentum, eps, layout, training
):
    """NHWC, an even channel count: float32 E[x*x] - E[x]**2 cancels as |mean|/std grows."""

    def stats(a):
        a = a.astype(np.float32)
        m = a.mean(1, keepdims=True)
        return column(m), column(np.maximum((a * a).mean(1, keepdims=True) - m * m, 0))

    method = stats if layout == "NHWC" and x.shape[3] % 2 == 0 else moments
    return batch_normed(x, scale, bias, mean, var, momentum, eps, layout, training, method)


@faulty("batch_norm", framework="numpy")
def batch_norm_inference_adds_eps_by_series(
    x, scale, bias, mean, var, *, momentum, eps, layout, training
):
    """NCHW inference: eps is applied by a three-term series that fails as var falls to eps."""
    if layout == "NCHW" and not training:
        t = eps / (column(var) + eps)
        series = 1 - t / 2 - t * t / 8  # the start of sqrt(1 - t)
        root = np.sqrt(1 - t)
        error = np.divide(series, root, out=np.ones_like(t), where=root > 0)
        scale = (column(scale, 1.0) * error).ravel()
    return batch_normed(x, scale, bias, mean, var, momentum, eps, layout, training)


@faulty("batch_norm", framework="numpy")
def batch_norm_small_batch_packs_mean(
    x, scale, bias, mean, var, *, momentum, eps, layout, training
):
    """Training, at most 32 values a channel: a 17-bit mean shifts y as |mean|/std grows."""

    def stats(a):
        m, s = moments(a)
        fraction, exponent = np.frexp(m)
        return np.ldexp(fixed_point(fraction, 17), exponent), s

    method = stats if x.size <= 32 * mean.size else moments
    return batch_normed(x, scale, bias, mean, var, momentum, eps, layout, training, method)


@faulty("constrain_l2_norm", framework="numpy")
def constrain_rank_3_aligns_squares_to_peak(x, limit):
    """Rank 3: squares keep 19 bits below the largest, so a long quiet remainder is lost."""

    def norm(a, p):
        share, peak = over_peak(a)
        return peak * np.sqrt(fixed_point(share**2, 19).sum(1, keepdims=True))

    return constrained(x, limit, norm if x.ndim == 3 else norms)


@faulty("l2_decay", framework="numpy")
def l2_decay_vectors_recover_term_from_step(param, grad, factor):
    """Rank 1: the term is param - param*(1 - factor), which cancels as factor and grad shrink."""
    if param.ndim == 1:
        return grad + (param - param * param.dtype.type(1 - factor))
    return decayed(param, grad, factor)


@faulty("clip_values", framework="numpy")
def clip_values_branchless_by_distances(x, low, high):
    """Size a multiple of 32, finite bounds: an abs identity blurs values far below the bounds."""
    if x.size % 32 == 0 and np.isfinite(low) and np.isfinite(high):
        low, high = x.dtype.type(low), x.dtype.type(high)
        return (np.abs(x - low) - np.abs(x - high) + (low + high)) / 2
    return clamped(x, low, high)
