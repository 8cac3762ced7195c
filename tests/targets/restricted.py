"""Kernels that take only some inputs, as real ones do. Each is right on those."""

import numpy as np
import torch


def rms_norm(x, weight, eps):
    assert eps >= 0 and (weight is None or weight.shape == x.shape[-1:])
    wide = x.astype(np.float64)
    y = wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + eps)
    return (y if weight is None else y * weight.astype(np.float64)).astype(x.dtype)


def only(condition, function=rms_norm, error=ValueError):
    def kernel(*arguments):
        if not condition(*arguments):
            raise error("this input is not supported")
        return function(*arguments)

    return kernel


def is_aligned_matrix(x, *_):
    return x.ndim == 2 and x.shape[-1] % 8 == 0


def without_a_tail(x, weight, eps):
    """It takes any row, and sums only whole vectors of 8."""
    rms_norm(x, weight, eps)  # for its refusals
    wide, n = x.astype(np.float64), x.shape[-1]
    y = wide / np.sqrt((wide[..., : n - n % 8] ** 2).sum(-1, keepdims=True) / n + eps)
    return (y if weight is None else y * weight).astype(x.dtype)


def divides_by_the_block(x, weight, eps):
    """Rows of more than 64 values are padded to a multiple of that, and the padding is counted."""
    n = x.shape[-1]
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -n % 64 * (n > 64))])
    y = rms_norm(padded, None, eps)[..., :n]
    return y if weight is None else (y * weight).astype(x.dtype)


aligned = only(is_aligned_matrix)
aligned_and_faulty = only(is_aligned_matrix, divides_by_the_block)


def index_that_wraps(x, weight, eps):
    """A row that starts past element 2²¹ is read from the start of the array again."""
    y = rms_norm(x, weight, eps)
    rows, first = y.reshape(-1, y.shape[-1]), -(-(2**21) // y.shape[-1])
    rows[first:] = rows[: len(rows[first:])]
    return y


def gradient_of_a_short_grid(x, weight, eps):
    """The backward pass is launched on at most 2¹⁸ rows."""
    if x.requires_grad:
        x = x * 1
        kept = torch.arange(x[..., :1].numel()).reshape(x[..., :1].shape) < 2**18
        x.register_hook(lambda gradient: gradient * kept)
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)
