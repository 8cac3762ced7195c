"""flax's two SpectralNorm modules, around its Dense, Linear and Conv."""

from typing import Any

import jax
from flax import linen, nnx

from weightcheck.impls.bindings.flax_layers import Linen, Nnx, own_name

STATISTICS = "layer_instance/kernel/u"  # where linen keeps u


class SpectralLinen(Linen):
    """Wrapped, a layer's variables have its parameters under one key, and u under another."""

    def wrap(self, layer: Any, name: str, dim: int | None) -> Any:
        module, params = layer
        kernel = params["kernel"]
        wrapped = linen.SpectralNorm(module, param_dtype=kernel.dtype)
        x = jax.numpy.zeros((1, *kernel.shape[:-1]), kernel.dtype)
        statistics = wrapped.init(jax.random.key(0), x, update_stats=False)["batch_stats"]
        return wrapped, {"layer_instance": params, "batch_stats": statistics}

    def forward(self, layer: Any, x: Any, training: bool = True) -> Any:
        module, stored = layer
        if not isinstance(module, linen.SpectralNorm):
            return super().forward(layer, x)
        params = {"layer_instance": stored["layer_instance"]}
        variables = {"params": params, "batch_stats": stored["batch_stats"]}
        y, new = module.apply(variables, x, update_stats=training, mutable="batch_stats")
        return y, (module, stored | new)

    def infer(self, layer: Any, x: Any) -> Any:
        return self.forward(layer, x, training=False)

    def paths(self, layer: Any) -> Any:
        if not isinstance(layer[0], linen.SpectralNorm):
            return super().paths(layer)
        name = self.names[0]
        paths = {name: ["layer_instance", own_name(name)] for name in self.names}
        return {f"{name}_orig": paths.pop(name), f"{name}_u": ["batch_stats", STATISTICS], **paths}

    def gradients(self, layer: Any, x: Any, cotangent: Any) -> Any:
        if not isinstance(layer[0], linen.SpectralNorm):
            return super().gradients(layer, x, cotangent)
        y, pull_back = jax.vjp(lambda stored: self.forward((layer[0], stored), x)[0], layer[1])
        return self.parameters((layer[0], pull_back(cotangent.reshape(y.shape))[0]))


class SpectralNnx(Nnx):
    def wrap(self, layer: Any, name: str, dim: int | None) -> Any:
        return nnx.SpectralNorm(layer, param_dtype=layer.kernel.dtype, rngs=nnx.Rngs(0))

    def forward(self, layer: Any, x: Any) -> Any:
        layer.train()
        return layer(x)

    def infer(self, layer: Any, x: Any) -> Any:
        layer.eval()
        return layer(x)

    def by_key(self, layer: Any, state: Any) -> Any:
        """A state of gradients has no statistics."""
        if not isinstance(layer, nnx.SpectralNorm):
            return super().by_key(layer, state)
        arrays, name = nnx.to_pure_dict(state), self.names[0]
        found = {name: arrays["layer_instance"][own_name(name)] for name in self.names}
        u = arrays.get("batch_stats", {}).get(("kernel", "u"))
        return {f"{name}_orig": found.pop(name), f"{name}_u": u, **found}

    def assign(self, layer: Any, key: str, array: Any) -> None:
        if not isinstance(layer, nnx.SpectralNorm):
            super().assign(layer, key, array)
        elif key.endswith("_u"):
            layer.batch_stats["kernel", "u"].set_value(array)
        else:
            getattr(layer.layer_instance, own_name(key)).set_value(array)
