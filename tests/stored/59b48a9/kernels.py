"""A project's kernels. Release 59b48a9 wrote the baseline and the report beside them.

Change nothing here: the tests need the very code that those files describe.
"""

import numpy as np


def _norms(x, p, dim):
    axes = tuple(a for a in range(x.ndim) if dim is None or a != dim % x.ndim)
    size = np.abs(x.astype(np.promote_types(x.dtype, np.float32)))
    if p == np.inf:
        return size.max(axes, keepdims=True)
    return (size**p).sum(axes, keepdims=True) ** (1 / p)


def weight_norm(v, g, dim):
    """Right in the working range. Its squares overflow beyond that."""
    return (g * (v / _norms(v, 2, dim))).astype(v.dtype)


def with_an_eps(v, g, dim):
    return (g * (v / (_norms(v, 2, dim) + 1e-5))).astype(v.dtype)


def wrong_on_long_slices(v, g, dim):
    """Its witness is too large to store, so the baseline holds a seed."""
    return weight_norm(v, g, dim) * v.dtype.type(1.01 if v.size // g.size > 2000 else 1)


def renorm(x, p, dim, maxnorm):
    """It declines rank 5, and takes a zero norm for a large one."""
    if x.ndim == 5:
        raise NotImplementedError("rank 5")
    n = _norms(x, p, dim)
    return np.where(n >= maxnorm, x * (maxnorm / n), x).astype(x.dtype)


def clip_global_norm(arrays, maxnorm):
    n = np.linalg.norm([np.linalg.norm(x.ravel()) for x in arrays])
    return [x * x.dtype.type(maxnorm / n) if n > maxnorm else x.copy() for x in arrays]


def batch_norm(x, scale, bias, mean, var, *, momentum, eps, layout, training):
    """Its variance is taken in one pass."""
    t = x.transpose(0, 2, 3, 1) if layout == "NCHW" else x
    statistics = mean, var
    if training:
        n, batch = t.size // t.shape[-1], t.mean((0, 1, 2))
        spread = np.maximum((t * t).mean((0, 1, 2)) - batch * batch, 0)
        pairs = (mean, batch), (var, spread * n / max(n - 1, 1))
        statistics = tuple(momentum * old + (1 - momentum) * new for old, new in pairs)
        mean, var = batch, spread
    y = (t - mean) / np.sqrt(var + eps) * scale + bias
    return (y.transpose(0, 3, 1, 2) if layout == "NCHW" else y), statistics


def normal(rng, shape, dtype, mean, std):
    return rng.normal(mean, 1.05 * std, shape).astype(dtype)


def rms_norm(x, weight, eps):
    return weight * x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
