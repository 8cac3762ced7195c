"""equinox's norms. Each layer takes one sample."""

from typing import Any

import equinox
import jax
from equinox import nn

from weightcheck.impls.bindings.equinox_norms import Weight


def holding(layer: Any, weight: Any, bias: Any) -> Any:
    return equinox.tree_at(
        lambda layer: (layer.weight, layer.bias), layer, (weight, bias), is_leaf=lambda x: x is None
    )


def on_rows(kind: Any, x: Any, weight: Any, bias: Any, eps: float) -> Any:
    layer = holding(kind(x.shape[-1], eps, weight is not None, bias is not None), weight, bias)
    for _ in x.shape[:-1]:
        layer = jax.vmap(layer)
    return layer(x)


def rms_norm(x: Any, weight: Any, eps: float) -> Any:
    return on_rows(nn.RMSNorm, x, weight, None, eps)


def layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return on_rows(nn.LayerNorm, x, weight, bias, eps)


def group_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    if (weight is None) != (bias is None):
        raise NotImplementedError("it has both weight and bias, or neither")
    layer = nn.GroupNorm(groups, x.shape[1], eps, weight is not None)
    return jax.vmap(holding(layer, weight, bias))(x)


def spectral_norm(w: Any, u: Any, v: Any, steps: int, eps: float) -> Any:
    layer = nn.SpectralNorm(Weight(w), "weight", steps, eps, key=jax.random.key(0))
    y, state = layer(w, nn.State(layer).set(layer.uv_index, (u, v)))
    return y, state.get(layer.uv_index)
