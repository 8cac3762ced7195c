"""What a model's parameter is seen to start from, and whether that is a given law or another's."""

from dataclasses import dataclass
from functools import cached_property
from math import log, sqrt
from typing import Literal

import numpy as np

from weightcheck.oracles.bands import ALPHA
from weightcheck.oracles.laws import Law
from weightcheck.oracles.schemes import Place, Rule, named_laws
from weightcheck.properties.initializers.evidence import Evidence, pool

Agreement = Literal["matches", "differs", "too few values"]

TOO_FEW = "too few values to tell"
PLENTY = 2**12  # values, from which on two laws of no known family are called the same


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    dtype: str
    place: Place
    evidence: Evidence | None  # absent if nothing has been written to it
    orthogonal: bool = False
    varies: bool = True  # with the seed
    # Equal for two parameters that hold the same values, or values in the same order of size.
    contents: bytes | None = None
    ranking: bytes | None = None

    @cached_property
    def constant(self) -> float | None:
        evidence = self.evidence
        if evidence is None or not evidence.is_constant:
            return None
        # A few equal values may be chance, unless they are the usual ones.
        return evidence.lowest if evidence.n >= (1 if evidence.lowest in (0, 1) else 8) else None

    @cached_property
    def fits(self) -> dict[str, Law]:
        return self.evidence.fits() if self.evidence else {}

    @cached_property
    def family(self) -> str | None:
        """None while several families are possible."""
        if self.evidence is None:
            return "never initialized"
        if self.constant is not None:
            return "constant"
        if self.orthogonal:
            return "orthogonal"
        if len(self.fits) > 1 or self.evidence.is_constant:
            return None
        return next(iter(self.fits), "other")

    @cached_property
    def schemes(self) -> dict[str, Law]:
        """The named laws that the values are consistent with."""
        if self.evidence is None or self.family not in self.fits:
            return {}
        named = named_laws(self.place).items()
        return {name: law for name, law in named if not self.evidence.contradiction(law)}

    def describe(self) -> str:
        if self.evidence is None:
            return "never initialized"
        mean, std = self.evidence.mean, sqrt(self.evidence.variance)
        if self.family in self.fits:
            return f"{self.family} {self.fits[self.family]}"
        if self.family == "constant":
            return f"constant {self.constant:.6g}"
        what = {None: TOO_FEW, "other": "no known family"}.get(self.family, self.family)
        return f"{what}: mean {mean:.2g}, std {std:.3g}"

    def follows(self, rule: Rule) -> Agreement:
        evidence = self.evidence
        if evidence is None:
            return "differs"
        if not isinstance(rule, Law):
            return "matches" if evidence.lowest == evidence.highest == rule else "differs"
        if self.family in ("constant", "orthogonal") or evidence.contradiction(rule):
            return "differs"
        return "matches" if self.family else "too few values"

    def agrees_with(self, other: "Parameter") -> Agreement:
        a, b = self.evidence, other.evidence
        if a is None or b is None or self.orthogonal != other.orthogonal:
            return "differs"
        both = pool([a, b])
        if self.constant is not None or other.constant is not None:
            if both.format.round(both.lowest) == both.format.round(both.highest):
                return "matches"
            return "differs"
        if both.is_constant:
            return "too few values"
        if any(
            not a.contradiction(law) and not b.contradiction(law) for _, law in both.candidates()
        ):
            return "matches" if self.family and other.family else "too few values"
        if (self.fits and other.fits) or _cdfs_differ(a, b):
            return "differs"
        return "matches" if min(a.n, b.n) >= PLENTY else "too few values"


def _cdfs_differ(a: Evidence, b: Evidence) -> bool:
    """By the Dvoretzky–Kiefer–Wolfowitz inequality, once both are in the coarser format."""
    coarse = min(a.format, b.format, key=lambda format: format.precision)
    x, y = (np.sort(coarse.round(evidence.some).astype(float)) for evidence in (a, b))
    gap = 0.0
    for first, second in ((x, y), (y, x)):
        moved = first + 4 * coarse.ulp(first)  # either may have been rounded a few times more
        below = np.searchsorted(second, moved, "right") / len(second)
        gap = max(gap, float((np.arange(1, len(first) + 1) / len(first) - below).max()))
    return gap > sum(sqrt(log(4 / ALPHA) / (2 * len(values))) for values in (x, y))
