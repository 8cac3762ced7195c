"""Normalizations in NumPy, each with one fault in its values."""

import numpy as np
from correct_norms import (
    _affine,
    _blocks,
    _group,
    _l2,
    _layer,
    _length,
    _mean,
    _mean_square,
    _power_step,
    _rayleigh,
    _rms,
    _spectral,
    _sum,
    _two_pass,
    _unit,
    _wide,
)
from marks import faulty


def _next_power_of_two(n):
    return 1 << (n - 1).bit_length()


def _one_pass(x):
    mean = _mean(x)
    return mean, np.maximum(_mean_square(x) - mean * mean, 0)


def _split(x, size):
    return np.split(x, range(size, x.shape[-1], size), axis=-1)


def _add(x, residual):
    return (_wide(x) + _wide(residual)).astype(x.dtype)


@faulty("rms_norm", dtype="float32", framework="numpy")
def rms_eps_added_to_sum(x, weight, eps):
    """Eps goes in before the division by n."""
    return _rms(x, weight, eps / x.shape[-1])


@faulty("rms_norm", dtype="float32", framework="numpy")
def rms_mean_over_padded_block(x, weight, eps):
    """The sum is divided by the block size, the next power of two."""
    return _rms(x, weight, eps, lambda x: _sum(x * x) / _next_power_of_two(x.shape[-1]))


@faulty("rms_norm", dtype="float32", framework="numpy")
def rms_long_rows_lose_tail(x, weight, eps):
    """The vector path for rows above 2048 has no loop for the last n % 8 squares."""
    n = x.shape[-1]
    seen = n - n % 8 if n > 2048 else n
    return _rms(x, weight, eps, lambda x: _sum(x[..., :seen] ** 2) / n)


@faulty("rms_norm", dtype="bfloat16", framework="numpy")
def rms_lanes_accumulate_in_storage(x, weight, eps):
    """Each of 64 lanes keeps its running sum in the storage dtype."""
    n = x.shape[-1]

    def mean_square(wide):
        terms = _blocks(wide * wide / n, min(64, n)).astype(x.dtype)
        return _sum(_wide(np.cumsum(terms, -2, dtype=x.dtype)[..., -1, :]))

    return _rms(x, weight, eps, mean_square)


@faulty("rms_norm", dtype="float16", framework="numpy")
def rms_squares_before_widening(x, weight, eps):
    """Squares overflow in float16, as reported against LeetCUDA."""
    with np.errstate(over="ignore"):
        return _rms(x, weight, eps, lambda _: _mean(_wide(x * x)))


@faulty("rms_norm", dtype="float32", framework="numpy")
def rms_reads_in_memory_order(x, weight, eps):
    """The second pass ignores the strides, as reported against LightLLM."""
    rms = np.sqrt(_mean_square(_wide(x)) + eps)
    return _affine(_wide(x.ravel("K").reshape(x.shape)) / rms, weight).astype(x.dtype)


@faulty("rms_norm", dtype="float32", framework="numpy")
def rms_unrefined_rsqrt(x, weight, eps):
    """The 12-bit estimate of the reciprocal root gets no Newton step."""
    wide = _wide(x)
    fraction, exponent = np.frexp(1 / np.sqrt(_mean_square(wide) + eps))
    return _affine(wide * np.ldexp(np.rint(fraction * 4096), exponent - 12), weight).astype(x.dtype)


@faulty("rms_norm", dtype="float64", framework="numpy")
def rms_eps_passed_as_float(x, weight, eps):
    """The double kernel takes eps as a float32."""
    return _rms(x, weight, float(np.float32(eps)))


@faulty("rms_norm", dtype="float32", framework="numpy")
def rms_weight_tile_never_advances(x, weight, eps):
    """Every tile of 8192 columns uses the weights of the first."""
    return _rms(x, None if weight is None else np.resize(weight[:8192], len(weight)), eps)


@faulty("rms_norm", dtype="bfloat16", framework="numpy")
def rms_weight_pointer_has_data_type(x, weight, eps):
    """The bytes of a float32 weight are read in the dtype of x."""
    if weight is not None:
        weight = np.ascontiguousarray(weight).view(x.dtype)[: len(weight)]
    return _rms(x, weight, eps)


@faulty("layer_norm", dtype="float32", framework="numpy")
def layer_one_pass_variance(x, weight, bias, eps):
    """E[x^2] - E[x]^2, as reported against torch and Burn."""
    return _layer(x, weight, bias, eps, _one_pass)


