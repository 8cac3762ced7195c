"""The tensors of a checkpoint: listed at once, and read one at a time."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile, is_zipfile

from weightcheck.checkpoints.folders import weights_in
from weightcheck.checkpoints.formats import npz_files, pickles, safetensors_files, torch_files
from weightcheck.checkpoints.tensors import Tensor, Unreadable
from weightcheck.errors import UsageError
from weightcheck.oracles.formats import Array

# How files begin.
SAFETENSORS = re.compile(rb".{6}\0\0\{", re.DOTALL)
PICKLE = re.compile(rb"\x80[\x02-\x05]|L%d" % torch_files.MAGIC)
MSGPACK = re.compile(rb"([\x81-\x8f]|\xde..)[\x00-\x7f\xa0-\xbf\xd9]", re.DOTALL)
HDF5, ZIP = b"\x89HDF", b"PK\x03\x04"
OTHERS = {
    rb"GGUF": "a GGUF file",
    rb"\x93NUMPY": "a .npy file",
    rb"\x1f\x8b": "a gzip archive",
    rb".{257}ustar": "a tar archive",
    rb".{4}TFL3": "a TensorFlow Lite model",
    rb"(?i)\s*<(!doctype|html)": "a web page",
}
BY_SUFFIX = {
    ".onnx": "an ONNX model",
    ".pb": "a TensorFlow graph",
    ".index": "the index of a TensorFlow checkpoint",
    ".pdmodel": "a Paddle inference program",
    ".pdiparams": "the weights of a Paddle inference program",
}


class Reader(ExitStack):
    """Keeps its files open. Raises UsageError for one that cannot be read, naming the cause."""

    def __init__(self) -> None:
        super().__init__()
        self.files: list[Path] = []  # that were read

    def tensors(self, path: Path) -> dict[str, Tensor]:
        with _reading(path):
            path = weights_in(path) if path.is_dir() else path
            found = self._shards(path) if path.suffix == ".json" else self._file(path)
        tensors: dict[str, Tensor] = {}
        for tensor in found:
            name = tensor.name
            while name in tensors:  # as from {"a.b": x, "a": {"b": y}}
                name += "'"
            tensors[name] = replace(tensor, name=name)
        return tensors

    def protect(self, outputs: Iterable[Path]) -> None:
        for output in outputs:
            if output.exists() and any(map(output.samefile, self.files)):
                raise UsageError(
                    f"will not write the report over {output}, a part of the checkpoint"
                )

    def _shards(self, index: Path) -> list[Tensor]:
        _head(index)
        places = safetensors_files.weight_map(index)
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
        self.files.append(path)
        with _reading(path):
            return [replace(t, read=partial(_read, path, t)) for t in self._contents(path)]

    def _contents(self, path: Path) -> Iterable[Tensor]:
        """By its first bytes, since names such as g_02500000 or .ckpt tell nothing."""
        head = _head(path)
        if len(head) <= 8:
            raise UsageError(f"{path} is {'truncated' if head else 'empty'}: {len(head)} bytes")
        if SAFETENSORS.match(head) and not head.startswith(ZIP):
            return safetensors_files.tensors(path, int.from_bytes(head[:8], "little"))
        file = self.enter_context(path.open("rb"))
        if head.startswith(ZIP):
            return self._archive(path, file)
        if head.startswith(HDF5):
            return list(_needing("h5py", "keras", path).tensors(file, self))
        if PICKLE.match(head):
            if (root := pickles.load(file)) == torch_files.MAGIC:
                return torch_files.unzipped(file)
            has_names = isinstance(root, dict) and pickles.PADDLE_NAMES in root
            is_paddle = has_names or path.suffix.startswith(".pd")
            return pickles.tensors(root, "paddle" if is_paddle else None)
        if MSGPACK.match(head):
            return list(_needing("msgpack", "flax", path).tensors(file))
        kinds = (kind for start, kind in OTHERS.items() if re.match(start, head, re.DOTALL))
        if kind := next(kinds, BY_SUFFIX.get(path.suffix)):
            raise NotImplementedError(kind)
        raise UsageError(
            f"{path} is neither a safetensors file nor one of torch, Paddle, NumPy, flax or keras"
        )

    def _archive(self, path: Path, file: IO[bytes]) -> Iterable[Tensor]:
        if not is_zipfile(file):
            raise UsageError(f"{path} is truncated: its zip archive has no end")
        archive = self.enter_context(ZipFile(file))
        names = archive.namelist()
        if main := next((name for name in names if re.fullmatch(r"[^/]*/data\.pkl", name)), None):
            return torch_files.zipped(archive, main.removesuffix("data.pkl"))
        if all(name.endswith(".npy") for name in names):
            return npz_files.tensors(archive)
        if "model.weights.h5" in names:
            weights = self.enter_context(archive.open("model.weights.h5"))
            config = archive.read("config.json") if "config.json" in names else b""
            return list(_needing("h5py", "keras", path).tensors(weights, self, config))
        if any(name.endswith("/archive_format") for name in names):
            raise NotImplementedError("a program from torch.export")
        raise NotImplementedError(f"a zip archive of other files, such as {names[0]}")


def _needing(library: str, format: str, path: Path) -> Any:
    if not find_spec(library):
        raise UsageError(f"{path} needs {library} to be read: pip install {library}")
    return import_module(f"weightcheck.checkpoints.formats.{format}_files")


def _head(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot read {path}: it is not a regular file")
    with path.open("rb") as file:
        head = file.read(512)
    if head.removeprefix(b"\xef\xbb\xbf").startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` first.")
    return head


def _read(path: Path, tensor: Tensor) -> Array:
    with _reading(path):
        return tensor.read()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Bytes that begin like a format and do not follow it make its reader raise anything."""
    try:
        yield
    except (UsageError, Unreadable):
        raise
    except pickles.HoldsCode as code:
        raise UsageError(
            f"{path} holds more than weights: loading it would run {code}, and code is never "
            "run. If you trust the file, load it yourself and save its state_dict."
        ) from None
    except NotImplementedError as kind:
        raise UsageError(
            f"{path} is {kind}, which is not read. Give weights in a format like safetensors."
        ) from None
    except EOFError:
        raise UsageError(f"{path} is truncated: it ends before its data do") from None
    except MemoryError:
        raise UsageError(f"cannot read {path}: it asks for more memory than there is") from None
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise UsageError(f"cannot read {error.filename or path}: {error.strerror}") from None
        raise UsageError(f"{path} is truncated or damaged: {error}") from None
