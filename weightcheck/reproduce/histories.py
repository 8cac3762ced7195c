"""The body of a short script for a wrapped layer: its steps in turn, and both values."""

import ast
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import numpy as np

from weightcheck.properties.outcomes import Violation
from weightcheck.reproduce.quoting import found_in
from weightcheck.reproduce.steps import Steps
from weightcheck.reproduce.symbols import Symbol, Transcript, Unusual
from weightcheck.reproduce.transcribing import Stage
from weightcheck.reproduce.writing import (
    PRINT,
    Pen,
    equal_to,
    held_to,
    one_of,
    snapshot,
    such_that,
)

STEP = r'facts\["steps"\]\[(\d+)\]'
STATE, ROLE = rf'{STEP}\["state"\]', r"'(\w+)'"
STORED = rf'{STEP}(\["\w+"\]\["arrays"\]\[{ROLE}\])'
OBJECT = rf'{STATE}\["objects"\]\[{ROLE}\]'


def living(pen: Pen, violation: Violation, methods: Collection[str] | None) -> list[str]:
    """`methods` are those of a user's wrapper, if they need none of the defaults."""
    host, defaults = found_in(str(violation.call.scenario), r"plugged_in\(function, (\w+)\)")
    target, binding = ast.unparse(pen.callee.expression), pen.callee.modules
    plugging = f"plugged_in({target}, {defaults})"

    def ours(transcript: Transcript) -> Any:
        return Stage(transcript, [host, *binding], plugging).value(plugging, {})

    def with_our_defaults(transcript: Transcript) -> Any:
        base = Stage(transcript, [host], defaults).value(defaults, {})
        if not methods:  # a plain function stands for `wrap`
            return type("Wrapper", (base,), {"wrap": Symbol(transcript, target)})()
        own = transcript.name(transcript.assigned(f"{target}()"), "wrapper", stays=True)
        return type("Wrapper", (base,), {name: getattr(own, name) for name in methods})()

    def quoted(transcript: Transcript) -> Any:
        return transcript.name(transcript.assigned(plugging), "wrapper", stays=True)

    if binding or methods is not None:
        with suppress(Exception):  # also a binding's own, which the script is then to show
            return History(pen, violation, ours if binding else with_our_defaults).lines()
    return History(pen, violation, quoted).lines()


