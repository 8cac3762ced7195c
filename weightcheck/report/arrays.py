"""The JSON form of a case's arrays."""

import base64
import zlib
from math import prod
from typing import Any

import numpy as np

from weightcheck.errors import one_of
from weightcheck.oracles.formats import FORMATS, Array

PLAIN_UP_TO = 256  # elements; larger arrays are compressed
MAX_ELEMENTS = 2**24


def pack(array: Array) -> str:
    return base64.b64encode(zlib.compress(array.tobytes())).decode()


def stored(array: Array) -> dict[str, Any]:
    head = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if array.size > PLAIN_UP_TO:
        return head | {"zlib": pack(array)}
    return head | {"values": array.astype(float).ravel().tolist()}


def restored(data: dict[str, Any]) -> Array:
    dtype, shape = FORMATS[one_of("dtype", data["dtype"], FORMATS)].dtype, data["shape"]
    if not 0 <= prod(shape) <= MAX_ELEMENTS:
        raise ValueError(f"shape {shape} is not that of a case")
    if "zlib" not in data:
        return np.array(list(map(float, data["values"]))).astype(dtype).reshape(shape)
    limit = prod(shape) * dtype.itemsize + 1
    raw = zlib.decompressobj().decompress(base64.b64decode(data["zlib"]), limit)
    return np.frombuffer(raw, dtype).reshape(shape).copy()
