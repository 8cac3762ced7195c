"""The laws that initializers draw from: defined in mpmath, with a fast tier in float64."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from math import hypot, inf, sqrt

import mpmath
import numpy as np
from mpmath import mpf
from numpy.typing import ArrayLike

from weightcheck.oracles.expected import Disagreement
from weightcheck.oracles.formats import Array, Format
from weightcheck.oracles.precision import precisely

REACH = 12  # σ, beyond which a normal law holds 10⁻³² of its mass


class Law(ABC):
    @property
    @abstractmethod
    def support(self) -> tuple[float, float]: ...

    @abstractmethod
    def exact_cdf(self, x: mpf) -> mpf:
        """For x within the support."""

    @abstractmethod
    def exact_moments(self) -> tuple[mpf, mpf]:
        """The mean and the variance."""

    @abstractmethod
    def _mass(self, low: Array, high: Array) -> Array:
        """For low ≤ high within the support."""

    @abstractmethod
    def _nodes(self, t: Array) -> tuple[Array, Array]:
        """The points and the relative density that t in [0, 1] maps to, smooth in t."""

    @property
    def reach(self) -> tuple[float, float]:
        """The part of the support that a sample can ever come from."""
        return self.support

    @cached_property
    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation."""
        with precisely():
            mean, variance = self.exact_moments()
            return float(mean), float(mpmath.sqrt(variance))

    @cached_property
    def quadrature(self) -> tuple[Array, Array]:
        """Points and weights that give the expectation of a smooth function."""
        t, weights = _gauss_legendre()
        points, density = self._nodes(t)
        return points, weights * density / (weights @ density)

    def mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        """P(low < X ≤ high)."""
        low, high = np.clip(low, *self.support), np.clip(high, *self.support)
        return self._mass(low, np.maximum(low, high))

    def confirm(self, x: float) -> None:
        """Raises Disagreement unless mpmath has the same mass on either side of x."""
        fast = self.mass([-inf, x], [x, inf]).tolist()
        with precisely():
            below = self.exact_cdf(mpf(float(np.clip(x, *self.support))))
            right = [float(below), float(1 - below)]
        if not np.allclose(fast, right, rtol=1e-6, atol=1e-12):
            where = f"for the mass of {self} on either side of {x!r}"
            raise Disagreement(f"{where}, the fast tier gives {fast} and mpmath {right}")


@cache
def _gauss_legendre() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(512)
    return (nodes + 1) / 2, weights


@dataclass(frozen=True)
class Uniform(Law):
    a: float
    b: float

    def __str__(self) -> str:
        return f"U(±{self.b:.4g})" if self.a == -self.b else f"U({self.a:.4g}, {self.b:.4g})"

    @property
    def support(self) -> tuple[float, float]:
        return self.a, self.b

    def exact_cdf(self, x: mpf) -> mpf:
        return (x - self.a) / (mpf(self.b) - self.a)

    def exact_moments(self) -> tuple[mpf, mpf]:
        return (mpf(self.a) + self.b) / 2, (mpf(self.b) - self.a) ** 2 / 12

    def _mass(self, low: Array, high: Array) -> Array:
        return np.asarray((high - low) / (self.b - self.a))

    def _nodes(self, t: Array) -> tuple[Array, Array]:
        return self.a + t * (self.b - self.a), np.ones_like(t)


