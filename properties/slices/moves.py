"""The steps by which a failing case of a slice operation gets simpler."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from math import log10, prod

import numpy as np

from weightcheck.oracles.formats import Array
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Move
from weightcheck.properties.outcomes import Violation
from weightcheck.properties.shrinking import USUAL
from weightcheck.properties.slices.operation import SweptOperation

FEW = 12  # elements, up to which each one is tried on its own


def moves(operation: SweptOperation, setting: Setting) -> list[Move]:
    def adjusted(move: Move) -> Move:
        return lambda case, violation: (
            variant
            for simpler in move(case, violation)
            for variant in operation.variants(case, simpler, setting.convention)
        )

    def as_matrix(case: Case, _: Violation) -> Iterator[Case]:
        slicing = operation.slicing(case, setting.convention)
        dim = int(setting.convention.axis == "reduced")
        yield _each_array(case, slicing.rows).with_parameters(dim=dim)
        yield _each_array(case, lambda x: slicing.rows(x).T).with_parameters(dim=1 - dim)

    def plainer_values(case: Case, violation: Violation) -> Iterator[Case]:
        for position, (name, array) in enumerate(case.arrays.items()):
            proposals = _plain_factors if position else _plain_tensors
            wide = array.astype(np.float64)
            for values in chain(proposals(wide), _one_element_plainer(wide)):
                yield case.with_arrays(**{name: setting.format.round(values)})

    return [
        _without_views,
        adjusted(_cuts),
        _fewer_axes,
        as_matrix,
        adjusted(plainer_values),
        _plainer_parameters,
        adjusted(_trims),
    ]


def _each_array(case: Case, change: Callable[[Array], Array]) -> Case:
    return replace(
        case, arrays={k: np.ascontiguousarray(change(x)) for k, x in case.arrays.items()}
    )


def _without_views(case: Case, _: Violation) -> Iterator[Case]:
    yield replace(case, layouts={})
    for name in case.layouts:
        yield replace(case, layouts={k: v for k, v in case.layouts.items() if k != name})


def _cuts(case: Case, violation: Violation) -> Iterator[Case]:
    """Short axes first: they are cheap to try, and most faults need no more."""
    shape = case.first.shape
    sizes = sorted({1, 2, 3, *(2**k + more for k in range(2, 18) for more in (0, 1))})
    for size in sizes:
        for axis in sorted(range(len(shape)), key=lambda axis: -shape[axis]):
            if size < shape[axis]:
                yield from _shortened(case, violation, axis, size)


def _trims(case: Case, violation: Violation) -> Iterator[Case]:
    """For faults that begin at some length between two powers of two."""
    for axis, size in enumerate(case.first.shape):
        for k in range(2, size.bit_length()):
            yield from _shortened(case, violation, axis, size - (size >> k))


def _shortened(case: Case, violation: Violation, axis: int, size: int) -> Iterator[Case]:
    first = case.first
    length = first.shape[axis]
    # By importance: the worst element's place, then large values before small.
    weight = np.moveaxis(np.abs(first.astype(np.float64)), axis, 0).reshape(length, -1).max(1)
    ranking = np.argsort(-weight, kind="stable")
    if (worst := _worst_along(case, violation, axis)) >= 0:
        ranking = np.concatenate([[worst], ranking[ranking != worst]])
    choices = [np.sort(ranking[:size]), np.arange(size), np.arange(length - size, length)]
    if size == 1 and length <= FEW:
        choices += list(np.arange(length)[:, None])
    for chosen in choices:
        arrays = {
            name: array.take(chosen, axis) if array.shape[axis] == length else array
            for name, array in case.arrays.items()
        }
        yield replace(case, arrays=arrays)


def _worst_along(case: Case, violation: Violation, axis: int) -> int:
    """The worst element's index on this axis of the tensor, or −1 if it has none."""
    mismatch, shape = violation.mismatch, case.first.shape
    if mismatch is None:
        return -1
    found = mismatch.observed.shape
    if len(found) == len(shape):
        return mismatch.index[axis] if found[axis] == shape[axis] else -1
    return mismatch.index[0] if found == (shape[axis],) else -1  # a flat g


def _fewer_axes(case: Case, _: Violation) -> Iterator[Case]:
    """Merge two neighbouring axes, where that leaves the slices as they are."""
    shape, dim = case.first.shape, case.parameters["dim"]
    rank = len(shape)
    for left in range(rank - 1):
        merged = dim
        if dim is not None:
            if dim % rank in (left, left + 1) and shape[2 * left + 1 - dim % rank] != 1:
                continue
            merged = dim % rank - (dim % rank > left) - (rank - 1) * (dim < 0)
        arrays = {
            name: x.reshape(*x.shape[:left], prod(x.shape[left : left + 2]), *x.shape[left + 2 :])
            for name, x in case.arrays.items()
        }
        yield replace(case, arrays=arrays).with_parameters(dim=merged)


def _plainer_parameters(case: Case, _: Violation) -> Iterator[Case]:
    for name, value in case.parameters.items():
        plainer: Iterable[float | str]
        if isinstance(value, str):
            plainer = [USUAL[name]]
        elif name == "dim":
            plainer = range(case.first.ndim)
        elif name == "p":
            plainer = (2.0, 1.0)
        else:
            shorter = (significant(value, digits) for digits in range(1, 12))
            plainer = (1.0, 2.0, -1.0, 0.5, 0.1, *shorter)
        yield from (case.with_parameters(**{name: other}) for other in plainer)


def _plain_tensors(x: Array) -> Iterator[Array]:
    peak = np.abs(x).max()
    place = int(np.floor(log10(peak))) if peak else 0
    toward_one = dict.fromkeys(place - int(place / 2**k) for k in range(10))
    for pattern in (np.resize([3.0, 4.0], x.shape), np.ones(x.shape), np.sign(x)):
        for tens in toward_one:
            yield _rounded(pattern * 10.0**tens, 1)
    for tens in toward_one:
        yield _rounded(x / 10.0 ** (place - tens), 1)
        yield x / 10.0 ** (place - tens)
    yield _rounded(np.full(x.shape, peak), 1)
    yield np.abs(x)
    yield from (_rounded(x, digits) for digits in (2, 3))


def _plain_factors(x: Array) -> Iterator[Array]:
    for position in (0, x.size - 1, np.abs(x).argmax()):
        yield (np.arange(x.size) == position).reshape(x.shape).astype(float)
    yield from (np.ones(x.shape), np.sign(x), np.abs(x))
    yield from (_rounded(x, digits) for digits in (1, 2))


def _one_element_plainer(x: Array) -> Iterator[Array]:
    for position, value in enumerate(x.flat if x.size <= FEW else ()):
        if value not in range(10):
            for plainer in (1, 3, 4, 0, -1, -value, *(significant(value, d) for d in (1, 2, 3))):
                changed = x.copy()
                changed.flat[position] = plainer
                yield changed


def _rounded(x: Array, digits: int) -> Array:
    values, places = np.unique(x, return_inverse=True)
    if len(values) > 2**10:  # too many to be worth it one by one
        return x
    return np.array([significant(value, digits) for value in values])[places].reshape(x.shape)
