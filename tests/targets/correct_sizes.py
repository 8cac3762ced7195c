"""Correct kernels with tiles, two-stage reductions and special paths for sizes."""

import numpy as np
import torch
from marks import correct


def wide(x):
    return x.astype(np.float64 if x.dtype == np.float64 else np.float32)


def rows(x, dim):
    """One contiguous row for each slice."""
    if dim is None:
        return np.ascontiguousarray(x).reshape(1, -1)
    return np.ascontiguousarray(np.moveaxis(x, dim, 0)).reshape(x.shape[dim], -1)


def unrows(a, like, dim):
    if dim is not None:
        a = np.moveaxis(a.reshape(np.moveaxis(like, dim, 0).shape), 0, dim)
    return a.reshape(like.shape).astype(like.dtype, order="C")


def two_stage(a, tile=256):
    """Row sums, as a column: whole tiles first, then their partials and the tail."""
    whole = a.shape[1] // tile * tile
    partials = a[:, :whole].reshape(len(a), whole // tile, tile).sum(2)
    return partials.sum(1, keepdims=True) + a[:, whole:].sum(1, keepdims=True)


def split_k(a):
    return two_stage(a, -(-a.shape[1] // 12) if a.shape[1] > 1536 else 128)


def norms(a, p=2, total=two_stage):
    a = np.abs(a)
    peak = a.max(1, keepdims=True)
    if p == np.inf:
        return peak
    shift = np.frexp(peak)[1]
    sums = total(np.ldexp(a, -shift) ** p).astype(np.float64)
    return np.ldexp(sums ** (1 / p), shift).astype(a.dtype)


def shrink(n, limit):
    return np.divide(limit, n, out=np.ones_like(n), where=n > limit)


def normalized(v, g, dim, norm=norms):
    a = rows(wide(v), dim)
    with np.errstate(invalid="ignore", divide="ignore"):
        return unrows(a / norm(a) * wide(g).reshape(-1, 1), v, dim)


def limited(x, p, dim, maxnorm, norm=norms):
    a = rows(wide(x), dim)
    return unrows(a * shrink(norm(a, p), maxnorm), x, dim)


def joint_norm(arrays, p=2):
    each = [norms(rows(a.astype(np.float64), None), p) for a in arrays if a.size]
    return norms(np.hstack([np.zeros((1, 1)), *each]), p).item()


def clipped(arrays, n, maxnorm):
    factor = maxnorm / n if n > maxnorm else 1.0
    return [np.asarray(a.astype(np.float64) * factor).astype(a.dtype) for a in arrays]


def column(vector, default=None):
    return default if vector is None else vector.astype(np.float64).reshape(-1, 1)


def channel_axis(layout):
    return {"NCHW": 1, "NHWC": 3}[layout]


def moments(a, total=two_stage):
    """The mean and biased variance of each row, by a corrected two-pass method."""
    n = a.shape[1]
    mean = total(a) / n
    d = a - mean
    rest = total(d) / n
    return mean + rest, total((d - rest) ** 2) / n


def blend(old, batch, momentum):
    """The running update: momentum weighs the old value."""
    return (momentum * column(old) + (1 - momentum) * batch).ravel().astype(old.dtype)


def unbiased(var, n):
    """The variance that enters the running statistics."""
    return var * (n / max(n - 1, 1))


def batch_normed(x, scale, bias, mean, var, momentum, eps, layout, training, stats=moments):
    axis = channel_axis(layout)
    a = rows(x.astype(np.float64), axis)
    if training:
        m, s = stats(a)
        new = blend(mean, m, momentum), blend(var, unbiased(s, a.shape[1]), momentum)
    else:
        m, s, new = column(mean), column(var), (mean.copy(), var.copy())
    y = (a - m) * (column(scale, 1.0) / np.sqrt(s + eps)) + column(bias, 0.0)
    return unrows(y, x, axis), new


def convolve(x, w, stride):
    """NHWC cross-correlation, one product for each tap."""
    k = w.shape[1]
    pad = (k - 1) // 2
    x = np.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    high, broad = x.shape[1] - k + 1, x.shape[2] - k + 1
    return sum(
        np.tensordot(x[:, i : i + high : stride, j : j + broad : stride], w[:, i, j], (3, 1))
        for i, j in np.ndindex(k, k)
    )


def unit(x, main, z, shortcut, stride, stride_z, momentum, eps, layout, training, conv=convolve):
    axis = channel_axis(layout)

    def last(a):
        return np.moveaxis(a.astype(np.float64), axis, 3)

    def branch(a, params, step):
        c = conv(last(a), last(params[0]), step)
        return batch_normed(c, *params[1:], momentum, eps, "NHWC", training)

    y, stats = branch(x, main, stride)
    r, other = 0.0, None
    if shortcut is not None:
        r, other = branch(z, shortcut, stride_z)
    elif z is not None:
        r = last(z)
    return np.moveaxis(np.maximum(y + r, 0), 3, axis).astype(x.dtype, order="C"), stats, other


def fold_factor(scale, var, eps):
    return column(scale, 1.0) / np.sqrt(column(var) + eps)


def fold_weight(weight, factor, groups, transposed):
    w = weight.astype(np.float64, order="C")
    if transposed:
        w = w.reshape(groups, len(w) // groups, w.shape[1], -1) * factor.reshape(groups, 1, -1, 1)
    else:
        w = w.reshape(len(w), -1) * factor
    return w.reshape(weight.shape).astype(weight.dtype)


def folded(weight, conv_bias, factor, bias, mean, groups, transposed):
    b = (column(conv_bias, 0.0) - column(mean)) * factor + column(bias, 0.0)
    return fold_weight(weight, factor, groups, transposed), b.ravel().astype(weight.dtype)


def torch_rows(x, dim):
    x = x.double()
    return x.reshape(1, -1) if dim is None else x.movedim(dim, 0).reshape(x.shape[dim], -1)


def torch_unrows(a, like, dim):
    if dim is not None:
        a = a.reshape(like.movedim(dim, 0).shape).movedim(0, dim)
    return a.reshape(like.shape).to(like.dtype).contiguous()


def torch_two_stage(a, tile=512):
    if a.shape[1] > tile:
        a = torch.nn.functional.pad(a, (0, -a.shape[1] % tile)).reshape(len(a), -1, tile).sum(2)
    return a.sum(1, keepdim=True)


def torch_normalized(v, g, dim):
    a = torch_rows(v, dim)
    peak = a.detach().abs().amax(1, keepdim=True)
    a = a / torch.where(peak > 0, peak, 1.0)
    return torch_unrows(a / torch_two_stage(a * a).sqrt() * g.double().reshape(-1, 1), v, dim)


@correct("weight_norm", framework="numpy")
def weight_norm_split_k(v, g, dim):
    return normalized(v, g, dim, lambda a: norms(a, 2, split_k))


@correct("weight_norm", framework="numpy")
def weight_norm_in_several_launches(v, g, dim):
    """Launches 65535 slices at a time, and refuses a g of another dtype."""
    if g.dtype != v.dtype:
        raise TypeError("g must have the dtype of v")

    def norm(a):
        return np.vstack([norms(a[i : i + 65535]) for i in range(0, len(a), 65535)])

    return normalized(v, g, dim, norm)


@correct("weight_norm", framework="torch")
def weight_norm_padded_tiles(v, g, dim):
    return torch_normalized(v, g, dim)


@correct("renorm", framework="numpy")
def renorm_tile_chosen_by_shape(x, p, dim, maxnorm):
    def total(a):
        return two_stage(a, 32 if min(a.shape) >= 256 else 1024)

    return limited(x, p, dim, maxnorm, lambda a, p: norms(a, p, total))


@correct("constrain_l2_norm", framework="numpy")
def constrain_norm_of_tile_norms(x, limit):
    def norm(a, p):
        return norms(np.hstack([norms(a[:, i : i + 4096]) for i in range(0, a.shape[1], 4096)]))

    return x.copy() if x.ndim < 2 else limited(x, 2, 0, limit, norm)


@correct("clip_global_norm", framework="numpy")
def clip_global_in_launches_of_48(arrays, maxnorm, p=2):
    partials = [joint_norm(arrays[i : i + 48], p) for i in range(0, len(arrays), 48)]
    return clipped(arrays, joint_norm([np.array(partials)], p), maxnorm)


@correct("clip_values", framework="numpy")
def clip_values_vector_body_and_tail(x, low, high):
    a = x.astype(np.float64).ravel()
    body = a.size // 8 * 8
    parts = np.clip(a[:body].reshape(-1, 8), low, high).ravel(), np.clip(a[body:], low, high)
    return unrows(np.concatenate(parts), x, None)


@correct("l2_decay", framework="numpy")
def l2_decay_in_square_tiles(param, grad, factor):
    w, out = rows(wide(param), 0), rows(wide(grad), 0)
    tile = 128 if min(w.shape) > 128 else 16384
    for i in range(0, w.shape[0], tile):
        for j in range(0, w.shape[1], tile):
            out[i : i + tile, j : j + tile] += factor * w[i : i + tile, j : j + tile]
    return unrows(out, grad, 0)


@correct("batch_norm", framework="numpy")
def batch_norm_merged_tiles(x, scale, bias, mean, var, *, momentum, eps, layout, training):
    """Merges the moments of tiles of 2048 values, each weighed by its count."""

    def stats(a):
        centre = moments(a)[0]
        tiles = [a[:, i : i + 2048] - centre for i in range(0, a.shape[1], 2048)]
        share = np.array([t.shape[1] for t in tiles]) / a.shape[1]
        m, s = (np.hstack(part) for part in zip(*map(moments, tiles), strict=True))
        rest = two_stage(m * share)
        return centre + rest, two_stage((s + (m - rest) ** 2) * share)

    return batch_normed(x, scale, bias, mean, var, momentum, eps, layout, training, stats)


@correct("batch_norm", framework="numpy")
def batch_norm_split_k_refusing(x, scale, bias, mean, var, *, momentum, eps, layout, training):
    """Refuses a missing scale or bias, and training on one value in a channel."""
    if scale is None or bias is None:
        raise TypeError("scale and bias are required")
    if training and x.size == mean.size:
        raise ValueError("training needs more than one value in a channel")
    form = momentum, eps, layout, training
    return batch_normed(x, scale, bias, mean, var, *form, lambda a: moments(a, split_k))


@correct("resnet_unit", framework="numpy")
def unit_split_over_input_channels(
    x, main, z, shortcut, *, stride, stride_z, momentum, eps, layout, training
):
    def conv(a, w, step):
        tile = max(32, -(-a.shape[3] // 8))
        cuts = [slice(i, i + tile) for i in range(0, a.shape[3], tile)]
        return sum(convolve(a[..., cut], w[..., cut], step) for cut in cuts)

    return unit(x, main, z, shortcut, stride, stride_z, momentum, eps, layout, training, conv)


@correct("fold_batch_norm", framework="numpy")
def fold_in_channel_blocks(weight, conv_bias, scale, bias, mean, var, *, eps, groups, transposed):
    factor = fold_factor(scale, var, eps)
    if transposed or len(weight) <= 1024:
        return folded(weight, conv_bias, factor, bias, mean, groups, transposed)
    parts = []
    for i in range(0, len(weight), 1024):
        block = [
            a if a is None else a[i : i + 1024] for a in (weight, conv_bias, factor, bias, mean)
        ]
        parts.append(folded(*block, 1, False))
    return tuple(np.concatenate(part) for part in zip(*parts, strict=True))
