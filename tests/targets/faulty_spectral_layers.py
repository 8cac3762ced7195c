"""Layers under spectral norm with one fault each, or with a convention that they do not declare."""

from functools import partial

import correct_spectral_layers as sound
import numpy as np
import torch
from marks import faulty

on_numpy = partial(faulty, "spectral_norm_layer")
on_torch = partial(on_numpy, framework="torch")


@on_numpy("vectors_in_inference")
class AdvancesInInference(sound.InDouble):
    def weight(self, layer, name):
        return layer[name] if name in layer else self.advance(layer, name)


@on_numpy("vectors")
class ForgetsItsStep(sound.InDouble):
    def advance(self, layer, name):
        return self.divided(layer, name, *self.step(layer, name))


@on_numpy("forward")
class DividesBeforeItsStep(sound.InDouble):
    def advance(self, layer, name):
        weight = self.weight(layer, name)
        super().advance(layer, name)
        return weight


@on_numpy("forward", elements=6)
class ReshapesWithoutMovingTheAxis(sound.InDouble):
    def matrix(self, layer, name):
        w = layer[f"{name}_orig"]
        return w.reshape(w.shape[layer[f"{name}_dim"]], -1).astype(float)


@on_numpy("wrap")
class StartsFromOnes(sound.InDouble):
    def wrap(self, layer, name, dim):
        super().wrap(layer, name, dim)
        layer[f"{name}_orig"][...] = 1


@on_numpy("remove")
class RemovesWithoutDividing(sound.InDouble):
    def remove(self, layer, name):
        w = layer[f"{name}_orig"]
        super().remove(layer, name)
        layer[name] = w


@on_numpy("independent_copy")
class SharesItsVectorsWithCopies(sound.InDouble):
    def copy(self, layer):
        return {k: x if k.endswith(("_u", "_dim")) else x.copy() for k, x in layer.items()}


@on_torch("save_and_load")
class LeavesItsVectorsOutOfCheckpoints(sound.InAModule):
    class module(sound.Divided):
        def keep(self, part, vector):
            self.register_buffer(part, vector, persistent=False)


@on_torch("gradient")
class DifferentiatesItsStep(sound.InAModule):
    class module(sound.Divided):
        def vectors(self):
            u, v = self.step() if self.training else (self.u, self.v)
            self.u, self.v = u.detach(), v.detach()
            return u, v


@on_torch("gradient")
class LearnsItsVectors(sound.InAModule):
    class module(sound.Divided):
        def keep(self, part, vector):
            self.register_parameter(part, torch.nn.Parameter(vector))

        def vectors(self):
            if self.training:
                self.u.data, self.v.data = self.step()
            return self.u.clone(), self.v.clone()


@on_torch("gradient_after_two_passes")
class OverwritesWhatTheGraphHolds(sound.InAModule):
    class module(sound.Divided):
        def vectors(self):
            if self.training:
                u, v = self.step()
                self.u.data.copy_(u.detach())
                self.v.data.copy_(v.detach())
            return self.u, self.v


@on_numpy("forward", explained_by={"first_vector": "u"})
class BeginsWithU(sound.InDouble):
    def step(self, layer, name):
        matrix = self.matrix(layer, name)
        u = self.unit(matrix @ self.vectors(layer, name)[1])
        return u, self.unit(u @ matrix)


@on_numpy("forward", explained_by={"eps": 1e-6, "eps_mode": "add"})
class AddsALargeEps(sound.InDouble):
    def unit(self, x):
        return x / (np.linalg.norm(x) + 1e-6)


@on_numpy("signature", explained_by={"spectral_state": "u"})
class StoresNoV(sound.KeepsOneWideRow):
    pass


@on_numpy("forward", explained_by={"spectral_state": "weight"})
class StoresTheDividedWeight(sound.InDouble):
    def weight(self, layer, name):
        return layer.get(name, layer.get(f"{name}_orig"))

    def advance(self, layer, name):
        layer[f"{name}_orig"][...] = weight = super().advance(layer, name)
        return weight
