"""The tensors of a checkpoint: listed at once, and read one at a time."""

import json
import operator
import zipfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (safetensors asks NumPy for bfloat16 by name)
import numpy as np
from safetensors import SafetensorError, safe_open

from weightcheck.errors import UsageError
from weightcheck.impls.interface import Call, Operand, Target, Trouble
from weightcheck.oracles.formats import Array
from weightcheck.planning.tasks import is_installed
from weightcheck.processes.worker_pool import Pool, Session

MAX_HEADER = 100_000_000  # bytes of a header or an index; the format itself allows no more
DTYPES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}
IN_A_FOLDER = (
    "*.safetensors.index.json",
    "*.safetensors",
    "*.index.json",
    "*.bin",
    "*.pt",
    "*.pth",
)
LOADER = Target("torch.load", "", "torch", "torch:load")


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    read: Callable[[], Array]


class Reader:
    """Raises UsageError for a file that cannot be read, naming the cause."""

    def __init__(self, pool: Pool, stack: ExitStack) -> None:
        self.pool, self.stack = pool, stack
        self.files: list[Path] = []  # that were read

    def tensors(self, path: Path) -> dict[str, Tensor]:
        try:
            path = _in_folder(path) if path.is_dir() else path
            found = self._shards(path) if path.suffix == ".json" else self._file(path)
        except OSError as error:
            where = error.filename or path
            raise UsageError(f"cannot read {where}: {error.strerror or error}") from None
        return {tensor.name: tensor for tensor in found}

    def _shards(self, index: Path) -> list[Tensor]:
        places = _weight_map(index)
        found: dict[str, Tensor] = {}
        self.files.append(index)
        for name in dict.fromkeys(places.values()):
            if Path(name).is_absolute() or ".." in Path(name).parts or "\0" in name:
                raise UsageError(f"{index} names a shard outside its folder: {name}")
            if not (shard := index.parent / name).exists():
                raise UsageError(f"the shard {shard}, which {index.name} names, is missing")
            found |= {t.name: t for t in self._file(shard) if places.get(t.name, name) == name}
        if absent := next((name for name in places if name not in found), None):
            raise UsageError(f"{index} puts {absent} in {places[absent]}, which does not hold it")
        return list(found.values())

    def _file(self, path: Path) -> list[Tensor]:
        """By its first bytes, since names such as g_02500000 or .ckpt tell nothing."""
        head = _head(path)
        self.files.append(path)
        if head[8:9] == b"{":
            return _safetensors(path, int.from_bytes(head[:8], "little"))
        if head.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(path):
            raise UsageError(f"{path} is truncated: its zip archive has no end")
        if head.startswith((b"PK\x03\x04", b"\x80")) and len(head) > 8:
            return self._torch(path)
        if len(head) <= 8:
            raise UsageError(f"{path} is {'truncated' if head else 'empty'}: {len(head)} bytes")
        raise UsageError(f"{path} is neither a safetensors file nor a torch checkpoint")

    def _torch(self, path: Path) -> list[Tensor]:
        if not is_installed(LOADER):
            raise UsageError(f"{path} needs torch to be read: pip install 'weightcheck[torch]'")
        facts = self._ask("contents", path)
        if code := facts.get("code"):
            raise UsageError(
                f"{path} holds more than weights: loading it would run {code}, and code is never "
                "unpickled. If you trust the file, load it yourself and save its state_dict."
            )

        def read(name: str) -> Array:
            return np.asarray(self._ask("tensor", path, name)["values"])

        return [
            Tensor(name, dtype, shape, partial(read, name))
            for name, (dtype, shape) in facts["tensors"].items()
        ]

    @cached_property
    def _session(self) -> Session:
        return self.stack.enter_context(self.pool.session(LOADER, "cpu"))

    def _ask(self, scenario: str, path: Path, *more: str) -> dict[str, Any]:
        call = Call(
            "value",
            (Operand("nothing", np.zeros(0, np.float32)),),
            tuple(("text", text) for text in (str(path.absolute()), *more)),
            scenario=f"weightcheck.impls.scenarios.torch_files:{scenario}",
        )
        try:
            return dict(self._session.run(call).facts)
        except Trouble as trouble:
            raise UsageError(
                f"{path} is truncated, damaged or not a file of torch weights: "
                f"torch.load {trouble.detail.partition('. In PyTorch')[0]}"
            ) from None


def _in_folder(folder: Path) -> Path:
    found = next(filter(None, (sorted(folder.glob(pattern)) for pattern in IN_A_FOLDER)), [])
    if len(found) != 1:
        which = f"name one of {', '.join(path.name for path in found)}" if found else "none found"
        raise UsageError(f"cannot tell which checkpoint in {folder} is meant: {which}")
    return found[0]


def _head(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot read {path}: it is not a regular file")
    with path.open("rb") as file:
        head = file.read(64)
    if head.removeprefix(b"\xef\xbb\xbf").startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` first.")
    return head


def _weight_map(index: Path) -> dict[str, str]:
    _head(index)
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


def _safetensors(path: Path, header: int) -> list[Tensor]:
    if header > MAX_HEADER:
        raise UsageError(
            f"{path} is damaged or is not safetensors: it declares a header of {header:,} bytes, "
            f"and the limit is {MAX_HEADER:,}"
        )

    def read(name: str) -> Array:
        with safe_open(path, "numpy") as file:  # closed at once, which gives its pages back
            return np.asarray(file.get_tensor(name))

    try:
        with safe_open(path, "numpy") as file:
            parts = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            forms = {name: (x.get_dtype(), tuple(x.get_shape())) for name, x in parts.items()}
    except SafetensorError as error:
        size, needed = path.stat().st_size, _declared_size(path, header)
        cut = f"truncated: it has {size:,} bytes, and its header calls for {needed:,}"
        raise UsageError(f"{path} is {cut if size < needed else f'damaged: {error}'}") from None
    return [
        Tensor(name, DTYPES.get(dtype, dtype), shape, partial(read, name))
        for name, (dtype, shape) in forms.items()
    ]


def _declared_size(path: Path, header: int) -> int:
    """As far as the header can be understood."""
    with path.open("rb") as file, suppress(ValueError, TypeError, LookupError, RecursionError):
        entries = json.loads(file.read(8 + header)[8:])
        ends = (entry["data_offsets"][1] for k, entry in entries.items() if k != "__metadata__")
        return 8 + header + operator.index(max(ends))
    return 8 + header
