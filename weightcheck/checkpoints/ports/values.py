"""The effective value of a weight, and how far a right copy of it may be off.

docs/ports.md derives the bounds. They count roundings as an audit's do, and add the casts.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from weightcheck.checkpoints.slices import norms
from weightcheck.checkpoints.tensors import FLOAT8, Shape, widened
from weightcheck.oracles.bounded import LIBRARY_UNITS, Arithmetic, Model
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.expected import MUCH
from weightcheck.oracles.formats import FORMATS, Array, Format
from weightcheck.oracles.ops.weight_norm import NORM, SCALING, for_dim
from weightcheck.oracles.primitives.norms import exact_guard
from weightcheck.oracles.slicing import Slicing

BLOCK = 2**16  # elements at a time, unless a slice is longer

# The format of each dtype's numbers
PRECISIONS = FORMATS | FLOAT8 | {"complex64": FORMATS["float32"], "complex128": FORMATS["float64"]}

# In roundings:
CAST = 2  # some casts truncate
INPUTS = 3  # the casts of what a weight is computed from
GAIN = 6  # eps, var + eps, the root, a reciprocal, and the products with the scale and the kernel
SHIFT = 2  # the two sums in a folded bias


@dataclass(frozen=True)
class Rounding:
    """What may have happened to a weight on its way from one file to the other."""

    formats: tuple[Format, ...]  # none if a side has no floats
    model: Model = "blocked"
    slack: float = 0  # a relative error that has another source than the formula

    @classmethod
    def through(cls, dtypes: set[str], model: Model = "blocked") -> Self:
        """A format counts unless another has both less precision and less range."""
        formats = {PRECISIONS[name] for name in dtypes} if dtypes <= PRECISIONS.keys() else set()
        kept = (f for f in formats if not any(_narrower(g, f) for g in formats))
        return cls(tuple(sorted(kept, key=lambda format: format.precision)), model)

    @cached_property
    def roundoff(self) -> float:
        return sum(format.roundoff for format in self.formats)

    @cached_property
    def smallest_normal(self) -> float:
        return max((format.smallest_normal for format in self.formats), default=0)

    @cached_property
    def spacing(self) -> float:
        """Of the subnormals."""
        return sum(2 * format.roundoff * format.smallest_normal for format in self.formats)

    def loss(self, steps: int, terms: int = 1) -> float:
        """The relative error of so many steps, one of them the root of a sum of so many terms."""
        lost = 0.0
        for format in self.formats:
            if format.name in FLOAT8:  # which stores, but in which nothing is computed
                lost += INPUTS * format.roundoff * (self.model != "fused")
                format = FORMATS["bfloat16"]
            a = Arithmetic(format, self.model, np.float64)
            lost += steps * a.step + (LIBRARY_UNITS + a.additions(terms) / 2) * a.addition
        return float(np.expm1(lost))

    def admits(self, observed: Array, right: Array, budget: Array | float = 0) -> Array:
        """Beyond the budget, a value may be cast, and flushed to zero if it is subnormal."""
        same = (observed == right) | ((observed != observed) & (right != right))
        if not self.formats:
            return np.asarray(same)
        size = np.abs(right)
        if self.model == "fused":  # one rounding, to nearest
            allowed = budget + self.slack * size + sum(f.ulp(size) for f in self.formats) / 2
        else:
            allowed = budget + (CAST * self.roundoff + self.slack) * size + self.spacing
        flushed = (observed == 0) & (size - allowed < self.smallest_normal)
        within = np.abs(observed - right) <= allowed
        return np.asarray(same | (within | flushed) & np.isfinite(allowed))


def _narrower(a: Format, b: Format) -> bool:
    return a.precision < b.precision and a.max_exponent <= b.max_exponent


@dataclass(frozen=True, eq=False)
class Stored:
    """A tensor that is used as it is."""

    array: Array
    slicing: Slicing

    @staticmethod
    def of(array: Array, dim: int | None) -> "Stored":
        return Stored(array, Slicing.of(array.shape, dim if array.ndim else None, Convention()))

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def dim(self) -> int | None:
        return self.slicing.kept[0] if len(self.slicing.kept) == 1 else None

    @property
    def inputs(self) -> list[Array]:
        """As they are in the file."""
        return [self.array]

    @cached_property
    def dtypes(self) -> set[str]:
        return {x.dtype.name for x in self.inputs}

    @cached_property
    def effective(self) -> Array:
        return self.array

    def loss(self, rounding: Rounding) -> float:
        """The relative error of computing the weight."""
        return 0

    @cached_property
    def _sliced(self) -> Array:
        return self.by_slice(self.array)

    def by_slice(self, array: Array) -> Array:
        """With the slices along the first axis. No copy is made if they lie along one."""
        kept, reduced = self.slicing.kept, self.slicing.reduced
        moved = array.transpose(kept + reduced)
        return moved.reshape(self.slicing.count, *moved.shape[len(kept) :])

    def rows(self, block: slice) -> Array:
        return widened(self._sliced[block]).reshape(-1, self.slicing.length)

    def blocks(self) -> Iterator[slice]:
        height = max(BLOCK // max(self.slicing.length, 1), 1)
        count = self.slicing.count if self.array.size else 0
        return (slice(top, min(top + height, count)) for top in range(0, count, height))

    def beside(self, other: Array) -> Iterator[tuple[slice, Array]]:
        """Each block, with the rows that an array of the same shape has there."""
        sliced = self.by_slice(other)
        for block in self.blocks():
            yield block, widened(sliced[block]).reshape(-1, self.slicing.length)

    def agrees(self, observed: Array, rounding: Rounding) -> bool:
        return not any(self.wrong(*part, rounding).any() for part in self.beside(observed))

    def right(self, block: slice) -> Array:
        rows = self.rows(block)
        return rows.astype(np.result_type(rows.dtype, np.float64))

    def wrong(self, block: slice, observed: Array, rounding: Rounding) -> Array:
        """Which of the block's elements are out of bounds."""
        x, observed = self.rows(block), widened(observed)
        if (doubtful := x != observed).any() and rounding.formats:
            error = x - observed  # in place from here on, for speed
            error /= x
            doubtful &= ~(np.abs(error, out=error) <= rounding.roundoff)
        if doubtful.any():
            wide = np.result_type(x, observed, *[np.float64] * bool(rounding.formats))
            y, x = observed[doubtful].astype(wide), x[doubtful].astype(wide)
            # Either may be the copy.
            doubtful[doubtful.copy()] = ~(rounding.admits(y, x) | rounding.admits(x, y))
        return np.asarray(doubtful)


