"""Correct implementations that take unusual floating-point routes, to look for false alarms.

A model wrote them from a list of what correct code may do, without sight of the error bounds.
"""

import math

import ml_dtypes
import numpy as np
from marks import correct


def _wide(x):
    return x.astype(np.float64 if x.dtype == np.float64 else np.float32)


def _rows(x, dim):
    """A wide copy with one slice in each row."""
    if dim is None:
        return _wide(x).reshape(1, -1)
    return np.moveaxis(_wide(x), dim, 0).reshape(x.shape[dim], -1)


def _spread(values, x, dim):
    """One value for each slice, shaped to broadcast against x."""
    shape = [1] * x.ndim
    if dim is not None:
        shape[dim] = -1
    return values.reshape(shape)


def _tiles(rows, width):
    """Each row, padded with zeros and cut into pieces of the given width."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % width)))
    return padded.reshape(len(rows), -1, width)


def _running_sum(terms):
    """Sums the last axis strictly from left to right."""
    return np.cumsum(terms, axis=-1)[..., -1]


def _or_one(divisor):
    return np.where(divisor == 0, 1, divisor)


def _stored(x, dtype):
    """Rounds to the precision of dtype, with the exponent kept apart so that it stays in range."""
    mantissa, exponent = np.frexp(x)
    return np.ldexp(mantissa.astype(dtype).astype(x.dtype), exponent)


def _flushed(x, dtype):
    """Casts to dtype as hardware that writes no subnormals does."""
    return np.where(np.abs(x) < float(ml_dtypes.finfo(dtype).tiny), 0, x).astype(dtype)


def _newton_rsqrt(x):
    """1/√x from the integer-shift guess and Newton steps."""
    if x.dtype == np.float64:
        bits, magic, steps = np.int64, 0x5FE6EB50C7B537A9, 4
    else:
        bits, magic, steps = np.int32, 0x5F3759DF, 3
    root = (magic - (x.view(bits) >> 1)).view(x.dtype)
    for _ in range(steps):
        root = root * (1.5 - 0.5 * x * root * root)
    return root


def _torch_wide(x):
    return x if x.element_size() == 8 else x.float()


def _torch_rows(x, dim):
    if dim is None:
        return x.reshape(1, -1)
    return x.movedim(dim, 0).reshape(x.shape[dim], -1)


# Weight norm


@correct("weight_norm")
def weight_norm_hypot_chain(v, g, dim):
    """One hypot for each element, then a division by norm/g."""
    norm = _spread(np.hypot.reduce(np.abs(_rows(v, dim)), axis=1), v, dim)
    gain = _wide(g)
    scaled = _wide(v) / (_or_one(norm) / _or_one(gain))
    return np.where(gain == 0, 0, scaled).astype(v.dtype)


@correct("weight_norm")
def weight_norm_running_scale(v, g, dim):
    """LAPACK's old nrm2 in as few lanes as 512 steps allow, with the lanes joined by hypot."""
    rows = np.abs(_rows(v, dim))
    steps = _tiles(rows, math.ceil(rows.shape[1] / 512))
    scale = np.zeros_like(steps[:, 0])
    squares = np.ones_like(scale)
    for size in steps.swapaxes(0, 1):
        larger = np.maximum(scale, size)
        ratio = np.minimum(scale, size) / _or_one(larger)
        squares = np.where(size > scale, 1 + squares * ratio * ratio, squares + ratio * ratio)
        scale = larger
    norm = np.hypot.reduce(scale * np.sqrt(squares), axis=1)
    return (_wide(v) * _wide(g) / _spread(_or_one(norm), v, dim)).astype(v.dtype)


@correct("weight_norm")
def weight_norm_descending_mean_square(v, g, dim):
    """Scales by the mean magnitude and 1/n, adds the largest first, and takes no square root."""
    sizes = np.sort(np.abs(_rows(v, dim)), axis=1)[:, ::-1]
    share = 1 / sizes.shape[1]
    inverse = 1 / _or_one(_running_sum(sizes * share))
    scaled = sizes * inverse[:, None]
    root = _newton_rsqrt(_running_sum(scaled * share * scaled))
    unit = _wide(v) * _spread(inverse, v, dim) * _spread(root, v, dim)
    return (unit * (_wide(g) * math.sqrt(share))).astype(v.dtype)


@correct("weight_norm")
def weight_norm_stored_between_kernels(v, g, dim):
    """The norm and the factor pass through storage precision, and the result is flushed."""
    tiles = _tiles(_rows(v, dim), 96)
    partial = np.sqrt(_running_sum(tiles * tiles))
    norm = _stored(np.sqrt(_running_sum(partial * partial)), v.dtype)
    factor = _stored(_wide(g) / _spread(_or_one(norm), v, dim), v.dtype)
    return _flushed(_wide(v) * factor, v.dtype)


