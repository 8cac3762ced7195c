"""A search in which Hypothesis steers toward the examples that score highest."""

from collections.abc import Callable
from random import Random
from typing import Any, TypeVar

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.strategies import SearchStrategy

T = TypeVar("T")


class Chosen(SearchStrategy[T]):
    """What a function makes of `random.choice`, with Hypothesis making the choices.

    They are bare booleans. Into numbers, Hypothesis mixes the constants of whatever modules are
    loaded, so a seed would not fix them. And where a strategy is drawn from twice, it spends five
    examples in six on near copies.
    """

    def __init__(self, make: Callable[[Random], T]) -> None:
        super().__init__()
        self.make = make

    def do_draw(self, data: Any) -> T:
        return self.make(_Bisecting(data.draw_boolean))


class _Bisecting(Random):
    def __init__(self, is_true: Callable[[float], bool]) -> None:
        self.is_true = is_true  # with this probability

    def choice(self, entries: Any) -> Any:
        """Uniform, and always from as many booleans, so that one changes no later choice."""
        for _ in range((len(entries) - 1).bit_length()):
            half = (len(entries) + 1) // 2
            lower, upper = entries[:half], entries[half:] or entries
            entries = upper if self.is_true(len(upper) / (len(lower) + len(upper))) else lower
        return entries[0]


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
