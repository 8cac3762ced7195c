"""Experiments on a reference: which axes may vary, and which of them tell slices apart."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations, islice, product
from math import prod

from weightcheck.errors import UsageError
from weightcheck.oracles.views import Shape
from weightcheck.tracing.slices import is_separable
from weightcheck.tracing.tracer import Shapes, Tracer

Place = tuple[str, int]  # an array, and one of its dimensions

SMALL, LARGE = 2**16, 2**26  # elements of an example that is run as it is, and of any that is run
SHRUNK = (8, 32)  # what the long axes of a larger one are tried at
MOST_MULTIPLE, MOST_PLACES = 128, 4  # of a length, and of the dimensions that share one unasked
TRIED = 2**24  # elements in all the sets of dimensions that are tried for one length
PROBED = 2**18  # elements, up to which slices are compared


@dataclass
class Axis:
    places: tuple[Place, ...]
    length: int  # in the example
    multiple: int = 0  # of its lengths; 0 if it is fixed
    least: int = 1
    outputs: dict[int, int] = field(default_factory=dict)  # its dimension in each result


class Experiments:
    def __init__(self, tracer: Tracer, pinned: Sequence[int] = ()) -> None:
        """`pinned` are numbers that a module was built with, and so perhaps lengths."""
        self.tracer, self.example = tracer, tracer.shapes
        self.by_length: dict[int, list[Place]] = defaultdict(list)
        for name, shape in self.example.items():
            for k, length in enumerate(shape):
                self.by_length[length].append((name, k))
        self.pinned = {(name, k) for name in tracer.state for k in range(len(self.example[name]))}
        explained = {self.example[name][k] for name, k in self.pinned}
        for length in set(pinned) - explained:
            self.pinned.update(self.by_length.get(length, ()))
        self.base = self._small_shapes()

    def axes(self) -> list[Axis]:
        """In the order of the arguments. Each that can vary is short from here on."""
        found = [x for length in sorted(self.by_length)[::-1] for x in self._of_length(length)]
        for axis in found:
            self._place_in_outputs(axis)
        names = list(self.example)
        return sorted(found, key=lambda axis: min((names.index(x), k) for x, k in axis.places))

    def _small_shapes(self) -> Shapes:
        """The example's, with as many long axes shortened as the reference takes."""
        attempts: list[Shapes] = [self.example]
        long = [n for n in self.by_length if n > SHRUNK[0]] if _size(self.example) > SMALL else []
        for short, kept in product(SHRUNK, product((False, True), repeat=len(long[:8]))):
            shapes: Shapes = self.example
            for length, is_kept in zip(long, kept, strict=False):
                if not (is_kept or self.pinned.intersection(self.by_length[length])):
                    shapes = _with(shapes, self.by_length[length], min(short, length))
            attempts.append(shapes)
        refusal = f"its example has {_size(self.example):,} elements: scale it down"
        for shapes in sorted({tuple(x.values()): x for x in attempts}.values(), key=_size):
            try:
                if _size(shapes) <= LARGE:
                    self.tracer.outputs(shapes)
                    return shapes
            except UsageError:
                raise
            except ValueError as error:
                refusal = f"it raises {error}"
        raise UsageError(f"the reference {self.tracer.name} cannot be run, since {refusal}")

    def _outputs(self, places: Sequence[Place], length: int) -> list[Shape] | None:
        with suppress(ValueError):
            return [tuple(y.shape) for y in self.tracer.outputs(_with(self.base, places, length))]
        return None

    def _of_length(self, length: int) -> Iterator[Axis]:
        """The smallest sets of dimensions that can change together, and then the others."""
        left = list(self.by_length[length])
        for places in islice(self._candidates(length), max(TRIED // _size(self.base), 8)):
            if set(places) <= set(left) and (axis := self._free(places, length)):
                left = [place for place in left if place not in places]
                yield axis
        if len({name for name, _ in left}) == len(left) and left and length > 1:
            yield Axis(tuple(left), length)
        else:
            yield from (Axis((place,), length) for place in left)

    def _candidates(self, length: int) -> Iterator[tuple[Place, ...]]:
        places = [place for place in self.by_length[length] if place not in self.pinned]
        if length == 1:  # it would broadcast, which the target need not do
            first = next(iter(self.example.values()))
            like_first = [place for place in places if self.example[place[0]] == first]
            each = (
                tuple(place for place in like_first if place[1] == k) for k in range(len(first))
            )
            yield from filter(None, each)
            return
        for count in range(1, len(places) + 1):
            if count <= MOST_PLACES or count == len(places):
                yield from combinations(places, count)

    def _free(self, places: tuple[Place, ...], length: int) -> Axis | None:
        """Two lengths in a row must do, since one may suit by chance."""
        now = self.base[places[0][0]][places[0][1]]
        if not any(self._outputs(places, n) for n in (5, now // 2 or 5, 2 * now) if n != now):
            return None
        for multiple in (n for n in range(1, min(length, MOST_MULTIPLE) + 1) if not length % n):
            for count in dict.fromkeys((5, max(now // multiple + 1, 5))):
                if all(self._outputs(places, multiple * k) for k in (count, count + 1)):
                    least = next(
                        (
                            multiple * k
                            for k in range(1, min(count, 64))
                            if self._outputs(places, multiple * k)
                        ),
                        multiple * count,
                    )
                    self.base = _with(
                        self.base, places, min(count * multiple, least + 4 * multiple)
                    )
                    if not self._outputs((), 0):
                        self.base = _with(self.base, places, count * multiple)
                    return Axis(places, length, multiple, least)
        return None

    def _place_in_outputs(self, axis: Axis) -> None:
        n = self.base[axis.places[0][0]][axis.places[0][1]]
        other = n + axis.multiple if axis.multiple else 1
        before, after = self._outputs((), 0), self._outputs(axis.places, other)
        for number, (a, b) in enumerate(zip(before or (), after or (), strict=False)):
            alike = [k for k, pair in enumerate(zip(a, b, strict=False)) if pair == (n, other)]
            if alike and n != other and len(a) == len(b):
                axis.outputs[number] = alike[0]

    def separates(self, axis: Axis, longest: int) -> bool:
        """Slices are compared at the example's length, or at this one if it is more."""
        arrays = [name for name, _ in axis.places]
        if next(iter(self.example)) not in arrays or len(set(arrays)) < len(arrays):
            return False
        indexed = (n for name in self.tracer.integers for n in self.tracer.example[name].shape)
        if len(axis.outputs) < len(self._outputs((), 0) or ()) or axis.length in indexed:
            return False
        if axis.multiple > 1 or axis.least > 1:
            return False
        n = self.base[axis.places[0][0]][axis.places[0][1]]
        widest = self.tracer.graph(self.base, self.tracer.dtypes).widest
        lengths = [min(max(axis.length, longest), PROBED * n // widest)] * bool(axis.multiple)
        for length in [*(k for k in lengths if k > n), n] if widest <= 8 * PROBED else ():
            with suppress(ValueError):  # a loop over so many slices may take too many steps
                whole, one = (_with(self.base, axis.places, k) for k in (length, 1))
                return is_separable(self.tracer, whole, one, dict(axis.places), axis.outputs)
        return False


def _with(shapes: Shapes, places: Sequence[Place], length: int) -> Shapes:
    return {
        name: tuple(length if (name, k) in places else n for k, n in enumerate(shape))
        for name, shape in shapes.items()
    }


def _size(shapes: Mapping[str, Shape]) -> int:
    return max(map(prod, shapes.values()))
