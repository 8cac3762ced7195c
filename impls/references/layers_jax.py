"""Layers in JAX. A layer is a dict of arrays, and a model is a list of layers with a "kind"."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpy.lib.array_utils import normalize_axis_index

from weightcheck.impls.references import jax as norms

Layer = dict[str, Any]

_weight_norm: Callable[..., Array] = jax.jit(norms.weight_norm, static_argnums=2)
_renorm: Callable[..., Array] = jax.jit(norms.renorm, static_argnums=(1, 2, 3))


class WeightNormLayer:
    """Only g and v are stored, so the weight cannot go stale."""

    def wrap(self, layer: Layer, name: str, dim: int | None = 0) -> Layer:
        if name not in layer:
            raise ValueError(f"{name} is wrapped already, or absent")
        v = layer[name]
        g = _norms(v, None if dim is None else normalize_axis_index(dim, v.ndim))
        return _without(layer, name) | {f"{name}_g": g, f"{name}_v": v, f"{name}_dim": dim}

    def weight(self, layer: Layer, name: str) -> Array:
        if name in layer:
            return jnp.asarray(layer[name])
        return _weight_norm(layer[f"{name}_v"], layer[f"{name}_g"], layer[f"{name}_dim"])

    def remove(self, layer: Layer, name: str) -> Layer:
        if f"{name}_v" not in layer:
            raise ValueError(f"{name} is not wrapped")
        rest = _without(layer, f"{name}_g", f"{name}_v", f"{name}_dim")
        return rest | {name: self.weight(layer, name)}


@partial(jax.jit, static_argnums=1)
def _norms(v: Array, kept: int | None) -> Array:
    axes = [axis for axis in range(v.ndim) if axis != kept]
    wide = v.astype(jnp.promote_types(v.dtype, jnp.float32))
    return jnp.sqrt(jnp.sum(wide * wide, axes, keepdims=True)).astype(v.dtype)


def _without(layer: Layer, *keys: str) -> Layer:
    return {key: entry for key, entry in layer.items() if key not in keys}


def max_norm_module(module: Layer, maxnorm: float, dim: int = 0) -> Layer:
    return module | {"weight": _renorm(module["weight"], 2, dim, maxnorm)}


def max_norm_model(
    model: Sequence[Layer], *, maxnorm: float = 2.0, last_maxnorm: float = 0.5
) -> list[Layer]:
    """Limit each weight but a batch norm's, and the last of them to last_maxnorm."""
    limits = {
        k: maxnorm
        for k, module in enumerate(model)
        if module.get("weight") is not None and module["kind"] != "batch_norm"
    }
    limits |= {max(limits): last_maxnorm} if limits else {}
    return [max_norm_module(m, limits[k]) if k in limits else m for k, m in enumerate(model)]


@partial(jax.jit, static_argnums=(2, 3))
def embedding_max_norm(
    table: Array, indices: Array, p: float, maxnorm: float
) -> tuple[Array, Array]:
    """The rows at these indices, renormed, and the table with those rows."""
    flat = indices.ravel()  # a repeated row is written twice, with the same values
    table = table.at[flat].set(_renorm(table[flat], p, 0, maxnorm))
    return table[indices], table


def freeze(weights: Array | None = None) -> Callable[[Array], Array]:
    """A modifier that gives back the weights, or else the first x that it saw."""

    def restore(x: Array) -> Array:
        nonlocal weights
        weights = x if weights is None else weights
        return weights

    return restore
