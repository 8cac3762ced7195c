"""A weight norm that changes between commits: CHANGES names what is different about it."""

import numpy as np

CHANGES = ()


def weight_norm(v, g, dim):
    if "no float32" in CHANGES or ("no rank 5" in CHANGES and v.ndim == 5):
        raise NotImplementedError("not here")
    rows = (v if dim is None else np.moveaxis(v, dim, 0)).reshape(g.size, -1)
    squares = np.ascontiguousarray(rows * rows)
    total = squares.cumsum(1)[:, -1] if "sequential" in CHANGES else squares.sum(1)
    norm = np.sqrt(total).reshape(g.shape)
    w = v * (g / norm) if "reordered" in CHANGES else g * v / norm
    wrong = {
        "negative g": (g < 0).any(),
        "rank 4": v.ndim == 4,
        "six by two": v.shape[:2] == (6, 2),  # no case of the fixed sweep
    }
    return 2 * w if any(wrong.get(change) for change in CHANGES) else w
