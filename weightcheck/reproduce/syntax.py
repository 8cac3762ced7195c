"""Small tools for Python's syntax trees."""

import ast
from collections.abc import Mapping
from copy import deepcopy


def parsed(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


class Replacing(ast.NodeTransformer):
    def __init__(self, names: Mapping[str, ast.expr]) -> None:
        self.names = names

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return deepcopy(self.names.get(node.id, node))


def names_of(tree: ast.AST, use: type[ast.expr_context] = ast.expr_context) -> list[str]:
    return [x.id for x in ast.walk(tree) if isinstance(x, ast.Name) and isinstance(x.ctx, use)]
