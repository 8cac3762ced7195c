"""`weightcheck list`."""

from collections.abc import Iterable, Sequence
from importlib.util import find_spec

from rich.console import Console

from weightcheck.gate import config
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.frameworks import BrokenFramework, framework_named, framework_names
from weightcheck.oracles.conventions import KEYS, NAMED
from weightcheck.planning import plugins
from weightcheck.planning.tasks import extra_for, is_installed
from weightcheck.properties.registry import OPERATIONS
from weightcheck.report.terminal import plain, table


def _framework_row(name: str) -> tuple[str, str, str]:
    try:
        modes = framework_named(name).modes
    except BrokenFramework as error:
        return name, "", str(error)
    derivatives = ", ".join(mode for mode in ("reverse", "forward", "second") if mode in modes)
    return name, derivatives, "" if find_spec(name) else "not installed"


def show_all(console: Console) -> None:
    def section(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        listing = table(*headers)
        for row in rows:
            listing.add_row(*map(plain, row))
        console.print(listing)
        console.print()

    operations = (OPERATIONS | {op.name: op for op in plugins.offered_operations()}).values()
    section(
        ("Operations", "call", "meaning"),
        ((op.name, op.signature, op.meaning) for op in operations),
    )
    owners: dict[tuple[str, str, str], list[str]] = {}
    for op in operations:
        for prop in op.properties:
            owners.setdefault((prop.severity, prop.name, prop.meaning), []).append(op.name)
    section(
        ("Properties", "severity", "of", "what must hold"),
        (
            (name, severity, ", ".join(ops) if len(ops) < 4 else f"{len(ops)} operations", meaning)
            for (severity, name, meaning), ops in sorted(owners.items(), key=lambda e: e[0][0])
        ),
    )
    section(
        ("Conventions", "operation", "keys that differ from the textbook"),
        (
            (name, op, " ".join(f"{key}={value}" for key, value in keys.items()))
            for name, by_op in NAMED.items()
            for op, keys in (by_op or {"": {}}).items()
        ),
    )
    section(
        ("Convention keys", "values, the textbook's first", "meaning"),
        (
            (name, ", ".join(map(str, key.choices)) or "a number", key.meaning)
            for name, key in KEYS.items()
        ),
    )
    section(("Frameworks", "derivatives", ""), map(_framework_row, framework_names()))
    section(
        ("Built-in targets", "operation", "convention", ""),
        (
            (
                t.name,
                t.op,
                t.convention,
                "" if is_installed(t) else f"needs weightcheck[{extra_for(t)}]",
            )
            for t in BUILT_IN.values()
        ),
    )
    if offered := [config.offered(*pair) for pair in plugins.offered_targets().items()]:
        section(
            ("Targets of other packages", "operation", "function"),
            ((entry.name, str(entry.settings.get("op", "")), entry.target) for entry in offered),
        )