class History(Steps):
    """Takes the steps up to the fault, and looks at what is wrong."""

    def lines(self) -> list[str]:
        looks: dict[str, Callable[..., list[str]]] = {
            rf"within\({STEP}(.*)\.astype\(float\), low, high\)": self._value,
            rf"assert {STEP}(.*)\.dtype\.name == '(\w+)'": self._dtype,
            rf"assert {STEP}(.*)\.shape == (.*)": self._shape,
            rf'assert "accepted" not in {STEP}': self._refusal,
            rf'assert "error" not in {STEP}, .*': self._error,
            rf"""assert ('.*') not in {STATE}\["extra"\]""": self._leftover,
            rf"""assert {ROLE} in {STATE}\["arrays"\]""": self._loss,
            rf"""assert {ROLE} in {STEP}\["gradients"\]""": self._no_gradient,
            rf"""assert not np.any\({STEP}\["gradients"\].get\({ROLE}, 0\)\)""": self._gradient,
            rf"""assert \({ROLE} in {STATE}\["frozen"\]\) == (\w+)""": self._flag,
            rf"assert {STORED}\.tobytes\(\) == {STORED}\.tobytes\(\)": self._bits,
            rf"assert {OBJECT} == {OBJECT}": self._identity,
        }
        for pattern, look in looks.items():
            if found := re.fullmatch(pattern, self.violation.assertion):
                return look(*(int(x) if x.isdigit() else x for x in found.groups()))
        raise Unusual

    def _value(self, number: int, path: str) -> list[str]:
        if not (mismatch := self.violation.mismatch):
            raise Unusual
        got = self._element(number, path, mismatch.index).item()
        if self._action(number) == "wrap" and "_orig" in path:  # any positive multiple is right
            peak, stored = float(abs(mismatch.expected.value).max()), self._array(number, path)
            got = self.transcript.computed("{} * {} / abs({}).max().item()", got, peak, stored)
        return self._ending(got, held_to, mismatch)

    def _dtype(self, number: int, path: str, right: str) -> list[str]:
        dtype = self._array(number, path).dtype
        return self._ending(dtype, one_of, [right], self.pen.writer.dialect)

    def _shape(self, number: int, path: str, right: str) -> list[str]:
        if self.is_spectral:  # its vectors were flattened for the record
            raise Unusual
        shape = self.transcript.computed("tuple({})", self._array(number, path).shape)
        return self._ending(shape, equal_to, right, "the shape is wrong")

    def _error(self, number: int) -> list[str]:
        self._play(number)
        if isinstance(self.parameters, Symbol):  # the user's own, which may be what raised
            self.transcript.write(self.transcript.source(self.parameters(self.layer)))
        return self._ending("the step has worked", lambda words: [f"print({words})"])

    def _leftover(self, key: str, number: int) -> list[str]:
        self._play(number)
        keys = self.transcript.computed("list({})", self.parameters(self.layer))
        return self._ending(keys, such_that, f"{key} not in got", self.violation.message)

    def _loss(self, role: str, number: int) -> list[str]:
        key = self._key(max(number - 1, 0), role)
        self._play(number)
        keys = self.transcript.computed("list({})", self.parameters(self.layer))
        return self._ending(keys, such_that, f"{key!r} in got", self.violation.message)

    def _no_gradient(self, role: str, number: int) -> list[str]:
        self._play(number)
        gradient = self.seen.get(self._key(number, role))
        return self._ending(gradient, such_that, "got is not None", f"{role} gets no gradient")

    def _gradient(self, number: int, role: str) -> list[str]:
        self._play(number)
        gradient, is_none = self.seen.get(self._key(number, role)), "got is None or not got.any()"
        return self._ending(gradient, such_that, is_none, self.violation.message)

    def _flag(self, role: str, number: int, right: str) -> list[str]:
        self._play(number)
        frozen = self.wrapper.frozen(self.layer)
        flag = self.transcript.computed("{} in {}", self._key(number, role), frozen)
        return self._ending(flag, equal_to, right, f"whether {role} is frozen has changed")

    def _bits(self, number: int, path: str, role: str, then: int, old: str, _: str) -> list[str]:
        self.transcript.write(f"right = {snapshot(self.transcript.source(self._array(then, old)))}")
        check = f'assert got == right, "{role} has changed"'
        after = self._array(number, path)
        return self._ending(after, lambda got: [f"got = {snapshot(got)}", PRINT, check])

    def _identity(self, number: int, role: str, then: int, _: str) -> list[str]:
        self.transcript.write(f"first = {self.transcript.source(self._stored(then, role))}")
        is_kept = self.transcript.computed("{} is first", self._stored(number, role))
        return self._ending(is_kept, equal_to, True, self.violation.message)

    def _refusal(self, number: int) -> list[str]:
        self._play(number - 1)
        self._attempt(*self.given["steps"][number - 1])
        self.transcript.write("else:\n    raise AssertionError('it is accepted')")
        return self._ending(..., lambda _: [])

    def _ending(self, value: Any, look: Callable[..., list[str]], *more: Any) -> list[str]:
        steps, expression = self.pen.ending_in(self.transcript, value)
        return [*steps, *look(expression, *more)]

    def _array(self, number: int, path: str) -> Any:
        """The one that the record of this step has under this path."""
        words, action = re.findall(r"\w+", path), self._action(number)
        if words[:2] == ["other", "arrays"] and action == "run_original":  # before its pass
            self._play(number - 1)
            key = self.facts["steps"][number]["other"]["keys"][words[2]]
            return self.wrapper.parameters(self.original)[key]
        self._play(number)
        match words:
            case ["output" | "offset" | "value"]:
                return self.seen
            case ["other", "arrays", role] if action in ("save", "load"):
                return self.wrapper.parameters(self.saved)[self._key(number, role)]
            case ["gradients", role]:
                return self.seen[self._key(number, role)]
            case ["state", "arrays", role]:
                return self._stored(number, role)
        raise Unusual

    def _stored(self, number: int, role: str) -> Any:
        self._play(number)
        return self.wrapper.parameters(self.layer)[self._key(number, role)]

    def _element(self, number: int, path: str, index: tuple[int, ...]) -> Any:
        array, outputs = self._array(number, path), self.shape[self.axis]
        if "output" in path:  # input k is 1 at the k-th element of each output's kernel
            row = int(np.ravel_multi_index(np.delete(index, self.axis).tolist(), self.rest))
            rows = array if len(self.shape) == 2 else array.reshape((-1, outputs))
            return rows[row, index[self.axis]]
        if "offset" in path:  # the last input is zero
            return array.reshape((-1, outputs))[-1, *index]
        if len(index) == 1 < len(self.shape):  # a vector may be stored as a row or a column
            array = array.flatten()
        return array[index if len(index) > 1 else index[0]] if index else array
