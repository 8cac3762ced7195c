"""FlagGems' norms and samplers. As in its own use, most run in place of torch's kernels."""

from functools import cache
from typing import Any

import torch

from weightcheck.impls.kernels.libraries import imported, is_present

if is_present("flag_gems"):  # so that its kernels are watched from the first call
    imported("flag_gems")


@cache
def replace_in_torch(norm: str) -> Any:
    """As flag_gems.enable, for one norm and on the CPU too. It lasts as long as the result."""
    gems, aten = imported("flag_gems"), torch.library.Library("aten", "IMPL")
    for name in (norm, f"{norm}_backward"):
        for key in ("CPU", "CUDA"):
            aten.impl(f"native_{name}", getattr(gems, name), key)
    return aten


def rms_norm(x: Any, weight: Any, eps: float) -> Any:
    return imported("flag_gems").rms_norm(x, x.shape[-1:], weight, eps)


def add_rms_norm(x: Any, residual: Any, weight: Any, eps: float) -> Any:
    fused = imported("flag_gems").fused_add_rms_norm
    if x.requires_grad or residual.requires_grad or (weight is not None and weight.requires_grad):
        raise NotImplementedError("fused_add_rms_norm has no backward pass")
    return fused(x.clone(), residual.clone(), x.shape[-1:], weight, eps)  # it works in place


def layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    replace_in_torch("layer_norm")
    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def group_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    replace_in_torch("group_norm")
    return torch.nn.functional.group_norm(x, groups, weight, bias, eps)


def instance_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    norm = imported("flag_gems").instance_norm
    if groups != x.shape[1]:
        raise NotImplementedError("instance norm has one group for each channel")
    return norm(x, weight, bias, eps=eps)


def batch_norm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    var: Any,
    *,
    momentum: float,
    eps: float,
    layout: str,
    training: bool,
) -> Any:
    replace_in_torch("batch_norm")
    channels, mean, var = -1 if layout == "NHWC" else 1, mean.clone(), var.clone()
    # On a GPU, functional.batch_norm would go to cuDNN.
    y, *_ = torch.native_batch_norm(
        x.movedim(channels, 1), scale, bias, mean, var, training, momentum, eps
    )
    return y.movedim(1, channels), (mean, var)


def weight_norm(v: Any, g: Any, dim: int | None) -> Any:
    norm = imported("flag_gems").weight_norm
    if dim is None:
        raise NotImplementedError("it has no norm of the whole tensor")
    return norm(v, g, dim)


def uniform(tensor: Any, a: float, b: float) -> None:
    imported("flag_gems").uniform_(tensor, a, b)


def normal(tensor: Any, mean: float, std: float) -> None:
    imported("flag_gems").normal_(tensor, mean, std)
