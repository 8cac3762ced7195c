"""Reading files of bounded size, and writing them so that nothing is lost."""

import json
import os
from collections import Counter
from pathlib import Path
from stat import S_IMODE
from typing import Any

from weightcheck.errors import UsageError

MIB = 2**20
LIMITS = {"configuration": MIB, "baseline": 64 * MIB, "report": 512 * MIB}


def read(path: Path, what: str) -> bytes:
    limit = LIMITS[what]
    try:
        with path.open("rb") as file:
            too_large, raw = os.fstat(file.fileno()).st_size > limit, bytearray()
            # A pipe has no size. One read of the whole limit would reserve that much memory.
            while not too_large and (piece := file.read(MIB)):
                raw += piece
                too_large = len(raw) > limit
            if not too_large:
                return bytes(raw)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    raise UsageError(f"{path} is too large: a {what} may have {limit // MIB} MiB")


def read_json(path: Path, what: str, format: int) -> dict[str, Any]:
    """A report or a baseline of this format. UTF-16 and a byte order mark are understood."""
    raw = read(path, what)
    try:
        data = json.loads(raw, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {_why_not_json(raw) or error}") from None
    if not isinstance(data, dict) or type(data.get("format")) is not int:
        raise UsageError(f"{path} is not a weightcheck {what}: it has no format number")
    if data["format"] != format:
        advice = " Upgrade weightcheck." * (data["format"] > format)
        raise UsageError(
            f"{path} has format {data['format']}, and this release reads {format}.{advice}"
        )
    if (kind := data.get("kind", "report")) != what:
        found = {"model": "a model's report", "checkpoint": "a checkpoint's report"}
        found |= {"report": "an audit's report", "baseline": "a baseline"}
        found |= {"comparison": "a comparison of checkpoints"}
        raise UsageError(f"{path} is {found.get(str(kind), 'of no known kind')}, not {found[what]}")
    return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(data := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    return data


def _why_not_json(raw: bytes) -> str:
    if not raw.strip():
        return "it is empty"
    if raw.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Run `git lfs pull`."
    return "it holds the markers of a merge conflict" * (b"\n<<<<<<< " in b"\n" + raw)


def prepare_output(path: Path) -> None:
    """Fail now rather than after the run."""
    if path.suffix in (".py", ".toml"):
        kind = "Python source" if path.suffix == ".py" else "configuration"
        raise UsageError(f"will not write to {path}, which is named like {kind}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            raise UsageError(f"cannot write {path}: it is a folder")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise UsageError(f"cannot write {path}: permission denied")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def write(path: Path, text: str) -> None:
    """All or nothing, so that an earlier file survives a failure."""
    raw = text.encode(errors="backslashreplace")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device
            path.write_bytes(raw)
            return
        final = path.resolve()
        draft = final.with_name(f".{final.name}.{os.getpid()}")
        try:
            with draft.open("wb") as file:
                file.write(raw)
                file.flush()
                os.fsync(file.fileno())
            if final.exists():
                draft.chmod(S_IMODE(final.stat().st_mode))
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
