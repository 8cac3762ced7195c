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
from weightcheck.reproduce.writing import PRINT, REFUSED, Pen, equal_to, held_to, one_of, snapshot

STEP = r'facts\["steps"\]\[(\d+)\]'
STORED = rf"""{STEP}(\["\w+"\]\["arrays"\]\['(\w+)'\])"""
OF_A_VALUE = re.compile(rf"within\({STEP}(.*)\.astype\(float\), low, high\)")
OF_A_DTYPE = re.compile(rf"assert {STEP}(.*)\.dtype\.name == '(\w+)'")
OF_A_SHAPE = re.compile(rf"assert {STEP}(.*)\.shape == (.*)")
OF_A_REFUSAL = re.compile(rf'assert "accepted" not in {STEP}')
OF_A_LEFTOVER = re.compile(rf"""assert ('.*') not in {STEP}\["state"\]\["extra"\]""")
OF_AN_ERROR = re.compile(rf'assert "error" not in {STEP}, .*')
OF_A_GRADIENT = re.compile(rf"""assert '(\w+)' in {STEP}\["gradients"\]""")
OF_A_FLAG = re.compile(rf"""assert \('(\w+)' in {STEP}\["state"\]\["frozen"\]\) == (\w+)""")
OF_A_CHANGE = re.compile(rf"assert {STORED}\.tobytes\(\) == {STORED}\.tobytes\(\)")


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
        assertion, mismatch = self.violation.assertion, self.violation.mismatch
        if (found := OF_A_VALUE.fullmatch(assertion)) and mismatch:
            element = self._element(int(found[1]), found[2], mismatch.index)
            return self._ending(element.item(), held_to, mismatch)
        if found := OF_A_DTYPE.fullmatch(assertion):
            dtype = self._array(int(found[1]), found[2]).dtype
            return self._ending(dtype, one_of, [found[3]], self.pen.writer.dialect)
        if (found := OF_A_SHAPE.fullmatch(assertion)) and not self.is_spectral:
            shape = self.transcript.computed(
                "tuple({})", self._array(int(found[1]), found[2]).shape
            )
            return self._ending(shape, equal_to, found[3], "the shape is wrong")
        if found := OF_A_LEFTOVER.fullmatch(assertion):
            self._play(int(found[2]))
            keys = self.transcript.computed("list({})", self.parameters(self.layer))
            check = f"assert {found[1]} not in got, {self.violation.message!r}"
            return self._ending(keys, lambda got: [f"got = {got}", 'print("it has", got)', check])
        if found := OF_A_REFUSAL.fullmatch(assertion):
            return self._refusing(int(found[1]))
        if found := OF_AN_ERROR.fullmatch(assertion):
            self._play(int(found[1]))
            return self._ending("the step has worked", lambda words: [f"print({words})"])
        if found := OF_A_GRADIENT.fullmatch(assertion):
            self._play(number := int(found[2]))
            check = f'assert got is not None, "{found[1]} gets no gradient"'
            return self._ending(
                self.seen.get(self._key(number, found[1])),
                lambda got: [f"got = {got}", 'print("its gradient is", got)', check],
            )
        if found := OF_A_FLAG.fullmatch(assertion):
            self._play(number := int(found[2]))
            key, complaint = (
                self._key(number, found[1]),
                f"whether {found[1]} is frozen has changed",
            )
            flag = self.transcript.computed("{} in {}", key, self.wrapper.frozen(self.layer))
            return self._ending(flag, equal_to, found[3], complaint)
        if found := OF_A_CHANGE.fullmatch(assertion):
            before = self.transcript.source(self._array(int(found[4]), found[5]))
            self.transcript.write(f"right = {snapshot(before)}")
            check = f'assert got == right, "{found[3]} has changed"'
            after = self._array(int(found[1]), found[2])
            return self._ending(after, lambda got: [f"got = {snapshot(got)}", PRINT, check])
        raise Unusual

    def _refusing(self, number: int) -> list[str]:
        self._play(number - 1)
        (action, *arguments), layer = self.given["steps"][number - 1], self.layer
        self.transcript.write("try:")
        self.transcript.depth += 1
        getattr(self.wrapper, action.partition("_")[0])(layer, *arguments)
        self.transcript.depth -= 1
        self.transcript.write(f"{REFUSED}\nelse:\n    raise AssertionError('it is accepted')")
        return self._ending(..., lambda _: [])

    def _ending(self, value: Any, look: Callable[..., list[str]], *more: Any) -> list[str]:
        steps, expression = self.pen.ending_in(self.transcript, value)
        return [*steps, *look(expression, *more)]

    def _array(self, number: int, path: str) -> Any:
        """The one that the record of this step has under this path."""
        words, action = re.findall(r"\w+", path), [["build"], *self.given["steps"]][number][0]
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
                return self.wrapper.parameters(self.layer)[self._key(number, role)]
        raise Unusual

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
