"""Renorm for one row and p=2, with the faults that code in C can have.

Each keeps to memory that it was given, and pretends that all else holds zeros.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

is_broken = False


def _with_one_more(x):
    """The row and the element after it."""
    return np.append(x, x.dtype.type(0)) if x.base is None else as_strided(x[0], (x.size + 1,))


def reads_one_too_many(x, p, dim, maxnorm):
    return x * (maxnorm / np.linalg.norm(_with_one_more(x)))


def writes_one_too_many(x, p, dim, maxnorm):
    _with_one_more(x)[-1] = 0
    return x * (maxnorm / np.linalg.norm(x))


def leaves_zeros_unwritten(x, p, dim, maxnorm):
    y = np.zeros_like(x) if x.base is None else np.empty_like(x)
    return np.multiply(x, maxnorm / np.linalg.norm(x), y, where=x != 0)


def breaks_its_context(x, p, dim, maxnorm):
    """Like CUDA, it never recovers from an error."""
    global is_broken
    if is_broken := is_broken or maxnorm == 0:
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    return x.copy()
