"""Cases that differ from a given one in a single respect."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import floor, log2, prod
from typing import Any

import numpy as np

from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.formats import Array
from weightcheck.oracles.primitives.moments import FAR, VARIANCE
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.generation import shapes
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.further import REVEALING, Further, primitives
from weightcheck.properties.generation.patterns import HIGHEST, LOWEST, MAX_COUNT, MAX_LENGTH
from weightcheck.properties.generation.recipes import Recipe
from weightcheck.properties.passes import Passes
from weightcheck.properties.spec.geometry import Dimension, Geometry, Sizes, with_length

LONG_LIST = 64  # arrays
NEW_VALUES = replace(REVEALING, scales=(2, 0, 4))


@dataclass(frozen=True)
class Variations:
    operation: Builder
    setting: Setting

    @property
    def is_centred(self) -> bool:
        return VARIANCE in primitives(self.operation)

    @property
    def passes(self) -> Passes:
        return Passes(self.operation, self.setting)

    def geometry(self, case: Case) -> Geometry:
        return self.operation.geometry(case, self.setting.convention)

    def rows(self, case: Case) -> Array:
        """The first array's slices, in float64. Elementwise, it is one."""
        view = self.operation.striped(self.geometry(case)).view(self.operation.first)
        return view.rows(case.first).astype(float)

    def with_rows(self, case: Case, rows: Array) -> Case:
        view = self.operation.striped(self.geometry(case)).view(self.operation.first)
        return case.with_first(view.restore(self.setting.format.round(rows)).copy())

    def dimensions(self, case: Case) -> dict[Dimension, int]:
        sizes, free = self.geometry(case).sizes, shapes.free_axes(self.operation, case.arrays)
        return {(axis, k): n for axis in free for k, n in enumerate(sizes[axis])}

    def _is_affordable(self, case: Case, sizes: Sizes) -> bool:
        own = self.geometry(case).sizes
        if any(sizes[k][0] > max(LONG_LIST, own[k][0] + 2) for k in self.operation.lists):
            return False
        return prod(map(prod, sizes.values())) <= max(MAX_LENGTH, 2 * case.first.size)

    def repeated(self, case: Case, dimension: Dimension, length: int) -> Iterator[Case]:
        """Along one dimension, cyclically or cut short."""
        sizes = with_length(self.geometry(case).sizes, dimension, length)
        if self._is_affordable(case, sizes):
            yield from self.passes.resized(case, sizes, np.arange(0))

    def refilled(
        self, case: Case, sizes: Sizes, filling: Filling = NEW_VALUES, **changes: Any
    ) -> Iterator[Case]:
        """By default with values that show a lost element at any length."""
        operation, parameters = self.operation, {**case.parameters, **changes}
        tensors = operation.tensors
        recipe = Recipe(
            {axis: x for axis, x in sizes.items() if axis not in operation.derived},
            filling,
            parameters.get("dim", 0),
            {k: x for k, x in parameters.items() if k not in operation.pattern.axes},
            extra=frozenset(k for k in operation.inputs(case) if tensors[k].extra),
            absent=frozenset(k for k in tensors if tensors[k].optional and k not in case.arrays),
            mixed=frozenset(k for k, x in case.arrays.items() if x.dtype != case.first.dtype),
        )
        if self._is_affordable(case, recipe.sizes) and (
            fresh := operation.build(recipe, self.setting)
        ):
            yield replace(fresh, layouts=case.layouts)

    def of_length(self, case: Case, dimension: Dimension, length: int) -> Iterator[Case]:
        yield from self.repeated(case, dimension, length)
        yield from self.refilled(case, with_length(self.geometry(case).sizes, dimension, length))

    def of_rank(self, case: Case, rank: int) -> Iterator[Case]:
        """The same slices, and then others in which no dimension is 1."""
        sizes, runs = self.geometry(case).sizes, self.operation.pattern.runs
        sizes = shapes.at_rank(self.operation, sizes, rank)
        if shapes.rank_of(self.operation, sizes) == rank:
            full = {k: tuple(max(n, 2) for n in x) if k in runs else x for k, x in sizes.items()}
            for same in self.passes.reshaped(case, sizes):
                yield from (same, *self.refilled(case, full))

    def harsher_values(self, case: Case) -> Iterator[Case]:
        """Like terms for the gradients, a mean farther from zero, and other magnitudes."""
        for name in (name for name in self.operation.cotangents if name in case.arrays):
            yield case.with_arrays(**{name: np.ones_like(case.arrays[name])})
        rows = self.rows(case)
        if self.is_centred:
            mean, std = rows.mean(1, keepdims=True), rows.std(1, keepdims=True)
            yield from (self.with_rows(case, mean + (rows - mean) / k) for k in (16, 2))
            yield from (self.with_rows(case, rows + k * std) for k in (1000, 100))
        if peak := np.abs(rows).max():
            to_the_ends = floor(HIGHEST - log2(peak)), -floor(log2(peak) - LOWEST)
            yield from (self.with_rows(case, rows * 2.0**k) for k in (*to_the_ends, 3, -3))

    def harsher(self, case: Case) -> Iterator[Case]:
        """Also longer, and with another eps or the like. Another p may have a fault of its own."""
        yield from self.harsher_values(case)
        lengths = self.dimensions(case)
        for dimension in sorted(lengths, key=lambda dimension: -lengths[dimension]):
            n = lengths[dimension]
            for length in (
                k for k in (MAX_COUNT, MAX_COUNT // n * n, 16 * n, MAX_LENGTH // n * n) if k > n
            ):
                yield from self.repeated(case, dimension, length)
        for name, option in self.operation.options.items():
            if isinstance(option.usual, float) and option.span and option.takes_turns:
                yield from (case.with_parameters(**{name: x}) for x in option.choices)
        if self.is_centred:  # how much cancels is a matter of luck, so there are many slices
            many = Further(self.operation, self.setting).matrix(64, 4).sizes
            rank = shapes.at_rank(self.operation, many, max(case.first.ndim, 2))
            yield from self.refilled(case, rank, FAR)
