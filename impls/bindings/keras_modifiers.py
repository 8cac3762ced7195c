"""keras.constraints, on the JAX backend."""

from math import inf
from typing import Any

from weightcheck.impls.bindings.keras import keras_for


def constrained(x: Any, name: str, *arguments: Any, **keywords: Any) -> Any:
    with keras_for(x.dtype) as keras:
        return getattr(keras.constraints, name)(*arguments, **keywords)(x)


def only_for_two(p: float) -> None:
    if p != 2:
        raise NotImplementedError("keras constraints have only the 2-norm")


def MaxNorm(x: Any, p: float, dim: int, maxnorm: float) -> Any:
    only_for_two(p)
    return constrained(x, "MaxNorm", maxnorm, dim)


def MinMaxNorm(x: Any, p: float, dim: int, maxnorm: float) -> Any:
    only_for_two(p)
    return constrained(x, "MinMaxNorm", 0, maxnorm, axis=dim)


def UnitNorm(v: Any, g: Any, dim: int | None) -> Any:
    return g * constrained(v, "UnitNorm", dim)


def NonNeg(x: Any, low: float, high: float) -> Any:
    if (low, high) != (0, inf):
        raise NotImplementedError("NonNeg clips to [0, inf] only")
    return constrained(x, "NonNeg")
