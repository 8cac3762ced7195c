"""Correct normalizations in NumPy, each by another route."""

import numpy as np
from marks import correct


def _wide(x):
    """A contiguous copy in float32 or wider."""
    return x.astype(np.float64 if x.dtype == np.float64 else np.float32, order="C")


def _sum(x):
    return x.sum(-1, keepdims=True)


def _mean(x):
    return x.mean(-1, keepdims=True)


def _running_mean(x):
    return np.cumsum(x, -1)[..., -1:] / x.shape[-1]


def _blocks(x, size):
    """The last axis as (blocks, size), padded with zeros."""
    padding = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % size)]
    return np.pad(x, padding).reshape(*x.shape[:-1], -1, size)


def _affine(y, weight, bias=None):
    y = y if weight is None else y * _wide(weight)
    return y if bias is None else y + _wide(bias)


def _per_channel(parameter, x):
    return None if parameter is None else parameter.reshape(-1, *[1] * (x.ndim - 2))


def _mean_square(x):
    return _mean(x * x)


def _length(x):
    return np.sqrt(_sum(x * x))


def _hypot_tree(x):
    x = np.abs(x)
    while x.shape[-1] > 1:
        pairs = _blocks(x, 2)
        x = np.hypot(pairs[..., 0], pairs[..., 1])
    return x


def _peak_scaled_length(x):
    peak = np.abs(x).max(-1, keepdims=True)
    return peak * _length(x / np.where(peak > 0, peak, 1))


def _length_of_lengths(x):
    return _length(_length(_blocks(x, min(128, x.shape[-1])))[..., 0])


def _two_pass(x):
    mean = _mean(x)
    return mean, _mean_square(x - mean)


def _corrected_two_pass(x):
    mean = _mean(x)
    drift = _mean(x - mean)
    return mean + drift, np.maximum(_mean_square(x - mean) - drift * drift, 0)


