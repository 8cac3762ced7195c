"""Layers and models in each framework: building small ones, and looking into a user's.

`on_layer(function, layer)` turns a function on layers into an initializer of one of their arrays.
`layer` gives the kind, inputs, outputs, kernel, groups, whether there is a bias, the part that is
wanted, and whether to nest it in a model. Standalone scripts quote `on_layer`.
"""

from importlib import import_module
from typing import Any


def module_for(framework: str) -> str:
    return f"{__name__}.{framework if framework in ('torch', 'paddle') else 'trees'}"


def layers_for(framework: str) -> Any:
    return import_module(module_for(framework))
