"""Plainer values for an array, boldest first."""

from collections.abc import Iterator

import numpy as np

from weightcheck.oracles.formats import Array
from weightcheck.properties.numbers import decimal_places

FEW = 12  # elements, up to which each one is tried on its own


def tensors(x: Array) -> Iterator[Array]:
    """Simple patterns, as near to 1 in magnitude as the fault allows."""
    peak, places = np.abs(x).max(), np.arange(x.size).reshape(x.shape)
    tens = int(decimal_places(peak))
    toward_one = dict.fromkeys(tens - int(tens / 2**k) for k in range(10))
    for pattern in (np.resize([3.0, 4.0], x.shape), np.ones(x.shape), np.sign(x), places % 9 + 1):
        yield from (_rounded(pattern * 10.0**power, 1) for power in toward_one)
    yield from _one_hot(x)
    for power in toward_one:
        scaled = x / 10.0 ** (tens - power)
        yield from (*(_rounded(scaled, digits) for digits in range(1, 6)), scaled)
    yield from (_rounded(np.full(x.shape, peak), 1), np.abs(x))


def factors(x: Array) -> Iterator[Array]:
    yield from (np.zeros(x.shape), *_one_hot(x), np.ones(x.shape), np.sign(x))
    tens = int(decimal_places(np.abs(x).max()))
    for power in dict.fromkeys((0, int(tens / 2), tens)):
        yield from (_rounded(x / 10.0 ** (tens - power), digits) for digits in (1, 2, 3))
    yield np.abs(x)


def one_element(x: Array) -> Iterator[Array]:
    for position, value in enumerate(x.flat if x.size <= FEW else ()):
        if value not in range(10):
            for other in (0, 1, 3, 4, -1, -value, *(_rounded(value, d) for d in range(1, 5))):
                changed = x.copy()
                changed.flat[position] = other
                yield changed


def _one_hot(x: Array) -> Iterator[Array]:
    for position in dict.fromkeys((0, x.size - 1, int(np.abs(x).argmax()))):
        yield (np.arange(x.size) == position).reshape(x.shape).astype(float)


def _rounded(x: Array, digits: int) -> Array:
    """To so many significant digits, and to the float that such a decimal is read as."""
    x = np.asarray(x)
    places = digits - 1 - decimal_places(x)
    up, down = 10.0 ** np.clip(places, 0, 300), 10.0 ** np.maximum(-places, 0)
    return np.asarray(np.rint(x * up / down) * down / up)
