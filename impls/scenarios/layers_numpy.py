"""The scenarios on layers, in NumPy."""

from typing import Any

from weightcheck.impls.adapters.numpy import ARRAY, lacks_kernel, precision, put, read, view
from weightcheck.impls.scenarios.constraints import constrain, hold_still, look_up
from weightcheck.impls.scenarios.dictionaries import (
    DictionaryLayers,
    DictionaryModels,
    SpectralDictionaries,
)
from weightcheck.impls.scenarios.lifecycle import Life, play, plugged_in
from weightcheck.impls.scenarios.placing import Backend
from weightcheck.impls.scenarios.spectral import SpectralLife


class NumpyLayers(DictionaryLayers):
    def assign(self, layer: Any, key: str, array: Any) -> Any:
        layer[key][...] = array  # in place, as an optimizer writes
        return layer


class SpectralNumpyLayers(SpectralDictionaries, NumpyLayers):
    pass


def backend_on(device: str) -> Backend:
    return Backend(device, ARRAY, put, read, view)


def live(kind: type[Life], wrapper: Any, device: str, *arguments: Any) -> dict[str, Any]:
    *layer, steps = arguments
    life = kind(wrapper, backend_on(device), *layer)
    return play(life, steps, precision, lacks_kernel)


def weight_norm_layer_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return live(Life, plugged_in(function, NumpyLayers), device, *arguments)


def spectral_norm_layer_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return live(SpectralLife, plugged_in(function, SpectralNumpyLayers), device, *arguments)


def max_norm_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return constrain(DictionaryModels(), backend_on(device), function, *arguments)


def embedding_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return look_up(backend_on(device), function, *arguments)


def freeze_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return hold_still(backend_on(device), function, *arguments)
