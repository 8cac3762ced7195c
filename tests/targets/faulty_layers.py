"""Wrappers and constraints with one fault each."""

from copy import copy
from functools import partial

import numpy as np
import wrappers
from marks import faulty
from wrappers import limit_all, limited, with_weights

on_numpy = partial(faulty, "weight_norm_layer")


@on_numpy("wrap", explained_by={"initial_gain": "ones"})
class StartsGAtOne(wrappers.Plain):
    def wrap(self, layer, name, dim):
        super().wrap(layer, name, dim)
        layer[f"{name}_g"][...] = 1


@on_numpy("wrap")
class HasEpsOnlyWhenWrapping(wrappers.Plain):
    def wrap(self, layer, name, dim):
        super().wrap(layer, name, dim)
        layer[f"{name}_g"] += 1e-8


@on_numpy("signature")
class FlattensG(wrappers.Plain):
    def wrap(self, layer, name, dim):
        super().wrap(layer, name, dim)
        layer[f"{name}_g"] = layer[f"{name}_g"].ravel()


@on_numpy("signature", "float16")
class KeepsGInSingle(wrappers.Plain):
    def wrap(self, layer, name, dim):
        super().wrap(layer, name, dim)
        layer[f"{name}_g"] = layer[f"{name}_g"].astype(np.float32)


@on_numpy("runs")
class IgnoresTheName(wrappers.Plain):
    def wrap(self, layer, name, dim):
        super().wrap(layer, "weight", dim)


@on_numpy("signature")
class TakesANegativeDimForTheWhole(wrappers.Plain):
    def wrap(self, layer, name, dim):
        super().wrap(layer, name, None if dim is None or dim < 0 else dim)


@on_numpy("forward")
class KeepsTheFirstNorm(wrappers.Plain):
    def wrap(self, layer, name, dim):
        super().wrap(layer, name, dim)
        layer[f"{name}_norm"] = [layer[f"{name}_g"].copy()]

    def weight(self, layer, name):
        if name in layer:
            return layer[name]
        g, v = layer[f"{name}_g"], layer[f"{name}_v"]
        return (g * (v / layer[f"{name}_norm"][0])).astype(v.dtype)


@on_numpy("forward")
class SharesOneDim(wrappers.Plain):
    def wrap(self, layer, name, dim):
        super().wrap(layer, name, dim)
        layer.update({key: dim for key in layer if key.endswith("_dim")})


@on_numpy("parameters_unchanged")
class NormalizesVInPlace(wrappers.Plain):
    def weight(self, layer, name):
        if name not in layer:
            layer[f"{name}_v"] /= self.norm(layer[f"{name}_v"], layer[f"{name}_dim"])
        return super().weight(layer, name)


@on_numpy("remove")
class RemovesToV(wrappers.Plain):
    def remove(self, layer, name):
        v = layer[f"{name}_v"]
        super().remove(layer, name)
        layer[name] = v


@on_numpy("remove")
class LeavesGBehind(wrappers.Plain):
    def remove(self, layer, name):
        g = layer[f"{name}_g"]
        super().remove(layer, name)
        layer[f"{name}_g"] = g


@on_numpy("signature")
class RemovesTheFirstThatItFinds(wrappers.Plain):
    def remove(self, layer, name):
        super().remove(layer, next(key for key in layer if key.endswith("_dim"))[:-4])


@on_numpy("save_and_load")
class SavesOnlyV(wrappers.Plain):
    def save(self, layer):
        return {key: x for key, x in super().save(layer).items() if not key.endswith("_g")}


@on_numpy("independent_copy")
class CopiesShallowly(wrappers.Plain):
    def copy(self, layer):
        return copy(layer)


@on_numpy("cast", "float64")
class CastsThroughHalf(wrappers.Plain):
    def cast(self, layer, dtype):
        return super().cast(super().cast(layer, "float16"), dtype)


@on_numpy("wrap_twice")
class IgnoresASecondWrap(wrappers.Plain):
    def wrap(self, layer, name, dim):
        if name in layer:
            super().wrap(layer, name, dim)


@on_numpy("remove_absent")
class IgnoresAnAbsentWrap(wrappers.Plain):
    def remove(self, layer, name):
        if name not in layer:
            super().remove(layer, name)


@on_numpy("invalid_dim")
class TakesTheWeightBeforeChecking(wrappers.Plain):
    def wrap(self, layer, name, dim):
        super().wrap(wrapped := {name: layer.pop(name)}, name, dim)
        layer.update(wrapped)


@on_numpy("wrap_small_weights")
class FloorsTheFirstNorm(wrappers.Plain):
    def wrap(self, layer, name, dim):
        super().wrap(layer, name, dim)
        np.maximum(layer[f"{name}_g"], 1e-8, out=layer[f"{name}_g"])


