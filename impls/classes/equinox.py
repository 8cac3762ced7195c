"""Subclasses of equinox.Module, which take one sample."""

from typing import Any

import jax

from weightcheck.impls.classes.state import arranged, state_for


def run_layer(build: Any, given: Any) -> Any:
    leaves, tree = jax.tree.flatten_with_path(build())
    own = {jax.tree_util.keystr(path): leaf for path, leaf in leaves}
    state = state_for({k: x for k, x in own.items() if isinstance(x, jax.Array)}, given)
    layer = jax.tree.unflatten(tree, (own | state).values())
    inputs, restore = arranged(layer, given, 1)
    for _ in range(0 if "dim" in given else 1 if "groups" in given else inputs[0].ndim - 1):
        layer = jax.vmap(layer)
    return restore(layer(*inputs))
