"""Faults that lie within the wide bounds of half precision, but are not what rounding does.

docs/ports.md derives the tests.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from weightcheck.checkpoints.ports.alignment import Alignment
from weightcheck.checkpoints.ports.causes import slight_causes
from weightcheck.checkpoints.ports.records import Remark
from weightcheck.checkpoints.ports.values import CAST, Rounding, Scaled, Stored
from weightcheck.checkpoints.tensors import widened
from weightcheck.oracles.bands import FALSE_ALARM_RATE
from weightcheck.oracles.formats import FLOAT32, Array, Format

SAMPLE, COLUMNS = 2**12, 256  # elements of a plain tensor, and of each slice of a computed one
# Chances that rounding mimics a fault: beyond doubt, and too seldom for a pass
CERTAIN, UNLIKELY = 1e-4, 1e-2
TWICE = 1 / 2 + 1 / 8  # spacings that rounding to nearest loses by way of a finer format
TELLING, LONG = 30, 8  # elements that each tell two routes apart, in slices of at least this length


def drifts(pair: Alignment) -> Iterator[Remark]:
    """Of two weights that agree within their bounds."""
    reference, rounding, formats = pair.reference, pair.rounding, pair.rounding.formats
    if not formats or formats[0] is formats[0].accumulator or np.iscomplexobj(reference.array):
        return
    if pair.is_cast and pair.port.array.itemsize < pair.original.array.itemsize:
        return
    if type(reference) is Stored:
        yield from _of_copy(pair, formats[0])
    elif isinstance(reference, Scaled) and reference.array.size:
        each = (
            (reference.rows(block), reference.right(block), y, reference.budget(block, rounding))
            for block, y in reference.beside(pair.observed)
        )
        sampled = zip(*([x[:, :COLUMNS].astype(float) for x in rows] for rows in each), strict=True)
        kernel, right, observed, budget = map(np.concatenate, sampled)
        found = [
            *_of_bits(replace(pair, model="fused"), reference, kernel, observed, formats[0]),
            *_of_mean(pair, reference, right, observed, budget),
        ]
        yield from sorted(found, key=lambda remark: not remark.cause)


def _of_copy(pair: Alignment, format: Format) -> Iterator[Remark]:
    """A cast rounds all values to nearest, or truncates them all."""
    stride, rounding = pair.observed.size // SAMPLE | 1, pair.rounding
    ours, theirs = (x.flat[::stride] for x in (pair.observed, pair.reference.array))
    if np.iscomplexobj(ours) or np.array_equal(widened(theirs.astype(ours.dtype)), widened(ours)):
        return
    sizes = np.abs([widened(ours), widened(theirs)], dtype=float)
    y, x = sizes = sizes[:, np.isfinite(sizes).all(0)]
    flushed = x[(y == 0) & (x > rounding.spacing)]
    if np.linalg.norm(flushed) > CAST * format.roundoff * np.linalg.norm(x):
        yield Remark(doubt=f"the port is meant to flush the subnormals of {format.name} to zero")
    y, x = sizes[:, (sizes >= rounding.smallest_normal).all(0)]
    if not len(x):
        return
    is_truncated = _truncates(y, x, format) or _truncates(x, y, format)
    is_even = np.std(y / x) < format.roundoff / 8  # as a factor is, and truncation is not
    error, limit = np.mean(y / x - 1), rounding.roundoff * _limit(CAST * _overlap(x, format))
    if abs(error) > limit and (is_even or not is_truncated):
        yield _scaled_by(1 + error)
    if not is_truncated and (np.abs(y - x) > TWICE * format.ulp(np.maximum(x, y))).any():
        yield Remark(doubt=f"they were rounded to {format.name} at random, and not to nearest")


def _truncates(narrow: Array, wide: Array, format: Format) -> bool:
    lost = (wide - narrow) / format.ulp(narrow)
    return bool(((lost >= 0) & (lost <= 1) & (_binned(narrow, format) == narrow)).all())


def _of_mean(
    pair: Alignment, reference: Scaled, right: Array, observed: Array, budget: Array
) -> Iterator[Remark]:
    """Each slice's factor has its own roundings, so their errors cancel in the mean."""
    rounding, squares = pair.rounding, np.vecdot(right, right)
    u, loss = rounding.roundoff, reference.loss(rounding)
    excess = np.vecdot(budget, np.abs(right)) / squares - loss  # by subnormals, or by cancelling
    is_normal = (excess <= u) & (np.abs(right).max(1) > rounding.smallest_normal)
    if not is_normal.any():
        return
    error = float(np.mean((np.vecdot(observed, right) / squares)[is_normal]) - 1)
    gains, divisors = (reference.factors * reference.divisors)[is_normal], reference.divisors
    steps, format = (loss + rounding.slack) / u, rounding.formats[0]
    terms = steps * _overlap(divisors[is_normal], format) + _overlap(gains, format)
    beyond = (abs(error) - excess[is_normal].mean()) / u - CAST
    factor = (1 + error) ** (-1 if pair.is_reversed else 1)
    if beyond > _limit(terms):
        yield _scaled_by(factor)
    elif beyond > _limit(terms, UNLIKELY):
        yield Remark(doubt=f"roundings alone have made the port {factor:.5g} times the original")


