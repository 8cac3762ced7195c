"""The declaration of max-norm on a whole model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, cycle, islice
from typing import Any

import numpy as np
from hypothesis import strategies as st

from weightcheck.impls.interface import Call, Layout, Mode
from weightcheck.oracles.formats import Array
from weightcheck.oracles.layers import LIMITED, either
from weightcheck.oracles.oracle import Expected
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.operation import Move, Property
from weightcheck.properties.outcomes import Violation
from weightcheck.properties.renorm import GAP, Renorm
from weightcheck.properties.shrinking import clutter
from weightcheck.properties.slices.recipes import HIGHEST, LOWEST, Recipe, fill_rows
from weightcheck.properties.stateful.children import child_properties, kind_of
from weightcheck.properties.stateful.operation import (
    Stateful,
    array_moves,
    ask,
    operand,
    peaks_in_range,
    without_views,
)
from weightcheck.properties.strategies import MAX_RANK, examples
from weightcheck.properties.trial import Trial

Child = tuple[str, tuple[int, ...]]  # a kind, and the shape of any weight

DEFAULTS = {"maxnorm": 2.0, "last_maxnorm": 0.5}
LIMITS: tuple[dict[str, float], ...] = (
    {},
    {"maxnorm": 3.3, "last_maxnorm": 0.1},
    {"maxnorm": 0.7},
    {},
    {"last_maxnorm": 1.3},
    {"maxnorm": 0.003, "last_maxnorm": 0.0007},  # where an eps shows most
    {"maxnorm": 300.0, "last_maxnorm": 300.0},
)

# The ranks of each kind's weight. A "layer" is the one that `kind_of` names for its rank.
RANKS = {
    "layer": range(1, MAX_RANK + 1),
    "embedding": (2,),
    "batch_norm": (1,),
    "relu": (),
    "bare_norm": (),
}
LINEAR, SQUARE, CONV = ("layer", (7, 3)), ("layer", (4, 4)), ("layer", (6, 2, 3, 2))
LAYER_NORM, EMBEDDING = ("layer", (7,)), ("embedding", (7, 3))
RELU, BARE_NORM = ("relu", ()), ("bare_norm", ())
BATCH_NORMS = [("batch_norm", (size,)) for size in (6, 7, 5)]  # for 1, 2 and 3 dimensions

MODELS: tuple[tuple[Child, ...], ...] = (
    (LINEAR,),
    (LINEAR, RELU, SQUARE),
    (CONV, BATCH_NORMS[1], RELU, LINEAR),
    (LINEAR, LINEAR, SQUARE, BATCH_NORMS[0]),
    (EMBEDDING, CONV, RELU),
    (LINEAR, LAYER_NORM, CONV, BATCH_NORMS[2], EMBEDDING),
    (SQUARE, BARE_NORM, LINEAR, LAYER_NORM),
    (BATCH_NORMS[0], RELU),
)
LARGER: tuple[tuple[Child, ...], ...] = (
    (("layer", (5, 3, 4)), ("layer", (3, 2, 2, 3, 2)), ("layer", (1, 3)), ("layer", (3, 1))),
    (("layer", (4, 2**12 + 1)), ("layer", (257, 3)), ("layer", (4, 2**13 - 1))),
)
PATTERNS = (("random",), ("exact", "sparse", "zero"), ("positive", "holes", "spike", "negative"))
VIEWS: tuple[Layout, ...] = ("permuted", "transposed", "strided", "offset", "padded")


def weight_for(
    setting: Setting, shape: tuple[int, ...], limits: Sequence[float], seed: int
) -> Array:
    """Slices far from each limit, and just to either side of it."""
    slicing, gap = Slicing.of(shape, 0, setting.convention), GAP[setting.format.name]
    recipe = Recipe(shape, 0, PATTERNS[seed % len(PATTERNS)])
    rng = np.random.default_rng(seed)
    rows = fill_rows(rng, recipe, (slicing.count, slicing.length), setting.format)
    near = [limit * (1 + side * gap) for limit in limits for side in (1, -1)]
    wanted = [5 * max(limits), *near, sum(limits) / len(limits), min(limits) / 4, 2.0**20, 2.0**-20]
    wanted = [wanted[0], *rng.permutation(wanted[1:])]
    peaks, norms = np.abs(rows).max(1, keepdims=True), np.linalg.norm(rows, axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        scale = np.resize(wanted, norms.shape) / norms
        scale = np.clip(scale, 2.0**LOWEST / peaks, 2.0**HIGHEST / peaks)
        rows = np.where(peaks > 0, rows * scale, 0)
    return np.ascontiguousarray(slicing.restore(setting.format.round(rows)))


def _named(kinds: Sequence[str], weights: Sequence[Array]) -> dict[str, Array]:
    places = [k for k, kind in enumerate(kinds) if RANKS[kind]]
    return {f"weight_{k}": weight for k, weight in zip(places, weights, strict=True)}


class MaxNormModel(Stateful):
    name = "max_norm_model"
    signature = "f(model, *, maxnorm=2, last_maxnorm=0.5)"
    meaning = "each child's weight but a batch norm's is renormed along dim 0, the last tighter"
    keys = Renorm.keys
    scenario = "max_norm_scenario"

    @cached_property
    def properties(self) -> Sequence[Property]:
        return child_properties(lambda trial: trial.once(_rights))

    def cases(self, setting: Setting) -> Iterator[Case]:
        models = MODELS + LARGER * setting.profile.full_sweep
        fixed = ((model, seed) for seed, model in enumerate(islice(cycle(models), 3 * len(models))))
        children = st.sampled_from(list(dict.fromkeys(chain(*MODELS))))
        if not setting.framework.compiles:
            shapes = st.lists(st.integers(1, 5), min_size=2, max_size=MAX_RANK).map(tuple)
            children |= st.tuples(st.just("layer"), shapes)
        random = st.tuples(st.lists(children, min_size=1, max_size=6), st.integers(0, 2**32))
        drawn = islice(examples(random, setting.seed), setting.profile.draws)
        cases = (self._build(setting, model, seed) for model, seed in chain(fixed, drawn))
        return (case for case in cases if case.arrays)

    def _build(self, setting: Setting, model: Sequence[Child], seed: int) -> Case:
        lowest = setting.convention.min_rank
        model = [(kind, shape) for kind, shape in model if kind != "layer" or len(shape) >= lowest]
        limits = LIMITS[seed % len(LIMITS)]
        limits = limits if setting.keywords.issuperset(limits) else {}
        both = list((DEFAULTS | limits).values())
        shapes = (shape for _, shape in model if shape)
        weights = [weight_for(setting, shape, both, seed + k) for k, shape in enumerate(shapes)]
        kinds = [kind for kind, _ in model]
        arrays = _named(kinds, weights)
        views = islice(cycle(VIEWS), seed % len(VIEWS), None)
        layouts = dict(zip(arrays, views, strict=False))
        return Case(arrays, {"children": kinds, "limits": limits}, layouts)

    def is_valid(self, case: Case, setting: Setting) -> bool:
        kinds, limits = case.parameters["children"], DEFAULTS | case.parameters["limits"]
        weighted = {f"weight_{k}": kind for k, kind in enumerate(kinds) if RANKS[kind]}
        return (
            list(weighted) == list(case.arrays) != []
            and list(limits) == list(DEFAULTS)
            and 0 < limits["last_maxnorm"] <= limits["maxnorm"]
            and all(
                x.ndim in RANKS[kind]
                and (kind == "batch_norm" or x.ndim >= setting.convention.min_rank)
                and x.size
                and np.isfinite(x).all()
                for kind, x in zip(weighted.values(), case.arrays.values(), strict=True)
            )
        )

    def in_range(self, case: Case, setting: Setting) -> bool:
        return self.is_valid(case, setting) and all(
            peaks_in_range(x, Slicing.of(x.shape, 0, setting.convention), zero=True)
            for x in case.arrays.values()
        )

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        weights = [operand(case, name, views) for name in case.arrays]
        children = [
            kind_of(case.arrays[f"weight_{k}"].ndim) if kind == "layer" else kind
            for k, kind in enumerate(case.parameters["children"])
        ]
        return self.playing(
            setting,
            weights,
            children=children,
            arguments=case.parameters["limits"],
            _alone=False,
            _layouts=[x.layout for x in weights],
        )

    def complexity(self, case: Case, setting: Setting) -> tuple[float, ...]:
        kinds, arrays = case.parameters["children"], case.arrays.values()
        return (
            len(kinds),
            len(case.layouts) + len(case.parameters["limits"]) + kinds.count("embedding"),
            sum(x.size for x in arrays),
            sum(x.ndim for x in arrays),
            sum(clutter(x, setting.format) for x in arrays),
        )

    def effort(self, case: Case) -> float:
        return 1 + sum(x.size for x in case.arrays.values()) / 2**13

    def moves(self, setting: Setting) -> Sequence[Move]:
        return [without_views, _fewer_children, _plainer, *array_moves(setting)]


def _fewer_children(case: Case, _: Violation) -> Iterator[Case]:
    kinds = case.parameters["children"]
    for gone in range(len(kinds)):
        rest = kinds[:gone] + kinds[gone + 1 :]
        kept = [name for name in case.arrays if name != f"weight_{gone}"]
        arrays = _named(rest, [case.arrays[name] for name in kept])
        renamed = zip(arrays, kept, strict=True)
        layouts = {new: case.layouts[old] for new, old in renamed if old in case.layouts}
        yield Case(arrays, {**case.parameters, "children": rest}, layouts)


def _plainer(case: Case, _: Violation) -> Iterator[Case]:
    yield case.with_parameters(limits={})
    kinds = case.parameters["children"]
    yield case.with_parameters(children=["layer" if k == "embedding" else k for k in kinds])
    for name in case.layouts:
        yield replace(case, layouts={k: v for k, v in case.layouts.items() if k != name})


def _rights(trial: Trial) -> Mapping[str, Expected]:
    case, setting = trial.case, trial.setting
    maxnorm, last = (DEFAULTS | case.parameters["limits"]).values()
    kinds = case.parameters["children"]
    limited = [k for k, kind in enumerate(kinds) if kind in ("layer", "embedding")]

    def to(k: int, *limits: float) -> Expected:
        x = case.arrays[f"weight_{k}"]
        parameters: dict[str, Any] = {"p": 2.0, "limits": limits, "convention": setting.convention}
        slicing = Slicing.of(x.shape, 0, setting.convention)
        return ask(trial, LIMITED, slicing, [x], parameters, setting.format)[0]

    # The last weight may be held to both limits in turn, or to its own alone.
    return {
        f"{k}.weight": either(to(k, last), to(k, maxnorm, last))
        if k == limited[-1]
        else to(k, maxnorm)
        for k in limited
    }
