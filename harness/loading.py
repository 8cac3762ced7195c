"""Finds a target. Standalone scripts quote this, so it uses the standard library only."""

import sys
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any


def load(source: str) -> Any:
    place, _, name = source.rpartition(":")
    return reduce(getattr, name.split("."), load_module(place))


def load_module(place: str) -> ModuleType:
    if not place.endswith(".py"):
        return import_module(place)
    path = root = Path(place).resolve()
    while (root.parent / "__init__.py").exists() and root != root.parent:
        root = root.parent
    # The file may import its neighbours, directly or through the package that it lies in.
    sys.path[:0] = [str(path.parent), str(root.parent)]
    module = ModuleType(path.stem if path.stem not in sys.modules else f"{path.stem}_target")
    module.__file__ = str(path)
    module.__package__ = ".".join(path.parent.relative_to(root.parent).parts)
    sys.modules[module.__name__] = module
    # From the source, since bytecode can be stale just after an edit.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
    return module