def _of_bits(
    exact: Alignment, reference: Scaled, kernel: Array, observed: Array, format: Format
) -> Iterator[Remark]:
    """A weight that was rounded only once pins each slice's factor far more closely than to u."""
    if type(exact.other) is not Stored or kernel.shape[1] < 2:
        return
    last, u = exact.rounding.formats[0], format.roundoff
    x, y = np.abs(kernel * reference.factors[:, None]), np.abs(observed)
    slop = last.ulp(y) / 2 + reference.loss(Rounding((FLOAT32,))) * y
    low, high = np.fmax.reduce((y - slop) / x, 1), np.fmin.reduce((y + slop) / x, 1)
    if (low > high).any() or not ((low > 1 + u / 2) | (high < 1 - u / 2)).any():
        return
    # Slices with one divisor share its error, and a fault's own number may be fitted to one slice.
    _, distinct = np.unique(_binned(reference.divisors, format), return_index=True)
    chance = np.sort(np.fmin((high - low)[distinct] / u, 1))[1:].prod()
    factor = ((low.max() + high.min()) / 2) ** (-1 if exact.is_reversed else 1)
    common = [_scaled_by(factor).cause] if low.max() <= high.min() else []
    cause = next(chain(slight_causes(exact), common), "")

    factors = (reference.factors * (low + high) / 2)[:, None]
    if_cast_first = _binned(factors * _binned(kernel, last), last)
    differing = np.sum((if_cast_first != observed) & np.isfinite(if_cast_first))
    was_wide = last is format and kernel.shape[1] >= LONG and differing >= TELLING
    was_wide = was_wide and (_binned(kernel, last) != kernel).any()
    if cause and chance < (UNLIKELY if was_wide else CERTAIN):
        yield Remark(cause=cause)
    elif was_wide or (cause and chance < UNLIKELY):
        doubt = f"each slice's factor was computed in {format.name}"
        yield Remark(doubt=doubt + f"; they also fit this cause: {cause}" * bool(cause))


def _binned(values: Array, format: Format) -> Array:
    """Rounded to the format's precision."""
    spacing = format.ulp(values)
    return np.asarray(np.rint(values / spacing) * spacing)


def _overlap(values: Array, format: Format) -> float:
    """One over the number of independent roundings. Values that round alike count as one."""
    _, counts = np.unique(_binned(values, format), return_counts=True)
    return float(np.square(counts / len(values)).sum())


def _limit(terms: float, chance: float = FALSE_ALARM_RATE) -> float:
    """Hoeffding's, for a mean of errors that are uniform in ±1, whose weights' squares sum so."""
    return float(np.sqrt(2 * np.log(2 / chance) * terms / 3))


def _scaled_by(factor: float) -> Remark:
    return Remark(cause=f"the port is {factor:.5g} times the original, which is not rounding")
