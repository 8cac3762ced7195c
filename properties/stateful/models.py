"""The models that whole-model max-norm is tried on: a fixed sweep, then random ones."""

from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice

import numpy as np
from hypothesis import strategies as st

from weightcheck.impls.interface import Layout
from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.formats import Array
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.generation.patterns import HIGHEST, LOWEST, fill_rows
from weightcheck.properties.ops.renorm import GAP
from weightcheck.properties.strategies import MAX_RANK, examples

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
    filling = Filling(PATTERNS[seed % len(PATTERNS)])
    rng = np.random.default_rng(seed)
    rows = fill_rows(rng, filling, (slicing.count, slicing.length), setting.format)
    near = [limit * (1 + side * gap) for limit in limits for side in (1, -1)]
    wanted = [5 * max(limits), *near, sum(limits) / len(limits), min(limits) / 4, 2.0**20, 2.0**-20]
    wanted = [wanted[0], *rng.permutation(wanted[1:])]
    peaks, norms = np.abs(rows).max(1, keepdims=True), np.linalg.norm(rows, axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        scale = np.resize(wanted, norms.shape) / norms
        scale = np.clip(scale, 2.0**LOWEST / peaks, 2.0**HIGHEST / peaks)
        rows = np.where(peaks > 0, rows * scale, 0)
    return np.ascontiguousarray(slicing.restore(setting.format.round(rows)))


def by_position(kinds: Sequence[str], weights: Sequence[Array]) -> dict[str, Array]:
    places = [k for k, kind in enumerate(kinds) if RANKS[kind]]
    return {f"weight_{k}": weight for k, weight in zip(places, weights, strict=True)}


def models(setting: Setting) -> Iterator[Case]:
    swept = MODELS + LARGER * setting.profile.full_sweep
    fixed = ((model, seed) for seed, model in enumerate(islice(cycle(swept), 3 * len(swept))))
    children = st.sampled_from(list(dict.fromkeys(chain(*MODELS))))
    if not setting.framework.compiles:
        shapes = st.lists(st.integers(1, 5), min_size=2, max_size=MAX_RANK).map(tuple)
        children |= st.tuples(st.just("layer"), shapes)
    random = st.tuples(st.lists(children, min_size=1, max_size=6), st.integers(0, 2**32))
    drawn = islice(examples(random, setting.seed), setting.profile.draws)
    cases = (_build(setting, model, seed) for model, seed in chain(fixed, drawn))
    return (case for case in cases if case.arrays)


def _build(setting: Setting, model: Sequence[Child], seed: int) -> Case:
    lowest = setting.convention.min_rank
    model = [(kind, shape) for kind, shape in model if kind != "layer" or len(shape) >= lowest]
    limits = LIMITS[seed % len(LIMITS)]
    limits = limits if setting.keywords.issuperset(limits) else {}
    both = list((DEFAULTS | limits).values())
    shapes = (shape for _, shape in model if shape)
    weights = [weight_for(setting, shape, both, seed + k) for k, shape in enumerate(shapes)]
    kinds = [kind for kind, _ in model]
    arrays = by_position(kinds, weights)
    views = islice(cycle(VIEWS), seed % len(VIEWS), None)
    layouts = dict(zip(arrays, views, strict=False))
    return Case(arrays, {"children": kinds, "limits": limits}, layouts)
