"""Loads a pickle as inert data: nothing that it names is imported or called.

No library's reader will do. torch's safe one refuses protocol 4 and any class that it does not
know, and torch.jit.load runs the archive's code.
"""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from math import prod
from typing import IO, Any, Self, TypeGuard

import numpy as np

from weightcheck.checkpoints.tensors import BFLOAT16, FLOAT8, TEXT, Tensor, from_numpy, unreadable
from weightcheck.oracles.formats import Array

MOST_NODES = 2**24  # a small pickle can refer to one list so often that no walk ends
# Safety does not rest on this list. No training script saves a call of these, so the user is told.
HOSTILE_MODULES = {"os", "posix", "nt", "subprocess", "shutil", "socket", "runpy", "pty"}
HOSTILE_BUILTINS = {"eval", "exec", "compile", "open", "__import__"}
MODULE = ("_parameters", "_buffers", "_modules")  # the state of a whole torch module
PADDLE_NAMES = "StructuredToParameterName@@"


class HoldsCode(Exception):
    """Names what an ordinary load would have run."""


class Inert:
    """Stands for whatever the pickle would have made, and keeps what it would be made of."""

    module = name = ""
    arguments: tuple[Any, ...]
    members: dict[Any, Any]
    state: Any = None

    def __new__(cls, /, *arguments: Any, **keywords: Any) -> Self:
        if cls.name == "eval" and arguments[:1] == ("data",):  # how Paddle wraps an array
            return arguments[1]["data"]  # type: ignore[no-any-return]
        is_builtin = cls.module in ("builtins", "__builtin__")
        if cls.module in HOSTILE_MODULES or (is_builtin and cls.name in HOSTILE_BUILTINS):
            raise HoldsCode(f"{cls.module}.{cls.name}")
        made = super().__new__(cls)
        made.arguments, made.members = arguments, keywords
        return made

    def __call__(self, *arguments: Any) -> "Inert":
        return Inert(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.members[key] = value

    def append(self, value: Any) -> None:
        self.members[len(self.members)] = value

    add = append


class _Unpickler(pickle._Unpickler):  # the compiled one allocates whatever a damaged index asks for
    def find_class(self, module: str, name: str) -> type[Inert]:
        return type("Inert", (Inert,), {"module": module, "name": name})

    def persistent_load(self, identity: Any) -> Any:
        return identity


def load(file: IO[bytes]) -> Any:
    return _Unpickler(file, encoding="latin1").load()


Leaf = tuple[str, Inert, float | None]


def leaves(root: Any) -> Iterator[Leaf]:
    """Tensors and arrays, by the keys that lead to them, with the eps of a module that has them."""
    visits = count()

    def walk(node: Any, keys: tuple[str, ...], above: set[int], eps: Any) -> Iterator[Leaf]:
        if next(visits) > MOST_NODES:
            raise ValueError(f"it has more than {MOST_NODES:,} objects")
        if isinstance(node, Inert) and _is_array(node):
            yield ".".join(keys), node, eps if isinstance(eps, float) else None
        elif isinstance(node, Inert | dict | list | tuple) and id(node) not in above:
            eps = node.get("eps") if _is_module(node) else eps
            for key, child in _children(node):
                path = keys if key is None else (*keys, key)
                yield from walk(child, path, above | {id(node)}, eps)

    return walk(root, (), set(), None)


def _is_module(node: Any) -> TypeGuard[dict[Any, Any]]:
    return isinstance(node, dict) and {*MODULE} <= node.keys()


def _is_array(node: Inert) -> bool:
    if parts := _parts(node):
        return str(parts[1].arguments[0])[0] not in f"O{TEXT}"
    return node.module.startswith("torch") and node.name.startswith("_rebuild")


def _parts(node: Inert) -> tuple[Any, Inert, Any, Any] | None:
    """Of a NumPy or JAX array: its data, dtype, shape and order."""
    match node.module.partition(".")[0], node.name:
        case "numpy", "_frombuffer":
            data, kind, shape, order = node.arguments[:4]
            return data, kind, shape, order
        case ("numpy", "_reconstruct") | ("jax", "_reconstruct_array"):
            shape, kind, is_fortran, data = (node.state or node.arguments[2])[-4:]
            return data, kind, shape, "F" if is_fortran else "C"
    return None


def _children(node: Any) -> list[tuple[str | None, Any]]:
    """None is a step that adds nothing to a name."""
    if _is_module(node):
        return [(None, node[part]) for part in MODULE]
    if isinstance(node, dict):
        return [(str(key), child) for key, child in node.items()]
    if not isinstance(node, Inert):
        return [(str(number), child) for number, child in enumerate(node)]
    if parts := _parts(node):  # of objects, or of text
        objects = parts[0] if isinstance(parts[0], list) else []
        return [(None, objects if parts[2] else next(iter(objects), None))]
    match node.name, node.arguments:
        case "tuple", [(str(), array)]:  # Paddle's tensor, with its internal name
            return [(None, array)]
        case "OrderedDict", [list(pairs)]:  # as Python 2 wrote it
            return [(str(key), child) for key, child in pairs]
    return [(None, part) for part in (*node.arguments, node.members, node.state)]


def _array(
    name: str, data: Any, kind: Inert, shape: Any, order: Any, framework: str | None
) -> Tensor:
    """NumPy's own unpickling is not used, since a forged dtype makes it take bytes for pointers."""
    dtype = _dtype(kind, framework)
    if dtype is None or order not in ("C", "F"):
        return unreadable(name, "an array of records", tuple(shape))

    def read() -> Array:
        return np.frombuffer(_bytes(data), dtype, prod(shape)).reshape(shape, order=order)

    return from_numpy(name, dtype, tuple(shape), read, framework)


def _dtype(kind: Inert, framework: str | None) -> np.dtype[Any] | None:
    code = kind.arguments[0]
    if (code, framework) == ("u2", "paddle"):
        return BFLOAT16
    if (name := getattr(code, "name", "")) in (BFLOAT16.name, *FLOAT8):
        code = name
    elif not (isinstance(code, str) and code[0] in "biufc"):
        return None
    dtype: np.dtype[Any] = np.dtype(code)
    return dtype if name else dtype.newbyteorder(kind.state[1])


def _bytes(data: Any) -> Any:
    """Before protocol 3, bytes are written as text."""
    if isinstance(data, Inert):
        data = data.arguments[0] if data.arguments else b""
    return data.encode("latin1") if isinstance(data, str) else data


def tensors(
    root: Any, framework: str | None, of_torch: Callable[[str, Inert], Tensor] | None = None
) -> Iterator[Tensor]:
    for name, node, eps in leaves(root):
        if parts := _parts(node):
            yield _array(name, *parts, framework)
        elif of_torch:
            yield replace(of_torch(name, node), eps=eps)
        else:
            yield unreadable(name, "a pickled torch tensor")
