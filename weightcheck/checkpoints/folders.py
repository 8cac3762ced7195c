"""Finds the weights among the other files of a folder."""

import re
from pathlib import Path

from weightcheck.errors import UsageError

# One model is often kept in several formats. The first of these that the folder has is taken.
PATTERNS = (
    "*.safetensors.index.json",
    "*.safetensors",
    "*.index.json",
    *("*.bin", "*.pt", "*.pth", "*.ckpt", "*.pth.tar"),
    *("*.pdparams", "*.msgpack", "*.npz", "*.h5", "*.keras"),
)
CLUTTER = re.compile(
    r"(training_args|optimizer|(lr_)?scheduler|scaler|rng_state|random_states|sampler|tokenizer)"
    r"([-_]?\d+)*\."
)
ORBAX = ("_CHECKPOINT_METADATA", "manifest.ocdbt")


def weights_in(folder: Path) -> Path:
    """In the folder itself, or else at the least depth that has any."""
    if any((folder / name).exists() for name in ORBAX):
        raise UsageError(
            f"{folder} is an Orbax checkpoint, which cannot be read. "
            "Restore it, and write flax.serialization.to_bytes of it to a file."
        )
    for depth in range(4):
        for pattern in PATTERNS:
            paths = (path.relative_to(folder) for path in folder.glob("*/" * depth + pattern))
            found = sorted(path for path in paths if not _is_clutter(path))
            if len(found) == 1:
                return folder / found[0]
            if found:
                which = f"name one of {', '.join(map(str, found))}"
                raise UsageError(f"cannot tell which checkpoint in {folder} is meant: {which}")
    raise UsageError(f"{folder} holds no checkpoint: no file is named {', '.join(PATTERNS[1:])}")


def _is_clutter(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts) or bool(CLUTTER.match(path.name))
