"""Reads torch's checkpoint files, as weights only. The target is `torch.load`."""

import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import torch

from weightcheck.impls.adapters.torch import describe, read


def contents(load: Any, device: str, _: Any, path: str) -> dict[str, Any]:
    """The dtype and the shape of each tensor, or else what the file would have unpickled."""
    try:
        found = _tensors(load, path)
    except pickle.UnpicklingError as refusal:
        if named := re.search(r"GLOBAL ([\w.]+)", str(refusal)):
            return {"code": named[1]}
        # torch's own message begins with advice to unpickle it anyway.
        raise ValueError(str(refusal.__context__ or refusal)) from None
    return {"tensors": {name: (_kind(x), tuple(x.shape)) for name, x in found.items()}}


def tensor(load: Any, device: str, _: Any, path: str, name: str) -> dict[str, Any]:
    return {"values": read(_tensors(load, path)[name].contiguous())}


def _kind(x: Any) -> str:
    dense = x.layout == torch.strided and not x.is_meta
    return describe(x)[0] if dense else "a sparse or meta tensor"


@lru_cache(maxsize=1)
def _tensors(load: Any, path: str) -> dict[str, Any]:
    # Only the zip format can be mapped, which leaves each tensor on disk until it is read.
    state = load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    return dict(_leaves(state, (), set()))


def _leaves(node: Any, keys: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Training scripts nest the weights, as in {"generator": state_dict, "step": 7}."""
    if isinstance(node, torch.Tensor):
        yield ".".join(keys), node
    elif isinstance(node, Mapping | list | tuple) and id(node) not in seen:
        seen.add(id(node))
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _leaves(child, (*keys, str(key)), seen)
