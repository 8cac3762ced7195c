"""What a check can come to: judged, violated, or not judged."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import numpy as np

from weightcheck.impls.interface import Call, Trouble
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array


@dataclass(frozen=True)
class Mismatch:
    """What was observed beside what is right, and the element that uses most of its budget."""

    name: str
    observed: Array
    expected: Expected
    index: tuple[int, ...]


@dataclass(frozen=True)
class Judged:
    informative: bool = True  # an all-zero answer would have failed
    budget_used: float = 0.0  # the largest error ÷ budget
    samples: int = 0  # random values that were looked at
    scale_error: float = inf  # the smallest that would have shown
    nearest: Mismatch | None = None  # to failing, among the values of the fast tier

    def __or__(self, other: "Judged") -> "Judged":
        less, more = sorted((self, other), key=lambda judged: judged.budget_used)
        return Judged(
            self.informative or other.informative,
            more.budget_used,
            max(self.samples, other.samples),
            min(self.scale_error, other.scale_error),
            more.nearest or less.nearest,
        )


@dataclass(eq=False)
class Violation(Exception):
    """A property does not hold.

    `assertion` says the same in Python, for the standalone script. It may use `constants` and
    the names that weightcheck/reproduce/verbatim.py lists.
    """

    kind: str  # shrinking keeps it, so as not to slip to another fault
    message: str
    call: Call
    assertion: str = ""
    constants: Mapping[str, Any] = field(default_factory=dict)
    mismatch: Mismatch | None = None
    may_raise: bool = False  # an exception from the target would have been right
    facts: Mapping[str, Any] = field(default_factory=dict)  # the record of a layer's steps


class NotJudged(Exception):
    """The property says nothing about this case, or another failure hides the answer."""


class Refused(NotJudged):
    """The target raised on an optional form, as it may."""

    def __init__(self, trouble: Trouble) -> None:
        super().__init__(trouble.detail if trouble.kind == "raised" else f"raised {trouble.detail}")
        self.trouble = trouble


class Outside(NotJudged):
    """The case lies outside the declared domain, so the target does not get it."""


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
    used = expected.used(observed)
    if not used.size or (worst := used.flat[flat := np.argmax(used)]) < 0:
        return Judged(informative=False)
    index = tuple(map(int, np.unravel_index(flat, used.shape)))
    mismatch = Mismatch(name, observed, expected, index)
    if worst <= 1:
        informative = bool((np.abs(value) > budget).any())
        return Judged(informative, float(worst), nearest=mismatch if expected.exact else None)

    how = "outside its error budget" if np.isfinite(observed[index]) else "not finite"
    raise Violation(
        "inaccurate",
        f"{name} is {how}",
        call,
        f"within({source}, low, high)",
        {"low": _inward(value - budget, np.inf), "high": _inward(value + budget, -np.inf)},
        mismatch,
    )


def _inward(bound: Array, direction: float) -> Array:
    """The nearest float64 on the inner side, so that the script draws exactly the same line."""
    nearest = bound.astype(np.float64)
    outside = nearest < bound if direction > 0 else nearest > bound
    return np.where(outside, np.nextafter(nearest, direction), nearest)
