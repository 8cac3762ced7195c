"""Holds results to their floors, a band of slices at a time, and says which slices are in doubt."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from weightcheck.oracles.blocks import Blocks, Observed
from weightcheck.oracles.bounded import Bounded
from weightcheck.oracles.boxes import Box, cut, extent, inside, meeting, threads, whole
from weightcheck.oracles.deferred import Stored, window
from weightcheck.oracles.formats import FLOAT64, Array, format_of
from weightcheck.oracles.oracle import Place
from weightcheck.oracles.screen.estimates import Estimate, Frame, Unscreenable, summed
from weightcheck.oracles.screen.lazy import Band, Lazy, Plan, apply
from weightcheck.oracles.screen.rules import Number, estimated

# The oracle sums in another order. In float64 that moves a value by under 2⁻¹⁴ of its budget.
MARGIN = 1 - 2.0**-12
SLICES, ELEMENTS = 2**12, 2**20  # in a band: so many slices, or elements if they stand alone
FEW = 1 / 64  # of a band's slices, which the oracle judges sooner than a finer screen would
EVERY = 64  # one tile in so many shows how much is vague
LOOSE = 8  # a sum's budget may be so many times its floor
BUFFER = 2**9  # elements; NumPy copies the operands of shorter rows, which rarely pays


class Screen:
    def __init__(self, oracle: Blocks, observed: Observed) -> None:
        self.oracle, self.observed = oracle, observed
        self.is_fine = oracle.what != "value"  # derivatives cancel
        self.vague = {place: list[float]() for place in observed}  # the shares in some parts
        self.sums = {x: np.zeros((4, *x.view.on_grid)) for x in observed if x.view.is_shared}

    @property
    def applies(self) -> bool:
        """Beside float64, its own rounding would matter."""
        return self.oracle.question.storage is not FLOAT64 and self.oracle.is_pointwise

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
        oracle, box = self.oracle, self.oracle.output.completed(rows)
        band = Band(extent(box), oracle.kept, self._order(), threads())
        try:
            doubts = self._doubts(Frame(band, oracle.arithmetic, self.is_fine), box)
            if not self.is_fine and doubts.mean() > FEW:
                self.is_fine = True
                doubts &= self._doubts(Frame(band, oracle.arithmetic, self.is_fine), box)
        finally:
            band.known.clear()  # its steps refer back to it
        return doubts.reshape(extent(rows))

    def _order(self) -> list[int]:
        name, view = next(iter(self.oracle.views.items()))
        if isinstance(first := self.oracle.gridded[name], np.ndarray):
            return sorted(range(first.ndim), key=lambda axis: -abs(first.strides[axis]))
        return np.argsort([axis for axis in view.order if view.split[axis] > 1]).tolist()

    def estimates(self, frame: Frame, box: Box) -> dict[Place, Number]:
        oracle = self.oracle

        def given(name: str) -> Number:
            view, array = oracle.views[name], oracle.gridded[name]
            if view.grid != oracle.grid:
                return frame.arithmetic.given(view.block(array, box), format_of(array))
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
                check = partial(self._missed, place, y, *_checks(y, frame.spread(x)), frame.is_fine)
                doubts |= np.any(band.each_tile(check), 0)
            else:
                assert isinstance(x, Bounded)
                y_rows = place.view.block(self.observed[place], box)
                doubts |= ~self._clears(place, y_rows, x.value, x.error, LOOSE).reshape(doubts.shape)
        return doubts

    def _missed(
        self,
        place: Place,
        y: Lazy,
        inside: Lazy,
        value: Lazy,
        floor: Lazy,
        is_last: bool,
        tiles: Sequence[Box],
    ) -> Array:
        """The slices in which these tiles have an element that is not cleared."""
        band, quick, close = y.band, Plan([inside]), Plan([y, value, floor])
        missed, misses, looks = np.zeros(band.without(band.inner), bool), 0, 0
        for number, tile in enumerate(tiles):
            if not number % EVERY:
                self._clears(place, *(x.ravel("K")[::5] for x in close(tile)), 1)
            if looks <= 1 + number // 2 and quick(tile)[0].all():
                continue
            looks += 1
            observed, right, least = close(tile)
            outside = ~(np.abs(observed - right) <= least)
            if 8 * np.count_nonzero(outside) < outside.size:  # they may be subnormal
                few = np.nonzero(outside)
                outside[few] = ~self._clears(place, observed[few], right[few], least[few])
            missed[meeting(tile, missed.shape)] |= outside.any(band.inner, keepdims=True)
            misses += bool(outside.any())
            if not is_last and misses > 2 + number // 2:
                return np.ones_like(missed)
        return missed

    def _clears(self, place: Place, y: Array, value: Array, floor: Any, loose: int = 0) -> Array:
        """With `loose`, it notes how much would be vague if budgets were so many floors."""
        oracle = self.oracle
        if loose:
            wide = oracle.stored(place, Bounded(value, loose * floor, oracle.arithmetic))
            self.vague[place].append(wide.vague.mean())
        right = oracle.stored(place, Bounded(value, floor, oracle.arithmetic))
        error = np.abs(y.astype(float) - value)
        return np.asarray((error <= MARGIN * right.budget) & np.isfinite(right.budget))

    def _add(self, place: Place, shares: Estimate, box: Box) -> None:
        """Each copy of an array that slices share has a share in its gradient."""
        shape = place.view.on_grid
        axes = tuple(axis for axis, n in enumerate(shape) if n < place.view.grid[axis])
        if len(shape) < len(box):  # one number for all of a slice
            raise Unscreenable
        asked = [(np.add, x) for x in (shares.value, shares.floor, shares.size)]
        *totals, peak = shares.frame.band.reduced(*asked, (np.maximum, shares.size), axes=axes)
        sums = self.sums[place][:, *meeting(box, shape)]
        sums[:3] += totals
        sums[3] = np.maximum(sums[3], peak)

    def _clears_sum(self, place: Place) -> Array:
        total = summed(self.oracle.arithmetic, *self.sums[place])
        y = self.observed[place][whole(place.view.on_grid)]
        return self._clears(place, y, total.value, total.error, LOOSE)


def _part(array: Stored, box: Box) -> Stored:
    return window(array, meeting(box, array.shape))


def _checks(y: Lazy, x: Estimate) -> tuple[Lazy, Lazy, Lazy]:
    """Whether all of a tile is within its floor; and the values and the floors."""
    floor = MARGIN * x.relative * x.size + MARGIN * x.absolute
    inside = apply(_are_all_below, abs(y - x.value), floor)
    return inside, y.band.filled(x.value), y.band.filled(floor)


def _are_all_below(a: Array, b: Array) -> Any:
    return (a <= b).all()
