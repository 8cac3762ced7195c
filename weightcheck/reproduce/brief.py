"""The body of a short script: the input, the call, and both values."""

import ast
import re
from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import cast

import numpy as np

from weightcheck.impls.interface import FILLER, Call, Operand, draws_per_part
from weightcheck.impls.layouts import lay_out
from weightcheck.planning.tasks import Task
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.numbers import significant
from weightcheck.properties.outcomes import Mismatch, Violation
from weightcheck.reproduce.arrays import Writer
from weightcheck.reproduce.calls import Callee, Replacing, Unwrapping, parsed
from weightcheck.reproduce.literals import literal

OF_A_RESULT = re.compile(r"within\(wide\(results\[(\d+)\]\), low, high\)")
OF_A_SHAPE = re.compile(r"assert tuple\(results\[(\d+)\]\.shape\) == (.*)")
OF_DRAWS = re.compile(r"within\(np\.array\(\[(.*)\]\), low, high\)")
EMPTY_CACHE = 'os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()'
FAR = 1024  # the factor between an option and the one that an earlier call gets
PRINT = 'print("got", got, "where", right, "is right")'


class Unusual(Exception):
    """The finding needs more than a call and a look at its result."""


@dataclass(frozen=True)
class Brief:
    task: Task
    callee: Callee
    writer: Writer

    def lines(self, violation: Violation) -> list[str]:
        call = violation.call
        if call.scenario or call.plain or call.twin or call.configuration:
            raise Unusual
        if violation.kind in ("hung", "exited", "overran", "malformed"):
            raise Unusual
        return self._drawing(violation) if call.sampling else self._on_arrays(violation)

    def after_other_options(self, violation: Violation) -> list[str]:
        """Compiled code may keep the options that it first saw, so the script shows it others."""
        call, operation, lines = violation.call, self.task.operation, self.lines(violation)
        if not isinstance(operation, TensorOperation) or lines[-2:-1] != [PRINT]:
            return lines
        earlier = []
        for name, value in call.parameters:
            if isinstance(value, float) and 0 < value < inf and name in operation.options:
                rule = operation.options[name].rule
                far = value / FAR if rule and not rule.holds(value * FAR) else value * FAR
                options = tuple((dict(call.parameters) | {name: far}).items())
                other = replace(violation, call=replace(call, parameters=options))
                earlier += [*self.lines(other)[:-3], ""]  # up to the look at its result
        return [EMPTY_CACHE, *earlier, *lines] if earlier else lines

    def _on_arrays(self, violation: Violation) -> list[str]:
        call, dialect, in_place = violation.call, self.writer.dialect, self.task.target.in_place
        if call.mode not in dialect.modes or "at_full_size" in call.expression:
            raise Unusual
        unwrapped = Unwrapping(self.callee, dialect, call)
        expression, first = unwrapped.expression(), call.inputs[0].name
        inputs = [x.name for x in call.inputs if x.name not in unwrapped.frozen]
        cotangents = [x.name for x in call.cotangents]
        leaves = inputs * bool(cotangents) + cotangents * (call.mode == "second")
        lines = []
        for x in call.operands:
            if x.name.removeprefix("d") not in unwrapped.frozen or x in call.inputs:
                array = self.writer.operand(x)
                lines.append(
                    f"{x.name} = {dialect.leaf.format(array) if x.name in leaves else array}"
                )
        if unwrapped.parts:
            parts = _as_list(first, unwrapped.parts)
            expression = re.sub(r"\bparts\b", lambda _: parts, expression)
        if cotangents and unwrapped.results:
            expression = (
                f"list({expression})"
                if "[:" in call.expression
                else f"list({expression}[:{len(cotangents)}])"
            )
        if cotangents and in_place:  # autograd forbids writing to a leaf
            on_y = Replacing({first: parsed("y")}).visit(parsed(expression))
            expression = f"{dialect.copy.format(first)}\n{ast.unparse(on_y)}"
        action = (
            dialect.modes[call.mode]
            .format(
                call=expression,
                inputs=", ".join(inputs),
                cotangents=", ".join(cotangents),
                cotangent=f"[{', '.join(cotangents)}]"
                if len(cotangents) > 1
                else "".join(cotangents),
                tangents=", ".join(f"d{name}" for name in inputs),
            )
            .splitlines()
        )

        def result(position: int, index: tuple[int, ...] = ()) -> str:
            return self._result(call, unwrapped, position, index)

        if (found := OF_A_RESULT.fullmatch(violation.assertion)) and violation.mismatch:
            got = f"{result(int(found[1]), violation.mismatch.index)}.item()"
            return [*lines, *_checked(action, held_to(got, violation.mismatch), violation)]
        if found := OF_A_SHAPE.fullmatch(violation.assertion):
            both = f"got, right = tuple({result(int(found[1]))}.shape), {found[2]}"
            return [*lines, *_checked(action, [both, PRINT, "assert got == right, got"], violation)]
        return [*lines, *_concluded(action, violation)]

    def _result(
        self, call: Call, unwrapped: Unwrapping, position: int, index: tuple[int, ...]
    ) -> str:
        """An element of what a reply has at this position."""
        in_place, array = self.task.target.in_place, "y"
        if call.cotangents or call.tangents:
            names = [x.name for x in call.inputs] * (call.mode != "forward")
            names += ["cotangent"] * (call.mode in ("forward", "second") and not call.several)
            if not 0 < position <= len(names) or names[position - 1] in unwrapped.frozen:
                raise Unusual
            learned = [name for name in names if name not in unwrapped.frozen]
            array = f"derivatives[{learned.index(names[position - 1])}]"
        elif in_place and not position:
            array = call.inputs[0].name
        elif unwrapped.parts and index:
            starts = [span.start if isinstance(span, slice) else span for span in unwrapped.parts]
            part = int(np.searchsorted(starts, index[0], "right")) - 1
            is_a_run = isinstance(unwrapped.parts[part], slice)
            array, index = f"y[{part}]", (*[index[0] - starts[part]] * is_a_run, *index[1:])
        elif unwrapped.results:
            array += unwrapped.results[position - in_place]
        elif call.several:
            array += f"[{position - in_place}]"
        return array + f"[{', '.join(map(str, index))}]" * bool(index)

    def _drawing(self, violation: Violation) -> list[str]:
        call, dialect, framework = violation.call, self.writer.dialect, self.task.setting.framework
        (blank,), sampling = call.inputs, call.sampling
        assert sampling
        is_view = blank.layout != "contiguous"
        if sampling.layer or sampling.recording or sampling.draws > draws_per_part(blank.values):
            raise Unusual
        shape, dtype = blank.values.shape, dialect.dtype_of(blank.values.dtype.name)
        filled = Operand("tensor", np.full_like(blank.values, FILLER), blank.layout)
        tensor = self.writer.operand(filled)
        given = {"numpy": f"rng, {shape}, np.dtype({dtype})", "mlx": tensor}
        given["jax"] = f"jax.random.key({sampling.seed} + i), {shape}, jnp.dtype({dtype})"
        keywords = "".join(f", {name}={literal(value)}" for name, value in call.parameters)
        arguments = parsed(f"f({given.get(framework.name, 'tensor')}{keywords})")
        initialize = ast.unparse(self.callee.applied(cast(ast.Call, arguments)))
        steps = [f"draws.append({dialect.draw.format(initialize=initialize)})"]
        if framework.fills:
            steps = [f"tensor = {tensor}", initialize, *steps]
        if is_view:  # what counts is what reaches the memory
            storage = lay_out(filled.values, filled.layout)
            memory, view = self.writer.array(storage.memory), self.writer.view("memory", storage)
            steps = [
                f"memory = {memory}",
                f"tensor = {view}",
                initialize,
                f"tensor = {view}",
                steps[-1],
            ]
        action = [
            *[dialect.seeding.format(seed=sampling.seed)] * bool(dialect.seeding),
            "draws = []",
            f"for i in range({sampling.draws}):",
            *(f"    {step}" for step in steps),
            "x = np.array(draws, float)",
        ]
        if (found := OF_DRAWS.fullmatch(violation.assertion)) and violation.mismatch:
            low, high = (literal(violation.constants[end].item()) for end in ("low", "high"))
            right = literal(significant(float(violation.mismatch.expected.value), 6))
            both = f"got, right = {found[1]}, {right}"
            check = f'assert {low} <= got <= {high}, "more than chance allows"'
            return _checked(action, [both, PRINT, check], violation)
        assertion = violation.assertion.replace("filler", repr(FILLER))
        if assertion.startswith("assert ") and "\n" not in assertion:
            used = {
                node.id for node in ast.walk(ast.parse(assertion)) if isinstance(node, ast.Name)
            }
            if used <= {"x", "np", "len", "abs", "max", "min", "range"}:
                return _checked(action, ["print(x)", with_message(assertion, violation)], violation)
        return _concluded(action, violation, "x")


