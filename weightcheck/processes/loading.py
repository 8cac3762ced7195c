"""Finds a target. Standalone scripts quote this, so it uses the standard library only."""

import sys
import sysconfig
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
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
    # They never hide the standard library, and those in a package hide nothing at all.
    library = sysconfig.get_path("stdlib")
    standard = [k for k, x in enumerate(sys.path) if x == library or x.endswith("lib-dynload")]
    sys.path.insert(max(standard, default=-1) + 1, str(root.parent))
    sys.path.append(str(path.parent))
    module = ModuleType(f"{path.stem}_target" if _hides_a_module(path) else path.stem)
    module.__file__ = str(path)
    module.__package__ = ".".join(path.parent.relative_to(root.parent).parts)
    sys.modules[module.__name__] = module
    # From the source, since bytecode can be stale just after an edit.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
    return module


def _hides_a_module(path: Path) -> bool:
    if path.stem in sys.modules or "." in path.stem:
        return True
    spec = find_spec(path.stem)
    return bool(spec and spec.origin and Path(spec.origin).resolve() != path)
