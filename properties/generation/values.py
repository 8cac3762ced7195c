"""The kinds of values that an array can be declared to hold: how to draw them, and their range."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightcheck.oracles.formats import Array
from weightcheck.properties.generation.patterns import (
    FACTOR,
    HIGHEST,
    LOWEST,
    centred_rows,
    channels_in_range,
    factors,
    fill_rows,
    peaks,
)
from weightcheck.properties.generation.recipes import Draft


@dataclass(frozen=True)
class Values:
    fill: Callable[[Draft, str], Array]  # the rows of the array of this name
    in_range: Callable[[Array], Any]  # whether such rows lie in the working range
    usual: float = 1.0  # for cases written by hand, and what shrinking aims at
    shortest: int = 1  # slice that is no special case


def zero_or_between(sizes: Array, low: int, high: int) -> bool:
    return bool(((sizes == 0) | ((sizes >= 2.0**low) & (sizes <= 2.0**high))).all())


def _centred(draft: Draft, name: str) -> Array:
    shape = draft.shape(name)
    peak = peaks(draft.rng, draft.filling, shape[0]).clip(2.0**LOWEST, 2.0**HIGHEST)
    return centred_rows(draft.rng, draft.filling, shape, peak, draft.setting.format)


def _centred_or_level(draft: Draft, name: str) -> Array:
    rows = _centred(draft, name)
    patterns = np.resize(draft.filling.patterns, len(rows))
    rows[patterns == "zero"] = 0
    rows[patterns == "constant"] = rows[patterns == "constant", :1].clip(-1, 1)
    return rows


def _is_level(rows: Array) -> Array:
    return np.asarray((rows == rows[:, :1]).all(1) & (np.abs(rows[:, 0]) <= 1))


# Each slice has a pattern and a magnitude of its own.
ANY_SCALE = Values(
    lambda draft, name: fill_rows(
        draft.rng, draft.filling, draft.shape(name), draft.setting.format
    ),
    lambda rows: zero_or_between(np.abs(rows).max(1), LOWEST, HIGHEST),
    usual=0.0,
)
# The same for what is standardized: no slice is constant, or too far from zero for its spread.
CENTRED = Values(_centred, lambda rows: channels_in_range(rows).all(), usual=0.0, shortest=2)
# The same, or constant and no larger than 1, as rows of padding are.
CENTRED_OR_LEVEL = Values(
    _centred_or_level,
    lambda rows: (channels_in_range(rows) | _is_level(rows)).all(),
    usual=0.0,
    shortest=2,
)
# Gains and the like, of either sign and within a few octaves of 1.
FACTORS = Values(
    lambda draft, name: factors(draft.rng, draft.shape(name)),
    lambda rows: zero_or_between(np.abs(rows), -FACTOR, FACTOR),
)
# Biases: the same, but as near to zero as they like.
SHIFTS = Values(FACTORS.fill, lambda rows: np.abs(rows).max() <= 2.0**FACTOR, usual=0.0)
