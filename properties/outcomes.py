"""What a check can come to: judged, violated, or not judged."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import numpy as np

from weightcheck.impls.interface import Call
from weightcheck.oracles.formats import Array
from weightcheck.oracles.oracle import Expected


@dataclass(frozen=True)
class Judged:
    informative: bool = True  # an all-zero answer would have failed
    budget_used: float = 0.0  # the largest error ÷ budget
    samples: int = 0  # random values that were looked at
    scale_error: float = inf  # the smallest that would have shown

    def __or__(self, other: "Judged") -> "Judged":
        return Judged(
            self.informative or other.informative,
            max(self.budget_used, other.budget_used),
            max(self.samples, other.samples),
            min(self.scale_error, other.scale_error),
        )


@dataclass(frozen=True)
class Mismatch:
    name: str
    observed: Array
    expected: Expected
    index: tuple[int, ...]  # of the worst element


@dataclass(eq=False)
class Violation(Exception):
    """A property does not hold.

    `assertion` says the same in Python, for the standalone script. It may use `constants` and
    the names that harness/scripts.py lists.
    """

    kind: str  # shrinking keeps it, so as not to slip to another fault
    message: str
    call: Call
    assertion: str = ""
    constants: Mapping[str, Any] = field(default_factory=dict)
    mismatch: Mismatch | None = None
    may_raise: bool = False  # an exception from the target would have been right


class NotJudged(Exception):
    """The property says nothing about this case, or another failure hides the answer."""


class Unsupported(Exception):
    """The target says that it does not implement this case."""


class OutOfPatience(Exception):
    """The target has hung or crashed too often to be called again."""


@contextmanager
def prefixed(circumstance: str) -> Iterator[None]:
    """Any violation inside says under which circumstance it arose."""
    try:
        yield
    except Violation as violation:
        raise replace(violation, message=f"{circumstance}, {violation.message}") from None


def within(call: Call, name: str, observed: Array, expected: Expected, source: str) -> Judged:
    """Hold each element to its budget. `source` computes `observed` in the standalone script."""
    value, budget = expected.value, expected.budget
    with np.errstate(all="ignore"):
        observed = observed.astype(value.dtype)
        error = np.abs(observed - value)
        used = np.where((error == 0) | np.isinf(budget), 0, error / budget)
    worst = used.max(initial=0)
    if worst <= 1:
        return Judged(bool((np.abs(value) > budget).any()), float(worst))

    index = tuple(map(int, np.unravel_index(np.argmax(used), used.shape)))
    how = "outside its error budget" if np.isfinite(observed[index]) else "not finite"
    raise Violation(
        "inaccurate",
        f"{name} is {how}",
        call,
        f"within({source}, low, high)",
        {"low": _inward(value - budget, np.inf), "high": _inward(value + budget, -np.inf)},
        Mismatch(name, observed, expected, index),
    )


def _inward(bound: Array, direction: float) -> Array:
    """The nearest float64 on the inner side, so that the script draws exactly the same line."""
    nearest = bound.astype(np.float64)
    outside = nearest < bound if direction > 0 else nearest > bound
    return np.where(outside, np.nextafter(nearest, direction), nearest)
