"""The NumPy adapter."""

from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

ARRAY = np.ndarray
KIT = SimpleNamespace(
    array=ARRAY,
    frozen=np.asarray,
    join=np.concatenate,
    cast=np.astype,
    beside=lambda x, values, dtype: np.array(values, dtype),
)


def prepare(device: str) -> str:
    if device != "cpu":
        raise LookupError("NumPy runs only on the CPU")
    return device


def precision(dtype: str) -> Any:
    return nullcontext()


def put(values: Any, device: str) -> Any:
    return values.copy()


def view(memory: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
    size = memory.itemsize
    return np.ndarray(shape, memory.dtype, memory, offset * size, [s * size for s in strides])


def window(memory: Any, start: int, size: int) -> Any:
    return memory[start : start + size]


def copy(array: Any) -> Any:
    return array.copy()


def read(array: Any) -> Any:
    return np.array(array)


def describe(array: Any) -> tuple[str, str]:
    return array.dtype.name, "cpu"


def lacks_kernel(error: Exception) -> bool:
    return False


def value(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    return [f(*inputs)]


def initializer(f: Any, seed: int, recording: bool) -> Any:
    rng = np.random.default_rng(seed)
    return lambda blank: f(rng, blank.shape, blank.dtype)
