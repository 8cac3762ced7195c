"""keras.initializers, on the JAX backend."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import jax

from weightcheck.impls.bindings.jax import he_scale


@cache
def on_jax() -> Any:
    os.environ["KERAS_BACKEND"] = "jax"
    return import_module("keras")


@contextmanager
def keras_for(dtype: Any) -> Iterator[Any]:
    """keras computes float64 in float32, unless it is told otherwise."""
    keras = on_jax()
    if dtype != "float64":
        yield keras
        return
    mode = keras.config.x64_mode()
    keras.config.set_x64_mode("explicit_x64")
    try:
        yield keras
    finally:
        keras.config.set_x64_mode(mode)


def initialized(name: str, shape: Any, dtype: Any, *arguments: Any, **seeding: int) -> Any:
    with keras_for(dtype) as keras:
        return getattr(keras.initializers, name)(*arguments, **seeding)(shape, dtype.name)


def seeded_call(name: str, key: Any, shape: Any, dtype: Any, *arguments: Any) -> Any:
    seed = int(jax.random.key_data(key).tolist()[-1])
    return initialized(name, shape, dtype, *arguments, seed=seed)


def zeros(key: Any, shape: Any, dtype: Any) -> Any:
    return initialized("Zeros", shape, dtype)


def ones(key: Any, shape: Any, dtype: Any) -> Any:
    return initialized("Ones", shape, dtype)


def constant(key: Any, shape: Any, dtype: Any, val: float) -> Any:
    return initialized("Constant", shape, dtype, val)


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


def variance_scaling(
    key: Any, shape: Any, dtype: Any, scale: float, mode: str, distribution: str
) -> Any:
    return seeded_call("VarianceScaling", key, shape, dtype, scale, mode, distribution)


def lecun_uniform(key: Any, shape: Any, dtype: Any) -> Any:
    return seeded_call("LecunUniform", key, shape, dtype)


def lecun_normal(key: Any, shape: Any, dtype: Any) -> Any:
    return seeded_call("LecunNormal", key, shape, dtype)
