"""Constraints and value modifiers in torch."""

from collections.abc import Iterable

import torch
from torch import Tensor

from weightcheck.impls.references.torch import renorm


def constrain_l2_norm(x: Tensor, limit: float) -> Tensor:
    """Limit the 2-norm of each x[i]. A vector, such as a bias, is unchanged."""
    if not limit > 0:
        raise ValueError(f"limit must be positive, not {limit}")
    return renorm(x, 2, 0, limit) if x.ndim > 1 else x.clone()


def clip_global_norm(arrays: Iterable[Tensor], maxnorm: float, p: float = 2) -> list[Tensor]:
    """Limit the p-norm of all the arrays together."""
    if not maxnorm >= 0:
        raise ValueError(f"maxnorm must be 0 or more, not {maxnorm}")
    if not (arrays := list(arrays)):  # an iterator would be empty on the second pass
        return []
    clipped = renorm(torch.cat([x.flatten() for x in arrays])[None], p, 0, maxnorm)[0]
    parts = torch.split(clipped, [x.numel() for x in arrays])
    return [part.reshape(x.shape).to(x.dtype) for x, part in zip(arrays, parts, strict=True)]


def clip_values(x: Tensor, low: float, high: float) -> Tensor:
    if not low <= high:
        raise ValueError(f"low must not be above high, but {low} > {high}")
    return x.clamp(low, high)


def mask_values(x: Tensor, mask: Tensor) -> Tensor:
    return x * mask.to(x.dtype)


def l1_decay(param: Tensor, grad: Tensor, factor: float) -> Tensor:
    # torch's sign of a NaN is 0.
    return l2_decay(param.sign().where(~param.isnan(), torch.nan), grad, factor)


def l2_decay(param: Tensor, grad: Tensor, factor: float) -> Tensor:
    """Computed in a wider format, where a small factor does not underflow."""
    return (grad + factor * param.to(torch.promote_types(grad.dtype, torch.float32))).to(grad.dtype)


# The in-place forms write through views.
def constrain_l2_norm_(x: Tensor, limit: float) -> None:
    x[...] = constrain_l2_norm(x, limit)


def clip_global_norm_(arrays: Iterable[Tensor], maxnorm: float, p: float = 2) -> None:
    arrays = list(arrays)
    for x, clipped in zip(arrays, clip_global_norm(arrays, maxnorm, p), strict=True):
        x[...] = clipped


def clip_values_(x: Tensor, low: float, high: float) -> None:
    x[...] = clip_values(x, low, high)


def mask_values_(x: Tensor, mask: Tensor) -> None:
    x[...] = mask_values(x, mask)


def l1_decay_(param: Tensor, grad: Tensor, factor: float) -> None:
    grad[...] = l1_decay(param, grad, factor)


def l2_decay_(param: Tensor, grad: Tensor, factor: float) -> None:
    grad[...] = l2_decay(param, grad, factor)
