"""The shrink passes of an operation on tensors. Each proposes simpler cases for a failing one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from math import isfinite, prod
from typing import Any

import numpy as np

from weightcheck.oracles.formats import FLOAT64, FORMATS, Array
from weightcheck.properties import plainer
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.generation import shapes
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Pass
from weightcheck.properties.outcomes import Violation
from weightcheck.properties.shrinking import clutter, without_views
from weightcheck.properties.spec.arguments import Option
from weightcheck.properties.spec.geometry import Dimension, Geometry, Sizes, with_length

CUTS = sorted({1, 2, 3, *(2**k + more for k in range(2, 18) for more in (0, 1))})


@dataclass(frozen=True)
class Passes:
    operation: Builder
    setting: Setting

    def all(self, variants: Callable[[Case, Case], Iterable[Case]]) -> list[Pass]:
        """Boldest first. `variants` adjusts a case whose values or lengths have changed."""

        def adjusted(simpler: Pass) -> Pass:
            return lambda case, violation: (
                variant for new in simpler(case, violation) for variant in variants(case, new)
            )

        return [
            without_views,
            self.fewer_copies,
            self.plainer_arrays,
            adjusted(self.cuts),
            self.fewer_dimensions,
            self.plainer_options,
            adjusted(self.plainer_values),
            adjusted(self.trims),
        ]

    def complexity(self, case: Case) -> tuple[float, ...]:
        """What shrinking lowers, most important first."""
        operation, names = self.operation, self.operation.inputs(case)
        oddness = {
            k: _oddness(option, case.parameters[k]) for k, option in operation.options.items()
        }
        whole = [
            k for k, usual in operation.usual.items() if not isinstance(usual, float) and k != "dim"
        ]

        def clutter_of(name: str) -> float:
            array, tensor = case.arrays[name], operation.tensors.get(name)
            if tensor and tensor.values.usual == 1:  # for a gain, 1 is plainer than 0
                array = np.where((array == 0) | (array == 1), array == 0, array).astype(array.dtype)
            return clutter(array)

        return (
            case.full_size,
            case.first.size,
            sum(operation.tensors[name].extra for name in names),
            sum(x.optional and k not in names for k, x in operation.tensors.items()),
            len(operation.output_dtypes(case)),
            sum(oddness[name] for name in whole),
            sum(case.arrays[name].size for name in names),
            case.first.ndim,
            sum(side > 1 for side in case.first.shape),
            len(case.layouts),
            *map(clutter_of, case.arrays),
            sum(oddness.values()),
        )

    def geometry(self, case: Case) -> Geometry:
        return self.operation.geometry(case, self.setting.convention)

    def _laid_out(
        self, case: Case, sizes: Sizes, changes: Mapping[str, Any]
    ) -> tuple[Geometry, Case]:
        operation, parameters = self.operation, {**case.parameters, **changes}
        parameters |= operation.from_sizes(sizes, parameters.get("dim"))
        given = operation.given(case.arrays, parameters, self.setting.convention)
        return operation.lay_out(sizes, given), replace(case, parameters=parameters)

    def resized(self, case: Case, sizes: Sizes, chosen: Array, **changes: Any) -> Iterator[Case]:
        """These indices of an axis that gets so many, and one end of any other that changes."""
        old = self.geometry(case)
        try:
            new, case = self._laid_out(case, sizes, changes)
        except ValueError:
            return

        def cut(name: str, array: Array) -> Array:
            places = old.patterns[name].places(old.sizes)
            array = array.reshape([old.sizes[axis][k] for axis, k in places])
            for place, (axis, k) in enumerate(places):
                before, after = old.sizes[axis][k], new.sizes[axis][k]
                if after == len(chosen) < before > chosen[-1]:
                    array = array.take(chosen, place)
                elif after != before:
                    start = before - after if len(chosen) and chosen[0] else 0
                    array = array.take(np.arange(start, start + after) % before, place)
            return array.reshape(new.shape(name))

        sample = dict(case.sample)
        for (axis, k), (length, places) in case.sample.items():
            if new.sizes[axis][k] == len(chosen) < len(places):
                sample[axis, k] = length, tuple(places[index] for index in chosen)
        arrays = {name: cut(name, x) for name, x in case.arrays.items()}
        yield replace(case, arrays=arrays, sample=sample)

    def reshaped(self, case: Case, sizes: Sizes, **changes: Any) -> Iterator[Case]:
        """The same slices in other shapes, if these hold them."""
        old = self.geometry(case)
        with suppress(ValueError):
            new, case = self._laid_out(case, sizes, changes)
            rows = {name: old.view(name).rows(array) for name, array in case.arrays.items()}
            if (old.count, old.length) == (new.count, new.length):
                arrays = {name: new.view(name).restore(x).copy() for name, x in rows.items()}
                yield replace(case, arrays=arrays)

    def fewer_copies(self, case: Case, violation: Violation) -> Iterator[Case]:
        """A sample alone, or as one of smaller arrays. Places beyond their end move up to it."""
        yield replace(case, sample={})
        for dimension in case.sample:  # first, since few huge calls can be afforded
            yield from self._shortened(case, violation, dimension, 2)
        for dimension, (length, places) in case.sample.items():
            yield replace(case, sample={k: x for k, x in case.sample.items() if k != dimension})
            for size in (2**k + more for k in range(length.bit_length()) for more in (0, 1)):
                if len(places) < size < length:
                    moved = tuple(min(x, size - len(places) + k) for k, x in enumerate(places))
                    yield replace(case, sample={**case.sample, dimension: (size, moved)})

    def plainer_arrays(self, case: Case, _: Violation) -> Iterator[Case]:
        """Without an extra array, with an optional one, and in one dtype."""
        operation, format = self.operation, self.setting.format
        for extra in operation.extra_forms:
            gone = {k for k, x in operation.tensors.items() if x.extra and k not in extra}
            arrays = {k: x for k, x in case.arrays.items() if k not in gone and k[1:] not in gone}
            layouts = {k: v for k, v in case.layouts.items() if k in arrays}
            yield replace(case, arrays=arrays, layouts=layouts)
        if absent := [
            k for k, x in operation.tensors.items() if x.optional and k not in case.arrays
        ]:
            present = dict.fromkeys(operation.inputs(case), 1.0)
            usual = operation.by_hand(
                self.setting, self.geometry(case).sizes, {**present, **case.parameters}
            )
            for name in absent:
                names = [k for k in usual.arrays if k in case.arrays or k in (name, f"d{name}")]
                yield replace(case, arrays={k: case.arrays.get(k, usual.arrays[k]) for k in names})
        yield case.with_arrays(
            **{k: operation.formats(k, format)[0].round(x) for k, x in case.arrays.items()}
        )

    def cuts(self, case: Case, violation: Violation) -> Iterator[Case]:
        """Short axes first: they are cheap to try, and most faults need no more."""
        lengths = self._lengths(case)
        for size in CUTS:
            for dimension in sorted(lengths, key=lambda dimension: -lengths[dimension]):
                if size < lengths[dimension]:
                    yield from self._shortened(case, violation, dimension, size)

    def trims(self, case: Case, violation: Violation) -> Iterator[Case]:
        """For faults that begin at some length between two powers of two."""
        for dimension, length in self._lengths(case).items():
            for k in range(2, length.bit_length()):
                yield from self._shortened(case, violation, dimension, length - (length >> k))

    def _lengths(self, case: Case) -> dict[Dimension, int]:
        sizes, free = self.geometry(case).sizes, shapes.free_axes(self.operation, case.arrays)
        return {(axis, k): length for axis in free for k, length in enumerate(sizes[axis])}

    def _shortened(
        self, case: Case, violation: Violation, dimension: Dimension, size: int
    ) -> Iterator[Case]:
        geometry = self.operation.striped(self.geometry(case))
        sizes, length = geometry.sizes, geometry.sizes[dimension[0]][dimension[1]]
        if dimension[0] in geometry.within:
            size = self.setting.domain.length_from(size, geometry.length // length)
        if size >= length:
            return
        choices = [self._by_importance(case, violation, dimension)[:size]]
        choices += [np.arange(size) + start for start in (0, length - size)]
        if dimension[0] in self.operation.longest:  # a filter's middle taps
            choices.append(np.arange(size) + (length - 1) // 2 - (size - 1) // 2)
        if size == 1 and length <= plainer.FEW:
            choices += list(np.arange(length)[:, None])
        for chosen in choices:
            yield from self.resized(case, with_length(sizes, dimension, size), np.sort(chosen))

    def _by_importance(self, case: Case, violation: Violation, dimension: Dimension) -> Array:
        """The worst element's index along it, then those of large values before small."""
        geometry, mismatch = self.geometry(case), violation.mismatch
        having = {
            name: places
            for name in case.arrays
            if dimension in (places := geometry.patterns[name].places(geometry.sizes))
        }

        def split(places: list[Dimension]) -> list[int]:
            return [geometry.sizes[axis][k] for axis, k in places]

        name, places = next(iter(having.items()))
        size = np.abs(case.arrays[name].astype(float)).reshape(split(places))
        others = tuple(k for k, place in enumerate(places) if place != dimension)
        ranking = np.argsort(-size.max(others), kind="stable")
        for pattern in (
            (*geometry.results.values(), *geometry.patterns.values()) if mismatch else ()
        ):
            assert mismatch
            places, shape = pattern.places(geometry.sizes), mismatch.observed.shape
            same = shape == pattern.shape(geometry.sizes) or shape == (prod(split(places)),)
            if same and dimension in places:
                index = np.unravel_index(np.ravel_multi_index(mismatch.index, shape), split(places))
                worst = index[places.index(dimension)]
                return np.concatenate([[worst], ranking[ranking != worst]])
        return ranking

    def fewer_dimensions(self, case: Case, _: Violation) -> Iterator[Case]:
        """Two neighbours merged, a dimension of 1 dropped, or all slices as a matrix."""
        operation, geometry = self.operation, self.geometry(case)
        sizes = geometry.sizes
        for run in sorted(operation.pattern.runs):
            for k in range(len(lengths := sizes[run])):
                merged = (prod(lengths[k : k + 2]),) if len(lengths) > 1 else ()
                yield from self.reshaped(
                    case, {**sizes, run: lengths[:k] + merged + lengths[k + 2 :]}
                )
        for across in (False, True):
            shape, dim = shapes.matrix(
                operation, self.setting, geometry.count, geometry.length, across
            )
            matrix = {**sizes, **shapes.from_shape(operation, shape, dim, spread=False)}
            rank = operation.nearest_rank(shapes.rank_of(operation, matrix), self.setting)
            changes = {"dim": dim} if "dim" in operation.options else {}
            yield from self.reshaped(
                case, shapes.at_rank(operation, matrix, rank, False), **changes
            )

    def plainer_options(self, case: Case, _: Violation) -> Iterator[Case]:
        geometry = self.geometry(case)
        for name, option in self.operation.options.items():
            value = case.parameters[name]
            if name == "dim":
                yield from self.reshaped(case, geometry.sizes, dim=0)
            elif isinstance(option.usual, float):
                shorter = (significant(value, digits) for digits in range(1, 12))
                for other in dict.fromkeys((option.usual, 1.0, 2.0, -1.0, 0.5, 0.1, *shorter)):
                    yield case.with_parameters(**{name: other})
            elif value != option.usual and name not in geometry.sizes:
                lower = [value - 1] if type(value) is int and value > 1 else []
                for other in (option.usual, *lower):
                    same = list(self.reshaped(case, geometry.sizes, **{name: other}))
                    yield from same or self.resized(
                        case, geometry.sizes, np.arange(0), **{name: other}
                    )

    def plainer_values(self, case: Case, _: Violation) -> Iterator[Case]:
        # The others first: once they are plain, the tensor has the most freedom.
        for name, array in reversed(list(case.arrays.items())):
            x, format = array.astype(np.float64), FORMATS[array.dtype.name]
            whole = plainer.tensors(x) if name == self.operation.first else plainer.factors(x)
            for values in chain(whole, plainer.one_element(x)):
                yield case.with_arrays(**{name: format.round(values + 0).copy()})  # without −0


def _oddness(option: Option, value: Any) -> float:
    if value == option.usual:
        return 0
    if value is None or isinstance(value, str | bool):
        return 5 if value is None else 1
    if isinstance(value, int):
        return abs(value) + 5 * (value < 0) + 1
    return clutter(np.array(value), FLOAT64) + 1 if isfinite(value) else 5
