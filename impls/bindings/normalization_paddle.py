"""Paddle's norms, as functions and as layers, and its two spectral norms."""

from types import SimpleNamespace
from typing import Any

from paddle import incubate, nn
from paddle.nn import functional
from paddle.nn.utils import spectral_norm_hook


def rms_norm(x: Any, weight: Any, eps: float) -> Any:
    return functional.rms_norm(x, x.shape[-1:], weight, eps)[0]


def fused_rms_norm(x: Any, residual: Any, weight: Any, eps: float) -> Any:
    if weight is None:
        raise NotImplementedError("it needs a weight")
    fused: Any = incubate.nn.functional.fused_rms_norm
    return fused(x, weight, None, eps, x.ndim - 1, residual=residual)[:2]


def row_length(x: Any) -> Any:
    if x.ndim == 1:
        raise NotImplementedError("Paddle's layer norm takes ranks from 2 up")
    return x.shape[-1]


def layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return functional.layer_norm(x, row_length(x), weight, bias, eps)


def group_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    return functional.group_norm(x, groups, epsilon=eps, weight=weight, bias=bias)


def instance_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    if groups != x.shape[1]:
        raise NotImplementedError("instance norm has one group for each channel")
    return functional.instance_norm(x, weight=weight, bias=bias, eps=eps)


def normalize(x: Any, dim: int, eps: float) -> Any:
    return functional.normalize(x, 2, dim, eps)


def holding(layer: Any, **arrays: Any) -> Any:
    for name, array in arrays.items():
        del layer._parameters[name]  # so that gradients reach our arrays
        setattr(layer, name, array)
    return layer


def LayerNorm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return holding(nn.LayerNorm(row_length(x), eps), weight=weight, bias=bias)(x)


def GroupNorm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    return holding(nn.GroupNorm(groups, x.shape[1], eps), weight=weight, bias=bias)(x)


def spectral_norm(w: Any, u: Any, v: Any, steps: int, eps: float) -> Any:
    layer = holding(nn.SpectralNorm(w.shape, 0, steps, eps), weight_u=u.clone(), weight_v=v.clone())
    return layer(w), (layer.weight_u, layer.weight_v)


def utils_spectral_norm(w: Any, u: Any, v: Any, steps: int, eps: float) -> Any:
    """What the hook computes before each forward pass. It takes no step in evaluation."""
    layer: Any = SimpleNamespace(weight_orig=w, weight_u=u.clone(), weight_v=v.clone())
    hook = spectral_norm_hook.SpectralNorm("weight", steps or 1, 0, eps)
    return hook.compute_weight(layer, steps > 0), (layer.weight_u, layer.weight_v)
