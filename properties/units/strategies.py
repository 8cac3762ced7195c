"""Hypothesis strategies for forms and fillings."""

from dataclasses import replace
from math import prod
from typing import Any, TypeVar

from hypothesis import strategies as st

from weightcheck.properties.slices.recipes import COTANGENTS, HIGHEST, LOWEST
from weightcheck.properties.slices.strategies import LAYOUTS, WRITABLE
from weightcheck.properties.strategies import SIDES
from weightcheck.properties.units.arguments import EPS_RANGE, MAX_K, MAX_RATIO, MAX_STRIDE
from weightcheck.properties.units.forms import Branch, Filling, Form, Recipe
from weightcheck.properties.units.recipes import FILTERS, PATTERNS

T = TypeVar("T")

DRAWN_SIZE = 2**12  # elements of an image; the sweep has the larger ones


def _among(*choices: T) -> st.SearchStrategy[T]:
    return st.sampled_from(choices)


def _cycles(*choices: T) -> st.SearchStrategy[tuple[T, ...]]:
    return st.lists(_among(*choices), min_size=1, max_size=4).map(tuple)


LENGTHS = SIDES | SIDES | _among(8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
RATIOS = [sign * 2.0**k for k in range(MAX_RATIO.bit_length()) for sign in (1, -1)]
FILLINGS = st.builds(
    Filling,
    patterns=_cycles(*PATTERNS),
    scales=_cycles(*range(LOWEST, HIGHEST + 1)),
    ratios=st.just((0,)) | _cycles(*RATIOS),
    filters=_cycles(*FILTERS),
    cotangents=_cycles(*COTANGENTS),
    layouts=st.tuples(WRITABLE, WRITABLE, LAYOUTS),
    z_scales=st.just(()) | _cycles(*range(LOWEST, HIGHEST + 1)),
    seed=st.integers(0, 2**32 - 1),
)
BRANCHES = st.builds(Branch, LENGTHS, _among(*range(1, MAX_K + 1)), st.integers(1, MAX_STRIDE))


@st.composite
def recipes(
    draw: st.DrawFn, convolves: bool, keywords: frozenset[str], fillings: int
) -> list[Recipe]:
    """One form, with so many fillings."""
    sides, main = [draw(LENGTHS) for _ in range(4)], draw(BRANCHES) if convolves else None
    while prod(sides[:3]) * max(sides[3], main.inputs if main else 0) > DRAWN_SIZE:
        sides[sides.index(max(sides[:3]))] //= 2
        sides[3] = min(sides[3], 33)
        main = main and replace(main, inputs=min(main.inputs, 33))
    form = Form(
        (max(sides[0], 1), max(sides[1], 1), max(sides[2], 1)),
        sides[3],
        main,
        layout=draw(_among("NHWC", "NCHW")),
        training=draw(_among(True, True, False)),
        momentum=draw(st.integers(0, 100)) / 100,
        eps=draw(st.integers(1, round(EPS_RANGE[1] / EPS_RANGE[0]))) / round(1 / EPS_RANGE[0]),
    )
    if main:
        form = _with_residual(draw, form, main, keywords)
    return [(form, draw(FILLINGS)) for _ in range(fillings)]


def _with_residual(draw: st.DrawFn, form: Form, main: Branch, keywords: frozenset[str]) -> Form:
    optional: dict[str, Any] = {"act": None} if "act" in keywords and draw(st.booleans()) else {}
    if draw(st.integers(0, 2)) == 0:
        shortcut = replace(draw(BRANCHES), inputs=draw(SIDES))
        shortcut = replace(shortcut, k=main.k) if "padding" in keywords else shortcut
        return replace(form, shortcut=shortcut, optional=optional)
    for key, choices in (("padding", (0, 1, 2, 3)), ("dilation", (2, 3)), ("groups", (2, 3))):
        if key in keywords and draw(st.integers(0, 2)) == 0:
            optional[key] = draw(_among(*choices))
    groups = optional.get("groups", 1)
    return replace(
        form,
        channels=-(-form.channels // groups) * groups,
        main=replace(main, inputs=-(-main.inputs // groups) * groups),
        adds=draw(st.booleans()),
        optional=optional,
    )
