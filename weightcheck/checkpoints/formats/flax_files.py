"""flax's msgpack. Its own reader would load JAX, and all of the file at once."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

import msgpack
import numpy as np

from weightcheck.checkpoints.tensors import Tensor, from_numpy
from weightcheck.oracles.formats import Array

ARRAY, SCALAR = 1, 3  # flax's extension types: (shape, dtype, bytes)
CHUNKED = "__msgpack_chunked_array__"  # marks the parts of an array of more than 1 GiB


def tensors(file: IO[bytes]) -> Iterator[Tensor]:
    unpacker = msgpack.Unpacker(file, max_buffer_size=0, strict_map_key=False)

    def keys() -> Iterator[Any] | None:
        """Of the map or the list that comes next, each read when its turn has come."""
        with suppress(ValueError):
            return (unpacker.unpack() for _ in range(unpacker.read_map_header()))
        with suppress(ValueError):
            return iter(range(unpacker.read_array_header()))
        return None

    def tree() -> Any:
        if (inner := keys()) is not None:
            return {key: tree() for key in inner}
        leaf = unpacker.unpack()
        is_array = isinstance(leaf, msgpack.ExtType) and leaf.code in (ARRAY, SCALAR)
        return _array(file, leaf.data, unpacker.tell()) if is_array else leaf

    try:
        yield from _named(tree(), ())
    except msgpack.OutOfData:
        raise EOFError from None


def _array(file: IO[bytes], packed: bytes, end: int) -> Tensor:
    shape, name, data = msgpack.unpackb(packed)
    dtype, size = np.dtype(name), len(data)

    def read() -> Array:
        file.seek(end - size)
        return np.frombuffer(file.read(size), dtype).reshape(shape)

    return from_numpy("", dtype, tuple(shape), read)


def _named(node: Any, keys: tuple[str, ...]) -> Iterator[Tensor]:
    if isinstance(node, Tensor):
        yield replace(node, name=".".join(keys))
    elif isinstance(node, dict) and CHUNKED in node:
        shape, chunks = tuple(node["shape"].values()), list(node["chunks"].values())

        def read() -> Array:
            return np.concatenate([chunk.read() for chunk in chunks]).reshape(shape)

        yield Tensor(".".join(keys), chunks[0].dtype, shape, read)
    elif isinstance(node, dict):
        for key, child in node.items():
            yield from _named(child, (*keys, str(key)))
