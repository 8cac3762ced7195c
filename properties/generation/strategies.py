"""Hypothesis strategies for recipes.

Every choice is made of booleans. Hypothesis mixes the constants of whatever modules are loaded
into its numbers, so with those a seed would not fix the cases. The choices that move an error
most come last, where its hill climbing starts.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice
from math import prod
from typing import Any, TypeVar, get_args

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
from weightcheck.properties.spec.arguments import Dim, Option
from weightcheck.properties.spec.geometry import Sizes, with_length
from weightcheck.properties.strategies import examples

T = TypeVar("T")

DRAWN_SIZE = 2**13  # elements; the sweep has the larger cases
FILLINGS_PER_COMPILATION = 16
MOST_DIMENSIONS = 10  # of all the arrays together

SIDES = (1, 2, 2, 3, 3, 4, 5, 8)
# Where vector loops and blocks end, their multiples, and what real layers have.
LENGTHS = sorted(
    {*range(1, 13), *(m * 2**k for k in range(2, 11) for m in (3, 4, 5, 7)), 100, 1000}
    | {2**k + offset for k in range(4, 13) for offset in (-1, 1, 2)}
)
RATIOS = (0, 0, 0, 0, 0, *((-2) ** k for k in range(MAX_RATIO.bit_length())))
WRITABLE = [layout for layout in get_args(Layout) if layout != "expanded"]
_BIT = st.booleans()


def pick(draw: st.DrawFn, choices: Sequence[T]) -> T:
    """Neighbours differ in the first bits, and Hypothesis shrinks toward the first choice."""
    bits = (len(choices) - 1).bit_length()
    return choices[sum(draw(_BIT) << place for place in range(bits)) * len(choices) >> bits]


def _option(draw: st.DrawFn, option: Option) -> Any:
    choices = list(option.choices)
    if option.span and isinstance(option.usual, float):
        low, high = option.span
        choices += [significant(low + (high - low) * k / 9, 2) for k in range(1, 9)]
    return pick(draw, choices)


def _sizes(
    draw: st.DrawFn, operation: Builder, ones: Sizes, fixed: Collection[str], most: int
) -> Sizes:
    """Short dimensions, of which one or two are then made longer."""
    sides = [pick(draw, SIDES) for _ in range(MOST_DIMENSIONS)]
    free = [(axis, k) for axis in ones if axis not in fixed for k in range(len(ones[axis]))]
    lengths = dict(zip(free, sides, strict=False))
    long = [dimension for dimension in free if dimension[0] not in operation.longest]
    for share in (4, 1):  # the second is long in one case of four
        is_long, which = pick(draw, range(share)) == share - 1, pick(draw, range(16))
        length = pick(draw, LENGTHS)
        lengths |= {long[which % len(long)]: length} if is_long else {}
    lengths = {x: min(length, operation.longest.get(x[0], length)) for x, length in lengths.items()}
    # The others give way first, so that the longest keeps its very length.
    while prod(lengths.values()) > most:
        *others, longest = sorted(lengths, key=lengths.__getitem__)
        lengths[others[-1] if others and lengths[others[-1]] > 1 else longest] //= 2
    for dimension, length in lengths.items():
        ones = with_length(ones, dimension, length)
    return ones


@st.composite
def forms(
    draw: st.DrawFn,
    operation: Builder,
    setting: Setting,
    optional: bool = True,
    usual: Collection[str] = (),
    most: int = DRAWN_SIZE,
) -> Recipe:
    """Shapes, dtypes and parameters: all that a compiler needs new code for."""

    def seldom(times: int) -> bool:
        return pick(draw, range(times)) == times - 1

    tensors, options = operation.tensors, operation.options
    fixed = {k for k, x in options.items() if x.if_named and k not in setting.keywords} | {*usual}
    absent = frozenset(k for k, x in tensors.items() if x.optional and seldom(8) and optional)
    mixed = seldom(4) and optional
    extra = pick(draw, [frozenset(names) for names in operation.extra_forms])
    parameters = {name: options[name].usual for name in fixed}
    for name, option in options.items():
        if not (option.derived or option.hidden or name in fixed or name in operation.pattern.axes):
            value = _option(draw, option)
            parameters[name] = option.usual if option.if_named and not seldom(2) else value
    fixed |= {
        k for k in operation.pattern.axes if k in options and options[k].if_named and not seldom(4)
    }

    rank = pick(draw, operation.ranks(setting))
    place, from_the_end = pick(draw, range(8)) * rank // 8, draw(_BIT)
    whole = seldom(8) and isinstance(spec := options.get("dim"), Dim) and spec.whole
    turn, no_limit = pick(draw, range(32)), seldom(16)
    limit = pick(draw, range(LOWEST, HIGHEST + 1))
    sizes = _sizes(draw, operation, shapes.ones(operation, rank, place, extra), fixed, most)
    return Recipe(
        sizes,
        dim=None if whole else place - rank * from_the_end,
        parameters=parameters,
        turn=turn,
        limit=None if no_limit else limit,
        extra=extra,
        absent=absent,
        mixed=mixed,
    )


@st.composite
def filled(draw: st.DrawFn, form: st.SearchStrategy[Recipe]) -> Recipe:
    """Slices of one kind, or of two in turn, mostly a little above the limit."""
    seed = pick(draw, range(2**10))
    layouts = pick(draw, WRITABLE), pick(draw, WRITABLE), pick(draw, get_args(Layout))
    kinds, near = pick(draw, (1, 2)), pick(draw, range(4)) == 3
    added, other_scale = (pick(draw, range(LOWEST, HIGHEST + 1)) for _ in range(2))

    def cycle(choices: Sequence[T]) -> tuple[T, ...]:
        return (pick(draw, choices), pick(draw, choices))[-kinds:]

    cotangents, filters = cycle(list(COTANGENTS)), cycle(FILTERS)
    patterns, ratios = cycle(list(PATTERNS)), cycle(RATIOS)
    above = pick(draw, (1, 0, 2, 3, 5, 8, 12, -2))
    recipe = draw(form)
    scale = min(max((recipe.limit or 0) + above, LOWEST), HIGHEST)
    filling = Filling(patterns, (other_scale, scale)[-kinds:], cotangents, ratios, filters)
    filling = replace(filling, added_scales=(added,) * (kinds - 1))
    return replace(recipe, filling=filling, layouts=layouts, near=near, seed=seed)


def recipes(operation: Builder, setting: Setting) -> st.SearchStrategy[Recipe]:
    """Those of an audit. A compiler pays for each form, so it gets a few that the seed picks."""
    form = forms(operation, setting, most=DRAWN_SIZE // (8 if operation.convolves else 1))
    if setting.framework.compiles:
        possible = (x for x in examples(form, setting.seed) if operation.plan(x, setting))
        few = list(islice(possible, max(setting.profile.draws // FILLINGS_PER_COMPILATION, 1)))
        form = st.composite(lambda draw: pick(draw, few))()
    return filled(form)
