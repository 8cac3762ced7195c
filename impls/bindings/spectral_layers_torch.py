"""torch's two spectral norms, on its layers."""

from typing import Any

from torch import nn
from torch.nn.utils import parametrizations, parametrize


class Hook:
    def wrap(self, layer: Any, name: str, dim: int) -> Any:
        return nn.utils.spectral_norm(layer, name, dim=dim)

    def remove(self, layer: Any, name: str) -> Any:
        return nn.utils.remove_spectral_norm(layer, name)


class Parametrization:
    def wrap(self, layer: Any, name: str, dim: int) -> Any:
        return parametrizations.spectral_norm(layer, name, dim=dim)

    def remove(self, layer: Any, name: str) -> Any:
        return parametrize.remove_parametrizations(layer, name)

    def keys(self, name: str) -> list[str]:
        return [f"parametrizations.{name}.{part}" for part in ("original", "0._u", "0._v")]
