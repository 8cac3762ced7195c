"""Turns a transcript, which has a statement for each step, into code as a person writes it."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from itertools import count, takewhile
from math import inf
from typing import Any

from weightcheck.reproduce.syntax import Replacing, names_of

WIDTH = 88  # up to which a value that has a name is written where it is used
END_OF_PREAMBLE = "pass"
ONLY_A_VIEW = re.compile(r"\w+\.reshape\([-\d(), ]*\)")


@dataclass
class Variable:
    name: str = ""  # that it would like to have
    acts: bool = False  # it holds the result of a call, which is made even if nothing reads that
    stays: bool = False  # in a statement of its own


def condensed(
    preamble: list[str], lines: list[str], variables: Mapping[str, Variable], taken: Collection[str]
) -> tuple[list[str], list[str], str]:
    """The last line is an expression, and is given back apart."""
    tree = ast.parse("\n".join([*preamble, END_OF_PREAMBLE, *lines]))
    reads = Counter(names_of(tree, ast.Load))
    _drop_unread(tree, variables, reads)
    _merge(tree, variables, reads)
    code = re.sub(r"\n+", "\n", ast.unparse(tree))
    lines = _renamed(code, variables, taken).splitlines()
    end = lines.index(END_OF_PREAMBLE)
    return lines[:end], lines[end + 1 : -1], lines[-1]


def _defined(statement: ast.stmt) -> str:
    if isinstance(statement, ast.FunctionDef):
        return statement.name
    return ast.unparse(statement.targets[0]) if isinstance(statement, ast.Assign) else ""


def _drop_unread(block: Any, variables: Mapping[str, Variable], reads: Counter[str]) -> None:
    kept: list[ast.stmt] = []
    for statement in reversed(block.body):
        if hasattr(statement, "body"):
            _drop_unread(statement, variables, reads)
        variable = variables.get(key := _defined(statement))
        if not variable or reads[key] or variable.stays:
            kept.append(statement)
        elif variable.acts and not ONLY_A_VIEW.fullmatch(ast.unparse(statement.value)):
            kept.append(ast.Expr(statement.value))
        else:
            reads.subtract(names_of(statement, ast.Load))
    block.body = kept[::-1]


def _merge(block: Any, variables: Mapping[str, Variable], reads: Counter[str]) -> None:
    """A value that only the next statement reads, before any call of its own, goes in there."""
    done: list[Any] = []
    for statement in block.body:
        if hasattr(statement, "body"):
            _merge(statement, variables, reads)
        if isinstance(statement, ast.FunctionDef) and len(statement.body) == 1:
            function = ast.Lambda(statement.args, statement.body[0].value)  # type: ignore[attr-defined]
            statement = ast.Assign([ast.Name(statement.name, ast.Store())], function, lineno=0)
        while done and isinstance(done[-1], ast.Assign):
            variable = variables.get(key := _defined(done[-1]))
            if not variable or variable.stays or reads[key] > 1 or not _reads_first(statement, key):
                break
            merged = Replacing({key: done[-1].value}).visit(deepcopy(statement))
            if variable.name and len(ast.unparse(merged).splitlines()[0]) > WIDTH:
                break
            statement, done = merged, done[:-1]
        if done and _joins(done[-1], statement):
            done[-1].body += getattr(statement, "body", [statement])
            _merge(done[-1], variables, reads)
        else:
            done.append(statement)
    block.body = done


def _joins(earlier: ast.stmt, statement: ast.stmt) -> bool:
    """Whether it can go into the `with` before it: another such, or an unpacking of its result."""
    if not isinstance(earlier, ast.With):
        return False
    if isinstance(statement, ast.With):
        return ast.unparse(statement.items[0]) == ast.unparse(earlier.items[0])
    is_assignment = isinstance(statement, ast.Assign)
    return is_assignment and ast.unparse(statement).endswith(f" = {_defined(earlier.body[-1])}")


def _reads_first(statement: ast.stmt, key: str) -> bool:
    before_a_call = takewhile(lambda node: not isinstance(node, ast.Call), _evaluated(statement))
    return any(isinstance(node, ast.Name) and node.id == key for node in before_a_call)


def _evaluated(node: ast.AST) -> Iterator[ast.AST]:
    """The parts that are computed exactly once, in that order."""
    if generators := getattr(node, "generators", None):
        parts = [generators[0].iter]
    else:
        fields = (x for name, x in ast.iter_fields(node) if name not in ("body", "orelse"))
        parts = [x for field in fields for x in (field if isinstance(field, list) else [field])]
    for part in parts:
        if isinstance(part, ast.AST):
            yield from _evaluated(part)
    yield node


def _renamed(code: str, variables: Mapping[str, Variable], taken: Collection[str]) -> str:
    """A name is used again once nothing needs the value that it had."""
    tree, first, last = ast.parse(code), dict[str, int](), dict[str, float]()
    for number, line in enumerate(code.splitlines(), 1):
        for key in re.findall(r"\b_\d+\b", line):
            first.setdefault(key, number)
            last[key] = number
    for node in ast.walk(tree):  # a function may be called at any time
        if isinstance(node, ast.Lambda | ast.FunctionDef):
            last |= {key: inf for key in names_of(node) if first.get(key, inf) < node.lineno}
    end = code.splitlines().index(END_OF_PREAMBLE)
    last |= {key: inf for key in first if first[key] <= end}
    held = dict.fromkeys({*taken, *names_of(tree)}, inf)
    names = {}
    for key in sorted(first.keys() & variables.keys(), key=lambda key: (first[key], int(key[1:]))):
        wish = variables[key].name or "result"
        if wish == "_":
            names[key] = wish
            continue
        choices = (wish + str(k) * (k > 1) for k in count(1))
        names[key] = next(name for name in choices if held.get(name, 0) <= first[key])
        held[names[key]] = max(last[key], first[key] + 1 / 2)
    for node in ast.walk(tree):
        for field in ("id", "arg", "name"):
            if (key := getattr(node, field, None)) in names:
                setattr(node, field, names[key])
    return re.sub(r"\n+", "\n", ast.unparse(tree))
