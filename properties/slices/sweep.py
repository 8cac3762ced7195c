"""The fixed sweep of the working range. It runs on every seed, small cases first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, product

from weightcheck.properties.case import Setting
from weightcheck.properties.slices.recipes import (
    COTANGENTS,
    HIGHEST,
    LOWEST,
    MAX_COUNT,
    MAX_LENGTH,
    MAX_SIZE,
    PATTERNS,
    Layouts,
    Recipe,
    Shape,
)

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

    def __init__(self, setting: Setting, orders: Sequence[float], whole: bool) -> None:
        self.orders, self.whole = orders, whole
        self.full = setting.profile.full_sweep
        self.thrifty = setting.framework.compiles or not self.full
        self.compiled, self.interpreted = setting.compiled, setting.executed == "interpreted"
        self.kept = setting.convention.axis == "kept"
        self.next_order = cycle(orders).__next__

    def __iter__(self) -> Iterator[Recipe]:
        parts: tuple[Iterator[Recipe], ...] = (
            self.geometries(),
            self.regimes(),
            self.lengths(),
            self.counts(),
        )
        parts += (self.layers(), self.extremes())
        if self.interpreted:
            parts += (self.for_kernels(),)
        if self.compiled:
            parts = (self.few_graphs(),)
        return (replace(recipe, seed=seed) for seed, recipe in enumerate(chain(*parts)))

    def matrix(self, count: int, length: int, across: bool = False) -> Recipe:
        """Slices that are rows, or columns if across."""
        return Recipe((length, count) if across else (count, length), int(across == self.kept))

    def for_kernels(self) -> Iterator[Recipe]:
        """What a kernel gets wrong and a short sweep skips: strides, and one past a block."""
        for views in VIEWS:
            yield replace(self.matrix(3, 5), scales=(1, -3, 3), layouts=views)
        for count, length in ((2, 1025), (2, 4097), (129, 3)):
            recipe = replace(self.matrix(count, length), patterns=("exact", "sparse"))
            yield replace(recipe, scales=(2, HIGHEST), cotangents=("sparse", "random"))

    def few_graphs(self) -> Iterator[Recipe]:
        """A compiler with dynamic shapes needs new code for each rank, dim, p and layout alone."""
        rows = replace(self.matrix(len(PATTERNS), 6), cotangents=tuple(COTANGENTS), limit=0)
        for p in self.orders:
            views = VIEWS[0] if p == 2 else rows.layouts
            for scales in product(ALL_SCALES, ALL_SCALES if p == 2 else (2,)):
                yield replace(rows, patterns=tuple(PATTERNS), scales=scales, layouts=views, p=p)
            long = replace(rows, shape=self.matrix(3, 2**11 + 1).shape, p=p)
            yield replace(long, patterns=("exact", "sparse"), scales=(0, HIGHEST))
        yield Recipe((2, 3, 4), 1, scales=(1, -3, 3))

    def geometries(self) -> Iterator[Recipe]:
        """Every dim of every rank, on each kind of view."""
        geometries: list[tuple[Shape, int | None]] = []
        for shape in UNEQUAL:
            rank = len(shape)
            dims = range(-rank, rank) if self.full else (rank // 2 - rank, rank - 1, 0)[: rank + 1]
            geometries += [(shape, dim) for dim in sorted(dims, key=lambda dim: (dim < 0, dim))]
            geometries += [(shape, None)] * (self.whole and (self.full or rank == 2))
        geometries += AWKWARD if self.full else AWKWARD[1::3]
        fillings = (
            (("random",), (1, -3, 3)),
            (("negative", "random", "positive"), (2, 0)),
            (("random", "zero", "holes"), (0, 4, -5, 1)),
            (("positive", "spike"), (-3, 1)),
            (("random",), (HIGHEST, LOWEST, 0)),
        )
        for turn, (shape, dim) in enumerate(geometries):
            for step, (patterns, scales) in enumerate(fillings if self.full else fillings[:2]):
                p = self.orders[(turn if self.thrifty else turn + step) % len(self.orders)]
                views = VIEWS[(step + 3 * turn) % len(VIEWS)]
                yield Recipe(shape, dim, patterns, scales, layouts=views, p=p)

    def regimes(self) -> Iterator[Recipe]:
        """Every pattern at every scale, side by side and alone, against each limit."""
        mixed = replace(
            self.matrix(len(PATTERNS) * len(ALL_SCALES), 6),
            patterns=tuple(PATTERNS),
            scales=ALL_SCALES,
            cotangents=tuple(COTANGENTS),
        )
        no_zeros = tuple(pattern for pattern in PATTERNS if pattern != "zero")
        for p, limit in product(self.orders, (0, LOWEST, HIGHEST - 1, None)):
            rare = (HIGHEST - 1, None) if self.full else (LOWEST, HIGHEST - 1, None)
            if self.thrifty and limit in rare and p not in self.orders[: 1 + self.full]:
                continue
            recipe = replace(mixed, p=p, limit=limit)
            if limit != 0:
                recipe = replace(recipe, dim=(mixed.dim or 0) - 2)
            yield recipe
            yield replace(recipe, patterns=no_zeros, near=True)
            yield replace(recipe, patterns=no_zeros, scales=(HIGHEST if limit == 0 else LOWEST,))
        for pattern, scale in product(PATTERNS, (1, LOWEST, HIGHEST) if self.full else (1,)):
            limit, dim = (LOWEST, (mixed.dim or 0) - 2) if scale == LOWEST else (0, mixed.dim)
            yield replace(
                mixed,
                dim=dim,
                patterns=(pattern,),
                scales=(scale,),
                p=self.next_order(),
                limit=limit,
            )

    def lengths(self) -> Iterator[Recipe]:
        """Slices of 2ᵏ−1, 2ᵏ and 2ᵏ+1 elements, where vector loops and blocks end."""
        views = cycle(VIEWS)
        for k in range(3, 14) if self.full else (4, 8, 11):
            for offset in ((1, -1, 1, 0)[k % 4],) if self.thrifty else (-1, 0, 1):
                for across in (k % 3 == 0,) if self.thrifty else (False, True):
                    yield replace(
                        self.matrix(4, 2**k + offset, across),
                        patterns=("exact", "sparse", "positive", "sparse"),
                        scales=(0, HIGHEST, 2, HIGHEST - 2),
                        cotangents=("sparse", "random", "parallel"),
                        layouts=next(views),
                        p=self.next_order(),
                    )

    def counts(self) -> Iterator[Recipe]:
        """Many slices."""
        many = [(257, 3, False), (MAX_COUNT, 3, False), (MAX_COUNT - 1, 2, True)]
        if not self.thrifty:
            many += [(129, 33, True), (1025, 2, False), (2049, 5, True)]
        for (count, length, across), views in zip(many if self.full else many[-1:], cycle(VIEWS)):
            recipe = self.matrix(count, length, across)
            yield replace(recipe, scales=(1, 3, 5, 0, 2), layouts=views, p=self.next_order())

    def layers(self) -> Iterator[Recipe]:
        count = (5 if self.thrifty else None) if self.full else 1
        for (shape, dim), views in zip(LAYERS[:count], cycle(VIEWS)):
            yield Recipe(
                shape, dim, ("random", "exact"), (1, 3, 0), layouts=views, p=self.next_order()
            )
        for p in () if self.thrifty else self.orders:
            long_columns = self.matrix(2, 20011, across=True)
            yield replace(long_columns, patterns=("exact", "sparse"), scales=(0, HIGHEST), p=p)

    def extremes(self) -> Iterator[Recipe]:
        """The longest slices at both ends of the scale, and the largest tensors."""
        both_ends = replace(
            self.matrix(3, MAX_LENGTH),
            patterns=("exact", "exact", "sparse"),
            scales=(HIGHEST, LOWEST, 6),
            cotangents=("parallel", "sparse", "random"),
            limit=LOWEST,
        )
        if not self.full:
            yield replace(both_ends, shape=self.matrix(3, 2**15 + 1).shape)
            return
        # A limit and a norm beyond float16, and slices that stay below that limit.
        yield replace(
            self.matrix(3, 2**14 + 1),
            patterns=("exact", "constant", "positive"),
            scales=(HIGHEST, HIGHEST, HIGHEST - 2),
            limit=HIGHEST,
        )
        if self.whole:
            yield Recipe((3, 21847), None, ("exact",), (HIGHEST,), ("sparse",))
            yield Recipe((3, 21847), None, ("sparse",), layouts=VIEWS[0])
        for p, shorter in zip(self.orders, cycle((0, 1))):
            yield replace(both_ends, shape=self.matrix(3, MAX_LENGTH - shorter).shape, p=p)
        yield replace(
            self.matrix(2, MAX_LENGTH - 1, across=True),
            patterns=("sparse", "exact"),
            scales=(HIGHEST, 0),
            layouts=VIEWS[1],
        )
        yield replace(
            self.matrix(MAX_COUNT, MAX_SIZE // MAX_COUNT),
            patterns=("random", "exact", "positive"),
            scales=(1, HIGHEST, 0, 4),
        )
