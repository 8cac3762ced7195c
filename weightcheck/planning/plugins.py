"""Operations, targets and frameworks that are not ours: from a user's file, or from a package."""

import os
import sys
from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from weightcheck.errors import UsageError, hint, one_of
from weightcheck.impls.adapters import Adapter, adapter_for
from weightcheck.impls.frameworks import BrokenFramework, framework_named, framework_names
from weightcheck.impls.interface import FRAMEWORKS, Framework
from weightcheck.processes.loading import load_module
from weightcheck.properties.operation import Operation
from weightcheck.properties.registry import OPERATIONS, REPLACEABLE

_SOURCES: WeakKeyDictionary[Operation, str] = WeakKeyDictionary()


def operation_for(op: object) -> Operation:
    """By name, as "file.py:name" or "module:name", or the very thing."""
    if isinstance(op, str) and op in OPERATIONS and not _is_replaced(op):
        return OPERATIONS[op]
    if isinstance(op, Operation):
        operation = op
    elif isinstance(op, str) and ":" in op:
        place, _, name = op.rpartition(":")
        stamp = os.stat(place).st_mtime_ns if os.path.isfile(place) else None
        operation = _from_source(place, name, os.getcwd(), stamp)
    else:
        offered = _entry_points("operations")
        operation = _from_package(offered[one_of("operation", op, [*OPERATIONS, *offered])])
    is_taken = OPERATIONS.get(operation.name, operation) is not operation
    if is_taken and operation.name not in REPLACEABLE and operation.sources is None:
        raise UsageError(f"{operation.name} is a built-in operation. Give yours another name.")
    if isinstance(op, str):
        _SOURCES[operation] = op
    return operation


def _is_replaced(name: str) -> bool:
    return name in REPLACEABLE and name in _entry_points("operations")


def source_of(operation: Operation) -> str | None:
    """What `--op` takes for it. None if it exists only in this process."""
    if OPERATIONS.get(operation.name) is operation:
        return operation.name
    if operation in _SOURCES:
        return _SOURCES[operation]
    module = sys.modules.get(getattr(operation, "formula", operation).__module__)
    file = getattr(module, "__file__", None)
    names = [name for name, value in vars(module).items() if value is operation] if module else []
    # A script that audits at its top level would do so again on being loaded.
    if not (module and file and names) or module.__name__ == "__main__":
        return None
    return f"{os.path.relpath(file)}:{names[0]}"


def framework_for(name: object) -> Framework:
    if isinstance(name, str) and name in FRAMEWORKS:  # which spares a search of all packages
        return FRAMEWORKS[name]
    try:
        return framework_named(one_of("framework", name, framework_names()))
    except BrokenFramework as error:
        raise UsageError(str(error)) from None


def adapter_here(name: str) -> Adapter:
    """For the functions that run in a user's own test, which holds the framework anyway."""
    try:
        return adapter_for(name)
    except BrokenFramework as error:
        raise UsageError(str(error)) from None


def framework_of(array: object) -> str | None:
    """Among those in this process. A broken one matters only to its own arrays."""
    if isinstance(array, np.generic):
        return "numpy"
    for name in (name for name in framework_names() if name in sys.modules):
        try:
            if isinstance(array, adapter_here(name).ARRAY):
                return name
        except UsageError:
            if type(array).__module__.partition(".")[0] == name:
                raise
    return None


def offered_operations() -> list[Operation]:
    return [operation_for(name) for name in _entry_points("operations")]


def offered_targets() -> dict[str, Any]:
    """Tables as in [tool.weightcheck], under the entry point's name, a slash and their own."""
    found: dict[str, Any] = {}
    for family, point in _entry_points("targets").items():
        if not isinstance(tables := _loaded(point), Mapping):
            raise UsageError(f"the entry point {point.value} is not a dict of targets")
        found |= {f"{family}/{name}": table for name, table in tables.items()}
    return found


@cache
def _from_source(place: str, name: str, folder: str, stamp: int | None) -> Operation:
    """The file runs again only once it has changed."""
    if place.endswith(".py") and stamp is None:
        raise UsageError(f"there is no file {place}")
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        module = load_module(place)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load {place}: {type(error).__name__}: {error}") from None
    found = {key: value for key, value in vars(module).items() if isinstance(value, Operation)}
    if name not in found:
        advice = hint(name, found) or "Make one with @weightcheck.operation(...)."
        raise UsageError(f"{place} has no operation {name!r}. {advice}")
    return found[name]


def _from_package(point: EntryPoint) -> Operation:
    if not isinstance(operation := _loaded(point), Operation):
        raise UsageError(f"the entry point {point.value} is not an operation")
    return operation


def _loaded(point: EntryPoint) -> Any:
    try:
        return point.load()
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"cannot load the entry point {point.value}: {cause}") from None


@cache
def _entry_points(what: str) -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=f"weightcheck.{what}")}
