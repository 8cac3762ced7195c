"""Where the statistics of a correct sampler lie, but for a vanishing chance.

A correct sampler is an ideal one whose values have drifted a little and were then rounded. Each
band is a Chernoff bound on the ideal sampler, widened by that drift. docs/initializers.md derives
them.
"""

from dataclasses import dataclass
from functools import cached_property
from math import inf, log, sqrt

import numpy as np
from numpy.typing import ArrayLike

from weightcheck.oracles.formats import Array, Format
from weightcheck.oracles.laws import Law, Normal, Rounded, Uniform

# One run's false-alarm rate, split over 2¹⁰ targets and dtypes with 2¹⁶ tests each.
FALSE_ALARM_RATE = 1e-9
ALPHA = FALSE_ALARM_RATE / 2**26
# Values that share the chance of one test. An audit draws under 2²⁸, so outliers take 2¹² tests.
VALUES_PER_TEST = 2**16

EDGE_ULPS = 2.5  # an edge may move by two, and the value is then rounded
STEPS = 8  # roundings before the last: of the variate, the scale's few steps, and the affine map
UNIFORM_BITS = 20  # the fewest random bits in a uniform variate
FINE = 2.0**-18  # σ; what a transform in float32 may lose, far below what a sample can show
GRAIN = 2.0**-23  # the probability that one step of a float32 variate holds
STEEPEST = 32  # the largest tilt that the quadrature resolves

Interval = tuple[float, float]


