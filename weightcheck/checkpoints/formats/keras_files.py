"""keras's weights in HDF5. keras's own reader needs the model, and so the model's code."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

import h5py
import numpy as np

from weightcheck.checkpoints.tensors import Tensor, from_numpy, unreadable

NORM = ("gamma", "beta", "moving_mean", "moving_variance")


def tensors(file: IO[bytes], stack: ExitStack) -> Iterator[Tensor]:
    root = stack.enter_context(h5py.File(file, "r"))
    paths: list[str] = []
    root.visit(paths.append)  # which follows no link to another file
    for path in paths:
        if not isinstance(data := root[path], h5py.Dataset):
            continue
        if data.external or data.is_virtual or data.shape is None:
            yield unreadable(_name(data), "a dataset whose values are not in the file")
        else:
            yield from_numpy(_name(data), data.dtype, data.shape, partial(_read, data), "keras")


def _read(data: Any) -> Any:
    return np.asarray(data[...])


def _name(data: Any) -> str:
    """keras 3 writes `layers/dense_1/vars/0`, and the layer's own name beside it."""
    *path, leaf = data.name.strip("/").removesuffix(":0").split("/")
    if path[-1:] != ["vars"] or not leaf.isdigit():
        return ".".join([*path, leaf])
    path, group = path[:-1], data.parent
    role = _roles([group[key].ndim for key in group], path[-1] if path else "").get(int(leaf), leaf)
    if path[-2:-1] == ["layers"]:
        path[-1] = str(group.attrs.get("name", path[-1]))
    return ".".join([*(part for part in path if part != "layers"), role])


def _roles(ranks: list[int], kind: str) -> dict[int, str]:
    """A layer's variables are only numbered, so their ranks have to tell what they are."""
    match ranks:
        case [1, 1] if "batch_normalization" in kind:
            return dict(enumerate(NORM[2:]))
        case [1] | [1, 1] | [1, 1, 1, 1]:
            return dict(enumerate(NORM))
        case [2] if "dense" not in kind:
            return {0: "embeddings" if "embedding" in kind else "weight"}
        case [rank] if rank > 1:
            return {0: "kernel"}
        case [rank, less] if rank > less:
            return {0: "kernel", 1: "bias"}
    return {}
