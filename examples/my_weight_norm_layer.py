"""A weight norm for torch modules that is fast in inference, and has a fault in its cache.

weightcheck audit examples/my_weight_norm_layer.py:MyWeightNorm --op weight_norm_layer --framework torch --dtype float32
"""  # noqa: E501

import torch
from torch import nn
from torch.nn.utils import parametrize


class CachedWeightNorm(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.shape, self.cached = shape, None  # g's shape

    def norm(self, v):
        return v.double().square().sum_to_size(self.shape).sqrt()

    def forward(self, g, v):
        if self.training or self.cached is None:
            weight = (g * (v / self.norm(v))).to(v.dtype)
            self.cached = None if self.training else weight.detach()
            return weight
        return self.cached  # nothing clears it when a checkpoint is loaded

    def right_inverse(self, weight):
        return self.norm(weight).to(weight.dtype), weight


class MyWeightNorm:
    """All that weightcheck needs to know. It builds, trains, saves and copies the layers itself."""

    def wrap(self, layer, name, dim):
        if parametrize.is_parametrized(layer, name):
            raise ValueError(f"{name} is wrapped already")
        weight = getattr(layer, name)
        shape = [1] * weight.ndim
        if dim is not None:
            shape[dim] = weight.shape[dim]
        parametrize.register_parametrization(layer, name, CachedWeightNorm(torch.Size(shape)))

    def remove(self, layer, name):
        parametrize.remove_parametrizations(layer, name)

    def keys(self, name):
        return f"parametrizations.{name}.original0", f"parametrizations.{name}.original1"
