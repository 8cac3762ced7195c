"""torch's files: a pickle that refers to blocks of raw memory, in a zip archive or after it."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from operator import index
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from weightcheck.checkpoints.formats import frozen_scripts, pickles
from weightcheck.checkpoints.formats.pickles import Inert
from weightcheck.checkpoints.tensors import FLOAT8, Tensor, unreadable
from weightcheck.oracles.formats import Array

MAGIC = 0x1950A86A20F9469CFC6C  # the first pickle of the format from before torch 1.6
STORAGES = {
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
    "BoolStorage": "bool",
    "ByteStorage": "uint8",
    "CharStorage": "int8",
    "ShortStorage": "int16",
    "IntStorage": "int32",
    "LongStorage": "int64",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
}
UNTYPED = {*FLOAT8, "uint16", "uint32", "uint64"}  # dtypes that have no class of storage
QUANTIZED = {"QInt32Storage": "int32"}  # the others, and untyped ones, count bytes

Fetch = Callable[[str, int, int], bytes]  # so many bytes of a storage, from an offset


def zipped(archive: ZipFile, folder: str) -> Iterator[Tensor]:
    """From torch.save or torch.jit.save. A frozen script keeps its weights as constants."""
    names = set(archive.namelist())
    for member in archive.infolist():
        if not member.CRC:  # torch can be told to write none
            del member.CRC
    if f"{folder}byteorder" in names and archive.read(f"{folder}byteorder") == b"big":
        raise NotImplementedError("a torch file from a big-endian machine")

    def fetch(part: str, key: str, start: int, size: int) -> bytes:
        with archive.open(f"{folder}{part}/{key}") as file:
            file.seek(start)
            return file.read(size)

    def tensors(part: str) -> Iterator[Tensor]:
        with archive.open(f"{folder}{part}.pkl") as file:
            root = pickles.load(file)
        return pickles.tensors(root, "torch", partial(_tensor, partial(fetch, part)))

    yield from tensors("data")
    if f"{folder}constants.pkl" in names:
        code = (archive.read(name) for name in sorted(names) if name.endswith(".py"))
        yield from frozen_scripts.named(tensors("constants"), b"\n".join(code).decode())


def unzipped(file: IO[bytes]) -> Iterator[Tensor]:
    """The file has been read up to MAGIC. Each storage follows the pickles, after its length."""
    _version, _machine, root, keys = (pickles.load(file) for _ in range(4))
    dtypes = {key: (STORAGES | QUANTIZED).get(kind.name) for kind, key in _storages(root, set())}
    sizes = {key: np.dtype(dtype or "uint8").itemsize for key, dtype in dtypes.items()}
    starts, end = {}, file.tell()
    for key in keys:
        file.seek(end)
        starts[key] = end + 8
        end += 8 + int.from_bytes(file.read(8), "little") * sizes[key]
    if end > file.seek(0, 2):
        raise EOFError

    def fetch(key: str, start: int, size: int) -> bytes:
        file.seek(starts[key] + start)
        return file.read(size)

    return pickles.tensors(root, "torch", partial(_tensor, fetch))


def _storages(node: Any, seen: set[int]) -> Iterator[tuple[Any, str]]:
    match node:
        case ("storage", type() as kind, str(key), *_):
            yield kind, key
        case Inert() | dict() | list() | tuple() if id(node) not in seen:
            seen.add(id(node))
            parts = vars(node) if isinstance(node, Inert) else node
            for child in parts.values() if isinstance(parts, dict) else parts:
                yield from _storages(child, seen)


def _tensor(fetch: Fetch, name: str, node: Inert) -> Tensor:
    match node.name, node.arguments:
        case "_rebuild_parameter" | "_rebuild_parameter_with_state", [inner, *_]:
            return _tensor(fetch, name, inner)
        case "_rebuild_from_type_v2", [rebuild, _, arguments, _]:
            return _tensor(fetch, name, rebuild(*arguments))
        case "_rebuild_tensor" | "_rebuild_tensor_v2", [storage, offset, shape, strides, *more]:
            if any(more[2:]):
                return unreadable(name, "a negated or conjugated view", tuple(shape))
            kind = STORAGES[storage[1].name]
        case "_rebuild_tensor_v3", [storage, offset, shape, strides, _, _, named, *_]:
            if (kind := named.name) not in UNTYPED:
                return unreadable(name, kind, tuple(shape))
        case _:
            kind = node.name.removeprefix("_rebuild_").replace("qtensor", "quantized_tensor")
            return unreadable(name, f"torch's {kind.replace('_', ' ')}")
    dtype, shape = np.dtype(kind), tuple(map(index, shape))

    def read() -> Array:
        if not prod(shape):
            return np.empty(shape, dtype)
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        data = fetch(storage[2], offset * dtype.itemsize, span * dtype.itemsize)
        if len(data) != span * dtype.itemsize:
            raise EOFError
        return np.ndarray(shape, dtype, data, strides=[s * dtype.itemsize for s in strides])

    return Tensor(name, dtype.name, shape, read, "torch")
