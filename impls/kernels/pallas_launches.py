"""Sends Pallas kernels to the interpreter where there is no GPU. Standalone scripts quote this.

The interpreter itself fills outputs and the padding of blocks with NaN.
"""

from collections import Counter
from functools import cache
from typing import Any

from jax._src.pallas.pallas_call import _pallas_call_lowering
from jax.experimental.pallas import pallas_call_p
from jax.interpreters import mlir

LAUNCHES: Counter[str] = Counter()  # counted as each is compiled


@cache
def watch_launches(device: str) -> None:
    def lower(context: Any, *operands: Any, interpret: Any, **parameters: Any) -> Any:
        interpret = interpret or tuple(context.module_context.platforms) == ("cpu",)
        LAUNCHES["interpreted" if interpret else "gpu"] += 1
        return _pallas_call_lowering(context, *operands, interpret=interpret, **parameters)

    mlir.register_lowering(pallas_call_p, lower)
