"""Sends Pallas kernels to an interpreter where there is no GPU. Standalone scripts quote this.

Those for the Triton back end get ours, which sees overruns. The others get JAX's, which fills
outputs and the padding of blocks with NaN.
"""

from collections import Counter
from contextlib import suppress
from functools import cache, partial
from typing import Any

import jax
from jax._src.pallas.pallas_call import _pallas_call_lowering
from jax._src.pallas.triton.core import CompilerParams
from jax.experimental.pallas import pallas_call_p
from jax.interpreters import mlir

from weightcheck.impls.kernels.pallas_interpreter import NotForTriton, interpret_as_triton

LAUNCHES: Counter[str] = Counter()  # counted as each is compiled


@cache
def watch_launches(device: str) -> None:
    def lower(context: Any, *operands: Any, interpret: Any, **parameters: Any) -> Any:
        interpret = interpret or tuple(context.module_context.platforms) == ("cpu",)
        LAUNCHES["interpreted" if interpret else "gpu"] += 1
        # Any other true value asks for the interpreter of a TPU or of Mosaic GPU.
        if interpret is True and chooses_triton(parameters["compiler_params"]):
            with suppress(NotForTriton):
                launch = partial(interpret_as_triton, **parameters)
                return mlir.lower_fun(launch, multiple_results=True)(context, *operands)
        return _pallas_call_lowering(context, *operands, interpret=interpret, **parameters)

    mlir.register_lowering(pallas_call_p, lower)


def chooses_triton(compiler_params: Any) -> bool:
    """On a GPU. The default is Mosaic GPU in JAX 0.10, and Triton in 0.11, which has no switch."""
    if compiler_params is None:
        return not getattr(jax.config, "jax_pallas_use_mosaic_gpu", False)
    return isinstance(compiler_params, CompilerParams)
