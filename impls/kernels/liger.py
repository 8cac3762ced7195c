"""Liger's norms, with its defaults."""

from typing import Any

from weightcheck.impls.kernels.libraries import imported, is_present

if is_present("liger_kernel"):  # so that its kernels are watched from the first call
    imported("liger_kernel.ops")


def rms_norm(x: Any, weight: Any, eps: float) -> Any:
    return imported("liger_kernel.ops").LigerRMSNormFunction.apply(x, weight, eps)


def layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return imported("liger_kernel.ops").LigerLayerNormFunction.apply(x, weight, bias, eps)


def add_rms_norm(x: Any, residual: Any, weight: Any, eps: float) -> Any:
    return imported("liger_kernel.ops").LigerFusedAddRMSNormFunction.apply(x, residual, weight, eps)


def group_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    norm = imported("liger_kernel.ops").LigerGroupNormFunction
    return norm.apply(x, weight, bias, x.shape[1], groups, eps)
