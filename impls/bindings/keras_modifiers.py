"""keras.constraints, on the JAX backend."""

import os
from math import inf
from typing import Any


def constraints() -> Any:
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    return keras.constraints


def only_for_two(p: float) -> None:
    if p != 2:
        raise NotImplementedError("keras constraints have only the 2-norm")


def MaxNorm(x: Any, p: float, dim: int, maxnorm: float) -> Any:
    only_for_two(p)
    return constraints().MaxNorm(maxnorm, dim)(x)


def MinMaxNorm(x: Any, p: float, dim: int, maxnorm: float) -> Any:
    only_for_two(p)
    return constraints().MinMaxNorm(0, maxnorm, axis=dim)(x)


def UnitNorm(v: Any, g: Any, dim: int | None) -> Any:
    return g * constraints().UnitNorm(dim)(v)


def NonNeg(x: Any, low: float, high: float) -> Any:
    if (low, high) != (0, inf):
        raise NotImplementedError("NonNeg clips to [0, inf] only")
    return constraints().NonNeg()(x)
