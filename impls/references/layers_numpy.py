"""Layers in NumPy. A layer is a dict of arrays, and a model is a list of layers with a "kind"."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from weightcheck.impls.references.numpy import Array, renorm, renorm_, weight_norm

Layer = dict[str, Any]


class WeightNormLayer:
    """Only g and v are stored, so the weight cannot go stale."""

    def wrap(self, layer: Layer, name: str, dim: int | None = 0) -> Layer:
        if name not in layer:
            raise ValueError(f"{name} is wrapped already, or absent")
        v = layer[name]
        kept = None if dim is None else normalize_axis_index(dim, v.ndim)
        axes = tuple(axis for axis in range(v.ndim) if axis != kept)
        g = np.sqrt(np.square(v.astype(np.float64)).sum(axes, keepdims=True)).astype(v.dtype)
        return _without(layer, name) | {f"{name}_g": g, f"{name}_v": v, f"{name}_dim": dim}

    def weight(self, layer: Layer, name: str) -> Array:
        if name in layer:
            return np.asarray(layer[name])
        return weight_norm(layer[f"{name}_v"], layer[f"{name}_g"], layer[f"{name}_dim"])

    def remove(self, layer: Layer, name: str) -> Layer:
        if f"{name}_v" not in layer:
            raise ValueError(f"{name} is not wrapped")
        rest = _without(layer, f"{name}_g", f"{name}_v", f"{name}_dim")
        return rest | {name: self.weight(layer, name)}


def _without(layer: Layer, *keys: str) -> Layer:
    return {key: entry for key, entry in layer.items() if key not in keys}


def max_norm_module(module: Layer, maxnorm: float, dim: int = 0) -> None:
    renorm_(module["weight"], 2, dim, maxnorm)


def max_norm_model(
    model: Sequence[Layer], *, maxnorm: float = 2.0, last_maxnorm: float = 0.5
) -> None:
    """Limit each weight but a batch norm's, and the last of them to last_maxnorm."""
    limited = [m for m in model if m.get("weight") is not None and m["kind"] != "batch_norm"]
    for module in limited:
        max_norm_module(module, last_maxnorm if module is limited[-1] else maxnorm)


def embedding_max_norm(table: Array, indices: Array, p: float, maxnorm: float) -> Array:
    """The rows at these indices, which are first renormed in the table."""
    rows = np.unique(indices)
    table[rows] = renorm(table[rows], p, 0, maxnorm)
    return np.asarray(table[indices])


def freeze_(weights: Array | None = None) -> Callable[[Array], Array]:
    """A modifier that writes the weights, or else the first values that it saw, into x."""
    kept = None if weights is None else weights.copy()

    def restore(x: Array) -> Array:
        nonlocal kept
        kept = x.copy() if kept is None else kept
        x[...] = kept
        return x

    return restore
