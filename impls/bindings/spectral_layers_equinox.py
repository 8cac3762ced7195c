"""equinox's SpectralNorm, around its Linear and Conv. A wrapped layer comes with its state."""

from typing import Any

import equinox as eqx
import jax

from weightcheck.impls.bindings.equinox_layers import Equinox


class SpectralEquinox(Equinox):
    def wrap(self, layer: Any, name: str, dim: int | None) -> Any:
        return eqx.nn.make_with_state(eqx.nn.SpectralNorm)(layer, "weight", key=jax.random.key(0))

    def forward(self, layer: Any, x: Any) -> Any:
        if not isinstance(layer, tuple):
            return super().forward(layer, x)
        module, state = layer
        y, state = jax.vmap(module, (0, None), (0, None))(x, copied(state))
        return y, (module, state)

    def infer(self, layer: Any, x: Any) -> Any:
        if not isinstance(layer, tuple):
            return super().forward(layer, x)
        y, (_, state) = self.forward(eqx.nn.inference_mode(layer), x)
        return y, (layer[0], state)

    def leaves(self, layer: Any) -> Any:
        if not isinstance(layer, tuple):
            return super().leaves(layer)
        found, name = super().leaves(layer[0].layer), self.names[0]
        u, v = jax.tree.leaves(layer[1])
        return {f"{name}_orig": found.pop(name), f"{name}_u": u, f"{name}_v": v, **found}

    def gradients(self, layer: Any, x: Any, cotangent: Any) -> Any:
        if not isinstance(layer, tuple):
            return super().gradients(layer, x, cotangent)
        y, pull_back = eqx.filter_vjp(lambda both: self.forward(both, x)[0], layer)
        found = self.parameters(*pull_back(cotangent.reshape(y.shape)))
        return {key: found[key] for key in (f"{self.names[0]}_orig", *self.names[1:])}


def copied(state: Any) -> Any:
    """A state may be set only once."""
    return jax.tree.map(lambda x: x, state)