def _welford(x):
    """Each lane takes up to 16 updates, and then the lanes are pooled."""
    n = x.shape[-1]
    lanes = -(-n // 16)
    count = np.zeros(lanes, x.dtype)
    mean, m2 = np.zeros((2, *x.shape[:-1], lanes), x.dtype)
    for start in range(0, n, lanes):
        value = x[..., start : start + lanes]
        live = np.s_[..., : value.shape[-1]]
        count[live] += 1
        delta = value - mean[live]
        mean[live] += delta / count[live]
        m2[live] += delta * (value - mean[live])
    pooled = _sum(count * mean) / n
    return pooled, _sum(m2 + count * (mean - pooled) ** 2) / n


def _chan(x):
    count, mean, m2 = 0, 0, 0
    for block in np.array_split(x, min(12, x.shape[-1]), axis=-1):
        size = block.shape[-1]
        block_mean, block_var = _two_pass(block)
        delta, share = block_mean - mean, size / (count + size)
        mean = mean + delta * share
        m2 = m2 + size * block_var + delta * delta * (count * share)
        count += size
    return mean, m2 / count


def _standardize(x, eps, moments=_two_pass):
    mean, var = moments(x)
    return (x - mean) / np.sqrt(var + eps)


def _rms(x, weight, eps, mean_square=_mean_square):
    wide = _wide(x)
    return _affine(wide / np.sqrt(mean_square(wide) + eps), weight).astype(x.dtype)


def _layer(x, weight, bias, eps, moments=_two_pass):
    return _affine(_standardize(_wide(x), eps, moments), weight, bias).astype(x.dtype)


def _group(x, groups, weight, bias, eps, moments=_two_pass):
    y = _standardize(_wide(x).reshape(len(x), groups, -1), eps, moments).reshape(x.shape)
    return _affine(y, _per_channel(weight, x), _per_channel(bias, x)).astype(x.dtype)


def _unit(x, eps, length=_length):
    return x / np.maximum(length(x), eps)


def _l2(x, dim, eps, length=_length):
    rows = _wide(np.moveaxis(x, dim, -1))
    return np.moveaxis(_unit(rows, eps, length), -1, dim).astype(x.dtype)


def _power_step(matrix, u, v, eps, length=_length):
    v = _unit(u @ matrix, eps, length)
    return _unit(matrix @ v, eps, length), v


def _rayleigh(matrix, u, v):
    return u @ (matrix @ v)


def _spectral(w, u, v, steps, eps, step=_power_step, sigma=_rayleigh):
    matrix, left, right = _wide(w).reshape(len(w), -1), _wide(u), _wide(v)
    for _ in range(steps):
        left, right = step(matrix, left, right, eps)
    scaled = (matrix / sigma(matrix, left, right)).reshape(w.shape)
    return scaled.astype(w.dtype), (left.astype(u.dtype), right.astype(v.dtype))


@correct("rms_norm", framework="numpy")
def rms_sequential_sum(x, weight, eps):
    """One accumulator runs along the row."""
    return _rms(x, weight, eps, lambda x: _running_mean(x * x))


@correct("rms_norm", framework="numpy")
def rms_peak_scaled(x, weight, eps):
    """The row is divided by its peak before it is squared."""
    return _rms(x, weight, eps, lambda x: _peak_scaled_length(x) ** 2 / x.shape[-1])


@correct("rms_norm", framework="numpy")
def rms_by_hypot(x, weight, eps):
    """A tree of hypots gives the length, and one more takes in eps."""
    wide = _wide(x)
    rms = np.hypot(_hypot_tree(wide) * x.shape[-1] ** -0.5, eps**0.5)
    return _affine(wide / rms, weight).astype(x.dtype)


@correct("rms_norm", framework="numpy")
def rms_prescaled_lanes(x, weight, eps):
    """Terms are scaled by 1/n and summed in 32 strided lanes."""
    n = x.shape[-1]
    return _rms(x, weight, eps, lambda x: _sum(_blocks(x * (x * (1 / n)), min(32, n)).sum(-2)))


@correct("rms_norm", framework="numpy")
def rms_weight_first(x, weight, eps):
    """The weight goes on first, and then sqrt(n / (sum x^2 + n eps))."""
    wide, n = _wide(x), x.shape[-1]
    return (_affine(wide, weight) * np.sqrt(n / (_sum(wide * wide) + n * eps))).astype(x.dtype)


@correct("layer_norm", framework="numpy")
def layer_welford(x, weight, bias, eps):
    """Welford's updates in strided lanes."""
    return _layer(x, weight, bias, eps, _welford)


@correct("layer_norm", framework="numpy")
def layer_chan(x, weight, bias, eps):
    """Chan's merge over ragged blocks."""
    return _layer(x, weight, bias, eps, _chan)


@correct("layer_norm", framework="numpy")
def layer_corrected_two_pass(x, weight, bias, eps):
    """The second pass also measures the error of the first."""
    return _layer(x, weight, bias, eps, _corrected_two_pass)


@correct("layer_norm", framework="numpy")
def layer_sequential_sums(x, weight, bias, eps):
    """Running sums throughout, with the mean refined once."""

    def moments(x):
        mean = _running_mean(x)
        mean = mean + _running_mean(x - mean)
        return mean, _running_mean((x - mean) ** 2)

    return _layer(x, weight, bias, eps, moments)


@correct("layer_norm", framework="numpy")
def layer_folded(x, weight, bias, eps):
    """Statistics and parameters fold into one scale and one shift."""
    wide = _wide(x)
    mean, var = _two_pass(wide)
    scale = _affine(1 / np.sqrt(var + eps), weight)
    return (wide * scale + _affine(-mean * scale, None, bias)).astype(x.dtype)


@correct("add_rms_norm", framework="numpy")
def add_rms_of_stored_sum(x, residual, weight, eps):
    """The sum is rounded to storage and then normalized."""
    total = (_wide(x) + _wide(residual)).astype(x.dtype)
    return _rms(total, weight, eps), total


@correct("add_rms_norm", framework="numpy")
def add_rms_of_wide_sum(x, residual, weight, eps):
    """The unrounded sum is normalized, by a norm of partial norms."""
    total = _wide(x) + _wide(residual)
    y = _rms(total, weight, eps, lambda x: _length_of_lengths(x) ** 2 / x.shape[-1])
    return y.astype(x.dtype), total.astype(x.dtype)


@correct("group_norm", framework="numpy")
def group_welford(x, groups, weight, bias, eps):
    """Welford's updates over each group."""
    return _group(x, groups, weight, bias, eps, _welford)


@correct("group_norm", framework="numpy")
def group_pooled_channels(x, groups, weight, bias, eps):
    """The variance within channels plus the variance between them."""

    def moments(rows):
        means, variances = _two_pass(rows.reshape(len(x), groups, x.shape[1] // groups, -1))
        mean, between = _two_pass(means[..., 0])
        return mean, between + _mean(variances[..., 0])

    return _group(x, groups, weight, bias, eps, moments)


@correct("l2_normalize", framework="numpy")
def l2_by_hypot(x, dim, eps):
    """A tree of hypots."""
    return _l2(x, dim, eps, _hypot_tree)


@correct("l2_normalize", framework="numpy")
def l2_norm_of_norms(x, dim, eps):
    """The norm of the norms of blocks."""
    return _l2(x, dim, eps, _length_of_lengths)


@correct("spectral_norm", framework="numpy")
def spectral_peak_scaled(w, u, v, steps, eps):
    """Peak-scaled lengths, and sigma as (u^T W) v."""

    def step(matrix, u, v, eps):
        return _power_step(matrix, u, v, eps, _peak_scaled_length)

    return _spectral(w, u, v, steps, eps, step, lambda matrix, u, v: (u @ matrix) @ v)


@correct("spectral_norm", framework="numpy")
def spectral_outer_product(w, u, v, steps, eps):
    """Sigma as the inner product of W with u v^T."""
    return _spectral(
        w, u, v, steps, eps, sigma=lambda matrix, u, v: (np.outer(u, v) * matrix).sum()
    )
