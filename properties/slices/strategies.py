"""Hypothesis strategies for recipes, and seeded draws from them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from threading import Lock
from typing import Any, TypeVar, get_args

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from weightcheck.impls.interface import Layout
from weightcheck.properties.slices.recipes import (
    COTANGENTS,
    HIGHEST,
    LOWEST,
    MAX_RANK,
    PATTERNS,
    Recipe,
    Shape,
)

T = TypeVar("T")

DRAWN_SIZE = 2**13  # the sweep has the larger cases
ENTROPY = 2048  # bytes for one example
_HYPOTHESIS = Lock()

SIDES = st.integers(1, 7) | st.integers(1, 3)
LONG_SIDES = st.builds(lambda k, offset: 2**k + offset, st.integers(3, 12), st.integers(-1, 1))
SCALES = st.integers(0, HIGHEST - LOWEST).map(lambda step: LOWEST + step)
LAYOUTS = st.sampled_from(get_args(Layout))


def _some(elements: st.SearchStrategy[T]) -> st.SearchStrategy[tuple[T, ...]]:
    return st.integers(1, 4).flatmap(lambda count: st.tuples(*[elements] * count))


@st.composite
def shapes(draw: st.DrawFn, min_rank: int, max_size: int) -> Shape:
    shape = [draw(SIDES) for _ in range(draw(st.sampled_from(range(min_rank, MAX_RANK + 1))))]
    if draw(st.booleans()):
        shape[draw(st.sampled_from(range(len(shape))))] = draw(LONG_SIDES | st.integers(8, 4096))
    while prod(shape) > max_size:
        shape[shape.index(max(shape))] //= 2
    return tuple(shape)


@st.composite
def recipes(
    draw: st.DrawFn,
    orders: Sequence[float],
    whole: bool,
    min_rank: int = 1,
    max_size: int = DRAWN_SIZE,
    fillings: int = 1,
) -> list[Recipe]:
    """Recipes that share a shape and parameters, and differ in their values."""
    shape = draw(shapes(min_rank, max_size))
    dim = draw(st.sampled_from([*range(-len(shape), len(shape)), *[None] * whole]))
    limit = draw(st.sampled_from([*range(LOWEST, HIGHEST + 1), None]))
    shared = Recipe(shape, dim, p=draw(st.sampled_from(orders)), limit=limit)
    around_limit = st.sampled_from(range(limit or 0, min((limit or 0) + 4, HIGHEST) + 1))
    return [
        replace(
            shared,
            patterns=draw(_some(st.sampled_from(list(PATTERNS)))),
            scales=draw(_some(SCALES | around_limit)),
            cotangents=draw(_some(st.sampled_from(list(COTANGENTS)))),
            layouts=(draw(LAYOUTS.filter(lambda layout: layout != "expanded")), draw(LAYOUTS)),
            near=draw(st.integers(0, 3)) == 3,
            seed=draw(st.integers(0, 2**32 - 1)),
        )
        for _ in range(fillings)
    ]


def examples(strategy: st.SearchStrategy[T], seed: int) -> Iterator[T]:
    """Endless examples that depend on the seed alone.

    Hypothesis's own search also draws on the constants of whatever modules are loaded, so it
    gets seeded bytes through its fuzzing interface instead.
    """
    rng, drawn = np.random.default_rng(seed), list[T]()

    @settings(database=None, deadline=None)
    @given(strategy)
    def keep(example: T) -> None:
        drawn.append(example)

    test: Any = keep
    while True:
        with _HYPOTHESIS:
            test.hypothesis.fuzz_one_input(rng.bytes(ENTROPY))
        if drawn:
            yield drawn.pop()
