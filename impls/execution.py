"""Carries out calls on one target, and turns what it gives back into plain data."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from pkgutil import resolve_name
from types import CodeType
from typing import Any

from weightcheck.impls import drawing, wrappers
from weightcheck.impls.adapters import Adapter, adapter_for
from weightcheck.impls.failures import trouble_from
from weightcheck.impls.frameworks import framework_named
from weightcheck.impls.guard_bands import guarded
from weightcheck.impls.interface import (
    FRAMEWORKS,
    Call,
    Operand,
    Reply,
    Returned,
    Trouble,
    same_bits,
)
from weightcheck.impls.layouts import Storage, lay_out

FLOATS = ("float16", "bfloat16", "float32", "float64")
MAX_RESULT = 2**24  # elements; a wrong broadcast can be far larger than any case
MAX_GUARDED = 2**14  # elements; the ends of larger arrays show nothing new


@dataclass(frozen=True)
class Placed:
    """An operand in the framework's memory."""

    operand: Operand
    array: Any
    storage: Storage | None = None
    memory: Any = None


def place(adapter: Adapter, operand: Operand, device: str) -> Placed:
    if operand.layout == "contiguous":
        return Placed(operand, adapter.put(operand.values, device))
    storage = lay_out(operand.values, operand.layout)
    memory = adapter.put(storage.memory, device)
    view = adapter.view(memory, storage.shape, storage.strides, storage.offset)
    return Placed(operand, view, storage, memory)


def bound(
    function: Callable[..., Any],
    adapter: Adapter,
    expression: str,
    names: Iterable[str],
    parameters: Iterable[tuple[str, Any]],
) -> Callable[..., Any]:
    """A call's expression as a function of its arrays. Its text comes from a spec, never a file."""
    scope = {**vars(wrappers), **dict(parameters), "KIT": adapter.KIT, "function": function}
    f: Callable[..., Any] = eval(_compiled(f"lambda {', '.join(names)}: {expression}"), scope)
    return f


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<call>", "eval")


