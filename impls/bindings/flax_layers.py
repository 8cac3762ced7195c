"""flax's two WeightNorm modules, around its Dense, Linear and Conv."""

from copy import deepcopy
from typing import Any

import jax
from flax import linen, nnx, serialization

GAIN = "layer_instance/{}/scale"  # where linen keeps g


def own_name(name: str) -> str:
    """flax calls every weight its kernel."""
    return "bias" if name == "bias" else "kernel"


class FlaxLayers:
    """A kernel is (k…, in, out)."""

    normed: str  # the name of the parameter that is wrapped

    def output_axis(self, rank: int) -> int:
        return -1

    def weight(self, layer: Any, name: str) -> Any:
        raise NotImplementedError("flax does not show the normalized weight")

    def note_wrapping(self, name: str, is_wrapped: bool) -> None:
        if is_wrapped:
            raise NotImplementedError("in flax, a second WeightNorm would be a new layer around it")
        self.normed = name


class Linen(FlaxLayers):
    """A layer is a module and its variables."""

    def build(self, arrays: Any) -> Any:
        self.names = list(arrays)
        kernel = arrays[self.names[0]]
        *size, _, outputs = kernel.shape
        options = {"use_bias": "bias" in arrays, "param_dtype": kernel.dtype}
        module: Any = linen.Dense(outputs, **options)
        if size:
            module = linen.Conv(outputs, size, padding="VALID", **options)
        return module, {own_name(name): array for name, array in arrays.items()}

    def wrap(self, layer: Any, name: str, dim: int | None) -> Any:
        module, params = layer
        self.note_wrapping(name, isinstance(module, linen.WeightNorm))
        kernel = params["kernel"]
        wrapped = linen.WeightNorm(
            module, param_dtype=kernel.dtype, feature_axes=dim, variable_filter={own_name(name)}
        )
        x = jax.numpy.zeros((1, *kernel.shape[:-1]), kernel.dtype)
        _, new = wrapped.apply(
            {"params": {"layer_instance": params}}, x, rngs=jax.random.key(0), mutable=True
        )
        return wrapped, new["params"]

    def forward(self, layer: Any, x: Any) -> Any:
        module, params = layer
        return module.apply({"params": params}, x)

    def paths(self, layer: Any) -> Any:
        if not isinstance(layer[0], linen.WeightNorm):
            return {name: [own_name(name)] for name in self.names}
        paths = {name: ["layer_instance", own_name(name)] for name in self.names}
        paths[f"{self.normed}_v"] = paths.pop(self.normed)
        return paths | {f"{self.normed}_g": [GAIN.format(own_name(self.normed))]}

    def parameters(self, layer: Any) -> Any:
        found = dict.fromkeys(self.paths(layer), layer[1])
        for key, path in self.paths(layer).items():
            for part in path:
                found[key] = found[key][part]
        return found

    def assign(self, layer: Any, key: str, array: Any) -> Any:
        params = jax.tree.map(lambda x: x, layer[1])
        *inner, last = self.paths(layer)[key]
        (params[inner[0]] if inner else params)[last] = array
        return layer[0], params

    def gradients(self, layer: Any, x: Any, cotangent: Any) -> Any:
        y, pull_back = jax.vjp(lambda params: self.forward((layer[0], params), x), layer[1])
        return self.parameters((layer[0], pull_back(cotangent.reshape(y.shape))[0]))

    def save(self, layer: Any) -> Any:
        return serialization.to_bytes(layer[1])

    def load(self, layer: Any, saved: Any) -> Any:
        return layer[0], jax.device_put(serialization.from_bytes(layer[1], saved))

    def cast(self, layer: Any, dtype: str) -> Any:
        return layer[0], jax.tree.map(lambda x: x.astype(dtype), layer[1])


class Nnx(FlaxLayers):
    def build(self, arrays: Any) -> Any:
        self.names = list(arrays)
        kernel = arrays[self.names[0]]
        *size, inputs, outputs = kernel.shape
        options: Any = {
            "use_bias": "bias" in arrays,
            "param_dtype": kernel.dtype,
            "kernel_init": lambda *_: kernel,
            "rngs": nnx.Rngs(0),
        }
        if "bias" in arrays:
            bias = arrays["bias"]
            options["bias_init"] = lambda *_: bias
        if size:
            return nnx.Conv(inputs, outputs, size, padding="VALID", **options)
        return nnx.Linear(inputs, outputs, **options)

    def wrap(self, layer: Any, name: str, dim: int | None) -> Any:
        self.note_wrapping(name, isinstance(layer, nnx.WeightNorm))
        dtype = layer.kernel.dtype
        return nnx.WeightNorm(
            layer,
            feature_axes=dim,
            # It does not hand its param_dtype on to the initializer.
            scale_init=lambda key, shape, *_: jax.numpy.ones(shape, dtype),
            variable_filter=nnx.PathContains(own_name(name)),
            rngs=nnx.Rngs(0),
        )

    def forward(self, layer: Any, x: Any) -> Any:
        return layer(x)

    def by_key(self, layer: Any, state: Any) -> Any:
        """A state of gradients has no g, since that is no Param."""
        arrays = nnx.to_pure_dict(state)
        if not isinstance(layer, nnx.WeightNorm):
            return {name: arrays[own_name(name)] for name in self.names}
        found = {name: arrays["layer_instance"][own_name(name)] for name in self.names}
        g = arrays.get("scales", {}).get((own_name(self.normed),))
        return {f"{self.normed}_g": g, f"{self.normed}_v": found.pop(self.normed), **found}

    def parameters(self, layer: Any) -> Any:
        return self.by_key(layer, nnx.state(layer))

    def assign(self, layer: Any, key: str, array: Any) -> None:
        name = own_name("bias" if key.startswith("bias") else key)
        if not isinstance(layer, nnx.WeightNorm):
            getattr(layer, name).set_value(array)
        elif key == f"{self.normed}_g":
            layer.scales[(name,)] = array  # type: ignore[index]
        else:
            getattr(layer.layer_instance, name).set_value(array)

    def gradients(self, layer: Any, x: Any, cotangent: Any) -> Any:
        def loss(model: Any) -> Any:
            return (model(x).reshape(cotangent.shape) * cotangent).sum()

        return self.by_key(layer, nnx.grad(loss)(layer))

    def save(self, layer: Any) -> Any:
        return deepcopy(nnx.state(layer))

    def load(self, layer: Any, saved: Any) -> None:
        nnx.update(layer, saved)

    def copy(self, layer: Any) -> Any:
        return nnx.clone(layer)

    def cast(self, layer: Any, dtype: str) -> None:
        nnx.update(layer, jax.tree.map(lambda x: x.astype(dtype), nnx.state(layer)))
