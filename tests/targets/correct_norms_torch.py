"""Correct normalizations in torch, most with a hand-written backward pass."""

from types import SimpleNamespace

import torch
from marks import correct
from torch.autograd.function import once_differentiable


def _wide(x):
    return None if x is None else x.to(torch.promote_types(x.dtype, torch.float32))


def _cast(gradient, array):
    return None if array is None else gradient.reshape(array.shape).to(array.dtype)


def _mean(x):
    return x.mean(-1, keepdim=True)


def _rows(x):
    return x.reshape(-1, x.shape[-1])


def _affine(y, weight, bias=None):
    y = y if weight is None else y * _wide(weight)
    return y if bias is None else y + _wide(bias)


def _per_channel(parameter, x):
    return None if parameter is None else parameter.reshape(-1, *[1] * (x.ndim - 2))


def _rms_statistics(x, eps):
    """The shift, which is zero here, and the reciprocal deviation of each row."""
    rstd = torch.rsqrt(_mean(x * x) + eps)
    return torch.zeros_like(rstd), rstd


def _layer_statistics(x, eps):
    mean = _mean(x)
    return mean, torch.rsqrt(_mean((x - mean) ** 2) + eps)


def _standardize(x, eps, statistics):
    mean, rstd = statistics(x, eps)
    return (x - mean) * rstd


def _plain(x, weight, bias, eps, statistics):
    return _affine(_standardize(_wide(x), eps, statistics), weight, bias).to(x.dtype)


# In the backward formulas, g is the cotangent of xhat, the normalized value.
def _rms_dx(g, xhat, rstd):
    return rstd * (g - xhat * _mean(g * xhat))


def _layer_dx(g, xhat, rstd):
    return rstd * (g - _mean(g) - xhat * _mean(g * xhat))


def _column_sum(terms):
    return terms.sum(0)


def _partial_sums(terms, size):
    """The column sums of each block of `size` rows."""
    padded = torch.nn.functional.pad(terms, (0, 0, 0, -len(terms) % size))
    return padded.reshape(-1, size, terms.shape[-1]).sum(1)


class _Fused(torch.autograd.Function):
    """Joins a forward kernel, which returns (results, what to save), to a backward kernel."""

    @staticmethod
    def forward(ctx, forward, backward, *arrays):
        results, saved = forward(*arrays)
        ctx.kernel = backward
        ctx.save_for_backward(*saved)
        return results

    @staticmethod
    @once_differentiable
    def backward(ctx, *cotangents):
        return None, None, *ctx.kernel(*cotangents, *ctx.saved_tensors)


class _Smooth(_Fused):
    """The same, for a backward kernel that autograd may differentiate."""

    @staticmethod
    def backward(ctx, *cotangents):
        return None, None, *ctx.kernel(*cotangents, *ctx.saved_tensors)


_ROW_STEPS = {
    "load": lambda dy: dy,
    "recall": lambda x, mean, rstd: (mean, rstd),
    "gain": _affine,
    "dweight": _column_sum,
    "dbias": _column_sum,
    "function": _Fused,
}


def _row_norm(x, weight, bias, eps, **steps):
    """A fused norm that saves its statistics. Keywords replace single steps."""
    step = SimpleNamespace(**_ROW_STEPS | steps)

    def forward(x, weight, bias):
        rows = _wide(_rows(x))
        mean, rstd = step.statistics(rows, eps)
        y = _affine((rows - mean) * rstd, weight, bias)
        return _cast(y, x).clone(), (x, weight, bias, mean, rstd)

    def backward(dy, x, weight, bias, mean, rstd):
        dy, rows = _wide(_rows(step.load(dy))), _wide(_rows(x))
        mean, rstd = step.recall(rows, mean, rstd)
        xhat = (rows - mean) * rstd
        dweight, dbias = _cast(step.dweight(dy * xhat), weight), _cast(step.dbias(dy), bias)
        return _cast(step.dx(step.gain(dy, weight), xhat, rstd), x), dweight, dbias

    return step.function.apply(forward, backward, x, weight, bias)


def _rms(x, weight, eps, dx=_rms_dx, **steps):
    return _row_norm(x, weight, None, eps, statistics=_rms_statistics, dx=dx, **steps)


def _layer(x, weight, bias, eps, dx=_layer_dx, **steps):
    return _row_norm(x, weight, bias, eps, statistics=_layer_statistics, dx=dx, **steps)


def _join(dy, dtotal, through_norm):
    """The gradients of x and of the residual."""
    gradient = through_norm(dy) + dtotal
    return gradient, gradient.clone()


