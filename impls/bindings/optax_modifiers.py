"""optax's clipping and weight decay."""

from typing import Any

import optax


def clip_by_global_norm(arrays: Any, maxnorm: float) -> Any:
    rule = optax.clip_by_global_norm(maxnorm)
    return rule.update(arrays, rule.init(arrays))[0]


def projection_box(x: Any, low: float, high: float) -> Any:
    return optax.projections.projection_box(x, low, high)


def add_decayed_weights(param: Any, grad: Any, factor: float) -> Any:
    rule = optax.add_decayed_weights(factor)
    return rule.update(grad, rule.init(param), param)[0]
