"""Hypothesis strategies for recipes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar, get_args

from hypothesis import strategies as st

from weightcheck.impls.interface import Layout
from weightcheck.properties.slices.recipes import (
    COTANGENTS,
    HIGHEST,
    LOWEST,
    PATTERNS,
    Recipe,
)
from weightcheck.properties.strategies import shapes

T = TypeVar("T")

DRAWN_SIZE = 2**13  # the sweep has the larger cases
SCALES = st.integers(0, HIGHEST - LOWEST).map(lambda step: LOWEST + step)
LAYOUTS = st.sampled_from(get_args(Layout))
WRITABLE = st.sampled_from([layout for layout in get_args(Layout) if layout != "expanded"])


def _some(elements: st.SearchStrategy[T]) -> st.SearchStrategy[tuple[T, ...]]:
    return st.integers(1, 4).flatmap(lambda count: st.tuples(*[elements] * count))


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
            layouts=(draw(WRITABLE), draw(WRITABLE), draw(LAYOUTS)),
            near=draw(st.integers(0, 3)) == 3,
            seed=draw(st.integers(0, 2**32 - 1)),
        )
        for _ in range(fillings)
    ]