@dataclass(frozen=True)
class Normal(Law):
    """N(mean, std²), truncated to [a, b]. The fast tier holds for bounds out to 37σ."""

    mean: float
    std: float
    a: float = -inf
    b: float = inf

    def __str__(self) -> str:
        bounds = f" on [{self.a:.4g}, {self.b:.4g}]" if self.support != (-inf, inf) else ""
        if bounds and self.a == -self.b and self.mean == 0:
            bounds = f" cut at {self.b / self.std:.3g}σ"
        return f"N({self.mean:.4g}, {self.std:.4g}²){bounds}"

    @property
    def support(self) -> tuple[float, float]:
        return self.a, self.b

    @property
    def gap(self) -> float:
        """How many σ lie between the mean and the support."""
        return max(self.a - self.mean, self.mean - self.b, 0) / self.std

    @property
    def reach(self) -> tuple[float, float]:
        radius = hypot(self.gap, REACH) * self.std
        return max(self.a, self.mean - radius), min(self.b, self.mean + radius)

    @cached_property
    def kept(self) -> float:
        """The share of the untruncated law that lies in the support."""
        return float(self._untruncated(np.array(self.a), np.array(self.b)))

    def exact_cdf(self, x: mpf) -> mpf:
        return self._exact_untruncated(self.a, x) / self._exact_untruncated(self.a, self.b)

    def exact_moments(self) -> tuple[mpf, mpf]:
        def edge_terms(edge: float) -> tuple[mpf, mpf]:
            z = (mpf(edge) - self.mean) / self.std
            return (mpmath.npdf(z), z * mpmath.npdf(z)) if abs(z) < inf else (mpf(0), mpf(0))

        (pa, za), (pb, zb) = edge_terms(self.a), edge_terms(self.b)
        kept = self._exact_untruncated(self.a, self.b)
        shift = (pa - pb) / kept
        return self.mean + self.std * shift, (1 + (za - zb) / kept - shift**2) * mpf(self.std) ** 2

    def _exact_untruncated(self, low: float, high: mpf) -> mpf:
        alpha, beta = ((mpf(x) - self.mean) / self.std for x in (low, high))
        if alpha > 0:  # in the lower tail nothing cancels
            alpha, beta = -beta, -alpha
        return mpmath.ncdf(beta) - mpmath.ncdf(alpha)

    def _untruncated(self, low: Array, high: Array) -> Array:
        from scipy.special import ndtr  # slow to import

        alpha, beta = (low - self.mean) / self.std, (high - self.mean) / self.std
        mass: Array = np.where(alpha > 0, ndtr(-alpha) - ndtr(-beta), ndtr(beta) - ndtr(alpha))
        return mass

    def _mass(self, low: Array, high: Array) -> Array:
        return np.asarray(self._untruncated(low, high) / self.kept)

    def _nodes(self, t: Array) -> tuple[Array, Array]:
        x = np.interp(t, (0, 1), self.reach)
        return x, np.exp((self.gap**2 - ((x - self.mean) / self.std) ** 2) / 2)


@dataclass(frozen=True)
class Coordinate(Law):
    """One coordinate of a uniform point on a sphere in n ≥ 2 dimensions: a Haar matrix's entry."""

    n: int
    radius: float

    def __str__(self) -> str:
        return f"Haar with gain {self.radius:.4g}"

    @property
    def support(self) -> tuple[float, float]:
        return -self.radius, self.radius

    @property
    def reach(self) -> tuple[float, float]:
        radius = self.radius * min(1, REACH / sqrt(self.n))
        return -radius, radius

    def exact_cdf(self, x: mpf) -> mpf:
        """From the centre outward, where the series converges also for large n."""
        inside = mpmath.betainc(0.5, mpf(self.n - 1) / 2, 0, (x / self.radius) ** 2, True)
        return (1 + mpmath.sign(x) * inside) / 2

    def exact_moments(self) -> tuple[mpf, mpf]:
        return mpf(0), mpf(self.radius) ** 2 / self.n

    def _mass(self, low: Array, high: Array) -> Array:
        from scipy.special import betainc  # slow to import

        half = (self.n - 1) / 2
        below, upto = (betainc(half, half, (1 + x / self.radius) / 2) for x in (low, high))
        return np.asarray(upto - below)

    def _nodes(self, t: Array) -> tuple[Array, Array]:
        latitude = (2 * t - 1) * np.arcsin(self.reach[1] / self.radius)
        return self.radius * np.sin(latitude), np.cos(latitude) ** (self.n - 2)


@dataclass(frozen=True)
class Rounded:
    """A law as an ideal sampler stores it: each value rounded once to the format."""

    law: Law
    format: Format

    @property
    def support(self) -> tuple[float, float]:
        low, high = self.format.round(self.law.support).astype(float)
        return low, high

    def numbers(self) -> Array:
        """Those of a 16-bit format that the law reaches, in order."""
        with np.errstate(invalid="ignore"):  # some of the bit patterns are signalling NaNs
            every = np.arange(2**16, dtype=np.uint16).view(self.format.dtype).astype(float)
        low, high = self.format.round(self.law.reach).astype(float)
        return np.unique(every[(every >= low) & (every <= high)])

    def cut(self, stored: Array) -> Array:
        """What a value must lie below in order to round to at most this number of the format."""
        with np.errstate(invalid="ignore", over="ignore"):
            typed = stored.astype(self.format.dtype)
            above = np.nextafter(typed, np.full_like(typed, inf)).astype(float)
            return np.where(np.isinf(stored), stored, stored / 2 + above / 2)

    def exact_cdf(self, stored: float) -> mpf:
        with precisely():
            return self.law.exact_cdf(
                mpf(float(np.clip(self.cut(np.array(stored)), *self.law.support)))
            )

    def exact_moments(self) -> tuple[mpf, mpf]:
        """Summed over every number of a 16-bit format. Wider formats move them by less than u."""
        with precisely():
            if self.format.dtype.itemsize > 2:
                return self.law.exact_moments()
            numbers = self.numbers().tolist()
            weights = [b - a for a, b in pairwise([mpf(0), *map(self.exact_cdf, numbers)])]
            mean = mpmath.fdot(weights, numbers)
            return mean, mpmath.fdot(weights, [(x - mean) ** 2 for x in numbers])
