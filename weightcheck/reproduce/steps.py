"""The steps of a wrapped layer's life, as a script takes them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from weightcheck.impls.scenarios.lifecycle import COTANGENT, probe
from weightcheck.oracles.formats import Array
from weightcheck.properties.outcomes import Violation
from weightcheck.reproduce.symbols import Symbol, Transcript, Unusual
from weightcheck.reproduce.writing import REFUSED, Pen


class Attributes:
    """The parameters of a torch or Paddle layer as a person reaches them: by their names."""

    def __init__(self, layer: Any) -> None:
        self.layer, self.items = layer, layer.named_parameters

    def __getitem__(self, key: str) -> Any:
        found = self.layer
        for part in key.split("."):
            found = found[int(part)] if part.isdigit() else getattr(found, part)
        return found


class Steps:
    """Follows `Life` of impls/scenarios/lifecycle.py, with the values that it recorded."""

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
        self.saved: Any = None  # the layer whose checkpoint was last loaded
        self.dims: dict[str, Any] = {}  # of the parameters that are wrapped
        self.seen: Any = None  # what the last step gave
        self.played, self.is_spectral = 0, "spectral" in str(violation.call.scenario)

    def _action(self, number: int) -> str:
        return str(self.given["steps"][number - 1][0]) if number else "build"

    def _state(self, number: int) -> Any:
        return self.facts["steps"][number].get("state")

    def _key(self, number: int, role: str) -> str:
        if not (state := self._state(number)) or role not in state["keys"]:
            raise Unusual
        return str(state["keys"][role])

    def _play(self, last: int) -> None:
        """The steps up to this one."""
        steps = [["build"], *self.given["steps"]]
        for number in range(self.played, last + 1):
            (action, *arguments), state = steps[number], self._state(max(number - 1, 0))
            if not state or not state["arrays"]:
                raise Unusual
            self._step(number, state, action, arguments)
            if action == "edit" or (number < last and action in ("train", "train_twice", "wrap")):
                self._assign(self._state(number), self._set_by_us(number, action))
        self.played = max(self.played, last + 1)

    def _step(self, number: int, state: Any, action: str, arguments: list[Any]) -> None:
        wrapper, layer, dtype = self.wrapper, self.layer, next(iter(state["arrays"].values())).dtype
        if action == "build":
            self._build(state["arrays"])
        elif action == "wrap":
            name, dim = arguments
            self.dims[name] = (
                self.axis % len(self.shape) if self.is_spectral and dim is None else dim
            )
            self._change(action, name, self.dims[name])
        elif action == "remove":
            self._change(action, *arguments)
            del self.dims[arguments[0]]
        elif action == "cast" and "float64" not in arguments:
            self._change(action, *arguments)
        elif action == "copy":
            self.original, self.layer = layer, self._named(wrapper.copy(layer), "twin", like=layer)
        elif action in ("save", "load"):
            self._through_a_checkpoint(action, self.facts["steps"][number], dtype)
        elif action in ("forward", "infer"):
            self.layer = self._run(number, action, layer, dtype)
        elif action == "run_original":
            self.original = self._run(number, "forward", self.original, dtype)
        elif action in ("wrap_again", "wrap_out_of_range", "remove_absent"):
            self._attempt(action, *arguments)
            self.layer = self._run(number, "forward", layer, dtype)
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

    def _attempt(self, action: str, *arguments: Any) -> None:
        self.transcript.write("try:")
        self.transcript.depth += 1
        getattr(self.wrapper, action.partition("_")[0])(self.layer, *arguments)
        self.transcript.depth -= 1
        self.transcript.write(REFUSED)

    def _through_a_checkpoint(self, action: str, record: Any, dtype: Any) -> None:
        """Into a new layer, or from one."""
        if "other" not in record:
            raise Unusual  # the step raised, and the new layer's values are not known
        layer, initial = self.layer, self._state(0)["arrays"]
        self._build({name: -np.flip(x).astype(dtype) for name, x in initial.items()})
        for name, dim in self.dims.items():
            self._change("wrap", name, dim)
        twin = record.get("twin", record["other"])
        unsettled = ("_u", "_v") if self.is_spectral else "_g"
        self._assign(twin, [role for role in twin["arrays"] if role.endswith(unsettled)])
        self.saved, self.layer = (layer, self.layer) if action == "save" else (self.layer, layer)
        self._change("load", self._named(self.wrapper.save(self.saved), "saved"))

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

    def _set_by_us(self, number: int, action: str) -> list[str]:
        """The arrays that a step has written. Our vectors replace those drawn at random."""
        before, after = (self._state(k)["arrays"] for k in (number - 1, number))
        if action == "wrap":
            return [role for role in after if self.is_spectral and role.endswith(("_u", "_v"))]
        return [role for role in after if not np.array_equal(after[role], before[role])]

    def _assign(self, state: Any, roles: list[str]) -> None:
        for role in roles:
            values = state["arrays"][role].reshape(state["shapes"][role])
            array = self.transcript.array(self.pen.writer.array(values), values)
            self._change("assign", state["keys"][role], array)

    def _probe(self, dtype: Any) -> Any:
        return self._put(probe(self.rest, dtype), "x")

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
