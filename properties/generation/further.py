"""What follows an operation's sweep: its keywords, tight inputs, sizes and optional forms.

All of it comes from the specs and from the formula's primitives, and runs on every seed.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain, combinations, cycle, islice, product, repeat

from weightcheck.oracles.evaluation import steps
from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.primitives.elementary import Primitive
from weightcheck.oracles.primitives.moments import FAR, VARIANCE
from weightcheck.properties.case import Setting
from weightcheck.properties.generation import shapes
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.patterns import HIGHEST, LOWEST, MAX_COUNT, MAX_LENGTH
from weightcheck.properties.generation.recipes import Recipe
from weightcheck.properties.generation.sweep import VIEWS
from weightcheck.properties.spec.arguments import FORMS
from weightcheck.properties.spec.geometry import Dimension, Sizes, with_length

SEEDS = 2**16  # the first here, beyond those of any sweep
PLAIN = Filling(("random", "holes", "positive"), (1, 2, 0))
# Sparse slices show a lost tail however long they are, and dense ones a hole anywhere.
REVEALING = Filling(("sparse", "ramp", "exact"), (HIGHEST, 0, 4), ("sparse", "constant", "random"))

# Each case is also tried as a view with strides of its own.
STRIDED = [layouts for layouts in VIEWS if layouts[0] not in ("contiguous", "offset")]

TIGHT_LENGTHS = (3, 49, 3 * 2**10, 20011, MAX_LENGTH - 1)
RAGGED = MAX_COUNT + 3  # a prime
PAST_16_BITS = 2**16 + 1  # where a launch's grid ends
# The lengths of two axes, all ragged. An axis that counts slices comes before one inside them.
SQUARE, SMALL_SQUARE = (521, 523), (263, 259)
CROSSED = ((1021, 1027), (251, 4177), (4177, 251), (33797, 31), (67, 15649))  # just within 2²⁰
SMALL_CROSSED = ((261, 131), (33, 1031), (1031, 33))  # where slices cannot repeat
TILED = (RAGGED, 19)
# Slices that share an array: with few terms in each element's sum, and with very many alike.
DIAGONALS, COUNTS = ((1031, 64), (RAGGED, 17)), (MAX_COUNT, PAST_16_BITS)
# The side of a cube of each rank. Vectorized paths take only such multiples, and equal sides.
ALIGNED = {1: 96, 2: 48, 3: 16, 4: 8, 5: 4}
FAINT = Filling(("random", "positive", "negative"), (LOWEST + 1, 3, LOWEST + 1, LOWEST + 1))


@cache
def primitives(operation: Builder) -> list[Primitive]:
    """Those of its formula, under the usual parameters."""
    case = operation.example(setting := Setting.plain(), [[3, 4, 12], [1, 2, 5]])
    _, results = operation.question(case, setting).trace()
    found = (node.primitive for node in steps(results.values(), routes=False))
    return [primitive for primitive in dict.fromkeys(found) if primitive]


def _alone_and_together(names: Sequence[str]) -> Iterable[frozenset[str]]:
    return filter(None, dict.fromkeys(map(frozenset, [*([name] for name in names), names])))


class Further:
    def __init__(self, operation: Builder, setting: Setting) -> None:
        self.operation, self.setting = operation, setting
        self.full, self.ranks = setting.profile.full_sweep, operation.ranks(setting)
        self.across = shapes.slice_axes(operation, setting.convention)

    def __iter__(self) -> Iterator[Recipe]:
        if self.setting.compiled:
            return
        ordinary = chain(self.keywords(), self.tight(), self.aligned(), self.long_axes())
        turning = (replace(recipe, turn=turn) for turn, recipe in enumerate(ordinary))
        recipes = chain(
            turning, self.large_pairs(), *map(self.form, FORMS), self.shared(), self.far()
        )
        recipes = chain(recipes, self.declared(), self.tiles())
        for seed, (recipe, layouts) in enumerate(zip(recipes, cycle(STRIDED)), SEEDS):
            yield replace(recipe, layouts=layouts, seed=seed)

    def small(self, rank: int, dim: int = 0) -> Sizes:
        """Short and unequal."""
        rank, lengths = self.operation.nearest_rank(rank, self.setting), cycle((3, 2, 3, 5))
        sizes = shapes.ones(self.operation, rank, dim % max(rank, 1))
        return {axis: tuple(islice(lengths, len(ones))) for axis, ones in sizes.items()} | {
            axis: (option.usual,)
            for axis, option in self.operation.options.items()
            if axis in sizes and option.if_named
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
                    if self.full:
                        recipes.append(self.matrix(3, 2**11 + 1, Filling(("sparse",), (6,))))
                    yield from (replace(recipe, parameters={name: value}) for recipe in recipes)

    def declared(self) -> Iterator[Recipe]:
        """Both ends of the domain's lengths, and each value that it names."""
        domain = self.setting.domain
        ends = [domain.length_from(n) for n in domain["min_length"]]
        ends += [n - n % domain.multiple for n in domain["max_length"] if n <= MAX_LENGTH]
        for length, filling in product(ends, (PLAIN, REVEALING)):
            yield self.matrix(3, length, filling)
        for name in (name for name in self.operation.options if name in domain):
            for value, rank in product(domain[name], self.ranks):
                sizes = self.small(rank, dim=value or 0) if name == "dim" else self.small(rank)
                if name == "dim":
                    yield Recipe(sizes, PLAIN, dim=value)
                elif name in sizes:
                    yield Recipe({**sizes, name: (value,)}, PLAIN)
                else:
                    yield Recipe(sizes, PLAIN, parameters={name: value})

    def probes(self) -> Iterator[Recipe]:
        """Two of each rank. They have the views and the dtypes that the domain asks for."""
        domain, tensors = self.setting.domain, self.operation.tensors
        wide = frozenset(k for k, tensor in tensors.items() if tensor.dtype == "parameter")
        views = cycle(VIEWS if "yes" in domain["views"] else [Recipe.layouts])
        for rank in self.ranks:
            few = self.small(rank, dim=-1)
            more = {k: tuple(n + 2 for n in x) for k, x in self.small(rank).items()}
            more |= {k: few[k] for k in self.operation.longest if k in few}
            for turn, sizes in enumerate((few, more)):
                mixed = wide if "yes" in domain["mixed_dtypes"] else frozenset()
                yield Recipe(sizes, PLAIN, -1 + turn, turn=turn, mixed=mixed, layouts=next(views))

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

    def far(self) -> Iterator[Recipe]:
        """A mean far from zero at each rank and on each view: any path may take one pass."""
        if VARIANCE in primitives(self.operation) and self.setting.framework.mutable:
            for rank in self.ranks:
                yield from repeat(Recipe(self.small(rank), FAR), len(STRIDED))

    def aligned(self) -> Iterator[Recipe]:
        """Cubes, with each dim. And images of one pixel, as after pooling, with each option."""
        if not self.full or self.setting.framework.compiles:
            return
        for rank in self.ranks:
            for dim in range(rank if "dim" in self.operation.pattern.axes else 1):
                sizes = self.small(rank, dim)
                for dimension in self._dimensions(sizes):
                    sizes = with_length(sizes, dimension, ALIGNED[rank])
                yield Recipe(sizes, FAINT, limit=LOWEST + 1, near=True, gap=1 / 40)
        sizes, runs = self.small(4), self.operation.pattern.runs
        for dimension in self._dimensions(sizes):
            sizes = with_length(sizes, dimension, 1 if dimension[0] in runs else ALIGNED[4])
        yield from repeat(Recipe(sizes, PLAIN), self.operation.turns)

    def long_axes(self) -> Iterator[Recipe]:
        """Each axis long, among ragged ones and alone."""
        if self.setting.is_slow or (self.setting.framework.compiles and not self.full):
            return
        switches = dict.fromkeys(self.operation.switches, True)  # or no reduction may be long
        for rank in (4, 5) if self.full else (3,):
            for turn in range(rank if rank < 5 or len(self.ranks) > 1 else 0):
                sizes = self.small(rank, dim=turn + turn // 2)
                if turn < len(dimensions := self._dimensions(sizes)):
                    length = RAGGED if rank < 5 else 521
                    sizes = with_length(sizes, dimensions[turn], length)
                    yield self._large(sizes).but(parameters=switches)
        for turn, dimension in enumerate(self._dimensions(self._ones) if self.full else ()):
            length = PAST_16_BITS if self.operation.convolves else MAX_LENGTH - turn % 2
            yield self._large(self._widened({dimension: length})).but(parameters=switches)

    def large_pairs(self) -> Iterator[Recipe]:
        """Any two axes large at once: alike in length, and far apart."""
        if self.setting.is_slow or not self.full:
            return
        dimensions = sorted(self._dimensions(self._ones), key=self._is_within)
        pairs = list(combinations(dimensions, 2))
        crossing = [pair for pair in pairs if self._is_within(pair[0]) != self._is_within(pair[1])]
        alike = [pair for pair in pairs if pair not in crossing]
        if self.operation.convolves:
            plans = [*zip(crossing + alike, cycle(SMALL_CROSSED))]
        elif self.operation.stripes:
            plans = [*zip(pairs, repeat(SMALL_SQUARE)), *zip(cycle(crossing), SMALL_CROSSED[1:])]
        else:  # each at least twice, so that both choices of a layout get a square
            plans = [*zip(crossing * (1 + (len(crossing) == 1)), repeat(SQUARE))]
            plans += [*zip(alike, repeat(SMALL_SQUARE)), *zip(cycle(crossing), CROSSED)]
        for turn, (pair, lengths) in enumerate(plans):
            yield self._large(self._widened(dict(zip(pair, lengths, strict=True)))).but(turn=turn)

    def tiles(self) -> Iterator[Recipe]:
        """A slice over two axes may be read in tiles. Each axis in turn takes many of them."""
        if self.setting.is_slow or not self.full or self.operation.convolves:
            return
        within = list(filter(self._is_within, self._dimensions(self._ones)))[:2]
        switches = dict.fromkeys(self.operation.switches, True)
        for lengths in (TILED, TILED[::-1]) if len(within) == 2 else ():
            sizes = self._widened(dict(zip(within, lengths, strict=True)))
            yield self._large(sizes).but(parameters=switches)

    def shared(self) -> Iterator[Recipe]:
        """The gradient of an array that slices share is a sum over all of them."""
        if not (self._shares_an_array and self.setting.uses("reverse")):
            return
        is_thrifty = not self.full or self.setting.is_slow
        for count, length in DIAGONALS[: 1 if is_thrifty else None]:
            yield self.matrix(count, length).but(cotangents=("diagonal",))
        for count, kind in product(COUNTS[: 1 if is_thrifty else None], ("level", "signs")):
            yield self.matrix(count, 3).but(cotangents=(kind,), periodic=True)

    @cached_property
    def _shares_an_array(self) -> bool:
        planned = self.operation.plan(self.matrix(2, 3), self.setting)
        return bool(planned and any(planned[0].view(k).is_shared for k in planned[0].patterns))

    @cached_property
    def _ones(self) -> Sizes:
        """At the lowest rank at which each run has a dimension."""
        rank = self.operation.nearest_rank(len(self.operation.pattern.dimensions), self.setting)
        return shapes.ones(self.operation, rank, min(1, rank - 1))

    def form(self, name: str) -> Iterator[Recipe]:
        """The cases of one optional form."""
        operation, format = self.operation, self.setting.format
        plain = [Recipe(self.small(2), PLAIN)]
        if self.full and not self.setting.framework.compiles:
            plain += [Recipe(self.small(4, dim=-1), PLAIN, turn=1), self.matrix(5, 257).but(turn=2)]
            plain += [self.matrix(1031, 5).but(turn=3)] * self._shares_an_array
        reduces = not operation.is_elementwise
        recipes: list[Recipe] = []
        if name == "absent_arrays":
            optional = [k for k, tensor in operation.tensors.items() if tensor.optional]
            for absent in _alone_and_together(optional):
                recipes += [replace(recipe, absent=absent) for recipe in plain]
        elif name == "mixed_dtypes" and format is not format.accumulator:
            wide = [k for k, tensor in operation.tensors.items() if tensor.dtype == "parameter"]
            for mixed in _alone_and_together(wide):
                recipes += [replace(recipe, mixed=mixed) for recipe in plain]
        elif name == "many_slices" and reduces and operation.slices:
            recipes = [self._large(self.matrix(RAGGED, 3).sizes)]
        elif name == "single_values" and reduces:
            recipes = [
                self.matrix(1 + turn, 1, Filling()).but(turn=turn) for turn in range(len(plain))
            ]
        elif name == "zero_limit":
            plain.append(plain[0].but(patterns=("zero",)))
        for key, option in operation.options.items():
            for value in (value for value, form in (option.forms or {}).items() if form == name):
                recipes += [replace(recipe, parameters={key: value}) for recipe in plain]
        return (recipe for recipe in recipes if self._has_the_form(recipe, name))

    def _has_the_form(self, recipe: Recipe, name: str) -> bool:
        """Axes of fixed length may leave no room for it."""
        if not (planned := self.operation.plan(recipe, self.setting)):
            return False
        count, length = planned[0].count, planned[0].length
        return {"many_slices": count > MAX_COUNT, "single_values": length == 1}.get(name, True)

    def _is_within(self, dimension: Dimension) -> bool:
        return dimension[0] not in self.across

    def _dimensions(self, sizes: Sizes) -> list[Dimension]:
        return [
            (axis, place)
            for axis, lengths in sizes.items()
            if axis not in self.operation.longest
            for place in range(len(lengths))
        ]

    def _widened(self, lengths: Mapping[Dimension, int]) -> Sizes:
        """With these lengths, and still more than one slice of more than two values."""
        sizes = self._ones
        for is_within, least in ((False, 2), (True, 3)):
            alike = [x for x in self._dimensions(sizes) if self._is_within(x) == is_within]
            if alike and lengths.keys().isdisjoint(alike):
                sizes = with_length(sizes, alike[0], least)
        for dimension, length in lengths.items():
            sizes = with_length(sizes, dimension, length)
        if len(self.ranks) == 1:
            return sizes
        # Code has paths of its own for the first and the last axis, which a 1 beside them may hide.
        runs = self.operation.pattern.runs
        return {k: tuple(n for n in x if n > 1) if k in runs else x for k, x in sizes.items()}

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
