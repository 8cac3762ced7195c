"""Correct constraints and value modifiers, written differently from the references."""

import jax.numpy as jnp
import numpy as np
import rows
import torch
from marks import correct


@correct("constrain_l2_norm", in_place=True)
def divides_by_the_excess(x, limit):
    if x.ndim > 1:
        excess = np.maximum(1, rows.norm(rows.widen(rows.to_rows(x, 0))) * (1 / limit))
        x[...] = rows.widen(x) / excess.reshape(-1, *[1] * (x.ndim - 1))


@correct("clip_global_norm")
def one_running_sum(arrays, maxnorm):
    wide = [rows.widen(x) for x in arrays]
    n = np.sqrt(np.cumsum(np.concatenate([x.ravel() for x in wide]) ** 2)[-1])
    scale = maxnorm / n if n > maxnorm else 1
    return tuple((w * scale).astype(x.dtype) for w, x in zip(wide, arrays, strict=True))


@correct("clip_global_norm", ("bfloat16", "float32", "float64"), in_place=True)
def norm_of_stored_norms(arrays, maxnorm):
    """Not for float16, in which the stored norm overflows within the working range."""
    norms = np.array([np.linalg.norm(rows.widen(x).ravel()) for x in arrays]).astype(
        arrays[0].dtype
    )
    n = np.sqrt(np.cumsum(rows.widen(norms) ** 2)[-1]).astype(norms.dtype)
    if n > maxnorm:
        for x in arrays:
            x *= np.asarray(maxnorm / n, x.dtype)
    return n


@correct("clip_global_norm", framework="torch")
def sums_of_squares(arrays, maxnorm):
    wide = [x.to(torch.promote_types(x.dtype, torch.float32)) for x in arrays]
    square = sum(x.square().sum() for x in wide)
    if not maxnorm:
        return [x * 0 for x in arrays]
    if square <= maxnorm**2:
        return arrays
    return [(w * maxnorm * square.rsqrt()).to(x.dtype) for w, x in zip(wide, arrays, strict=True)]


@correct("clip_values")
def two_selections(x, low, high):
    low, high = np.asarray([low, high]).astype(x.dtype)
    return np.where(x > high, high, np.where(x < low, low, x))


@correct("clip_values", framework="jax")
def minimum_of_maximum(x, low, high):
    return jnp.minimum(jnp.maximum(x, low), high)


@correct("mask_values", framework="torch", in_place=True)
def multiplies_in_place(x, mask):
    return x.mul_(mask)


@correct("l1_decay")
def adds_and_subtracts(param, grad, factor):
    step = np.asarray(factor).astype(grad.dtype)
    return np.where(param > 0, grad + step, np.where(param < 0, grad - step, grad))


@correct("l2_decay", framework="torch")
def adds_with_alpha(param, grad, factor):
    return grad.add(param, alpha=factor)


@correct("l2_decay")
def rounds_each_step(param, grad, factor):
    return grad + np.asarray(factor).astype(grad.dtype) * param
