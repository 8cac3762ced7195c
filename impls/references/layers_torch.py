"""Weight norm, max-norm and freezing on torch's modules."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from numpy.lib.array_utils import normalize_axis_index
from torch import Tensor, nn

from weightcheck.impls.references.torch import renorm, renorm_, weight_norm


class _Normed(nn.Module):
    """Computes a wrapped weight each time that it is read, so it cannot go stale."""

    def __getattr__(self, name: str) -> Any:
        dims = _dims(self)
        if name in dims:
            return weight_norm(getattr(self, f"{name}_v"), getattr(self, f"{name}_g"), dims[name])
        return super().__getattr__(name)


@cache
def _normed(plain: type) -> type:
    """It holds no state, so copies of a layer can share it."""
    return type(f"WeightNormed{plain.__name__}", (_Normed, plain), {})


def _dims(layer: nn.Module) -> dict[str, int | None]:
    return dict(vars(layer).get("_weight_norm_dims", {}))


class WeightNormLayer:
    def wrap(self, layer: Any, name: str, dim: int | None = 0) -> Any:
        if name in _dims(layer):
            raise ValueError(f"{name} is wrapped already")
        w = layer.get_parameter(name)
        kept = None if dim is None else normalize_axis_index(dim, w.ndim)
        shape = [size if axis == kept else 1 for axis, size in enumerate(w.shape)]
        g = w.detach().double().square().sum_to_size(shape).sqrt().to(w.dtype)
        delattr(layer, name)
        layer.register_parameter(f"{name}_g", nn.Parameter(g, w.requires_grad))
        layer.register_parameter(f"{name}_v", w)
        if not _dims(layer):
            layer.__class__ = _normed(layer.__class__)
        layer._weight_norm_dims = _dims(layer) | {name: dim}
        return layer

    def remove(self, layer: Any, name: str) -> Any:
        if name not in _dims(layer):
            raise ValueError(f"{name} is not wrapped")
        w, parts = getattr(layer, name).detach(), (f"{name}_g", f"{name}_v")
        trainable = any(getattr(layer, part).requires_grad for part in parts)
        for part in parts:
            delattr(layer, part)
        layer._weight_norm_dims = {k: dim for k, dim in _dims(layer).items() if k != name}
        if not _dims(layer):
            del layer._weight_norm_dims
            layer.__class__ = type(layer).__bases__[1]
        layer.register_parameter(name, nn.Parameter(w, trainable))
        return layer


@torch.no_grad()
def max_norm_module(module: Any, maxnorm: float, dim: int = 0) -> None:
    renorm_(module.weight, 2, dim, maxnorm)


def max_norm_model(model: nn.Module, *, maxnorm: float = 2.0, last_maxnorm: float = 0.5) -> None:
    """Limit each child's weight but a batch norm's, and the last of them to last_maxnorm."""
    limited = [
        child
        for child in model.children()
        if getattr(child, "weight", None) is not None
        and not isinstance(child, nn.modules.batchnorm._BatchNorm)
    ]
    for child in limited:
        max_norm_module(child, last_maxnorm if child is limited[-1] else maxnorm)


def embedding_max_norm(table: Tensor, indices: Tensor, p: float, maxnorm: float) -> Tensor:
    """The rows at these indices, which are first renormed in the table."""
    rows = torch.unique(indices)
    with torch.no_grad():
        table[rows] = renorm(table[rows], p, 0, maxnorm)
    return table[indices]


def freeze_(weights: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """A modifier that writes the weights, or else the first values that it saw, into x."""
    kept = None if weights is None else weights.detach().clone()

    @torch.no_grad()
    def restore(x: Tensor) -> Tensor:
        nonlocal kept
        kept = x.clone() if kept is None else kept
        return x.copy_(kept)

    return restore
