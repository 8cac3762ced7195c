"""A recipe describes a case in a few words, and NumPy fills it in."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from weightcheck.impls.interface import Layout
from weightcheck.oracles.formats import Array, Format

# The working range.
MAX_LENGTH, MAX_COUNT, MAX_SIZE = 2**17, 2**12, 2**20
LOWEST, HIGHEST = -12, 10  # log₂ of a slice's largest magnitude
FACTOR = 4  # g and cotangents are zero, or within this many octaves of 1

Shape = tuple[int, ...]
Layouts = tuple[Layout, Layout, Layout]  # of the tensor, the other inputs, and the cotangent


@dataclass(frozen=True)
class Recipe:
    """Slice i takes the i-th pattern, scale and cotangent, each list being cyclic."""

    shape: Shape
    dim: int | None
    patterns: tuple[str, ...] = ("random",)
    scales: tuple[int, ...] = (0,)
    cotangents: tuple[str, ...] = ("random",)
    layouts: Layouts = ("contiguous", "contiguous", "contiguous")
    p: float = 2.0
    limit: int | None = -1  # the scale at which a dense slice meets maxnorm; None for maxnorm 0
    near: bool = False  # move the slices to either side of maxnorm
    seed: int = 0


def _signs(rng: Generator, shape: Shape) -> Array:
    return np.asarray(rng.integers(0, 2, shape, np.int8) * 2.0 - 1)


def _edges(rng: Generator, shape: Shape) -> Array:
    """Marks the last position and some others where a loop or a block begins or ends."""
    count, length = shape
    blocks = 2 ** np.arange(2, 18)
    starts = np.concatenate([[0], blocks, length // blocks * blocks])
    edges = np.unique(np.concatenate([starts, starts - 1]))
    edges = edges[(edges >= 0) & (edges < length)]
    marks = np.zeros(shape)
    marks[:, edges] = rng.random((count, len(edges))) < 0.7
    marks[:, -1] = 1
    return marks


def _one_hot(rng: Generator, shape: Shape) -> Array:
    return np.asarray(np.arange(shape[1]) == rng.integers(0, shape[1], (shape[0], 1)), float)


def _full(rng: Generator, shape: Shape) -> Array:
    """Full mantissas of like size, so that each term matters."""
    return rng.uniform(0.5, 1, shape) * _signs(rng, shape)


PATTERNS: dict[str, Callable[[Generator, Shape], Array]] = {
    "random": lambda rng, shape: rng.uniform(-1, 1, shape),
    # Few distinct terms, so that the roundings of a narrow sum all point the same way.
    "exact": lambda rng, shape: _signs(rng, shape) * rng.integers(1, 3, shape, np.int8),
    # The budget counts nonzero terms, so a dropped tail shows.
    "sparse": lambda rng, shape: _edges(rng, shape) * _full(rng, shape),
    "positive": lambda rng, shape: rng.uniform(0.25, 1, shape),
    "negative": lambda rng, shape: rng.uniform(-1, -0.25, shape),
    "constant": lambda rng, shape: np.ones(shape) * _signs(rng, (shape[0], 1)),
    "holes": lambda rng, shape: _full(rng, shape) * (rng.random(shape) < 0.6),
    "spread": lambda rng, shape: _signs(rng, shape) * 2 ** rng.uniform(-20, 0, shape),
    "spike": lambda rng, shape: _full(rng, shape) * (_one_hot(rng, shape) + 2**-6),
    "single": lambda rng, shape: _one_hot(rng, shape) * _full(rng, shape),
    "zero": lambda rng, shape: np.zeros(shape),
}


def fill_rows(rng: Generator, recipe: Recipe, shape: Shape, format: Format) -> Array:
    """One row for each slice, not yet rounded."""
    rows = np.empty(shape)
    scales = 2.0 ** np.resize(recipe.scales, (shape[0], 1))
    for start, pattern in enumerate(recipe.patterns[: shape[0]]):
        part = slice(start, None, len(recipe.patterns))
        peak = scales[part]
        if pattern != "exact":
            peak = np.clip(peak * rng.uniform(0.7, 1.4, peak.shape), 2.0**LOWEST, 2.0**HIGHEST)
        values = unit_peak(PATTERNS[pattern](rng, rows[part].shape)) * peak
        if pattern != "spread":  # subnormals may be flushed, which would loosen the budget
            values = np.sign(values) * np.maximum(np.abs(values), format.smallest_normal)
        rows[part] = values
    return rows


def unit_peak(rows: Array) -> Array:
    peak = np.abs(rows).max(1, keepdims=True)
    return np.asarray(rows / np.where(peak > 0, peak, 1))


def factors(rng: Generator, shape: Shape) -> Array:
    """Nonzero values for g or a cotangent, the ends of their range included."""
    exponents = np.clip(rng.uniform(-FACTOR - 0.5, FACTOR + 0.5, shape), -FACTOR, FACTOR)
    return np.asarray(_signs(rng, shape) * np.exp2(exponents))


def _parallel(rng: Generator, rows: Array) -> Array:
    values = unit_peak(rows) * 2**FACTOR
    return np.where(np.abs(values) < 2**-FACTOR, 0, values)


COTANGENTS: dict[str, Callable[[Generator, Array], Array]] = {
    "random": lambda rng, rows: factors(rng, rows.shape),
    "sparse": lambda rng, rows: _edges(rng, rows.shape) * factors(rng, rows.shape),
    "parallel": _parallel,
    "one_hot": lambda rng, rows: _one_hot(rng, rows.shape) * factors(rng, (len(rows), 1)),
    "constant": lambda rng, rows: np.ones_like(rows) * factors(rng, (1, 1)),
    "zero": lambda rng, rows: np.zeros_like(rows),
}


def fill_cotangent(rng: Generator, recipe: Recipe, rows: Array) -> Array:
    kinds, cotangent = recipe.cotangents, np.empty_like(rows)
    for start, kind in enumerate(kinds[: len(rows)]):
        part = slice(start, None, len(kinds))
        cotangent[part] = COTANGENTS[kind](rng, rows[part])
    return cotangent
