"""Batch norm and the unit as a few named steps, so that a variant can replace one of them."""

from functools import partial
from types import SimpleNamespace

import numpy as np


def wide(x):
    return x.astype(np.float64 if x.dtype == np.float64 else np.float32)


def total(rows):
    """Down each column, pairwise."""
    return np.ascontiguousarray(rows.T).sum(axis=1)


def last(x, layout):
    return x if layout == "NHWC" else x.transpose(0, 2, 3, 1)


def restored(x, layout):
    return x if layout == "NHWC" else x.transpose(0, 3, 1, 2)


def moments(rows):
    mean = total(rows) / len(rows)
    return mean, total((rows - mean) ** 2) / len(rows)


def taps(x, k, stride, before=None, mode="constant"):
    """(i, j, what filter position (i, j) meets), channels last."""
    pad = (k - 1) // 2
    height, width = ((side + 2 * pad - k) // stride + 1 for side in x.shape[1:3])
    top, left = before or (pad, pad)
    x = np.pad(x, ((0, 0), (top, k), (left, k), (0, 0)), mode=mode)
    for i, j in np.ndindex(k, k):
        yield i, j, x[:, i::stride, j::stride][:, :height, :width]


def convolve(x, w, stride, **padding):
    return sum(
        np.tensordot(tap, w[:, i, j], (3, 1))
        for i, j, tap in taps(x, w.shape[1], stride, **padding)
    )


def normalize(steps, x, scale, bias, mean, var, momentum, eps, training):
    rows, stats = x.reshape(-1, x.shape[-1]), (mean, var)
    if training:
        mean, var = steps.moments(rows)
        batch = mean, steps.unbias(var, x.shape, eps)
        stats = tuple(
            steps.blend(old, new, momentum).astype(old.dtype)
            for old, new in zip(stats, batch, strict=True)
        )
    return steps.affine(rows, mean, steps.rstd(var, eps), scale, bias).reshape(x.shape), stats


STEPS = {
    "read": lambda x, layout: wide(last(x, layout)),
    "moments": moments,
    "unbias": lambda var, shape, eps: var * (1 + 1 / (int(np.prod(shape[:3])) - 1)),
    "blend": lambda old, new, momentum: momentum * old + (1 - momentum) * new,
    "rstd": lambda var, eps: 1 / np.sqrt(var + eps),
    "affine": lambda rows, mean, rstd, scale, bias: (rows - mean) * rstd * scale + bias,
    "convolve": convolve,
    "finish": lambda y, r: np.maximum(y + r, 0),
    "stored": lambda y, dtype: y,
}


def batch_norm_of(**replaced):
    steps = SimpleNamespace(**STEPS | replaced)

    def batch_norm(x, scale, bias, mean, var, *, momentum, eps, layout, training):
        rows = steps.read(x, layout)
        y, stats = normalize(steps, rows, scale, bias, mean, var, momentum, eps, training)
        return restored(y, layout).astype(x.dtype), stats

    return batch_norm


def unit_of(**replaced):
    steps = SimpleNamespace(**STEPS | replaced)

    def unit(x, main, z, shortcut, *, stride, stride_z, momentum, eps, layout, training):
        def branch(x, arrays, stride):
            c = steps.convolve(steps.read(x, layout), steps.read(arrays[0], layout), stride)
            c = steps.stored(c, x.dtype)
            y, stats = normalize(steps, c, *arrays[1:], momentum, eps, training)
            return steps.stored(y, x.dtype), stats

        (y, stats), r, shortcut_stats = branch(x, main, stride), 0, None
        if shortcut is not None:
            r, shortcut_stats = branch(z, shortcut, stride_z)
        elif z is not None:
            r = steps.read(z, layout)
        return restored(steps.finish(y, r), layout).astype(x.dtype), stats, shortcut_stats

    return unit


def _replacing(build, step):
    return lambda function: build(**{step: function})


batch_norm, unit = batch_norm_of(), unit_of()
in_batch_norm, in_unit = partial(_replacing, batch_norm_of), partial(_replacing, unit_of)
