"""Paddle's two spectral norms, on its layers. Neither can be removed."""

from typing import Any

from paddle import nn


class Hook:
    def wrap(self, layer: Any, name: str, dim: int) -> Any:
        return nn.utils.spectral_norm(layer, name, dim=dim)


class Normed(nn.Layer):
    """nn.SpectralNorm maps a weight to a weight, and leaves it to its user to apply that."""

    def __init__(self, layer: Any, name: str, dim: int) -> None:
        super().__init__()
        self.inner, self.weight_name, self.orig = layer, name, getattr(layer, name)
        self.norm = nn.SpectralNorm(self.orig.shape, dim, dtype=self.orig.dtype)
        self.bias = layer.bias
        delattr(layer, name)

    def forward(self, x: Any) -> Any:
        vars(self.inner)[self.weight_name] = self.norm(self.orig)
        y = self.inner(x)
        del vars(self.inner)[self.weight_name]
        return y


class Sublayer:
    def wrap(self, layer: Any, name: str, dim: int) -> Any:
        return Normed(layer, name, dim)

    def keys(self, name: str) -> tuple[str, ...]:
        return "orig", "norm.weight_u", "norm.weight_v"
