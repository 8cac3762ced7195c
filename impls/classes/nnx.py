"""Subclasses of flax.nnx.Module."""

from typing import Any

from flax import nnx

from weightcheck.impls.classes.state import arranged, state_for, with_statistics


def run_layer(build: Any, given: Any) -> Any:
    layer = build()
    own = {
        "/".join(map(str, path)): node
        for path, node in nnx.iter_graph(layer)
        if isinstance(node, nnx.Param | nnx.BatchStat) and node.get_value() is not None
    }
    state = state_for(own, given)
    for path, array in state.items():
        own[path].set_value(array)
    inputs, restore = arranged(layer, given, getattr(layer, "axis", -1))
    y = restore(layer(*inputs))
    return with_statistics(y, {path: own[path].get_value() for path in state})
