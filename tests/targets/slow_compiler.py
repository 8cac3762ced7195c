"""Renorm behind a real compiler, whose innermost step is made to take `maxnorm` seconds."""

import time
from unittest.mock import patch

import jax
import numpy as np
from jax._src import compiler


def by_xla(x, p, dim, maxnorm):
    """With p=1 it hangs once it has compiled."""
    step = compiler.backend_compile_and_load

    def slowly(*arguments, **keywords):
        time.sleep(maxnorm)
        return step(*arguments, **keywords)

    with patch.object(compiler, "backend_compile_and_load", slowly):
        y = jax.jit(lambda x: x + 0)(x)
    time.sleep(600 * (p == 1))
    return np.array(y)
