"""Plays a sequence of steps on one layer, and records the layer's state after each."""

from contextlib import ExitStack
from math import prod
from typing import Any

import numpy as np

from weightcheck.impls.failures import is_beyond_the_call, summarize
from weightcheck.impls.scenarios.placing import Backend

# Factors that turn a slice, and round nothing.
EDITS = {"g": [2, -0.5], "v": [-1, 2, 0.5], "orig": [-1, 2, 0.5, 1, 2]}
COTANGENT = [1, -2, -1, 2, 2, -1, 1]  # small integers, so that their sums are exact


class WrapperDefaults:
    """What a wrapper need not define, in any framework. docs/layers.md describes each method."""

    def keys(self, name: str) -> tuple[str, ...]:
        return f"{name}_g", f"{name}_v"

    def remove(self, layer: Any, name: str) -> Any:
        raise NotImplementedError("the wrapper has no remove")

    def output_axis(self, rank: int) -> int:
        return 0

    def frozen(self, layer: Any) -> list[str]:
        return []


def plugged_in(target: Any, defaults: type) -> Any:
    """The target's methods in front of the defaults. A plain function stands for `wrap`."""
    if not isinstance(target, type):
        target = type("Wrapper", (), {"wrap": staticmethod(target)})
    if not hasattr(target, "wrap"):
        raise TypeError(f"{target.__name__} has no method wrap(self, layer, name, dim)")
    return type(target.__name__, (target, defaults), {})()


class Life:
    """Each step is a method, which returns what it saw beside the layer's state."""

    parts: tuple[str, ...] = ("g", "v")  # of a wrapped parameter, in the order of `keys`
    learned: tuple[str, ...] = parts

    def __init__(self, wrapper: Any, backend: Backend, weight: Any, name: str, bias: bool) -> None:
        self.wrapper, self.backend, self.name = wrapper, backend, name
        self.shape, self.dtype = weight.shape, weight.dtype
        self.axis = wrapper.output_axis(weight.ndim)
        self.initial = {name: weight}
        if bias:  # each output's largest weight, so that it drowns nothing
            rows = np.moveaxis(weight, self.axis, 0).reshape(weight.shape[self.axis], -1)
            self.initial["bias"] = abs(rows.astype(float)).max(1).astype(weight.dtype)
        self.layer: Any = None
        self.dims: dict[str, int | None] = {}  # of the parameters that are wrapped
        self.left_behind: Any = None  # by `copy`
        self.objects: dict[int, Any] = {}  # kept alive, so that no id is used twice

    def build(self) -> None:
        self.layer = self._new(self.initial)

    def wrap(self, name: str, dim: int | None) -> None:
        self.layer = _same_if_none(self.wrapper.wrap(self.layer, name, dim), self.layer)
        self.dims = {**self.dims, name: dim}

    def remove(self, name: str) -> None:
        self.layer = _same_if_none(self.wrapper.remove(self.layer, name), self.layer)
        self.dims = {other: dim for other, dim in self.dims.items() if other != name}

    def forward(self) -> Any:
        return self._run(self.wrapper.forward)

    def infer(self) -> Any:
        return self._run(getattr(self.wrapper, "infer", self.wrapper.forward))

    def read(self, name: str) -> Any:
        return {"value": self.backend.read(self.wrapper.weight(self.layer, name), name)}

    def train(self, *passes: int) -> Any:
        """Each element moves against its gradient by an eighth of itself, so none reaches zero."""
        x = self._probe()
        cotangent = np.resize(COTANGENT, (x.shape[0], self.shape[self.axis])).astype(self.dtype)
        found = self.wrapper.gradients(self.layer, x, self.backend.put(cotangent), *passes)
        slopes = self._by_role(found, "the gradient for ")
        for role, slope in slopes.items():
            self._change(role, lambda p, s=slope: p - np.sign(s.astype(float)) * abs(p) / 8)
        cotangents = {self.name: self._as_weight(cotangent), "bias": cotangent.astype(float).sum(0)}
        return {"gradients": slopes, "cotangents": cotangents}

    def edit(self, name: str, part: str) -> None:
        self._change(f"{name}_{part}", lambda p: p * np.resize(EDITS[part], p.shape))

    def freeze(self, name: str) -> None:
        for role in [f"{name}_{part}" for part in self.learned] if name in self.dims else [name]:
            key = self._keys()[role]
            self.layer = _same_if_none(self.wrapper.freeze(self.layer, key), self.layer)

    def save(self) -> Any:
        """Into a new layer, which then takes this one's place."""
        saved, source = self.wrapper.save(self.layer), self.state()
        self._replace_by_twin()
        twin = self.state()
        self.layer = _same_if_none(self.wrapper.load(self.layer, saved), self.layer)
        return {"other": source, "twin": twin}

    def load(self) -> Any:
        """From a new layer."""
        layer = self.layer
        self._replace_by_twin()
        saved, source = self.wrapper.save(self.layer), self.state()
        self.layer = _same_if_none(self.wrapper.load(layer, saved), layer)
        return {"other": source}

    def copy(self) -> None:
        self.left_behind = (self.layer, self.dims, self.dtype)
        self.layer = self.wrapper.copy(self.layer)

    def run_original(self) -> Any:
        current = (self.layer, self.dims, self.dtype)
        self.layer, self.dims, self.dtype = self.left_behind
        seen = {"other": self.state(), **self.forward()}
        self.layer, self.dims, self.dtype = current
        return seen

    def cast(self, dtype: str) -> None:
        self.layer = _same_if_none(self.wrapper.cast(self.layer, dtype), self.layer)
        self.dtype = np.dtype(dtype)

    def wrap_again(self, name: str, dim: int | None) -> Any:
        return self._attempt(self.wrapper.wrap, name, dim)

    wrap_out_of_range = wrap_again

    def remove_absent(self, name: str) -> Any:
        return self._attempt(self.wrapper.remove, name)

    def state(self) -> Any:
        stored, frozen = self.wrapper.parameters(self.layer), self.wrapper.frozen(self.layer)
        roles = {role: key for role, key in self._keys().items() if key in stored}
        self.objects |= {id(array): array for array in stored.values()}
        return {
            "arrays": self._by_role(stored),
            "frozen": [role for role, key in roles.items() if key in frozen],
            "objects": {role: id(stored[key]) for role, key in roles.items()},
            "keys": {role: str(key) for role, key in roles.items()},
            "shapes": {
                role: list(getattr(stored[key], "shape", ())) for role, key in roles.items()
            },
            "extra": [str(key) for key in stored if key not in roles.values()],
        }

    def _keys(self) -> dict[str, str]:
        """The wrapper's key for each parameter, which we call name, or name_part if wrapped."""
        keys = {name: name for name in self.initial if name not in self.dims}
        for name in self.dims:
            roles = (f"{name}_{part}" for part in self.parts)
            keys.update(zip(roles, self.wrapper.keys(name), strict=False))
        return keys

    def _by_role(self, arrays: Any, prefix: str = "") -> Any:
        found = {role: arrays.get(key) for role, key in self._keys().items()}
        return {k: self.backend.read(x, prefix + k) for k, x in found.items() if x is not None}

    def _new(self, arrays: Any) -> Any:
        placed = {name: self.backend.put(x.astype(self.dtype)) for name, x in arrays.items()}
        return self.wrapper.build(placed)

    def _replace_by_twin(self) -> None:
        """A layer of the same build with other values."""
        self.layer = self._new({name: -np.flip(x) for name, x in self.initial.items()})
        for name, dim in self.dims.items():
            self.wrap(name, dim)
        for name in self.dims:
            self._unsettle(name)

    def _unsettle(self, name: str) -> None:
        """Away from what wrapping would give again: g is no longer ‖v‖."""
        self.edit(name, "g")

    def _change(self, role: str, change: Any) -> None:
        key = self._keys()[role]
        old = self.backend.read(self.wrapper.parameters(self.layer)[key], role)
        new = self.backend.put(np.asarray(change(old.astype(float))).astype(old.dtype))
        self.layer = _same_if_none(self.wrapper.assign(self.layer, key, new), self.layer)

    def _attempt(self, method: Any, *arguments: Any) -> Any:
        try:
            method(self.layer, *arguments)
        except Exception as error:
            if isinstance(error, NotImplementedError) or is_beyond_the_call(error):
                raise
            return {"other": self.state(), **self.forward()}
        return {"accepted": True}

    def _probe(self) -> Any:
        return self.backend.put(probe(np.delete(self.shape, self.axis).tolist(), self.dtype))

    def _as_weight(self, rows: Any) -> Any:
        rest = np.delete(self.shape, self.axis).tolist()
        return np.moveaxis(rows[:-1].reshape(*rest, -1), -1, self.axis)

    def _run(self, method: Any) -> Any:
        y, self.layer = with_layer(result := method(self.layer, self._probe()), self.layer)
        rows = self.backend.read(y, "the output").reshape(-1, self.shape[self.axis])
        return {
            "output": self._as_weight(rows),
            "offset": rows[-1],
            "gave_its_layer": y is not result,
        }


