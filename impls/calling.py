"""A user's expression as a function with the operation's signature.

Standalone scripts quote this, so it uses the standard library only.
"""

import builtins
import sys
from typing import Any

FILE = "<--call>"  # of an expression, in a traceback
# By their usual names. An expression has those that the target or its framework has imported.
MODULES = {
    "math": "math",
    "np": "numpy",
    "numpy": "numpy",
    "torch": "torch",
    "jax": "jax",
    "jnp": "jax.numpy",
    "nnx": "flax.nnx",
    "paddle": "paddle",
    "mx": "mlx.core",
}


def scope_of(f: Any, names: Any, framework: str) -> dict[str, Any]:
    """Python's own names win over the file's, since a library's `max` or `float` is another."""
    known = {**MODULES, framework: framework}
    modules = {name: sys.modules[module] for name, module in known.items() if module in sys.modules}
    return {**modules, **names, **vars(builtins), "f": f}


def adapted(source: str, f: Any, names: Any, framework: str) -> Any:
    """`source` is a lambda, and `names` are those of the target's file."""
    return eval(compile(source, FILE, "eval"), scope_of(f, names, framework))