@faulty("max_norm_model", elements=1)
def forgets_the_last_limit(model):
    limit_all(with_weights(model), 2, 2)


@faulty("max_norm_model")
def takes_the_last_child_for_the_last_weight(model):
    for module in with_weights(model):
        module["weight"][...] = limited(module["weight"], 0.5 if module is model[-1] else 2)


@faulty("max_norm_model")
def counts_a_batch_norm_as_the_last(model):
    last = [module for module in model if module.get("weight") is not None][-1]
    for module in with_weights(model):
        module["weight"][...] = limited(module["weight"], 0.5 if module is last else 2)


@faulty("max_norm_model")
def skips_embeddings(model):
    limit_all([module for module in with_weights(model) if module["kind"] != "embedding"])


@faulty("max_norm_model")
def limits_columns(model):
    limit_all(with_weights(model), dim=-1)


@faulty("max_norm_model", explained_by={"eps": 1e-6, "eps_mode": "add"})
def has_an_eps(model, maxnorm=2, last_maxnorm=0.5):
    limit_all(with_weights(model), maxnorm, last_maxnorm, eps=1e-6)


@faulty("max_norm_model")
def ignores_its_last_limit(model, maxnorm=2, last_maxnorm=0.5):
    limit_all(with_weights(model), maxnorm, min(maxnorm, 0.5))


@faulty("max_norm_model", "others_unchanged")
def limits_batch_norms(model):
    limit_all([m for m in model if m["kind"] == "batch_norm"], 2, 2)
    limit_all(with_weights(model))


@faulty("max_norm_module", "others_unchanged")
def limits_the_bias(module, maxnorm, dim):
    module["weight"][...] = limited(module["weight"], maxnorm, dim)
    module["bias"][...] = limited(module["bias"], maxnorm)


@faulty("max_norm_module")
def ignores_dim(module, maxnorm, dim):
    module["weight"][...] = limited(module["weight"], maxnorm)


@faulty("max_norm_module", "views")
def writes_into_a_flat_copy(module, maxnorm, dim):
    module["weight"].reshape(-1)[...] = limited(module["weight"], maxnorm, dim).ravel()


@faulty("embedding_max_norm", "other_rows")
def limits_the_whole_table(table, indices, p, maxnorm):
    table[...] = limited(table, maxnorm, p=p)
    return table[indices]


@faulty("embedding_max_norm")
def limits_only_its_result(table, indices, p, maxnorm):
    return limited(table, maxnorm, p=p)[indices]


@faulty("embedding_max_norm", "result")
def looks_up_first(table, indices, p, maxnorm):
    rows = table[indices]
    table[indices] = limited(table, maxnorm, p=p)[indices]
    return rows


@faulty("embedding_max_norm")
def scales_once_for_each_repeat(table, indices, p, maxnorm):
    norms = np.linalg.norm(table.astype(float), p, axis=1)
    for row in indices.flat:
        table[row] *= maxnorm / norms[row] if norms[row] > maxnorm else 1
    return table[indices]


@faulty("embedding_max_norm", "indices_unchanged")
def sorts_the_indices(table, indices, p, maxnorm):
    table[indices] = limited(table, maxnorm, p=p)[indices]
    rows = table[indices]
    indices.sort()
    return rows


def modifier(weights, remember=np.copy, give=np.copy):
    kept = [] if weights is None else [weights]

    def restore(x):
        kept.append(remember(x))
        return give(kept[0])

    return restore


@faulty("freeze", "restores")
def remembers_by_reference(weights=None):
    return modifier(weights, remember=np.asarray)


@faulty("freeze", "restores")
def gives_its_own_memory(weights=None):
    return modifier(weights, give=np.asarray)


@faulty("freeze", "restores")
def ignores_the_given_weights(weights=None):
    return modifier(None)


@faulty("freeze", "restores", "float64")
def remembers_in_single(weights=None):
    return modifier(weights, remember=lambda x: x.astype(np.float32).astype(x.dtype))


@faulty("freeze", "restores")
def restores_by_arithmetic(weights=None):
    restore = modifier(weights)
    return lambda x: x * 0 + restore(x)


@faulty("freeze", "inputs_unchanged")
def writes_without_saying_so(weights=None):
    restore = modifier(weights)
    return lambda x: np.copyto(x, restore(x)) or x


@faulty("freeze", "views", in_place=True)
def restores_into_a_flat_copy(weights=None):
    restore = modifier(weights)
    return lambda x: np.copyto(x.reshape(-1), restore(x).ravel())
