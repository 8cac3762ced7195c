"""The scenarios on layers, on Paddle's own layers."""

from contextlib import ExitStack
from copy import deepcopy
from io import BytesIO
from typing import Any

import paddle
from paddle import nn
from paddle.nn import functional

from weightcheck.impls.adapters.paddle import (
    ARRAY,
    lacks_kernel,
    precision,
    put,
    read,
    tf32_switches,
    view,
)
from weightcheck.impls.scenarios.constraints import constrain, hold_still, look_up
from weightcheck.impls.scenarios.lifecycle import Life, WrapperDefaults, play, plugged_in
from weightcheck.impls.scenarios.placing import Backend
from weightcheck.impls.scenarios.spectral import SpectralDefaults, SpectralLife


class Renamed(nn.Layer):
    """A linear or convolution layer whose weight has another name."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.weight_name = name

    def forward(self, x: Any) -> Any:
        kernel = getattr(self, self.weight_name)
        ops: Any = (functional.linear, functional.conv1d, functional.conv2d, functional.conv3d)
        return ops[kernel.ndim - 2](x, kernel, self.bias)


def layer_for(shape: Any, bias: bool = True) -> Any:
    bias_attr = None if bias else False
    if len(shape) == 2:
        return nn.Linear(shape[0], shape[1], bias_attr=bias_attr)
    convolution = (nn.Conv1D, nn.Conv2D, nn.Conv3D)[len(shape) - 3]
    return convolution(shape[1], shape[0], shape[2:], bias_attr=bias_attr)


def as_parameter(array: Any, trainable: bool = True) -> Any:
    """It shares the array's memory, so it needs no kernel for the dtype."""
    parameter = paddle.base.framework.EagerParamBase(
        [*array.shape], array.dtype, trainable=trainable
    )
    array._share_underline_tensor_to(parameter)
    return parameter


class PaddleLayers(WrapperDefaults):
    def output_axis(self, rank: int) -> int:
        return -1 if rank == 2 else 0

    def build(self, arrays: Any) -> Any:
        name = next(iter(arrays))
        layer = layer_for(arrays[name].shape, bias=False) if name == "weight" else Renamed(name)
        layer.bias = None
        for key, array in arrays.items():
            setattr(layer, key, as_parameter(array))
        layer._dtype = arrays[name].dtype  # that of the parameters which it creates later
        return layer

    def weight(self, layer: Any, name: str) -> Any:
        return getattr(layer, name)

    def forward(self, layer: Any, x: Any) -> Any:
        layer.train()
        return layer(x)

    def infer(self, layer: Any, x: Any) -> Any:
        layer.eval()
        with paddle.no_grad():
            return layer(x)

    def parameters(self, layer: Any) -> Any:
        return dict(layer.named_parameters())

    def assign(self, layer: Any, key: str, array: Any) -> None:
        with paddle.no_grad():
            paddle.assign(array, self.parameters(layer)[key])

    def gradients(self, layer: Any, x: Any, cotangent: Any, passes: int = 1) -> Any:
        layer.clear_gradients(False)
        y, *_ = (self.forward(layer, x) for _ in range(passes))
        if not y.stop_gradient:
            y.backward(cotangent.reshape(y.shape))
        return {key: x.grad for key, x in layer.named_parameters() if not x.stop_gradient}

    def freeze(self, layer: Any, key: str) -> None:
        self.parameters(layer)[key].trainable = False

    def frozen(self, layer: Any) -> list[str]:
        return [key for key, x in self.parameters(layer).items() if x.stop_gradient]

    def save(self, layer: Any) -> Any:
        paddle.save(layer.state_dict(), file := BytesIO())
        return file.getvalue()

    def load(self, layer: Any, saved: Any) -> None:
        layer.set_state_dict(paddle.load(BytesIO(saved)))

    def copy(self, layer: Any) -> Any:
        return deepcopy(layer)

    def cast(self, layer: Any, dtype: str) -> Any:
        return layer.to(dtype=dtype)


class SpectralPaddleLayers(SpectralDefaults, PaddleLayers):
    def parameters(self, layer: Any) -> Any:
        return dict(layer.named_parameters()) | dict(layer.named_buffers())


class PaddleModels:
    def child(self, kind: str, weight: Any, filled: Any, frozen: bool) -> Any:
        if weight is None:
            return (
                nn.ReLU() if kind == "relu" else nn.LayerNorm(1, weight_attr=False, bias_attr=False)
            )
        size = weight.shape[0]
        layer = {
            "embedding": lambda: nn.Embedding(*weight.shape),
            "layer_norm": lambda: nn.LayerNorm(size),
            "batch_norm": lambda: (nn.BatchNorm1D, nn.BatchNorm2D, nn.BatchNorm3D)[size % 3](size),
        }.get(kind, lambda: layer_for(weight.shape))()
        for key, old in self.arrays(layer).items():
            setattr(layer, key, as_parameter(filled(old.shape), old.trainable))
        layer.weight = as_parameter(weight, not frozen)
        return layer

    def assemble(self, children: Any) -> Any:
        return nn.Sequential(*children)

    def children(self, model: Any) -> Any:
        return model.children()

    def arrays(self, child: Any) -> Any:
        return dict(child.named_parameters())

    def is_frozen(self, array: Any) -> bool:
        return bool(array.stop_gradient)


def backend_on(device: str) -> Backend:
    return Backend(device, ARRAY, put, read, view)


def live(kind: type[Life], wrapper: Any, device: str, *arguments: Any) -> dict[str, Any]:
    *layer, steps = arguments
    life = kind(wrapper, backend_on(device), *layer)
    with ExitStack() as restoring:  # TF32 would blur the weights that we read off
        for is_on, switch in (pair for pairs in tf32_switches().values() for pair in pairs):
            restoring.callback(switch, is_on())
            switch(False)
        return play(life, steps, precision, lacks_kernel)


def weight_norm_layer_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return live(Life, plugged_in(function, PaddleLayers), device, *arguments)


def spectral_norm_layer_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return live(SpectralLife, plugged_in(function, SpectralPaddleLayers), device, *arguments)


def max_norm_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return constrain(PaddleModels(), backend_on(device), function, *arguments)


def embedding_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return look_up(backend_on(device), function, *arguments)


def freeze_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return hold_still(backend_on(device), function, *arguments)