class Executor:
    def __init__(
        self,
        framework: str,
        device: str,
        function: Callable[..., Any],
        in_place: bool,
        twin: Callable[..., Any] | None,
    ) -> None:
        self.adapter, self.framework = adapter_for(framework), framework_named(framework)
        self.device, self.most = device, MAX_RESULT
        # Beside a transfer and a launch, poison costs little. On the CPU only `repeat` has it.
        self.always_guarded = device != "cpu"
        self.function, self.in_place, self.twin = function, in_place, twin
        # Compilers recognize a function by its identity.
        self._bound = lru_cache(maxsize=1024)(self._bind)

    @property
    def keywords(self) -> frozenset[str]:
        """The parameters that the function's signature names."""
        try:
            return frozenset(inspect.signature(self.function).parameters)
        except (TypeError, ValueError):  # compiled code may have no signature
            return frozenset()

    def run(self, call: Call) -> Reply:
        """Raises Trouble for whatever the target raises."""
        on_layers = call.scenario or (call.sampling and call.sampling.layer)
        if on_layers and self.framework.name not in FRAMEWORKS:
            raise Trouble("unsupported", f"layers are audited only on {', '.join(FRAMEWORKS)}")
        self.most = max([MAX_RESULT, *(x.values.size for x in call.inputs)])
        try:
            if call.plain:
                return drawing.query(self.adapter, self.device, self.function, call)
            with self.adapter.precision(call.inputs[0].values.dtype.name):
                if call.scenario:
                    arguments = [x.values.copy() for x in call.inputs]
                    arguments += [value for _, value in call.parameters]
                    scenario = resolve_name(call.scenario)
                    return Reply((), facts=scenario(self.function, self.device, *arguments))
                if call.sampling:
                    place = (self.adapter, self.framework, self.device)
                    return drawing.draw(*place, self.function, self._read, call)
                return self._repeat(call) if call.mode == "repeat" else self._once(call)
        except BaseException as error:
            raise trouble_from(error, self.adapter, self.device) from None

    def bind(self, call: Call, on_copy: bool) -> Callable[..., Any]:
        """The target as a function of the call's arrays alone."""
        names = tuple(x.name for x in call.inputs)
        return self._bound(call.expression, names, call.parameters, call.twin, on_copy)

    def _bind(
        self,
        expression: str,
        names: tuple[str, ...],
        parameters: tuple[tuple[str, Any], ...],
        twin: bool,
        on_copy: bool,
    ) -> Callable[..., Any]:
        function = self.twin if twin and self.twin else self.function
        f = bound(function, self.adapter, expression, names, parameters)

        def on_a_copy(first: Any, *others: Any) -> Any:
            f(first := self.adapter.copy(first), *others)
            return first

        return on_a_copy if on_copy else f

    def _once(self, call: Call) -> Reply:
        if not self.always_guarded:
            return self._carry_out(call, [self._place(operand) for operand in call.operands])
        views = {x.name: self._place(x) for x in call.operands if x.layout != "contiguous"}
        with self._guarded(x for x in call.operands if x.name not in views) as arrays:
            placed = [views.get(x.name) or Placed(x, arrays[x.name]) for x in call.operands]
            return self._carry_out(call, placed)

    def _carry_out(self, call: Call, placed: list[Placed]) -> Reply:
        arrays = {p.operand.name: p.array for p in placed}
        inputs = [arrays[x.name] for x in call.inputs]
        in_place = self.in_place and not call.twin
        # Autograd forbids writing to a leaf, so derivatives of in-place code work on a copy.
        writes = in_place and call.mode == "value"
        cotangents = [arrays[c.name] for c in call.cotangents]
        results = getattr(self.adapter, call.mode)(
            self.bind(call, in_place and not writes),
            inputs,
            cotangents if call.several else next(iter(cotangents), None),
            [arrays[t.name] for t in call.tangents],
        )
        if call.several:
            results = wrappers.spread(*results)
        return Reply(
            tuple(map(self._read, [inputs[0], *results] if writes else results)),
            tuple(p.operand.name for p in placed[1 if writes else 0 :] if self._changed(p)),
            tuple(p.operand.name for p in placed if self._overrun(p)),
        )

    def _repeat(self, call: Call) -> Reply:
        """A result; the same array later; the result anew; from reused memory; and amid poison."""
        f = self.bind(call, self.in_place)
        first, *others = (x.values for x in call.inputs)

        def result(x: Any) -> Any:
            inputs = [x, *(self.adapter.put(other, self.device) for other in others)]
            return self.adapter.value(f, inputs, None, [])[0]

        earlier = result(self.adapter.put(first, self.device))
        results = [self._read(earlier)]
        result(reused := self.adapter.put((first / -2).astype(first.dtype), self.device))
        results += [self._read(earlier), self._read(result(self.adapter.put(first, self.device)))]
        if self.framework.mutable:  # as an optimizer's step does
            result(reused)
            reused[...] = self.adapter.put(first, self.device)
            results.append(self._read(result(reused)))
        if self.framework.guard_bands and first.size <= MAX_GUARDED:
            with self._guarded(call.inputs) as arrays:
                results.append(self._read(self.adapter.value(f, [*arrays.values()], None, [])[0]))
        return Reply(tuple(results))

    def _guarded(self, operands: Iterable[Operand]) -> AbstractContextManager[dict[str, Any]]:
        adapter, arrays = self.adapter, {x.name: x.values for x in operands}
        window = adapter.window if self.framework.guard_bands else None
        return guarded(arrays, self.device, adapter.put, adapter.read, window)

    def _place(self, operand: Operand) -> Placed:
        return place(self.adapter, operand, self.device)

    def _read(self, result: Any) -> Returned:
        if not isinstance(result, self.adapter.ARRAY):
            return Returned(type(result).__name__)
        dtype, device = self.adapter.describe(result)
        shape = tuple(map(int, result.shape))  # type: ignore[attr-defined]
        readable = dtype in FLOATS and device != "meta" and prod(shape) <= self.most
        return Returned(
            "array", dtype, shape, device, self.adapter.read(result) if readable else None
        )

    def _changed(self, placed: Placed) -> bool:
        return not same_bits(self.adapter.read(placed.array), placed.operand.values)

    def _overrun(self, placed: Placed) -> bool:
        if placed.storage is None:
            return False
        gaps = placed.storage.gaps()
        return not same_bits(self.adapter.read(placed.memory)[gaps], placed.storage.memory[gaps])
