"""Correct layers under spectral norm, each written another way."""

from functools import partial

import numpy as np
import torch
from marks import correct

layer_is_correct = partial(correct, "spectral_norm_layer")


@layer_is_correct()
class InDouble:
    """On NumPy's dict of arrays, with the dim kept beside them."""

    def wrap(self, layer, name, dim):
        w = layer.pop(name)
        layer.update({f"{name}_orig": w, f"{name}_dim": dim})
        for part, length in zip("uv", self.matrix(layer, name).shape, strict=True):
            layer[f"{name}_{part}"] = self.unit(np.ones(length)).astype(w.dtype)

    def matrix(self, layer, name):
        w = np.moveaxis(layer[f"{name}_orig"], layer[f"{name}_dim"], 0)
        return w.reshape(len(w), -1).astype(float)

    def unit(self, x):
        return x / max(np.linalg.norm(x), 1e-12)

    def vectors(self, layer, name):
        return layer[f"{name}_u"].astype(float), layer[f"{name}_v"].astype(float)

    def step(self, layer, name):
        matrix = self.matrix(layer, name)
        v = self.unit(layer[f"{name}_u"].astype(float) @ matrix)
        return self.unit(matrix @ v), v

    def divided(self, layer, name, u, v):
        w = layer[f"{name}_orig"]
        return (w.astype(float) / (u @ self.matrix(layer, name) @ v)).astype(w.dtype)

    def weight(self, layer, name):
        if name in layer:
            return layer[name]
        return self.divided(layer, name, *self.vectors(layer, name))

    def advance(self, layer, name):
        u, v = self.step(layer, name)
        layer[f"{name}_u"][...], layer[f"{name}_v"][...] = u, v
        return self.divided(layer, name, u, v)

    def remove(self, layer, name):
        layer[name] = self.weight(layer, name)
        for part in ("orig", "u", "v", "dim"):
            layer.pop(f"{name}_{part}", None)


@layer_is_correct(set={"spectral_state": "u"})
class KeepsOneWideRow(InDouble):
    """It also stores a multiple of the weight, and takes ‖Wv‖ for σ."""

    def wrap(self, layer, name, dim):
        super().wrap(layer, name, dim)
        wide = np.promote_types(layer.pop(f"{name}_v").dtype, np.float32)
        layer[f"{name}_u"] = layer[f"{name}_u"].astype(wide)[None]
        layer[f"{name}_orig"] /= 0.75

    def step(self, layer, name):
        return super().step(layer | {f"{name}_u": layer[f"{name}_u"][0]}, name)

    def weight(self, layer, name):
        if name in layer:
            return layer[name]
        w, (_, v) = layer[f"{name}_orig"], self.step(layer, name)
        return (w.astype(float) / np.linalg.norm(self.matrix(layer, name) @ v)).astype(w.dtype)

    def advance(self, layer, name):
        weight = self.weight(layer, name)
        layer[f"{name}_u"][...] = self.step(layer, name)[0]
        return weight


class Divided(torch.nn.Module):
    """Around a torch layer. It rounds at each step, and makes new buffers in each pass."""

    def __init__(self, inner, name, dim):
        super().__init__()
        self.inner, self.name, self.dim = inner, name, dim
        self.orig, self.bias = getattr(inner, name), inner.bias
        delattr(inner, name)
        for part, length in zip("uv", self.matrix().shape, strict=True):
            self.keep(part, self.unit(torch.ones(length, dtype=self.orig.dtype)))

    def keep(self, part, vector):
        self.register_buffer(part, vector)

    def matrix(self):
        return self.orig.movedim(self.dim, 0).flatten(1)

    def unit(self, x):
        return x / x.norm().clamp(min=1e-12)

    def step(self):
        v = self.unit(self.u @ self.matrix())
        return self.unit(self.matrix() @ v), v

    def vectors(self):
        if self.training:
            with torch.no_grad():
                self.u, self.v = self.step()
        return self.u, self.v

    def forward(self, x):
        u, v = self.vectors()
        weight = self.orig / (u @ self.matrix() @ v)
        return torch.func.functional_call(self.inner, {self.name: weight}, x)


@layer_is_correct(framework="torch")
class InAModule:
    module = Divided

    def wrap(self, layer, name, dim):
        wrapped = self.module(layer, name, dim)
        setattr(layer, name, None)
        return wrapped

    def keys(self, name):
        return "orig", "u", "v"

    def remove(self, layer, name):
        weight = layer.orig / (layer.u @ layer.matrix() @ layer.v)
        setattr(layer.inner, name, torch.nn.Parameter(weight.detach(), layer.orig.requires_grad))
        return layer.inner
