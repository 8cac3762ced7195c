"""What each block of a reference's memory holds, so that views and writes need no rules."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from weightcheck.oracles.formats import FLOAT16, FORMATS, Array
from weightcheck.oracles.primitives.choices import SELECT
from weightcheck.oracles.primitives.elementary import Node, blurred
from weightcheck.oracles.primitives.moving import GATHER, JOIN, TABLE
from weightcheck.oracles.views import Shape
from weightcheck.tracing.functions import where
from weightcheck.tracing.symbols import Symbol, Untraceable, each, symbol, together

MOST_STEPS = 2**11  # a reference that takes more is looping over elements


@dataclass(frozen=True)
class Span:
    """Where an array lies in its block, in elements."""

    block: int
    size: int  # of the block
    offset: int
    shape: Shape
    strides: Shape
    dtype: str
    owner: Any  # it keeps the block from being freed and used again
    contents: Callable[[], Array]  # the block's actual numbers, flat

    def of(self, places: Array) -> Array:
        return as_strided(
            places[self.offset :], self.shape, [places.itemsize * s for s in self.strides]
        )


class Memory:
    """A block that is not here holds constants, which are read as they are."""

    def __init__(self) -> None:
        self.blocks: dict[int, tuple[Symbol | str, Span]] = {}
        self.widest = self.steps = 0

    def varies(self, span: Span) -> bool:
        held, _ = self.blocks.get(span.block, (None, None))
        return isinstance(held, str) or bool(held and held.source.varies)

    def holds(self, span: Span, value: Symbol) -> bool:
        held, _ = self.blocks.get(span.block, (None, None))
        return isinstance(held, Symbol) and held.source is value.source

    def read(self, span: Span, numbers: Callable[[], Array]) -> Symbol:
        if span.block not in self.blocks:
            return symbol(numbers())
        held, written = self.blocks[span.block]
        if isinstance(held, str):
            raise Untraceable(held)
        if span.dtype != written.dtype:
            raise Untraceable(f"a view of {written.dtype} as {span.dtype}")
        return held.moved(span.of)

    def write(self, span: Span, value: Symbol, is_new: bool = True) -> None:
        """Unless the block is new, the rest of it keeps what it held."""
        self.steps, self.widest = self.steps + 1, max(self.widest, value.source.width)
        if self.steps > MOST_STEPS:
            raise ValueError(f"it takes more than {MOST_STEPS} steps")

        def rest() -> Array:
            span.of(contents := span.contents())[...] = 0
            return contents

        places = np.zeros(span.size, int)
        if prod(span.shape) < span.size and not is_new:
            whole = replace(span, offset=0, shape=(span.size,), strides=(1,))
            old, value = together([self.read(whole, rest), value])
            places = old.index
        span.of(places)[...] = value.index
        self.blocks[span.block] = Symbol(value.source, places), span

    def store(self, span: Span, result: Symbol, since: Node, is_new: bool = True) -> None:
        """A step's result, which overflows where its dtype does. `since` was made before it."""
        if span.dtype == "float16" and result.source.node.number > since.number:
            hold_below(result.source.node, FLOAT16.largest)
        if result.index.size == prod(span.shape):  # or else it is broadcast
            result = result.reshape(*span.shape)
        self.write(span, result, is_new)

    def spoil(self, span: Span, step: str) -> None:
        """It holds what cannot be traced, which matters only if it is read."""
        self.blocks[span.block] = step, span

    def forget(self, span: Span) -> None:
        self.blocks.pop(span.block, None)


def hold_below(node: Node, ceiling: float) -> None:
    """A step that only copies or chooses cannot overflow."""
    if node.primitive not in (TABLE, GATHER, JOIN, SELECT):
        node.ceiling = min(node.ceiling, ceiling)


def in_its_dtype(result: Symbol, name: str, operands: Iterable[str], dtype: str) -> Symbol:
    """A sum of conditions means "or", and a whole number from floats was cut."""
    if dtype == "bool":
        return where(result, 1, 0) if name in ("add", "matmul", "dot", "einsum", "sum") else result
    if dtype not in FORMATS and any(kind in FORMATS for kind in operands):
        raise Untraceable(f"{name} in {dtype}")
    return result


def cast(x: Symbol, old: str, new: str) -> Symbol:
    """A cast changes nothing in the mathematics, but it may overflow."""
    if new == "bool":
        return x if old == "bool" else where(x, 1, 0)
    if new not in FORMATS and "float" in old + new:
        raise Untraceable(f"a cast to {new}")
    return each(lambda y: blurred(y, 0), x) if new == "float16" != old else x
