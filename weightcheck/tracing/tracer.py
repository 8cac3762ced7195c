"""A reference with its example: runs it on arrays of other shapes, and traces it there."""

import ast
import inspect
import re
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

from weightcheck.errors import UsageError
from weightcheck.impls.adapters import adapter_for
from weightcheck.impls.failures import summarize
from weightcheck.oracles.evaluation import steps
from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.oracles.graph import Graph
from weightcheck.oracles.primitives.elementary import Node
from weightcheck.oracles.views import Shape
from weightcheck.planning.plugins import framework_of
from weightcheck.properties.ops.written import RESERVED
from weightcheck.tracing.memory import Memory, hold_below
from weightcheck.tracing.symbols import Symbol, Untraceable, together

Shapes = Mapping[str, Shape]
FEW = 2**12  # random numbers, which then repeat


class Tracer:
    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        keywords: Mapping[str, Any] | None = None,
    ) -> None:
        self.function, self.keywords = function, dict(keywords or {})
        self.name = getattr(function, "__name__", type(function).__name__)
        self.is_module = "torch" in sys.modules and isinstance(
            function, sys.modules["torch"].nn.Module
        )
        given = [*arguments, *self.keywords.values()]
        names = _free_names([*_names(function, len(arguments)), *self.keywords])
        self.arguments = dict(zip(names, given, strict=True))
        self.state = self._state() if self.is_module else {}
        values = self.arguments | {name: x for name, (_, x, _) in self.state.items()}

        values |= {name: x.item() for name, x in values.items() if isinstance(x, np.generic)}
        values |= {name: tuple(x) for name, x in values.items() if type(x).__name__ == "Size"}
        frameworks = {name: found for name, x in values.items() if (found := framework_of(x))}
        adapters = {name: adapter_for(framework) for name, framework in frameworks.items()}
        self.framework = next(iter(frameworks.values()), "numpy")
        if len(set(frameworks.values())) > 1:
            raise UsageError(f"the inputs of {self.name} are arrays of several frameworks")
        in_torch = self.framework == "torch"
        self.front: Any = import_module(f"{__package__}.in_{'torch' if in_torch else 'numpy'}")
        self.dtypes = {
            name: adapter.describe(values[name])[0] for name, adapter in adapters.items()
        }
        self.example: dict[str, Any] = {
            name: x if in_torch or name not in adapters else adapters[name].read(x)
            for name, x in values.items()
        }
        floats = [name for name, dtype in self.dtypes.items() if dtype in FORMATS]
        self.integers = [name for name in self.dtypes if name not in floats]
        # The first stands for the case, so it should have some axes.
        floats.sort(key=lambda name: not self.example[name].shape)
        self.shapes = {name: tuple(self.example[name].shape) for name in floats}
        self.buffers = [name for name, (*_, learned) in self.state.items() if not learned]
        self.differentiated, self.returns_several = True, False  # until it has run
        self.written: list[str] = []
        if not any(self.shapes.values()):
            raise UsageError(
                f"no input of {self.name} is an array of floats with at least one axis"
            )
        for name, value in self.arguments.items():
            if re.search("float|complex", self.dtypes.get(name, "")) and name not in floats:
                raise UsageError(f"{name} is {self.dtypes[name]}, not one of {', '.join(FORMATS)}")
            parts = value.values() if isinstance(value, dict) else value
            if isinstance(value, list | tuple | dict) and any(map(framework_of, parts)):
                raise UsageError(f"{name} is a {type(value).__name__} of arrays. Pass each alone.")

    def _state(self) -> dict[str, tuple[str, Any, bool]]:
        """A module's arrays: each one's path, its value, and whether it is learned."""
        module: Any = self.function
        found = [(path, x, True) for path, x in module.named_parameters()]
        found += [
            (path, x, False)
            for path, x in module.named_buffers()
            if x.is_floating_point() and x.isfinite().all()
        ]
        names = _free_names([*self.arguments, *(path for path, *_ in found)])
        return dict(zip(names[len(self.arguments) :], found, strict=True))

    def numbers(self, name: str) -> Array | None:
        """The example's, if it has any."""
        x = self.example[name]
        if self.framework != "torch":
            return np.asarray(x)
        return None if x.is_meta else adapter_for("torch").read(x)

    def outputs(self, shapes: Shapes, as_views: bool = False) -> list[Any]:
        """Raises ValueError if the reference refuses these shapes."""
        arrays = self._arrays(shapes, self.dtypes, 0)
        if as_views:
            arrays = {name: self.front.scattered(x) for name, x in arrays.items()}
        with self._running():
            return self._call(arrays)

    def keeps_nan(self, shapes: Shapes, name: str) -> bool:
        arrays = self._arrays(shapes, self.dtypes, 0)
        spoiled = np.full(shapes[name], 0.5)
        spoiled.flat[0] = np.nan
        arrays[name] = self.front.made(spoiled, self.dtypes[name], self.example[name], False)
        with suppress(ValueError), self._running():
            y = self._call(arrays)[0]
            return bool((y != y).any())
        return False

    def graph(self, shapes: Shapes, dtypes: Mapping[str, str], seed: int = 0) -> Graph:
        """Raises ValueError if the reference refuses these shapes, or UsageError for a step."""
        memory, front, leaves = Memory(), self.front, {name: Node() for name in self.shapes}
        arrays = {
            k: front.watched(x, memory) for k, x in self._arrays(shapes, dtypes, seed).items()
        }
        inputs = {name: Symbol.new(leaves[name], shapes[name]) for name in arrays}
        for name, x in arrays.items():
            memory.write(front.span_of(x), inputs[name])
        with self._running():
            with front.watching(memory, self.function, self.differentiated):
                results = self._call(arrays, memory)
            found = [front.used(memory, y, self.differentiated) for y in results]
        self.written = [
            k for k, x in arrays.items() if not memory.holds(front.span_of(x), inputs[k])
        ]
        # With the first input beside it, even a constant result has a row for each slice.
        first = next(iter(inputs.values()))
        nodes = [(y if y.source.varies else together([y, first])[0]).flat for y in found]
        spans = list(map(front.span_of, results))
        narrowest = min((FORMATS[dtypes[name]] for name in leaves), key=lambda x: x.precision)
        for node in steps(nodes):
            hold_below(node, narrowest.accumulator.largest)
        viewed = [0, *(x.settings["index"].size for x in steps(nodes) if "index" in x.settings)]
        described = tuple(span.shape for span in spans), tuple(span.dtype for span in spans)
        return Graph.of(leaves, nodes, *described, max(memory.widest, *viewed))

    def _arrays(self, shapes: Shapes, dtypes: Mapping[str, str], seed: int) -> dict[str, Any]:
        rng = np.random.default_rng(seed)

        def array(name: str) -> Any:
            values = np.resize(rng.uniform(0.25, 0.75, min(prod(shapes[name]), FEW)), shapes[name])
            return self.front.made(
                values, dtypes[name], self.example[name], name not in self.buffers
            )

        with self.front.plainly():
            return {name: array(name) for name in self.shapes}

    def _call(self, arrays: Mapping[str, Any], memory: Memory | None = None) -> list[Any]:
        # It may write to its integer arrays, which are the caller's.
        given = {**self.example, **arrays, **{k: deepcopy(self.example[k]) for k in self.integers}}
        if memory:  # so that they can index a traced array, or be cast
            given |= {name: self.front.watched(given[name], memory) for name in self.integers}
        values = [given[name] for name in self.arguments]
        count = len(values) - len(self.keywords)
        arguments, keywords = values[:count], dict(zip(self.keywords, values[count:], strict=True))
        if self.is_module:
            state = {path: given[name] for name, (path, *_) in self.state.items()}
            result = self.front.call_module(self.function, state, tuple(arguments), keywords)
        else:
            result = self.function(*arguments, **keywords)
        self.returns_several = isinstance(result, tuple | list)
        results = list(result) if self.returns_several else [result]
        for y in results or [result]:
            if not isinstance(y, self.front.ARRAY) or self.front.span_of(y).dtype not in FORMATS:
                kind = f"an array of {y.dtype}" if hasattr(y, "dtype") else type(y).__name__
                raise UsageError(
                    f"the reference {self.name} must return arrays of floats, not {kind}"
                )
        return results

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"), self.front.plainly():
                yield
        except Untraceable as step:
            raise UsageError(untraceable(self.name, step)) from None
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise ValueError(f"{summarize(error)}{line_of(error)}") from None


