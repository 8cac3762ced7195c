"""Weight norm, max-norm and freezing on Paddle's layers."""

from collections.abc import Callable
from functools import cache
from typing import Any

import paddle
from numpy.lib.array_utils import normalize_axis_index
from paddle import Tensor, nn

from weightcheck.impls.references.paddle import renorm, weight_norm

BATCH_NORMS = (nn.BatchNorm, nn.layer.norm._BatchNormBase)


class _Normed(nn.Layer):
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


def _dims(layer: nn.Layer) -> dict[str, int | None]:
    return dict(vars(layer).get("_weight_norm_dims", {}))


def _add_parameter(layer: Any, name: str, values: Tensor, trainable: bool) -> None:
    parameter = layer.create_parameter(values.shape, dtype=values.dtype, is_bias=True)
    with paddle.no_grad():
        paddle.assign(values, parameter)
    parameter.trainable = trainable
    layer.add_parameter(name, parameter)


class WeightNormLayer:
    def wrap(self, layer: Any, name: str, dim: int | None = 0) -> Any:
        if name in _dims(layer):
            raise ValueError(f"{name} is wrapped already")
        w = getattr(layer, name)
        kept = None if dim is None else normalize_axis_index(dim, w.ndim)
        axes = [axis for axis in range(w.ndim) if axis != kept]
        squares = w.detach().astype("float64").square()
        g = (squares.sum(axes, keepdim=True) if axes else squares).sqrt().astype(w.dtype)
        _add_parameter(layer, f"{name}_g", g, not w.stop_gradient)
        delattr(layer, name)
        layer.add_parameter(f"{name}_v", w)
        if not _dims(layer):
            layer.__class__ = _normed(layer.__class__)
        layer._weight_norm_dims = _dims(layer) | {name: dim}
        return layer

    def remove(self, layer: Any, name: str) -> Any:
        if name not in _dims(layer):
            raise ValueError(f"{name} is not wrapped")
        w, parts = getattr(layer, name).detach(), (f"{name}_g", f"{name}_v")
        trainable = not all(getattr(layer, part).stop_gradient for part in parts)
        for part in parts:
            delattr(layer, part)
        layer._weight_norm_dims = {k: dim for k, dim in _dims(layer).items() if k != name}
        if not _dims(layer):
            del layer._weight_norm_dims
            layer.__class__ = type(layer).__bases__[1]
        _add_parameter(layer, name, w, trainable)
        return layer


def max_norm_module(module: Any, maxnorm: float, dim: int = 0) -> None:
    with paddle.no_grad():
        module.weight[...] = renorm(module.weight, 2, dim, maxnorm)


def max_norm_model(model: nn.Layer, *, maxnorm: float = 2.0, last_maxnorm: float = 0.5) -> None:
    """Limit each child's weight but a batch norm's, and the last of them to last_maxnorm."""
    limited = [
        child
        for child in model.children()
        if getattr(child, "weight", None) is not None and not isinstance(child, BATCH_NORMS)
    ]
    for child in limited:
        max_norm_module(child, last_maxnorm if child is limited[-1] else maxnorm)


def embedding_max_norm(table: Tensor, indices: Tensor, p: float, maxnorm: float) -> Tensor:
    """The rows at these indices, which are first renormed in the table."""
    rows: Any = paddle.unique(indices)
    with paddle.no_grad():
        limited = renorm(paddle.index_select(table, rows), p, 0, maxnorm)
        table[...] = paddle.scatter(table.clone(), rows, limited)
    return nn.functional.embedding(indices, table)


def freeze_(weights: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """A modifier that writes the weights, or else the first values that it saw, into x."""
    kept = None if weights is None else weights.detach().clone()

    def restore(x: Tensor) -> Tensor:
        nonlocal kept
        with paddle.no_grad():
            kept = x.clone() if kept is None else kept
            x[...] = kept
        return x

    return restore
