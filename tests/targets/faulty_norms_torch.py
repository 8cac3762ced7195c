"""Normalizations in torch, each with one fault, most of them in a derivative."""

import torch
from correct_norms_torch import (
    _add_rms,
    _affine,
    _cast,
    _channel_sum,
    _Fused,
    _group,
    _join,
    _l2,
    _l2_dx,
    _layer,
    _layer_dx,
    _layer_statistics,
    _matrix,
    _mean,
    _partial_sums,
    _plain,
    _power_iteration,
    _rms,
    _rms_dx,
    _rms_statistics,
    _rows,
    _Smooth,
    _spectral,
    _spectral_dw,
    _vectors,
    _wide,
)
from marks import faulty


def _narrow_sum(terms, dtype):
    """Adds up to 256 partial column sums, one after another, into a buffer of this dtype."""
    total = terms.new_zeros(terms.shape[-1], dtype=dtype)
    for part in _partial_sums(terms, -(-len(terms) // 256)):
        total = (total + part).to(dtype)
    return total


def _overwrite(array, values):
    """Writes as a kernel does, unseen by autograd. Broadcast arrays are spared."""
    if 0 not in array.stride():
        array.data.copy_(values.detach().reshape(array.shape))


def _as_if_contiguous(x):
    """What a kernel reads if it ignores the strides."""
    strides = torch.empty(x.shape, device="meta").stride()
    room = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    return x.as_strided(x.shape, strides) if room >= x.numel() else x


@faulty("rms_norm", dtype="float32", framework="torch")
def rms_detached_rstd(x, weight, eps):
    """The gradient treats rstd as a constant."""
    return _rms(x, weight, eps, lambda g, xhat, rstd: g * rstd)


@faulty("rms_norm", dtype="float32", framework="torch")
def rms_gradient_overwrites_cotangent(x, weight, eps):
    """The gradient is stored in the cotangent's buffer, as reported against Liger."""

    def forward(x, weight):
        return _plain(x, weight, None, eps, _rms_statistics), (x, weight)

    def backward(dy, x, weight):
        _, rstd = _rms_statistics(_wide(x), eps)
        xhat = _wide(x) * rstd
        dx = _rms_dx(_affine(_wide(dy), weight), xhat, rstd).to(x.dtype)
        dweight = _cast(_rows(dy * xhat).sum(0), weight)
        _overwrite(dy, dx)
        return dx, dweight

    return _Fused.apply(forward, backward, x, weight)


@faulty("rms_norm", dtype="float32", framework="torch")
def rms_scales_wide_input_in_place(x, weight, eps):
    """Widening makes no copy of float32, so x is scaled too, as reported against nano-vllm."""
    y = _rms(x.clone(), weight, eps)
    _overwrite(_wide(x), _plain(x, None, None, eps, _rms_statistics))
    return y


@faulty("rms_norm", dtype="float32", framework="torch")
def rms_dweight_loses_last_block(x, weight, eps):
    """From 1024 rows on, a short last block of 16 is dropped, as reported against attorch."""

    def dweight(terms):
        rows = len(terms)
        return terms[: rows - rows % 16 if rows >= 1024 else rows].sum(0)

    return _rms(x, weight, eps, dweight=dweight)


@faulty("rms_norm", dtype="bfloat16", framework="torch")
def rms_dweight_accumulates_in_storage(x, weight, eps):
    """Programs add their parts of dweight into a buffer with the dtype of x."""
    return _rms(x, weight, eps, dweight=lambda terms: _narrow_sum(terms, x.dtype))


@faulty("rms_norm", dtype="float32", framework="torch")
def rms_backward_has_default_eps(x, weight, eps):
    """The backward pass recomputes rstd with eps = 1e-6."""
    return _rms(x, weight, eps, recall=lambda x, *_: _rms_statistics(x, 1e-6))


@faulty("rms_norm", dtype="float32", framework="torch", order=2)
def rms_second_derivative_holds_rstd(x, weight, eps):
    """A backward pass from the saved rstd is left open to differentiation."""
    return _rms(x, weight, eps, function=_Smooth)


@faulty("rms_norm", dtype="float64", framework="torch")
def rms_saves_rstd_in_float32(x, weight, eps):
    """The buffer of rstd is float32 for every dtype."""
    return _rms(x, weight, eps, recall=lambda x, mean, rstd: (mean, rstd.float()))


@faulty("rms_norm", dtype="float32", framework="torch")
def rms_cotangent_taken_as_contiguous(x, weight, eps):
    """The backward pass ignores the strides of the cotangent."""
    return _rms(x, weight, eps, load=_as_if_contiguous)


@faulty("layer_norm", dtype="float32", framework="torch")
def layer_gradient_lacks_mean_term(x, weight, bias, eps):
    """The backward formula is that of rms_norm."""
    return _layer(x, weight, bias, eps, _rms_dx)


@faulty("layer_norm", dtype="float32", framework="torch")
def layer_backward_assumes_matrix(x, weight, bias, eps):
    """The backward pass takes shape[0] as the number of rows, as reported against FlagGems."""

    def dx(g, xhat, rstd):
        shape = (len(x) if x.ndim > 1 else 1, -1)
        return _layer_dx(g.reshape(shape), xhat.reshape(shape), 1).reshape(g.shape) * rstd

    return _layer(x, weight, bias, eps, dx)


@faulty("layer_norm", dtype="float32", framework="torch")
def layer_dbias_grid_is_capped(x, weight, bias, eps):
    """The grid for dbias stops at 1024 programs of 32 rows."""
    return _layer(x, weight, bias, eps, dbias=lambda dy: _partial_sums(dy, 32)[:1024].sum(0))


@faulty("layer_norm", dtype="float32", framework="torch")
def layer_last_block_repeats_a_row(x, weight, bias, eps):
    """Above 128 rows, indices are clamped and not masked, so dweight repeats the last row."""

    def dweight(terms):
        repeats = -len(terms) % 4 if len(terms) > 128 else 0
        return terms.sum(0) + repeats * terms[-1]

    return _layer(x, weight, bias, eps, dweight=dweight)


@faulty("layer_norm", dtype="float16", framework="torch")
def layer_dbias_accumulates_in_storage(x, weight, bias, eps):
    """Programs add their parts of dbias into a buffer with the dtype of x."""
    return _layer(x, weight, bias, eps, dbias=lambda dy: _narrow_sum(dy, x.dtype))


@faulty("layer_norm", dtype="float32", framework="torch")
def layer_dbias_needs_weight(x, weight, bias, eps):
    """With no weight, the kernel for both parameter gradients is not launched."""
    return _layer(x, weight, bias, eps, dbias=lambda dy: dy.sum(0) * (weight is not None))


@faulty("layer_norm", dtype="float32", framework="torch", order=2)
def layer_second_derivative_holds_mean(x, weight, bias, eps):
    """A differentiable backward pass recomputes rstd but reuses the saved mean."""

    def recall(x, mean, rstd):
        return mean, _layer_statistics(x, eps)[1]

    return _layer(x, weight, bias, eps, recall=recall, function=_Smooth)


@faulty("layer_norm", dtype="float32", framework="torch")
def layer_xhat_from_output_keeps_bias(x, weight, bias, eps):
    """The backward pass recovers xhat as y / weight, with the bias still in it."""

    def recall(x, mean, rstd):
        if weight is None or bias is None:
            return mean, rstd
        return mean - _wide(bias) / torch.where(weight == 0, 1, _wide(weight)) / rstd, rstd

    return _layer(x, weight, bias, eps, recall=recall)


@faulty("layer_norm", dtype="float32", framework="torch")
def layer_weight_stride_ignored(x, weight, bias, eps):
    """The backward pass reads the weight as if it were contiguous."""

    def gain(dy, weight):
        return dy if weight is None else _affine(dy, _as_if_contiguous(weight))

    return _layer(x, weight, bias, eps, gain=gain)


@faulty("add_rms_norm", dtype="float32", framework="torch")
def add_rms_cotangents_joined_early(x, residual, weight, eps):
    """The sum's cotangent goes through the norm as well, as reported against QuACK."""

    def join(dy, dtotal, through_norm):
        return _join(dy + dtotal, 0, through_norm)

    return _add_rms(x, residual, weight, eps, join)


@faulty("add_rms_norm", dtype="float32", framework="torch")
def add_rms_x_misses_cotangent_of_sum(x, residual, weight, eps):
    """Only the residual receives the sum's cotangent."""

    def join(dy, dtotal, through_norm):
        dx = through_norm(dy)
        return dx, dx + dtotal

    return _add_rms(x, residual, weight, eps, join)


@faulty("add_rms_norm", dtype="float32", framework="torch")
def add_rms_accumulates_into_cotangent(x, residual, weight, eps):
    """The gradient is accumulated in the buffer of the sum's cotangent."""

    def join(dy, dtotal, through_norm):
        gradients = _join(dy, dtotal, through_norm)
        _overwrite(dtotal, gradients[0])
        return gradients

    return _add_rms(x, residual, weight, eps, join)


@faulty("add_rms_norm", dtype="float32", framework="torch")
def add_rms_updates_residual(x, residual, weight, eps):
    """The sum is also stored in the caller's residual."""
    y, total = _add_rms(x, residual, weight, eps)
    _overwrite(residual, total)
    return y, total


@faulty("add_rms_norm", dtype="float32", framework="torch")
def add_rms_residual_strides_ignored(x, residual, weight, eps):
    """Only x is made contiguous; a review of TensorRT-LLM raised a like fault."""
    return _add_rms(x, _as_if_contiguous(residual), weight, eps)


@faulty("group_norm", dtype="float32", framework="torch")
def group_dweight_keeps_last_sample(x, groups, weight, bias, eps):
    """Samples store their part of dweight where they should add it."""
    return _group(x, groups, weight, bias, eps, dweight=lambda terms: terms[-1].sum(1))


@faulty("group_norm", dtype="float32", framework="torch")
def group_backward_reads_first_sample_rstd(x, groups, weight, bias, eps):
    """The index of the saved rstd lacks the sample's offset."""
    return _group(x, groups, weight, bias, eps, lambda g, xhat, rstd: _layer_dx(g, xhat, rstd[:1]))


@faulty("group_norm", dtype="float32", framework="torch")
def group_dbias_sees_one_tile(x, groups, weight, bias, eps):
    """The sum for dbias covers the first 4096 positions."""
    return _group(x, groups, weight, bias, eps, dbias=lambda dy: _channel_sum(dy[..., :4096]))


@faulty("group_norm", dtype="float32", framework="torch")
def group_backward_centres_each_channel(x, groups, weight, bias, eps):
    """The cotangent is centred by channel, as in instance norm."""

    def dx(g, xhat, rstd):
        channels = g.reshape(*x.shape[:2], -1)
        centred = (channels - _mean(channels)).reshape(g.shape)
        return rstd * (centred - xhat * _mean(g * xhat))

    return _group(x, groups, weight, bias, eps, dx)


@faulty("l2_normalize", dtype="float32", framework="torch")
def l2_projects_below_eps(x, dim, eps):
    """The gradient loses its radial part even where the divisor is the constant eps."""
    return _l2(
        x, dim, eps, lambda dy, y, norm, dim, eps: _l2_dx(dy, y, norm.clamp_min(eps), dim, eps)
    )


@faulty("l2_normalize", dtype="float32", framework="torch")
def l2_backward_sums_last_axis(x, dim, eps):
    """The backward pass is not told the dim."""
    return _l2(x, dim, eps, lambda dy, y, norm, dim, eps: _l2_dx(dy, y, norm, -1, eps))


@faulty("l2_normalize", dtype="float32", framework="torch")
def l2_clamps_after_rsqrt(x, dim, eps):
    """A zero vector has the right value and a NaN gradient, as reported against Keras."""
    wide = _wide(x)
    return (wide * wide.square().sum(dim, keepdim=True).rsqrt().clamp_max(1 / eps)).to(x.dtype)


@faulty("l2_normalize", dtype="float16", framework="torch")
def l2_eps_in_storage(x, dim, eps):
    """A small eps is zero in float16, so a zero vector gives NaN, as reported against torch."""
    return _l2(x, dim, torch.tensor(eps, dtype=x.dtype).item())


@faulty("spectral_norm", dtype="float32", framework="torch")
def spectral_detached_sigma(w, u, v, steps, eps):
    """No gradient flows through sigma, as reported against an early version in torch."""
    return _spectral(w, u, v, steps, eps, lambda dy, y, u, v, sigma: dy / sigma)


@faulty("spectral_norm", dtype="float32", framework="torch")
def spectral_differentiates_iteration(w, u, v, steps, eps):
    """The power iteration is part of the graph."""
    matrix = _matrix(w)
    left, right = _power_iteration(matrix, u.detach(), v.detach(), steps, eps)
    scaled = _cast(matrix / (left @ matrix @ right), w)
    return scaled, (left.detach().to(u.dtype), right.detach().to(v.dtype))


@faulty("spectral_norm", dtype="float32", framework="torch")
def spectral_backward_has_old_u(w, u, v, steps, eps):
    """The backward pass uses u from before the iteration."""

    def dw(dy, y, _, v, sigma):
        return _spectral_dw(dy, y, _wide(u), v, sigma)

    return _spectral(w, u, v, steps, eps, dw)


@faulty("spectral_norm", dtype="float32", framework="torch")
def spectral_updates_u_in_place(w, u, v, steps, eps):
    """The new u is also stored in the caller's."""
    scaled, (left, right) = _spectral(w, u, v, steps, eps)
    _overwrite(u, left)
    return scaled, (left, right)


@faulty("spectral_norm", dtype="float32", framework="torch")
def spectral_absolute_sigma(w, u, v, steps, eps):
    """Sigma loses its sign, which can be negative when there is no step."""
    matrix, (left, right) = _matrix(w), _vectors(w, u, v, steps, eps)
    return _cast(matrix / (left @ matrix @ right).abs(), w), (left.to(u.dtype), right.to(v.dtype))
