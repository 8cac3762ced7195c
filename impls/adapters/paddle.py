"""The Paddle adapter."""

import re
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np
import paddle

ARRAY = paddle.Tensor
KIT = SimpleNamespace(
    array=ARRAY,
    frozen=lambda x: x.detach(),
    join=paddle.concat,
    cast=paddle.cast,
    beside=lambda x, values, dtype: paddle.to_tensor(values, dtype, x.place),
)


def prepare(device: str) -> str:
    index = int(device.partition(":")[2] or 0)
    if device != "cpu" and index >= (count := paddle.device.cuda.device_count()):
        raise LookupError(f"Paddle sees {count} GPUs")
    paddle.device.set_device(device.replace("cuda", "gpu"))
    return describe(put(np.ones(1, np.float32), device))[1]


def gpu_facts(device: str) -> tuple[str, int, str]:
    gpu: Any = paddle.device.cuda.get_device_properties(device.replace("cuda", "gpu"))
    core: Any = paddle.base.core  # only GPU builds have these switches
    tf32 = f"matmul {core.get_cublas_switch()}, convolution {core.get_cudnn_switch()}"
    return gpu.name, gpu.total_memory, tf32


def precision(dtype: str) -> Any:
    return nullcontext()


def put(values: Any, device: str) -> Any:
    # Paddle takes bfloat16 as the bits of uint16.
    data = values.view(np.uint16) if values.dtype.name == "bfloat16" else values
    return paddle.to_tensor(data, place=device.replace("cuda", "gpu"))


def view(memory: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
    return paddle.as_strided(memory, shape, strides, offset * memory.element_size())


def copy(array: Any) -> Any:
    return array.clone()


def read(array: Any) -> Any:
    if array.place.is_gpu_place():  # the target may have used another stream
        paddle.device.synchronize()
    if array.dtype == paddle.bfloat16:
        from ml_dtypes import bfloat16  # slow to import

        return np.array(array.numpy()).view(bfloat16)
    return np.array(array.numpy())


def describe(array: Any) -> tuple[str, str]:
    place = array.place
    device = f"cuda:{place.gpu_device_id()}" if place.is_gpu_place() else "cpu"
    return str(array.dtype).removeprefix("paddle."), device


def lacks_kernel(error: Exception) -> bool:
    signs = r"kernel .* is not registered|doesn't have any grad op|\(Unimplemented\)"
    return bool(re.search(signs, " ".join(str(error).split())))


def value(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    return [f(*inputs)]


def leaf(array: Any) -> Any:
    array = array.detach()
    array.stop_gradient = False
    return array


def listed(arrays: Any) -> Any:
    return arrays if isinstance(arrays, list) else [arrays]


def gradients(results: Any, leaves: Any, cotangents: Any, create_graph: bool) -> Any:
    live = [k for k, result in enumerate(results) if not result.stop_gradient]
    found: Any = [None] * len(leaves)
    if live:
        outputs, weights = [results[k] for k in live], [cotangents[k] for k in live]
        found = paddle.grad(outputs, leaves, weights, True, create_graph, allow_unused=True)
    return [paddle.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True)]


def reverse(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    leaves = list(map(leaf, inputs))
    y = f(*leaves)
    return [y, *gradients(listed(y), leaves, listed(cotangent), False)]


def second(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    leaves = list(map(leaf, (*inputs, *listed(cotangent))))
    x, weights = leaves[: len(inputs)], leaves[len(inputs) :]
    first = gradients(listed(y := f(*x)), x, weights, True)
    return [y, *gradients(first, leaves, tangents, False)]


def initializer(f: Any, seed: int, recording: bool) -> Any:
    paddle.seed(seed)

    def initialize(tensor: Any) -> Any:
        with paddle.set_grad_enabled(recording):
            f(tensor)
        return tensor

    return initialize


def set_trainable(array: Any, trainable: bool) -> None:
    array.stop_gradient = not trainable


def is_trainable(array: Any) -> bool:
    return not array.stop_gradient
