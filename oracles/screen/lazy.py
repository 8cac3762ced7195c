"""Arithmetic on a band of slices that is put off, and then done a tile at a time in cache.

A number for each slice is a plain array. Such factors are gathered in front of a lazy array, so
that a chain of them costs one multiplication, and a sum or a maximum none.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from itertools import count
from math import prod
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from weightcheck.oracles.boxes import Box, cut, extent, meeting, shared_out
from weightcheck.oracles.deferred import Stored
from weightcheck.oracles.formats import Array
from weightcheck.oracles.views import Shape

SHORT_SIDE, LONGEST_DOT = 2**8, 2**13
ONES = np.ones(LONGEST_DOT)
CACHE_LINE = 64  # bytes; vector instructions are twice as fast if they do not straddle one

Values = Any  # a Lazy, a number for each slice, or one for all
T = TypeVar("T")


@dataclass(eq=False)
class Band:
    shape: Shape
    kept: int  # so many axes tell its slices apart
    order: Sequence[int]  # of the axes in memory
    threads: int
    tile_size: int
    known: dict[tuple[Any, ...], Any] = field(default_factory=dict)  # steps and their reductions

    @cached_property
    def tiles(self) -> list[Box]:
        return cut(self.shape, self.tile_size, self.order)

    @cached_property
    def layout(self) -> list[int]:
        """The order of the axes in a buffer. NumPy is slow if the last is short."""
        sides, last = extent(self.tiles[0]), self.order[-1]
        if sides[last] < SHORT_SIDE:
            last = max(reversed(self.order), key=sides.__getitem__)
        return [*(axis for axis in self.order if axis != last), last]

    def laid_out(self, memory: Array, shape: Shape) -> Array:
        ordered = memory[: prod(shape)].reshape([shape[axis] for axis in self.layout])
        return ordered.transpose(np.argsort(self.layout).tolist())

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
        factor, core = split(x)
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
        (f, a), (g, b) = split(self), split(other)
        if a and b:
            a = apply(np.square, a) if a is b else apply(np.multiply, a, b)
        return _scaled(f * g, a or b)

    def __add__(self, other: Values) -> Values:
        (f, a), (g, b) = split(self), split(other)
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
        factor, core = split(self)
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


def is_dense(x: Values) -> bool:
    return isinstance(x, Lazy) and x.is_dense


def terms_of(x: Values) -> list[Values]:
    if isinstance(x, Lazy) and x.function is np.add:
        return [term for part in x.operands for term in terms_of(part)]
    return [x]


def raised(x: Values, p: float) -> Values:
    """|x|ᵖ."""
    factor, core = split(x)
    if not core or abs(p) > 3:  # a high power of either part may leave the range of float64
        return apply(np.power, abs(x), p)
    if p in (1, 2, 3):
        return abs(x) if p == 1 else x * x if p == 2 else abs(x) * (x * x)
    root = apply(np.sqrt, abs(core))
    powers = {0.5: root, 1.5: root * abs(core), -0.5: apply(np.reciprocal, root)}
    return abs(factor) ** p * (powers.get(p) or apply(np.power, abs(core), p))


def inverse(x: Values) -> Values:
    factor, core = split(x)
    return _scaled(np.reciprocal(factor), core and apply(np.reciprocal, core))


def chosen(holds: Values, a: Values, b: Values) -> Values:
    """a where it is 1, and b where it is 0. np.where is slow, since it branches."""
    if isinstance(holds, Lazy) and holds.function is np.greater:
        high, low = holds.operands
        if _are_same(a, high) and _are_same(b, low):
            return apply(np.clip, a, b, np.inf)
        if _are_same(b, high) and _are_same(a, low):
            return apply(np.clip, a, -np.inf, b)
        if _are_same(b, high) and _is_clipped_below(a, low, b):
            return apply(np.clip, low, a.operands[1], b)
    return holds * a + (1 - holds) * b


def _are_same(a: Values, b: Values) -> bool:
    return a is b or (Lazy not in (type(a), type(b)) and np.array_equal(a, b))


def _is_clipped_below(y: Values, x: Values, limit: Values) -> bool:
    """Whether y is max(x, low), for a low that is not above the limit."""
    if not isinstance(y, Lazy) or y.function is not np.clip:
        return False
    clipped, low, high = y.operands
    is_plain = clipped is x and Lazy not in (type(low), type(limit)) and _are_same(high, np.inf)
    return is_plain and bool(np.all(low <= limit))


def reaches_peak(x: Values, band: Band) -> Values:
    """1 where |x| is the slice's largest, and else 0."""
    _, core = split(x)
    return apply(np.equal, abs(core), *band.reduced((np.maximum, abs(core)))) if core else 1.0


def split(x: Values) -> tuple[Any, Lazy | None]:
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


def as_given(x: Values) -> Stored | None:
    """The input that it is, if it is one."""
    return x.operands[0] if isinstance(x, Lazy) and x.function is _widened else None


def in_hardware(x: Array) -> Array:
    """NumPy's loops for half precision are slow, even the cast from bfloat16 to float64."""
    return x.astype(np.float32) if x.itemsize == 2 else x


def _widened(x: Array, out: Array | None = None) -> Array:
    if out is None:
        return x.astype(float)
    out[...] = in_hardware(x)
    return out