@dataclass(frozen=True, eq=False)
class Summed(Stored):
    """Biases that are all added in one place."""

    terms: list[Array]

    @classmethod
    def of_terms(cls, terms: list[Array]) -> Self:
        total = np.sum([x.astype(float) for x in terms], 0)
        return cls(total, Slicing.of(total.shape, 0, Convention()), terms)

    @property
    def inputs(self) -> list[Array]:
        return self.terms

    def wrong(self, block: slice, observed: Array, rounding: Rounding) -> Array:
        """The terms may cancel. Each is cast, and then they are added."""
        sizes = sum(np.abs(x[block, None].astype(float)) for x in self.terms)
        budget = (CAST + 1) * rounding.roundoff * sizes + len(self.terms) * rounding.spacing
        return ~rounding.admits(observed.astype(float), self.right(block), budget)


@dataclass(frozen=True, eq=False)
class Scaled(Stored):
    """A tensor whose slices are each multiplied by a factor, which is a quotient."""

    @cached_property
    def divisors(self) -> Array:
        raise NotImplementedError

    @cached_property
    def factors(self) -> Array:
        raise NotImplementedError

    @cached_property
    def effective(self) -> Array:
        wide = np.float64 if "float64" in self.dtypes else np.float32
        factors = self.factors.reshape(self.slicing.keepdims)
        return np.multiply(self.array, factors, out=np.empty(self.shape, wide), casting="same_kind")

    @cached_property
    def _sliced(self) -> Array:
        """It is gone through several times."""
        return np.ascontiguousarray(self.by_slice(self.array))

    def factors_in(self, observed: Array) -> Array:
        """Those that fit best, by least squares."""
        rows = ((self.rows(block).astype(np.float64), y) for block, y in self.beside(observed))
        return np.concatenate([np.vecdot(x, y) / np.vecdot(x, x) for x, y in rows])

    def right(self, block: slice) -> Array:
        return np.asarray(super().right(block) * self.factors[block, None])

    def budget(self, block: slice, rounding: Rounding) -> Array:
        raise NotImplementedError

    def wrong(self, block: slice, observed: Array, rounding: Rounding) -> Array:
        right = self.right(block)
        if (np.abs(observed - right) < self.loss(rounding) * np.abs(right)).all():
            return np.zeros(right.shape, bool)
        return ~rounding.admits(observed.astype(np.float64), right, self.budget(block, rounding))


