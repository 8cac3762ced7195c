"""What MLX ships. Its layers keep the channels last."""

from typing import Any

import mlx.core as mx
from mlx import nn, optimizers

from weightcheck.impls.references.scales import gain


def holding(layer: Any, **arrays: Any) -> Any:
    layer.update({name: array for name, array in arrays.items() if array is not None})
    return layer


def is_affine(weight: Any, bias: Any) -> bool:
    if (weight is None) != (bias is None):
        raise NotImplementedError("it has both weight and bias, or neither")
    return weight is not None


def rms_norm(x: Any, weight: Any, eps: float) -> Any:
    return mx.fast.rms_norm(x, weight, eps)


def layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return mx.fast.layer_norm(x, weight, bias, eps)


def RMSNorm(x: Any, weight: Any, eps: float) -> Any:
    if weight is None:
        raise NotImplementedError("it always has a weight")
    return holding(nn.RMSNorm(x.shape[-1], eps), weight=weight)(x)


def LayerNorm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    if weight is None and bias is not None:
        raise NotImplementedError("it has no bias without a weight")
    layer = nn.LayerNorm(x.shape[-1], eps, weight is not None, bias is not None)
    return holding(layer, weight=weight, bias=bias)(x)


def GroupNorm_pytorch_compatible(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    layer = nn.GroupNorm(groups, x.shape[1], eps, is_affine(weight, bias), pytorch_compatible=True)
    return holding(layer, weight=weight, bias=bias)(x.moveaxis(1, -1)).moveaxis(-1, 1)


def GroupNorm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    """By default channel c is in group c mod groups, so the channels are dealt out to match."""
    layer = nn.GroupNorm(groups, x.shape[1], eps, is_affine(weight, bias))

    def dealt(array: Any, hands: int) -> Any:
        if array is None:
            return None
        return mx.unflatten(array, -1, (hands, -1)).swapaxes(-1, -2).flatten(-2)

    holding(layer, weight=dealt(weight, groups), bias=dealt(bias, groups))
    return dealt(layer(dealt(x.moveaxis(1, -1), groups)), x.shape[1] // groups).moveaxis(-1, 1)


def InstanceNorm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    if groups != x.shape[1] or x.ndim < 3:
        raise NotImplementedError("it has one group for each channel, and needs rank 3 or more")
    layer = nn.InstanceNorm(groups, eps, is_affine(weight, bias))
    return holding(layer, weight=weight, bias=bias)(x.moveaxis(1, -1)).moveaxis(-1, 1)


def BatchNorm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    var: Any,
    *,
    momentum: float,
    eps: float,
    layout: str,
    training: bool,
) -> Any:
    axis = {"NHWC": -1, "NCHW": 1}[layout]
    layer = nn.BatchNorm(x.shape[axis], eps, momentum, is_affine(scale, bias)).train(training)
    holding(layer, weight=scale, bias=bias, running_mean=mean, running_var=var)
    y = layer(x.moveaxis(axis, -1)).moveaxis(-1, axis)
    # MLX promotes half precision to its parameters' float32, by design.
    return y.astype(x.dtype), (layer.running_mean, layer.running_var)


def clip_grad_norm(arrays: Any, maxnorm: float) -> Any:
    return optimizers.clip_grad_norm(arrays, maxnorm)[0]


def constant(blank: Any, val: float) -> Any:
    return nn.init.constant(val, blank.dtype)(blank)


def uniform(blank: Any, a: float, b: float) -> Any:
    return nn.init.uniform(a, b, blank.dtype)(blank)


def normal(blank: Any, mean: float, std: float) -> Any:
    return nn.init.normal(mean, std, blank.dtype)(blank)


def glorot_uniform(blank: Any, gain: float) -> Any:
    return nn.init.glorot_uniform(blank.dtype)(blank, gain)


def glorot_normal(blank: Any, gain: float) -> Any:
    return nn.init.glorot_normal(blank.dtype)(blank, gain)


def he_uniform(blank: Any, a: float, mode: Any, nonlinearity: str) -> Any:
    return nn.init.he_uniform(blank.dtype)(blank, mode, gain(nonlinearity, a))


def he_normal(blank: Any, a: float, mode: Any, nonlinearity: str) -> Any:
    return nn.init.he_normal(blank.dtype)(blank, mode, gain(nonlinearity, a))


def orthogonal(blank: Any, gain: float) -> Any:
    if blank.ndim > 2:
        raise NotImplementedError("it takes only matrices")
    return nn.init.orthogonal(gain, blank.dtype)(blank)


def fans(weight: Any) -> Any:
    return nn.init._calculate_fan_in_fan_out(weight)
