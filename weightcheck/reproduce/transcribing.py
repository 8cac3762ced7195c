"""Runs a binding of ours on symbols, so that a script holds only what it asks of the library.

Python itself settles all that depends on the case's options and shapes. A loop or a branch that
depends on what the library answers is copied as we wrote it. If that cannot be done either,
an exception says so, and the script quotes the binding whole.
"""

import ast
import builtins
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np

from weightcheck.reproduce.quoting import Statement, needed_by
from weightcheck.reproduce.symbols import Symbol, Transcript, Unusual
from weightcheck.reproduce.syntax import names_of, parsed

# These run while we transcribe. Every other module is a symbol.
AT_ONCE = {"collections", "contextlib", "functools", "inspect", "math", "operator", "re", "typing"}


class Stage:
    """Our definitions that some code needs, with the hooks that `_Hooked` has put into them."""

    def __init__(self, transcript: Transcript, modules: Sequence[str], code: str) -> None:
        self.transcript = transcript
        stand_ins = {"isinstance": _is_instance, "getattr": _attribute, "hasattr": _has_attribute}
        self.names: dict[str, Any] = {"__builtins__": vars(builtins) | stand_ins, "_stage": self}
        for statement in needed_by(modules, code):
            self._define(statement)
        if "on_layer" in self.names:  # it builds its layer before the draws are seeded
            self.names["on_layer"] = transcript.in_the_preamble()(self.names["on_layer"])

    def value(self, expression: str, known: Mapping[str, Any]) -> Any:
        """Any other name in it is one that the script has."""
        tree = parsed(expression)
        others = {*names_of(tree)} - self.names.keys() - vars(builtins).keys()
        scope = self.names | {name: self._named(name) for name in others} | dict(known)
        return eval(ast.unparse(_WithoutLambdas().visit(tree)), scope)

    def _define(self, statement: Statement) -> None:
        node, transcript = statement.node, self.transcript
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None) or node.names[0].name
            if module.partition(".")[0] in AT_ONCE:
                exec(statement.text, self.names)
            else:
                self.names |= {name: self._named(name) for name in statement.defines}
            stand_ins = {"cache": self._once, "import_module": self._imported}
            self.names |= {name: stand_ins[name] for name in statement.defines & stand_ins.keys()}
            return
        length = len(transcript.lines)
        try:
            exec(ast.unparse(_Hooked().visit(deepcopy(node))), self.names)
            if len(transcript.lines) > length:
                raise Unusual
        except Unusual:  # it needs the library, as a subclass of a layer does, and so is quoted
            del transcript.lines[length:]
            self.names |= {name: self._named(name) for name in statement.defines}

    def _named(self, name: str) -> Symbol:
        known = {"dtype": np.dtype} if name == "jnp" else {}
        return Symbol(self.transcript, name, "", **known)

    def _once(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @cache
        def run(*arguments: Any) -> Any:
            with self.transcript.in_the_preamble():
                return self.transcript.name(function(*arguments), function.__name__)

        return run

    def _imported(self, module: str) -> Symbol:
        if f"import {module}" not in self.transcript.preamble:
            self.transcript.preamble.append(f"import {module}")
        return self._named(module)

    def assigning(self, value: Any, target: Any) -> Any:
        """`target` is a name, or a tuple of them. Only it tells how many parts a symbol has."""
        if isinstance(target, str):
            return self.transcript.name(self.transcript.as_it_is_now(value), target)
        if isinstance(value, Symbol):
            if any(name[0] == "*" and name != "*_" for name in target if name):
                raise Unusual
            parts = [None if name == "*_" else self.transcript.variable() for name in target]
            left = "".join(f"{'*_' if x is None else x._source}, " for x in parts)
            self.transcript.write(f"{left} = {value._source}")
            value = [part for part in parts if part is not None]
        if isinstance(value, tuple | list):
            count = next((k for k, name in enumerate(target) if name[:1] == "*"), len(target))
            return [*map(self.assigning, value, target[:count]), *value[count:]]
        return value

    def either(self, run: Callable[[], Any], code: str) -> Any:
        """An expression's value, or else a symbol for it."""
        length = len(self.transcript.lines)
        try:
            return run()
        except Unusual:
            del self.transcript.lines[length:]
            return self.unrun(inspect.getclosurevars(run).nonlocals, code)

    def unrun(self, variables: Mapping[str, Any], code: str) -> Symbol:
        call = parsed(code)
        acts = isinstance(call, ast.Call) and ast.unparse(call.func) not in vars(builtins)
        return self.transcript.assigned(self.transcript.as_written(code, variables), acts=acts)

    def copied(self, subject: Any, code: str, variables: Mapping[str, Any]) -> bool:
        """Whether a loop over this subject, or a branch on it, had to be left to the script."""
        if isinstance(subject, Symbol):
            self.transcript.write(self.transcript.as_written(code, variables))
        return isinstance(subject, Symbol)

    @staticmethod
    def with_code(function: Any, code: str) -> Any:
        function.code = code
        return function


def _is_instance(value: Any, kind: Any) -> bool:
    if not isinstance(value, Symbol):
        return not isinstance(kind, Symbol) and isinstance(value, kind)
    if not value._kind:
        raise Unusual
    return isinstance(kind, Symbol) and bool(value._kind == kind._source)


def _attribute(value: Any, name: str, *default: Any) -> Any:
    if default and isinstance(value, Symbol) and name not in vars(value):
        raise Unusual
    return getattr(value, name, *default)


def _has_attribute(value: Any, name: str) -> bool:
    return _attribute(value, name, _has_attribute) is not _has_attribute


class _Hooked(ast.NodeTransformer):
    """Lets the stage see those parts of the language that a symbol alone cannot."""

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = _hook("assigning", self.visit(node.value), _pattern(node.targets[0]))
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        code = ast.unparse(node)
        return _hook("with_code", self.generic_visit(node), code)

    def visit_Call(self, node: ast.expr) -> ast.AST:
        needs_its_scope = re.search(r"\bsuper\(|:=", ast.unparse(node))
        return self.generic_visit(node) if needs_its_scope else self._either(node)

    visit_Dict = visit_IfExp = visit_UnaryOp = visit_Call

    def visit_ListComp(self, node: Any) -> ast.AST:
        subject, node.generators[0].iter = self.visit(node.generators[0].iter), parsed("_subject")
        return parsed(
            f"(lambda _subject: {ast.unparse(self._either(node))})({ast.unparse(subject)})"
        )

    visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_If(self, node: ast.If) -> Any:
        if not node.orelse and ast.unparse(node.body[0]).startswith("raise NotImplementedError"):
            return ast.Pass()  # the case of a finding has passed this guard
        return self._copied(node, "test")

    def visit_For(self, node: ast.For) -> Any:
        return self._copied(node, "iter")

    def _either(self, node: ast.expr) -> ast.expr:
        code = ast.unparse(node)
        return _hook("either", parsed(f"lambda: {ast.unparse(self.generic_visit(node))}"), code)

    def _copied(self, node: ast.If | ast.For, field: str) -> Any:
        """Only one that sets no variable and returns nothing can be copied."""
        inside = ast.Module([*node.body, *node.orelse], [])
        leaves = any(isinstance(x, ast.Return | ast.Raise | ast.Yield) for x in ast.walk(inside))
        if leaves or names_of(inside, ast.Store):
            return self.generic_visit(node)
        subject = ast.unparse(self.visit(getattr(node, field)))
        setattr(node, field, parsed("_subject"))
        test = f"not _stage.copied(_subject := {subject}, {ast.unparse(node)!r}, locals())"
        return ast.If(parsed(test), [self.generic_visit(node)], [])  # type: ignore[list-item]


class _WithoutLambdas(_Hooked):
    """That of --call is a user's code, which runs only in a worker."""

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        node.body = _hook("unrun", parsed("locals()"), ast.unparse(node.body))
        return node


def _hook(name: str, node: Any, constant: Any) -> ast.expr:
    return ast.Call(parsed(f"_stage.{name}"), [node, parsed(repr(constant))], [])


def _pattern(target: ast.expr) -> Any:
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(_pattern, target.elts))
    return ast.unparse(target) if isinstance(target, ast.Name | ast.Starred) else ""
