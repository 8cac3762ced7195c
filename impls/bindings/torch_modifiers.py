"""torch's gradient clipping, on parameters that hold the arrays as their gradients."""

from typing import Any

import torch


def holding(gradient: Any) -> Any:
    parameter = torch.nn.Parameter(torch.empty_like(gradient))
    parameter.grad = gradient
    return parameter


def clip_grad_norm_(arrays: Any, maxnorm: float) -> None:
    torch.nn.utils.clip_grad_norm_(list(map(holding, arrays)), maxnorm)


def clip_grad_norm_of_iterator_(arrays: Any, maxnorm: float) -> None:
    torch.nn.utils.clip_grad_norm_(map(holding, arrays), maxnorm)
