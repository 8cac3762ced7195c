"""Builds a model under several seeds, in a worker, and keeps a small summary of each parameter."""

import gc
import inspect
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from hashlib import sha256
from importlib import import_module
from math import lgamma
from typing import Any

import numpy as np

from weightcheck.errors import UsageError
from weightcheck.impls.interface import Weight
from weightcheck.oracles.bands import ALPHA
from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.oracles.schemes import Place
from weightcheck.properties.initializers.evidence import BLOCK, KEPT, Evidence, pool
from weightcheck.properties.initializers.parameters import Parameter

LIBRARIES = ("keras", "flax", "torch", "paddle")  # keras first: its layers can be torch's too
FEWEST_SEEDS, MOST_SEEDS, WANTED_VALUES = 4, 64, 2**26
RANKED = 32  # leading values whose order of size tells a rescaled copy


@dataclass(frozen=True)
class Survey:
    framework: str
    seeds: int
    parameters: list[Parameter]
    lost_writes: set[str]  # the parameters behind a derived weight that was written to in vain


@dataclass(frozen=True)
class Glimpse:
    """One parameter under one seed."""

    evidence: Evidence | None
    orthogonal: bool = False
    contents: bytes = b""
    ranking: bytes = b""


def survey(factory: Callable[..., Any], seed: int, seeds: int | None) -> Survey:
    # A first build loads whatever the factory imports, so that all of it can be seeded.
    framework, weights = _weights(factory, seed)
    layout = [
        (replace(weight, values=None), 0 if weight.values is None else weight.values.size)
        for weight in weights
    ]
    total = sum(size for _, size in layout)
    seeds = seeds or min(max(WANTED_VALUES // max(total, 1), FEWEST_SEEDS), MOST_SEEDS)
    lost_writes = _lost_writes(factory, seed)
    glimpses: list[list[Glimpse]] = []
    for number in range(seeds):
        if total > BLOCK:  # a model may be held by a cycle, and two must not be alive at once
            gc.collect()
        glimpses.append(
            [_glimpse(w, KEPT // seeds + 1) for w in _weights(factory, seed + number)[1]]
        )
        if len(glimpses[-1]) != len(layout):
            raise UsageError("the model's parameters change from one seed to the next")
    each = zip(layout, zip(*glimpses, strict=True), strict=True)
    parameters = [_parameter(weight, seen) for (weight, _), seen in each]
    return Survey(framework, seeds, parameters, lost_writes)


def _loaded() -> dict[str, Any]:
    return {
        n: import_module(f"weightcheck.impls.layers.{n}") for n in LIBRARIES if n in sys.modules
    }


def _lost_writes(factory: Callable[..., Any], seed: int) -> set[str]:
    """Only torch and Paddle hand out a derived weight as if it were a parameter."""
    if not (libraries := [each for each in _loaded().values() if hasattr(each, "watching")]):
        return set()
    gc.collect()
    with ExitStack() as stack:
        watches = [stack.enter_context(library.watching()) for library in libraries]
        _, weights = _weights(factory, seed)
    lost = {identity for derivations in watches for identity in derivations.lost()}
    return {weight.name for weight in weights if weight.identity in lost}


def _weights(factory: Callable[..., Any], seed: int) -> tuple[str, Iterator[Weight]]:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    for library in _loaded().values():
        library.reseed(seed % 2**32)
    model = factory(**_seed_argument(factory, seed % 2**32))
    for name, library in _loaded().items():
        if library.is_model(model):
            return name, _untied(library.weights(model))
    if isinstance(model, Mapping):
        return "flax", _untied(import_module("weightcheck.impls.layers.trees").weights(model))
    kinds = "a torch, Paddle, flax or keras model, nor a dict of parameters"
    raise UsageError(f"the factory returned {type(model).__name__}, which is not {kinds}")


def _seed_argument(factory: Callable[..., Any], seed: int) -> dict[str, Any]:
    for name in inspect.signature(factory).parameters:
        if name == "seed":
            return {name: seed}
        if name == "rngs":
            return {name: import_module("flax.nnx").Rngs(seed)}
        if name == "key" or (name == "rng" and "jax" in sys.modules):
            return {name: import_module("jax").random.key(seed)}
        if name == "rng":
            return {name: np.random.default_rng(seed)}
    return {}


def _untied(weights: Iterator[Weight]) -> Iterator[Weight]:
    """A tied parameter counts once, and an empty one not at all."""
    seen = set()
    for weight in weights:
        usable = weight.values is None or (weight.values.size and weight.dtype in FORMATS)
        if usable and weight.identity not in seen:
            seen.add(weight.identity)
            yield weight


def _glimpse(weight: Weight, kept: int) -> Glimpse:
    if weight.values is None:
        return Glimpse(None)
    flat = weight.values.reshape(-1)
    evidence = Evidence.of(flat, FORMATS[weight.dtype], kept)
    if not np.isfinite(evidence.variance):  # memory that nothing wrote to
        return Glimpse(None)
    sums = np.array([flat.size, 0, 0], np.uint64)  # the same in any order, so also when transposed
    for start in range(0, flat.size, BLOCK):
        bits = flat[start : start + BLOCK].view(f"u{flat.itemsize}").astype(np.uint64)
        sums[1:] += np.array([bits.sum(), (bits * bits).sum()])
    ranking = np.argsort(flat[:RANKED].astype(float), kind="stable")
    distinct = len(np.unique(flat[:RANKED].astype(float))) > 0.7 * len(ranking)
    return Glimpse(evidence, _is_orthogonal(weight), sums.tobytes(), ranking.tobytes() * distinct)


def _is_orthogonal(weight: Weight) -> bool:
    """Judged on a few rows, since independent values are never orthogonal to within rounding."""
    values = weight.values
    assert values is not None
    for matrix in (
        (values.reshape(len(values), -1), values.reshape(-1, values.shape[-1]))
        if values.ndim > 1
        else ()
    ):
        rows: Array = (matrix if len(matrix) <= matrix.shape[1] else matrix.T)[:16].astype(float)
        gram = rows @ rows.T
        tolerance = min(max(8 * FORMATS[weight.dtype].roundoff, 1e-4), 0.5 / np.sqrt(rows.shape[1]))
        if (
            len(rows) > 2
            and gram[0, 0] > 0
            and np.abs(gram / gram[0, 0] - np.eye(len(rows))).max() < tolerance
        ):
            return True
    return False


def _parameter(weight: Weight, glimpses: tuple[Glimpse, ...]) -> Parameter:
    place = Place(**{field.name: getattr(weight, field.name) for field in fields(Place)})
    if place.kind == "other" and len(weight.shape) == 2:  # Xavier's fans are the same either way
        place = Place("other", "weight", weight.shape[0], weight.shape[1])
    head = (weight.name, weight.shape, weight.dtype, place)
    # Values that come again under another seed are no new evidence, unless they are constant.
    fresh = list({glimpse.contents: glimpse for glimpse in glimpses}.values())
    evidence = [glimpse.evidence for glimpse in fresh if glimpse.evidence]
    if len(evidence) < len(fresh):
        return Parameter(*head, None)
    size = evidence[0].n
    # Two parameters could agree by chance in a handful of values, or in the order of a few.
    surely = -np.log(ALPHA)
    told_apart = size * len(fresh) * 3 > surely, lgamma(min(size, RANKED) + 1) * len(fresh) > surely
    contents = sha256(b"".join(glimpse.contents for glimpse in fresh)).digest()
    ranking = sha256(b"".join(glimpse.ranking for glimpse in fresh)).digest()
    return Parameter(
        *head,
        pool(evidence),
        orthogonal=all(glimpse.orthogonal for glimpse in fresh),
        varies=len(fresh) > 1,
        contents=contents if told_apart[0] else None,
        ranking=ranking if told_apart[1] and all(glimpse.ranking for glimpse in fresh) else None,
    )
