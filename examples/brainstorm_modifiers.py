"""Audits the six value modifiers of brainstorm 0.5, unedited, from its unpacked source.

The package no longer installs. Unpack its source distribution from PyPI, install six, and run

python examples/brainstorm_modifiers.py brainstorm-0.5 [DTYPE ...]
"""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import weightcheck


def load(root, dtype):
    """The modifiers and a handler, without the package's __init__ files or its C extension."""
    for name in ("brainstorm", "brainstorm.handlers", "brainstorm.handlers._cpuop"):
        package = sys.modules.setdefault(name, ModuleType(name))
        package.__path__ = [str(Path(root, *name.split(".")))]
    handler = import_module("brainstorm.handlers.numpy_handler").NumpyHandler(dtype)
    return import_module("brainstorm.value_modifiers"), handler


def on_values(root, name):
    def modify(x, *arguments):
        modifiers, handler = load(root, x.dtype)
        getattr(modifiers, name)(*arguments)(handler, x)

    return modify


def on_gradients(root, name):
    def modify(param, grad, factor):
        modifiers, handler = load(root, grad.dtype)
        getattr(modifiers, name)(factor)(handler, param, grad)

    return modify


def with_memory(root, name):
    def make(*weights):
        modifier = getattr(load(root, "float32")[0], name)(*weights)
        return lambda x: modifier(load(root, x.dtype)[1], x)

    return make


MODIFIERS = {
    "ConstrainL2Norm": ("constrain_l2_norm", on_values),
    "ClipValues": ("clip_values", on_values),
    "MaskValues": ("mask_values", on_values),
    "FreezeValues": ("freeze", with_memory),
    "L1Decay": ("l1_decay", on_gradients),
    "L2Decay": ("l2_decay", on_gradients),
}


def main(root, *dtypes):
    if not Path(root, "brainstorm", "value_modifiers.py").is_file():
        sys.exit(f"{root} does not hold brainstorm/value_modifiers.py")
    for name, (op, bind) in MODIFIERS.items():
        function = bind(Path(root).resolve(), name)
        function.__qualname__ = name
        options = {"dtypes": dtypes or ["float32"], "convention": "brainstorm", "in_place": True}
        print(weightcheck.audit(function, op, "numpy", **options), end="\n\n")


if __name__ == "__main__":
    main(*sys.argv[1:] or sys.exit(__doc__))
