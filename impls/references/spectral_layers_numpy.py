"""A layer under spectral norm in NumPy, as a dict of arrays."""

from typing import Any

import numpy as np

from weightcheck.impls.references.normalization_numpy import spectral_norm
from weightcheck.impls.references.numpy import Array

Layer = dict[str, Any]

EPS = 1e-12


class SpectralNormLayer:
    def wrap(self, layer: Layer, name: str, dim: int = 0) -> None:
        w = layer[name]
        for part, length in (("u", w.shape[dim]), ("v", w.size // w.shape[dim])):
            x = np.random.default_rng().normal(size=length)
            layer[f"{name}_{part}"] = (x / np.linalg.norm(x)).astype(w.dtype)
        layer[f"{name}_orig"], layer[f"{name}_dim"] = layer.pop(name), dim

    def weight(self, layer: Layer, name: str) -> Array:
        return np.asarray(layer[name]) if name in layer else _normalized(layer, name, steps=0)[0]

    def advance(self, layer: Layer, name: str) -> Array:
        weight, (layer[f"{name}_u"], layer[f"{name}_v"]) = _normalized(layer, name, steps=1)
        return weight

    def remove(self, layer: Layer, name: str) -> None:
        layer[name] = self.weight(layer, name)
        for part in ("orig", "u", "v", "dim"):
            del layer[f"{name}_{part}"]


def _normalized(layer: Layer, name: str, steps: int) -> tuple[Array, tuple[Array, Array]]:
    w, u, v, dim = (layer[f"{name}_{part}"] for part in ("orig", "u", "v", "dim"))
    weight, vectors = spectral_norm(np.moveaxis(w, dim, 0), u, v, steps, EPS)
    return np.moveaxis(weight, 0, dim), vectors
