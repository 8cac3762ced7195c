"""Comparisons, choices and maxima. At a tie either side's gradient is right, element by element.

A condition is 1 or 0. Its error is 1 where code may find otherwise, and TIE at an exact tie.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mpmath import fdot, mpf

from weightcheck.oracles.bounded import Bounded
from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.formats import Array
from weightcheck.oracles.primitives.elementary import (
    FROZEN,
    Node,
    Primitive,
    exactly,
    scalar,
    straddles,
)
from weightcheck.oracles.reductions import greatest, total

TIE = 2.0**-200

Relation = Callable[[Any, Any], Any]


def _compare(a: Bounded, b: Bounded, relation: Relation) -> Bounded:
    doubt = np.where(a.error + b.error == 0, TIE, 1) * straddles(a, b)
    holds = relation(a.value, b.value).astype(a.arithmetic.carrier)
    return Bounded(holds, doubt.astype(a.arithmetic.carrier), a.arithmetic)


COMPARE = Primitive(
    "comparison",
    exact=lambda a, b, relation: relation(a, b).astype(int).astype(object) * mpf(1),
    bound=_compare,
    kinks=lambda smoothness, *_, relation: FROZEN.kinks([np.minimum(*smoothness)], None),
)


def _select(condition: Bounded, a: Bounded, b: Bounded, doubt: float) -> Bounded:
    return a.where(condition.value != 0, b, ~(condition.error < doubt))


def _select_kinks(smoothness: Sequence[Any], condition: Bounded, *_: Bounded, doubt: float) -> Any:
    return np.minimum(smoothness[0], np.where(condition.value != 0, *smoothness[1:]))


# `doubt` is the error of the condition from which either choice is right.
SELECT: Primitive = Primitive(
    "choice",
    exact=lambda condition, a, b, doubt: np.asarray(np.where(condition != 0, a, b)),
    bound=_select,
    pullbacks=(
        None,
        lambda c, _, condition, a, b, doubt: SELECT(condition, c, exactly(0), doubt=TIE),
        lambda c, _, condition, a, b, doubt: SELECT(condition, exactly(0), c, doubt=TIE),
    ),
    kinks=_select_kinks,
)


def select(condition: Node, a: Node, b: Node) -> Node:
    return SELECT(condition, a, b, doubt=1 / 2)


def maximum(a: Node, b: Node) -> Node:
    return select(COMPARE(a, b, relation=operator.gt), a, b)


def _reach(x: Bounded) -> tuple[Array, Array]:
    """The least and the most that each element may be. An infinity is what it is."""
    error = np.where(np.isinf(x.value), 0, x.error)
    return x.value - error, x.value + error


def _largest(x: Bounded, _: Bounded) -> Bounded:
    value, low, high = map(greatest, (x.value, *_reach(x)))
    error = np.where(np.isinf(value), 0, np.maximum(high - value, value - low))
    return Bounded(value, error, x.arithmetic)


def _winners(x: Bounded) -> Bounded:
    low, high = _reach(x)
    ties, contenders = x.value == greatest(x.value), ~(high < greatest(low))
    doubt = contenders & (total(contenders) > 1)
    shares = ties / total(ties).astype(x.value.dtype)
    return Bounded(shares, doubt.astype(x.value.dtype), x.arithmetic)


def _exact_winners(x: Array) -> Array:
    ties = (x == max(x)).astype(int)
    return np.asarray(ties.astype(object) / mpf(int(ties.sum()) or 1))


_WINNERS = Primitive("share in the maximum", _exact_winners, _winners, kinks=FROZEN.kinks)
_LARGEST = Primitive(
    "maximum",
    exact=lambda x, shares: scalar(fdot(x[shares != 0], shares[shares != 0])),
    bound=_largest,
    pullbacks=[lambda c, _, x, shares: c * shares],
    # A lost element shows only where it is the largest, and padding where all are negative.
    tight=[Filling(("ramp", "negative", "positive")), Filling(("pair", "single", "spike"))],
)


def largest(x: Node) -> Node:
    return _LARGEST(x, _WINNERS(x))
