"""Which law a set of values follows, when none is declared or the declared one has failed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import hypot, inf, log, sqrt

import numpy as np

from weightcheck.oracles.bands import Bands
from weightcheck.oracles.formats import Array, Format
from weightcheck.oracles.initializers import TRUNCATION
from weightcheck.oracles.laws import Law, Normal, Uniform

BLOCK = 2**18  # values at a time, so that no wide copy of a large array is made
KEPT = 2**14  # values kept for the shape of the law
TRUNCATED = Normal(0, 1, -TRUNCATION, TRUNCATION)


@dataclass(frozen=True)
class Evidence:
    format: Format
    n: int
    mean: float
    variance: float
    lowest: float
    highest: float
    some: Array  # values from evenly spaced places

    @staticmethod
    def of(values: Array, format: Format, kept: int = KEPT) -> "Evidence":
        flat = values.reshape(-1)
        blocks = (flat[start : start + BLOCK].astype(float) for start in range(0, flat.size, BLOCK))
        with np.errstate(all="ignore"):
            each = [
                Evidence(format, x.size, x.mean(), x.var(), x.min(), x.max(), x[:0].copy())
                for x in blocks
            ]
            places = np.linspace(0, flat.size - 1, min(kept, flat.size)).astype(int)
            return pool(each, flat[places].astype(format.accumulator.dtype))

    @property
    def is_constant(self) -> bool:
        return self.lowest == self.highest

    def contradiction(self, law: Law) -> str | None:
        """What about these values a correct sampler of this law would not produce."""
        bands, (mean, std) = Bands(law, self.format), law.moments
        low, high = bands.support
        if not low <= self.lowest <= self.highest <= high:
            return "support"
        low, high = bands.rms(self.n)
        if not low <= hypot(sqrt(self.variance), self.mean - mean) / std <= high:
            return "scale"
        low, high = bands.mean(self.n)
        if not low <= (self.mean - mean) / std <= high:
            return "mean"
        # n values all lie within a share c of the law with a chance of at most n·cⁿ⁻¹.
        ends = np.array([self.lowest, self.highest])
        margins = bands.drift(ends) + self.format.ulp(ends)
        covered = float(law.mass(*(ends + margins * [-1, 1]))) + 2 * bands.grain
        if (self.n - 1) * -log(covered) > bands.surprise(self.n):
            return "tails"
        grid = self.format.round(mean + std * np.linspace(-3, 3, 25)).astype(float)
        low, high = np.r_[grid, grid[:12]], np.r_[np.full(25, inf), grid[:12:-1]]
        below, upto = (np.searchsorted(self._sorted, edge, "right") for edge in (low, high))
        least, most = bands.count(len(self.some), *bands.chance_outside(low, high, bands.grain))
        counts = below + len(self.some) - upto
        return None if ((least <= counts) & (counts <= most)).all() else "shape"

    def fits(self) -> dict[str, Law]:
        """For each family that the values may come from, its law that suits them best."""
        found: dict[str, Law] = {}
        for family, law in self.candidates() if self.variance > 0 else ():
            if family not in found and not self.contradiction(law):
                found[family] = law
        return found

    def candidates(self) -> Iterator[tuple[str, Law]]:
        for centre in (0.0, self.mean):
            std = hypot(sqrt(self.variance), self.mean - centre)
            reach = max(self.highest - centre, centre - self.lowest)
            yield (
                "uniform",
                Uniform(-reach, reach) if centre == 0 else Uniform(self.lowest, self.highest),
            )
            yield "normal", Normal(centre, std)
            for wide in (std / TRUNCATED.moments[1], reach / TRUNCATION):
                cut = TRUNCATION * wide
                yield "truncated normal", Normal(centre, wide, centre - cut, centre + cut)

    @cached_property
    def _sorted(self) -> Array:
        return np.sort(self.some).astype(float)


def pool(each: Iterable[Evidence], some: Array | None = None) -> Evidence:
    """The evidence of independent sets of values together, in the coarsest of their formats."""
    parts = list(each)
    sizes, means = np.array([e.n for e in parts]), np.array([e.mean for e in parts])
    mean = float(sizes @ means / sizes.sum())
    return Evidence(
        min((e.format for e in parts), key=lambda format: format.precision),
        int(sizes.sum()),
        mean,
        float(sizes @ ([e.variance for e in parts] + (means - mean) ** 2) / sizes.sum()),
        float(np.min([e.lowest for e in parts])),
        float(np.max([e.highest for e in parts])),
        np.concatenate([e.some for e in parts]) if some is None else some,
    )
