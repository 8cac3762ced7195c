"""Runs NumPy code on arrays that note what is computed from them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from inspect import unwrap
from math import prod
from string import ascii_letters
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.oracles.primitives.elementary import Node
from weightcheck.tracing import functions as f
from weightcheck.tracing.memory import Memory, Span, cast, in_its_dtype
from weightcheck.tracing.symbols import Symbol, Untraceable, rearranged, symbol

# These only copy elements, so they show their own meaning when they are run on places.
MOVES = {
    *("reshape", "ravel", "flatten", "transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims"),
    *("broadcast_to", "atleast_1d", "atleast_2d", "copy", "flip", "roll", "repeat", "tile", "take"),
    *("concatenate", "concat", "stack", "hstack", "vstack", "split", "array_split", "pad"),
    *("tril", "triu", "diag", "diagonal", "take_along_axis", "sliding_window_view", "getitem"),
    "matrix_transpose",
}
SHAPE_ONLY = {"shape", "ndim", "size", "result_type", "zeros_like", "ones_like", "empty_like"}
PADDINGS = ("constant", "edge", "reflect", "symmetric", "wrap")
CONVERSIONS = ("array", "asarray", "asanyarray", "ascontiguousarray")


def _reduction(reduce: Callable[..., Symbol]) -> Callable[..., Symbol]:
    return lambda x, axis=None, dtype=None, *, keepdims=False: reduce(x, axis)


def _variance(
    x: Symbol, axis: Any = None, *, ddof: float = 0, keepdims: bool = False, dtype: Any = None
) -> Symbol:
    return f.variance(x, axis, ddof)


def _norm(x: Symbol, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Symbol:
    if ord not in (None, "fro") and np.size(x.shape if axis is None else axis) > 1:
        raise Untraceable(f"a matrix norm of order {ord}")
    return f.norm(x, 2 if ord in (None, "fro") else ord, axis)


def _clip(
    x: Symbol, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None
) -> Symbol:
    return f.clip(f.clip(x, a_min, a_max), min, max)


def _dot(a: Any, b: Any) -> Symbol:
    if len(symbol(b).shape) not in (1, 2) or not symbol(a).shape:
        raise Untraceable("dot on arrays of these ranks")
    return symbol(a) @ symbol(b)


def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Symbol:
    """The product of all the operands, summed over the letters that the result lacks."""
    given, arrow, kept = subscripts.replace(" ", "").partition("->")
    if not arrow:
        once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
        kept = "..." + "".join(once)
    pairs = list(zip(given.split(","), operands, strict=True))
    spans = [len(symbol(x).shape) - len(term.replace("...", "")) for term, x in pairs]
    spare = "".join(letter for letter in ascii_letters if letter not in subscripts)[: max(spans)]
    terms = [
        term.replace("...", spare[len(spare) - n :])
        for (term, _), n in zip(pairs, spans, strict=True)
    ]
    kept = kept.replace("...", spare)
    letters = "".join(dict.fromkeys(kept + "".join(terms)))

    def aligned(term: str, x: Any) -> Symbol:
        own = "".join(letter for letter in letters if letter in term)
        lacking = [k for k, letter in enumerate(letters) if letter not in term]
        return symbol(x).moved(lambda k: np.expand_dims(np.einsum(f"{term}->{own}", k), lacking))

    products = reduce(operator.mul, map(aligned, terms, operands))
    return f.total(products, range(len(kept), len(letters)))


RULES: dict[str, Callable[..., Any]] = {
    **f.ELEMENTWISE,
    **{f"bitwise_{name}": f.ELEMENTWISE[f"logical_{name}"] for name in ("and", "or")},
    "invert": f.ELEMENTWISE["logical_not"],
    "positive": lambda x: x,
    "fabs": f.absolute,
    "full_like": lambda x, value, dtype=None: symbol(value),
    "sum": _reduction(f.total),
    "mean": _reduction(f.mean),
    **dict.fromkeys(("max", "amax"), _reduction(f.largest)),
    **dict.fromkeys(("min", "amin"), _reduction(f.smallest)),
    "var": _variance,
    "std": lambda *arguments, **options: _variance(*arguments, **options) ** 0.5,
    "norm": _norm,
    "cumsum": f.cumulative_sum,
    "clip": _clip,
    "matmul": lambda a, b: symbol(a) @ symbol(b),
    "dot": _dot,
    "outer": lambda a, b: symbol(a).reshape(-1, 1) * symbol(b).reshape(-1),
    "einsum": _einsum,
}


def _mapped(convert: Callable[[Any], Any], tree: Any) -> Any:
    """With each array converted."""
    if isinstance(tree, list | tuple):
        return type(tree)(_mapped(convert, part) for part in tree)
    if isinstance(tree, dict):
        return {key: _mapped(convert, part) for key, part in tree.items()}
    return convert(tree) if isinstance(tree, Watched | np.ndarray) else tree


def _arrays(tree: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, tree)
    return found


def _plain(tree: Any) -> Any:
    return _mapped(lambda x: x.values if isinstance(x, Watched) else x, tree)


class Watched(NDArrayOperatorsMixin):
    """No subclass of ndarray, whose methods could make a copy unseen."""

    def __init__(self, values: Any, memory: Memory | None = None) -> None:
        self.values, self.memory = np.asarray(values), memory or Memory()

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that `isinstance` sends the reference the same way as with an array."""
        return np.ndarray

    @property
    def _varies(self) -> bool:
        return self.memory.varies(span_of(self))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if "where" in options:
            raise Untraceable(f"{ufunc.__name__} with where=")
        if method != "__call__":
            raise Untraceable(f"{ufunc.__name__}.{method}")
        if ufunc.__name__ in ("bitwise_and", "bitwise_or", "invert") and self.dtype != bool:
            raise Untraceable(ufunc.__name__)
        (out,) = options.pop("out", [None])
        result = self._apply(ufunc.__name__, ufunc, *inputs, **options)
        if out is None or not out.shape:  # `+=` on a number makes a new one
            return result
        out[...] = result
        return out

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function.__name__ == "astype":
            return self.astype(arguments[1])
        return self._apply(function.__name__, function, *arguments, **options)

    def _apply(self, name: str, function: Any, *arguments: Any, **options: Any) -> Any:
        result, since = function(*_plain(arguments), **_plain(options)), Node()
        if name in SHAPE_ONLY:
            return _blank(self.memory, result, name) if name.endswith("like") else result
        if name in MOVES:
            return self._moved(name, function, result, arguments, options)
        operands = _arrays((arguments, options))
        if not any(isinstance(x, Watched) and x._varies for x in operands):  # constants
            return _blank(self.memory, result, name) if isinstance(result, np.ndarray) else result
        if name not in RULES:
            raise Untraceable(name)
        options = {key: value for key, value in options.items() if key != "dtype"}
        arguments, options = _mapped(partial(read, self.memory), (arguments, options))
        try:
            value = RULES[name](*arguments, **options)
        except TypeError:
            raise Untraceable(f"{name} with such arguments") from None
        result = Watched(result, self.memory)
        value = in_its_dtype(value, name, [x.dtype.name for x in operands], result.dtype.name)
        self.memory.store(span_of(result), value, since)
        return result

    def _moved(self, name: str, function: Any, result: Any, arguments: Any, options: Any) -> Any:
        data, rest = arguments[0], arguments[1:]
        rest, options = self._places((rest, options))
        if isinstance(data, list | tuple):  # numbers may be joined too
            data = [x if isinstance(x, Watched) else np.asarray(x) for x in data]
        blank, parts = options.pop("constant_values", 0), _arrays(data)
        mode = rest[1] if rest[1:] else options.get("mode", "constant")
        if name == "pad" and (mode not in PADDINGS or np.ndim(blank) or "reflect_type" in options):
            raise Untraceable("pad in such a mode")

        def piece(values: Array, number: int | None = None) -> Watched:
            def move(*indices: Array) -> Any:
                places = iter(indices)
                moved = function(_mapped(lambda _: next(places), data), *rest, **options)
                return moved if number is None else moved[number]

            watched = Watched(values, self.memory)
            if span_of(watched).block not in (span_of(x).block for x in parts):  # it is no view
                symbols = [read(self.memory, x) for x in parts]
                self.memory.write(span_of(watched), rearranged(move, symbols, blank))
            return watched

        return (
            list(map(piece, result, range(len(result))))
            if isinstance(result, list)
            else piece(result)
        )

    def _places(self, tree: Any) -> Any:
        if any(isinstance(x, Watched) and x._varies for x in _arrays(tree)):
            raise Untraceable("an index that depends on the values")
        return _plain(tree)

    def astype(self, dtype: Any, **_: Any) -> Any:
        if not self._varies:
            return _blank(self.memory, self.values.astype(dtype), "astype")
        result, since = Watched(self.values.astype(dtype), self.memory), Node()
        value = cast(read(self.memory, self), self.dtype.name, result.dtype.name)
        self.memory.store(span_of(result), value, since)
        return result

    def __getitem__(self, key: Any) -> Any:
        return self._apply("getitem", operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, Watched) and key.shape == self.shape and not np.size(value) > 1:
            key, value = ..., np.where(key, value, self)
        key = self._places(key)

        def move(old: Array, new: Array) -> Array:
            (old := np.array(old))[key] = new
            return old

        new = cast(read(self.memory, value), np.asarray(_plain(value)).dtype.name, self.dtype.name)
        self.memory.write(span_of(self), rearranged(move, [read(self.memory, self), new]), False)
        self.values[key] = _plain(value)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype", "itemsize"):
            return getattr(self.values, name)
        if name in ("T", "mT"):
            return np.transpose(self) if name == "T" else np.matrix_transpose(self)
        if name in ("reshape", "transpose", "flatten"):
            return partial(self._apply, name, getattr(np.ndarray, name), self)
        if name in (*MOVES, *RULES) and hasattr(np.ndarray, name):
            return partial(getattr(np, name), self)
        if hasattr(np.ndarray, name) and not name.startswith("_"):
            return getattr(self._plainly(name), name)
        raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def _plainly(self, step: str = "a branch or a Python number that depends on its values") -> Any:
        if self._varies:
            raise Untraceable(step)
        return self.values

    def __array__(self, *_: Any, **__: Any) -> Any:
        return self._plainly("a conversion to a plain array")

    def __bool__(self) -> bool:
        return bool(self._plainly())

    def __float__(self) -> float:
        return float(self._plainly())

    def __int__(self) -> int:
        return int(self._plainly())

    def __index__(self) -> int:
        return operator.index(self._plainly())


