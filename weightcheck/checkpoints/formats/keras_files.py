"""keras's weights in HDF5. keras's own reader needs the model, and so the model's code."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any

import h5py
import numpy as np

from weightcheck.checkpoints.tensors import TEXT, Tensor, from_numpy, unreadable

NORM = ("gamma", "beta", "moving_mean", "moving_variance")
Path = tuple[str, ...]
Config = dict[str, Any]


def tensors(file: IO[bytes], stack: ExitStack, config: bytes = b"") -> Iterator[Tensor]:
    """A .keras archive has the model's config beside the weights, and a .h5 file among them."""
    root = stack.enter_context(h5py.File(file, "r"))
    configs: dict[Path, Config] = {}
    with suppress(ValueError):  # there is none
        configs = dict(_norms(json.loads(config or root.attrs.get("model_config", "")), ()))
    paths: list[str] = []
    root.visit(paths.append)  # which follows no link to another file
    for path in paths:
        if not isinstance(data := root[path], h5py.Dataset):
            continue
        if data.dtype.kind in TEXT or h5py.check_string_dtype(data.dtype):
            continue
        layer = _layer(data)
        own = _config_of(layer, configs)
        name = ".".join([*layer, _role(data, own)])
        if data.external or data.is_virtual or data.shape is None:
            yield unreadable(name, "a dataset whose values are not in the file")
        else:
            tensor = from_numpy(name, data.dtype, data.shape, partial(_read, data), "keras")
            yield replace(tensor, eps=own.get("epsilon"))


def _read(data: Any) -> Any:
    return np.asarray(data[...])


def _norms(node: Any, above: Path) -> Iterator[tuple[Path, Config]]:
    """The config of each layer that has an eps, by the names that lead to it."""
    if isinstance(node, dict):
        if "class_name" not in node and isinstance(name := node.get("name"), str):
            above = (*above, name)
            if isinstance(node.get("epsilon"), float):
                yield above, node
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from _norms(child, above)


def _config_of(layer: Path, configs: dict[Path, Config]) -> Config:
    """The first name is the model's, which the weights lack. A .h5 file repeats some."""
    found = [
        config
        for path, config in configs.items()
        if path[-1:] == layer[-1:] and {*path[1:]} == {*layer} - {"model_weights", path[0]}
    ]
    return found[0] if len(found) == 1 else {}


def _holds(group: Any, key: str) -> bool:
    """And not a link, which may lead to another file."""
    return isinstance(group.get(key, getlink=True), h5py.HardLink)


def _is_numbered(data: Any) -> bool:
    *path, leaf = data.name.split("/")
    return path[-1] == "vars" and bool(leaf.isdigit())


def _layer(data: Any) -> Path:
    """keras 3 writes `layers/dense_1/vars/0`, and the layer's own name beside it."""
    path = data.name.strip("/").split("/")[:-1]
    if not _is_numbered(data):
        return tuple(path)
    names = []
    for depth, part in enumerate(path[:-1]):
        group = data.file["/".join(path[: depth + 1])]
        if depth and path[depth - 1] == "layers" and _holds(group, "vars"):
            part = str(group["vars"].attrs.get("name", part))
        names += [part] * (part != "layers")
    return tuple(names)


def _role(data: Any, config: Config) -> str:
    leaf: str = data.name.rpartition("/")[2].removesuffix(":0")
    if not _is_numbered(data):
        return leaf
    group = data.parent
    ranks = [getattr(group[key], "ndim", 0) for key in group if _holds(group, key)]
    roles = _roles(ranks, data.name.split("/")[-3], config)
    return dict(enumerate(roles)).get(int(leaf), leaf)


def _roles(ranks: list[int], kind: str, config: Config) -> tuple[str, ...]:
    """A layer's variables are only numbered, so their ranks have to tell what they are."""
    match ranks:
        case [1, 1] if "batch_normalization" in kind:
            return NORM[2:]
        case [1, 1, 1] if "batch_normalization" in kind:
            return ("gamma" if config.get("scale") else "beta" if config else "0", *NORM[2:])
        case [1] if not config.get("scale", True):
            return ("beta",)
        case [1] | [1, 1] | [1, 1, 1, 1]:
            return NORM
        case [2, 2, *_] if "cell" in kind:
            return "kernel", "recurrent_kernel", "bias"
        case [_, _, *_] if "separable_conv" in kind:
            return "depthwise_kernel", "pointwise_kernel", "bias"
        case [2] if "dense" not in kind:
            return ("embeddings" if "embedding" in kind else "weight",)
        case [rank] if rank > 1:
            return ("kernel",)
        case [rank, less] if rank > less:
            return "kernel", "bias"
    return ()
