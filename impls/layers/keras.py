"""keras's models."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from weightcheck.impls.interface import Weight

ROLES = {
    "kernel": "weight",
    "embeddings": "weight",
    "gamma": "weight",
    "bias": "bias",
    "beta": "bias",
}
RUNNING_STATISTICS = ("moving_mean", "moving_variance")


def is_model(model: Any) -> bool:
    return isinstance(model, keras.Layer)


def reseed(number: int) -> None:
    keras.backend.clear_session(free_memory=False)  # so that layers get the same names again
    keras.utils.set_random_seed(number)


def weights(model: Any) -> Iterator[Weight]:
    if not model.built:
        raise ValueError("the keras model is not built: give it an Input, or call its build()")
    for layer in model._flatten_layers():
        for variable in (*layer._trainable_variables, *layer._non_trainable_variables):
            if "float" in variable.dtype and variable.name not in RUNNING_STATISTICS:
                name = variable.path.removeprefix(f"{model.name}/").replace("/", ".")
                values = keras.ops.convert_to_numpy(variable)
                shape, described = tuple(variable.shape), _layer(layer, variable.name)
                yield Weight(name, id(variable), shape, variable.dtype, values, **described)


def _layer(layer: Any, name: str) -> dict[str, Any]:
    role, title = ROLES.get(name), type(layer).__name__
    if role is None:
        return {}
    if isinstance(layer, keras.layers.Dense | keras.layers.Embedding):
        kind = "linear" if isinstance(layer, keras.layers.Dense) else "embedding"
        inputs, outputs = (layer.kernel if kind == "linear" else layer.embeddings).shape
        return {"kind": kind, "role": role, "inputs": inputs, "outputs": outputs}
    if title.startswith("Conv") and hasattr(layer, "filters") and "LSTM" not in title:
        *kernel, inputs, outputs = layer.kernel.shape
        groups, transposed = getattr(layer, "groups", 1), title.endswith("Transpose")
        return {
            "kind": "conv_transpose" if transposed else "conv",
            "role": role,
            "inputs": outputs if transposed else inputs * groups,
            "outputs": layer.filters,
            "kernel": tuple(kernel),
            "groups": groups,
        }
    if title.endswith("Normalization"):
        return {"kind": "norm", "role": role, "outputs": int(np.prod(getattr(layer, name).shape))}
    return {}
