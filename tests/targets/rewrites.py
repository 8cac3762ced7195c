"""Twelve references from model code, each with a correct rewrite and a subtly wrong one.

A pair of rewrites shares its kernel, and the wrong one passes the argument that plants the fault.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F

_LOG2_E = math.log2(math.e)
_EPS = 1e-6
_CAP = 30.0


def _randn(*shapes):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, generator=generator) for shape in shapes)


def _widened(kernel, tensors, *options):
    """Run a kernel in float32 or wider, and round once to the storage dtype."""
    storage = tensors[0].dtype
    wide = torch.promote_types(storage, torch.float32)
    return kernel(*(tensor.to(wide) for tensor in tensors), *options).to(storage)


def _block(length, least):
    """A block size that covers the length in at most 16 steps."""
    return least * max(1, math.ceil(length / (16 * least)))


def _silu_slope(x):
    return torch.sigmoid(x) * (1 + x * torch.sigmoid(-x))


def swiglu(gate, up):
    return F.silu(gate) * up


def swiglu_example():
    return _randn((4, 24), (4, 24))


class _SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up, slope):
        ctx.save_for_backward(gate, up)
        ctx.slope = slope
        return gate * up / (1 + torch.exp2(-_LOG2_E * gate))

    @staticmethod
    def backward(ctx, grad):
        gate, up = ctx.saved_tensors
        return grad * up * ctx.slope(gate), grad * gate * torch.sigmoid(gate), None


def swiglu_right(gate, up):
    """Fused with exp2, and a backward pass that recomputes the sigmoid."""
    return _widened(_SwiGLU.apply, (gate, up), _silu_slope)


def swiglu_wrong(gate, up):
    """The backward pass takes SiLU's slope to be exactly 0 or 1 beyond |gate| = 8."""

    def slope(x):
        return torch.where(x.abs() > 8, (x > 0).to(x.dtype), _silu_slope(x))

    return _widened(_SwiGLU.apply, (gate, up), slope)


def tanh_gelu(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def tanh_gelu_example():
    return _randn((4, 24))


class _TanhGELU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, root):
        linear, cubic = 2 * root, 2 * root * 0.044715
        z = x * (linear + cubic * x * x)
        ctx.save_for_backward(x, z, linear + 3 * cubic * x * x)
        return x * torch.sigmoid(z)

    @staticmethod
    def backward(ctx, grad):
        x, z, dz = ctx.saved_tensors
        return grad * torch.sigmoid(z) * (1 + x * dz * torch.sigmoid(-z)), None


def tanh_gelu_right(x):
    """A sigmoid of a Horner polynomial with folded constants, differentiated by hand."""
    return _widened(_TanhGELU.apply, (x,), math.sqrt(2 / math.pi))


def tanh_gelu_wrong(x):
    """The constant sqrt(2 / pi) = 0.79788456 is off in its fourth digit."""
    return _widened(_TanhGELU.apply, (x,), 0.79738456)


def capped_softmax(x):
    return torch.softmax(_CAP * torch.tanh(x / _CAP), dim=-1)


def capped_softmax_example():
    return _randn((4, 24))


class _CappedSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, cap_slope):
        t = torch.tanh(x * (1 / _CAP))
        weights = torch.exp2((t - t.amax(-1, keepdim=True)) * (_CAP * _LOG2_E))
        p = weights * weights.sum(-1, keepdim=True).reciprocal()
        ctx.save_for_backward(p, cap_slope(t))
        return p

    @staticmethod
    def backward(ctx, grad):
        p, slope = ctx.saved_tensors
        return p * (grad - (grad * p).sum(-1, keepdim=True)) * slope, None


def capped_softmax_right(x):
    """The cap is folded into the scale of exp2, and one backward pass covers both steps."""
    return _widened(_CappedSoftmax.apply, (x,), lambda t: (1 - t) * (1 + t))


def capped_softmax_wrong(x):
    """The backward pass leaves out the slope of the cap."""
    return _widened(_CappedSoftmax.apply, (x,), torch.ones_like)


def log_sum_exp(x):
    return torch.logsumexp(x, dim=-1)


