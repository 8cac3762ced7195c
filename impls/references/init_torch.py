"""Initializers in torch, in place. Each samples in float64 and rounds once."""

from collections.abc import Sequence
from math import inf, pi, sqrt

import torch
from torch import Tensor, nn
from torch.special import log_ndtr, ndtri

from weightcheck.impls.references import scales

LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm, nn.LayerNorm)


@torch.no_grad()
def constant(tensor: Tensor, val: float) -> Tensor:
    return tensor.fill_(val)


def zeros(tensor: Tensor) -> Tensor:
    return constant(tensor, 0)


def ones(tensor: Tensor) -> Tensor:
    return constant(tensor, 1)


@torch.no_grad()
def vector(tensor: Tensor, vector: Sequence[float]) -> Tensor:
    return tensor.copy_(torch.as_tensor(vector, dtype=torch.float64).reshape(tensor.shape))


def uniform(tensor: Tensor, a: float = 0, b: float = 1) -> Tensor:
    """On [a, b). Rounding alone would reach b."""
    scales.check_order(a, b, "a ≤ b")
    return _write_inside(tensor, _wide(tensor).uniform_(a, b), a, b, open_end=True)


@torch.no_grad()
def normal(tensor: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    return tensor.copy_(_wide(tensor).normal_(mean, std))


def trunc_normal(
    tensor: Tensor, mean: float = 0, std: float = 1, a: float = -2, b: float = 2
) -> Tensor:
    """By inverting the CDF in the lower tail and in logarithms, where nothing cancels."""
    low, high, scale = scales.standard_bounds(mean, std, a, b)
    log_low, log_high = log_ndtr(torch.tensor([low, high], dtype=torch.float64)).tolist()
    share = torch.tensor(log_low - log_high, dtype=torch.float64).expm1().item()
    drop = torch.log1p(_wide(tensor).uniform_() * share)
    if high > -30:
        z = ndtri((log_high + drop).exp().clamp(max=1 - 2**-53))
    else:  # Φ underflows: start from its asymptote, and take Newton's steps on its logarithm
        z = -(high**2 - 2 * drop).sqrt()
        for _ in range(2):
            log_cdf = log_ndtr(z)
            z -= (log_cdf - log_high - drop) * (log_cdf + z**2 / 2).exp() * sqrt(2 * pi)
    return _write_inside(tensor, mean + scale * z, a, b, open_end=False)


def xavier_uniform(tensor: Tensor, gain: float = 1, layout: str = "out_in") -> Tensor:
    bound = sqrt(3) * scales.xavier_std(tensor.shape, gain, layout)
    return uniform(tensor, -bound, bound)


def xavier_normal(tensor: Tensor, gain: float = 1, layout: str = "out_in") -> Tensor:
    return normal(tensor, 0, scales.xavier_std(tensor.shape, gain, layout))


def kaiming_uniform(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    layout: str = "out_in",
) -> Tensor:
    bound = sqrt(3) * scales.kaiming_std(tensor.shape, a, mode, nonlinearity, layout)
    return uniform(tensor, -bound, bound)


def kaiming_normal(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    layout: str = "out_in",
) -> Tensor:
    return normal(tensor, 0, scales.kaiming_std(tensor.shape, a, mode, nonlinearity, layout))


def variance_scaling(
    tensor: Tensor,
    scale: float = 1,
    mode: str = "fan_in",
    distribution: str = "truncated_normal",
    layout: str = "out_in",
) -> Tensor:
    """With variance scale/fan. "normal" is untruncated."""
    width = scales.scaling_width(tensor.shape, scale, mode, distribution, layout)
    if distribution == "uniform":
        return uniform(tensor, -width, width)
    if distribution == "truncated_normal":
        return trunc_normal(tensor, 0.0, width, -scales.CUT * width, scales.CUT * width)
    return normal(tensor, 0.0, width)


def lecun_uniform(tensor: Tensor, layout: str = "out_in") -> Tensor:
    return variance_scaling(tensor, 1, "fan_in", "uniform", layout)


def lecun_normal(tensor: Tensor, layout: str = "out_in") -> Tensor:
    return variance_scaling(tensor, 1, "fan_in", "normal", layout)


@torch.no_grad()
def orthogonal(tensor: Tensor, gain: float = 1) -> Tensor:
    """A Haar matrix with shape[0] rows. QR's own choice of signs would bias it."""
    rows, columns = tensor.shape[0], scales.fans(tensor)[0]
    tall = _wide(tensor).reshape(max(rows, columns), min(rows, columns))
    q, r = torch.linalg.qr(tall.normal_())
    q = gain * q * torch.ones_like(r.diagonal()).copysign(r.diagonal())
    return tensor.copy_((q if rows >= columns else q.T).reshape(tensor.shape))


def layer_init(layer: nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d) -> None:
    """The weight, and the bias if there is one, from U(±1/√fan_in)."""
    bound = scales.layer_bound(layer.weight.shape, "out_in")
    for parameter in (layer.weight, layer.bias):
        if parameter is not None:
            uniform(parameter, -bound, bound)


def reset(model: nn.Module) -> None:
    """Draw every linear, convolution, embedding, batch-norm and layer-norm parameter anew."""
    for layer in model.modules():
        if isinstance(layer, LAYERS):
            layer_init(layer)
        elif isinstance(layer, nn.Embedding):
            normal(layer.weight)
            if layer.padding_idx is not None:
                zeros(layer.weight[layer.padding_idx].detach())
        elif isinstance(layer, NORMS):
            for parameter, fill in ((layer.weight, ones), (layer.bias, zeros)):
                if parameter is not None:
                    fill(parameter)


def _wide(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=torch.float64, device=tensor.device)


@torch.no_grad()
def _write_inside(tensor: Tensor, values: Tensor, a: float, b: float, open_end: bool) -> Tensor:
    """Rounded to the dtype, but never out of the interval if it has a number there."""
    ends = torch.tensor([a, b], dtype=torch.float64).to(tensor.dtype)
    (low, high), (above_low, below_high) = (
        ends.tolist(),
        ends.nextafter(ends.new_tensor([inf, -inf])).tolist(),
    )
    first = above_low if low < a else low
    last = below_high if high > b or (open_end and high == b) else high
    return tensor.copy_(values.clamp_(first, max(first, last)))
