"""What Paddle's weight-norm hook computes before each forward pass."""

from types import SimpleNamespace
from typing import Any

from paddle.nn.utils.weight_norm_hook import WeightNorm


def weight_norm(v: Any, g: Any, dim: int) -> Any:
    if not -v.ndim <= dim < v.ndim:  # wrapping checks this and turns dim around, not the hook
        raise NotImplementedError("dim is checked when a layer is wrapped")
    layer: Any = SimpleNamespace(weight_v=v, weight_g=g)
    return WeightNorm("weight", dim if dim == -1 else dim % v.ndim).compute_weight(layer)