def _add_rms(x, residual, weight, eps, join=_join, dweight=_column_sum):
    def forward(x, residual, weight):
        total = _wide(x) + _wide(residual)
        _, rstd = _rms_statistics(total, eps)
        xhat = total * rstd
        return (_affine(xhat, weight).to(x.dtype), total.to(x.dtype)), (xhat, rstd, weight)

    def backward(dy, dtotal, xhat, rstd, weight):
        dx, dresidual = join(
            _wide(dy), _wide(dtotal), lambda dy: _rms_dx(_affine(dy, weight), xhat, rstd)
        )
        return dx.to(dy.dtype), dresidual.to(dy.dtype), _cast(dweight(_rows(dy * xhat)), weight)

    return _Fused.apply(forward, backward, x, residual, weight)


def _channel_sum(terms):
    """From (samples, channels, positions) to (channels,)."""
    return terms.sum(2).sum(0)


def _group(x, groups, weight, bias, eps, dx=_layer_dx, dweight=_channel_sum, dbias=_channel_sum):
    by_group, by_channel = (len(x), groups, -1), (*x.shape[:2], -1)

    def forward(x, weight, bias):
        rows = _wide(x).reshape(by_group)
        mean, rstd = _layer_statistics(rows, eps)
        xhat = ((rows - mean) * rstd).reshape(by_channel)
        y = _affine(xhat, _per_channel(weight, xhat), _per_channel(bias, xhat))
        return _cast(y, x).clone(), (x, weight, bias, xhat, rstd)

    def backward(dy, x, weight, bias, xhat, rstd):
        dy = _wide(dy).reshape(by_channel)
        g = _affine(dy, _per_channel(weight, dy)).reshape(by_group)
        gradient = dx(g, xhat.reshape(by_group), rstd)
        return _cast(gradient, x), _cast(dweight(dy * xhat), weight), _cast(dbias(dy), bias)

    return _Fused.apply(forward, backward, x, weight, bias)


def _l2_dx(dy, y, norm, dim, eps):
    radial = y * (dy * y).sum(dim, keepdim=True)
    return (dy - radial * (norm >= eps)) / norm.clamp_min(eps)


def _l2(x, dim, eps, dx=_l2_dx):
    def forward(x):
        norm = _wide(x).square().sum(dim, keepdim=True).sqrt()
        y = _wide(x) / norm.clamp_min(eps)
        return y.to(x.dtype), (y, norm)

    def backward(dy, y, norm):
        return (dx(_wide(dy), y, norm, dim, eps).to(dy.dtype),)

    return _Fused.apply(forward, backward, x)


def _matrix(w):
    return _wide(w).reshape(len(w), -1)


def _power_iteration(matrix, u, v, steps, eps):
    u, v = _wide(u).clone(), _wide(v).clone()
    for _ in range(steps):
        v = torch.nn.functional.normalize(u @ matrix, dim=0, eps=eps)
        u = torch.nn.functional.normalize(matrix @ v, dim=0, eps=eps)
    return u, v


def _vectors(w, u, v, steps, eps):
    with torch.no_grad():
        return _power_iteration(_matrix(w), u, v, steps, eps)


def _spectral_dw(dy, y, u, v, sigma):
    return (dy - (dy * y).sum() * torch.outer(u, v)) / sigma


def _spectral(w, u, v, steps, eps, dw=_spectral_dw):
    left, right = _vectors(w, u, v, steps, eps)

    def forward(w):
        sigma = left @ (_matrix(w) @ right)
        return (_wide(w) / sigma).to(w.dtype), (w, sigma)

    def backward(dy, w, sigma):
        return (_cast(dw(_matrix(dy), _matrix(w) / sigma, left, right, sigma), w),)

    return _Fused.apply(forward, backward, w), (left.to(u.dtype), right.to(v.dtype))


@correct("rms_norm", framework="torch")
def rms_cast_before_weight(x, weight, eps):
    """Llama's order: round the normalized value, then apply the weight."""
    return _affine(_wide(_plain(x, None, None, eps, _rms_statistics)), weight).to(x.dtype)


@correct("rms_norm", framework="torch")
def rms_saved_rstd(x, weight, eps):
    """The backward pass starts from the saved rstd and sums dweight in blocks of 32 rows."""
    return _rms(x, weight, eps, dweight=lambda terms: _partial_sums(terms, 32).sum(0))


@correct("rms_norm", framework="torch")
def rms_recomputed_rstd(x, weight, eps):
    """The backward pass recomputes rstd, so autograd can differentiate it."""
    return _rms(x, weight, eps, recall=lambda x, *_: _rms_statistics(x, eps), function=_Smooth)


