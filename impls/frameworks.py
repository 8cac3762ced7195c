"""The frameworks by name: the built-in ones, and those of the entry point `weightcheck.frameworks`.

An entry point is loaded only when its framework is asked for, so a broken one harms no other.
"""

import sys
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import get_args

from weightcheck.impls.interface import FRAMEWORKS, Framework, Mode

# pyproject.toml offers it, as any other package would.
MLX = Framework(
    "mlx",
    ("value", "repeat", "reverse", "forward", "second"),
    adapter="weightcheck.impls.adapters.mlx",
)


class BrokenFramework(Exception):
    """The message names the entry point and the cause."""

    @classmethod
    def of(cls, name: str, cause: str) -> "BrokenFramework":
        point = f"{name} = {_offered()[name].value}"
        return cls(f"the entry point '{point}' of weightcheck.frameworks is broken: {cause}")


def framework_names() -> list[str]:
    return [*FRAMEWORKS, *_offered()]


def framework_named(name: str) -> Framework:
    """Raises KeyError or BrokenFramework."""
    found = FRAMEWORKS.get(name) or _loaded(name)
    if isinstance(found, str):
        raise BrokenFramework.of(name, found)
    return found


def adapter_module(name: str) -> str:
    return framework_named(name).adapter or f"weightcheck.impls.adapters.{name}"


@cache
def _loaded(name: str) -> Framework | str:
    """The record, or what is wrong with it."""
    point, was_imported = _offered()[name], name in sys.modules
    try:
        record = point.load()
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}"
    if not (isinstance(record, Framework) and record.name == name and record.adapter):
        return f"it must be a Framework that is named {name!r} and has an adapter"
    if not {"value"} <= {*record.modes} <= {*get_args(Mode)}:
        return f"its modes must be value and any of {', '.join(get_args(Mode)[1:])}"
    # To quote an adapter, a script's writer imports the packages that it lies in.
    if (name in sys.modules and not was_imported) or record.adapter.startswith(f"{name}."):
        return f"its record must not import {name}, and its adapter must lie outside {name}"
    return record


@cache
def _offered() -> dict[str, EntryPoint]:
    points = entry_points(group="weightcheck.frameworks")
    return {point.name: point for point in points if point.name not in FRAMEWORKS}
