"""The Paddle adapter."""

import re
from contextlib import nullcontext, suppress
from functools import partial
from operator import getitem, setitem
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
    if device != "cpu":
        start_libraries(device)
    return describe(put(np.ones(1, np.float32), device))[1]


def start_libraries(device: str) -> None:
    """cuDNN and cuBLAS load at their first use, which is not the target's time."""
    x = put(np.ones((2, 2, 2, 2), np.float32), device)
    with suppress(OSError, RuntimeError):  # a target that needs a broken one will say so
        reverse(paddle.nn.functional.conv2d, [x, x], x[..., :1, :1].clone(), [])
        read(x @ x)


def gpu_facts(device: str) -> tuple[str, int, dict[str, bool]]:
    gpu: Any = paddle.device.cuda.get_device_properties(device.replace("cuda", "gpu"))
    tf32 = {step: any(read() for read, _ in each) for step, each in tf32_switches().items()}
    return gpu.name, gpu.total_memory, tf32 if gpu.major >= 8 else {}


def tf32_switches() -> dict[str, list[Any]]:
    """How to read and to set each. GPU builds have flags too, and a kernel may heed either."""
    core: Any = paddle.base.core
    flags, switches = core.globals(), {}
    for step, library in (("matmul", "cublas"), ("convolution", "cudnn")):
        switches[step] = [tuple(getattr(core, f"{do}_{library}_switch") for do in ("get", "set"))]
        if (flag := f"FLAGS_{library}_allow_tf32") in flags:
            switches[step] += [(partial(getitem, flags, flag), partial(setitem, flags, flag))]
    return switches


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
