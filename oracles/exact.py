"""One element of a definition's value, or of its derivatives, in mpmath."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import mpmath
import numpy as np
from mpmath import mpf

from weightcheck.oracles.formats import Array

# value:   y, and any other results
# reverse: the gradient of ⟨y, cotangent⟩, summed over the outputs, for each input
# forward: the derivative of each output along the tangents
# second:  the gradient of ⟨reverse, tangents⟩ for each input, then for each cotangent
Quantity = Literal["value", "reverse", "forward", "second"]
ORDER: dict[Quantity, int] = {"value": 0, "reverse": 1, "forward": 1, "second": 2}

Arrays = Mapping[str, Array]


def to_mpmath(values: Array) -> Array:
    """Flat."""
    return np.array(list(map(mpf, values.astype(float).ravel().tolist())), object)


@dataclass(frozen=True)
class Direction:
    move: Callable[[Arrays, mpf], Arrays]  # the inputs, after a step this way
    scale: mpf


@dataclass(frozen=True)
class Point:
    """A definition of one slice's results, and the inputs at which it is to be taken."""

    f: Callable[[Arrays, Arrays], Arrays]  # of the inputs as a derivative moves them, and as given
    inputs: Arrays
    cotangents: Arrays = field(default_factory=dict)  # of the first results, in their order
    tangents: Arrays = field(default_factory=dict)

    def element(self, what: Quantity, name: str, columns: Array) -> mpf:
        """Of a result, or of the derivative for an input whose element stands in these columns."""
        if what == "value":
            return self._results[name][columns[0]]
        tangents = [] if what == "reverse" else [self._tangents]
        if name in self.cotangents:
            output = list(self.cotangents).index(name)
            return self._derivative(lambda results: results[output][columns[0]], tangents)
        return self._derivative(self._weighted, [self._axis(name, columns), *tangents])

    @cached_property
    def _x(self) -> Arrays:
        return {name: to_mpmath(x) for name, x in self.inputs.items()}

    @cached_property
    def _results(self) -> Arrays:
        return self.f(self._x, self._x)

    @cached_property
    def _scales(self) -> Mapping[str, mpf]:
        """Steps must be small beside the inputs, which may themselves be 10⁻³⁰⁰."""
        return {name: mpf(float(np.abs(x.astype(float)).max())) for name, x in self.inputs.items()}

    @cached_property
    def _tangents(self) -> Direction:
        tangents = {name: to_mpmath(t) for name, t in self.tangents.items()}

        def move(x: Arrays, step: mpf) -> Arrays:
            return {**x, **{name: x[name] + t * step for name, t in tangents.items()}}

        return Direction(move, min(filter(None, self._scales.values()), default=mpf(1)))

    def _axis(self, name: str, columns: Array) -> Direction:
        def move(x: Arrays, step: mpf) -> Arrays:
            changed = x[name].copy()
            changed[columns] += step
            return {**x, name: changed}

        return Direction(move, self._scales[name] or mpf(1))

    def _weighted(self, results: list[Array]) -> mpf:
        """⟨y, cotangent⟩ over the defined elements. What depends on any other is not judged."""
        cotangent = np.concatenate(list(self.cotangents.values())).astype(float).tolist()
        pairs = zip(cotangent, np.concatenate(results[: len(self.cotangents)]), strict=True)
        return mpmath.fdot((c, yi) for c, yi in pairs if c and mpmath.isfinite(yi))

    def _derivative(self, of: Callable[[list[Array]], mpf], along: list[Direction]) -> mpf:
        def moved(*steps: mpf) -> mpf:
            x = self._x
            for step, direction in zip(steps, along, strict=True):
                x = direction.move(x, step * direction.scale)
            return of(list(self.f(x, self._x).values()))

        order = len(along)
        return mpmath.diff(moved, [0] * order, [1] * order) / mpmath.fprod(d.scale for d in along)
