"""What every short script is written with: its arrays, its call, and its last lines."""

import ast
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf, isfinite
from typing import cast

import numpy as np

from weightcheck.impls.interface import FILLER
from weightcheck.impls.layouts import Storage
from weightcheck.oracles.formats import Array
from weightcheck.properties.numbers import significant
from weightcheck.properties.outcomes import Mismatch, Violation
from weightcheck.reproduce.arrays import FEW, Writer
from weightcheck.reproduce.calls import Callee
from weightcheck.reproduce.dialects import Dialect
from weightcheck.reproduce.symbols import Transcript, Unusual
from weightcheck.reproduce.syntax import parsed
from weightcheck.reproduce.transcribing import Stage

WRAPPERS = "weightcheck.impls.wrappers"
OF_A_DTYPE = re.compile(r"assert describe\((.*)\) in (.*)")
REFUSED = 'except Exception as error:\n    print("it is refused, which is right:", error)'
PRINT = 'print("got", got, "where", right, "is right")'


@dataclass(frozen=True)
class Pen:
    callee: Callee
    writer: Writer
    taken: frozenset[str]  # the names that the script has for other things
    preamble: list[str] = field(default_factory=list)  # what its calls need to be done first

    def calling(self, arguments: str, arrays: Mapping[str, Array]) -> tuple[list[str], str]:
        call = cast(ast.Call, parsed(f"f({arguments})"))
        return self.spelled_out(ast.unparse(self.callee.applied(call)), arrays)

    def spelled_out(
        self, expression: str, arrays: Mapping[str, Array], *modules: str
    ) -> tuple[list[str], str]:
        """Statements and an expression that do the same without our code, if that can be."""
        if modules := (*modules, *self.callee.modules):
            with suppress(Exception):  # also the binding's own, which the script is then to show
                transcript = Transcript(self.writer.dialect)
                stage = Stage(transcript, [*modules, WRAPPERS], expression)
                known = {name: transcript.array(name, x) for name, x in arrays.items()}
                return self.ending_in(transcript, stage.value(expression, known))
        return [], expression

    def ending_in(self, transcript: Transcript, result: object) -> tuple[list[str], str]:
        self.preamble[:], steps, expression = transcript.ending_in(result, self.taken)
        return steps, expression


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def equal_to(got: str, right: object, complaint: str) -> list[str]:
    return [f"got, right = {got}, {right}", PRINT, f"assert got == right, {complaint!r}"]


def such_that(got: str, condition: str, complaint: str) -> list[str]:
    return [f"got = {got}", 'print("got", got)', f"assert {condition}, {complaint!r}"]


def with_a_nan(array: str, violation: Violation) -> list[str]:
    return such_that(array, "(got != got).any()", violation.message)


def dtypes_of(violation: Violation) -> tuple[str, list[str]] | None:
    """The array whose dtype is wrong, as the assertion names it, and the right ones."""
    if violation.kind == "dtype" and (found := OF_A_DTYPE.fullmatch(violation.assertion)):
        return found[1], [dtype for dtype, _ in ast.literal_eval(found[2])]
    return None


def one_of(dtype: str, right: Iterable[str], dialect: Dialect) -> list[str]:
    names = [*map(dialect.dtype_of, right)]
    if len(names) == 1:
        return equal_to(dtype, names[0], "the dtype is wrong")
    check = 'assert got in right, "the dtype is wrong"'
    return [f"got, right = {dtype}, [{', '.join(names)}]", PRINT, check]


def unchanged(array: str, action: list[str], complaint: str) -> list[str]:
    check = f"assert got == right, {complaint!r}"
    return [f"right = {snapshot(array)}", *action, f"got = {snapshot(array)}", PRINT, check]


def snapshot(array: str) -> str:
    """As text, in which NaN equals itself and the two zeros differ."""
    return f"str({array}.tolist())"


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


def concluded(action: list[str], violation: Violation, result: str = "y") -> list[str]:
    """Where the fault is that the call does not return, or that it does."""
    if violation.kind == "accepted":
        check = f"raise AssertionError(f'the call was accepted, and gave {{{result}}}')"
    elif violation.assertion:
        raise Unusual
    else:
        check = 'print("the call has returned")'
    return checked(action, [check], violation)


def checked(action: list[str], checks: list[str], violation: Violation) -> list[str]:
    """Where an exception would be right, it passes."""
    if not violation.may_raise:
        return [*action, *checks]
    return [
        "try:",
        *indented(action),
        *REFUSED.splitlines(),
        "else:",
        *indented(checks),
    ]


def with_message(assertion: str, violation: Violation) -> str:
    """So that no script ends in a bare AssertionError."""
    last = ast.parse(assertion).body[-1:]
    is_bare = any(isinstance(statement, ast.Assert) and not statement.msg for statement in last)
    return assertion + f", {violation.message!r}" * is_bare


def untouched(storage: Storage) -> list[str]:
    """The elements of `memory` that lie around a view."""
    gaps = np.flatnonzero(storage.gaps()).tolist()
    if len(gaps) > FEW:
        raise Unusual
    right = f"[{FILLER}] * {len(gaps)}"
    return equal_to(f"memory[{gaps}].tolist()", right, "the call wrote outside the view")
