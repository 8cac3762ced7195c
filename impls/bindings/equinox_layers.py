"""equinox's WeightNorm, around its Linear and Conv."""

from io import BytesIO
from operator import attrgetter
from typing import Any

import equinox as eqx
import jax


def field_name(name: str) -> str:
    """equinox's layers have these two fields."""
    return "bias" if name == "bias" else "weight"


def found_in(layer: Any, places: Any) -> Any:
    """Conv gives its bias a further axis of size 1 for each of the kernel's."""
    arrays = {key: place(layer) for key, place in places.items()}
    return {key: x.ravel() if "bias" in key else x for key, x in arrays.items()}


def replaced(layer: Any, place: Any, array: Any) -> Any:
    return eqx.tree_at(lambda tree: place(tree), layer, array.reshape(place(layer).shape))


class Equinox:
    def build(self, arrays: Any) -> Any:
        self.names = list(arrays)
        kernel = arrays[self.names[0]]
        outputs, inputs, *size = kernel.shape
        options: Any = {"use_bias": "bias" in arrays, "dtype": kernel.dtype}
        if size:
            make, sizes = eqx.nn.Conv, (len(size), inputs, outputs, size)
            layer = eqx.filter_eval_shape(make, *sizes, key=jax.random.key(0), **options)
        else:
            layer = eqx.filter_eval_shape(
                eqx.nn.Linear, inputs, outputs, key=jax.random.key(0), **options
            )
        for name, array in arrays.items():
            layer = replaced(layer, attrgetter(field_name(name)), array)
        return layer

    def wrap(self, layer: Any, name: str, dim: int | None) -> Any:
        if isinstance(layer, eqx.nn.WeightNorm) and layer.weight_name != field_name(name):
            raise NotImplementedError("equinox wraps one parameter of a layer")
        if name == "bias" and dim is not None:  # see `found_in`
            ones = getattr(layer, "num_spatial_dims", 0)
            dim += -ones if dim < 0 else ones if dim > 0 else 0
        self.normed = name
        return eqx.nn.WeightNorm(layer, field_name(name), dim)

    def weight(self, layer: Any, name: str) -> Any:
        raise NotImplementedError("equinox does not show the normalized weight")

    def forward(self, layer: Any, x: Any) -> Any:
        return jax.vmap(layer)(x)

    def places(self, layer: Any) -> Any:
        """By key, the function that finds an array in such a layer."""
        if not isinstance(layer, eqx.nn.WeightNorm):
            return {name: attrgetter(field_name(name)) for name in self.names}
        found = {name: attrgetter(f"layer.{field_name(name)}") for name in self.names}
        v = found.pop(self.normed)
        return {f"{self.normed}_g": attrgetter("g"), f"{self.normed}_v": v, **found}

    def parameters(self, layer: Any) -> Any:
        return found_in(layer, self.places(layer))

    def assign(self, layer: Any, key: str, array: Any) -> Any:
        return replaced(layer, self.places(layer)[key], array)

    def gradients(self, layer: Any, x: Any, cotangent: Any) -> Any:
        y, pull_back = eqx.filter_vjp(lambda model: self.forward(model, x), layer)
        return found_in(pull_back(cotangent.reshape(y.shape))[0], self.places(layer))

    def save(self, layer: Any) -> Any:
        eqx.tree_serialise_leaves(file := BytesIO(), layer)
        return file.getvalue()

    def load(self, layer: Any, saved: Any) -> Any:
        return eqx.tree_deserialise_leaves(BytesIO(saved), layer)

    def cast(self, layer: Any, dtype: str) -> Any:
        return jax.tree.map(lambda x: x.astype(dtype) if eqx.is_inexact_array(x) else x, layer)