@dataclass(frozen=True)
class Bands:
    law: Law
    format: Format
    alpha: float = ALPHA  # the chance that a correct sampler leaves one band, or one set of them

    @cached_property
    def centre(self) -> float:
        """The point that code scales about."""
        return self.law.mean if isinstance(self.law, Normal) else 0.0

    @cached_property
    def _fixed_drift(self) -> float:
        law, u, flushed = self.law, self.format.roundoff, self.format.smallest_normal
        if isinstance(law, Uniform):  # a + (b−a)·U errs as much near zero as at the edges
            width, size = law.b - law.a, max(-law.a, law.b)
            return width * (2 * u + 2.0**-UNIFORM_BITS) + (STEPS - 2) * u * size + flushed
        std = law.std if isinstance(law, Normal) else law.moments[1]
        return STEPS * u * abs(self.centre) + (u + FINE) * std + flushed

    @cached_property
    def _relative_drift(self) -> float:
        return 0.0 if isinstance(self.law, Uniform) else STEPS * self.format.roundoff

    @cached_property
    def grain(self) -> float:
        """How far the CDF may be off, since the variate behind a value has finitely many bits."""
        return min(GRAIN / self.law.kept, 2.0**-7) if isinstance(self.law, Normal) else GRAIN

    def drift(self, x: Array) -> Array:
        """How far a value that ends at x may have come, before its last rounding."""
        distance = np.where(np.isinf(x), 0, np.abs(x - self.centre))
        drift = self._fixed_drift + self._relative_drift * distance
        return np.asarray(drift / (1 - self._relative_drift))

    def slack(self, spread: float = 2.0) -> float:
        """The rms of all drift and rounding, in a sample of this rms; both in deviations."""
        mean, std = self.law.moments
        distance = abs(mean - self.centre) + spread * std
        size = abs(self.centre) + distance
        return (
            float(self.drift(np.array(self.centre + distance)) + self.format.roundoff * size) / std
        )

    @cached_property
    def support(self) -> Interval:
        edges = np.array(self.law.support)
        if isinstance(self.law, Normal):
            sizes = np.maximum(np.abs(edges), np.abs(edges - self.centre)).clip(abs(self.centre))
        else:
            sizes = np.abs(edges).max().repeat(2)
        low, high = edges + EDGE_ULPS * self.format.ulp(sizes) * [-1, 1]
        smallest, largest = self.format.smallest_normal, self.format.largest
        if 0 < low < smallest or -smallest < high < 0:  # a subnormal may be flushed
            low, high = min(low, 0), max(high, 0)
        return max(float(low), -largest), min(float(high), largest)

    @cached_property
    def attainable(self) -> Interval:
        """The part of the support that holds every value of a whole run: 10σ of a normal law."""
        law, (low, high) = self.law, self.support
        if not isinstance(law, Normal):
            return low, high
        # P(|Z| > r) ≤ exp(−r²/2), and truncation divides that by the share that it keeps.
        radius = sqrt(2 * (self.surprise(VALUES_PER_TEST) - log(law.kept)))
        sides = np.array([-1, 1])
        ends = law.mean + sides * radius * law.std
        ends += sides * self.drift(ends)
        first, last = (ends + sides * self.format.ulp(ends)).tolist()
        return max(low, first), min(high, last)

    def standardize(self, x: Array) -> Array:
        """In standard deviations from the mean. An outlier is for the tails to answer for."""
        mean, std = self.law.moments
        z: Array = np.clip(x, *self.law.reach, dtype=np.float64)
        z -= mean
        z /= std
        return z

    def mean(self, n: int, tests: int = 1) -> Interval:
        """Of n standardized values."""
        z, weights = self._standard_quadrature
        low, high = chernoff(z, weights, self.surprise(2 * tests) / n)
        slack = self.slack(self.rms(n, tests)[1]) + self.grain * float(np.ptp(z))
        return low - slack, high + slack

    def rms(self, n: int, tests: int = 1) -> Interval:
        """Of n standardized values. By Minkowski's inequality, drift moves it by its own rms."""
        z, weights = self._standard_quadrature
        low, high = chernoff(z**2, weights, self.surprise(2 * tests) / n)
        grain = 2 * self.grain * float((z**2).max())
        low, high = sqrt(max(low - grain, 0)), sqrt(high + grain)
        return low - self.slack(low), high + self.slack(high)

    def detectable_scale_error(self, n: int) -> float:
        """The relative error that takes the rms three of its own deviations out of its band."""
        z, weights = self._standard_quadrature
        low, high = self.rms(n)
        return max(1 - low, high - 1) + 3 * sqrt((weights @ z**4 - 1) / n) / 2

    def chance_outside(self, low: Array, high: Array, grain: float) -> tuple[Array, Array]:
        """The least and the greatest chance of X ≤ low or X > high, both numbers of the format."""
        rounded, mass = Rounded(self.law, self.format), self.law.mass
        low, high = rounded.cut(low), rounded.cut(high)
        least, most = (
            mass(-inf, low + sign * self.drift(low)) + mass(high - sign * self.drift(high), inf)
            for sign in (-1, 1)
        )
        grains = grain * (np.isfinite(low) * 1 + np.isfinite(high))
        return np.clip(least - grains, 0, 1), np.clip(most + grains, 0, 1)

    def count(self, n: int, least: ArrayLike, most: ArrayLike) -> tuple[Array, Array]:
        """How often, in n independent tries, each of these events may happen."""
        rate = self.surprise(2 * np.size(least)) / n
        return n * _binomial_edge(least, rate, 0), n * _binomial_edge(most, rate, 1)

    @cached_property
    def atom(self) -> float:
        """The greatest chance that a single stored number may have."""
        law, format = self.law, self.format
        x = np.linspace(*law.reach, 257)
        if isinstance(law, Uniform):
            size, least = np.abs(x).max(), 2.0**-UNIFORM_BITS
        else:
            size, least = np.abs(x - self.centre) + abs(self.centre), max(FINE, 8 * self.grain)
        step = 2 * format.ulp(size)  # two roundings may merge a few numbers into one
        if (width := law.support[1] - law.support[0]) < inf:  # a flat proposal over all of it
            step = np.maximum(step, width * 2.0**-UNIFORM_BITS / 2)
        flushed = law.mass(-format.smallest_normal, format.smallest_normal)
        return min(max(least, float(law.mass(x - step, x + step).max())) + float(flushed), 1)

    def distinct(self, n: int, tests: int = 1) -> float:
        """The fewest distinct values among n, by McDiarmid's inequality."""
        expected = (1 - (1 - self.atom) ** n) / self.atom
        return expected - sqrt(n * self.surprise(tests) / 2)

    def variety(self, n: int) -> tuple[float, float]:
        """How many of a 16-bit format's normal numbers n values hit: on average, and at least."""
        rounded = Rounded(self.law, self.format)
        numbers = rounded.numbers()
        cuts = rounded.cut(numbers)
        chances = self.law.mass(np.r_[-inf, cuts[:-1]], cuts)
        chances = chances[np.abs(numbers) >= self.format.smallest_normal]
        expected = float((1 - (1 - chances) ** n).sum())
        # Hits of different numbers are negatively associated, so Chernoff's bound holds.
        return expected, expected - sqrt(2 * expected * self.surprise())

    def surprise(self, tests: int = 1) -> float:
        """−ln of the chance that each of so many tests may take."""
        return log(tests / self.alpha)

    @cached_property
    def _standard_quadrature(self) -> tuple[Array, Array]:
        points, weights = self.law.quadrature
        return self.standardize(points), weights


def chernoff(values: Array, weights: Array, rate: float) -> Interval:
    """The mean of n copies of a variable passes each end with a chance of at most e^(−n·rate)."""
    centred = values - (mean := float(weights @ values))
    # Every tilt gives a valid bound, and the best is near that of a normal variable.
    tilts = sqrt(2 * rate / (weights @ centred**2)) * 2.0 ** np.arange(-5, 4, 0.25)
    tilts = np.minimum(tilts, STEEPEST)

    def deviation(y: Array) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            cumulant = np.log1p(np.expm1(np.outer(tilts, y)) @ weights)
        return float(np.nanmin((rate + cumulant) / tilts))

    return mean - deviation(-centred), mean + deviation(centred)


def _binomial_edge(chance: ArrayLike, rate: float, end: int) -> Array:
    """The frequency, on the side of `end`, whose divergence from the chance is the rate."""
    from scipy.special import rel_entr  # slow to import

    p = np.asarray(chance, float)
    inside, outside = p, np.full(p.shape, float(end))
    for _ in range(44):
        f = (inside + outside) / 2
        plausible = rel_entr(f, p) + rel_entr(1 - f, 1 - p) <= rate
        inside, outside = np.where(plausible, f, inside), np.where(plausible, outside, f)
    return outside
