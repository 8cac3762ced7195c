"""The torch references and torch's own functions under torch.compile."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from weightcheck.impls.references.torch import renorm, weight_norm

GRAPHS = 256  # for one function; by default torch stops compiling at 8


def compiled(function: Callable[..., Tensor], backend: str = "inductor") -> Callable[..., Tensor]:
    """The function under torch.compile. It refuses to answer unless compiled code has run."""
    runs = 0

    def counting(graph: Any, inputs: Any) -> Callable[..., Any]:
        code = torch._dynamo.lookup_backend(backend)(graph, inputs)

        def run(*arguments: Any) -> Any:
            nonlocal runs
            runs += 1
            return code(*arguments)

        return run

    optimized = torch.compile(function, backend=counting, fullgraph=True, dynamic=True)
    torch._functorch.config.donated_buffer = False  # else no backward pass can be run twice

    def call(*arguments: Any) -> Tensor:
        before = runs
        with torch._dynamo.config.patch(recompile_limit=GRAPHS):
            try:
                result = optimized(*arguments)
            except torch._dynamo.exc.BackendCompilerFailed as error:
                if "InvalidCxxCompiler" not in str(error):
                    raise
                raise NotImplementedError("torch.compile finds no C++ compiler") from None
        if runs == before:
            raise NotImplementedError("no compiled code ran: torch.compile fell back to eager")
        return result

    return call


reference_weight_norm = compiled(weight_norm)
reference_renorm = compiled(renorm)
torch_weight_norm = compiled(lambda v, g, dim: torch._weight_norm(v, g, dim))
torch_renorm = compiled(lambda x, p, dim, maxnorm: torch.renorm(x, p, dim, maxnorm))
