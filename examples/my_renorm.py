"""A renorm with a fault that `allclose` on random inputs does not see.

weightcheck audit examples/my_renorm.py:renorm --op renorm --framework numpy --dtype float32
"""

import numpy as np


def renorm(x, p, dim, maxnorm):
    rows = np.moveaxis(x, dim, 0)
    norms = np.linalg.norm(rows.reshape(len(rows), -1), p, axis=1)
    scale = np.minimum(1, maxnorm / (norms + 1e-6))  # the eps is not declared
    return np.moveaxis(rows * scale.reshape(-1, *[1] * (x.ndim - 1)), 0, dim)
