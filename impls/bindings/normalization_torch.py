"""torch's norms, as functions and as layers, and its two spectral norms."""

from typing import Any

from torch import nn
from torch.func import functional_call
from torch.nn import functional
from torch.nn.utils import parametrizations


def rms_norm(x: Any, weight: Any, eps: float) -> Any:
    return functional.rms_norm(x, x.shape[-1:], weight, eps)


def layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def group_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    return functional.group_norm(x, groups, weight, bias, eps)


def instance_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    if groups != x.shape[1]:
        raise NotImplementedError("instance norm has one group for each channel")
    return functional.instance_norm(x, weight=weight, bias=bias, eps=eps)


def normalize(x: Any, dim: int, eps: float) -> Any:
    return functional.normalize(x, 2, dim, eps)


def RMSNorm(x: Any, weight: Any, eps: float) -> Any:
    return functional_call(nn.RMSNorm(x.shape[-1], eps), {"weight": weight}, x)


def LayerNorm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return functional_call(nn.LayerNorm(x.shape[-1], eps), {"weight": weight, "bias": bias}, x)


def GroupNorm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    layer = nn.GroupNorm(groups, x.shape[1], eps)
    return functional_call(layer, {"weight": weight, "bias": bias}, x)


class Weight(nn.Module):
    def __init__(self, weight: Any) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.detach())

    def forward(self) -> Any:
        return self.weight


def utils_spectral_norm(w: Any, u: Any, v: Any, steps: int, eps: float) -> Any:
    """The hook. A layer takes no step in evaluation, and writes to its vectors in training."""
    layer = nn.utils.spectral_norm(Weight(w), "weight", steps or 1, eps).train(steps > 0)
    state = {"weight_orig": w, "weight_u": u.clone(), "weight_v": v.clone()}
    return functional_call(layer, state), (state["weight_u"], state["weight_v"])


def spectral_norm(w: Any, u: Any, v: Any, steps: int, eps: float) -> Any:
    """The parametrization, which has replaced the hook."""
    layer: Any = parametrizations.spectral_norm(Weight(w), "weight", steps or 1, eps)
    norm = layer.parametrizations.weight[0].train(steps > 0)
    norm._u, norm._v = u.clone(), v.clone()
    return norm(w), (norm._u, norm._v)
