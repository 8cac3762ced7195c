"""The floating-point formats that results are stored in."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Format:
    name: str
    precision: int  # significant bits, the hidden one included
    max_exponent: int

    def __reduce__(self) -> str:
        return self.name.upper()  # the constant below, since formats are compared with `is`

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import ml_dtypes  # noqa: F401  (teaches NumPy the name, but is slow to import)
        return np.dtype(self.name)

    @property
    def min_exponent(self) -> int:
        return 1 - self.max_exponent

    @property
    def roundoff(self) -> float:
        """u, the largest relative error of one rounding."""
        return 2.0**-self.precision

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    @property
    def largest(self) -> float:
        return (2 - 2 * self.roundoff) * 2.0**self.max_exponent

    @property
    def accumulator(self) -> "Format":
        """The narrowest format in which correct code may sum."""
        return self if self.precision > FLOAT32.precision else FLOAT32

    def ulp(self, values: Array) -> Array:
        """The spacing of this format around each value."""
        _, exponent = np.frexp(np.maximum(np.abs(values), self.smallest_normal))
        return np.asarray(np.ldexp(1.0, exponent - self.precision))

    def round(self, values: ArrayLike) -> Array:
        """Round once, to nearest even. A plain cast to bfloat16 may round twice."""
        wide = np.asarray(values, np.float64)
        if self.precision == FLOAT16.precision or self is self.accumulator:
            return wide.astype(self.dtype)
        spacing = self.ulp(wide)
        return np.asarray(np.rint(wide / spacing) * spacing).astype(self.dtype)


FLOAT16 = Format("float16", 11, 15)
BFLOAT16 = Format("bfloat16", 8, 127)
FLOAT32 = Format("float32", 24, 127)
FLOAT64 = Format("float64", 53, 1023)

FORMATS = {f.name: f for f in (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)}


def format_of(array: Any) -> Format:
    return _by_dtype(array.dtype)


@cache  # NumPy works a dtype's name out anew each time
def _by_dtype(dtype: np.dtype[Any]) -> Format:
    return FORMATS[dtype.name]
