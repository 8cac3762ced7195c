"""Renorm: slices with ‖x‖ₚ > maxnorm are scaled to it. Two constraints are forms of it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import numpy as np
from mpmath import nan

from weightcheck.oracles.bounded import LIBRARY_UNITS, Arithmetic, Bounded
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.primitives.elementary import (
    ABOVE,
    WHERE,
    Node,
    Primitive,
    blurred,
    constant,
    exactly,
    untouched,
)
from weightcheck.oracles.primitives.norms import exact_guard, exact_norm, guard, norm
from weightcheck.oracles.views import Shape


def definition(x: Array, p: float, maxnorm: float, convention: Convention) -> Array:
    n = exact_norm(x, p)
    if n <= maxnorm and convention.rescale == "above":
        return x
    guarded = exact_guard(n, convention)
    return np.asarray(x * min(n, maxnorm) / guarded if guarded else x * nan)


def formula(x: Node, p: float, maxnorm: float, convention: Convention, parts: int = 0) -> Node:
    """With `parts`, a slice is spread over so many arrays, each of which may get its own norm."""
    if maxnorm == inf and convention.rescale == "above":
        return untouched(x)
    if maxnorm == 0 and (convention.eps or convention.rescale == "above"):
        return x * exactly(0)  # zero everywhere, so it has no kink

    kept = untouched(x)  # first, so that its share of the gradient is added last and rounded once
    n, limit = norm(x, p), constant(maxnorm)
    if parts:
        n = blurred(n, partial(_norm_of_norms, parts=parts, p=p))
    guarded = guard(n, convention)
    if convention.rescale == "always":
        return x * (WHERE(ABOVE(n, limit), limit, n) / guarded)
    above = _EXCEEDS(n, limit, guarded)
    divisor = WHERE(_POSSIBLY(above), guarded, exactly(1))  # the idle branch must stay finite
    return WHERE(above, x * (limit / divisor), kept)


def _norm_of_norms(arithmetic: Arithmetic, parts: int, p: float) -> float:
    """The powers of the parts' norms and their sum count 1/p times, and then comes another root."""
    return 2 + (LIBRARY_UNITS + (parts - 1) / p) * arithmetic.addition / arithmetic.step


def _exceeds(n: Bounded, limit: Bounded, guarded: Bounded) -> Bounded:
    """Code may hold either the norm or the guarded norm against the limit."""
    above = ABOVE.bound(n, limit)
    return replace(above, error=above.error | ~above.value & ~limit.surely_above(guarded))


_EXCEEDS = Primitive("> a limit", lambda n, limit, _: n > limit, _exceeds)
_POSSIBLY = Primitive(
    "possibly",
    exact=lambda holds: holds,
    bound=lambda holds: replace(holds, value=holds.value | holds.error, error=np.array(False)),
)


def _constrain(renorm: Callable[..., Any]) -> Callable[..., Any]:
    def constrained(
        x: Any, limit: float, convention: Convention, sizes: Mapping[str, Shape]
    ) -> Any:
        return renorm(x, 2.0, limit if sizes["rest"] else inf, convention)  # a vector is left alone

    return constrained


def _clipped(arrays: Array, maxnorm: float, p: float, convention: Convention) -> Array:
    return definition(arrays, p, maxnorm, convention)


def _clip(
    arrays: Node,
    maxnorm: float,
    p: float,
    split: str,
    widened: str | None,
    convention: Convention,
    sizes: Mapping[str, Shape],
    shapes: tuple[Any, ...] = (),
) -> Node:
    """The list is one tensor cut into rows or unequal parts, or the caller's arrays joined."""
    (rows,) = sizes["row"]
    parts = len(shapes) or (rows if split == "rows" else rows.bit_length())
    y = formula(arrays, p, maxnorm, convention, parts)
    if widened and maxnorm < inf:  # some parts are passed wider, and their results rounded back
        return blurred(y, _where_changed, y)
    return y


def _where_changed(_: Arithmetic, y: Bounded) -> Array:
    return np.asarray(y.error > 0)


ORACLE = Oracle(formula, definition)
CONSTRAIN = Oracle(_constrain(formula), _constrain(definition))
CLIP = Oracle(_clip, _clipped)
