"""Copies definitions out of our own modules, so that a script runs the code that a worker ran."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path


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
    needed = _needed(modules, program)
    lines = [statement for statement in needed if statement.is_import]
    imports = {x.text for x in lines if not any(x.defines < other.defines for other in lines)}
    return (
        sorted(imports, key=lambda line: (line.startswith("from"), line)),
        [statement.text for statement in needed if not statement.is_import],
    )


def definition_of(module: str, name: str) -> ast.stmt | None:
    return next((x.node for x in _statements(module) if name in x.defines), None)


def methods_of(module: str, name: str) -> dict[str, ast.FunctionDef]:
    """Those that a class inherits too."""
    methods: dict[str, ast.FunctionDef] = {}
    if isinstance(kind := definition_of(module, name), ast.ClassDef):
        for base in reversed(kind.bases):
            methods |= methods_of(module, ast.unparse(base))
        methods |= {x.name: x for x in kind.body if isinstance(x, ast.FunctionDef)}
    return methods


def _needed(modules: Sequence[str], program: str) -> list[Statement]:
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
    for node in map(_Plain().visit, ast.parse(source).body):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("weightcheck."):
            names = ", ".join(alias.name for alias in node.names)
            statements += _needed([str(node.module)], names)
            continue
        if isinstance(node, ast.Import | ast.ImportFrom):
            defines = {alias.asname or alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            defines = {node.name}
        elif isinstance(node, ast.Assign):
            defines = set(_names(node.targets[0]))
        elif isinstance(node, ast.AnnAssign):
            defines = set(_names(node.target))
        else:
            continue
        statements.append(Statement(ast.unparse(node), frozenset(defines), _names(node), node))
    return statements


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
    tree = ast.parse(program)
    own = (
        _names(x.targets[0])
        for x in tree.body
        if isinstance(x, ast.Assign) and not isinstance(x.targets[0], ast.Subscript)
    )
    return _names(tree).difference(*own)


def _names(tree: ast.AST) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
