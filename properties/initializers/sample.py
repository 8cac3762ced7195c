"""What is kept of a case's draws. It is gathered a part at a time, so memory stays small."""

from math import inf, isnan
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from weightcheck.impls.interface import FILLER, PART, Call
from weightcheck.oracles.bands import Bands
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.oracles.laws import Coordinate, Law
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.initializers.counting import Thresholds
from weightcheck.properties.initializers.drawing import can_be_read, parts, split
from weightcheck.properties.outcomes import Judged, Mismatch, Violation
from weightcheck.properties.trial import Trial

GRID = 481  # thresholds; 0.05σ apart for a normal law


class HasLaw(Protocol):
    def law(self, case: Case, setting: Setting) -> Law: ...


class Sample:
    def __init__(self, bands: Bands, call: Call) -> None:
        self.bands, self.call, self.shape = bands, call, call.inputs[0].values.shape
        # A Haar matrix's entries depend on each other, so only one of each draw is counted.
        self.independent = not isinstance(bands.law, Coordinate)
        self.grid = thresholds(bands)
        self._thresholds = Thresholds(self.grid.astype(bands.format.accumulator.dtype))
        self.draws = self.counted = 0
        self.below = np.zeros(len(self.grid), int)  # counted values up to each threshold
        self.lowest, self.highest = inf, -inf
        # A script that shows one value need not draw more than the part that holds it.
        self.part_with_lowest = self.part_with_highest = call
        self.sums, self.squares = np.zeros(self.shape), np.zeros(self.shape)  # standardized
        self.totals: list[float] = []  # of each draw, standardized
        self.blank = np.zeros(self.shape, bool)
        self.steady = np.ones(self.shape, bool)
        self._head: list[Array] = []

    def add(self, part: Array, call: Call) -> None:
        if self.draws * self.sums.size <= PART:
            self._head.append(part)
        flat = part.reshape(len(part), -1)
        turns = np.arange(len(part))
        counted = flat if self.independent else flat[turns, (self.draws + turns) % flat.shape[1]]
        self.below += self._thresholds.count(counted)
        self.counted += counted.size
        self.draws += len(part)
        lowest, highest = float(part.min()), float(part.max())
        if lowest < self.lowest or isnan(lowest):
            self.lowest, self.part_with_lowest = lowest, call
        if highest > self.highest or isnan(highest):
            self.highest, self.part_with_highest = highest, call
        if not self.highest < FILLER:
            self.blank |= (part == FILLER).any(0)
        if self.steady.any():
            self.steady &= (part == self._head[0][0]).all(0)
        z = self.bands.standardize(part)
        self.totals += z.reshape(len(z), -1).sum(1).tolist()
        self.sums += z[0] if len(z) == 1 else z.sum(0)
        z *= z
        self.squares += z[0] if len(z) == 1 else z.sum(0)

    @property
    def head(self) -> Array:
        """The first draws, whole."""
        return np.concatenate(self._head)

    @property
    def clipped(self) -> str:
        """The draws as they enter the moments, for a standalone script."""
        return "np.clip(x, {!r}, {!r})".format(*self.bands.law.reach)

    @property
    def z_source(self) -> str:
        """The same, standardized."""
        mean, std = self.bands.law.moments
        return f"(({self.clipped} - {mean!r}) / {std!r})"

    def between(
        self,
        name: str,
        observed: float,
        right: float,
        band: ArrayLike,
        source: str,
        part: Call | None = None,
    ) -> Judged:
        """Hold a statistic to its band. `source` computes it from the draws, x, in the script."""
        low, high = np.asarray(band, float).tolist()
        allowed = high - right if observed > right else right - low
        if low <= observed <= high:
            return self.judged(float(band_used(observed, right, low, high)))
        raise Violation(
            "unlikely",
            f"{name} is off by more than chance and rounding allow",
            part or self.call,
            f"within(np.array([{source}]), low, high)",
            {"low": np.array([low]), "high": np.array([high])},
            Mismatch(name, np.array(observed), Expected(np.array(right), np.array(allowed)), ()),
        )

    def judged(self, budget_used: float = 0.0) -> Judged:
        return Judged(True, budget_used, self.draws * self.sums.size)


def band_used(observed: Any, right: Any, low: Any, high: Any) -> Array:
    """The share of the way from the right value to the band's end: above 1 is outside."""
    with np.errstate(all="ignore"):
        used = (observed - right) / (np.where(observed > right, high, low) - right)
    # A frequency cannot pass 0 or 1, so a band that reaches there is open on that side.
    is_open = (
        np.where(observed > right, high == 1, low == 0) & (low <= observed) & (observed <= high)
    )
    return np.where(is_open | (observed == right), 0, np.abs(used))


def thresholds(bands: Bands) -> Array:
    """Numbers of the format: evenly spaced, and ever closer to each edge."""
    near_edge = 2.0 ** -np.arange(9, 21)
    shares = np.concatenate([np.linspace(0, 1, GRID), near_edge, 1 - near_edge])
    return np.unique(bands.format.round(np.interp(shares, (0, 1), bands.law.reach)).astype(float))


def sample_of(trial: Trial, views: bool = False) -> Sample:
    can_be_read(trial)
    return trial.once(_gather, views)


def _gather(trial: Trial, views: bool) -> Sample:
    law = cast(HasLaw, trial.operation).law(trial.case, trial.setting)
    sample = Sample(Bands(law, trial.setting.format, trial.setting.alpha), trial.call(views=views))
    for case, part in zip(split(trial.case), parts(trial, views), strict=True):
        sample.add(part, trial.on(case).call(views=views))
    return sample