@faulty("layer_norm", dtype="float32", framework="numpy")
def layer_unbiased_variance(x, weight, bias, eps):
    """The variance is divided by n - 1."""

    def moments(x):
        return _mean(x), _sum((x - _mean(x)) ** 2) / max(x.shape[-1] - 1, 1)

    return _layer(x, weight, bias, eps, moments)


@faulty("layer_norm", dtype="float32", framework="numpy")
def layer_padding_enters_variance(x, weight, bias, eps):
    """Each padded lane adds mean^2 to the sum of squares, as reported against Liger."""
    n = x.shape[-1]

    def moments(x):
        block = _blocks(x, _next_power_of_two(n))[..., 0, :]
        return _mean(x), _sum((block - _mean(x)) ** 2) / n

    return _layer(x, weight, bias, eps, moments)


@faulty("layer_norm", dtype="float32", framework="numpy")
def layer_merge_without_cross_term(x, weight, bias, eps):
    """Blocks of 4096 are merged without the spread of their means."""

    def moments(x):
        m2 = sum(_sum((block - _mean(block)) ** 2) for block in _split(x, 4096))
        return _mean(x), m2 / x.shape[-1]

    return _layer(x, weight, bias, eps, moments)


@faulty("layer_norm", dtype="float32", framework="numpy")
def layer_mean_of_block_means(x, weight, bias, eps):
    """A short last block counts as much as a full block of 1024."""

    def moments(x):
        mean = _mean(np.concatenate([_mean(block) for block in _split(x, 1024)], -1))
        return mean, _mean_square(x - mean)

    return _layer(x, weight, bias, eps, moments)


@faulty("layer_norm", dtype="float32", framework="numpy")
def layer_bias_needs_weight(x, weight, bias, eps):
    """With no weight the whole affine step is skipped."""
    return _layer(x, weight, None if weight is None else bias, eps)


@faulty("layer_norm", dtype="float32", framework="numpy")
def layer_row_index_wraps(x, weight, bias, eps):
    """Rows from 2^16 on get the statistics of others; apex had a report at that row count."""

    def moments(rows):
        return _two_pass(rows[np.arange(len(rows)).astype(np.uint16)])

    return _layer(x.reshape(-1, x.shape[-1]), weight, bias, eps, moments).reshape(x.shape)


@faulty("layer_norm", dtype="float32", framework="numpy")
def layer_eps_as_floor(x, weight, bias, eps):
    """The root is taken of max(var, eps)."""

    def moments(x):
        mean, var = _two_pass(x)
        return mean, np.maximum(var, eps)

    return _layer(x, weight, bias, 0, moments)


@faulty("layer_norm", dtype="float32", framework="numpy")
def layer_long_rows_take_one_pass(x, weight, bias, eps):
    """Rows too long to cache, above 16384, use E[x^2] - E[x]^2."""
    return _layer(x, weight, bias, eps, _one_pass if x.shape[-1] > 16384 else _two_pass)


@faulty("add_rms_norm", dtype="float32", framework="numpy")
def add_rms_statistics_before_add(x, residual, weight, eps):
    """The squares are those of x alone."""
    total = _add(x, residual)
    return _rms(total, weight, eps, lambda _: _mean_square(_wide(x))), total


@faulty("add_rms_norm", dtype="float32", framework="numpy")
def add_rms_expanded_square(x, residual, weight, eps):
    """The mean square is taken as x^2 + 2xr + r^2, which cancels when r is near -x."""
    a, b, total = _wide(x), _wide(residual), _add(x, residual)
    mean_square = np.maximum(_mean_square(a) + 2 * _mean(a * b) + _mean_square(b), 0)
    return _rms(total, weight, eps, lambda _: mean_square), total


@faulty("add_rms_norm", dtype="float32", framework="numpy")
def add_rms_tail_of_sum_not_stored(x, residual, weight, eps):
    """After the last whole vector of 4, the returned sum keeps the old residual."""
    total, n = _add(x, residual), x.shape[-1]
    y = _rms(total, weight, eps)
    if n > 4:
        total[..., n - n % 4 :] = residual[..., n - n % 4 :]
    return y, total


@faulty("group_norm", dtype="float32", framework="numpy")
def group_interleaved_channels(x, groups, weight, bias, eps):
    """Channel c is put in group c % groups."""
    order = np.argsort(np.arange(x.shape[1]) % groups, kind="stable")
    weight, bias = (None if p is None else p[order] for p in (weight, bias))
    return _group(x[:, order], groups, weight, bias, eps)[:, np.argsort(order)]


