"""The working range, and the patterns of values that fill it."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.formats import Array, Format
from weightcheck.oracles.views import Shape

MAX_LENGTH, MAX_SIZE = 2**17, 2**20  # of an axis, and of an array
MAX_COUNT = 2**12  # slices, beyond which they are an optional form
LOWEST, HIGHEST = -12, 10  # log₂ of a slice's largest magnitude
FACTOR = 4  # gains and cotangents are zero, or within this many octaves of 1
MAX_RATIO, MAX_DRIFT = 2**10, 2**17  # of a standardized slice's |mean|/std, and of n times that
MARGIN = 0.98  # keeps a value inside the range once it is rounded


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


def _ramp(rng: Generator, shape: Shape) -> Array:
    """Each image and each block has a mean of its own."""
    return np.linspace(-1, 1, shape[1]) + rng.uniform(-0.1, 0.1, shape)


def _pair(rng: Generator, shape: Shape) -> Array:
    """Two opposite values after zeros, so that even a running mean is exact up to them."""
    rows = np.zeros(shape)
    rows[:, -2:] = (_full(rng, (shape[0], 1)) * [1, -1])[:, : shape[1]]
    return rows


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
    "ramp": _ramp,
    "pair": _pair,
}
# "centre" has one weight, so that the output keeps an input channel's |mean|/std.
# "head" and "tail" have one tap so large that a sum in the data's format absorbs all the others.
FILTERS = ("random", "positive", "sparse", "holes", "centre", "head", "tail")


def in_turn(names: tuple[str, ...], shape: Shape, fill: Callable[[str, slice], Array]) -> Array:
    """Row i is of the i-th kind. `fill` makes all the rows of one kind."""
    rows = np.empty(shape)
    for start, name in enumerate(names[: shape[0]]):
        part = slice(start, None, len(names))
        rows[part] = fill(name, part)
    return rows


def fill_rows(rng: Generator, filling: Filling, shape: Shape, format: Format) -> Array:
    """One row for each slice, not yet rounded."""
    scales = 2.0 ** np.resize(filling.scales, (shape[0], 1))

    def fill(pattern: str, part: slice) -> Array:
        peak = scales[part]
        if pattern != "exact":
            peak = np.clip(peak * rng.uniform(0.7, 1.4, peak.shape), 2.0**LOWEST, 2.0**HIGHEST)
        values = unit_peak(PATTERNS[pattern](rng, (len(peak), shape[1]))) * peak
        if pattern == "spread":
            return np.asarray(values)
        # Subnormals may be flushed, which would loosen the budget.
        return np.asarray(np.sign(values) * np.maximum(np.abs(values), format.smallest_normal))

    return in_turn(filling.patterns, shape, fill)


def peaks(rng: Generator, filling: Filling, count: int) -> Array:
    return np.asarray(
        2.0 ** np.resize(filling.scales, (count, 1)) * rng.uniform(0.7, 1.4, (count, 1))
    )


def centred_rows(
    rng: Generator, filling: Filling, shape: Shape, peak: Array, format: Format
) -> Array:
    """Rounded rows that can be standardized, each moved to its ratio of mean and deviation."""
    if shape[1] == 1:  # an eps is all its deviation, so it must be small
        return format.round(_full(rng, shape) * peak.clip(max=1)).astype(float)
    blank = np.broadcast_to(0, shape)
    rows = in_turn(
        filling.patterns, shape, lambda name, part: PATTERNS[name](rng, blank[part].shape)
    )
    mean, std = rows.mean(1, keepdims=True), rows.std(1, keepdims=True)
    wanted = np.resize(filling.ratios, mean.shape)
    limit = MARGIN * min(_highest_ratio(shape[1]), 1 / format.roundoff) * std
    rows += np.where(wanted == 0, mean, wanted * std).clip(-limit, limit) - mean
    rows = format.round(unit_peak(rows) * peak).astype(float)
    # Few values, or few bits, can leave a row constant.
    spoiled = ~channels_in_range(rows)
    rows[spoiled] = format.round(unit_peak(_ramp(rng, shape)) * peak)[spoiled]
    return rows


def _highest_ratio(n: int) -> float:
    return min(MAX_RATIO, MAX_DRIFT / n)


def channels_in_range(rows: Array) -> Array:
    peak, std = np.abs(rows).max(1), rows.std(1)
    if rows.shape[1] == 1:
        return np.asarray(peak <= 3)  # that is MAX_RATIO times the root of the smallest eps
    centred = np.abs(rows.mean(1)) <= _highest_ratio(rows.shape[1]) * std
    return np.asarray(centred & (std > 0) & (peak >= 2.0**LOWEST) & (peak <= 2.0**HIGHEST))


def unit_peak(rows: Array) -> Array:
    peak = np.abs(rows).max(1, keepdims=True)
    return np.asarray(rows / np.where(peak > 0, peak, 1))


def factors(rng: Generator, shape: Shape) -> Array:
    """Nonzero values for g or a cotangent, the ends of their range included."""
    exponents = np.clip(rng.uniform(-FACTOR - 0.5, FACTOR + 0.5, shape), -FACTOR, FACTOR)
    return np.asarray(_signs(rng, shape) * np.exp2(exponents))


def _diagonal(shape: Shape) -> Array:
    return np.asarray(np.arange(shape[0])[:, None] % shape[1] == np.arange(shape[1]))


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
    # The gradient of a shared array is a sum over the slices, and is tight if few of them count.
    "few_slices": lambda rng, rows: _edges(rng, (1, len(rows))).T * factors(rng, rows.shape),
    # Each slice counts in one element of that sum, so that the loss of any shows.
    "diagonal": lambda rng, rows: _diagonal(rows.shape) * np.abs(_full(rng, rows.shape)),
    # Like terms, on which a narrow sum stalls. 2¹⁷ of them still fit float16.
    "level": lambda rng, rows: np.full_like(rows, 0.25),
    "signs": lambda rng, rows: np.sign(rows) / 4,
}


def fill_cotangent(rng: Generator, filling: Filling, rows: Array) -> Array:
    return in_turn(
        filling.cotangents, rows.shape, lambda kind, part: COTANGENTS[kind](rng, rows[part])
    )
