"""Layers as nested dicts of arrays, under flax's names: the models of NumPy and JAX."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from weightcheck.impls.interface import Weight

ATTENTION = (
    "query",
    "key",
    "value",
    "out",
)  # their kernels have a head axis, and are no convolutions


def on_layer(function: Any, layer: Any) -> Any:
    kinds = {"linear": "kernel", "conv": "kernel", "embedding": "embedding"}
    weight = kinds.get(layer["kind"], "scale")
    shapes = {weight: layer["shape"]} | ({"bias": (layer["outputs"],)} if layer["bias"] else {})

    def f(source: Any, shape: Any, dtype: Any) -> Any:
        xp = np if isinstance(source, np.random.Generator) else __import__("jax").numpy
        arrays = {name: xp.full(size, layer["blank"], dtype) for name, size in shapes.items()}
        if layer["nested"]:
            arrays = function(source, {"block": {"layer": arrays}})["block"]["layer"]
        else:
            arrays = function(source, arrays)
        return arrays[weight if layer["part"] == "weight" else "bias"].reshape(shape)

    return f


def weights(tree: Mapping[Any, Any], path: tuple[str, ...] = ()) -> Iterator[Weight]:
    if not path and "params" in tree:
        tree = tree["params"]
    for key, node in tree.items():
        node = node.unbox() if hasattr(node, "unbox") else node
        if isinstance(node, Mapping):
            yield from weights(node, (*path, str(key)))
        elif "float" in str(getattr(node, "dtype", "")):
            name, dtype = ".".join((*path, str(key))), node.dtype.name
            values = np.asarray(node) if hasattr(node, "__array__") else None  # or a mere shape
            yield Weight(name, name, tuple(node.shape), dtype, values, **_layer(tree, key, path))


def _layer(arrays: Mapping[Any, Any], key: Any, path: tuple[str, ...]) -> dict[str, Any]:
    def shape_of(name: str) -> tuple[int, ...]:
        array = arrays.get(name)
        return tuple(getattr(getattr(array, "value", array), "shape", ()))

    role, owner = "bias" if key == "bias" else "weight", path[-1] if path else ""
    if key in ("kernel", "bias") and len(shape_of("kernel")) >= 2:
        *kernel, inputs, outputs = shape_of("kernel")
        if kernel and (owner in ATTENTION or "DenseGeneral" in owner):
            return {}
        kind = "conv_transpose" if "ConvTranspose" in owner else "conv" if kernel else "linear"
        sizes = {"inputs": inputs, "outputs": outputs, "kernel": tuple(kernel)}
        return {"kind": kind, "role": role, **sizes}
    if key == "embedding" and len(shape_of(key)) == 2:
        inputs, outputs = shape_of(key)
        return {"kind": "embedding", "role": role, "inputs": inputs, "outputs": outputs}
    if key in ("scale", "bias") and "scale" in arrays:
        return {"kind": "norm", "role": role, "outputs": int(np.prod(shape_of(key)))}
    return {}
