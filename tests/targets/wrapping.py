"""RMS norms that find each row by its offset, as a kernel does, with an index of few bits."""

import numpy as np
import torch
from restricted import rms_norm

BITS = 22


def signed(offsets, bits=BITS):
    return (offsets + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def unsigned(offsets):
    return offsets % 2**BITS


def offsets_of(x, start_of=lambda starts: starts):
    """Of each element. Only the product of a row's number and its stride can go wrong."""
    n = x.shape[-1]
    return (start_of(np.arange(0, np.prod(x.shape), n))[:, None] + np.arange(n)).reshape(x.shape)


def correct(x, weight, eps):
    return rms_norm(x.ravel()[offsets_of(x)], weight, eps)


def reads_signed(x, weight, eps):
    """A negative index counts from the end, so the read finds ordinary data."""
    return rms_norm(x.ravel()[offsets_of(x, signed)], weight, eps)


def reads_unsigned(x, weight, eps):
    return rms_norm(x.ravel()[offsets_of(x, unsigned)], weight, eps)


def reads_bytes(x, weight, eps):
    offsets = offsets_of(x, lambda starts: unsigned(starts * x.itemsize) // x.itemsize)
    return rms_norm(x.ravel()[offsets], weight, eps)


def loses_the_carry(x, weight, eps):
    """A row's start is right, and the column is added to its low bits alone."""
    offsets = offsets_of(x)
    return rms_norm(x.ravel()[offsets[..., :1] >> BITS << BITS | unsigned(offsets)], weight, eps)


def writes_unsigned(x, weight, eps):
    """The rightful rows are written last, into reused memory that holds the first row's result."""
    y, offsets = rms_norm(x, weight, eps), offsets_of(x, unsigned)
    out = np.resize(y.ravel()[: x.shape[-1]], x.size)
    out[offsets.ravel()[::-1]] = y.ravel()[::-1]
    return out.reshape(x.shape)


def backward_reads_signed(x, weight, eps):
    if x.requires_grad:
        x = x * 1
        x.register_hook(lambda g: g.flatten()[torch.from_numpy(offsets_of(g, signed))])
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)
