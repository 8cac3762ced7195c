"""flax's models: an NNX module, or a linen module with the inputs that it is initialized on."""

from collections.abc import Iterator
from typing import Any

import jax
from flax import linen, nnx

from weightcheck.impls.interface import Weight
from weightcheck.impls.layers import trees

_seed = 0


def is_model(model: Any) -> bool:
    first = model[0] if isinstance(model, tuple) and model else model
    return isinstance(first, nnx.Module | linen.Module)


def reseed(number: int) -> None:
    global _seed
    _seed = number


def weights(model: Any) -> Iterator[Weight]:
    if isinstance(model, nnx.Module):
        return trees.weights({"params": nnx.to_pure_dict(nnx.state(model, nnx.Param))})
    if not isinstance(model, tuple):
        raise TypeError("a linen module has no parameters yet: return (module, example input)")
    module, *inputs = model
    return trees.weights(module.init(jax.random.key(_seed), *inputs))
