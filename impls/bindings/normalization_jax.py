"""jax.nn.standardize, which is layer norm without weight and bias."""

from functools import partial
from typing import Any

import jax


def standardize(x: Any, weight: Any, bias: Any, eps: float, **options: Any) -> Any:
    if weight is not None or bias is not None:
        raise NotImplementedError("it has no weight and no bias")
    return jax.nn.standardize(x, epsilon=eps, **options)


standardize_two_pass = partial(standardize, algorithm="stable")
