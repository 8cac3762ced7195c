"""A call as its target's users write it: without our bindings and wrappers, where that can be."""

import ast
import builtins
import sys
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, field
from importlib.util import find_spec
from keyword import iskeyword
from pathlib import Path
from typing import Any, cast

from weightcheck.impls import classes, wrappers
from weightcheck.impls.interface import Call, Target
from weightcheck.planning.tasks import absolute
from weightcheck.processes.adapting import names_in
from weightcheck.processes.worker import Loaded
from weightcheck.reproduce.dialects import IMPORTS, Dialect
from weightcheck.reproduce.literals import literal
from weightcheck.reproduce.quoting import definition_of
from weightcheck.reproduce.syntax import Replacing, parsed

# keras numbers its layers' paths, and a plain class has to be asked how it is called.
TRANSCRIBED = ("torch", "paddle", "nnx", "linen", "equinox")
COMPILING = "{} = torch.compile({}, fullgraph=True, dynamic=True)"


@dataclass
class Callee:
    """What stands for `function` in a call's expression, and the lines that bring it in."""

    expression: ast.expr
    lines: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)  # of ours, whose code is to be transcribed

    @staticmethod
    def of(target: Target, loaded: Loaded, taken: Collection[str]) -> "Callee":
        """`taken` are the names that the script has for other things."""
        assert target.source and loaded.script_path is not None
        place, _, name = absolute(target.source).rpartition(":")
        if place.startswith("weightcheck.") and loaded.compiled:
            definition: Any = definition_of(place, name)
            line = COMPILING.format(name, ast.unparse(definition.value.args[0]))
            return Callee(parsed(name), [line])
        if place.startswith("weightcheck."):
            return Callee(parsed(name), modules=[place])
        lines = [f"sys.path[:0] = {list(loaded.script_path)!r}"] if loaded.script_path else []
        if not place.endswith(".py"):
            lines, module = [*lines, f"import {place}"], place
        elif _can_be_imported(path := Path(place)):
            module = path.stem if path.stem not in taken else "module"
            lines = [
                f"sys.path[:0] = {[*dict.fromkeys([str(path.parent), *loaded.script_path])]!r}"
            ]
            lines.append(f"import {path.stem}" + " as module" * (module != path.stem))
        else:
            lines, module = [*lines, f"module = load_module({place!r})"], "module"
        function = parsed(f"{module}.{name}")
        if not (adaptation := loaded.adaptation):
            return Callee(function, lines)
        own = names_in(adaptation.source) - {"f", *IMPORTS, *dir(builtins)}
        names = {"f": function, **{key: parsed(f"{module}.{key}") for key in own}}
        function = Replacing(names).visit(parsed(adaptation.source))
        if not (library := adaptation.library):
            return Callee(function, lines)
        notes = [dict(adaptation.notes, is_complete=True)] * (library in TRANSCRIBED)
        given = ", ".join(map(repr, [adaptation.unused, *notes]))
        function = parsed(f"on_a_layer({ast.unparse(function)}, run_layer, {given})")
        return Callee(function, lines, [*map(classes.module_for, ["state", library])] * len(notes))

    def applied(self, call: ast.Call) -> ast.expr:
        """To the arguments of this call."""
        if not isinstance(function := self.expression, ast.Lambda):
            return ast.Call(function, call.args, call.keywords)
        head = function.args
        given = dict(zip([x.arg for x in head.args][::-1], head.defaults[::-1], strict=False))
        given |= {x.arg: y for x, y in zip(head.kwonlyargs, head.kw_defaults, strict=True) if y}
        given |= dict(zip((x.arg for x in head.args), call.args, strict=False))
        given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
        body: ast.expr = Replacing(given).visit(deepcopy(function.body))
        return body


def _can_be_imported(path: Path) -> bool:
    """By its name, without hiding another module or being hidden by one."""
    neighbours = {file.stem for file in path.parent.glob("*.py")}
    if not path.stem.isidentifier() or neighbours & {
        "__init__",
        *sys.stdlib_module_names,
        *IMPORTS,
    }:
        return False
    spec = None if path.stem in sys.modules else find_spec(path.stem)
    return not iskeyword(path.stem) and not (spec and spec.origin != str(path))


class Unwrapping(ast.NodeTransformer):
    """Takes a call's expression apart. `results` says where each of its results then lies."""

    def __init__(self, callee: Callee, dialect: Dialect, call: Call) -> None:
        self.callee, self.dialect, self.call = callee, dialect, call
        self.frozen: set[str] = set()
        self.results: list[str] | None = None
        self.parts: list[Any] | None = None  # of the first array, if it is passed as a list

    def expression(self, variables: Collection[str] = ()) -> str:
        """The options stand as their values, except those that are variables of the script."""
        values = {k: parsed(literal(x)) for k, x in self.call.parameters if k not in variables}
        tree = self.visit(Replacing(values).visit(parsed(self.call.expression)))
        return ast.unparse(tree)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.callee.expression if node.id == "function" else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        is_of_the_results = ast.unparse(node.value).startswith("flattened(")
        self.generic_visit(node)
        if is_of_the_results and isinstance(node.slice, ast.Constant):
            self.results = None  # the first result comes first in what is returned too
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, given = ast.unparse(node.func), node.args
        if name == "KIT.frozen":
            self.frozen.add(ast.unparse(given[0]))
            return given[0]
        if name == "KIT.cast":
            dtype = self.dialect.dtype_of(ast.literal_eval(given[1]))
            array = ast.unparse(self.visit(given[0]))
            return parsed(self.dialect.cast.format(x=f"({array})", dtype=dtype))
        if name == "flattened":
            form, intermediates = map(ast.literal_eval, given[1:])
            self.results = [
                f"[{k}]" + f"[{j}]" * isinstance(names, tuple)
                for k, names in enumerate(form)
                for j in range(len(names) if isinstance(names, tuple) else bool(names))
            ] + [f"[-1][{key!r}]" for key in intermediates]
            return cast(ast.AST, self.visit(given[0]))
        if name.startswith("on_parts(") and self._as_list(node):
            node.args[0], name = parsed("parts"), "function"
        if name != "function":
            return self.generic_visit(node)
        keywords = [ast.keyword(x.arg, self.visit(x.value)) for x in node.keywords]
        return self.callee.applied(ast.Call(node.func, list(map(self.visit, node.args)), keywords))

    def _as_list(self, node: Any) -> bool:
        split, widened, _ = map(ast.literal_eval, node.func.args[2:])
        if self.call.mode in ("value", "eager") and not widened:
            self.parts = wrappers.spans(len(self.call.inputs[0].values), split)
        return bool(self.parts)
