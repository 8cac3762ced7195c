"""jax.nn.initializers."""

from typing import Any

from jax.nn import initializers


def zeros(key: Any, shape: Any, dtype: Any) -> Any:
    return initializers.zeros(key, shape, dtype)


def ones(key: Any, shape: Any, dtype: Any) -> Any:
    return initializers.ones(key, shape, dtype)


def constant(key: Any, shape: Any, dtype: Any, val: float) -> Any:
    return initializers.constant(val)(key, shape, dtype)


def uniform(key: Any, shape: Any, dtype: Any, a: float, b: float) -> Any:
    if a:
        raise NotImplementedError("its uniform law starts at 0")
    return initializers.uniform(b)(key, shape, dtype)


def normal(key: Any, shape: Any, dtype: Any, mean: float, std: float) -> Any:
    if mean:
        raise NotImplementedError("it takes no mean")
    return initializers.normal(std)(key, shape, dtype)


def trunc_normal(
    key: Any, shape: Any, dtype: Any, mean: float, std: float, a: float, b: float
) -> Any:
    if mean:
        raise NotImplementedError("it takes no mean")
    return initializers.truncated_normal(std, lower=a, upper=b)(key, shape, dtype)


def xavier_uniform(key: Any, shape: Any, dtype: Any, gain: float) -> Any:
    return initializers.variance_scaling(gain**2, "fan_avg", "uniform")(key, shape, dtype)


def xavier_normal(key: Any, shape: Any, dtype: Any, gain: float) -> Any:
    return initializers.variance_scaling(gain**2, "fan_avg", "truncated_normal")(key, shape, dtype)


def kaiming_uniform(
    key: Any, shape: Any, dtype: Any, a: float, mode: Any, nonlinearity: str
) -> Any:
    return initializers.variance_scaling(he_scale(nonlinearity, a), mode, "uniform")(
        key, shape, dtype
    )


def kaiming_normal(key: Any, shape: Any, dtype: Any, a: float, mode: Any, nonlinearity: str) -> Any:
    scale = he_scale(nonlinearity, a)
    return initializers.variance_scaling(scale, mode, "truncated_normal")(key, shape, dtype)


def he_scale(nonlinearity: str, a: float) -> float:
    """The scale of the library's He and LeCun presets. It has no table of gains."""
    if nonlinearity == "relu" or (nonlinearity == "leaky_relu" and a == 0):
        return 2.0
    if nonlinearity == "linear":
        return 1.0
    raise NotImplementedError("it has presets only for relu and linear")


def orthogonal(key: Any, shape: Any, dtype: Any, gain: float) -> Any:
    return initializers.orthogonal(gain)(key, shape, dtype)


def variance_scaling(
    key: Any, shape: Any, dtype: Any, scale: float, mode: Any, distribution: Any
) -> Any:
    return initializers.variance_scaling(scale, mode, distribution)(key, shape, dtype)


def lecun_uniform(key: Any, shape: Any, dtype: Any) -> Any:
    return initializers.lecun_uniform()(key, shape, dtype)


def lecun_normal(key: Any, shape: Any, dtype: Any) -> Any:
    return initializers.lecun_normal()(key, shape, dtype)