@faulty("group_norm", dtype="float32", framework="numpy")
def group_lanes_reach_next_group(x, groups, weight, bias, eps):
    """Padded lanes read the channels of the next group, as reported against FlagGems."""
    channels = x.shape[1]
    size = channels // groups
    lanes = np.arange(0, channels, size)[:, None] + np.arange(_next_power_of_two(size))
    mask = (lanes < channels)[..., None]

    def moments(rows):
        n = rows.shape[-1]
        block = rows.reshape(len(x), channels, -1)[:, lanes % channels]
        mean = (block * mask).sum((2, 3))[..., None] / n
        return mean, ((block - mean[..., None]) ** 2 * mask).sum((2, 3))[..., None] / n

    return _group(x, groups, weight, bias, eps, moments)


@faulty("group_norm", dtype="float32", framework="numpy")
def group_bias_indexed_within_group(x, groups, weight, bias, eps):
    """The index of the bias lacks the group's offset."""
    if bias is not None:
        bias = np.tile(bias[: len(bias) // groups], groups)
    return _group(x, groups, weight, bias, eps)


@faulty("group_norm", dtype="float32", framework="numpy")
def group_count_forgets_depth(x, groups, weight, bias, eps):
    """The variance counts two spatial axes at most."""
    depth = x.shape[2] if x.ndim == 5 else 1

    def moments(rows):
        mean, var = _two_pass(rows)
        return mean, var * depth

    return _group(x, groups, weight, bias, eps, moments)


@faulty("group_norm", dtype="float32", framework="numpy")
def group_eps_outside_root(x, groups, weight, bias, eps):
    """The divisor is sqrt(var) + eps."""

    def moments(rows):
        mean, var = _two_pass(rows)
        return mean, (np.sqrt(var) + eps) ** 2

    return _group(x, groups, weight, bias, 0, moments)


@faulty("l2_normalize", dtype="float32", framework="numpy")
def l2_eps_bounds_the_square(x, dim, eps):
    """The floor is put under the squared norm."""
    return _l2(x, dim, eps**0.5)


@faulty("l2_normalize", dtype="float32", framework="numpy")
def l2_negative_dim_means_last(x, dim, eps):
    """Every negative dim takes the path of the last axis."""
    return _l2(x, max(dim, -1), eps)


@faulty("l2_normalize", dtype="float16", framework="numpy")
def l2_sum_of_squares_in_storage(x, dim, eps):
    """The sum of squares overflows float16, as reported against MXNet."""
    with np.errstate(over="ignore"):
        return _l2(x, dim, eps, lambda rows: np.sqrt(_wide(_sum(rows * rows).astype(x.dtype))))


@faulty("l2_normalize", dtype="float32", framework="numpy")
def l2_partial_norms_are_added(x, dim, eps):
    """The norms of splits of 32768 are added, and not their squares."""
    return _l2(x, dim, eps, lambda rows: sum(map(_length, _split(rows, 32768))))


@faulty("spectral_norm", dtype="float32", framework="numpy")
def spectral_simultaneous_update(w, u, v, steps, eps):
    """The new u comes from the old v."""

    def step(matrix, u, v, eps):
        return _unit(matrix @ v, eps), _unit(u @ matrix, eps)

    return _spectral(w, u, v, steps, eps, step)


@faulty("spectral_norm", dtype="float32", framework="numpy")
def spectral_steps_restart(w, u, v, steps, eps):
    """Every step starts from the stored u."""
    return _spectral(
        w, u, v, steps, eps, lambda matrix, _, v, eps: _power_step(matrix, _wide(u), v, eps)
    )


@faulty("spectral_norm", dtype="float32", framework="numpy")
def spectral_sigma_as_length(w, u, v, steps, eps):
    """Sigma is ||W v||, which equals u^T W v only after a step."""
    return _spectral(w, u, v, steps, eps, sigma=lambda matrix, u, v: _length(matrix @ v))


@faulty("spectral_norm", dtype="float32", framework="numpy")
def spectral_eps_added_to_sigma(w, u, v, steps, eps):
    """The last division is guarded with eps too."""
    return _spectral(w, u, v, steps, eps, sigma=lambda *factors: _rayleigh(*factors) + eps)


@faulty("spectral_norm", dtype="float32", framework="numpy")
def spectral_flattens_channels_last(w, u, v, steps, eps):
    """A convolution's weight is flattened with its input channels last."""
    scaled, vectors = _spectral(np.moveaxis(w, 1, -1), u, v, steps, eps)
    return np.moveaxis(scaled, -1, 1), vectors
