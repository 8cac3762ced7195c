"""Copies definitions out of our own modules, so that a script runs the code that a worker ran."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@dataclass(frozen=True)
class Statement:
    text: str
    defines: frozenset[str]
    uses: frozenset[str]
    is_import: bool


def quote(modules: Sequence[str], program: str) -> tuple[list[str], list[str]]:
    """The imports and the definitions from these modules that the program needs."""
    needed = _needed(modules, program)
    imports = {statement.text for statement in needed if statement.is_import}
    return (
        sorted(imports, key=lambda line: (line.startswith("from"), line)),
        [statement.text for statement in needed if not statement.is_import],
    )


def _needed(modules: Sequence[str], program: str) -> list[Statement]:
    statements = dict.fromkeys(statement for module in modules for statement in _statements(module))
    wanted = _names(ast.parse(program))
    while more := {n for s in statements if s.defines & wanted for n in s.uses} - wanted:
        wanted |= more
    return [statement for statement in statements if statement.defines & wanted]


@cache
def _statements(module: str) -> list[Statement]:
    """Read, not imported: the parent process never loads a framework."""
    spec = find_spec(module)
    assert spec and spec.origin
    source = Path(spec.origin).read_text("utf-8")
    lines, statements = source.splitlines(), []
    for node in ast.parse(source).body:
        first = node.lineno
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("weightcheck."):
            names = ", ".join(alias.name for alias in node.names)
            statements += _needed([str(node.module)], names)
            continue
        if isinstance(node, ast.Import | ast.ImportFrom):
            defines = {alias.asname or alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            defines, first = {node.name}, min([first, *(d.lineno for d in node.decorator_list)])
        elif isinstance(node, ast.Assign):
            defines = set(_names(node.targets[0]))
        elif isinstance(node, ast.AnnAssign):
            defines = set(_names(node.target))
        else:
            continue
        text = "\n".join(lines[first - 1 : node.end_lineno])
        is_import = isinstance(node, ast.Import | ast.ImportFrom)
        statements.append(Statement(text, frozenset(defines), _names(node), is_import))
    return statements


def _names(tree: ast.AST) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
