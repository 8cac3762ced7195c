"""A search in which Hypothesis steers toward the examples that score highest."""

from collections.abc import Callable
from typing import TypeVar

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.strategies import SearchStrategy

T = TypeVar("T")


class _Stop(BaseException):
    """Not an Exception, which Hypothesis would take for a failed test and try to shrink."""

    def __init__(self, error: Exception | None = None) -> None:
        self.error = error


def search(
    strategy: SearchStrategy[T], score: Callable[[T], float | None], seed: int, count: int
) -> None:
    """Score so many examples, or until one has no score. The seed and the scores fix them all."""

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=(Phase.generate, Phase.target),
        database=None,
        deadline=None,
        derandomize=False,
        backend="hypothesis",
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    @hypothesis.given(strategy)
    def climb(example: T) -> None:
        try:
            found = score(example)
        except Exception as error:
            raise _Stop(error) from None
        if found is None:
            raise _Stop
        hypothesis.target(found)

    try:
        climb()
    except _Stop as stop:
        if stop.error:
            raise stop.error from None
