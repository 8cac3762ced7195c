"""The body of a short script for a function whose answer depends on its earlier calls."""

import re

from weightcheck.planning.tasks import Task
from weightcheck.properties.outcomes import Violation
from weightcheck.reproduce.calls import Unwrapping
from weightcheck.reproduce.symbols import Unusual
from weightcheck.reproduce.writing import PRINT, Pen, indented, snapshot

TRIES = 64  # of a call whose answer varies by chance
OF_A_REPEAT = re.compile(r"assert np\.array_equal\(results\[0\], results\[([123])\], .*")


def repeating(task: Task, pen: Pen, violation: Violation) -> list[str]:
    call, writer = violation.call, pen.writer
    if not (found := OF_A_REPEAT.fullmatch(violation.assertion)):
        raise Unusual
    unwrapped = Unwrapping(pen.callee, writer.dialect, call)
    arrays, expression = {x.name: x.values for x in call.inputs}, unwrapped.expression()
    if unwrapped.results or task.target.in_place or task.setting.framework.compiles:
        raise Unusual
    (first, *others), (steps, result) = call.inputs, pen.spelled_out(expression, arrays)
    body = [*(f"{x.name} = {writer.operand(x)}" for x in others), *steps, f"return {result}"]
    given = writer.operand(first)
    other = writer.array((first.values / -2).astype(first.values.dtype))
    later = {
        "1": [],
        "2": [
            f"for _ in range({TRIES}):",
            f"    if {snapshot(f'(y := f({given}))')} != right:",
            "        break",
        ],
        "3": [f"f({given})", "f(reused)", f"reused[...] = {given}", "y = f(reused)"],
    }
    return [
        f"def f({first.name}):",
        *indented(body),
        f"y = f({given})",
        f"right = {snapshot('y')}",
        f"f(reused := {other})",
        *later[found[1]],
        f"got = {snapshot('y')}",
        PRINT,
        f"assert got == right, {violation.message!r}",
    ]
