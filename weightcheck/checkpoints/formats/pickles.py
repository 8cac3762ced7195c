"""Loads a pickle as inert data: nothing that it names is imported or called.

No library's reader will do. torch's safe one refuses protocol 4 and any class that it does not
know, and torch.jit.load runs the archive's code.
"""

import pickle
from collections.abc import Callable, Iterator
from itertools import count
from math import prod
from typing import IO, Any, Self

import numpy as np

from weightcheck.checkpoints.tensors import BFLOAT16, Tensor, from_numpy, unreadable
from weightcheck.oracles.formats import Array

MOST_NODES = 2**24  # a small pickle can refer to one list so often that no walk ends
# Safety does not rest on this list. No training script saves a call of these, so the user is told.
HOSTILE_MODULES = {"os", "posix", "nt", "subprocess", "shutil", "socket", "runpy", "pty"}
HOSTILE_BUILTINS = {"eval", "exec", "compile", "open", "__import__"}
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


def leaves(root: Any) -> Iterator[tuple[str, Inert]]:
    """torch's tensors and NumPy's arrays, by the keys that lead to them."""
    visits = count()

    def walk(node: Any, keys: tuple[str, ...], above: set[int]) -> Iterator[tuple[str, Inert]]:
        if next(visits) > MOST_NODES:
            raise ValueError(f"it has more than {MOST_NODES:,} objects")
        if isinstance(node, Inert) and _is_array(node):
            yield ".".join(keys), node
        elif isinstance(node, Inert | dict | list | tuple) and id(node) not in above:
            for key, child in _children(node):
                yield from walk(child, keys if key is None else (*keys, key), above | {id(node)})

    return walk(root, (), set())


def _is_array(node: Inert) -> bool:
    if node.module.startswith("numpy"):
        return node.name in ("_reconstruct", "_frombuffer")
    return node.module.startswith("torch") and node.name.startswith("_rebuild")


def _children(node: Any) -> list[tuple[str | None, Any]]:
    """None is a step that adds nothing to a name."""
    if isinstance(node, dict):
        if {"_parameters", "_buffers", "_modules"} <= node.keys():  # a whole torch module
            return [(None, node[part]) for part in ("_parameters", "_buffers", "_modules")]
        return [(str(key), child) for key, child in node.items()]
    if not isinstance(node, Inert):
        return [(str(number), child) for number, child in enumerate(node)]
    match node.name, node.arguments:
        case "tuple", [(str(), array)]:  # Paddle's tensor, with its internal name
            return [(None, array)]
        case "OrderedDict", [list(pairs)]:  # as Python 2 wrote it
            return [(str(key), child) for key, child in pairs]
    return [(None, part) for part in (*node.arguments, node.members, node.state)]


def array(name: str, node: Inert, framework: str | None) -> Tensor:
    """NumPy's own unpickling is not used, since a forged dtype makes it take bytes for pointers."""
    if node.name == "_frombuffer":
        data, kind, shape, order = node.arguments[:4]
    else:
        shape, kind, is_fortran, data = node.state[-4:]
        order = "F" if is_fortran else "C"
    dtype = BFLOAT16 if _is_bfloat16(kind, framework) else _dtype(kind)
    if dtype is None or order not in ("C", "F"):
        return unreadable(name, "an array of objects or records", tuple(shape))

    def read() -> Array:
        return np.frombuffer(_bytes(data), dtype, prod(shape)).reshape(shape, order=order)

    return from_numpy(name, dtype, tuple(shape), read, framework)


def _is_bfloat16(kind: Inert, framework: str | None) -> bool:
    code = kind.arguments[0]
    return getattr(code, "name", "") == "bfloat16" or (code, framework) == ("u2", "paddle")


def _dtype(kind: Inert) -> np.dtype[Any] | None:
    code = kind.arguments[0]
    is_number = isinstance(code, str) and code[0] in "biufc"
    return np.dtype(code).newbyteorder(kind.state[1]) if is_number else None


def _bytes(data: Any) -> Any:
    """Before protocol 3, bytes are written as text."""
    if isinstance(data, Inert):
        data = data.arguments[0] if data.arguments else b""
    return data.encode("latin1") if isinstance(data, str) else data


def tensors(
    root: Any, framework: str | None, of_torch: Callable[[str, Inert], Tensor] | None = None
) -> Iterator[Tensor]:
    for name, node in leaves(root):
        if node.module.startswith("numpy"):
            yield array(name, node, framework)
        else:
            yield of_torch(name, node) if of_torch else unreadable(name, "a pickled torch tensor")
