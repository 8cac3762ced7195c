"""The body of a short script for a call on arrays: the input, the call, and both values."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from typing import Any, cast

import numpy as np

from weightcheck.impls.guard_bands import DIRTY_ROUNDS
from weightcheck.impls.interface import Call
from weightcheck.impls.layouts import lay_out
from weightcheck.planning.tasks import Task
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.outcomes import Violation
from weightcheck.reproduce.calls import Unwrapping
from weightcheck.reproduce.literals import literal
from weightcheck.reproduce.symbols import Unusual
from weightcheck.reproduce.syntax import Replacing, names_of, parsed
from weightcheck.reproduce.writing import (
    Pen,
    checked,
    concluded,
    dtypes_of,
    equal_to,
    held_to,
    indented,
    one_of,
    unchanged,
    untouched,
    with_a_nan,
)

RESULT = re.compile(r"results\[(\d+)\]")
OF_A_RESULT = re.compile(r"within\(wide\(results\[(\d+)\]\), low, high\)")
OF_A_SHAPE = re.compile(r"assert tuple\(results\[(\d+)\]\.shape\) == (.*)")
OF_A_NAN = re.compile(r"assert np\.isnan\(read\(results\[(\d+)\]\)\)\.any\(\)")
OF_AN_INPUT = re.compile(r"assert read\(placed\['(\w+)'\]\)\.tobytes\(\) == \1\.tobytes\(\)")
OF_THE_GAPS = re.compile(r"assert \(read\(memory\['(\w+)'\]\)\[gaps_\1\] == filler\)\.all\(\)")
EMPTY_CACHE = 'os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()'
KEEPS_ITS_GRAPH = "torch._functorch.config.donated_buffer = False"
FAR = 1024  # the factor between an option and the one that an earlier call gets


@dataclass(frozen=True)
class Brief:
    task: Task
    pen: Pen
    violation: Violation

    def lines(self, is_compiled: bool = False) -> list[str]:
        call, dialect = self.violation.call, self.pen.writer.dialect
        if call.mode not in dialect.modes or "at_full_size" in call.expression:
            raise Unusual
        if call.mode == "interleaved" and len(call.cotangents) > 1:
            raise Unusual  # a result may not depend on the one input that is trained
        if call.expression.startswith("three_steps("):
            return self._step_by_step()
        unwrapped = Unwrapping(self.pen.callee, dialect, call)
        options = self._options_in_turn() if is_compiled else {}
        action = self._action(unwrapped, unwrapped.expression(variables=options))
        inputs = [*self._inputs(unwrapped)]
        if options:
            turns = literal([*zip(*options.values(), strict=True)])
            loop = f"for {', '.join(options)}{',' * (len(options) == 1)} in {turns}:"
            inputs, action = [EMPTY_CACHE], [loop, *indented([*inputs, *action])]
        if is_compiled and call.mode in ("reverse_with_graph", "interleaved"):
            inputs.insert(0, KEEPS_ITS_GRAPH)
        return [*inputs, *self._with_a_look(unwrapped, action)]

    def _step_by_step(self) -> list[str]:
        """A loop in place of `three_steps`. A later step may spoil what an earlier one gave."""
        violation, call = self.violation, self.violation.call
        step, callee, images, kept = cast(Any, parsed(call.expression)).args
        call = replace(call, expression=ast.unparse(Replacing({"callee": callee}).visit(step.body)))
        one = replace(self, violation=replace(violation, call=call))
        unwrapped = Unwrapping(self.pen.callee, self.pen.writer.dialect, call)
        action, names = one._action(unwrapped, unwrapped.expression()), ", ".join(names_of(kept))
        new = ", ".join(one._result(call, unwrapped, 1 + k) for k in range(len(kept.elts)))
        action += [f"{names} = {new}", f"history += [{names}]"]
        action += [f"{image} = -{image}" for image in names_of(images)]
        lines = [*one._inputs(unwrapped), "history = []", "for _ in range(3):", *indented(action)]
        if not ((found := OF_A_RESULT.fullmatch(violation.assertion)) and violation.mismatch):
            return concluded(lines, violation)
        got = f"history[{found[1]}]{list(violation.mismatch.index)}.item()"
        return [*lines, *held_to(got, violation.mismatch)]

    def on_dirty_memory(self, lines: list[str]) -> list[str]:
        writer = self.pen.writer
        block = writer.dialect.full.format(
            shape="(2**k,)",
            value="np.nan",
            dtype=writer.dialect.dtype_of("float32"),
            device=writer.device,
        )
        dirt = f"[{block} for k in [*range(2, 16)] * 8]"
        loop = f"for _ in range({DIRTY_ROUNDS}):  # clean memory would hide what is never written"
        return [loop, *indented([dirt, *lines])]

    def _options_in_turn(self) -> dict[str, list[float]]:
        """Compiled code may keep an option that it first saw, so each is first a far other one."""
        operation, given, far = self.task.operation, dict(self.violation.call.parameters), {}
        if not (isinstance(operation, TensorOperation) and self.violation.mismatch):
            return {}
        for name, value in given.items():
            if isinstance(value, float) and 0 < value < inf and name in operation.options:
                rule = operation.options[name].rule
                far[name] = value / FAR if rule and not rule.holds(value * FAR) else value * FAR
        return {name: [far[k] if k == name else given[name] for k in [*far, ""]] for name in far}

    def _inputs(self, unwrapped: Unwrapping) -> Iterator[str]:
        call, writer = self.violation.call, self.pen.writer
        leaves = [*call.inputs] * bool(call.cotangents) * (call.mode != "interleaved")
        leaves += [*call.cotangents] * (call.mode == "second")
        learned = {x.name for x in leaves} - unwrapped.frozen
        watched = OF_THE_GAPS.fullmatch(self.violation.assertion)
        for x in call.operands:
            if x.name.removeprefix("d") in unwrapped.frozen and x not in call.inputs:
                continue
            array = writer.operand(x)
            if watched and watched[1] == x.name:
                storage = lay_out(x.values, x.layout)
                yield f"memory = {writer.array(storage.memory)}"
                array = writer.view("memory", storage)
            yield f"{x.name} = {writer.dialect.leaf.format(array) if x.name in learned else array}"

    def _action(self, unwrapped: Unwrapping, expression: str) -> list[str]:
        call, dialect = self.violation.call, self.pen.writer.dialect
        first, arrays = call.inputs[0].name, {x.name: x.values for x in call.inputs}
        inputs = [name for name in arrays if name not in unwrapped.frozen]
        cotangents = [x.name for x in call.cotangents]
        if unwrapped.parts:
            parts = _as_list(first, unwrapped.parts)
            expression = re.sub(r"\bparts\b", lambda _: parts, expression)
        if cotangents and unwrapped.results:
            several = f"{expression}[:{len(cotangents)}]"
            expression = f"list({expression if '[:' in call.expression else several})"
        if cotangents and self.task.target.in_place:  # autograd forbids writing to a leaf
            on_y = ast.unparse(Replacing({first: parsed("y")}).visit(parsed(expression)))
            steps, last = self.pen.spelled_out(on_y, arrays | {"y": arrays[first]})
            steps, expression = [f"y = {dialect.copy.format(first)}", *steps, last], "y"
        else:
            steps, expression = self.pen.spelled_out(expression, arrays)
        head, *rest = (
            dialect.modes[call.mode]
            .format(
                call=expression,
                count=len(inputs),
                inputs=", ".join(inputs),
                cotangents=", ".join(cotangents),
                cotangent=f"[{', '.join(cotangents)}]" if cotangents[1:] else "".join(cotangents),
                tangents=", ".join(f"d{name}" for name in inputs),
            )
            .splitlines()
        )
        if steps and head.startswith("f = lambda"):
            body = indented([*steps, f"return {expression}"])
            return [f"def f({', '.join(inputs)}):", *body, *rest]
        return [*steps, *[head] * (head != "y = y"), *rest]

    def _with_a_look(self, unwrapped: Unwrapping, action: list[str]) -> list[str]:
        violation, call = self.violation, self.violation.call
        if (found := OF_A_RESULT.fullmatch(violation.assertion)) and violation.mismatch:
            element = self._result(call, unwrapped, int(found[1]), violation.mismatch.index)
            got, gradient = f"{element}.item()", re.match(r"derivatives\[\d+\]", element)
            if (
                gradient
                and self.pen.writer.dialect.omits_zeros
                and not violation.mismatch.observed.any()
            ):
                got = f"0.0 if {gradient[0]} is None else {got}"
            look = held_to(got, violation.mismatch)
        elif found := OF_A_SHAPE.fullmatch(violation.assertion):
            shape = f"tuple({self._result(call, unwrapped, int(found[1]))}.shape)"
            look = equal_to(shape, found[2], "the shape is wrong")
        elif found := OF_THE_GAPS.fullmatch(violation.assertion):
            (x,) = (x for x in call.operands if x.name == found[1])
            look = untouched(lay_out(x.values, x.layout))
        elif (dtypes := dtypes_of(violation)) and (found := RESULT.fullmatch(dtypes[0])):
            dtype = f"{self._result(call, unwrapped, int(found[1]))}.dtype"
            look = one_of(dtype, dtypes[1], self.pen.writer.dialect)
        elif found := OF_A_NAN.fullmatch(violation.assertion):
            look = with_a_nan(self._result(call, unwrapped, int(found[1])), violation)
        elif found := OF_AN_INPUT.fullmatch(violation.assertion):
            return unchanged(found[1], action, violation.message)
        else:
            return concluded(action, violation)
        return checked(action, look, violation)

    def _result(
        self, call: Call, unwrapped: Unwrapping, position: int, index: tuple[int, ...] = ()
    ) -> str:
        """An element of what a reply has at this position."""
        in_place, array = self.task.target.in_place, "y"
        if call.cotangents and not position:
            array += "[0]" * (len(call.cotangents) > 1 or self.pen.writer.dialect.lists_results)
        elif call.tangents and not position:
            array += "[0]" * call.several
        elif call.cotangents or call.tangents:
            names = [x.name for x in call.inputs] * (call.mode != "forward")
            names += ["cotangent"] * (call.mode in ("forward", "second") and not call.several)
            if not 0 < position <= len(names) or names[position - 1] in unwrapped.frozen:
                raise Unusual
            learned = [name for name in names if name not in unwrapped.frozen]
            array = f"derivatives[{learned.index(names[position - 1])}]"
        elif in_place and not position:
            array = call.inputs[0].name
        elif unwrapped.parts and not index:
            raise Unusual  # the result is a list
        elif unwrapped.parts:
            starts = [span.start if isinstance(span, slice) else span for span in unwrapped.parts]
            part = int(np.searchsorted(starts, index[0], "right")) - 1
            is_a_run = isinstance(unwrapped.parts[part], slice)
            array, index = f"y[{part}]", (*[index[0] - starts[part]] * is_a_run, *index[1:])
        elif unwrapped.results:
            array += unwrapped.results[position - in_place]
        elif call.several:
            array += f"[{position - in_place}]"
        return array + f"[{', '.join(map(str, index))}]" * bool(index)


def _as_list(name: str, spans: list[int | slice]) -> str:
    if all(isinstance(span, int) for span in spans):
        return f"list({name})"
    words = (f"{span.start}:{span.stop}" if isinstance(span, slice) else span for span in spans)
    return f"[{', '.join(f'{name}[{span}]' for span in words)}]"
