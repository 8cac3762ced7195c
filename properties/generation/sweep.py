"""The fixed sweep of the working range. It runs on every seed, small cases first."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, cycle, product
from math import prod
from typing import Any

from weightcheck.oracles.views import Shape
from weightcheck.properties.case import Setting
from weightcheck.properties.generation import shapes
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.patterns import (
    HIGHEST,
    LOWEST,
    MAX_COUNT,
    MAX_LENGTH,
    MAX_SIZE,
)
from weightcheck.properties.generation.recipes import Layouts, Recipe
from weightcheck.properties.spec.arguments import Dim

PATTERNS = (
    "random",
    "exact",
    "sparse",
    "positive",
    "negative",
    "constant",
    "holes",
    "spread",
    "spike",
    "single",
    "zero",
)
COTANGENTS = ("random", "sparse", "parallel", "one_hot", "constant", "zero")

UNEQUAL: tuple[Shape, ...] = ((3, 5), (3,), (2, 3, 4), (3, 2, 5, 4), (2, 3, 4, 2, 5))
# Equal axes let a wrong broadcast pass in silence, and axes of size 1 get squeezed away.
AWKWARD = (
    ((1,), 0),
    ((1, 3), 0),
    ((3, 1), 0),
    ((1, 3), 1),
    ((4, 4), 0),
    ((4, 4), 1),
    ((3, 3, 3), 1),
    ((3, 1, 4), 1),
    ((2, 3, 1, 1), 0),
    ((1, 2, 1, 3, 2), 3),
)

VIEWS: tuple[Layouts, ...] = (
    ("transposed", "contiguous", "contiguous"),
    ("strided", "strided", "offset"),
    ("contiguous", "strided", "transposed"),
    ("offset", "offset", "strided"),
    ("permuted", "transposed", "expanded"),
    ("padded", "padded", "contiguous"),
    ("contiguous", "offset", "padded"),
    ("flipped", "contiguous", "expanded"),
)

# Shapes of real layers, which kernels have paths of their own for. The first five cover the most.
LAYERS: tuple[tuple[Shape, int], ...] = (
    ((64, 64, 3, 3), 0),
    ((192, 768), 0),
    ((96, 96), 1),
    ((3, 5, 2304), 1),
    ((6, 7, 9, 10, 11), 2),
    ((64, 3, 7, 7), 0),
    ((32, 24, 3, 3), 1),
    ((96, 12, 32), -1),
    ((1536, 80), 1),
    ((10, 1000), 0),
    ((2, 3072), 0),
    ((32, 1, 5, 5), 0),
)

ALL_SCALES = (0, HIGHEST, LOWEST, 5, -4, 8, -8)  # coprime to the patterns and the cotangents


class Sweep:
    """Where each new shape or parameter costs a compilation, many values share each of them."""

    def __init__(self, operation: Builder, setting: Setting) -> None:
        self.operation, self.setting = operation, setting
        self.turns, self.full = range(operation.turns), setting.profile.full_sweep
        self.thrifty = setting.framework.compiles or not self.full
        self.whole = isinstance(dim := operation.options.get("dim"), Dim) and dim.whole
        self.next_turn = cycle(self.turns).__next__

    def __iter__(self) -> Iterator[Recipe]:
        parts = [self.geometries(), self.regimes(), self.lengths(), self.counts()]
        parts += [self.layers(), self.extremes()]
        if self.setting.executed == "interpreted":
            parts.append(self.for_kernels())
        if self.setting.compiled:
            parts = [self.few_graphs()]
        across = shapes.slice_axes(self.operation, self.setting.convention)
        for seed, recipe in enumerate(chain(*parts)):
            count = prod(length for axis in across for length in recipe.sizes.get(axis, ()))
            if recipe.dim is None or count <= MAX_COUNT:  # the optional forms have more
                yield replace(recipe, seed=seed)

    def of(self, shape: Shape, dim: int | None, **details: Any) -> Recipe:
        return Recipe(shapes.from_shape(self.operation, shape, dim), dim=dim).but(**details)

    def matrix(self, count: int, length: int, across: bool = False, **details: Any) -> Recipe:
        """Slices that are rows, or columns if across."""
        return self.of(
            *shapes.matrix(self.operation, self.setting, count, length, across), **details
        )

    def for_kernels(self) -> Iterator[Recipe]:
        """What a kernel gets wrong and a short sweep skips: strides, and one past a block."""
        for views in VIEWS:
            yield self.matrix(3, 5, scales=(1, -3, 3), layouts=views)
        for count, length in ((2, 1025), (2, 4097), (129, 3)):
            recipe = self.matrix(count, length, patterns=("exact", "sparse"))
            yield recipe.but(scales=(2, HIGHEST), cotangents=("sparse", "random"))

    def few_graphs(self) -> Iterator[Recipe]:
        """A compiler with dynamic shapes needs new code for each rank, dim, p and layout alone."""
        for turn in self.turns:
            shared: dict[str, Any] = {"cotangents": COTANGENTS, "limit": 0, "turn": turn}
            rows = self.matrix(len(PATTERNS), 6, patterns=PATTERNS, **shared)
            for scales in product(ALL_SCALES, (2,) if turn else ALL_SCALES):
                yield rows.but(scales=scales, layouts=rows.layouts if turn else VIEWS[0])
            yield self.matrix(
                3, 2**11 + 1, patterns=("exact", "sparse"), scales=(0, HIGHEST), **shared
            )
        yield self.of((2, 3, 4), 1, scales=(1, -3, 3))

    def geometries(self) -> Iterator[Recipe]:
        """Every dim of every rank, on each kind of view."""
        geometries: list[tuple[Shape, int | None]] = []
        for shape in UNEQUAL:
            rank = len(shape)
            dims = range(-rank, rank) if self.full else (rank // 2 - rank, rank - 1, 0)[: rank + 1]
            geometries += [(shape, dim) for dim in sorted(dims, key=lambda dim: (dim < 0, dim))]
            if self.whole and (self.full or rank == 2):
                geometries.append((shape, None))
        geometries += AWKWARD if self.full else AWKWARD[1::3]
        fillings = (
            (("random",), (1, -3, 3)),
            (("negative", "random", "positive"), (2, 0)),
            (("random", "zero", "holes"), (0, 4, -5, 1)),
            (("positive", "spike"), (-3, 1)),
            (("random",), (HIGHEST, LOWEST, 0)),
        )
        for number, (shape, dim) in enumerate(geometries):
            for step, (patterns, scales) in enumerate(fillings if self.full else fillings[:2]):
                turn = (number if self.thrifty else number + step) % len(self.turns)
                views = VIEWS[(step + 3 * number) % len(VIEWS)]
                yield self.of(
                    shape, dim, patterns=patterns, scales=scales, layouts=views, turn=turn
                )

    def regimes(self) -> Iterator[Recipe]:
        """Every pattern at every scale, side by side and alone, against each limit."""
        count = len(PATTERNS) * len(ALL_SCALES)
        mixed = self.matrix(count, 6, patterns=PATTERNS, scales=ALL_SCALES, cotangents=COTANGENTS)
        negative = (mixed.dim or 0) - 2
        no_zeros = tuple(pattern for pattern in PATTERNS if pattern != "zero")
        rare = (HIGHEST - 1, None) if self.full else (LOWEST, HIGHEST - 1, None)
        for turn, limit in product(self.turns, (0, LOWEST, HIGHEST - 1, None)):
            if self.thrifty and limit in rare and turn > self.full:
                continue
            recipe = mixed.but(turn=turn, limit=limit, dim=mixed.dim if limit == 0 else negative)
            yield recipe
            yield recipe.but(patterns=no_zeros, near=True)
            yield recipe.but(patterns=no_zeros, scales=(HIGHEST if limit == 0 else LOWEST,))
        for pattern, scale in product(PATTERNS, (1, LOWEST, HIGHEST) if self.full else (1,)):
            alone = mixed.but(patterns=(pattern,), scales=(scale,), turn=self.next_turn())
            yield alone.but(limit=LOWEST, dim=negative) if scale == LOWEST else alone.but(limit=0)

    def lengths(self) -> Iterator[Recipe]:
        """Slices of 2ᵏ−1, 2ᵏ and 2ᵏ+1 elements, where vector loops and blocks end."""
        views = cycle(VIEWS)
        for k in range(3, 14) if self.full else (4, 8, 11):
            for offset in ((1, -1, 1, 0)[k % 4],) if self.thrifty else (-1, 0, 1):
                for across in (k % 3 == 0,) if self.thrifty else (False, True):
                    yield self.matrix(4, 2**k + offset, across).but(
                        patterns=("exact", "sparse", "positive", "sparse"),
                        scales=(0, HIGHEST, 2, HIGHEST - 2),
                        cotangents=("sparse", "random", "parallel"),
                        layouts=next(views),
                        turn=self.next_turn(),
                    )

    def counts(self) -> Iterator[Recipe]:
        """Many slices."""
        many = [(257, 3, False), (MAX_COUNT, 3, False), (MAX_COUNT - 1, 2, True)]
        if not self.thrifty:
            many += [(129, 33, True), (1025, 2, False), (2049, 5, True)]
        for matrix, views in zip(many if self.full else many[-1:], cycle(VIEWS)):
            yield self.matrix(*matrix, scales=(1, 3, 5, 0, 2), layouts=views, turn=self.next_turn())

    def layers(self) -> Iterator[Recipe]:
        count = (5 if self.thrifty else None) if self.full else 1
        for (shape, dim), views in zip(LAYERS[:count], cycle(VIEWS)):
            recipe = self.of(shape, dim, patterns=("random", "exact"), scales=(1, 3, 0))
            yield recipe.but(layouts=views, turn=self.next_turn())
        for turn in () if self.thrifty else self.turns:
            long_columns = self.matrix(2, 20011, across=True, turn=turn)
            yield long_columns.but(patterns=("exact", "sparse"), scales=(0, HIGHEST))

    def extremes(self) -> Iterator[Recipe]:
        """The longest slices at both ends of the scale, and the largest tensor."""

        def both_ends(length: int, turn: int = 0) -> Recipe:
            return self.matrix(3, length, limit=LOWEST, turn=turn).but(
                patterns=("exact", "exact", "sparse"),
                scales=(HIGHEST, LOWEST, 6),
                cotangents=("parallel", "sparse", "random"),
            )

        if not self.full:
            yield both_ends(2**15 + 1)
            return
        # A limit and a norm beyond float16, and slices that stay below that limit.
        yield self.matrix(3, 2**14 + 1, limit=HIGHEST).but(
            patterns=("exact", "constant", "positive"), scales=(HIGHEST, HIGHEST, HIGHEST - 2)
        )
        if self.whole:
            whole = self.of((3, 21847), None)
            yield whole.but(patterns=("exact",), scales=(HIGHEST,), cotangents=("sparse",))
            yield whole.but(patterns=("sparse",), layouts=VIEWS[0])
        yield from (both_ends(MAX_LENGTH - turn % 2, turn) for turn in self.turns)
        yield self.matrix(2, MAX_LENGTH - 1, across=True, layouts=VIEWS[1]).but(
            patterns=("sparse", "exact"), scales=(HIGHEST, 0)
        )
        yield self.matrix(MAX_COUNT, MAX_SIZE // MAX_COUNT, periodic=True).but(
            patterns=("random", "exact", "positive"), scales=(1, HIGHEST, 0, 4)
        )
