"""The steps by which the values of a failing case get plainer, whatever its shapes."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

import numpy as np

from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.oracles.unit import stem
from weightcheck.properties.case import Case
from weightcheck.properties.numbers import decimal_places
from weightcheck.properties.outcomes import Violation
from weightcheck.properties.shrinking import clutter

FEW = 16  # elements, up to which each one is tried on its own


def mess(case: Case) -> Iterator[float]:
    """The clutter of each array. For a scale or a variance, 1 is plainer than 0."""
    for name, x in case.arrays.items():
        swapped = np.where((x == 0) | (x == 1), x == 0, x) if stem(name) in ("scale", "var") else x
        measure = _clutter if x.size <= FEW**2 else _clutter.__wrapped__
        yield measure(swapped.tobytes(), x.dtype.name)


@lru_cache(maxsize=1024)  # most arrays of a candidate are those of the case before
def _clutter(data: bytes, dtype: str) -> float:
    return clutter(np.frombuffer(data, dtype), FORMATS[dtype])


def plainer_values(case: Case, _: Violation) -> Iterator[Case]:
    # The others first: once they are plain, x has the most freedom.
    for name, array in reversed(list(case.arrays.items())):
        format, x = FORMATS[array.dtype.name], array.astype(float)
        for values in chain(_plainer(x), _one_plainer(x)):
            yield case.with_arrays(**{name: format.round(values + 0).copy()})


def _plainer(x: Array) -> Iterator[Array]:
    places = np.arange(x.size).reshape(x.shape)
    yield from (np.zeros(x.shape), 1.0 * (places == 0), 1.0 * (places == x.size - 1))
    yield from (np.ones(x.shape), np.sign(x))
    tens = int(decimal_places(np.abs(x).max()))
    for power in dict.fromkeys((0, int(tens / 2), tens)):
        yield (places % 9 + 1) * 10.0**power
        yield from (_rounded(x / 10.0 ** (tens - power), digits) for digits in range(1, 6))
    yield np.abs(x)


def _one_plainer(x: Array) -> Iterator[Array]:
    for position, value in enumerate(x.flat if x.size <= FEW else ()):
        if value not in range(10):
            for plainer in (0, 1, 2, -value, *(_rounded(value, digits) for digits in range(1, 5))):
                changed = x.copy()
                changed.flat[position] = plainer
                yield changed


def _rounded(x: Array, digits: int) -> Array:
    """To so many significant digits."""
    unit = 10.0 ** (decimal_places(np.asarray(x)) + 1 - digits)
    return np.asarray(np.rint(x / unit) * unit)
