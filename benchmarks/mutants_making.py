"""Every change of one operator, comparison, number or call in the body of a function."""

import ast
import inspect
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from types import FunctionType

OPERATORS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
    ast.Pow: ast.Mult,
    ast.BitAnd: ast.BitOr,
    ast.And: ast.Or,
    ast.Or: ast.And,
}
COMPARISONS = {
    ast.Lt: (ast.LtE, ast.Gt),
    ast.LtE: (ast.Lt, ast.GtE),
    ast.Gt: (ast.GtE, ast.Lt),
    ast.GtE: (ast.Gt, ast.LtE),
    ast.Eq: (ast.NotEq,),
    ast.NotEq: (ast.Eq,),
}
NAMES = {"max": "min", "min": "max", "maximum": "minimum", "sum": "mean", "mean": "sum"}
DROPPED = {"abs", "sqrt", "sign", "clip", "copysign", "nextafter", "astype", "copy"}


@dataclass(frozen=True)
class Mutant:
    function: FunctionType
    change: str  # unique within the function
    tree: ast.Module

    @property
    def name(self):
        return f"{self.function.__name__}: {self.change}"

    @contextmanager
    def applied(self):
        """Swaps the function's code, so that whoever holds the function calls the mutant."""
        original, scope = self.function.__code__, {}
        code = compile(ast.fix_missing_locations(self.tree), "<mutant>", "exec")
        exec(code, self.function.__globals__, scope)
        self.function.__code__ = scope[self.function.__name__].__code__
        try:
            yield
        finally:
            self.function.__code__ = original


def mutants_of(function):
    tree, seen = ast.parse(inspect.getsource(function)), []
    for parent, node in _body(tree.body[0]):
        for variant in _variants(node):
            # The memo makes the copy hold the variant in the node's place.
            mutated = deepcopy(tree, {id(node): variant})
            shown = parent if isinstance(node, ast.Constant) else node
            before, after = map(_one_line, (shown, deepcopy(shown, {id(node): variant})))
            seen.append(change := f"{before} → {after}")
            repeat = f" ({seen.count(change)})" if seen.count(change) > 1 else ""
            yield Mutant(function, change + repeat, mutated)


def _one_line(node):
    return ast.unparse(node).partition("\n")[0]


def _body(parent):
    """(parent, node) below a node, without defaults, annotations and messages."""
    children = parent.body if isinstance(parent, ast.FunctionDef) else ast.iter_child_nodes(parent)
    for node in children:
        if not isinstance(node, ast.Raise):
            yield parent, node
            yield from _body(node)


def _variants(node):
    def changed(**fields):
        return type(node)(**dict(ast.iter_fields(node)) | fields)

    match node:
        case ast.BinOp(op=op) | ast.BoolOp(op=op) if type(op) in OPERATORS:
            yield changed(op=OPERATORS[type(op)]())
        case ast.Compare(ops=[op]):
            yield from (changed(ops=[other()]) for other in COMPARISONS.get(type(op), ()))
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
            yield ast.Constant(value + 1)
        case ast.Call(func=ast.Name(id=name), args=arguments):
            if name in NAMES:
                yield changed(func=ast.Name(NAMES[name], ast.Load()))
            if name in DROPPED:
                yield arguments[0]
        case ast.Call(func=ast.Attribute(value=owner, attr=name), args=arguments):
            if name in NAMES:
                yield changed(func=ast.Attribute(owner, NAMES[name], ast.Load()))
            if name in DROPPED:
                yield arguments[0] if ast.unparse(owner) == "np" else owner
