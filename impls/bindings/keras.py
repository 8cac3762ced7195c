"""keras.initializers, on the JAX backend."""

import os
from functools import cache
from typing import Any

import jax

from weightcheck.impls.bindings.jax import he_scale


@cache
def library() -> Any:
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    return keras.initializers


def seeded_call(name: str, key: Any, shape: Any, dtype: Any, *arguments: Any) -> Any:
    seed = int(jax.random.key_data(key).tolist()[-1])
    return getattr(library(), name)(*arguments, seed=seed)(shape, dtype.name)


def zeros(key: Any, shape: Any, dtype: Any) -> Any:
    return library().Zeros()(shape, dtype.name)


def ones(key: Any, shape: Any, dtype: Any) -> Any:
    return library().Ones()(shape, dtype.name)


def constant(key: Any, shape: Any, dtype: Any, val: float) -> Any:
    return library().Constant(val)(shape, dtype.name)


def uniform(key: Any, shape: Any, dtype: Any, a: float, b: float) -> Any:
    return seeded_call("RandomUniform", key, shape, dtype, a, b)


def normal(key: Any, shape: Any, dtype: Any, mean: float, std: float) -> Any:
    return seeded_call("RandomNormal", key, shape, dtype, mean, std)


def trunc_normal(
    key: Any, shape: Any, dtype: Any, mean: float, std: float, a: float, b: float
) -> Any:
    if (a, b) != (-2, 2):
        raise NotImplementedError("it truncates only at 2σ")
    return seeded_call("TruncatedNormal", key, shape, dtype, mean, std)


def xavier_uniform(key: Any, shape: Any, dtype: Any, gain: float) -> Any:
    return seeded_call("VarianceScaling", key, shape, dtype, gain**2, "fan_avg", "uniform")


def xavier_normal(key: Any, shape: Any, dtype: Any, gain: float) -> Any:
    return seeded_call("VarianceScaling", key, shape, dtype, gain**2, "fan_avg", "truncated_normal")


def kaiming_uniform(
    key: Any, shape: Any, dtype: Any, a: float, mode: str, nonlinearity: str
) -> Any:
    return seeded_call(
        "VarianceScaling", key, shape, dtype, he_scale(nonlinearity, a), mode, "uniform"
    )


def kaiming_normal(key: Any, shape: Any, dtype: Any, a: float, mode: str, nonlinearity: str) -> Any:
    scale = he_scale(nonlinearity, a)
    return seeded_call("VarianceScaling", key, shape, dtype, scale, mode, "truncated_normal")


def orthogonal(key: Any, shape: Any, dtype: Any, gain: float) -> Any:
    return seeded_call("Orthogonal", key, shape, dtype, gain)