def probe(shape: list[int], dtype: Any) -> Any:
    """Every one-hot input of the kernel's size, then zeros: the outputs spell out the layer."""
    return np.eye(prod(shape) + 1, prod(shape)).astype(dtype).reshape(-1, *shape)


def _same_if_none(result: Any, layer: Any) -> Any:
    return layer if result is None else result


def with_layer(result: Any, layer: Any) -> Any:
    """A pass that cannot change its layer in place returns the new one after its result."""
    return result if isinstance(result, tuple) else (result, layer)


def play(life: Life, steps: Any, honouring: Any, is_unsupported: Any) -> dict[str, Any]:
    """One record for building the layer, and one for each step up to the first that stops it."""
    records = []
    with ExitStack() as contexts:
        for action, *arguments in [["build"], *steps]:
            if action == "cast":
                contexts.enter_context(honouring(*arguments))
            try:
                record = getattr(life, action)(*arguments) or {}
                record |= {} if "accepted" in record else {"state": life.state()}
            except Exception as error:
                if is_beyond_the_call(error):
                    raise  # as from a function, so that the worker can be replaced
                unsupported = isinstance(error, NotImplementedError) or is_unsupported(error)
                record = {"unsupported" if unsupported else "error": summarize(error)}
                if unsupported and action == "read":  # no later step depends on it
                    record["state"] = life.state()
            records.append(record)
            if "state" not in record:
                break
    return {"steps": records, "output_axis": life.axis}
