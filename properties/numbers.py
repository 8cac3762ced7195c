"""Numbers as people write them."""

import numpy as np

from weightcheck.oracles.formats import FLOAT64, Array, Format


def significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits - 1}e}")


def digits_of(value: float, format: Format = FLOAT64) -> int:
    """The fewest decimal digits that give this value back in the format."""
    with np.errstate(over="ignore"):
        exact = (d for d in range(1, 17) if float(format.round(significant(value, d))) == value)
        return next(exact, 17)


def shortest(value: float, format: Format = FLOAT64) -> float:
    return significant(value, digits_of(value, format))


def decimal_places(values: Array) -> Array:
    """The power of ten of each value's leading digit, and 0 for zero."""
    size = np.abs(values.astype(np.float64))
    return np.asarray(np.floor(np.log10(np.where(size > 0, size, 1)) + 0.01))
