"""A sound wrapper for torch's modules, from which faulty and correct ones derive."""

import torch
from torch import nn
from wrappers import other_axes


def norm(v, dim):
    squares, axes = v.to(torch.promote_types(v.dtype, torch.float32)) ** 2, other_axes(v.ndim, dim)
    return (squares.sum(axes, keepdim=True) if axes else squares).sqrt()


class Normed(nn.Module):
    """Holds a layer, and lends it each weight for the time of a call."""

    def __init__(self, inner, wrapper):
        super().__init__()
        self.inner, self.wrapper, self.dims = inner, wrapper, {}

    def forward(self, x):
        weights = {name: self.wrapper.applied(self, name) for name in self.dims}
        return torch.func.functional_call(self.inner, weights, x)


class Holder:
    """A wrapper that is a module around the layer."""

    def wrap(self, layer, name, dim):
        layer = layer if isinstance(layer, Normed) else Normed(layer, self)
        weight = layer.inner.get_parameter(name)
        g, v = self.split(weight.detach(), dim)
        layer.inner.register_parameter(name, None)
        setattr(layer, f"{name}_g", nn.Parameter(g, weight.requires_grad))
        setattr(layer, f"{name}_v", nn.Parameter(v, weight.requires_grad))
        layer.dims[name] = dim
        return layer

    def split(self, weight, dim):
        return norm(weight, dim).to(weight.dtype), weight

    def join(self, g, v, dim):
        wide = v.to(torch.promote_types(v.dtype, torch.float32))
        return (g * (wide / norm(wide, dim))).to(v.dtype)

    def weight(self, layer, name):
        return self.join(getattr(layer, f"{name}_g"), getattr(layer, f"{name}_v"), layer.dims[name])

    def applied(self, layer, name):
        return self.weight(layer, name)

    def folded(self, layer, name):
        weight = self.weight(layer, name)
        return nn.Parameter(weight.detach(), weight.requires_grad)

    def remove(self, layer, name):
        layer.inner.register_parameter(name, self.folded(layer, name))
        del layer.dims[name], layer._parameters[f"{name}_g"], layer._parameters[f"{name}_v"]
        return layer

    def parameters(self, layer):
        return {key.removeprefix("inner."): x for key, x in layer.named_parameters()}

    def gradients(self, layer, x, cotangent):
        found = super().gradients(layer, x, cotangent)
        return {key.removeprefix("inner."): gradient for key, gradient in found.items()}
