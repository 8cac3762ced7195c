"""Layers as targets: one module for each library, with a function `run_layer(build, given)`.

It builds the layer, puts the case's arrays in place of its parameters, so that gradients reach
them, and calls it. `given` holds the operation's arguments by name.
Standalone scripts quote these modules, so they may use only their library and state.py.
"""

import inspect
from typing import Any

# Base classes by package and name, so that no library is imported to ask. The first that fits
# counts, since on its torch backend a keras layer is a torch module too.
LIBRARIES = {
    "keras": ("keras", "Layer", "jax"),
    "linen": ("flax.linen", "Module", "jax"),
    "nnx": ("flax.nnx", "Module", "jax"),
    "equinox": ("equinox", "Module", "jax"),
    "torch": ("torch", "Module", "torch"),
    "paddle": ("paddle", "Layer", "paddle"),
}


def library_of(kind: type) -> str:
    for library, (package, name, _) in LIBRARIES.items():
        for base in kind.__mro__:
            if base.__name__ == name and f"{base.__module__}.".startswith(f"{package}."):
                return library
    return "plain"


def module_for(library: str) -> str:
    return f"{__name__}.{library}"


def is_layer(value: Any) -> bool:
    return callable(value) or hasattr(value, "forward")


def is_autograd_function(kind: Any) -> bool:
    return inspect.isclass(kind) and all(hasattr(kind, k) for k in ("apply", "forward", "backward"))


def is_layer_class(kind: Any) -> bool:
    if not inspect.isclass(kind):
        return False
    is_called = any({"__call__", "forward"} & vars(base).keys() for base in kind.__mro__)
    return library_of(kind) != "plain" or (is_called and not is_autograd_function(kind))
