"""The scenarios on layers, in JAX."""

from typing import Any

import jax

from weightcheck.impls.adapters.jax import ARRAY, lacks_kernel, precision, put, read
from weightcheck.impls.scenarios.constraints import constrain, hold_still, look_up
from weightcheck.impls.scenarios.dictionaries import (
    DictionaryLayers,
    DictionaryModels,
    SpectralDictionaries,
)
from weightcheck.impls.scenarios.lifecycle import Life, play, plugged_in, with_layer
from weightcheck.impls.scenarios.placing import Backend
from weightcheck.impls.scenarios.spectral import SpectralLife


class JaxLayers(DictionaryLayers):
    def gradients(self, layer: Any, x: Any, cotangent: Any) -> Any:
        def output(arrays: Any) -> Any:
            y, _ = with_layer(self.forward(self.load(layer, arrays), x), layer)
            return y.reshape(cotangent.shape)

        _, pull_back = jax.vjp(output, self.parameters(layer))
        return pull_back(cotangent)[0]


class SpectralJaxLayers(SpectralDictionaries, JaxLayers):
    pass


def backend_on(device: str) -> Backend:
    return Backend(device, ARRAY, put, read)


def live(kind: type[Life], wrapper: Any, device: str, *arguments: Any) -> dict[str, Any]:
    *layer, steps = arguments
    life = kind(wrapper, backend_on(device), *layer)
    with jax.default_matmul_precision("highest"):  # TF32 would blur the weights that we read off
        return play(life, steps, precision, lacks_kernel)


def weight_norm_layer_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return live(Life, plugged_in(function, JaxLayers), device, *arguments)


def spectral_norm_layer_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return live(SpectralLife, plugged_in(function, SpectralJaxLayers), device, *arguments)


def max_norm_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return constrain(DictionaryModels(), backend_on(device), function, *arguments)


def embedding_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return look_up(backend_on(device), function, *arguments)


def freeze_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return hold_still(backend_on(device), function, *arguments)