@correct("weight_norm")
def weight_norm_axis_by_axis(v, g, dim):
    """A norm of norms, one axis at a time, with a new scale and a reciprocal root at each."""
    norm = np.abs(_wide(v))
    for axis in range(v.ndim):
        if dim is None or axis != dim % v.ndim:
            scale = _or_one(norm.max(axis, keepdims=True)) * 0.3
            squares = np.square(norm / scale).sum(axis, keepdims=True)
            norm = scale * (squares * (1 / np.sqrt(_or_one(squares))))
    return (_wide(v) * (1 / _or_one(norm)) * _wide(g)).astype(v.dtype)


@correct("weight_norm", framework="torch")
def weight_norm_newton_from_coarse_seed(v, g, dim):
    """An 8-bit reciprocal root without a gradient; autograd sees only the Newton steps."""
    scaled = _torch_wide(v) * 0.3
    squares = _torch_rows(scaled, dim).flip(1).square().cumsum(1)[:, -1]
    root = squares.detach().rsqrt().bfloat16().to(squares.dtype)
    for _ in range(4):
        root = root + 0.5 * root * (1 - squares * root * root)
    return (scaled * (_spread(root, v, dim) * _torch_wide(g))).to(v.dtype)


@correct("weight_norm", framework="jax")
def weight_norm_exp2_of_dot(v, g, dim):
    """A dot product of terms scaled by their maximum, raised to −1/2 by exp2 and log2."""
    import jax
    import jax.numpy as jnp

    wide = v.astype(jnp.promote_types(v.dtype, jnp.float32))
    axes = tuple(axis for axis in range(v.ndim) if dim is None or axis != dim % v.ndim)
    kept = tuple(axis for axis in range(v.ndim) if axis not in axes)
    scaled = wide / jax.lax.stop_gradient(jnp.abs(wide).max(axes, keepdims=True))
    squares = jax.lax.dot_general(scaled, scaled, ((axes, axes), (kept, kept)), precision="highest")
    root = _spread(jnp.exp2(-0.5 * jnp.log2(squares)), v, dim)
    return (scaled * root * g.astype(wide.dtype)).astype(v.dtype)


# Renorm


@correct("renorm")
def renorm_in_units_of_the_limit(x, p, dim, maxnorm):
    """Compares the running sum of (|x|/maxnorm)ᵖ with 1, before any root is taken."""
    if maxnorm == 0:
        return np.where(x == 0, x, np.zeros_like(x))
    sizes = np.abs(_rows(x, dim)) * (1 / maxnorm)
    if p == math.inf:
        total, power = sizes.max(axis=1), -1
    else:
        total, power = _running_sum(sizes**p), -1 / p
    total = _spread(total, x, dim)
    return np.where(total > 1, (_wide(x) * np.maximum(total, 1) ** power).astype(x.dtype), x)


@correct("renorm")
def renorm_exp2_log2(x, p, dim, maxnorm):
    """Every power and the root go through exp2 and log2, on terms scaled by their maximum."""
    sizes = np.abs(_rows(x, dim))
    norm = sizes.max(axis=1)
    if p != math.inf:
        with np.errstate(divide="ignore"):
            terms = np.exp2(p * np.log2(sizes * (1 / _or_one(norm))[:, None]))
            norm = norm * np.exp2(np.log2(_running_sum(terms[:, ::-1])) * (1 / p))
    norm = _spread(norm, x, dim)
    scaled = _wide(x) / _or_one(norm) * np.minimum(norm, maxnorm)
    return np.where(norm > maxnorm, scaled.astype(x.dtype), x)


@correct("renorm")
def renorm_tree_of_pair_norms(x, p, dim, maxnorm):
    """A binary tree of the p-norm's own hypot, and a factor rounded to storage precision."""
    norms = np.abs(_rows(x, dim))
    while norms.shape[1] > 1:
        left, right = np.moveaxis(_tiles(norms, 2), 2, 0)
        norms = np.maximum(left, right)
        if p != math.inf:
            norms = norms * (1 + (np.minimum(left, right) / _or_one(norms)) ** p) ** (1 / p)
    norm = _spread(norms, x, dim)
    factor = _stored(np.minimum(norm, maxnorm) * (1 / _or_one(norm)), x.dtype)
    return np.where(norm > maxnorm, (_wide(x) * factor).astype(x.dtype), x)


