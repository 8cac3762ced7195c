"""A layer under spectral norm in JAX, as a dict of arrays."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from weightcheck.impls.references.normalization_jax import spectral_norm

Layer = dict[str, Any]

EPS = 1e-12
PARTS = ("orig", "u", "v", "dim")


class SpectralNormLayer:
    def wrap(self, layer: Layer, name: str, dim: int = 0, seed: int = 0) -> Layer:
        w, rest = layer[name], {key: entry for key, entry in layer.items() if key != name}
        parts = (w, *_random_vectors(w, dim, seed), dim)
        return rest | dict(zip(_keys(name), parts, strict=True))

    def weight(self, layer: Layer, name: str) -> Array:
        if name in layer:
            return jnp.asarray(layer[name])
        return jnp.asarray(_normalized(*(layer[key] for key in _keys(name)), 0)[0])

    def advance(self, layer: Layer, name: str) -> tuple[Array, Layer]:
        weight, (u, v) = _normalized(*(layer[key] for key in _keys(name)), 1)
        return weight, layer | {f"{name}_u": u, f"{name}_v": v}

    def remove(self, layer: Layer, name: str) -> Layer:
        rest = {key: entry for key, entry in layer.items() if key not in _keys(name)}
        return rest | {name: self.weight(layer, name)}


def _keys(name: str) -> list[str]:
    return [f"{name}_{part}" for part in PARTS]


@partial(jax.jit, static_argnums=1)
def _random_vectors(w: Array, dim: int, seed: int) -> list[Array]:
    rows = w.shape[dim]
    both = jax.random.normal(jax.random.key(seed), [rows + w.size // rows])
    return [(x / jnp.linalg.norm(x)).astype(w.dtype) for x in jnp.split(both, [rows])]


@partial(jax.jit, static_argnums=(3, 4))
def _normalized(w: Array, u: Array, v: Array, dim: int, steps: int) -> Any:
    weight, vectors = spectral_norm(jnp.moveaxis(w, dim, 0), u, v, steps, EPS)
    return jnp.moveaxis(weight, 0, dim), vectors
