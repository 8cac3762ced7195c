"""The body of a short script for a wrapped layer: its steps in turn, and both values."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, cast

import numpy as np

from weightcheck.impls.scenarios.lifecycle import COTANGENT
from weightcheck.properties.outcomes import Violation
from weightcheck.reproduce.arrays import Writer
from weightcheck.reproduce.brief import PRINT, Unusual, held_to
from weightcheck.reproduce.calls import Callee, as_lambda, parsed
from weightcheck.reproduce.quoting import definition_of, methods_of

STEP = r'facts\["steps"\]\[(\d+)\]'
STORED = rf"""{STEP}\["state"\]\["arrays"\]\['(\w+)'\]"""
OF_A_VALUE = re.compile(rf"within\({STEP}(.*)\.astype\(float\), low, high\)")
OF_AN_ERROR = re.compile(rf'assert "error" not in {STEP}, .*')
OF_A_GRADIENT = re.compile(rf"""assert '(\w+)' in {STEP}\["gradients"\]""")
OF_A_FLAG = re.compile(rf"""assert \('(\w+)' in {STEP}\["state"\]\["frozen"\]\) == (\w+)""")
OF_A_CHANGE = re.compile(rf"assert {STORED}\.tobytes\(\) == {STORED}\.tobytes\(\)")


@dataclass(frozen=True)
class History:
    callee: Callee
    source: str  # of the wrapper
    writer: Writer
    violation: Violation

    def lines(self) -> list[str]:
        if dict(self.violation.call.parameters)["bias"]:
            raise Unusual
        return self._with_wrapper("\n".join(self._checked())).splitlines()

    def _checked(self) -> Iterator[str]:
        assertion, mismatch = self.violation.assertion, self.violation.mismatch
        if (found := OF_A_VALUE.fullmatch(assertion)) and mismatch:
            yield from self._steps(0, number := int(found[1]))
            yield from held_to(
                f"{self._element(number, found[2], mismatch.index)}.item()", mismatch
            )
        elif found := OF_AN_ERROR.fullmatch(assertion):
            yield from self._steps(0, int(found[1]))
            yield 'print("the step has worked")'
        elif found := OF_A_GRADIENT.fullmatch(assertion):
            yield from self._steps(0, number := int(found[2]))
            key = self._key(number, found[1])
            yield 'print("the gradients are", gradients)'
            yield f'assert gradients.get({key}) is not None, "{found[1]} gets no gradient"'
        elif found := OF_A_FLAG.fullmatch(assertion):
            yield from self._steps(0, number := int(found[2]))
            yield f"got, right = {self._key(number, found[1])} in wrapper.frozen(layer), {found[3]}"
            yield from (PRINT, f'assert got == right, "whether {found[1]} is frozen has changed"')
        elif found := OF_A_CHANGE.fullmatch(assertion):
            after, before, role = int(found[1]), int(found[3]), found[2]
            yield from self._steps(0, before)
            yield f"right = wrapper.parameters(layer)[{self._key(before, role)}].tolist()"
            yield from self._steps(before + 1, after)
            yield f"got = wrapper.parameters(layer)[{self._key(after, role)}].tolist()"
            yield from (PRINT, f'assert got == right, "{role} has changed"')
        else:
            raise Unusual

    @property
    def _is_linear(self) -> bool:
        """Whether the layer is known to be the framework's plainest."""
        call, (place, _, name) = self.violation.call, self.source.rpartition(":")
        if not (self.writer.dialect.linear and place.startswith("weightcheck.")):
            return False
        is_plain = call.inputs[0].values.ndim == 2 and dict(call.parameters)["name"] == "weight"
        return is_plain and "build" not in methods_of(place, name)

    def _state(self, number: int) -> Any:
        return self.violation.facts["steps"][number].get("state")

    def _key(self, number: int, role: str) -> str:
        if not (state := self._state(number)) or role not in state["keys"]:
            raise Unusual
        return repr(state["keys"][role])

    def _element(self, number: int, path: str, index: tuple[int, ...]) -> str:
        words, shape = re.findall(r"\w+", path), self.violation.call.inputs[0].values.shape
        if words == ["output"]:  # input k is 1 at the k-th element of each output's kernel
            axis = self.violation.facts["output_axis"]
            rest, inside = (np.delete(x, axis).tolist() for x in (shape, index))
            row = np.ravel_multi_index(inside, rest)
            return f"y.reshape((-1, {shape[axis]}))[{row}, {index[axis]}]"
        if words == ["value"]:
            array = "value"
        elif words[0] == "gradients":
            array = f"gradients[{self._key(number, words[1])}]"
        elif words[:2] == ["state", "arrays"]:
            array = f"wrapper.parameters(layer)[{self._key(number, words[2])}]"
        else:
            raise Unusual
        is_a_vector = len(index) == 1 < len(shape)  # it may be stored as a row or a column
        return array + ".flatten()" * is_a_vector + f"{list(index)}" * bool(index)

    def _steps(self, first: int, last: int) -> Iterator[str]:
        given = dict(self.violation.call.parameters)
        weight, axis = self.violation.call.inputs[0].values, self.violation.facts["output_axis"]
        rest, steps = np.delete(weight.shape, axis).tolist(), [["build"], *given["steps"]]
        for number, (action, *arguments) in list(enumerate(steps))[first : last + 1]:
            state = self._state(max(number - 1, 0))
            if not state or not state["arrays"]:
                raise Unusual
            dtype = next(iter(state["arrays"].values())).dtype
            x = np.eye(prod(rest) + 1, prod(rest)).astype(dtype).reshape(-1, *rest)
            probe, listed = (
                f"x = {self.writer.array(x)}",
                ", ".join(["layer", *map(repr, arguments)]),
            )
            if action == "build" and self._is_linear:
                sizes = {"inputs": rest[0], "outputs": weight.shape[axis]}
                yield self.writer.dialect.linear.format(weight=self.writer.array(weight), **sizes)
            elif action == "build":
                yield f"layer = wrapper.build({{{given['name']!r}: {self.writer.array(weight)}}})"
            elif action in ("wrap", "remove") or (action == "cast" and "float64" not in arguments):
                yield f"layer = wrapper.{action}({listed}) or layer"
            elif action == "copy":
                yield "original, layer = layer, wrapper.copy(layer)"
            elif action in ("forward", "run_original"):
                which = "layer" if action == "forward" else "original"
                is_a_pair = self.violation.facts["steps"][number].get("gave_its_layer", False)
                yield from (probe, f"y{f', {which}' * is_a_pair} = wrapper.forward({which}, x)")
            elif action == "read":
                yield f"value = wrapper.weight({listed})"
            elif action == "train":
                cotangent = np.resize(COTANGENT, (len(x), weight.shape[axis])).astype(dtype)
                yield probe
                yield f"gradients = wrapper.gradients(layer, x, {self.writer.array(cotangent)})"
            elif action == "freeze":
                for role in sorted({*self._state(number)["frozen"]} - {*state["frozen"]}):
                    yield f"layer = wrapper.freeze(layer, {self._key(number, role)}) or layer"
            elif action != "edit":
                raise Unusual
            is_drawn = action == "wrap" and "spectral" in str(self.violation.call.scenario)
            if action == "edit" or ((action == "train" or is_drawn) and number < last):
                yield from self._assigned(number, state, is_drawn)

    def _assigned(self, number: int, before: Any, is_drawn: bool) -> Iterator[str]:
        """What the step has changed. Our vectors take the place of those drawn at random."""
        state = self._state(number)
        for role, new in state["arrays"].items():
            is_a_vector = role.endswith(("_u", "_v"))
            if is_a_vector if is_drawn else not np.array_equal(new, before["arrays"][role]):
                array = self.writer.array(new.reshape(state["shapes"][role]))
                yield f"layer = wrapper.assign(layer, {self._key(number, role)}, {array}) or layer"

    def _with_wrapper(self, steps: str) -> str:
        """Of a binding, only the methods that are used. Those of one expression stand in line."""
        host, _, scenario = str(self.violation.call.scenario).partition(":")
        playing = ast.unparse(cast(ast.AST, definition_of(host, scenario)))
        (defaults,) = re.findall(r"plugged_in\(function, (\w+)\)", playing)
        place, _, name = self.source.rpartition(":")
        if not place.startswith("weightcheck."):
            return (
                f"wrapper = plugged_in({ast.unparse(self.callee.expression)}, {defaults})\n{steps}"
            )
        methods = methods_of(host, defaults) | methods_of(place, name)
        steps = ast.unparse(_InLine(methods).visit(ast.parse(steps)))
        used, text = set[str](), steps
        while more := {*re.findall(r"\b(?:wrapper|self)\.(\w+)", text)} & methods.keys() - used:
            used |= more
            text += "".join(ast.unparse(methods[method]) for method in more)
        if "super()" in text or "wrap" not in methods:
            raise Unusual
        if not used:
            return steps
        body: list[ast.stmt] = [method for key, method in methods.items() if key in used]
        kind = ast.unparse(ast.ClassDef("Wrapper", [], [], body, [])).replace("\n\n", "\n")
        return f"{kind}\n\nwrapper = Wrapper()\n{steps}"


class _InLine(ast.NodeTransformer):
    def __init__(self, methods: dict[str, ast.FunctionDef]) -> None:
        self.methods = methods

    def _method(self, node: ast.expr) -> ast.FunctionDef | None:
        """The one that is called here, if it is a single expression."""
        owner, _, name = ast.unparse(node.func if isinstance(node, ast.Call) else node).partition(
            "."
        )
        method = self.methods.get(name) if owner == "wrapper" else None
        return method if as_lambda(method) else None

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        """It is known then whether the method returns the layer."""
        if isinstance(node.value, ast.BoolOp) and (method := self._method(node.value.values[0])):
            node.value = self.visit(node.value.values[0])
            return node if isinstance(method.body[-1], ast.Return) else ast.Expr(node.value)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not (function := as_lambda(self._method(node))):
            return self.generic_visit(node)
        given = ast.Call(node.func, [parsed("wrapper"), *node.args], [])
        return cast(ast.AST, self.visit(Callee(function).applied(given)))