def untraceable(name: str, step: Untraceable) -> str:
    what = str(step).rstrip(",")
    return f"the reference {name} has a step that cannot be traced: {what}{line_of(step)}"


def line_of(error: BaseException) -> str:
    """The last line of the user's own code on the way to it, or else of any library but ours."""
    ours = r"[/\\](weightcheck|torch|numpy)[/\\]|^<"
    library = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not re.search(ours, frame.filename)
        and (not frame.filename.startswith(library[0]) or frame.filename.startswith(library[1]))
    ]
    if not frames:
        return ""
    return f", in line {frames[-1].lineno} of {frames[-1].filename}: `{frames[-1].line}`"


def is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(re.sub(r"\b(inf|nan)\b", "0", repr(value))) or True)
    except (ValueError, SyntaxError):
        return False


def _names(function: Any, count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):  # compiled code may have no signature
        parameters = {}.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"x{k + 1}" if k else "x" for k in range(len(names), count))][:count]


def _free_names(wanted: Sequence[str]) -> list[str]:
    """As Python spells names, and apart from those that a case or a script has a use for."""
    names: list[str] = []
    for name in (re.sub(r"\W|^(?=\d)", "_", text) for text in wanted):
        taken = {*RESERVED, "function", *names, *(f"d{other}" for other in names)}
        while name in taken or f"d{name}" in names or name.startswith("cotangent"):
            name = f"_{name}" if name.startswith("cotangent") else f"{name}_"
        names.append(name)
    return names
