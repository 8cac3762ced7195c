"""Stand-ins for a library and its arrays, which write down all that is done with them."""

import ast
import builtins
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from weightcheck.oracles.formats import Array
from weightcheck.reproduce.condensing import Variable, condensed
from weightcheck.reproduce.dialects import Dialect
from weightcheck.reproduce.literals import literal
from weightcheck.reproduce.syntax import Replacing, parsed

# A call of one of these is left out if nothing needs its result.
READING = {
    "flatten_mapping",
    "get",
    "get_value",
    "items",
    "leaves",
    "named_parameters",
    "ravel",
    "state_dict",
}


class Unusual(Exception):
    """The finding needs more than a short script can say."""


def _operator(sign: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """With the symbol on its left, and on its right."""
    return (
        lambda a, b: a._transcript.computed(f"{{}} {sign} {{}}", a, b),
        lambda b, a: b._transcript.computed(f"{{}} {sign} {{}}", a, b),
    )


class Symbol:
    """A value that only the script will have. `kind` is its class, if that is known."""

    def __init__(self, transcript: "Transcript", source: str, kind: str = "", **known: Any) -> None:
        vars(self).update(known, _transcript=transcript, _source=source, _kind=kind)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return Symbol(self._transcript, f"{self._source}.{name}")

    def __getitem__(self, key: Any) -> Any:
        return Symbol(self._transcript, f"{self._source}[{self._transcript.source(key)}]")

    def __setattr__(self, name: str, value: Any) -> None:
        self._transcript.write(f"{self._source}.{name} = {self._transcript.source(value)}")

    def __setitem__(self, key: Any, value: Any) -> None:
        self._transcript.write(f"{self[key]._source} = {self._transcript.source(value)}")

    def __delattr__(self, name: str) -> None:
        self._transcript.write(f"del {self._source}.{name}")

    def __delitem__(self, key: Any) -> None:
        self._transcript.write(f"del {self[key]._source}")

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        source, name = self._transcript.source, self._source.rpartition(".")[2]
        given = [*map(source, arguments), *(f"{key}={source(x)}" for key, x in keywords.items())]
        kind = self._source if re.fullmatch(r"[A-Z]\w*", name) else ""
        return self._transcript.assigned(
            f"{self._source}({', '.join(given)})", kind, name not in READING
        )

    def __enter__(self) -> None:
        self._transcript.write(f"with {self._source}:")
        self._transcript.depth += 1

    def __exit__(self, *_: object) -> None:
        self._transcript.depth -= 1

    def __len__(self) -> int:
        return int(self.shape[0]) if "shape" in vars(self) else self._unknown()

    def _unknown(self, *_: Any) -> NoReturn:
        raise Unusual

    __bool__ = __iter__ = __contains__ = __eq__ = __str__ = _unknown
    __neg__ = __int__ = __float__ = __index__ = __mro_entries__ = _unknown
    __hash__ = object.__hash__
    __add__, __radd__ = _operator("+")
    __mul__, __rmul__ = _operator("*")
    __matmul__, __rmatmul__ = _operator("@")
    __truediv__, __rtruediv__ = _operator("/")
    __or__, __ror__ = _operator("|")


class Transcript:
    """One statement for each step, with a variable of its own for each result."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect, self.depth = dialect, 0
        self.preamble: list[str] = []  # what is done only once
        self.lines: list[str] = []
        self.variables: dict[str, Variable] = {}

    def write(self, code: str) -> None:
        self.lines += ["    " * self.depth + line for line in code.splitlines()]

    @contextmanager
    def in_the_preamble(self) -> Iterator[None]:
        lines, depth, self.lines, self.depth = self.lines, self.depth, self.preamble, 0
        try:
            yield
        finally:
            self.lines, self.depth = lines, depth

    def variable(self, name: str = "", kind: str = "", acts: bool = False) -> Symbol:
        self.variables[key := f"_{len(self.variables)}"] = Variable(name, acts)
        return Symbol(self, key, kind)

    def assigned(self, source: str, kind: str = "", acts: bool = False) -> Symbol:
        symbol = self.variable("", kind, acts)
        self.write(f"{symbol._source} = {source}")
        return symbol

    def computed(self, template: str, *values: Any) -> Symbol:
        return self.assigned(template.format(*map(self.source, values)))

    def as_it_is_now(self, value: Any) -> Any:
        """A part of an earlier result is otherwise read only where it is used."""
        is_a_part = isinstance(value, Symbol) and re.match(r"_\d+\W", value._source)
        return self.assigned(value._source) if is_a_part else value

    def array(self, source: str, values: Array) -> Symbol:
        """The array that the script has under this name."""
        known: dict[str, Any] = {"shape": values.shape, "ndim": values.ndim}
        if self.dialect.has_numpy_dtypes:
            known |= {"dtype": values.dtype, "size": values.size}
        return Symbol(self, source, "array", **known)

    def name(self, value: Any, name: str, stays: bool = False) -> Any:
        """The first name that a result gets counts, unless a later one is to stay in any case."""
        variable = isinstance(value, Symbol) and self.variables.get(value._source)
        if variable and (stays or not variable.name):
            variable.name, variable.stays = name, stays
        return value

    def source(self, value: Any) -> str:
        source = self.source
        match value:
            case Symbol():
                return str(value._source)
            case None | int() | float() | str():
                return literal(value)
            case np.dtype():
                return self.dialect.dtype_of(value.name)
            case tuple():
                return f"({''.join(f'{source(x)}, ' for x in value)})"
            case list():
                return f"[{', '.join(map(source, value))}]"
            case dict():
                return f"{{{', '.join(f'{source(k)}: {source(x)}' for k, x in value.items())}}}"
            case set() if value:
                return f"{{{', '.join(sorted(map(source, value)))}}}"
            case slice():
                return f"slice{source((value.start, value.stop, value.step))}"
            case FunctionType():
                return self._function(value)
        if value is ...:
            return "..."
        if getattr(builtins, name := getattr(value, "__name__", ""), None) is value:
            return name
        raise Unusual

    def as_written(self, code: str, variables: Mapping[str, Any]) -> str:
        """Our own code, with what these variables of it stand for."""
        tree = ast.parse(code)
        names = [x for x in ast.walk(tree) if isinstance(x, ast.Name)]
        own = {x.id for x in names if isinstance(x.ctx, ast.Store)}
        own |= {x.arg for x in ast.walk(tree) if isinstance(x, ast.arg)}
        free = sorted({x.id for x in names} & variables.keys() - own)
        given = {name: parsed(self.source(variables[name])) for name in free}
        return ast.unparse(Replacing(given).visit(tree))

    def _function(self, function: Any) -> str:
        """One that we hand to the library."""
        if code := getattr(function, "code", None):
            try:
                closure = inspect.getclosurevars(function).nonlocals
                return self.source(self.assigned(self.as_written(code, closure)))
            except Unusual:
                pass  # it calls a method of ours
        defined = self.variable("function" if code else function.__name__)
        parameters = [self.variable(name) for name in inspect.signature(function).parameters]
        self.write(f"def {defined._source}({', '.join(map(self.source, parameters))}):")
        self.depth += 1
        try:
            self.write(f"return {self.source(function(*parameters))}")
        finally:
            self.depth -= 1
        return self.source(defined)

    def ending_in(self, result: Any, taken: Collection[str]) -> tuple[list[str], list[str], str]:
        """The preamble, the other statements, and an expression for the result."""
        if result is not None or not self.lines or not self.lines[-1].startswith("_"):
            self.write(self.source(result))
        else:  # a function that works in place ends with its call
            self.write(self.lines[-1].partition(" = ")[0])
        return condensed(self.preamble, self.lines, self.variables, taken)
