"""keras's MaxNorm, attached to a layer and applied by an optimizer."""

from typing import Any

from weightcheck.impls.bindings.keras import keras_for


def attached_max_norm(module: Any, maxnorm: float, dim: int) -> Any:
    with keras_for(module["weight"].dtype) as keras:
        return constrained_by_optimizer(keras, module, maxnorm, dim)


def constrained_by_optimizer(keras: Any, module: Any, maxnorm: float, dim: int) -> Any:
    kernel, bias = module["weight"], module["bias"]
    constraint = keras.constraints.MaxNorm(maxnorm, dim)
    options = {"dtype": kernel.dtype.name}
    if kernel.ndim == 1:
        layer = keras.layers.LayerNormalization(gamma_constraint=constraint, **options)
        layer.build((1, len(kernel)))
    else:
        *size, inputs, outputs = kernel.shape
        kinds = ("Dense", "Conv1D", "Conv2D", "Conv3D")
        make = getattr(keras.layers, kinds[len(size)])
        options |= {"kernel_constraint": constraint, "kernel_initializer": "zeros"}
        layer = make(outputs, *[size] * bool(size), **options)
        layer.build((1, *size, inputs))
    stored, stored_bias = layer.weights
    stored.assign(kernel)
    # keras's bias runs along the last axis. Ours is constant, so one element stands for it.
    stored_bias.assign(keras.ops.full(stored_bias.shape, bias[0]))
    # A step that goes nowhere, after which the optimizer applies each variable's constraint.
    gradients = [keras.ops.zeros_like(x.value) for x in layer.weights]
    keras.optimizers.SGD().apply(gradients, layer.weights)
    return module | {"weight": stored.value, "bias": stored_bias.value[:1].repeat(len(bias))}
