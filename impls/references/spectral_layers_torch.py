"""Spectral norm on one weight of a torch module."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from weightcheck.impls.references.normalization_torch import spectral_norm

EPS = 1e-12


class _Normed(nn.Module):
    """The weight exists only during a pass, so it cannot go stale or keep a graph alive."""

    _spectral_norm: tuple[str, int]  # the weight's name, and the axis of u

    def forward(self, *inputs: Any) -> Any:
        name, _ = self._spectral_norm
        vars(self)[name] = _normalized(self, steps=int(self.training))
        try:
            return super().forward(*inputs)
        finally:
            del vars(self)[name]


@cache
def _normed(plain: type) -> type:
    return type(f"SpectralNormed{plain.__name__}", (_Normed, plain), {})


def _normalized(layer: Any, steps: int) -> Tensor:
    name, dim = layer._spectral_norm
    w, u, v = (getattr(layer, f"{name}_{part}") for part in ("orig", "u", "v"))
    # The graph gets copies, since the next pass may come before this one's backward pass.
    weight, (new_u, new_v) = spectral_norm(w.movedim(dim, 0), u.clone(), v.clone(), steps, EPS)
    if steps:
        u.copy_(new_u)
        v.copy_(new_v)
    return weight.movedim(0, dim).contiguous()


class SpectralNormLayer:
    def wrap(self, layer: Any, name: str, dim: int = 0) -> None:
        w = layer.get_parameter(name)
        for part, length in (("u", w.shape[dim]), ("v", w.numel() // w.shape[dim])):
            x = torch.randn(length)
            layer.register_buffer(f"{name}_{part}", (x / x.norm()).to(w))
        delattr(layer, name)
        layer.register_parameter(f"{name}_orig", w)
        layer.__class__, layer._spectral_norm = _normed(layer.__class__), (name, dim)

    def remove(self, layer: Any, name: str) -> None:
        trainable = layer.get_parameter(f"{name}_orig").requires_grad
        weight = nn.Parameter(_normalized(layer, steps=0).detach(), trainable)
        for attribute in (f"{name}_orig", f"{name}_u", f"{name}_v", "_spectral_norm"):
            delattr(layer, attribute)
        layer.__class__ = type(layer).__bases__[1]
        layer.register_parameter(name, weight)
