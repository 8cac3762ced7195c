"""Paddle's weight norm, and its embedding."""

from typing import Any

from paddle import nn


class Hook:
    def wrap(self, layer: Any, name: str, dim: int) -> Any:
        return nn.utils.weight_norm(layer, name, dim)

    def remove(self, layer: Any, name: str) -> Any:
        return nn.utils.remove_weight_norm(layer, name)


def paddle_embedding(table: Any, indices: Any, p: float, maxnorm: float) -> Any:
    return nn.functional.embedding(indices, table, max_norm=maxnorm, norm_type=p)
