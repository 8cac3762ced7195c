"""A tensor in a file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import ml_dtypes
import numpy as np

from weightcheck.oracles.formats import Array, Format

Shape = tuple[int, ...]
BFLOAT16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
EVERY_FLOAT16 = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
# Each with the exponent that gives its smallest normal number
FLOAT8 = {
    format.name: format
    for format in (
        Format("float8_e4m3fn", 4, 7),
        Format("float8_e4m3fnuz", 4, 8),
        Format("float8_e5m2", 3, 15),
        Format("float8_e5m2fnuz", 3, 16),
    )
}
TEXT = "SUTMm"  # NumPy's kinds of strings and dates, which are extras and no tensors


class Unreadable(Exception):
    """The tensor is intact, but of a kind that has no array."""


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: Shape
    read: Callable[[], Array]
    framework: str | None = None  # that wrote the file, if the file says
    eps: float | None = None  # of its layer, if the file says


def unreadable(name: str, kind: str, shape: Shape = ()) -> Tensor:
    def refuse() -> NoReturn:
        raise Unreadable(f"{name} is stored as {kind}, which cannot be read")

    return Tensor(name, kind, shape, refuse)


def from_numpy(
    name: str,
    dtype: np.dtype[Any],
    shape: Shape,
    read: Callable[[], Array],
    framework: str | None = None,
) -> Tensor:
    """NumPy's and HDF5's files have no bfloat16, so libraries write it as two opaque bytes."""
    if dtype == BFLOAT16 or dtype == np.dtype("V2"):
        return Tensor(name, "bfloat16", shape, lambda: read().view(BFLOAT16), framework)
    if dtype.kind not in "biufc" and dtype.name not in FLOAT8:
        return unreadable(name, dtype.name, shape)
    native = dtype.newbyteorder("=")
    return Tensor(name, dtype.name, shape, lambda: np.asarray(read(), native), framework)


def widened(array: Array) -> Array:
    """NumPy computes slowly in half precision."""
    if array.dtype == np.float16:
        return np.asarray(EVERY_FLOAT16.take(array.view(np.uint16)))
    is_narrow = array.dtype == BFLOAT16 or is_float8(array)
    return array.astype(np.float32) if is_narrow else array


def is_float8(array: Array) -> bool:
    return array.dtype.type.__name__ in FLOAT8  # dtype.name is slow


def is_constant(array: Array) -> bool:
    return not array.size or bool((array == array.flat[0]).all())


def holds_nan(array: Array) -> bool:
    if array.dtype in (np.float16, BFLOAT16):
        infinity = np.array(np.inf, array.dtype).view(np.uint16)
        return bool((array.view(np.uint16) & 0x7FFF).max(initial=0) > infinity)
    if is_float8(array):
        return bool(np.isnan(array).any())
    return array.dtype.kind in "fc" and bool(np.isnan(array.max(initial=0)))
