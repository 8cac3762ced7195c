"""The oracle on arrays of any size: a block at a time, with little kept of each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from math import inf, prod
from operator import or_
from typing import Any

import numpy as np

from weightcheck.oracles import reductions
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.boxes import (
    Box,
    cut,
    extent,
    meeting,
    shared_out,
    sides_of,
    threads,
    whole,
)
from weightcheck.oracles.deferred import Stored
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.oracles.oracle import BLOCK, Evaluation, Place, Question
from weightcheck.oracles.primitives.matrices import MATMUL
from weightcheck.oracles.primitives.moving import JOIN, TABLE
from weightcheck.oracles.views import Shape

WORKING = {"value": 256, "reverse": 1024}  # bytes that the bounds may take for each element
SAMPLES, SAMPLED = 64, 128  # so many boxes of so many elements

Observed = Mapping[Place, Stored]  # on the grid


@dataclass(frozen=True)
class Element:
    used: float = -inf  # its error ÷ its budget
    position: Shape = ()  # on the grid
    observed: Any = None
    value: Any = None
    budget: Any = None


@dataclass(frozen=True)
class Tally:
    """Of some elements of one array."""

    vague: int = 0
    unjudged: int = 0
    worst: Element = field(default_factory=Element)

    @staticmethod
    def of(observed: Array, right: Expected, box: Box) -> "Tally":
        """The arrays hold the elements of this box."""
        used = right.used(observed := observed.astype(right.value.dtype))
        flat = int(np.argmax(used))
        index = np.unravel_index(flat, extent(box))
        position = tuple(int(side.start + k) for side, k in zip(box, index, strict=True))
        numbers = (x.flat[flat] for x in (observed, right.value, right.budget))
        worst = Element(inf if np.isnan(most := used.flat[flat]) else most, position, *numbers)
        return Tally(int(right.vague.sum()), int(np.isinf(right.budget).sum()), worst)

    def __or__(self, other: "Tally") -> "Tally":
        worst = max(self.worst, other.worst, key=lambda element: element.used)
        return Tally(self.vague + other.vague, self.unjudged + other.unjudged, worst)


class Blocks(Evaluation):
    """Only for a question whose inputs line up with its slices, or that has one slice."""

    def __init__(self, question: Question, what: Quantity, model: Model) -> None:
        super().__init__(question, what, model)
        self.distinct = self.output.height
        aligned = (view for view in self.views.values() if view.aligned)
        self.widest = max([self.output, *aligned], key=lambda view: view.width)
        self.grid, self.kept = self.widest.grid, self.widest.kept
        self.gridded = {k: view.gridded(question.arrays[k]) for k, view in self.views.items()}

    @cached_property
    def is_pointwise(self) -> bool:
        """Whether each element meets the others of its slice only in reductions."""
        views = [*self.views.values(), *(place.view for place in self.places)]
        return all(view.grid in (self.grid, self.grid[: self.kept]) for view in views) and not any(
            x.primitive.moves
            or x.primitive in (JOIN, MATMUL)
            or (x.primitive is TABLE and x.settings["numbers"].size > 1)
            for x in self.program.steps
            if x.primitive
        )

    @cached_property
    def _room(self) -> int:
        """The elements whose bounds fit in as much memory as the largest input has."""
        largest = max(x.size * x.dtype.itemsize for x in self.question.arrays.values())
        return max(largest // WORKING[self.what], 4 * BLOCK)

    def blocks(self, rows: Box) -> list[Box]:
        """Of whole slices, counted from the corner of these."""
        return cut(extent(rows), BLOCK // self.width)

    def tallies(self, observed: Observed, blocks: Sequence[Box]) -> dict[Place, Tally]:
        """Of these slices. An array that slices share needs them all."""
        shared = [place for place in observed if place.view.is_shared]
        own = {place: x for place, x in observed.items() if place not in shared}
        tallies, sums = self._sweep(own, dict.fromkeys(shared, _summands), blocks)
        for place in shared:
            tallies[place] = self._of_a_sum(place, observed[place], sums[place], blocks)
        return tallies

    def _of_a_sum(
        self, place: Place, observed: Stored, sums: Array, blocks: Sequence[Box]
    ) -> Tally:
        """What a term counts for follows from the sum, so counting takes a second sweep."""
        view, (value, error, mass) = place.view, sums
        copies, box = prod(view.full) // prod(view.own), whole(view.on_grid)

        def tally(terms: Any) -> Tally:
            right = self.stored(place, self.arithmetic.summed(value, error, mass, terms))
            return Tally.of(observed[box], right, box)

        def counted(shares: Expected, box: Box) -> list[Array]:
            in_all = (mass + error)[meeting(box, view.on_grid)]
            return [self.arithmetic.terms(np.abs(shares.value) + shares.budget, in_all, copies)]

        fewest, most = tally(1), tally(copies)
        if fewest.worst.used <= 1 and fewest.vague == most.vague:
            return fewest
        return tally(self._sweep({}, {place: counted}, blocks)[1][place][0])

    def _sweep(
        self,
        observed: Observed,
        summands: Mapping[Place, Callable[[Expected, Box], list[Array]]],
        blocks: Sequence[Box],
    ) -> tuple[dict[Place, Tally], dict[Place, Array]]:
        """Judges what is observed, and sums the summands over the copies of each element."""

        def judged(box: Box) -> tuple[dict[Place, Tally], dict[Place, Array]]:
            found, tallies, sums = self._expected([box]), {}, {}
            for place in [*observed, *summands]:
                view, own = place.view, place.view.completed(box)
                if place in summands:
                    terms = summands[place](found[place].reshaped(extent(own)), own)
                    axes = tuple(k + 1 for k, n in enumerate(view.on_grid) if n == 1)
                    sums[place] = np.sum(terms, axes, keepdims=True)
                elif view.width > 1 or not any(side.start for side in box[self.kept :]):
                    tallies[place] = Tally.of(view.block(observed[place], own), found[place], own)
            return tallies, sums

        def run(blocks: Iterable[Box]) -> tuple[dict[Place, Tally], dict[Place, Any]]:
            tallies, sums = dict.fromkeys(observed, Tally()), dict[Place, Array]()
            for block in blocks:
                boxes = [(*block, *piece) for piece in self._pieces]
                works = [partial(judged, box) for box in boxes]
                found = reductions.in_pieces(works, self.width) if works[1:] else [works[0]()]
                for box, (some, shares) in zip(boxes, found, strict=True):
                    tallies |= {place: tallies[place] | tally for place, tally in some.items()}
                    for place, share in shares.items():
                        shape = place.view.on_grid
                        if place not in sums:
                            sums[place] = np.zeros((len(share), *shape))
                        sums[place][:, *meeting(place.view.completed(box), shape)] += share
            return tallies, sums

        at_once = BLOCK if self._pieces[1:] else max(BLOCK, self.width)
        runs = shared_out(run, blocks, min(threads(), self._room // at_once))
        tallies = {place: reduce(or_, (found[place] for found, _ in runs)) for place in observed}
        return tallies, {place: reduce(np.add, (x[place] for _, x in runs)) for place in summands}

    @cached_property
    def _pieces(self) -> list[Box]:
        """Of a slice that is too long to be bounded at once."""
        is_cut = self.is_pointwise and self.width > self._room
        return cut(self.grid[self.kept :], BLOCK) if is_cut else [()]

    def _expected(self, boxes: Sequence[Box]) -> dict[Place, Expected]:
        def rows(name: str) -> Array:
            parts = [self.views[name].block(self.gridded[name], box) for box in boxes]
            return np.vstack(parts) if parts[1:] else parts[0]

        return self.of_rows({name: rows(name) for name in self.views})

    def sample(self) -> dict[Place, Expected]:
        """Roughly right, on runs of elements from all over the grid. It must be pointwise."""
        sides, rng = sides_of(self.grid, SAMPLED), np.random.default_rng(0)
        flat = (np.arange(SAMPLES) + rng.random(SAMPLES)) / SAMPLES * prod(self.grid)
        corners = np.transpose(np.unravel_index(flat.astype(int), self.grid))
        corners = np.minimum(corners, np.subtract(self.grid, sides)).tolist()
        boxes = [tuple(map(slice, corner, np.add(corner, sides).tolist())) for corner in corners]
        width = prod(sides[self.kept :])
        return reductions.extrapolated(partial(self._expected, boxes), width, self.width)

    def alone(self, place: Place, element: Element) -> tuple[int, Expected]:
        """Its flat index, and what is expected of it as an array of one element."""
        flat = place.view.flat(element.position)
        right = Expected(np.array([element.value]), np.array([element.budget]))
        exact = (right := self.with_mpmath(place, right)).exact
        assert exact
        return flat, replace(right, exact=lambda _: exact(flat))


def _summands(shares: Expected, _: Box) -> list[Array]:
    return [shares.value, shares.budget, np.abs(shares.value)]
