"""Holds results to their floors, a band of slices at a time, and says which slices are in doubt."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from weightcheck.oracles.blocks import Blocks, Observed
from weightcheck.oracles.bounded import Bounded
from weightcheck.oracles.boxes import Box, cut, extent, inside, meeting, sides_of, threads, whole
from weightcheck.oracles.deferred import Stored, window
from weightcheck.oracles.formats import FLOAT64, Array, format_of
from weightcheck.oracles.oracle import Place
from weightcheck.oracles.primitives.matrices import OUTER
from weightcheck.oracles.screen.estimates import Estimate, Frame, Unscreenable, summed
from weightcheck.oracles.screen.lazy import Band, Lazy, Plan, terms_of
from weightcheck.oracles.screen.rules import Number, estimated
from weightcheck.oracles.screen.tiles import Attempt, tests

# The oracle sums in another order. In float64 that moves a value by under 2⁻¹⁴ of its budget.
MARGIN = 1 - 2.0**-12
SLICES, ELEMENTS = 2**12, 2**20  # in a band: so many slices, or elements if they stand alone
# Larger tiles spend less time in Python. With so many for each thread, buffers stay small.
SMALLEST_TILE, LARGEST_TILE, TILES = 2**14, 2**17, 32
FEW = 1 / 64  # of a band's slices, which the oracle judges sooner than a finer screen would
EVERY, CORNER = 16, 2**12  # so many elements, of one tile in so many, show how much is vague
SUBNORMAL = 1 / 8  # of a tile; so much may get a second look, for the slack of subnormal results
LOOSE = 4  # a sum's budget may be so many times its floor
BUFFER = 2**8  # elements; NumPy copies rows that are shorter than its buffer, which pays up to here


class Screen:
    def __init__(self, oracle: Blocks, observed: Observed) -> None:
        self.oracle, self.observed = oracle, observed
        # Derivatives cancel. And without the oracle's sample, floors alone must show what is vague.
        is_sampled = oracle.is_pointwise and oracle.output.grid == oracle.grid
        self.is_fine = oracle.what != "value" or not is_sampled
        self.vague = {place: list[float]() for place in observed}  # the shares in some parts
        self.sums = {x: np.zeros((4, *x.view.on_grid)) for x in observed if x.view.is_shared}

    @property
    def applies(self) -> bool:
        oracle = self.oracle
        on_a_matrix = any(x.primitive is OUTER for x in oracle.program.steps)
        fits = len(oracle.grid) == 2 if on_a_matrix else oracle.is_pointwise
        return fits and oracle.question.storage is not FLOAT64  # its own rounding would matter

    def doubtful(self) -> list[Box]:
        """The blocks of slices that it does not clear. Raises Unscreenable."""
        oracle, found = self.oracle, list[Box]()
        with np.errstate(all="ignore"):  # which also restores the buffer's size
            np.setbufsize(BUFFER)
            for rows in cut(oracle.grid[: oracle.kept], SLICES if oracle.width > 1 else ELEMENTS):
                if (doubts := self.doubts(rows)).any():
                    found += [inside(rows, x) for x in oracle.blocks(rows) if doubts[x].any()]
            if not all(self._clears_sum(place).all() for place in self.sums):
                raise Unscreenable
        return found

    def doubts(self, rows: Box) -> Array:
        """For each of these slices."""
        oracle, box = self.oracle, self.oracle.widest.completed(rows)
        tile = min(max(prod(oracle.grid) // (TILES * threads()), SMALLEST_TILE), LARGEST_TILE)
        band = Band(extent(box), oracle.kept, self._order(), threads(), tile)
        try:
            doubts = self._doubts(Frame(band, oracle.arithmetic, self.is_fine), box)
            if not self.is_fine and np.count_nonzero(doubts) > FEW * doubts.size:
                self.is_fine = True
                doubts &= self._doubts(Frame(band, oracle.arithmetic, self.is_fine), box)
        finally:
            band.known.clear()  # its steps refer back to it
        return doubts.reshape(extent(rows))

    def _order(self) -> list[int]:
        name, view = next(iter(self.oracle.views.items()))
        if isinstance(first := self.oracle.gridded[name], np.ndarray):
            return sorted(range(first.ndim), key=lambda axis: -abs(first.strides[axis]))
        axes = [axis for axis in view.order if view.split[axis] > 1]
        return sorted(range(len(axes)), key=axes.__getitem__)

    def estimates(self, frame: Frame, box: Box) -> dict[Place, Number]:
        oracle = self.oracle

        def given(name: str) -> Number:
            view, array = oracle.views[name], oracle.gridded[name]
            if view.grid != oracle.grid:
                return frame.arithmetic.given(
                    view.block(array, box[: oracle.kept]), format_of(array)
                )
            slack = frame.arithmetic.given(np.ones(1), format_of(array)).error.item()
            return frame.estimate(frame.band.read(_part(array, box)), slack)

        inputs = {node: given(name) for name, node in oracle.leaves.items()}
        found = estimated(frame, inputs, [x.node for x in self.observed if x.node is not None])
        return dict(zip(self.observed, found, strict=True))

    def _doubts(self, frame: Frame, box: Box) -> Array:
        band = frame.band
        doubts = np.zeros(band.without(band.inner), bool)
        for place, x in self.estimates(frame, box).items():
            if place in self.sums:
                self._add(place, frame.spread(x), box)
            elif place.view.grid == self.oracle.grid:
                y = band.read(_part(self.observed[place], box))
                doubts |= self._missed(place, y, frame.spread(x))
            else:
                assert isinstance(x, Bounded)
                rows = place.view.block(self.observed[place], box[: band.kept])
                self._note_vague(place, x.value, x.error, LOOSE)
                cleared = self._clears(place, rows, x.value, x.error)
                doubts |= ~cleared.all(1).reshape(doubts.shape)
        return doubts

    def _missed(self, place: Place, y: Lazy, x: Estimate) -> Array:
        """The slices that have an element which is not cleared."""
        band, absolute = y.band, sum(MARGIN * term for term in terms_of(x.absolute))
        x = replace(x, relative=MARGIN * x.relative, absolute=absolute)
        loose = 1 if self.oracle.is_pointwise else LOOSE  # for lack of the oracle's sample
        quick, numbers = list(tests(y, x)), (y, band.filled(x.value), band.filled(x.floor))

        def run(tiles: Sequence[Box]) -> Array:
            close = Plan(numbers, memory := list[Array]())
            attempts = [Attempt(Plan([test], memory)) for test in quick]
            missed, misses = np.zeros(band.without(band.inner), bool), 0
            for number, tile in enumerate(tiles):
                if not number % EVERY:
                    corner = whole(sides_of(extent(tile), CORNER, band.order))
                    _, value, floor = close(inside(tile, corner))
                    self._note_vague(place, value, floor, loose)
                if any(attempt.clears(tile) for attempt in attempts):
                    continue
                outside = self._outside(place, *close(tile))
                missed[meeting(tile, missed.shape)] |= outside.any(band.inner, keepdims=True)
                misses += bool(outside.any())
                if not x.frame.is_fine and misses > 2 + number // 2:
                    return np.ones_like(missed)
            return missed

        return reduce(np.logical_or, band.each_tile(run))

    def _outside(self, place: Place, y: Array, value: Array, floor: Array) -> Array:
        outside: Array = ~(np.abs(y - value) <= floor)
        if np.count_nonzero(outside) < outside.size * SUBNORMAL:
            few = np.nonzero(outside)
            outside[few] = ~self._clears(place, y[few], value[few], floor[few])
        return outside

    def _note_vague(self, place: Place, value: Array, floor: Array, loose: int) -> None:
        """How much would be vague if each budget were so many floors."""
        right = self.oracle.stored(place, Bounded(value, loose * floor, self.oracle.arithmetic))
        self.vague[place].append(right.vague.mean())

    def _clears(self, place: Place, y: Array, value: Array, floor: Array) -> Array:
        right = self.oracle.stored(place, Bounded(value, floor, self.oracle.arithmetic))
        error = np.abs(y.astype(float) - value)
        return np.asarray((error <= MARGIN * right.budget) & np.isfinite(right.budget))

    def _add(self, place: Place, shares: Estimate, box: Box) -> None:
        """Each copy of an array that slices share has a share in its gradient."""
        shape = place.view.on_grid
        axes = tuple(axis for axis, n in enumerate(shape) if n < place.view.grid[axis])
        if len(shape) < len(box):  # one number for all of a slice
            raise Unscreenable
        self.sums[place][:, *meeting(box, shape)] += shares.summands_along(axes)

    def _clears_sum(self, place: Place) -> Array:
        total = summed(self.oracle.arithmetic, *self.sums[place])
        y = self.observed[place][whole(place.view.on_grid)]
        self._note_vague(place, total.value, total.error, LOOSE)
        return self._clears(place, y, total.value, total.error)


def _part(array: Stored, box: Box) -> Stored:
    return window(array, meeting(box, array.shape))
