"""Wrappers and constraints on torch's modules, with one fault each."""

from functools import partial

import torch
from holders import Holder, norm
from marks import faulty
from torch import nn
from wrappers import limited

on_torch = partial(faulty, "weight_norm_layer", framework="torch")


@on_torch("gradient")
class DetachesTheNorm(Holder):
    def join(self, g, v, dim):
        return g * (v / norm(v, dim).detach())


@on_torch("gradient")
class DetachesG(Holder):
    def join(self, g, v, dim):
        return super().join(g.detach(), v, dim)


@on_torch("frozen")
class Thaws(Holder):
    def wrap(self, layer, name, dim):
        return super().wrap(layer, name, dim).requires_grad_()


@on_torch("frozen_after_removal")
class RemovesToAFrozenWeight(Holder):
    def folded(self, layer, name):
        return super().folded(layer, name).requires_grad_(False)


@on_torch("fresh_weight")
class ShowsTheLastWeightApplied(Holder):
    def applied(self, layer, name):
        weight = super().weight(layer, name)
        vars(layer)[f"last_{name}"] = weight.detach()
        return weight

    def weight(self, layer, name):
        return vars(layer).get(f"last_{name}", super().weight(layer, name))


@on_torch("forward")
class CachesForInference(Holder):
    def applied(self, layer, name):
        cache = vars(layer).setdefault("cache", {})
        if layer.training:
            cache.clear()
            return self.weight(layer, name)
        return cache.setdefault(name, self.weight(layer, name))


@on_torch("copy")
class KeepsItsGraph(Holder):
    def applied(self, layer, name):
        layer.last = self.weight(layer, name)
        return layer.last


@on_torch("parameters_unchanged")
class MakesNewParametersEachCall(Holder):
    def applied(self, layer, name):
        v = getattr(layer, f"{name}_v")
        setattr(layer, f"{name}_v", nn.Parameter(v.detach(), v.requires_grad))
        return self.weight(layer, name)


@faulty("max_norm_model", "runs", framework="torch")
def takes_none_for_a_weight(model):
    for child in model.children():
        if hasattr(child, "weight"):
            child.weight.data.clamp_(-2, 2)


@faulty("max_norm_module", "same_parameters", framework="torch")
def makes_a_new_parameter(module, maxnorm, dim):
    values = limited(module.weight.detach().numpy(), maxnorm, dim)
    module.weight = nn.Parameter(torch.from_numpy(values))