def _as_list(name: str, spans: list[int | slice]) -> str:
    if all(isinstance(span, int) for span in spans):
        return f"list({name})"
    words = (f"{span.start}:{span.stop}" if isinstance(span, slice) else span for span in spans)
    return f"[{', '.join(f'{name}[{span}]' for span in words)}]"


def held_to(got: str, mismatch: Mismatch) -> list[str]:
    """In few digits, such that all right code passes and this does not."""
    expected, index = mismatch.expected, mismatch.index
    value, budget = expected.value[index], expected.budget[index]
    error = abs(mismatch.observed[index] - value)
    for digits in range(2, 18):
        shown = (significant(float(value), k) for k in range(1, 18))
        right = next((x for x in shown if abs(x - value) <= budget / 10**digits), float(value))
        allowed = significant(
            float(budget + abs(right - value)) * (1 + 10 ** (1 - digits) / 2), digits
        )
        if (error if isfinite(error) else inf) - abs(right - value) > allowed * (1 + 1e-9):
            check = f'assert abs(got - right) <= {allowed!r}, "more than rounding allows"'
            return [f"got, right = {got}, {right!r}", PRINT, check]
    raise Unusual


def _concluded(action: list[str], violation: Violation, result: str = "y") -> list[str]:
    """Where the fault is that the call does not return, or that it does."""
    if violation.kind == "accepted":
        check = f"raise AssertionError(f'the call was accepted, and gave {{{result}}}')"
    elif violation.assertion:
        raise Unusual
    else:
        check = 'print("the call has returned")'
    return _checked(action, [check], violation)


def _checked(action: list[str], checks: list[str], violation: Violation) -> list[str]:
    """Where an exception would be right, it passes."""
    if not violation.may_raise:
        return [*action, *checks]
    return [
        "try:",
        *(f"    {line}" for line in action),
        "except Exception as error:",
        '    print("it is refused, which is right:", error)',
        "else:",
        *(f"    {line}" for line in checks),
    ]


def with_message(assertion: str, violation: Violation) -> str:
    """So that no script ends in a bare AssertionError."""
    last = ast.parse(assertion).body[-1:]
    is_bare = any(isinstance(statement, ast.Assert) and not statement.msg for statement in last)
    return assertion + f", {violation.message!r}" * is_bare