@dataclass(frozen=True, eq=False)
class Normed(Scaled):
    """g·v/‖v‖, where v is the array."""

    g: Array  # flat
    convention: Convention

    @classmethod
    def of_pair(cls, v: Array, g: Array, dim: int | None, convention: Convention) -> Self:
        slicing = Slicing.of(v.shape, dim, Convention())
        return cls(v, slicing, g.reshape(-1), for_dim(convention, dim))

    @property
    def inputs(self) -> list[Array]:
        return [self.array, self.g]

    @cached_property
    def norms(self) -> Array:
        return np.concatenate([norms(self.rows(block).astype(float)) for block in self.blocks()])

    @cached_property
    def divisors(self) -> Array:
        if not self.convention.eps:
            return self.norms
        return np.array([float(exact_guard(n, self.convention)) for n in self.norms.tolist()])

    @cached_property
    def factors(self) -> Array:
        return np.asarray(self.g.astype(float) / self.divisors)

    def fitted_to(self, observed: Array) -> "Normed":
        """With the g that fits best."""
        return replace(self, g=self.factors_in(observed) * self.divisors)

    def has_norms_for_g(self, rounding: Rounding) -> bool:
        return bool((np.abs(self.factors - 1) <= self.loss(rounding)).all())

    def loss(self, rounding: Rounding) -> float:
        return rounding.loss(INPUTS + SCALING + NORM, self.slicing.length)

    def budget(self, block: slice, rounding: Rounding) -> Array:
        v, g, n = np.abs(self.rows(block)), np.abs(self.g[block, None]), self.divisors[block, None]
        # Any of v, g, g·v, v/‖v‖ and g/‖v‖ may be subnormal.
        subnormal = rounding.spacing * ((g.astype(float) + v + 1) / n + g + v)
        return np.asarray(self.loss(rounding) * np.abs(self.right(block)) + subnormal)


@dataclass(frozen=True, eq=False)
class Folded(Scaled):
    """A kernel times a batch norm's gain, or a bias put through the batch norm."""

    plain: Stored
    vectors: Mapping[str, Array]  # by role
    eps: float
    is_bias: bool
    eps_position: str = "inside"
    is_eps_stated: bool = False  # by the file

    @classmethod
    def of_norm(
        cls, plain: Stored, vectors: Mapping[str, Array], axis: int, eps: float, is_bias: bool
    ) -> Self:
        slicing = Slicing.of(plain.shape, axis, Convention())
        return cls(plain.effective, slicing, plain, vectors, eps, is_bias)

    @property
    def inputs(self) -> list[Array]:
        return [*self.plain.inputs, *self.vectors.values()]

    def in_groups(self, groups: int) -> Self:
        """The channels lie along the next axis, and the groups divide this one among them."""
        (axis,) = self.slicing.kept
        slicing = Slicing(self.shape, tuple(k for k in self.slicing.reduced if k != axis + 1))
        vectors = {
            role: x.reshape(groups, -1).repeat(self.shape[axis] // groups, 0).reshape(-1)
            for role, x in self.vectors.items()
        }
        return replace(self, slicing=slicing, vectors=vectors)

    def vector(self, role: str) -> Array:
        absent = np.full(self.slicing.count, role == "weight")
        return self.vectors.get(role, absent).astype(float)

    @cached_property
    def divisors(self) -> Array:
        var, is_inside = self.vector("var"), self.eps_position == "inside"
        return np.asarray(np.sqrt(var + self.eps) if is_inside else np.sqrt(var) + self.eps)

    @cached_property
    def factors(self) -> Array:
        return np.asarray(self.vector("weight") / self.divisors)

    @cached_property
    def effective(self) -> Array:
        if not self.is_bias:
            return super().effective
        shifted = self.array.astype(float) - self.vector("mean")
        return np.asarray(shifted * self.factors + self.vector("bias"))

    def right(self, block: slice) -> Array:
        return self.effective[block, None] if self.is_bias else super().right(block)

    def loss(self, rounding: Rounding) -> float:
        return rounding.loss(INPUTS + GAIN + SHIFT * self.is_bias) + self.plain.loss(rounding)

    def budget(self, block: slice, rounding: Rounding) -> Array:
        gain, std = np.abs(self.factors[block, None]), self.divisors[block, None]
        scaled, added = np.abs(self.rows(block)).astype(float), np.zeros(1)
        if self.is_bias:  # its terms may cancel
            mean, added = (np.abs(self.vector(role)[block, None]) for role in ("mean", "bias"))
            scaled += mean
        # Any of the array, the scale, their product, the gain, var and eps may be subnormal. If
        # that costs more than a part of var + eps, the dtype is too narrow to fold in.
        subnormal = rounding.spacing * (2 * gain + (scaled + 1) / std + scaled)
        subnormal += scaled * gain * np.minimum(rounding.spacing / std**2, MUCH)
        return np.asarray(self.loss(rounding) * (scaled * gain + added) + subnormal)
