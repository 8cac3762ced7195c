"""Copies definitions out of our own modules, so that a script runs the code that a worker ran."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from symtable import symtable

from weightcheck.reproduce.syntax import names_of


@dataclass(frozen=True)
class Statement:
    text: str
    defines: frozenset[str]
    uses: frozenset[str]
    node: ast.stmt = field(compare=False)

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)


def quote(modules: Sequence[str], program: str) -> tuple[list[str], list[str]]:
    """The imports and the definitions from these modules that the program needs."""
    needed = needed_by(modules, program)
    return (
        [statement.text for statement in needed if statement.is_import],
        [statement.text for statement in needed if not statement.is_import],
    )


def tidy(imports: Iterable[str]) -> list[str]:
    """In order, and with one line for all names from a module."""
    plain, names = set(), defaultdict(set)
    for line in imports:
        if line.startswith("from "):
            module, _, name = line.partition(" import ")
            names[module].add(name)
        else:
            plain.add(line)
    return [*sorted(plain), *(f"{m} import {', '.join(sorted(names[m]))}" for m in sorted(names))]


def definition_of(module: str, name: str) -> ast.stmt | None:
    return next((x.node for x in _statements(module) if name in x.defines), None)


def found_in(source: str, pattern: str) -> tuple[str, str]:
    """The module of a definition, given as "module:name", and what the pattern finds in it."""
    module, _, name = source.partition(":")
    (found,) = re.findall(pattern, next(x.text for x in _statements(module) if name in x.defines))
    return module, found


def needed_by(modules: Sequence[str], program: str) -> list[Statement]:
    statements = dict.fromkeys(statement for module in modules for statement in _statements(module))
    wanted = _free_names(program)
    while more := {n for s in statements if s.defines & wanted for n in s.uses} - wanted:
        wanted |= more
    return [statement for statement in statements if statement.defines & wanted]


@cache
def _statements(module: str) -> list[Statement]:
    """Read, not imported: the parent process never loads a framework."""
    spec = find_spec(module)
    assert spec and spec.origin
    source = Path(spec.origin).read_text("utf-8")
    statements = []
    for node in _one_name_each(map(_Plain().visit, ast.parse(source).body)):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("weightcheck."):
            statements += needed_by([str(node.module)], node.names[0].name)
            continue
        if isinstance(node, ast.Import | ast.ImportFrom):
            defines = {alias.asname or alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            defines = {node.name}
        elif isinstance(node, ast.Assign):
            defines = set(names_of(node.targets[0]))
        elif isinstance(node, ast.AnnAssign):
            defines = set(names_of(node.target))
        else:
            continue
        text = ast.unparse(node)
        statements.append(Statement(text, frozenset(defines), _globals_read(text), node))
    return statements


def _one_name_each(nodes: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            yield from (ast.ImportFrom(node.module, [alias], node.level) for alias in node.names)
        else:
            yield node


class _Plain(ast.NodeTransformer):
    """Functions without their annotations and docstrings, which a script has no use for."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.body = node.body[bool(ast.get_docstring(node)) :] or node.body
        node.returns = None
        self.generic_visit(node)
        node.body = [_without_annotation(statement) for statement in node.body]
        return node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return node if "constexpr" in ast.unparse(node) else ast.arg(node.arg)  # Triton reads it


def _without_annotation(node: ast.stmt) -> ast.stmt:
    if isinstance(node, ast.AnnAssign) and node.value and "constexpr" not in ast.unparse(node):
        return ast.copy_location(ast.Assign([node.target], node.value), node)
    return node


def _free_names(program: str) -> frozenset[str]:
    """Without the variables that it sets itself."""
    names = symtable(program, "script", "exec").get_symbols()
    return _globals_read(program) - {x.get_name() for x in names if x.is_assigned()}


def _globals_read(code: str) -> frozenset[str]:
    """A function's own variables may be called like a definition, and do not need it."""
    scopes, names = [symtable(code, "script", "exec")], set()
    for scope in scopes:
        scopes += scope.get_children()
        read = (x for x in scope.get_symbols() if x.is_referenced())
        names |= {x.get_name() for x in read if x.is_global() or scope.get_type() != "function"}
    return frozenset(names)
