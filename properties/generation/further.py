"""What follows an operation's sweep: its keywords, tight inputs, sizes and optional forms.

All of it comes from the specs and from the formula's primitives, and runs on every seed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain, combinations, cycle, islice

from weightcheck.oracles.evaluation import steps
from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.primitives.elementary import Primitive
from weightcheck.properties.case import Setting
from weightcheck.properties.generation import shapes
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.patterns import HIGHEST, MAX_COUNT, MAX_LENGTH
from weightcheck.properties.generation.recipes import Recipe
from weightcheck.properties.generation.sweep import VIEWS
from weightcheck.properties.spec.arguments import FORMS
from weightcheck.properties.spec.geometry import Dimension, Sizes, with_length

SEEDS = 2**16  # the first here, beyond those of any sweep
PLAIN = Filling(("random", "holes", "positive"), (1, -3, 3))
# Sparse slices show a lost tail however long they are, and dense ones a hole anywhere.
REVEALING = Filling(("sparse", "ramp", "exact"), (HIGHEST, 0, 4), ("sparse", "constant", "random"))

TIGHT_LENGTHS = (3, 49, 3 * 2**10, 20011, MAX_LENGTH - 1)
RAGGED = MAX_COUNT + 3  # a prime
PAST_16_BITS = 2**16 + 1  # where a launch's grid ends
# Of an axis that counts slices and one inside them. Each is ragged, and just within 2²⁰.
CROSSED = ((1021, 1027), (251, 4177), (4177, 251), (33797, 31), (67, 15649))
ALIKE = ((521, 257), (37, 3541), (3541, 37))  # of two axes that both count slices, or neither
COSTLY = ((261, 131), (33, 1031), (1031, 33))  # where slices cannot repeat


@cache
def primitives(operation: Builder) -> list[Primitive]:
    """Those of its formula, under the usual parameters."""
    case = operation.example(setting := Setting.plain(), [[3, 4, 12], [1, 2, 5]])
    _, results = operation.question(case, setting).trace()
    found = (node.primitive for node in steps(results.values(), routes=False))
    return [primitive for primitive in dict.fromkeys(found) if primitive]


class Further:
    def __init__(self, operation: Builder, setting: Setting) -> None:
        self.operation, self.setting = operation, setting
        self.full, self.ranks = setting.profile.full_sweep, operation.ranks(setting)
        self.across = shapes.slice_axes(operation, setting.convention)

    def __iter__(self) -> Iterator[Recipe]:
        if self.setting.compiled:
            return
        ordinary = chain(self.keywords(), self.tight(), self.sizes())
        turning = (replace(recipe, turn=turn) for turn, recipe in enumerate(ordinary))
        recipes = chain(turning, *map(self.form, FORMS))
        for seed, (recipe, views) in enumerate(zip(recipes, cycle(VIEWS)), SEEDS):
            yield replace(recipe, layouts=views, seed=seed)

    def small(self, rank: int, dim: int = 0) -> Sizes:
        """Short and unequal."""
        rank, lengths = min(self.ranks, key=lambda other: abs(other - rank)), cycle((3, 2, 3, 5))
        sizes = shapes.ones(self.operation, rank, dim % max(rank, 1))
        return {
            axis: ones if self._is_short(axis) else tuple(islice(lengths, len(ones)))
            for axis, ones in sizes.items()
        }

    def matrix(self, count: int, length: int, filling: Filling = PLAIN) -> Recipe:
        shape, dim = shapes.matrix(self.operation, self.setting, count, length, across=False)
        return Recipe(shapes.from_shape(self.operation, shape, dim, spread=False), filling)

    def keywords(self) -> Iterator[Recipe]:
        """The choices of what only some targets take."""
        for name, option in self.operation.options.items():
            if option.if_named and name in self.setting.keywords and not self.operation.convolves:
                for value in option.choices[1:]:
                    recipes = [Recipe(self.small(2), PLAIN), self.matrix(3, 5).but(near=True)]
                    recipes += [self.matrix(3, 2**11 + 1, Filling(("sparse",), (6,)))] * self.full
                    yield from (replace(recipe, parameters={name: value}) for recipe in recipes)

    def tight(self) -> Iterator[Recipe]:
        """Each primitive's own inputs, on slices from short to long."""
        fillings = dict.fromkeys(
            x for primitive in primitives(self.operation) for x in primitive.tight
        )
        for length in TIGHT_LENGTHS if self.full and not self.operation.convolves else ():
            for filling in fillings:
                is_long, is_shifted = length > MAX_COUNT, any(filling.ratios)
                if not (is_long and is_shifted):  # in the working range, a long slice is centred
                    yield self.matrix(1 if is_long else 3, length, filling).but(limit=-4)

    def sizes(self) -> Iterator[Recipe]:
        """Each axis long, alone and among ragged ones, and any two large at once."""
        if self.setting.executed == "interpreted" or (
            self.setting.framework.compiles and not self.full
        ):
            return
        for rank in (4, 5) if self.full else (3,):
            for turn in range(rank if rank < 5 or len(self.ranks) > 1 else 0):
                sizes = self.small(rank, dim=turn + turn // 2)
                if turn < len(dimensions := self._dimensions(sizes)):
                    length = RAGGED if rank < 5 else 521
                    yield self._large(with_length(sizes, dimensions[turn], length))
        if not self.full:
            return

        # The lowest rank at which each run has a dimension.
        rank = min(self.ranks, key=lambda rank: abs(rank - len(self.operation.pattern.dimensions)))
        ones = shapes.ones(self.operation, rank, min(1, rank - 1))
        dimensions = self._dimensions(ones)
        for turn, dimension in enumerate(dimensions):
            length = PAST_16_BITS if self.operation.convolves else MAX_LENGTH - turn % 2
            yield self._large(self._widened(ones, {dimension: length}))
        is_costly = self.operation.convolves or bool(self.operation.stripes)
        crossed, alike = (
            cycle(COSTLY if is_costly else CROSSED),
            cycle(COSTLY if is_costly else ALIKE),
        )
        pairs = [sorted(pair, key=self._is_within) for pair in combinations(dimensions, 2)]
        mixed = [pair for pair in pairs if self._is_within(pair[0]) != self._is_within(pair[1])]
        for pair in islice(cycle(mixed), len(mixed) if is_costly else len(CROSSED)):
            yield self._large(self._widened(ones, dict(zip(pair, next(crossed), strict=True))))
        for pair in (pair for pair in pairs if pair not in mixed):
            yield self._large(self._widened(ones, dict(zip(pair, next(alike), strict=True))))

    def form(self, name: str) -> Iterator[Recipe]:
        """The cases of one optional form."""
        operation, format = self.operation, self.setting.format
        plain = [Recipe(self.small(2), PLAIN)]
        if self.full and not self.setting.framework.compiles:
            plain += [Recipe(self.small(4, dim=1), PLAIN, turn=1), self.matrix(5, 257).but(turn=2)]
        reduces = not operation.is_elementwise
        recipes: list[Recipe] = []
        if name == "absent_arrays":
            optional = [k for k, tensor in operation.tensors.items() if tensor.optional]
            for absent in dict.fromkeys(
                map(frozenset, [*zip(optional), optional] if optional else [])
            ):
                recipes += [replace(recipe, absent=absent) for recipe in plain]
        elif name == "mixed_dtypes" and format is not format.accumulator:
            if any(tensor.dtype == "parameter" for tensor in operation.tensors.values()):
                recipes = [replace(recipe, mixed=True) for recipe in plain]
        elif name == "many_slices" and reduces and operation.slices:
            recipes = [self._large(self.matrix(RAGGED, 3).sizes)]
        elif name == "single_values" and reduces:
            recipes = [
                self.matrix(1 + turn, 1, Filling()).but(turn=turn) for turn in range(len(plain))
            ]
        for key, option in operation.options.items():
            for value in (value for value, form in (option.forms or {}).items() if form == name):
                zeros = [plain[0].but(patterns=("zero",))] * (name == "zero_limit")
                recipes += [replace(recipe, parameters={key: value}) for recipe in plain + zeros]
        return (recipe for recipe in recipes if operation.plan(recipe, self.setting))

    def _is_short(self, axis: str) -> bool:
        return axis in self.operation.longest or (axis != "dim" and axis in self.operation.options)

    def _is_within(self, dimension: Dimension) -> bool:
        return dimension[0] not in self.across

    def _dimensions(self, sizes: Sizes) -> list[Dimension]:
        return [
            (k, place) for k in sizes if not self._is_short(k) for place in range(len(sizes[k]))
        ]

    def _widened(self, ones: Sizes, lengths: Mapping[Dimension, int]) -> Sizes:
        """With these lengths, and still more than one slice of more than two values."""
        sizes = ones
        for is_within, least in ((False, 2), (True, 3)):
            alike = [x for x in self._dimensions(ones) if self._is_within(x) == is_within]
            if self.operation.stripes is None and alike and lengths.keys().isdisjoint(alike):
                sizes = with_length(sizes, alike[0], least)
        for dimension, length in lengths.items():
            sizes = with_length(sizes, dimension, length)
        return sizes

    def _large(self, sizes: Sizes) -> Recipe:
        recipe = Recipe(sizes, REVEALING, limit=-4, periodic=not self.operation.convolves)
        if not (planned := self.operation.plan(recipe, self.setting)):
            return recipe
        geometry = planned[0]
        if geometry.count == 1:  # slices of several kinds would blur each other's share in one sum
            return recipe.but(patterns=("sparse",), scales=(HIGHEST,), cotangents=("sparse",))
        shared = any(geometry.view(name).is_shared for name in geometry.patterns)
        if shared and self.setting.uses("reverse") and geometry.length < RAGGED <= geometry.count:
            return recipe.but(cotangents=("few_slices",), periodic=False)  # so a lost one shows
        return recipe