def log_sum_exp_example():
    return _randn((4, 24))


class _LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, drop_tail):
        length = x.shape[-1]
        size = _block(length, 256)
        blocks = x.split(size, -1)
        if drop_tail:
            blocks = blocks[: max(1, length // size)]
        peak = torch.full_like(x[..., :1], -math.inf)
        total = torch.zeros_like(peak)
        for block in blocks:
            higher = torch.maximum(peak, block.amax(-1, keepdim=True))
            total = total * (peak - higher).exp() + (block - higher).exp().sum(-1, keepdim=True)
            peak = higher
        ctx.save_for_backward(x, peak, total)
        return (peak + total.log()).squeeze(-1)

    @staticmethod
    def backward(ctx, grad):
        x, peak, total = ctx.saved_tensors
        return (x - peak).exp() * (grad.unsqueeze(-1) / total), None


def log_sum_exp_right(x):
    """Online over blocks, with a backward pass from the saved maximum and sum."""
    return _widened(_LogSumExp.apply, (x,), False)


def log_sum_exp_wrong(x):
    """The block count is rounded down, so a long row loses its last, partial block."""
    return _widened(_LogSumExp.apply, (x,), True)


def rotary(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat((-second, first), dim=-1) * sin


def rotary_example():
    x, angle = _randn((3, 5, 8), (5, 8))
    return x, angle.cos(), angle.sin()


class _Rotary(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, cos, sin, assume_equal_halves):
        half = x.shape[-1] // 2
        sign = x.new_ones(x.shape[-1])
        sign[:half] = -1
        turned = x.roll(half, -1) * sign
        ctx.save_for_backward(x, cos, sin, sign, turned)
        ctx.half, ctx.assume_equal_halves = half, assume_equal_halves
        return torch.addcmul(turned * sin, x, cos)

    @staticmethod
    def backward(ctx, grad):
        x, cos, sin, sign, turned = ctx.saved_tensors
        if ctx.assume_equal_halves:
            back = (grad * sign).roll(-ctx.half, -1) * sin
        else:
            back = (grad * sign * sin).roll(-ctx.half, -1)
        return torch.addcmul(back, grad, cos), grad * x, grad * turned, None


def rotary_right(x, cos, sin):
    """A signed roll and a multiply-add, with the transposed roll as the backward pass."""
    return _widened(_Rotary.apply, (x, cos, sin), False)


def rotary_wrong(x, cos, sin):
    """The backward pass reads sin from the wrong half, as if both halves were equal."""
    return _widened(_Rotary.apply, (x, cos, sin), True)


def adaptive_layer_norm(x, shift, scale):
    normed = F.layer_norm(x, x.shape[-1:], eps=_EPS)
    return normed * (1 + scale.unsqueeze(1)) + shift.unsqueeze(1)


def adaptive_layer_norm_example():
    return _randn((3, 5, 16), (3, 16), (3, 16))


def _adaptive_layer_norm(x, shift, scale, one_pass):
    mean = x.mean(-1, keepdim=True)
    centred = x - mean
    centred = centred - centred.mean(-1, keepdim=True)  # what rounding left of the mean
    if one_pass:
        variance = ((x * x).mean(-1, keepdim=True) - mean * mean).clamp_min(0)
    else:
        variance = (centred * (centred / x.shape[-1])).sum(-1, keepdim=True)
    gain = torch.rsqrt(variance + _EPS) * (1 + scale[:, None])
    return torch.addcmul(shift[:, None], centred, gain)


def adaptive_layer_norm_right(x, shift, scale):
    """Corrected two-pass moments, with the reciprocal root folded into the modulation."""
    return _widened(_adaptive_layer_norm, (x, shift, scale), False)


def adaptive_layer_norm_wrong(x, shift, scale):
    """The variance is E[x^2] - E[x]^2, which cancels when the mean dwarfs the spread."""
    return _widened(_adaptive_layer_norm, (x, shift, scale), True)


def gated_rms_norm(x, gate, weight):
    hidden = x * F.silu(gate)
    return weight * (hidden / torch.sqrt(hidden.pow(2).mean(-1, keepdim=True) + _EPS))


def gated_rms_norm_example():
    return _randn((4, 24), (4, 24), (24,))


class _GatedRMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gate, weight, eps_on_sum):
        hidden = x * gate * torch.sigmoid(gate)
        width = hidden.shape[-1]
        squares = (hidden * hidden).sum(-1, keepdim=True)
        eps = _EPS if eps_on_sum else width * _EPS
        inverse = math.sqrt(width) * torch.rsqrt(squares + eps)
        normed = hidden * inverse
        ctx.save_for_backward(x, gate, weight, normed, inverse)
        return normed * weight

    @staticmethod
    def backward(ctx, grad):
        x, gate, weight, normed, inverse = ctx.saved_tensors
        d_normed = (grad * weight).sum_to_size(normed.shape)
        d_hidden = inverse * (d_normed - normed * (d_normed * normed).mean(-1, keepdim=True))
        return d_hidden * F.silu(gate), d_hidden * x * _silu_slope(gate), grad * normed, None


def gated_rms_norm_right(x, gate, weight):
    """A reciprocal root of the sum of squares, with one fused backward pass."""
    return _widened(_GatedRMSNorm.apply, (x, gate, weight), False)


def gated_rms_norm_wrong(x, gate, weight):
    """Eps is added to the sum of squares instead of their mean."""
    return _widened(_GatedRMSNorm.apply, (x, gate, weight), True)


def linear_gelu(x, weight, bias):
    return F.gelu(F.linear(x, weight, bias))


def linear_gelu_example():
    return _randn((4, 12), (7, 12), (7,))


def _linear_gelu(x, weight, bias, narrow_workspace):
    size = _block(x.shape[-1], 64)
    tiles = zip(x.split(size, -1), weight.split(size, -1), strict=True)
    total = bias
    for step, (left, right) in enumerate(tiles):
        if narrow_workspace and step:
            # Eleven significant bits, with the range of float32.
            exponent = torch.frexp(total.detach()).exponent.clamp_min(-100)
            unit = torch.exp2(exponent.to(x.dtype) - 11)
            total = total + ((total / unit).round() * unit - total).detach()
        total = total + left @ right.T
    return 0.5 * total * torch.erfc(total * -math.sqrt(0.5))


def linear_gelu_right(x, weight, bias):
    """Split-K into an accumulator that starts at the bias, with an erfc epilogue."""
    return _widened(_linear_gelu, (x, weight, bias), False)


def linear_gelu_wrong(x, weight, bias):
    """The accumulator is rounded to TF32 between one tile and the next."""
    return _widened(_linear_gelu, (x, weight, bias), True)


def attention(q, k, v):
    scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
    return torch.softmax(scores, dim=-1) @ v


def attention_example():
    return _randn((2, 5, 8), (2, 7, 8), (2, 7, 6))


def _attention(q, k, v, mask_padding):
    q = q * (_LOG2_E / math.sqrt(q.shape[-1]))
    size = _block(k.shape[-2], 32)
    peak, total, out = q.new_tensor(-math.inf), 0, 0
    for step, (keys, values) in enumerate(zip(k.split(size, -2), v.split(size, -2), strict=True)):
        if step and not mask_padding:
            padding = (0, 0, 0, size - keys.shape[-2])
            keys, values = F.pad(keys, padding), F.pad(values, padding)
        scores = q @ keys.mT
        higher = torch.maximum(peak, scores.detach().amax(-1, keepdim=True))
        weights, decay = torch.exp2(scores - higher), torch.exp2(peak - higher)
        total = total * decay + weights.sum(-1, keepdim=True)
        out = out * decay + weights @ values
        peak = higher
    return out / total


def attention_right(q, k, v):
    """Online softmax in base 2 over blocks of keys, normalised once at the end."""
    return _widened(_attention, (q, k, v), True)


def attention_wrong(q, k, v):
    """After the first block, the zero keys that pad a partial block are not masked."""
    return _widened(_attention, (q, k, v), False)


def causal_conv_silu(x, weight, bias):
    channels, taps = weight.shape
    return F.silu(F.conv1d(F.pad(x, (taps - 1, 0)), weight.unsqueeze(1), bias, groups=channels))


def causal_conv_silu_example():
    return _randn((2, 6, 11), (6, 4), (6,))


def _causal_conv_silu(x, weight, bias, short_halo):
    length, taps = x.shape[-1], weight.shape[-1]
    # Taps older than the sequence only meet padding.
    weight = weight[:, -min(taps, length) :]
    halo = weight.shape[-1] - 1
    padded = F.pad(x, (halo, 0))
    size = _block(length, 128)
    chunks = []
    for start in range(0, length, size):
        tile = padded[..., start : start + size + halo]
        if short_halo and halo:
            tile = F.pad(tile[..., 1:], (1, 0))
        chunks.append((tile.unfold(-1, halo + 1, 1) * weight[:, None]).sum(-1))
    total = torch.cat(chunks, -1) + bias[:, None]
    return total * torch.sigmoid(total)


def causal_conv_silu_right(x, weight, bias):
    """Sliding windows over chunks of time, each loaded with a halo of earlier steps."""
    return _widened(_causal_conv_silu, (x, weight, bias), False)


def causal_conv_silu_wrong(x, weight, bias):
    """The halo is one step short, so the first output of each later chunk loses a tap."""
    return _widened(_causal_conv_silu, (x, weight, bias), True)


def _wide_array(x):
    # NumPy adds strided axes one term at a time, so long sums get float64.
    return np.asarray(x, dtype=np.float64)


def cosine_similarity(a, b):
    norm_a = np.sqrt(np.sum(a * a, axis=-1) + _EPS)
    norm_b = np.sqrt(np.sum(b * b, axis=-1) + _EPS)
    return np.sum(a * b, axis=-1) / (norm_a * norm_b)


def cosine_similarity_example():
    return tuple(tensor.numpy() for tensor in _randn((4, 24), (4, 24)))


def _cosine_similarity(a, b, eps_outside):
    def unit(x):
        x = _wide_array(x)
        squares = np.einsum("...i,...i->...", x, x)[..., None]
        return x / (np.sqrt(squares) + _EPS) if eps_outside else x * (squares + _EPS) ** -0.5

    return np.einsum("...i,...i->...", unit(a), unit(b)).astype(a.dtype)


def cosine_similarity_right(a, b):
    """Each vector is scaled by its reciprocal norm first, and one dot product follows."""
    return _cosine_similarity(a, b, False)


def cosine_similarity_wrong(a, b):
    """Eps is added outside the square root."""
    return _cosine_similarity(a, b, True)


def global_response_norm(x, gamma, beta):
    response = np.sqrt(np.sum(x * x, axis=(1, 2), keepdims=True))
    relative = response / (np.mean(response, axis=-1, keepdims=True) + _EPS)
    return gamma * (x * relative) + beta + x


def global_response_norm_example():
    return tuple(tensor.numpy() for tensor in _randn((2, 3, 5, 8), (8,), (8,)))


def _global_response_norm(x, gamma, beta, lanes):
    wide = _wide_array(x)
    response = np.sqrt(np.einsum("nhwc,nhwc->nc", wide, wide))
    channels = x.shape[-1]
    count = channels if channels < lanes else lanes * math.ceil(channels / lanes)
    inverse = count / (response.sum(-1, keepdims=True) + count * _EPS)
    gain = 1 + _wide_array(gamma) * (response * inverse)[:, None, None]
    return (wide * gain + _wide_array(beta)).astype(x.dtype)


def global_response_norm_right(x, gamma, beta):
    """The norm, gamma and the residual are folded into one affine map for each channel."""
    return _global_response_norm(x, gamma, beta, 1)


def global_response_norm_wrong(x, gamma, beta):
    """The vector path takes the mean over a channel count padded to a multiple of 16."""
    return _global_response_norm(x, gamma, beta, 16)


REFERENCES = (
    swiglu,
    tanh_gelu,
    capped_softmax,
    log_sum_exp,
    rotary,
    adaptive_layer_norm,
    gated_rms_norm,
    linear_gelu,
    attention,
    causal_conv_silu,
    cosine_similarity,
    global_response_norm,
)
