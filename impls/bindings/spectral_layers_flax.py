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
        return self.parameters((layer[0], *pull_back(cotangent.reshape(y.shape))))


class SpectralNnx(Nnx):
    def wrap(self, layer: Any, name: str, dim: int | None) -> Any:
        return nnx.SpectralNorm(layer, param_dtype=layer.kernel.dtype, rngs=nnx.Rngs(0))

    def forward(self, layer: Any, x: Any) -> Any:
        layer.train()
        return layer(x)

    def infer(self, layer: Any, x: Any) -> Any:
        layer.eval()
        return layer(x)

    def key_of(self, layer: Any, path: Any) -> str:
        name, is_wrapped = self.names[0], isinstance(layer, nnx.SpectralNorm)
        if path[0] == "batch_stats":
            return f"{name}_{path[-1][-1]}"
        return "bias" if path[-1] == "bias" else f"{name}_orig" if is_wrapped else name

    def by_key(self, layer: Any, state: Any) -> Any:
        return {self.key_of(layer, path): x[...] for path, x in nnx.to_flat_state(state)}

    def assign(self, layer: Any, key: str, array: Any) -> None:
        for path, variable in nnx.to_flat_state(nnx.state(layer)):
            if self.key_of(layer, path) == key:
                variable.set_value(array)