@correct("rms_norm", framework="torch")
def rms_cubed_rstd(x, weight, eps):
    """The gradient as rstd g - rstd^3 mean(g x) x, and dweight as a matrix product."""

    def forward(x, weight):
        return _plain(x, weight, None, eps, _rms_statistics), (x, weight)

    def backward(dy, x, weight):
        dy, rows = _wide(_rows(dy)), _wide(_rows(x))
        g, (_, rstd) = _affine(dy, weight), _rms_statistics(rows, eps)
        dx = rstd * g - rstd**3 * _mean(g * rows) * rows
        return _cast(dx, x), _cast(rstd.T @ (dy * rows), weight)

    return _Fused.apply(forward, backward, x, weight)


@correct("layer_norm", framework="torch")
def layer_split_rows(x, weight, bias, eps):
    """Saved statistics, and the rows split among 24 programs for the parameter gradients."""

    def column_sum(terms):
        return sum(part.sum(0) for part in terms.chunk(24))

    return _layer(x, weight, bias, eps, dweight=column_sum, dbias=column_sum)


@correct("layer_norm", framework="torch")
def layer_recomputed_statistics(x, weight, bias, eps):
    """The backward pass recomputes both statistics, so autograd can differentiate it."""
    return _layer(
        x, weight, bias, eps, recall=lambda x, *_: _layer_statistics(x, eps), function=_Smooth
    )


@correct("layer_norm", framework="torch")
def layer_centred_rms_gradient(x, weight, bias, eps):
    """The gradient is that of rms_norm, applied to the centred cotangent."""
    return _layer(x, weight, bias, eps, lambda g, xhat, rstd: _rms_dx(g - _mean(g), xhat, rstd))


@correct("layer_norm", framework="torch")
def layer_centred_twice(x, weight, bias, eps):
    """Autograd through a detached shift, a second centring and a multiply-add."""
    wide = _wide(x)
    xhat = _standardize(wide - _mean(wide).detach(), eps, _layer_statistics)
    if weight is None or bias is None:
        return _affine(xhat, weight, bias).to(x.dtype)
    return torch.addcmul(_wide(bias), xhat, _wide(weight)).to(x.dtype)


@correct("add_rms_norm", framework="torch")
def add_rms_saved_xhat(x, residual, weight, eps):
    """The backward pass starts from the saved normalized value."""
    return _add_rms(x, residual, weight, eps)


@correct("add_rms_norm", framework="torch")
def add_rms_unfused(x, residual, weight, eps):
    """Autograd through a wide sum and a wide norm, each rounded at the end."""
    total = _wide(x) + _wide(residual)
    return _plain(total, weight, None, eps, _rms_statistics).to(x.dtype), total.to(x.dtype)


@correct("group_norm", framework="torch")
def group_saved_xhat(x, groups, weight, bias, eps):
    """The backward pass starts from the saved normalized value."""
    return _group(x, groups, weight, bias, eps)


@correct("group_norm", framework="torch")
def group_folded(x, groups, weight, bias, eps):
    """Autograd through one scale and one shift for each sample and channel."""
    wide = _wide(x).reshape(*x.shape[:2], -1)
    statistics = _layer_statistics(wide.reshape(len(x), groups, -1), eps)
    mean, rstd = (s.repeat_interleave(x.shape[1] // groups, 1) for s in statistics)
    scale = _affine(rstd, _per_channel(weight, wide))
    return _cast(wide * scale + _affine(-mean * scale, None, _per_channel(bias, wide)), x)


@correct("l2_normalize", framework="torch")
def l2_saved_output(x, dim, eps):
    """The backward pass projects with the saved unit vector."""
    return _l2(x, dim, eps)


@correct("l2_normalize", framework="torch")
def l2_guarded_rsqrt(x, dim, eps):
    """Autograd through a reciprocal root that never sees a short vector."""
    wide = _wide(x)
    square = wide.square().sum(dim, keepdim=True)
    long = square >= eps * eps
    return (wide * torch.where(long, torch.where(long, square, 1).rsqrt(), 1 / eps)).to(x.dtype)


@correct("spectral_norm", framework="torch")
def spectral_rank_one_gradient(w, u, v, steps, eps):
    """The backward pass subtracts a multiple of u v^T."""
    return _spectral(w, u, v, steps, eps)


@correct("spectral_norm", framework="torch")
def spectral_reciprocal_sigma(w, u, v, steps, eps):
    """Autograd through a product with 1 / sigma."""
    left, right = _vectors(w, u, v, steps, eps)
    matrix = _matrix(w)
    scaled = matrix * (left @ matrix @ right).reciprocal()
    return _cast(scaled, w), (left.to(u.dtype), right.to(v.dtype))
