"""Steps that only move numbers within a slice: views, copies, padding and joining."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from mpmath import mpf

from weightcheck.oracles.bounded import Arithmetic, Bounded
from weightcheck.oracles.exact import to_mpmath
from weightcheck.oracles.formats import Array
from weightcheck.oracles.primitives.elementary import CONTEXT, FROZEN, Node, Primitive, same


def _table(arithmetic: Arithmetic, numbers: Array) -> Bounded:
    """Code may work a number out anew, and round it to use it. Every format holds 0, ±1 and ±∞."""
    value = numbers[None].astype(arithmetic.carrier)
    error = arithmetic.scaled(value, np.zeros_like(value), 1).error
    error += np.abs(value) * arithmetic.addition
    return Bounded(value, np.where(np.isin(np.abs(value), (0, 1, np.inf)), 0, error), arithmetic)


TABLE = Primitive("constants", lambda _, numbers: to_mpmath(numbers), _table)


def table(numbers: Array) -> Node:
    return TABLE(CONTEXT, numbers=numbers.astype(float).ravel())


def _flat(x: Array) -> Array:
    return x.reshape(len(x) if x.ndim else 1, -1)


def taken(x: Array, index: Array) -> Array:
    return _flat(x).take(index, axis=1)


def _of_the_slice(smoothness: Sequence[Any], *_: Bounded, index: Array | None = None) -> Array:
    least = np.min(np.broadcast_arrays(*(_flat(np.asarray(x)).min(1) for x in smoothness)), axis=0)
    return np.asarray(least.reshape(-1, *[1] * (1 if index is None else index.ndim)))


def _scatter(c: Bounded, x: Bounded, index: Array) -> Bounded:
    """Each element of x gets the sum of its copies' cotangents, in any order."""
    order = np.argsort(index.ravel(), kind="stable")
    places, starts = np.unique(index.ravel()[order], return_index=True)

    def summed(terms: Array) -> Array:
        sums = np.zeros((len(terms), x.value[0].size), terms.dtype)
        sums[:, places] = np.add.reduceat(taken(terms, order), starts, axis=1)
        return sums.reshape(len(terms), *x.value.shape[1:])

    total, arithmetic = c.moved(summed), c.arithmetic
    if len(places) == index.size:
        return total
    reach = c.size + c.error
    additions = arithmetic.additions(summed(np.sign(reach)))
    lost = additions * (arithmetic.addition * summed(reach) + arithmetic.flushed_below)
    return arithmetic.rounded(total.value, total.error + lost, arithmetic.step)


def _exact_scatter(c: Array, x: Array, index: Array) -> Array:
    sums = np.full(x.size, mpf(0), object)
    np.add.at(sums, index.ravel(), c.ravel())
    return sums.reshape(x.shape)


GATHER: Primitive = Primitive(
    "view",
    exact=lambda x, index: x.ravel()[index],
    bound=lambda x, index: x.moved(partial(taken, index=index)),
    pullbacks=[lambda c, _, x, index: _SCATTER(c, x, index=index)],
    kinks=_of_the_slice,
    moves=True,
)
_SCATTER: Primitive = Primitive(
    "sum of copies",
    exact=_exact_scatter,
    bound=_scatter,
    pullbacks=[lambda t, _, c, x, index: gather(t, index)],
    moves=True,
)


def gather(x: Node, index: Array) -> Node:
    """The elements at these places of the slice. With a matrix of places, each row is a slice."""
    return GATHER(x, index=index)


def joined(a: Array, b: Array) -> Array:
    height = max(len(_flat(a)), len(_flat(b)))
    return np.hstack([np.broadcast_to(x, (height, x.shape[1])) for x in (_flat(a), _flat(b))])


# Two slices of these lengths, one after the other.
JOIN = Primitive(
    "joining",
    exact=lambda a, b, lengths: np.concatenate([a, b]),
    bound=lambda a, b, lengths: Bounded(
        joined(a.value, b.value), joined(a.error, b.error), a.arithmetic
    ),
    pullbacks=(
        lambda c, *_, lengths: gather(c, np.arange(lengths[0])),
        lambda c, *_, lengths: gather(c, np.arange(lengths[0], sum(lengths))),
    ),
    kinks=lambda smoothness, *_, lengths: _of_the_slice(smoothness),
)


def _overwritten(old: Bounded, _: Bounded, new: Bounded) -> Bounded:
    return new.broadcast(np.broadcast_shapes(old.value.shape, new.value.shape))


_OVERWRITTEN = Primitive(
    "unseen write", lambda old, held, new: new + (old - held), _overwritten, [same]
)


def overwritten(old: Node, new: Node) -> Node:
    """By a write that autograd does not see, so that the gradient goes to the old value."""
    return _OVERWRITTEN(old, FROZEN(old), FROZEN(new))
