"""Arithmetic on a band of slices that is put off, and then done a tile at a time in cache.

A number for each slice is a plain array. Such factors are gathered in front of a lazy array, so
that a chain of them costs one multiplication, and a sum or a maximum none.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from math import prod
from typing import Any, TypeVar

import numpy as np

from weightcheck.oracles.boxes import Box, cut, extent, meeting, shared_out
from weightcheck.oracles.deferred import Stored
from weightcheck.oracles.formats import Array
from weightcheck.oracles.views import Shape

TILE = 2**15  # elements
CACHE_LINE = 64  # bytes; vector instructions are twice as fast if they do not straddle one

Values = Any  # a Lazy, a number for each slice, or one for all
T = TypeVar("T")


@dataclass(eq=False)
class Band:
    shape: Shape
    kept: int  # so many axes tell its slices apart
    order: Sequence[int]  # of the axes in memory
    threads: int
    known: dict[tuple[Any, ...], Any] = field(default_factory=dict)  # steps and their reductions

    @cached_property
    def tiles(self) -> list[Box]:
        # Threads take turns between NumPy's calls, so they gain from longer ones.
        return cut(self.shape, TILE * min(self.threads, 2), self.order)

    @cached_property
    def inner(self) -> tuple[int, ...]:
        return tuple(range(self.kept, len(self.shape)))

    @cached_property
    def length(self) -> int:
        return prod(self.shape[self.kept :])

    def without(self, axes: Sequence[int]) -> Shape:
        """The shape of a reduction along these axes."""
        return tuple(1 if axis in axes else n for axis, n in enumerate(self.shape))

    def read(self, array: Stored) -> "Lazy":
        return Lazy(self, _widened, (array,), array.shape, array.shape == self.shape)

    def each_tile(self, work: Callable[[Sequence[Box]], T]) -> list[T]:
        return shared_out(work, self.tiles, self.threads)

    def reduced(
        self, *asked: tuple[np.ufunc, Values], axes: tuple[int, ...] | None = None
    ) -> list[Array]:
        """Sums, by np.add, and maxima, by np.maximum: all in one pass."""
        axes = self.inner if axes is None else axes
        forms = [(ufunc, *self._factored(ufunc, x, axes)) for ufunc, x in asked]
        needed = {(ufunc, core, axes): None for ufunc, _, core, _ in forms if core}
        if new := [key for key in needed if key not in self.known]:
            runs = self.each_tile(partial(_accumulated, [(key[0], _share(*key)) for key in new]))
            for key, *found in zip(new, *runs, strict=True):
                self.known[key] = reduce(key[0], found)

        def finished(ufunc: np.ufunc, factor: Any, core: Lazy | None, power: int) -> Array:
            rest = self.known[ufunc, core, axes] ** power if core else 1.0
            return np.broadcast_to(factor * rest, self.without(axes))

        return [finished(*form) for form in forms]

    def _factored(
        self, ufunc: np.ufunc, x: Values, axes: tuple[int, ...]
    ) -> tuple[Any, "Lazy | None", int]:
        """The reduction of x is a factor times a power of the reduction of something simpler."""
        factor, core = _split(x)
        varies = np.ndim(factor) and any(factor.shape[axis] > 1 for axis in axes)
        if varies or (ufunc is np.maximum and np.less(factor, 0).any()):
            return 1.0, self.filled(x), 1
        if ufunc is np.add:
            core = core and self.filled(core)
            return factor * (1 if core else prod(self.shape[axis] for axis in axes)), core, 1
        if core and core.function is np.square:
            return factor, self.filled(abs(core.operands[0])), 2
        return factor, core and self.filled(core), 1

    def filled(self, x: Values) -> "Lazy":
        """With a number of its own for each element."""
        if isinstance(x, Lazy) and x.shape == self.shape:
            return x
        if (key := (np.positive, id(x))) not in self.known:
            self.known[key] = Lazy(self, np.positive, (x,), self.shape, False)
        filled: Lazy = self.known[key]
        return filled


@dataclass(frozen=True, eq=False)
class Lazy:
    band: Band
    function: Callable[..., Any]
    operands: tuple[Any, ...]
    shape: Shape
    is_dense: bool  # it follows from an input that has a number for each element

    __array_ufunc__ = None  # so that NumPy leaves its operators to us

    def __mul__(self, other: Values) -> Values:
        (f, a), (g, b) = _split(self), _split(other)
        if a and b:
            a = apply(np.square, a) if a is b else apply(np.multiply, a, b)
        return _scaled(f * g, a or b)

    def __add__(self, other: Values) -> Values:
        (f, a), (g, b) = _split(self), _split(other)
        if a is b or (not b and _is(0, g)):
            return _scaled(f + g, a) if b else self
        if b and _is(-1, g):
            return apply(np.subtract, self, b)
        return apply(np.add, self, other)

    __rmul__, __radd__ = __mul__, __add__

    def __sub__(self, other: Values) -> Values:
        return apply(np.subtract, self, other)

    def __rsub__(self, other: Values) -> Values:
        return apply(np.subtract, other, self)

    def __abs__(self) -> Values:
        factor, core = _split(self)
        assert core
        is_positive = core.function in (np.abs, np.square, np.sqrt, np.exp)
        return _scaled(abs(factor), core if is_positive else apply(np.abs, core))


def apply(function: Callable[..., Any], *operands: Values) -> Values:
    """Element by element. The same step is only made once."""
    if not (lazy := [x for x in operands if isinstance(x, Lazy)]):
        return np.asarray(function(*operands), float)
    band, key = lazy[0].band, (function, *map(id, operands))
    if key not in band.known:
        shape = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in operands))
        band.known[key] = Lazy(band, function, operands, shape, any(x.is_dense for x in lazy))
    return band.known[key]


def raised(x: Values, p: float) -> Values:
    """|x|ᵖ."""
    factor, core = _split(x)
    if not core or abs(p) > 4:  # a high power of either part may leave the range of float64
        return apply(np.power, abs(x), p)
    if p in (1, 2, 3):
        return abs(x) if p == 1 else x * x if p == 2 else abs(x) * (x * x)
    root = apply(np.sqrt, abs(core))
    powers = {0.5: root, 1.5: root * abs(core), -0.5: apply(np.reciprocal, root)}
    return abs(factor) ** p * (powers.get(p) or apply(np.power, abs(core), p))


def inverse(x: Values) -> Values:
    factor, core = _split(x)
    return _scaled(np.reciprocal(factor), core and apply(np.reciprocal, core))


def reaches_peak(x: Values, band: Band) -> Values:
    """1 where |x| is the slice's largest, and else 0."""
    _, core = _split(x)
    return apply(np.equal, abs(core), *band.reduced((np.maximum, abs(core)))) if core else 1.0


