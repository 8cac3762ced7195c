"""One element of a definition's value, or of its derivatives, in mpmath."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import mpmath
import numpy as np
from mpmath import mpf

from weightcheck.oracles.formats import Array

# value:   y
# reverse: the gradient of ⟨y, cotangent⟩ for each input
# forward: the derivative of y along the tangents
# second:  the gradient of ⟨reverse, tangents⟩ for each input, then for the cotangent
Quantity = Literal["value", "reverse", "forward", "second"]
ORDER: dict[Quantity, int] = {"value": 0, "reverse": 1, "forward": 1, "second": 2}


def to_mpmath(values: Array) -> Array:
    """Flat."""
    return np.array(list(map(mpf, values.astype(float).ravel().tolist())), object)


@dataclass(frozen=True)
class Point:
    """A definition from flat arrays to a flat array, and where it is to be taken."""

    f: Callable[..., Sequence[mpf]]
    inputs: Sequence[Array]
    cotangent: Array | None = None
    tangents: Sequence[Array] = ()

    def element(self, what: Quantity, position: int, index: int) -> mpf:
        """Of the array at this position among those that `what` stands for."""
        if what == "value":
            return self._value[index]
        tangents = [] if what == "reverse" else [self._tangents]
        if what == "forward" or position == len(self.inputs):
            return self._derivative(lambda y: y[index], tangents)
        return self._derivative(self._weighted, [self._axis(position, index), *tangents])

    @cached_property
    def _x(self) -> list[Array]:
        return list(map(to_mpmath, self.inputs))

    @cached_property
    def _value(self) -> Sequence[mpf]:
        return self.f(*self._x)

    @cached_property
    def _scales(self) -> list[mpf]:
        """Steps must be small beside the inputs, which may themselves be 10⁻³⁰⁰."""
        return [mpf(float(np.abs(x.astype(float)).max())) for x in self.inputs]

    @cached_property
    def _tangents(self) -> "Direction":
        tangents = list(map(to_mpmath, self.tangents))

        def move(x: list[Array], step: mpf) -> list[Array]:
            return [a + t * step for a, t in zip(x, tangents, strict=True)]

        return Direction(move, min(filter(None, self._scales), default=mpf(1)))

    def _axis(self, position: int, index: int) -> "Direction":
        def move(x: list[Array], step: mpf) -> list[Array]:
            changed = x[position].copy()
            changed[index] += step
            return [*x[:position], changed, *x[position + 1 :]]

        return Direction(move, self._scales[position] or mpf(1))

    def _weighted(self, y: Sequence[mpf]) -> mpf:
        """⟨y, cotangent⟩ over the defined elements. What depends on any other is not judged."""
        assert self.cotangent is not None
        pairs = zip(self.cotangent.astype(float).ravel().tolist(), y, strict=True)
        return mpmath.fdot((c, yi) for c, yi in pairs if c and mpmath.isfinite(yi))

    def _derivative(self, of: Callable[[Sequence[mpf]], mpf], along: list["Direction"]) -> mpf:
        def moved(*steps: mpf) -> mpf:
            x = self._x
            for step, direction in zip(steps, along, strict=True):
                x = direction.move(x, step * direction.scale)
            return of(self.f(*x))

        order = len(along)
        return mpmath.diff(moved, [0] * order, [1] * order) / mpmath.fprod(d.scale for d in along)


@dataclass(frozen=True)
class Direction:
    move: Callable[[list[Array], mpf], list[Array]]  # the inputs, after a step this way
    scale: mpf
