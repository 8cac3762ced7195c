"""Variance scaling in Paddle, in place. It samples in float64 and rounds once."""

from math import erf, sqrt

import paddle
from paddle import Tensor

from weightcheck.impls.references import scales


def variance_scaling(
    tensor: Tensor,
    scale: float = 1,
    mode: str = "fan_in",
    distribution: str = "truncated_normal",
    layout: str = "out_in",
) -> Tensor:
    """With variance scale/fan. "normal" is untruncated."""
    width = scales.scaling_width(tensor.shape, scale, mode, distribution, layout)
    values = width * _standard(distribution, tensor.shape)
    with paddle.no_grad():
        tensor[...] = values.to(tensor.place).astype(tensor.dtype)
    return tensor


def lecun_uniform(tensor: Tensor, layout: str = "out_in") -> Tensor:
    return variance_scaling(tensor, 1, "fan_in", "uniform", layout)


def lecun_normal(tensor: Tensor, layout: str = "out_in") -> Tensor:
    return variance_scaling(tensor, 1, "fan_in", "normal", layout)


def _standard(distribution: str, shape: list[int]) -> Tensor:
    if distribution in ("normal", "untruncated_normal"):
        return paddle.randn(shape, "float64")
    u = paddle.uniform(shape, "float64", -1, 1)
    if distribution == "uniform":
        return u
    return sqrt(2) * paddle.erfinv(erf(scales.CUT / sqrt(2)) * u)
