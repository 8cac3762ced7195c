"""Subclasses of paddle.nn.Layer."""

from functools import reduce
from typing import Any

from weightcheck.impls.classes.state import arranged, state_for, with_statistics


def run_layer(build: Any, given: Any) -> Any:
    layer = build()
    if not given.get("training", True):
        layer.eval()
    state = state_for(layer.state_dict(), given)
    for path, array in state.items():
        *inner, name = path.split(".")
        owner = reduce(getattr, inner, layer)
        delattr(owner, name)  # a parameter can only be replaced by another, with its own gradient
        setattr(owner, name, array)
    channels = -1 if getattr(layer, "_data_format", "").endswith("C") else 1
    inputs, restore = arranged(layer, given, channels)
    return with_statistics(restore(layer(*inputs)), state)
