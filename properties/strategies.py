"""Hypothesis strategies that all operations use, and seeded draws from a strategy."""

from collections.abc import Iterator
from math import prod
from threading import Lock
from typing import Any, TypeVar

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

T = TypeVar("T")

MAX_RANK = 5
ENTROPY = 2048  # bytes for one example
_HYPOTHESIS = Lock()

SIDES = st.integers(1, 7) | st.integers(1, 3)
LONG_SIDES = st.builds(lambda k, offset: 2**k + offset, st.integers(3, 12), st.integers(-1, 1))


@st.composite
def shapes(draw: st.DrawFn, min_rank: int, max_size: int) -> tuple[int, ...]:
    shape = [draw(SIDES) for _ in range(draw(st.sampled_from(range(min_rank, MAX_RANK + 1))))]
    if draw(st.booleans()):
        shape[draw(st.sampled_from(range(len(shape))))] = draw(LONG_SIDES | st.integers(8, 4096))
    while prod(shape) > max_size:
        shape[shape.index(max(shape))] //= 2
    return tuple(shape)


def examples(strategy: st.SearchStrategy[T], seed: int) -> Iterator[T]:
    """Endless examples that depend on the seed alone."""
    drawn = list[T]()

    @settings(database=None, deadline=None)
    @given(strategy)
    def keep(example: T) -> None:
        drawn.append(example)

    return fuzzed(keep, drawn, seed)


def fuzzed(test: Any, drawn: list[T], seed: int) -> Iterator[T]:
    """What a Hypothesis test appends to `drawn`, run after run.

    Hypothesis's own search also draws on the constants of whatever modules are loaded, so the test
    gets seeded bytes through its fuzzing interface instead.
    """
    rng = np.random.default_rng(seed)
    while True:
        with _HYPOTHESIS:
            test.hypothesis.fuzz_one_input(rng.bytes(ENTROPY))
        if drawn:
            yield drawn.pop()
