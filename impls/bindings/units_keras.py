"""keras's BatchNormalization, on the JAX backend."""

from typing import Any

import jax

from weightcheck.impls.bindings.keras import keras_for

POLICIES = {"float16": "mixed_float16", "bfloat16": "mixed_bfloat16"}


def batch_norm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    var: Any,
    *,
    momentum: float,
    eps: float,
    layout: str,
    training: bool,
) -> Any:
    axis, policy = {"NHWC": -1, "NCHW": 1}[layout], POLICIES.get(x.dtype.name, x.dtype.name)
    uses = {"scale": scale is not None, "center": bias is not None}
    weights = [vector for vector in (scale, bias) if vector is not None]
    with keras_for(x.dtype) as keras:
        with jax.ensure_compile_time_eval():  # its variables must not be tracers
            layer = keras.layers.BatchNormalization(axis, momentum, eps, dtype=policy, **uses)
            layer.build(x.shape)
        y, statistics = layer.stateless_call(weights, [mean, var], x, training=training)
    return y, tuple(statistics)