def _blank(memory: Memory, values: Array, name: str) -> Any:
    """The reference may write its result into it."""
    if values.dtype.name not in FORMATS:
        return values
    return Watched(np.full_like(values, np.nan) if "empty" in name else values, memory)


def span_of(x: Any) -> Span:
    values = root = _plain(x)
    while getattr(root, "base", None) is not None:
        root = root.base
    root, size = np.asarray(root), values.itemsize
    start, end = np.lib.array_utils.byte_bounds(root)
    offset = (values.__array_interface__["data"][0] - start) // size
    strides = tuple(stride // size for stride in values.strides)
    place = (end - start) // size, offset, values.shape, strides
    return Span(start, *place, values.dtype.name, values, lambda: root.ravel("K").astype(float))


def read(memory: Memory, x: Any) -> Symbol:
    if not isinstance(x, Watched):
        return symbol(x)
    return memory.read(span_of(x), x.values.copy) if prod(x.shape) else symbol(x.values)


def used(memory: Memory, x: Any, differentiated: bool) -> Symbol:
    return read(memory, x)


class _Numpy:
    """Stands in for the module, some of whose functions do not ask their arguments what to do."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def __getattr__(self, name: str) -> Any:
        function = getattr(np, name)

        def converted(x: Any, dtype: Any = None, **options: Any) -> Any:
            if not any(isinstance(part, Watched) for part in _arrays(x)):
                return function(x, dtype, **options)
            x = x if isinstance(x, Watched) else np.stack([converted(part) for part in x])
            x = x.reshape((1,) * (options.get("ndmin", 0) - x.ndim) + x.shape)
            return x if name != "array" and dtype in (None, x.dtype) else x.astype(dtype or x.dtype)

        if name in ("zeros", "ones", "empty", "full"):
            return lambda *shape, **options: _blank(self._memory, function(*shape, **options), name)
        return converted if name in CONVERSIONS else function


@contextmanager
def watching(memory: Memory, f: Callable[..., Any], differentiated: bool) -> Iterator[None]:
    names = getattr(unwrap(getattr(f, "func", f)), "__globals__", {})
    ours = {name: value for name, value in names.items() if value is np}
    names.update(dict.fromkeys(ours, _Numpy(memory)))
    try:
        yield
    finally:
        names.update(ours)


def made(values: Array, dtype: str, like: Any, learned: bool) -> Any:
    return values.astype(FORMATS[dtype].dtype if dtype in FORMATS else dtype)


def plainly() -> Any:
    return np.errstate(all="ignore")


def watched(x: Array, memory: Memory) -> Watched:
    return Watched(x, memory)


def scattered(x: Array) -> Array:
    return np.asarray(x, order="F")


def is_differentiable(results: Sequence[Any]) -> bool:
    return True


ARRAY = (Watched, np.ndarray, np.generic)
