"""Arrays of any shape on top of a formula's flat nodes."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any, Literal

import numpy as np

from weightcheck.oracles.bounded import Arithmetic
from weightcheck.oracles.formats import Array
from weightcheck.oracles.primitives.elementary import Node, blurred, exactly
from weightcheck.oracles.primitives.functions import QUOTIENT
from weightcheck.oracles.primitives.matrices import MATMUL
from weightcheck.oracles.primitives.moments import affine, mean_of
from weightcheck.oracles.primitives.moving import JOIN, TABLE, gather, table
from weightcheck.oracles.primitives.norms import RESCALED
from weightcheck.oracles.views import Shape

Axes = int | Sequence[int] | None

WIDEST = 2**25  # elements of one step; its bounds then take some gigabytes


class Untraceable(BaseException):
    """Names a step. It is no Exception, so that a reference cannot catch it and go another way."""


@dataclass(frozen=True)
class Meaning:
    """What some numbers are known to be, so that a statistic written by hand gets its own bound."""

    kind: Literal["mean", "deviations", "square", "products"]
    layout: Array  # the index under which it holds
    of: "Symbol"
    axes: tuple[int, ...] = ()


@dataclass(eq=False)
class Source:
    node: Node
    width: int
    varies: bool  # with the inputs
    meaning: Meaning | None = None
    _views: dict[tuple[Shape, bytes, bool], Node] = field(default_factory=dict)

    def at(self, index: Array, rescaled: bool = False) -> Node:
        """One node for each view, since code may sum all the gradients that reach it at once."""
        _checked(index.size)
        if (key := (index.shape, index.tobytes(), rescaled)) not in self._views:
            is_whole = np.array_equal(index, np.arange(self.width))
            node = self.node if is_whole else gather(self.node, index)
            self._views[key] = RESCALED(self.at(index)) if rescaled else node
        return self._views[key]


@dataclass(frozen=True, eq=False)
class Symbol:
    """Each element is a place in one node, so a view is only another index."""

    source: Source
    index: Array

    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to us

    @staticmethod
    def new(node: Node, shape: Shape, varies: bool = True) -> "Symbol":
        width = _checked(prod(shape))
        return Symbol(Source(node, width, varies), np.arange(width).reshape(shape))

    @property
    def shape(self) -> Shape:
        return self.index.shape

    @property
    def flat(self) -> Node:
        return self.source.at(self.index.ravel())

    @property
    def numbers(self) -> Array | None:
        """Those of a constant that no step has computed."""
        node = self.source.node
        return np.asarray(node.settings["numbers"][self.index]) if node.primitive is TABLE else None

    def moved(self, move: Callable[[Array], Any]) -> "Symbol":
        return Symbol(self.source, np.asarray(move(self.index)))

    def reshape(self, *shape: int) -> "Symbol":
        return self.moved(lambda index: index.reshape(shape))

    def is_like(self, other: "Symbol") -> bool:
        return self.source is other.source and np.array_equal(self.index, other.index)

    def means(self, kind: Any, of: "Symbol", axes: tuple[int, ...] = ()) -> "Symbol":
        self.source.meaning = Meaning(kind, self.index, of, axes)
        return self

    def meaning(self, kind: str) -> Meaning | None:
        known = self.source.meaning
        fits = known and known.kind == kind and np.array_equal(known.layout, self.index)
        return known if fits else None

    def __add__(self, other: Any) -> "Symbol":
        other = symbol(other)
        return each(operator.add, _beside(self, other), _beside(other, self))

    def __sub__(self, other: Any) -> "Symbol":
        mean = symbol(other).source.meaning
        if mean and mean.kind == "mean" and mean.of.is_like(self):
            layout, index = np.broadcast_arrays(mean.layout, other.index, self.index)[:2]
            if layout.shape == self.shape and np.array_equal(layout, index):
                return along(_centred, mean.axes, self, rescaled=True).means(
                    "deviations", self, mean.axes
                )
        return self + -symbol(other)

    def __mul__(self, other: Any) -> "Symbol":
        return self**2 if self.is_like(symbol(other)) else each(operator.mul, self, other)

    def __truediv__(self, other: Any) -> "Symbol":
        return each(QUOTIENT, self, other)

    def __pow__(self, exponent: float) -> "Symbol":
        result = each(lambda x: x**exponent, self)
        return result.means("square", self) if exponent == 2 else result

    def __neg__(self) -> "Symbol":
        return each(operator.neg, self)

    def __rsub__(self, other: Any) -> "Symbol":
        return symbol(other) - self

    def __rtruediv__(self, other: Any) -> "Symbol":
        return symbol(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def __matmul__(self, other: "Symbol") -> "Symbol":
        """As NumPy's. A vector's axis is left in, with a length of 1."""
        a, b = np.atleast_2d(self.index), other.index
        b = b[:, None] if b.ndim == 1 else b
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        (m, k), n = a.shape[-2:], b.shape[-1]
        if b.ndim == 2:  # one tall product
            sides = (1, prod(stack) * m, k, n)
        else:
            a, b = (np.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
            sides = (prod(stack), m, k, n)
        left, right = self.source.at(a.ravel()), other.source.at(b.ravel())
        node = MATMUL(left, right, sides=sides, tf32=False)
        result = Symbol.new(node, (*stack, m, n), self.source.varies or other.source.varies)
        return result.means("products", Symbol(self.source, a))


def symbol(value: Any) -> Symbol:
    """A number or an array becomes a constant."""
    if isinstance(value, Symbol):
        return value
    if np.iscomplexobj(value):
        raise Untraceable("a complex number")
    numbers = np.asarray(value, float)
    distinct, index = np.unique(numbers, return_inverse=True)
    return Symbol(Source(table(distinct), len(distinct), False), index.reshape(numbers.shape))


def _centred(x: Node) -> Node:
    return affine(x, mean_of(x), exactly(1))


def _beside(term: Symbol, other: Symbol) -> Symbol:
    """What is added to a sum of products may be the first of its terms."""
    if not (known := other.source.meaning) or known.kind != "products":
        return term
    return each(lambda x: blurred(x, partial(_additions, terms=known.of.shape[-1])), term)


def _additions(arithmetic: Arithmetic, terms: int) -> Any:
    return arithmetic.additions(terms + 1) * arithmetic.addition / arithmetic.step


def each(f: Callable[..., Node], *operands: Any) -> Symbol:
    """Element by element, with broadcasting."""
    symbols = list(map(symbol, operands))
    shape, varies = np.broadcast_shapes(*(x.shape for x in symbols)), _vary(symbols)
    if all(x.source.width == 1 for x in symbols):
        source = Source(f(*(x.source.node for x in symbols)), 1, varies)
        return Symbol(source, np.zeros(shape, int))
    nodes = (
        x.source.node if x.source.width == 1 else x.source.at(_spread(x, shape).ravel())
        for x in symbols
    )
    return Symbol.new(f(*nodes), shape, varies)


def axes_of(x: Symbol, axes: Axes) -> tuple[int, ...]:
    rank = len(x.shape)
    if axes is None or not rank:
        return tuple(range(rank))
    return tuple(sorted(int(axis) % rank for axis in np.atleast_1d(axes)))


def along(
    f: Callable[..., Node],
    axes: Axes,
    x: Symbol,
    *others: Any,
    reduces: bool = False,
    rescaled: bool = False,
) -> Symbol:
    """f on each slice that runs along these axes. A reduction leaves them in, with length 1."""
    axes = axes_of(x, axes)
    order = (*(axis for axis in range(len(x.shape)) if axis not in axes), *axes)
    length = prod(x.shape[axis] for axis in axes)
    if not (count := x.index.size // max(length, 1)):
        raise ValueError("an array is empty")

    def rows(y: Symbol, rescaled: bool = False) -> Node:
        index = _spread(y, x.shape).transpose(order).reshape(count, length)
        return y.source.at(index[0] if count == 1 else index, rescaled)

    given = [None if other is None else symbol(other) for other in others]
    node = f(rows(x, rescaled), *(y and rows(y) for y in given))
    shape = tuple(1 if reduces and axis in axes else x.shape[axis] for axis in order)
    node = node if count == 1 else gather(node, np.arange(prod(shape)))
    result = Symbol.new(node, shape, _vary(filter(None, [x, *given])))
    return result.moved(lambda index: index.transpose(np.argsort(order).tolist()))


def together(symbols: Sequence[Symbol]) -> list[Symbol]:
    """The same arrays in one node, so that elements can move from one to another."""
    sources = list(dict.fromkeys(x.source for x in symbols))
    starts = dict(zip(sources, np.cumsum([0, *(x.width for x in sources)]), strict=False))
    whole = _joined(sources)
    return [Symbol(whole, x.index + starts[x.source]) for x in symbols]


def _joined(sources: Sequence[Source]) -> Source:
    if len(sources) == 1:
        return sources[0]
    a, b = _joined(sources[: len(sources) // 2]), _joined(sources[len(sources) // 2 :])
    node = JOIN(a.node, b.node, lengths=(a.width, b.width))
    return Source(node, a.width + b.width, a.varies or b.varies)


def rearranged(move: Callable[..., Any], symbols: Sequence[Symbol], blank: float = 0) -> Symbol:
    """`move` only copies elements of its arrays. Where it puts a zero, the blank goes."""
    filler, *parts = together([symbol(blank), *symbols])
    index = np.asarray(move(*(x.index for x in parts)))
    _checked(index.size)
    return Symbol(filler.source, index.astype(int))


def _checked(width: int) -> int:
    if width > WIDEST:
        raise ValueError(f"a step has {width:,} elements, and at most {WIDEST:,} can be judged")
    return width


def _spread(x: Symbol, shape: Shape) -> Array:
    return np.broadcast_to(x.index, shape)


def _vary(symbols: Iterable[Symbol]) -> bool:
    return any(x.source.varies for x in symbols)