@correct("renorm")
def renorm_streamed_norm(x, p, dim, maxnorm):
    """Carries the norm itself over up to 1000 chunks, with a power and a root at every one."""
    sizes = np.abs(_rows(x, dim))
    norm = np.zeros_like(sizes[:, 0])
    for chunk in _tiles(sizes, math.ceil(sizes.shape[1] / 1000)).swapaxes(0, 1):
        top = np.maximum(norm, chunk.max(axis=1))
        if p == math.inf:
            norm = top
        else:
            scale = _or_one(top)
            total = (norm / scale) ** p + ((chunk / scale[:, None]) ** p).sum(axis=1)
            norm = scale * total ** (1 / p)
    norm = _spread(norm, x, dim)
    scaled = _wide(x) * np.minimum(norm, maxnorm) / _or_one(norm)
    return np.where(norm > maxnorm, scaled.astype(x.dtype), x)


@correct("renorm", framework="torch")
def renorm_power_mean(x, p, dim, maxnorm):
    """The power mean of terms scaled by their mean magnitude, times the p-th root of n."""
    wide = _torch_wide(x)
    rows = _torch_rows(wide, dim)
    scale = rows.detach().abs().mean(1)
    zero = scale == 0
    # Ones stand in for a zero slice, so that no root of zero reaches the gradient.
    scaled = rows.masked_fill(zero[:, None], 1) / scale.masked_fill(zero, 1)[:, None]
    if p == math.inf:
        norm = scaled.abs().amax(1) * scale
    else:
        count = rows.shape[1]
        terms = scaled * scaled if p == 2 else scaled.abs() ** p
        norm = (terms * (1 / count)).sum(1) ** (1 / p) * (scale * count ** (1 / p))
    # With a limit of 0 the result is 0 all around a zero slice, and so is the gradient.
    over = _spread((norm > maxnorm) | (maxnorm == 0), x, dim)
    factor = _spread(norm + zero, x, dim).masked_fill(~over, 1).reciprocal() * maxnorm
    return (wide * factor).where(over, wide).to(x.dtype)


# Global clipping and decay


@correct("clip_global_norm")
def clip_global_norm_hypot_of_hypots(arrays, maxnorm):
    """A hypot chain in each array and another across them; the divisor has storage precision."""
    norm = np.hypot.reduce([np.hypot.reduce(np.abs(_wide(a)).ravel()) for a in arrays])
    if norm <= maxnorm:
        return [a.copy() for a in arrays]
    excess = _stored(norm / maxnorm, arrays[0].dtype)
    return [(_wide(a) / excess).astype(a.dtype) for a in arrays]


@correct("clip_global_norm", framework="torch")
def clip_global_norm_weighted_means(arrays, maxnorm):
    """Mean squares in units of the limit, weighted by size, and a refined reciprocal root."""
    wides = [_torch_wide(a) for a in arrays]
    total = sum((a * (1 / maxnorm)).square().mean() * a.numel() for a in reversed(wides))
    if total <= 1:
        return [a.clone() for a in arrays]
    root = total.rsqrt()
    root = root * (1.5 - 0.5 * total * root * root)
    return [(wide * root).to(a.dtype) for wide, a in zip(wides, arrays, strict=True)]


@correct("l2_decay")
def l2_decay_split_factor(param, grad, factor):
    """The factor is a head in storage precision plus a tail, and each is added in turn."""
    wide = _wide(param)
    head = _stored(wide.dtype.type(factor), param.dtype)
    tail = factor - float(head)
    return ((_wide(grad) + tail * wide) + head * wide).astype(grad.dtype)


# Batch norm


def _channel_axis(layout):
    return 1 if layout == "NCHW" else 3


def _blend(old, batch, momentum):
    return momentum * old + (1 - momentum) * batch


@correct("batch_norm")
def batch_norm_folded_running_sums(x, scale, bias, mean, var, *, momentum, eps, layout, training):
    """Running sums of terms scaled by 1/n, and one folded map x·a + b with a Newton root."""
    axis = _channel_axis(layout)
    state = mean, var
    if training:
        rows = _rows(x, axis)
        count = rows.shape[1]
        mean = _running_sum(rows * (1 / count))
        centred = rows - mean[:, None]
        var = _running_sum(centred * (1 / count) * centred)
        unbiased = var * (count / max(count - 1, 1))
        state = _blend(state[0], mean, momentum), _blend(state[1], unbiased, momentum)
    slope = scale * _newton_rsqrt(var + eps)
    offset = bias - mean * slope
    return (_wide(x) * _spread(slope, x, axis) + _spread(offset, x, axis)).astype(x.dtype), state


