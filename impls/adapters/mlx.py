"""The MLX adapter. MLX is lazy, so each mode evaluates its results before it returns."""

import re
from types import SimpleNamespace
from typing import Any

import mlx.core as mx
import numpy as np

ARRAY = mx.array
KIT = SimpleNamespace(
    array=ARRAY,
    frozen=mx.stop_gradient,
    join=mx.concatenate,
    cast=lambda x, dtype: x.astype(getattr(mx, dtype)),
    beside=lambda x, values, dtype: mx.array(np.array(values, dtype)),
)


def prepare(device: str) -> str:
    if device != "cpu":
        raise LookupError("weightcheck runs MLX only on the CPU")
    return device


def precision(dtype: str) -> Any:
    # Where there is a GPU it is the default, and it has no float64.
    return mx.stream(mx.Device(mx.cpu))


def put(values: Any, device: str) -> Any:
    # As bits, since MLX would narrow float64.
    bits = mx.array(values.copy().view(f"u{values.itemsize}"))
    return evaluated(bits.view(getattr(mx, values.dtype.name.replace("bool", "bool_"))))


def view(memory: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
    return evaluated(mx.as_strided(memory, shape, strides, offset))


def copy(array: Any) -> Any:
    return mx.array(array)


def read(array: Any) -> Any:
    if array.dtype == mx.bfloat16:
        from ml_dtypes import bfloat16  # slow to import

        return np.array(array.view(mx.uint16)).view(bfloat16)
    return np.array(array)


def describe(array: Any) -> tuple[str, str]:
    return str(array.dtype).rpartition(".")[2], "cpu"  # its arrays belong to no device


def lacks_kernel(error: Exception) -> bool:
    signs = r"\] Not implemented for|\] Unsupported type|\] No (Metal|CUDA) back-end"
    signs += r"|\] Only supports the GPU|without gpu backend"
    return bool(re.search(signs, str(error)))


def evaluated(results: Any) -> Any:
    mx.eval(results)
    return results


def listed(arrays: Any) -> Any:
    return arrays if isinstance(arrays, list) else [arrays]


def pull_back(f: Any, inputs: Any, cotangent: Any) -> Any:
    # mx.vjp mislays cotangents if an output comes twice or is a stop_gradient, so each is made new.
    return mx.vjp(lambda *arrays: [y * 1 for y in listed(f(*arrays))], inputs, listed(cotangent))


def value(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    return evaluated([f(*inputs)])


def reverse(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    y, gradients = pull_back(f, inputs, cotangent)
    return evaluated([y if isinstance(cotangent, list) else y[0], *gradients])


def forward(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    return evaluated([f(*inputs), *mx.jvp(f, inputs, tangents)[1]])


def second(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    def first(*arrays: Any) -> Any:
        return pull_back(f, arrays[: len(inputs)], list(arrays[len(inputs) :]))[1]

    _, derivatives = pull_back(first, [*inputs, *listed(cotangent)], tangents)
    return evaluated([f(*inputs), *derivatives])


def initializer(f: Any, seed: int, recording: bool) -> Any:
    mx.random.seed(seed)
    return lambda blank: evaluated(f(copy(blank)))
