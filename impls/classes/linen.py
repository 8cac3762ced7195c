"""Subclasses of flax.linen.Module."""

from typing import Any

import jax
from flax.core import meta
from flax.nnx.traversals import flatten_mapping, unflatten_mapping

from weightcheck.impls.classes.state import arranged, state_for, with_statistics


def run_layer(build: Any, given: Any) -> Any:
    layer = build()
    inputs, restore = arranged(layer, given, getattr(layer, "axis", -1))
    own = flatten_mapping(meta.unbox(layer.init(jax.random.key(0), *inputs)), sep="/")
    state = state_for(own, given)
    variables = unflatten_mapping(own | state, sep="/")
    y, updated = layer.apply(variables, *inputs, mutable="batch_stats")
    new = flatten_mapping(updated, sep="/")
    return with_statistics(restore(y), {path: new.get(path, x) for path, x in state.items()})
