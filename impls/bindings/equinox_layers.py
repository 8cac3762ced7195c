"""equinox's WeightNorm, around its Linear and Conv."""

from io import BytesIO
from typing import Any

import equinox as eqx
import jax


def field_name(name: str) -> str:
    """equinox's layers have these two fields."""
    return "bias" if name == "bias" else "weight"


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
            layer = self.assign(layer, name, array)
        return layer

    def wrap(self, layer: Any, name: str, dim: int | None) -> Any:
        if isinstance(layer, eqx.nn.WeightNorm) and layer.weight_name != field_name(name):
            raise NotImplementedError("equinox wraps one parameter of a layer")
        if name == "bias" and dim is not None:  # see `parameters`
            ones = getattr(layer, "num_spatial_dims", 0)
            dim += -ones if dim < 0 else ones if dim > 0 else 0
        return eqx.nn.WeightNorm(layer, field_name(name), dim)

    def weight(self, layer: Any, name: str) -> Any:
        raise NotImplementedError("equinox does not show the normalized weight")

    def forward(self, layer: Any, x: Any) -> Any:
        return jax.vmap(layer)(x)

    def leaves(self, layer: Any) -> Any:
        if not isinstance(layer, eqx.nn.WeightNorm):
            return {name: getattr(layer, field_name(name)) for name in self.names}
        found = self.leaves(layer.layer)
        name = next(name for name in self.names if field_name(name) == layer.weight_name)
        return {f"{name}_g": layer.g, f"{name}_v": found.pop(name), **found}

    def parameters(self, layer: Any) -> Any:
        """Conv gives its bias a further axis of size 1 for each of the kernel's."""
        return {key: x.ravel() if "bias" in key else x for key, x in self.leaves(layer).items()}

    def assign(self, layer: Any, key: str, array: Any) -> Any:
        array = array.reshape(self.leaves(layer)[key].shape)
        return eqx.tree_at(lambda tree: self.leaves(tree)[key], layer, array)

    def gradients(self, layer: Any, x: Any, cotangent: Any) -> Any:
        y, pull_back = eqx.filter_vjp(lambda model: self.forward(model, x), layer)
        return self.parameters(*pull_back(cotangent.reshape(y.shape)))

    def save(self, layer: Any) -> Any:
        eqx.tree_serialise_leaves(file := BytesIO(), layer)
        return file.getvalue()

    def load(self, layer: Any, saved: Any) -> Any:
        return eqx.tree_deserialise_leaves(BytesIO(saved), layer)

    def cast(self, layer: Any, dtype: str) -> Any:
        return jax.tree.map(lambda x: x.astype(dtype) if eqx.is_inexact_array(x) else x, layer)