def _share(ufunc: np.ufunc, x: Lazy, axes: tuple[int, ...]) -> Lazy:
    """That of one tile in a reduction."""
    band = x.band
    operands: tuple[Any, ...] = (x,)
    function = partial(ufunc.reduce, axis=axes, keepdims=True)
    if ufunc is np.add:
        is_product, last = x.function in (np.square, np.multiply), len(band.shape) - 1
        factors = (x.operands * 2)[:2] if is_product else (x,)
        is_whole = all(np.shape(y)[-1:] == x.shape[-1:] for y in factors)
        if band.layout[-1] == last and last in axes:
            function, operands = partial(_dot, axes), factors if is_whole else (x,)
        else:
            function, operands = partial(_sum_of_products, axes), factors
    elif x.function is np.abs and (given := as_given(x.operands[0])) is not None:
        function, operands = partial(_peak, axes), (given,)
    return Lazy(band, function, operands, band.without(axes), True)


def _peak(axes: tuple[int, ...], x: Array) -> Array:
    x = in_hardware(x)
    return np.asarray(np.maximum(x.max(axes, keepdims=True), -x.min(axes, keepdims=True)))


def _dot(axes: tuple[int, ...], a: Array, b: Array | None = None) -> Array:
    """The fastest sum, of products or not. BLAS would start threads for a longer one."""
    end, dots = a.shape[-1] // LONGEST_DOT * LONGEST_DOT, np.zeros(())
    if end:
        runs = (
            x[..., :end].reshape(*x.shape[:-1], -1, LONGEST_DOT) for x in (a, b) if x is not None
        )
        dots = np.vecdot(next(runs), next(runs, ONES[:LONGEST_DOT])).sum(-1)
    if end < a.shape[-1]:
        dots = dots + np.vecdot(
            a[..., end:], ONES[: a.shape[-1] - end] if b is None else b[..., end:]
        )
    return np.asarray(np.add.reduce(dots[..., None], axes, keepdims=True))


def _sum_of_products(axes: tuple[int, ...], *factors: Array) -> Array:
    every = list(range(factors[-1].ndim))
    operands: list[Any] = [item for x in factors for item in (x, every[: np.ndim(x)])]
    total = np.einsum(*operands, [axis for axis in every if axis not in axes])
    return np.asarray(total[tuple([None if axis in axes else slice(None) for axis in every])])


def _accumulated(shares: Sequence[tuple[np.ufunc, Lazy]], tiles: Sequence[Box]) -> list[Array]:
    plan = Plan([x for _, x in shares], [])
    totals = [np.full(x.shape, 0.0 if ufunc is np.add else -np.inf) for ufunc, x in shares]
    for tile in tiles:
        place = meeting(tile, totals[0].shape)
        for (ufunc, _), total, share in zip(shares, totals, plan(tile), strict=True):
            ufunc(so_far := total[place], share, out=so_far)
    return totals


class Plan:
    """The steps to some lazy arrays, with a few buffers between them. Each thread needs its own."""

    def __init__(self, results: Sequence[Lazy], memory: list[Array]) -> None:
        """Plans that take turns may share their memory, to which each adds what it lacks."""
        self.band, steps = results[0].band, list(_in_order(results, set()))
        given = {id(x): x for step in steps for x in step.operands if not isinstance(x, Lazy)}
        places = {key: k for k, key in enumerate([*given, *map(id, steps)])}
        self.given = [(x, _meeting(np.shape(x))) for x in given.values()]
        self.results = [places[id(x)] for x in results]
        buffers = _allotted(steps, results)
        self.steps = [
            (step.function, [places[id(x)] for x in step.operands], buffers.get(step))
            for step in steps
        ]
        memory += [
            _aligned(self.band.tile_size) for _ in range(len(memory), len({*buffers.values()}))
        ]
        self.memory = list(memory)
        self.buffers: dict[Shape, list[Array]] = {}

    def __call__(self, tile: Box) -> list[Array]:
        """They hold until the next call."""
        if (buffers := self.buffers.get(shape := extent(tile))) is None:
            buffers = self.buffers[shape] = [self.band.laid_out(x, shape) for x in self.memory]
        sides = (*tile, slice(0, 1))
        values = [x[meet(sides)] if meet else x for x, meet in self.given]
        for function, places, k in self.steps:
            operands = [values[place] for place in places]
            if k is None:
                values.append(np.asarray(function(*operands), float))
            else:
                values.append(function(*operands, out=buffers[k]))
        return [values[place] for place in self.results]


def _allotted(steps: Sequence[Lazy], results: Sequence[Lazy]) -> dict[Lazy, int]:
    """A buffer for each step that can fill one. It takes over that of an operand if it can."""
    last_use = {id(x): step for step in steps for x in step.operands}
    buffers, free, new = dict[Lazy, int](), list[int](), count()
    for step in steps:
        for x in dict.fromkeys(x for x in step.operands if isinstance(x, Lazy)):
            if x in buffers and last_use[id(x)] is step and x not in results:
                free.append(buffers[x])
        writes = isinstance(step.function, np.ufunc) or step.function in (_widened, np.clip)
        if writes and step.shape == step.band.shape:
            buffers[step] = free.pop() if free else next(new)
    return buffers


def _in_order(arrays: Sequence[Any], seen: set[Lazy]) -> Iterator[Lazy]:
    for x in arrays:
        if isinstance(x, Lazy) and x not in seen:
            seen.add(x)
            yield from _in_order(x.operands, seen)
            yield x


def _meeting(shape: Shape) -> Callable[[Box], Box] | None:
    """`meeting` for a tile that ends in one more side, of length 1. It is called very often."""
    axes = [axis if n > 1 else -1 for axis, n in enumerate(shape)]
    return itemgetter(*axes) if axes[1:] else (lambda sides: (sides[axes[0]],)) if axes else None


def _aligned(size: int) -> Array:
    memory = np.empty(size + CACHE_LINE // 8)
    return memory[-memory.ctypes.data % CACHE_LINE // 8 :]
