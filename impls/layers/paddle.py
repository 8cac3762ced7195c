"""Paddle's layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.nn.utils.weight_norm_hook import WeightNorm

from weightcheck.impls.adapters.paddle import describe, read
from weightcheck.impls.interface import Weight
from weightcheck.impls.layers.derived import Derivations

RUNNING_STATISTICS = ("_mean", "_variance")  # Paddle keeps them among the parameters


def build(layer: Any) -> Any:
    inputs, outputs, bias = layer["inputs"], layer["outputs"], None if layer["bias"] else False
    if layer["kind"] == "conv":
        return nn.Conv2D(inputs, outputs, layer["kernel"], groups=layer["groups"], bias_attr=bias)
    if layer["kind"] == "linear":
        return nn.Linear(inputs, outputs, bias_attr=bias)
    if layer["kind"] == "embedding":
        return nn.Embedding(inputs, outputs)
    return (nn.BatchNorm2D if layer["kind"] == "batch_norm" else nn.LayerNorm)(outputs)


def on_layer(function: Any, layer: Any) -> Any:
    module = build(layer)

    def f(tensor: Any) -> None:
        blank = tensor.numpy().flat[0]
        for parameter in module.parameters():
            filled = paddle.to_tensor(np.full(parameter.shape, blank), place=tensor.place)
            filled._share_underline_tensor_to(parameter)
        with paddle.enable_grad():
            function(nn.Sequential(nn.ReLU(), nn.Sequential(module)) if layer["nested"] else module)
        values = getattr(module, layer["part"]).numpy().reshape(tensor.shape)
        paddle.to_tensor(values, place=tensor.place)._share_underline_tensor_to(tensor)

    return f


def is_model(model: Any) -> bool:
    return isinstance(model, nn.Layer)


def reseed(number: int) -> None:
    paddle.seed(number)


@contextmanager
def watching() -> Iterator[Derivations]:
    derivations = Derivations(lambda x: read(x) if x._is_initialized() else np.zeros(0))
    with derivations.of_hooks(WeightNorm):
        yield derivations


def weights(model: Any) -> Iterator[Weight]:
    for path, module in model.named_sublayers(include_self=True):
        for role, tensor in module.named_parameters(include_sublayers=False):
            name, dtype = f"{path}.{role}".lstrip("."), str(tensor.dtype).removeprefix("paddle.")
            if not tensor._is_initialized():
                yield Weight(name, id(tensor), tuple(tensor.shape), dtype, None)
            elif role not in RUNNING_STATISTICS and "float" in describe(tensor)[0]:
                values = read(tensor) if dtype == "bfloat16" else tensor.numpy()
                if getattr(module, "_padding_idx", None) is not None:  # zero on purpose
                    values = np.delete(values, module._padding_idx, 0)
                yield Weight(
                    name, id(tensor), tuple(tensor.shape), dtype, values, **_layer(module, role)
                )


def _layer(module: Any, role: str) -> dict[str, Any]:
    if role not in ("weight", "scale", "bias"):
        return {}
    role, shape = "bias" if role == "bias" else "weight", getattr(module, role).shape
    if isinstance(module, nn.layer.conv._ConvNd):
        return {
            "kind": "conv_transpose" if "Transpose" in type(module).__name__ else "conv",
            "role": role,
            "inputs": module._in_channels,
            "outputs": module._out_channels,
            "kernel": tuple(module._kernel_size),
            "groups": module._groups,
        }
    if isinstance(module, nn.Linear | nn.Embedding):
        kind = "linear" if isinstance(module, nn.Linear) else "embedding"
        inputs, outputs = module.weight.shape
        return {"kind": kind, "role": role, "inputs": inputs, "outputs": outputs}
    if type(module).__module__ == nn.LayerNorm.__module__:
        return {"kind": "norm", "role": role, "outputs": int(np.prod(shape))}
    return {}
