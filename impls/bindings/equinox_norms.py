"""equinox.nn.WeightNorm, around a layer that only returns its weight."""

from typing import Any

import equinox


class Weight(equinox.Module):
    weight: Any

    def __call__(self, _: Any) -> Any:
        return self.weight


def weight_norm(v: Any, g: Any, dim: int | None) -> Any:
    layer = equinox.nn.WeightNorm(Weight(v), axis=dim)
    return equinox.tree_at(lambda layer: layer.g, layer, g)(None)
