"""The table [tool.weightcheck] of pyproject.toml."""

import codecs
import os
import sys
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from weightcheck.errors import UsageError, one_of
from weightcheck.report import files

FILE = "pyproject.toml"
OF_A_TARGET = (
    "op",
    "framework",
    "convention",
    "dtypes",
    "set",
    "domain",
    "shapes",
    "order",
    "in_place",
    "call",
    "reference",
    "inputs",
)
OF_THE_RUN = ("baseline", "profile", "seed", "strict", "timeout", "jobs", "device")


@dataclass(frozen=True)
class Entry:
    target: str  # as the command line takes it
    name: str  # in reports and baselines
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Config:
    path: Path
    settings: Mapping[str, Any]  # of the run, and the defaults of each target
    entries: list[Entry]


def find(folder: Path) -> Config | None:
    """The nearest table, from this folder upward. A subproject's own file need not have one."""
    paths = filter(os.path.isfile, (parent / FILE for parent in (folder, *folder.parents)))
    return next(filter(None, (read(Path(os.path.relpath(path))) for path in paths)), None)


def read(path: Path) -> Config | None:
    """Paths in the file start from its folder. Those returned start from the working folder."""
    if (table := table_of(path)) is None:
        return None
    with _inside(f"{path}, [tool.weightcheck]"):
        settings = _settings(table, ("targets", *OF_A_TARGET, *OF_THE_RUN), path.parent)
        if not isinstance(targets := settings.pop("targets", []), list):
            raise UsageError(
                "targets must be a list, or tables headed [[tool.weightcheck.targets]]"
            )
    if "baseline" in settings:
        settings["baseline"] = path.parent / settings["baseline"]
    entries = []
    for number, target in enumerate(targets, 1):
        with _inside(f"{path}, target {number}"):
            entries.append(_entry(target, path.parent))
    return Config(path, settings, entries)


def offered(name: str, table: object) -> Entry:
    """A target that an installed package declares."""
    with _inside(f"the installed target {name}"):
        entry = _entry(table, Path())
        if ":" not in entry.target:
            raise UsageError("it must have the form module:function")
    return Entry(entry.target, name, entry.settings)


def table_of(path: Path) -> Any:
    raw = files.read(path, "configuration")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell saves it
    try:
        document = tomllib.loads(raw.decode("utf-16" if wide else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path} is not saved as UTF-8: see line {line}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    # A mistyped heading is an error, since auditing the built-ins instead would look green.
    for heading in _near_misses(document):
        raise UsageError(f"{path}: unknown table [{heading}]. Did you mean [tool.weightcheck]?")
    tools = document.get("tool")
    return tools.get("weightcheck") if isinstance(tools, dict) else None


def _near_misses(document: dict[str, Any]) -> Iterator[str]:
    def like(name: str, right: str, cutoff: float) -> bool:
        return bool(get_close_matches(name.lower(), [right], 1, cutoff))

    for top, tools in document.items():
        if like(top, "weightcheck", 0.9):
            yield top
        for name in tools if like(top, "tool", 0.75) and isinstance(tools, dict) else ():
            if like(name, "weightcheck", 0.9) and (top, name) != ("tool", "weightcheck"):
                yield f"{top}.{name}"


def _entry(item: object, folder: Path) -> Entry:
    table = {"target": item} if isinstance(item, str) else item
    if misplaced := [key for key in OF_THE_RUN if isinstance(table, dict) and key in table]:
        raise UsageError(f"{misplaced[0]} is for the whole run: move it up to [tool.weightcheck]")
    settings = _settings(table, ("target", "name", *OF_A_TARGET), folder)
    if "target" not in settings:
        raise UsageError('it needs a key such as target = "file.py:function"')
    target = settings.pop("target")
    name = settings.pop("name", target)
    for key, text in (("target", target), ("name", name)):
        if not (isinstance(text, str) and text and text.isprintable()):
            raise UsageError(f"{key} must be a line of text, not {text!r}")
    if name != target and ":" not in target:
        raise UsageError("a built-in target keeps its name")
    return Entry(_from_here(target, folder), name, settings)


def _from_here(source: str, folder: Path) -> str:
    place, _, name = source.rpartition(":")
    if place and not place.endswith(".py") and (root := os.path.abspath(folder)) not in sys.path:
        sys.path.append(root)  # workers inherit it, and so find the project's modules too
    return f"{folder / place}:{name}" if place.endswith(".py") and folder != Path() else source


def _settings(table: object, keys: Collection[str], folder: Path) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(f"it must be a table, not {table!r}")
    from weightcheck.planning.options import Options  # slow to import, and most files have no table

    settings = {one_of("key", k.replace("-", "_"), keys): value for k, value in table.items()}
    if len(settings) < len(table):
        raise UsageError("in_place and in-place are the same key")
    for key in ("op", "reference", "inputs"):
        if isinstance(source := settings.get(key), str):
            settings[key] = _from_here(source, folder)
    Options.of({key: settings[key] for key in (*OF_A_TARGET, *OF_THE_RUN) if key in settings})
    return settings


@contextmanager
def _inside(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None
