"""equinox's SpectralNorm, around its Linear and Conv. A wrapped layer comes with its state."""

from typing import Any

import equinox as eqx
import jax

from weightcheck.impls.bindings.equinox_layers import Equinox


class SpectralEquinox(Equinox):
    def wrap(self, layer: Any, name: str, dim: int | None) -> Any:
        make = eqx.nn.make_with_state(eqx.nn.SpectralNorm)
        module, state = make(layer, "weight", key=jax.random.key(0))
        return module, state

    def forward(self, layer: Any, x: Any) -> Any:
        if not isinstance(layer, tuple):
            return super().forward(layer, x)
        module, state = layer
        y, state = jax.vmap(module, (0, None), (0, None))(x, copied(state))
        return y, (module, state)

    def infer(self, layer: Any, x: Any) -> Any:
        if not isinstance(layer, tuple):
            return super().forward(layer, x)
        y, (_, state) = self.forward((eqx.nn.inference_mode(layer[0]), layer[1]), x)
        return y, (layer[0], state)

    def places(self, layer: Any) -> Any:
        if not isinstance(layer, tuple):
            return super().places(layer)
        name, *bias = self.names
        return {
            f"{name}_orig": lambda both: both[0].layer.weight,
            f"{name}_u": lambda both: jax.tree.leaves(both[1])[0],
            f"{name}_v": lambda both: jax.tree.leaves(both[1])[1],
            **dict.fromkeys(bias, lambda both: both[0].layer.bias),
        }

    def gradients(self, layer: Any, x: Any, cotangent: Any) -> Any:
        if not isinstance(layer, tuple):
            return super().gradients(layer, x, cotangent)
        module, state = layer
        y, pull_back = eqx.filter_vjp(lambda model: self.forward((model, state), x)[0], module)
        found = self.parameters((pull_back(cotangent.reshape(y.shape))[0], state))
        return {key: found[key] for key in (f"{self.names[0]}_orig", *self.names[1:])}


def copied(state: Any) -> Any:
    """A state may be set only once."""
    return jax.tree.map(lambda x: x, state)
