"""Correct wrappers and constraints on torch's modules, each written another way."""

import torch
from holders import Holder, norm
from marks import correct

LAYER = "weight_norm_layer"


@correct(LAYER, framework="torch")
class HoldsTheLayer(Holder):
    pass


@correct(LAYER, framework="torch", dtypes=("float32", "float64", "bfloat16"))
class StoresAUnitV(Holder):
    def split(self, weight, dim):
        length = norm(weight, dim).to(weight.dtype)
        return length, weight * (1 / length)


@correct(LAYER, framework="torch", dtypes=("float32", "float64"))
class CachesByVersion(Holder):
    def weight(self, layer, name):
        parts = [getattr(layer, f"{name}_{part}") for part in "gv"]
        if torch.is_grad_enabled():
            return super().weight(layer, name)
        key = [(part.data_ptr(), part._version, part.dtype) for part in parts]
        cache = vars(layer).setdefault("cache", {})
        if cache.get(name, (None,))[0] != key:  # it holds the memory, so no address comes twice
            cache[name] = (key, super().weight(layer, name), [part.detach() for part in parts])
        return cache[name][1]


@correct("max_norm_model", framework="torch", convention="torch", dtypes=("float32", "float64"))
def limits_the_last_twice(model):
    last = None
    for child in model.children():
        is_batch_norm = type(child).__name__.startswith("BatchNorm")
        if getattr(child, "weight", None) is not None and not is_batch_norm:
            last = child.weight
            last.data = last.data.renorm(2, 0, 2)
    if last is not None:
        last.data = last.data.renorm(2, 0, 0.5)
