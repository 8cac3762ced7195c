"""safetensors, and the index of a checkpoint in shards."""

import json
import operator
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from weightcheck.checkpoints.tensors import Tensor, unreadable
from weightcheck.errors import UsageError
from weightcheck.oracles.formats import Array

MAX_HEADER = 100_000_000  # bytes of a header or an index; the format itself allows no more
DTYPES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}
DTYPES |= {f"{k[0].upper()}{n}": f"{k}{n}" for k in ("int", "uint") for n in (8, 16, 32, 64)}
DTYPES |= {"BOOL": "bool", "C64": "complex64"}
DTYPES |= {"F8_E4M3": "float8_e4m3fn", "F8_E4M3FNUZ": "float8_e4m3fnuz"}
DTYPES |= {"F8_E5M2": "float8_e5m2", "F8_E5M2FNUZ": "float8_e5m2fnuz"}
WRITERS = {"pt": "torch", "pd": "paddle", "paddle": "paddle", "mlx": "mlx", "flax": "flax"}


def tensors(path: Path, header: int) -> list[Tensor]:
    if header > MAX_HEADER:
        raise UsageError(
            f"{path} is damaged or is not safetensors: it declares a header of {header:,} bytes, "
            f"and the limit is {MAX_HEADER:,}"
        )

    try:
        with safe_open(path, "numpy") as file:  # which validates the header
            writer = WRITERS.get((file.metadata() or {}).get("format", ""))
    except SafetensorError as error:
        size, needed = path.stat().st_size, _declared_size(path, header)
        cut = f"truncated: it has {size:,} bytes, and its header calls for {needed:,}"
        raise UsageError(f"{path} is {cut if size < needed else f'damaged: {error}'}") from None

    def tensor(name: str, entry: dict[str, Any]) -> Tensor:
        shape, start = tuple(entry["shape"]), 8 + header + entry["data_offsets"][0]
        if not (dtype := DTYPES.get(entry["dtype"])):
            return unreadable(name, entry["dtype"], shape)

        def read() -> Array:
            """The library maps the file, and then all that was read stays in memory."""
            return np.fromfile(path, dtype, prod(shape), offset=start).reshape(shape)

        return Tensor(name, dtype, shape, read, writer)

    return [tensor(name, entry) for name, entry in sorted(_entries(path, header).items())]


def _entries(path: Path, header: int) -> dict[str, Any]:
    with path.open("rb") as file:
        entries = dict(json.loads(file.read(8 + header)[8:]))
    entries.pop("__metadata__", None)
    return entries


def _declared_size(path: Path, header: int) -> int:
    """As far as the header can be understood."""
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        ends = (entry["data_offsets"][1] for entry in _entries(path, header).values())
        return 8 + header + operator.index(max(ends))
    return 8 + header


def weight_map(index: Path) -> dict[str, str]:
    if index.stat().st_size > MAX_HEADER:
        raise UsageError(f"{index} is larger than the limit of {MAX_HEADER:,} bytes for an index")
    try:
        data = json.loads(index.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{index} is not valid JSON: {error}") from None
    places = data.get("weight_map") if isinstance(data, dict) else None
    if not isinstance(places, dict) or not all(isinstance(x, str) for x in places.values()):
        raise UsageError(f"{index} is not an index of shards: it needs a weight_map of file names")
    return places