def _split(x: Values) -> tuple[Any, Lazy | None]:
    """A factor for each slice, and the rest."""
    if not isinstance(x, Lazy):
        return x, None
    if x.function is np.multiply and not isinstance(x.operands[0], Lazy):
        return x.operands[0], x.operands[1]
    return 1.0, x


def _scaled(factor: Any, core: Lazy | None) -> Values:
    if not core or _is(0, factor):
        return factor
    return core if _is(1, factor) else apply(np.multiply, factor, core)


def _is(number: int, factor: Any) -> bool:
    return bool(np.equal(factor, number).all())


def _widened(x: Array, out: Array | None = None) -> Array:
    if x.dtype.kind != "f":  # bfloat16, whose direct cast is slow
        x = x.astype(np.float32)
    if out is None:
        return x.astype(float)
    np.copyto(out, x)
    return out


def _share(ufunc: np.ufunc, x: Lazy, axes: tuple[int, ...]) -> Lazy:
    """That of one tile in a reduction."""
    shape = x.band.without(axes)
    if ufunc is not np.add:
        return Lazy(x.band, partial(ufunc.reduce, axis=axes, keepdims=True), (x,), shape, True)
    factors = (x.operands * 2)[:2] if x.function in (np.square, np.multiply) else (x,)
    return Lazy(x.band, partial(_sum_of_products, axes), factors, shape, True)


def _sum_of_products(axes: tuple[int, ...], *factors: Array) -> Array:
    every = list(range(factors[-1].ndim))
    operands: list[Any] = [item for x in factors for item in (x, every[: np.ndim(x)])]
    total = np.einsum(*operands, [axis for axis in every if axis not in axes])
    return np.asarray(total[tuple([None if axis in axes else slice(None) for axis in every])])


def _accumulated(shares: Sequence[tuple[np.ufunc, Lazy]], tiles: Sequence[Box]) -> list[Array]:
    plan = Plan([x for _, x in shares])
    totals = [np.full(x.shape, 0.0 if ufunc is np.add else -np.inf) for ufunc, x in shares]
    for tile in tiles:
        place = meeting(tile, totals[0].shape)
        for (ufunc, _), total, share in zip(shares, totals, plan(tile), strict=True):
            ufunc(total[place], share, out=total[place])
    return totals


class Plan:
    """The steps to some lazy arrays, with a few buffers between them. Each thread needs its own."""

    def __init__(self, results: Sequence[Lazy]) -> None:
        self.results, self.band = results, results[0].band
        steps = list(_in_order(results, set()))
        last_use = {x: step for step in steps for x in step.operands if isinstance(x, Lazy)}
        self.steps: dict[Lazy, int | None] = {}  # with the buffer that each writes to
        free: list[int] = []
        self.count = 0
        for step in steps:
            for x in dict.fromkeys(x for x in step.operands if isinstance(x, Lazy)):
                if last_use[x] is step and x not in results and (k := self.steps[x]) is not None:
                    free.append(k)
            writes = isinstance(step.function, np.ufunc) or step.function is _widened
            if writes and step.shape == self.band.shape and not free:
                free, self.count = [self.count], self.count + 1
            self.steps[step] = free.pop() if writes and step.shape == self.band.shape else None
        self.buffers: dict[Shape, list[Array]] = {}

    def __call__(self, tile: Box) -> list[Array]:
        """They hold until the next call."""
        if (shape := extent(tile)) not in self.buffers:
            self.buffers[shape] = [_buffer(shape, self.band.order) for _ in range(self.count)]
        buffers, values = self.buffers[shape], dict[Lazy, Array]()
        for step, k in self.steps.items():
            operands = [values[x] if type(x) is Lazy else _of(tile, x) for x in step.operands]
            if k is None:
                values[step] = np.asarray(step.function(*operands), float)
            else:
                values[step] = step.function(*operands, out=buffers[k])
        return [values[x] for x in self.results]


def _in_order(arrays: Sequence[Any], seen: set[Lazy]) -> Iterator[Lazy]:
    for x in arrays:
        if isinstance(x, Lazy) and x not in seen:
            seen.add(x)
            yield from _in_order(x.operands, seen)
            yield x


def _of(tile: Box, x: Any) -> Any:
    return x[meeting(tile, shape)] if (shape := getattr(x, "shape", ())) else x


def _buffer(shape: Shape, order: Sequence[int]) -> Array:
    memory = np.empty(prod(shape) + CACHE_LINE // 8)
    aligned = memory[-memory.ctypes.data % CACHE_LINE // 8 :][: prod(shape)]
    return aligned.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).tolist())