@correct("batch_norm")
def batch_norm_welford_lanes(x, scale, bias, mean, var, *, momentum, eps, layout, training):
    """Welford's update for up to 512 steps in each lane, then one merge of the lanes."""
    axis = _channel_axis(layout)
    state = mean, var
    if training:
        rows = _rows(x, axis)
        count = rows.shape[1]
        lanes = math.ceil(count / 512)
        means, squares, seen = np.zeros((3, len(rows), lanes), rows.dtype)
        for start in range(0, count, lanes):
            chunk = rows[:, start : start + lanes]
            live = np.s_[:, : chunk.shape[1]]
            seen[live] += 1
            delta = chunk - means[live]
            means[live] += delta * (1 / seen[live])
            squares[live] += delta * (chunk - means[live])
        mean = (means * (seen / count)).sum(axis=1)
        total = (squares + seen * np.square(means - mean[:, None])).sum(axis=1)
        var = total / count
        unbiased = total / max(count - 1, 1)
        state = _blend(state[0], mean, momentum), _blend(state[1], unbiased, momentum)
    unit = (_wide(x) - _spread(mean, x, axis)) / _spread(np.sqrt(var + eps), x, axis)
    return (unit * _spread(scale, x, axis) + _spread(bias, x, axis)).astype(x.dtype), state


@correct("batch_norm")
def batch_norm_hypot_deviation(x, scale, bias, mean, var, *, momentum, eps, layout, training):
    """The deviation is a hypot chain, √eps joins it by hypot, and x and the mean scale apart."""
    axis = _channel_axis(layout)
    state = mean, var
    deviation = np.sqrt(var)
    if training:
        rows = _rows(x, axis)
        count = rows.shape[1]
        mean = _running_sum(np.sort(rows, axis=1)) / count
        norm = np.hypot.reduce(np.abs(rows - mean[:, None]), axis=1)
        deviation = norm / math.sqrt(count)
        unbiased = np.square(norm / math.sqrt(max(count - 1, 1)))
        state = _blend(state[0], mean, momentum), _blend(var, unbiased, momentum)
    inverse = 1 / np.hypot(deviation, math.sqrt(eps))
    unit = _wide(x) * _spread(inverse, x, axis) - _spread(mean * inverse, x, axis)
    return (unit * _spread(scale, x, axis) + _spread(bias, x, axis)).astype(x.dtype), state


@correct("batch_norm")
def batch_norm_helmert_stored(x, scale, bias, mean, var, *, momentum, eps, layout, training):
    """The variance from prefix means, an exp2 root, and two roundings before the bias is added."""
    axis = _channel_axis(layout)
    state = mean, var
    if training:
        rows = _rows(x, axis)
        count = rows.shape[1]
        pivot = rows.mean(axis=1)
        shifted = rows - pivot[:, None]
        seen = np.arange(1, count + 1, dtype=rows.dtype)
        prefix = np.cumsum(shifted, axis=1) / seen
        total = (np.square(shifted[:, 1:] - prefix[:, :-1]) * (seen[:-1] / seen[1:])).sum(axis=1)
        mean, var = pivot + prefix[:, -1], total / count
        unbiased = total / max(count - 1, 1)
        state = _blend(state[0], mean, momentum), _blend(state[1], unbiased, momentum)
    root = np.exp2(-0.5 * np.log2(var + eps))
    unit = _stored((_wide(x) - _spread(mean, x, axis)) * _spread(root, x, axis), x.dtype)
    scaled = _stored(unit * _spread(scale, x, axis), x.dtype)
    return _flushed(scaled + _spread(bias, x, axis), x.dtype), state


@correct("batch_norm", framework="torch")
def batch_norm_merged_instances(x, scale, bias, mean, var, *, momentum, eps, layout, training):
    """Each image's own statistics, joined by the law of total variance, then a folded addcmul."""
    axis = _channel_axis(layout)
    wide = _torch_wide(x)
    state = mean, var
    if training:
        images = wide.movedim(axis, 1).flatten(2)
        count = images.shape[0] * images.shape[2]
        pivot = images.detach().mean((0, 2))
        shifted = images - pivot[:, None]
        means = shifted.mean(2)
        within = (shifted - means[:, :, None]).square().mean(2).mean(0)
        between = (means - means.mean(0)).square().mean(0)
        mean, var = pivot + means.mean(0), within + between
        unbiased = var.detach() * (count / max(count - 1, 1))
        state = mean.detach().lerp(state[0], momentum), unbiased.lerp(state[1], momentum)
    slope = scale * (var + eps).rsqrt()
    offset = bias.addcmul(mean, slope, value=-1)
    return _spread(offset, x, axis).addcmul(wide, _spread(slope, x, axis)).to(x.dtype), state
