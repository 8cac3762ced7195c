"""keras's SpectralNormalization, around its Dense and Conv, on the JAX backend."""

from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax

from weightcheck.impls.bindings.keras import keras_for, on_jax


class Called:
    """The layer is called directly. A kernel is (k…, in, out)."""

    def output_axis(self, rank: int) -> int:
        return -1

    def build(self, arrays: Any) -> Any:
        self.names = list(arrays)
        kernel = arrays[self.names[0]]
        *size, inputs, outputs = kernel.shape
        self.dtype, self.input_shape = kernel.dtype, (1, *size, inputs)
        with keras_for(self.dtype) as keras:
            make = getattr(keras.layers, ("Dense", "Conv1D", "Conv2D", "Conv3D")[len(size)])
            options = {"use_bias": "bias" in arrays, "kernel_initializer": "zeros"}
            layer = make(outputs, *[size] * bool(size), dtype=self.dtype.name, **options)
            layer.build(self.input_shape)
            layer.set_weights(list(arrays.values()))
        return layer

    def wrap(self, layer: Any, name: str, dim: int) -> Any:
        with keras_for(self.dtype) as keras:
            wrapped = keras.layers.SpectralNormalization(layer, dtype=self.dtype.name)
            wrapped.build(self.input_shape)
        return wrapped

    def forward(self, layer: Any, x: Any, training: bool = True) -> Any:
        with keras_for(self.dtype), jax.disable_jit():  # or each call would compile its branches
            return layer(x, training=training)

    def infer(self, layer: Any, x: Any) -> Any:
        return self.forward(layer, x, training=False)

    def variables(self, layer: Any) -> Any:
        name, *bias = self.names
        if not isinstance(layer, on_jax().layers.SpectralNormalization):
            return {key: layer.weights[k] for k, key in enumerate(self.names)}
        found = {key: layer.layer.weights[k] for k, key in enumerate([f"{name}_orig", *bias])}
        return found | {f"{name}_u": layer.vector_u}

    def parameters(self, layer: Any) -> Any:
        return {key: variable.value for key, variable in self.variables(layer).items()}

    def assign(self, layer: Any, key: str, array: Any) -> None:
        with keras_for(self.dtype):
            self.variables(layer)[key].assign(array)

    def stateless(self, layer: Any, trainable: Any, x: Any, training: bool) -> Any:
        others = [variable.value for variable in layer.non_trainable_variables]
        with keras_for(self.dtype), jax.disable_jit():
            return layer.stateless_call(trainable, others, x, training=training)

    def gradients(self, layer: Any, x: Any, cotangent: Any) -> Any:
        trainable = [variable.value for variable in layer.trainable_variables]
        y, pull_back = jax.vjp(lambda new: self.stateless(layer, new, x, True)[0], trainable)
        (found,) = pull_back(cotangent.reshape(y.shape))
        return {key: found[k] for k, key in enumerate([*self.variables(layer)][: len(self.names)])}

    def save(self, layer: Any) -> Any:
        with keras_for(self.dtype) as keras, TemporaryDirectory() as folder:
            keras.saving.save_weights(layer, file := Path(folder, "layer.weights.h5"))
            return file.read_bytes()

    def load(self, layer: Any, saved: Any) -> None:
        with keras_for(self.dtype) as keras, TemporaryDirectory() as folder:
            (file := Path(folder, "layer.weights.h5")).write_bytes(saved)
            keras.saving.load_weights(layer, file)

    def copy(self, layer: Any) -> Any:
        with keras_for(self.dtype):
            return deepcopy(layer)


class Stateless(Called):
    """As `fit` runs it on JAX: a pass gives back only the variables that are not trainable."""

    def forward(self, layer: Any, x: Any, training: bool = True) -> Any:
        trainable = [variable.value for variable in layer.trainable_variables]
        y, others = self.stateless(layer, trainable, x, training)
        with keras_for(self.dtype):
            for variable, value in zip(layer.non_trainable_variables, others, strict=True):
                variable.assign(value)
        return y
