"""Hypothesis strategies for recipes.

Each is a series of choices. Hypothesis shrinks a choice toward the first entry of its list, and
climbs by changing one choice after another, the last first. So what moves an error most comes last.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from itertools import islice, repeat
from math import prod
from random import Random
from typing import Any, get_args

from hypothesis import strategies as st

from weightcheck.impls.interface import Layout
from weightcheck.oracles.fillings import Filling
from weightcheck.properties.case import Setting
from weightcheck.properties.generation import shapes
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.patterns import (
    COTANGENTS,
    FILTERS,
    HIGHEST,
    LOWEST,
    MAX_RATIO,
    PATTERNS,
)
from weightcheck.properties.generation.recipes import Recipe
from weightcheck.properties.numbers import significant
from weightcheck.properties.search import Chosen
from weightcheck.properties.spec.arguments import Dim, Option
from weightcheck.properties.spec.geometry import Sizes, with_length

DRAWN_SIZE = 2**13  # elements; the sweep has the larger cases
FILLINGS_PER_COMPILATION = 16

SIDES = (1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 12, 16)
# Where vector loops and blocks end, their multiples, and what real layers have.
LENGTHS = sorted(
    {*range(1, 13), *(m * 2**k for k in range(2, 11) for m in (3, 4, 5, 7)), 100, 1000}
    | {2**k + offset for k in range(4, 13) for offset in (-1, 1, 2)}
)
SCALES = range(LOWEST, HIGHEST + 1)
ABOVE_THE_LIMIT = (0, 1, 2, 3, 5, 8, 12, -2)  # octaves
GAPS = (0, *(2.0**-k for k in range(12, 2, -1)))  # between a norm and its limit
RATIOS = (0, 0, 0, 0, 0, *((-2) ** k for k in range(MAX_RATIO.bit_length())))
WRITABLE = [layout for layout in get_args(Layout) if layout != "expanded"]


def _once_in(times: int, random: Random) -> bool:
    return random.choice(range(times)) == times - 1


def _option(random: Random, option: Option) -> Any:
    choices = list(option.choices)
    if option.span and isinstance(option.usual, float):
        low, high = option.span
        choices += [significant(low + (high - low) * k / 9, 2) for k in range(1, 9)]
    return random.choice(choices)


def _sizes(
    random: Random, operation: Builder, ones: Sizes, fixed: Collection[str], most: int
) -> Sizes:
    """Short dimensions, of which up to two are then made longer."""
    free = [(axis, k) for axis in ones if axis not in fixed for k in range(len(ones[axis]))]
    lengths = {dimension: random.choice(SIDES) for dimension in free}
    may_be_long = [dimension for dimension in free if dimension[0] not in operation.longest]
    for _ in range(random.choice((0, 1, 1, 2)) if may_be_long else 0):
        dimension = random.choice(may_be_long)
        lengths[dimension] = random.choice(LENGTHS)
    lengths = {x: min(length, operation.longest.get(x[0], length)) for x, length in lengths.items()}
    # The others give way first, so that the longest keeps its very length.
    while prod(lengths.values()) > most:
        *others, longest = sorted(lengths, key=lengths.__getitem__)
        lengths[others[-1] if others and lengths[others[-1]] > 1 else longest] //= 2
    for dimension, length in lengths.items():
        ones = with_length(ones, dimension, length)
    return ones


def form(
    random: Random,
    operation: Builder,
    setting: Setting,
    optional: bool = True,
    usual: Collection[str] = (),
    most: int = DRAWN_SIZE,
) -> Recipe:
    """Shapes, dtypes and parameters: all that a compiler needs new code for."""
    tensors, options, axes = operation.tensors, operation.options, operation.pattern.axes
    may_be_absent = [name for name, tensor in tensors.items() if tensor.optional and optional]
    absent = frozenset(name for name in may_be_absent if _once_in(6, random))
    may_be_wide = [name for name, tensor in tensors.items() if tensor.dtype == "parameter"]
    mixed = frozenset(may_be_wide if optional and _once_in(4, random) else ())
    turn = random.choice(range(32))  # for what `fill` derives
    extra = frozenset(random.choice(operation.extra_forms))

    # Half the time, a keyword that only some targets take keeps its usual value.
    keywords = [name for name, option in options.items() if option.if_named]
    fixed = {*usual, *(k for k in keywords if k not in setting.keywords or not _once_in(2, random))}
    parameters = {name: options[name].usual for name in fixed}
    for name, option in options.items():
        if not (option.derived or option.hidden or name in fixed or name in axes):
            parameters[name] = _option(random, option)

    rank = random.choice(operation.ranks(setting))
    dim = random.choice([*range(rank), *range(-rank, 0)]) if "dim" in axes else 0
    whole = isinstance(spec := options.get("dim"), Dim) and spec.whole and _once_in(8, random)
    sizes = _sizes(random, operation, shapes.ones(operation, rank, dim % rank, extra), fixed, most)
    limit = random.choice([*SCALES, None])
    return Recipe(
        sizes,
        dim=None if whole else dim,
        parameters=parameters,
        turn=turn,
        limit=limit,
        extra=extra,
        absent=absent,
        mixed=mixed,
    )


def filled(random: Random, draw_form: Callable[[Random], Recipe]) -> Recipe:
    """Slices of one kind, or of two in turn, mostly a little above the limit."""
    seed = random.choice(range(2**10))
    layouts = random.choice(WRITABLE), random.choice(WRITABLE), random.choice(get_args(Layout))
    kinds, near = range(random.choice((1, 2))), _once_in(4, random)
    gap = random.choice(GAPS) if near else 0
    cotangents = [random.choice(list(COTANGENTS)) for _ in kinds]
    filters = [random.choice(FILTERS) for _ in kinds]
    patterns = [random.choice(list(PATTERNS)) for _ in kinds]
    scales, added = ([random.choice(SCALES) for _ in kinds[1:]] for _ in range(2))
    ratios = [random.choice(RATIOS) for _ in kinds]
    recipe = draw_form(random)
    scale = (recipe.limit or 0) + random.choice(ABOVE_THE_LIMIT)
    scales.append(min(max(scale, LOWEST), HIGHEST))
    filling = Filling(
        tuple(patterns), tuple(scales), tuple(cotangents), tuple(ratios), tuple(filters)
    )
    filling = replace(filling, added_scales=tuple(added))
    return replace(recipe, filling=filling, layouts=layouts, near=near, gap=gap, seed=seed)


def of_forms(draw_form: Callable[[Random], Recipe]) -> st.SearchStrategy[Recipe]:
    return Chosen(partial(filled, draw_form=draw_form))


def recipes(operation: Builder, setting: Setting) -> st.SearchStrategy[Recipe]:
    """Those of an audit. A compiler pays for each form, so it gets a few that the seed picks."""
    most = DRAWN_SIZE // (8 if operation.convolves else 1)
    draw_form = partial(form, operation=operation, setting=setting, most=most)
    if not setting.framework.compiles:
        return of_forms(draw_form)
    count = max(setting.profile.draws // FILLINGS_PER_COMPILATION, 1)
    drawn = map(draw_form, repeat(Random(setting.seed), 100 * count))
    few = list(islice((x for x in drawn if operation.plan(x, setting)), count))
    if not few:  # the domain asks for a keyword that the target lacks
        return of_forms(draw_form)
    return of_forms(lambda random: random.choice(few))
