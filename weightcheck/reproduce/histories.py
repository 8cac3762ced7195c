"""The body of a short script for a wrapped layer: its steps in turn, and both values."""

import ast
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from math import prod
from typing import Any, cast

import numpy as np

from weightcheck.impls.scenarios.lifecycle import COTANGENT
from weightcheck.oracles.formats import Array
from weightcheck.properties.outcomes import Violation
from weightcheck.reproduce.quoting import definition_of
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
    host, _, scenario = str(violation.call.scenario).partition(":")
    playing = ast.unparse(cast(ast.AST, definition_of(host, scenario)))
    (defaults,) = re.findall(r"plugged_in\(function, (\w+)\)", playing)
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


class Attributes:
    """The parameters of a torch or Paddle layer as a person reaches them: by their names."""

    def __init__(self, layer: Any) -> None:
        self.layer, self.items = layer, layer.named_parameters

    def __getitem__(self, key: str) -> Any:
        found = self.layer
        for part in key.split("."):
            found = found[int(part)] if part.isdigit() else getattr(found, part)
        return found


class History:
    def __init__(
        self, pen: Pen, violation: Violation, plug_in: Callable[[Transcript], Any]
    ) -> None:
        self.pen, self.violation, self.facts = pen, violation, violation.facts
        self.transcript = Transcript(pen.writer.dialect)
        self.wrapper, self.given = plug_in(self.transcript), dict(violation.call.parameters)
        self.parameters = self.wrapper.parameters
        if pen.writer.dialect.linear and not isinstance(self.parameters, Symbol):
            self.wrapper.parameters = Attributes
        self.shape, self.axis = violation.call.inputs[0].values.shape, self.facts["output_axis"]
        self.rest = np.delete(self.shape, self.axis).tolist()
        self.layer: Any = None
        self.original: Any = None  # which `copy` has left behind
        self.seen: Any = None  # what the last step gave
        self.played, self.is_spectral = 0, "spectral" in str(violation.call.scenario)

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

    def _state(self, number: int) -> Any:
        return self.facts["steps"][number].get("state")

    def _key(self, number: int, role: str) -> str:
        if not (state := self._state(number)) or role not in state["keys"]:
            raise Unusual
        return str(state["keys"][role])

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

    def _play(self, last: int) -> None:
        """The steps up to this one."""
        steps = [["build"], *self.given["steps"]]
        for number in range(self.played, last + 1):
            (action, *arguments), state = steps[number], self._state(max(number - 1, 0))
            if not state or not state["arrays"]:
                raise Unusual
            self._step(number, state, action, arguments)
            is_drawn = action == "wrap" and self.is_spectral
            if action == "edit" or ((action.startswith("train") or is_drawn) and number < last):
                self._assign(number, state, is_drawn)
        self.played = max(self.played, last + 1)

    def _step(self, number: int, state: Any, action: str, arguments: list[Any]) -> None:
        wrapper, layer, dtype = self.wrapper, self.layer, next(iter(state["arrays"].values())).dtype
        if action == "build":
            self._build(state["arrays"])
        elif action == "wrap" and self.is_spectral and arguments[1] is None:
            self._change(action, arguments[0], self.axis % len(self.shape))
        elif action in ("wrap", "remove") or (action == "cast" and "float64" not in arguments):
            self._change(action, *arguments)
        elif action == "copy":
            self.original, self.layer = layer, self._named(wrapper.copy(layer), "twin", like=layer)
        elif action in ("forward", "infer"):
            self.layer = self._run(number, action, layer, dtype)
        elif action == "run_original":
            self.original = self._run(number, "forward", self.original, dtype)
        elif action == "read":
            self.seen = self._named(wrapper.weight(layer, *arguments), "value")
        elif action in ("train", "train_twice"):
            x = self._probe(dtype)
            cotangent = np.resize(COTANGENT, (len(x), self.shape[self.axis])).astype(dtype)
            passes = [2] * (action == "train_twice")
            self.seen = wrapper.gradients(layer, x, self._put(cotangent, "cotangent"), *passes)
            self.transcript.name(self.seen, "gradients")
        elif action == "freeze":
            for role in sorted({*self._state(number)["frozen"]} - {*state["frozen"]}):
                self._change("freeze", self._key(number, role))
        elif action != "edit":
            raise Unusual

    def _build(self, arrays: dict[str, Array]) -> None:
        linear, build = self.pen.writer.dialect.linear, self.wrapper.build
        is_ours = not isinstance(build, Symbol)  # no binding for torch or Paddle has its own
        if linear and is_ours and list(arrays) == ["weight"] and len(self.shape) == 2:
            self.layer = self._named(self.transcript.variable(kind="Linear"), "layer")
            self.transcript.write(
                linear.format(
                    layer=self.transcript.source(self.layer),
                    weight=self.pen.writer.array(arrays["weight"]),
                    dtype=self.transcript.source(arrays["weight"].dtype),
                    inputs=self.rest[0],
                    outputs=self.shape[self.axis],
                )
            )
            return
        layer = build({name: self._put(x, name) for name, x in arrays.items()})
        self.layer = self._named(layer, "layer", like=Symbol(self.transcript, "", "built"))

    def _change(self, method: str, *arguments: Any) -> None:
        """A method returns the layer, or None if it has worked in place."""
        new = (function := getattr(self.wrapper, method))(self.layer, *arguments)
        if isinstance(function, Symbol):
            new = self.transcript.assigned(
                " or ".join(map(self.transcript.source, (new, self.layer))), acts=True
            )
        if new is not None:
            like = None if method in ("wrap", "remove") else self.layer
            self.layer = self._named(new, "layer" if self.original is None else "twin", like)

    def _run(self, number: int, action: str, layer: Any, dtype: Any) -> Any:
        """The layer after a pass."""
        wrapper = self.wrapper
        if isinstance(wrapper, Symbol) and action == "infer":
            method = self.transcript.computed("getattr({}, 'infer', {})", wrapper, wrapper.forward)
        else:
            method = getattr(wrapper, action, wrapper.forward)
        y = method(layer, self._probe(dtype))
        if self.facts["steps"][number].get("gave_its_layer"):
            y, layer = y[0], y[1]
        self.seen = self._named(y, "y")
        return layer

    def _assign(self, number: int, before: Any, is_drawn: bool) -> None:
        """What the step has changed. Our vectors take the place of those drawn at random."""
        state = self._state(number)
        for role, new in state["arrays"].items():
            is_a_vector = role.endswith(("_u", "_v"))
            if is_a_vector if is_drawn else not np.array_equal(new, before["arrays"][role]):
                values = new.reshape(state["shapes"][role])
                array = self.transcript.array(self.pen.writer.array(values), values)
                self._change("assign", self._key(number, role), array)

    def _probe(self, dtype: Any) -> Any:
        one_hot = np.eye(prod(self.rest) + 1, prod(self.rest)).astype(dtype)
        return self._put(one_hot.reshape(-1, *self.rest), "x")

    def _put(self, values: Array, name: str) -> Any:
        array = self._named(self.transcript.assigned(self.pen.writer.array(values)), name)
        return self.transcript.array(self.transcript.source(array), values)

    def _named(self, value: Any, name: str, like: Any = None) -> Any:
        """With a variable of its own. If it is `like` an earlier layer, it has the same class."""
        transcript = self.transcript
        if isinstance(value, dict):  # a wrapper may change it
            value = transcript.computed("{}", value)
        if isinstance(value, Symbol) and isinstance(like, tuple):
            return tuple(self._named(value[k], name, part) for k, part in enumerate(like))
        if isinstance(value, Symbol) and isinstance(like, Symbol) and not value._kind:
            value = Symbol(transcript, value._source, like._kind)
        return transcript.name(value, name, stays=True)
