"""The scenarios on layers, on torch's own modules."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from io import BytesIO
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from weightcheck.impls.adapters.torch import ARRAY, lacks_kernel, precision, put, read, view
from weightcheck.impls.scenarios.constraints import constrain, hold_still, look_up
from weightcheck.impls.scenarios.lifecycle import Life, WrapperDefaults, play, plugged_in
from weightcheck.impls.scenarios.placing import Backend
from weightcheck.impls.scenarios.spectral import SpectralDefaults, SpectralLife


class Renamed(nn.Module):
    """A linear or convolution layer whose weight has another name."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.weight_name = name

    def forward(self, x: Any) -> Any:
        kernel = getattr(self, self.weight_name)
        ops: Any = (functional.linear, functional.conv1d, functional.conv2d, functional.conv3d)
        return ops[kernel.ndim - 2](x, kernel, self.bias)


def module_for(shape: Any) -> Any:
    outputs, inputs, *kernel = shape
    if not kernel:
        return nn.Linear(inputs, outputs)
    convolution: Any = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(kernel) - 1]
    return convolution(inputs, outputs, tuple(kernel))


def tensors_of(module: Any) -> Any:
    return dict(module.named_parameters()) | dict(module.named_buffers())


class TorchLayers(WrapperDefaults):
    def build(self, arrays: Any) -> Any:
        name = next(iter(arrays))
        layer = module_for(arrays[name].shape) if name == "weight" else Renamed(name)
        layer.register_parameter("bias", None)
        for key, array in arrays.items():
            layer.register_parameter(key, nn.Parameter(array))
        return layer

    def weight(self, layer: Any, name: str) -> Any:
        return getattr(layer, name)

    def forward(self, layer: Any, x: Any) -> Any:
        return layer.train()(x)

    def infer(self, layer: Any, x: Any) -> Any:
        with torch.no_grad():
            return layer.eval()(x)

    def parameters(self, layer: Any) -> Any:
        return tensors_of(layer)

    def assign(self, layer: Any, key: str, array: Any) -> None:
        with torch.no_grad():
            self.parameters(layer)[key].copy_(array)

    def gradients(self, layer: Any, x: Any, cotangent: Any, passes: int = 1) -> Any:
        layer.zero_grad()
        y, *_ = (self.forward(layer, x) for _ in range(passes))
        if y.requires_grad:
            y.backward(cotangent.reshape(y.shape))
        return {key: parameter.grad for key, parameter in layer.named_parameters()}

    def freeze(self, layer: Any, key: str) -> None:
        self.parameters(layer)[key].requires_grad_(False)

    def frozen(self, layer: Any) -> list[str]:
        return [key for key, x in self.parameters(layer).items() if not x.requires_grad]

    def save(self, layer: Any) -> Any:
        torch.save(layer.state_dict(), file := BytesIO())
        return file.getvalue()

    def load(self, layer: Any, saved: Any) -> None:
        layer.load_state_dict(torch.load(BytesIO(saved)))

    def copy(self, layer: Any) -> Any:
        return deepcopy(layer)

    def cast(self, layer: Any, dtype: str) -> Any:
        return layer.to(getattr(torch, dtype))


class SpectralTorchLayers(SpectralDefaults, TorchLayers):
    pass


class TorchModels:
    def child(self, kind: str, weight: Any, filled: Any, frozen: bool) -> Any:
        if weight is None:
            return nn.ReLU() if kind == "relu" else nn.LayerNorm(1, elementwise_affine=False)
        size = len(weight)
        module = {
            "embedding": lambda: nn.Embedding(*weight.shape),
            "layer_norm": lambda: nn.LayerNorm(size),
            "batch_norm": lambda: (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)[size % 3](size),
        }.get(kind, lambda: module_for(weight.shape))()
        for tensor in tensors_of(module).values():
            if tensor.is_floating_point():
                tensor.data = filled(tensor.shape)
        module.weight = nn.Parameter(weight, requires_grad=not frozen)
        return module

    def assemble(self, children: Any) -> Any:
        return nn.Sequential(*children)

    def children(self, model: Any) -> Any:
        return model.children()

    def arrays(self, child: Any) -> Any:
        return tensors_of(child)

    def is_frozen(self, array: Any) -> bool:
        return not array.requires_grad


def backend_on(device: str) -> Backend:
    return Backend(device, ARRAY, put, read, view)


@contextmanager
def without_tf32() -> Iterator[None]:
    """It would blur the weights that we read off.

    torch has an old switch and a new one, and raises on reading the old once they disagree, as
    `cudnn.flags` does. So we use the one that the target has used.
    """
    backends: Any = torch.backends
    cudnn, matmul = backends.cudnn, backends.cuda.matmul
    switches: list[Any] = [(cudnn, "enabled", cudnn.enabled, False)]
    if matmul.fp32_precision == "tf32":
        try:
            switches.append((matmul, "allow_tf32", matmul.allow_tf32, False))
        except RuntimeError:
            switches.append((matmul, "fp32_precision", "tf32", "ieee"))
    for owner, name, _, off in switches:
        setattr(owner, name, off)
    try:
        yield
    finally:
        for owner, name, before, _ in switches:
            setattr(owner, name, before)


def live(kind: type[Life], wrapper: Any, device: str, *arguments: Any) -> dict[str, Any]:
    *layer, steps = arguments
    life = kind(wrapper, backend_on(device), *layer)
    with without_tf32():
        return play(life, steps, precision, lacks_kernel)


def weight_norm_layer_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return live(Life, plugged_in(function, TorchLayers), device, *arguments)


def spectral_norm_layer_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return live(SpectralLife, plugged_in(function, SpectralTorchLayers), device, *arguments)


def max_norm_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return constrain(TorchModels(), backend_on(device), function, *arguments)


def embedding_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return look_up(backend_on(device), function, *arguments)


def freeze_scenario(function: Any, device: str, *arguments: Any) -> dict[str, Any]:
    return hold_still(backend_on(device), function, *arguments)
