"""Group norm as an operation, and torch's own to audit with it.

weightcheck audit examples/group_norm.py:by_torch --op examples/group_norm.py:group_norm \
    --framework torch
"""

import weightcheck
from weightcheck.formulas import CENTRED, FACTORS, SHIFTS, Tensor, affine, invstd, moments


@weightcheck.operation(
    "c s",  # a slice is one group of one sample
    x=Tensor("n (groups c) *s", CENTRED),
    groups=[2, 1, 3],
    weight=Tensor("(groups c)", FACTORS, dtype="parameter", optional=True),
    bias=Tensor("(groups c)", SHIFTS, dtype="parameter", optional=True),
    eps=[1e-5, 1e-3],
)
def group_norm(x, groups, weight, bias, eps):
    """Each group of channels is standardized, and then each channel is scaled and shifted."""
    mean, var = moments(x)
    gain = invstd(var, eps) if weight is None else weight * invstd(var, eps)
    return affine(x, mean, gain, bias)


def by_torch(x, groups, weight, bias, eps):
    import torch

    return torch.nn.functional.group_norm(x, groups, weight, bias, eps)
