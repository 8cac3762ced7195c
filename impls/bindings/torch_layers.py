"""torch's two weight norms, and its embedding."""

from typing import Any

from torch import nn
from torch.nn.utils import parametrizations, parametrize


class Hook:
    def wrap(self, layer: Any, name: str, dim: int) -> Any:
        return nn.utils.weight_norm(layer, name, dim)

    def remove(self, layer: Any, name: str) -> Any:
        return nn.utils.remove_weight_norm(layer, name)


class Parametrization:
    def wrap(self, layer: Any, name: str, dim: int) -> Any:
        return parametrizations.weight_norm(layer, name, dim)

    def remove(self, layer: Any, name: str) -> Any:
        return parametrize.remove_parametrizations(layer, name)

    def keys(self, name: str) -> tuple[str, str]:
        return f"parametrizations.{name}.original0", f"parametrizations.{name}.original1"


def torch_embedding(table: Any, indices: Any, p: float, maxnorm: float) -> Any:
    rows, size = table.shape
    return nn.Embedding(rows, size, max_norm=maxnorm, norm_type=p, _weight=table)(indices)
