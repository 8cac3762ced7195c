"""Shapes as patterns of named axes, such as "n (groups c) *s".

A name stands for one dimension, a name with a star for a run of any number of them, and names in
brackets for one dimension that is their product.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from math import prod

from weightcheck.oracles.views import Shape, View

Sizes = Mapping[str, Shape]  # the lengths of each axis: one, or those of a run
Dimension = tuple[str, int]  # an axis, and a place in it

ALONG_DIM = "*before dim *after"  # an argument named `dim` says where that axis stands
PER_SLICE = "per slice"  # the output's shape, with a 1 for each dimension inside a slice


@dataclass(frozen=True)
class Pattern:
    dimensions: tuple[tuple[str, ...], ...]
    runs: frozenset[str]
    blank: frozenset[str] = frozenset()  # axes that have length 1 in this array

    @staticmethod
    @cache
    def of(text: str) -> "Pattern":
        tokens = re.findall(r"\([^()]*\)|\S+", text)
        for token in tokens:
            if not re.fullmatch(r"\*?[^\W\d]\w*|\(\s*([^\W\d]\w*\b\s*)+\)", token):
                raise ValueError(f"{token!r} is neither a name, *name nor (name name)")
        runs = frozenset(token[1:] for token in tokens if token.startswith("*"))
        pattern = Pattern(tuple(tuple(re.findall(r"\w+", token)) for token in tokens), runs)
        if len(set(pattern.axes)) < len(pattern.axes):
            raise ValueError(f"{text!r} names an axis twice")
        if len(runs) > 1 and text != ALONG_DIM:
            raise ValueError(f"{text!r} has two runs, and nothing says where one ends")
        return pattern

    @cached_property
    def axes(self) -> tuple[str, ...]:
        return tuple(axis for group in self.dimensions for axis in group if axis not in self.blank)

    @property
    def lowest_rank(self) -> int:
        return len(self.dimensions) - len(self.runs)

    def shape(self, sizes: Sizes) -> Shape:
        def lengths(group: tuple[str, ...]) -> Shape:
            if group[0] in self.runs:
                return (1,) * len(sizes[group[0]]) if group[0] in self.blank else sizes[group[0]]
            return (prod(sizes[axis][0] for axis in group if axis not in self.blank),)

        return tuple(length for group in self.dimensions for length in lengths(group))

    def places(self, sizes: Sizes) -> list[Dimension]:
        """The dimensions of the array once each product is split."""
        return [(axis, place) for axis in self.axes for place in range(len(sizes[axis]))]

    def solve(self, name: str, shape: Shape, known: Sizes, dim: int) -> dict[str, Shape]:
        """The sizes that this shape adds to the known ones. Raises ValueError if it cannot fit."""
        spare = len(shape) - self.lowest_rank
        if spare < 0 or (spare and not self.runs):
            rank = f"{self.lowest_rank}{' or more' * bool(self.runs)}"
            raise ValueError(f"{name} must have rank {rank}, not {len(shape)}")
        spans = iter([dim, spare - dim] if len(self.runs) > 1 else [spare])
        found, rest = dict[str, Shape](), shape
        for group in self.dimensions:
            span = next(spans) if group[0] in self.runs else 1
            lengths, rest = rest[:span], rest[span:]
            if unknown := [axis for axis in group if axis not in known]:
                others = [axis for axis in group if axis != unknown[0]]
                factor = prod(known.get(axis, (1,))[0] for axis in others)
                if others and (not factor or lengths[0] % factor):
                    raise ValueError(
                        f"{'·'.join(others)}={factor} does not divide the {lengths[0]} "
                        f"in {name}'s shape {shape}"
                    )
                found |= dict.fromkeys(unknown, (1,))
                found[unknown[0]] = tuple(length // factor for length in lengths)
        return found


@dataclass(frozen=True, eq=False)
class Geometry:
    """The shapes of one case, and how its arrays fall into slices."""

    sizes: Sizes
    slices: tuple[str, ...]  # the axes that tell one slice from another
    patterns: Mapping[str, Pattern]  # of each array of a case
    results: Mapping[str, Pattern]  # the output first
    orders: Mapping[str, str]  # of the axes in a row, for arrays that do not line up with a slice
    _views: dict[tuple[Pattern, tuple[str, ...]], View] = field(default_factory=dict, init=False)

    @cached_property
    def within(self) -> tuple[str, ...]:
        """The axes inside a slice."""
        return tuple(axis for axis in self.patterns["cotangent"].axes if axis not in self.slices)

    @cached_property
    def count(self) -> int:
        return prod(self._lengths(self.slices))

    @cached_property
    def length(self) -> int:
        return prod(self._lengths(self.within))

    def shape(self, name: str) -> Shape:
        return self.patterns[name].shape(self.sizes)

    def strides(self, name: str) -> dict[Dimension, int]:
        """In elements of a contiguous array, the outermost dimension first."""
        places = self.patterns[name].places(self.sizes)
        lengths = [self.sizes[axis][k] for axis, k in places]
        return {place: prod(lengths[k + 1 :]) for k, place in enumerate(places)}

    def view(self, name: str) -> View:
        return self._view(self.patterns[name], self.orders.get(name, ""))

    def result_view(self, name: str) -> View:
        return self._view(self.results[name], "")

    def sliced(self, slices: tuple[str, ...]) -> "Geometry":
        return self if slices == self.slices else replace(self, slices=slices)

    def reduced(self, name: str) -> tuple[int, ...]:
        """The dimensions inside a slice, of an array in which none is a product."""
        places = self.patterns[name].places(self.sizes)
        return tuple(k for k, (axis, _) in enumerate(places) if axis in self.within)

    def _lengths(self, axes: tuple[str, ...]) -> Shape:
        return tuple(prod(self.sizes[axis]) for axis in axes)

    def _view(self, pattern: Pattern, order: str) -> View:
        axes = pattern.axes
        if set(axes) <= {*self.slices, *self.within}:
            inner = () if set(axes) == set(self.slices) else self.within
            return self._arranged(pattern, self.slices, inner)
        kept = tuple(axis for axis in self.slices if axis in axes)
        others = order.split() or [axis for axis in axes if axis not in kept]
        return self._arranged(pattern, kept, others, aligned=False)

    def _arranged(
        self, pattern: Pattern, kept: tuple[str, ...], inner: Sequence[str], aligned: bool = True
    ) -> View:
        """With a row for each index of the kept axes."""
        axes, every = pattern.axes, (*kept, *inner)
        if (pattern, every) not in self._views:
            full = self._lengths(every)
            self._views[pattern, every] = View(
                pattern.shape(self.sizes),
                self._lengths(axes),
                tuple(axes.index(axis) for axis in every if axis in axes),
                tuple(n if axis in axes else 1 for axis, n in zip(every, full, strict=True)),
                full,
                prod(full[: len(kept)]),
                prod(full[len(kept) :]),
                aligned,
            )
        return self._views[pattern, every]


def with_length(sizes: Sizes, dimension: Dimension, length: int) -> Sizes:
    axis, place = dimension
    return {**sizes, axis: (*sizes[axis][:place], length, *sizes[axis][place + 1 :])}


def regrouped(lengths: Shape, count: int, spread: bool) -> Shape:
    """So many lengths with the same product. New ones are 1, or if `spread` a prime factor."""
    if len(lengths) >= count:
        return (*lengths[: count - 1], prod(lengths[count - 1 :])) if count else ()
    *others, last = lengths or (1,)
    factor = next(_small_factors(last), 1) if spread else 1
    return regrouped((*others, last // factor, factor)[: len(lengths) + 1], count, spread)


def _small_factors(n: int) -> Iterator[int]:
    return (factor for factor in range(2, min(n, 32)) if n % factor == 0)
