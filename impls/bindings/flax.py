"""flax.linen.initializers."""

from typing import Any

from flax.linen import initializers


def variance_scaling(
    key: Any, shape: Any, dtype: Any, scale: float, mode: Any, distribution: Any
) -> Any:
    return initializers.variance_scaling(scale, mode, distribution)(key, shape, dtype)


def lecun_uniform(key: Any, shape: Any, dtype: Any) -> Any:
    return initializers.lecun_uniform()(key, shape, dtype)


def lecun_normal(key: Any, shape: Any, dtype: Any) -> Any:
    return initializers.lecun_normal()(key, shape, dtype)
