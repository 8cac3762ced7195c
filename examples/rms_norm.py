"""An operation of your own, and two kernels for it.

weightcheck audit examples/rms_norm.py:kernel --op examples/rms_norm.py:rms_norm --framework numpy
"""

import numpy as np

import weightcheck


@weightcheck.operation(weight="column", eps=[1e-6, 1e-5])
def rms_norm(x, weight, eps):
    """Each row over its root mean square, times a weight for each column."""
    return weight * x / ((x * x).mean() + eps).sqrt()


def kernel(x, weight, eps):
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    mean = (wide * wide).mean(-1, keepdims=True)
    return (weight * wide / np.sqrt(mean + eps)).astype(x.dtype)


def kernel_with_a_narrow_sum(x, weight, eps):
    """In half precision, its running sum is in half precision too."""
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    terms = (wide * wide / x.shape[-1]).astype(x.dtype)
    mean = terms.cumsum(-1)[..., -1:].astype(wide.dtype)
    return (weight * wide / np.sqrt(mean + eps)).astype(x.dtype)
