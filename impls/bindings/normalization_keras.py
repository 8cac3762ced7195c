"""keras's norms, as functions and as layers, on the JAX backend."""

from typing import Any

import jax
import jax.numpy as jnp

from weightcheck.impls.bindings.keras import keras_for


def in_ops(name: str, x: Any, *arguments: Any) -> Any:
    with keras_for(x.dtype) as keras:
        return getattr(keras.ops, name)(x, *arguments)


def rms_normalization(x: Any, weight: Any, eps: float) -> Any:
    return in_ops("rms_normalization", x, weight, -1, eps)


def layer_normalization(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return in_ops("layer_normalization", x, weight, bias, -1, eps)


def normalize(x: Any, dim: int, eps: float) -> Any:
    return in_ops("normalize", x, dim, 2, eps)


def in_layer(name: str, x: Any, vectors: list[Any], *arguments: Any) -> Any:
    weights = [vector for vector in vectors if vector is not None]
    is_mixed = any(weight.dtype != x.dtype for weight in weights)
    with keras_for(x.dtype) as keras:
        with jax.ensure_compile_time_eval():  # its variables must not be tracers
            layer = getattr(keras.layers, name)(
                *arguments, dtype="mixed_" * is_mixed + x.dtype.name
            )
            layer.build(x.shape)
        return layer.stateless_call(weights, [], x)[0]


def RMSNormalization(x: Any, weight: Any, eps: float) -> Any:
    if weight is None:
        raise NotImplementedError("the layer always has a weight")
    return in_layer("RMSNormalization", x, [weight], -1, eps)


def LayerNormalization(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    uses = bias is not None, weight is not None
    return in_layer("LayerNormalization", x, [weight, bias], -1, eps, *uses)


def GroupNormalization(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    uses = bias is not None, weight is not None
    return in_layer("GroupNormalization", x, [weight, bias], groups, 1, eps, *uses)


def UnitNormalization(x: Any, dim: int, eps: float) -> Any:
    if eps != 1e-12:
        raise NotImplementedError("its eps is 1e-12")
    return in_layer("UnitNormalization", x, [], dim)


def spectral_norm(w: Any, u: Any, v: Any, steps: int, eps: float) -> Any:
    """What SpectralNormalization stores in training. Its eps is keras's global one."""
    if steps == 0:
        raise NotImplementedError("it keeps no v, so it needs a step")
    kernel = jnp.moveaxis(w, 0, -1)
    with keras_for(w.dtype) as keras:
        with jax.ensure_compile_time_eval():
            dense = keras.layers.Dense(len(w), kernel_initializer="zeros", dtype=w.dtype.name)
            layer = keras.layers.SpectralNormalization(dense, steps, dtype=w.dtype.name)
            layer.build((1, w.size // len(w)))
        state = [(layer.kernel, kernel.reshape(-1, len(w))), (layer.vector_u, u[None])]
        usual = keras.config.epsilon()
        keras.config.set_epsilon(eps)
        try:
            with keras.StatelessScope(state):
                new_u, y = layer.normalized_weights()
        finally:
            keras.config.set_epsilon(usual)
    return jnp.moveaxis(y.reshape(kernel.shape), -1, 0), (new_u[0], None)
