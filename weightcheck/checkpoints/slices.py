"""A layer's weights as slices."""

import numpy as np

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array, Format
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.case import Case

PART = 2**23  # elements in one call, unless a single slice is longer


def split(case: Case, slicing: Slicing) -> list[Case]:
    """Whole slices in the layer's own layout, on which a framework's choice of kernel depends."""
    count = -(-slicing.count // max(PART // slicing.length, 1))
    v, g = (np.array_split(x, count, case.parameters["dim"] or 0) for x in case.arrays.values())
    return [case.with_arrays(v=v[k], g=g[k]) for k in range(count)]


def rounded(case: Case, format: Format) -> Case:
    return case.with_arrays(
        **{k: np.ascontiguousarray(format.round(x)) for k, x in case.arrays.items()}
    )


def rows_of(case: Case, *arrays: Array) -> list[Array]:
    slicing = Slicing.of(case.first.shape, case.parameters["dim"], Convention())
    return [slicing.rows(array) for array in arrays]


def norms(rows: Array) -> Array:
    """Scaled by the peak, so that no square overflows."""
    peak = np.abs(rows).max(1, keepdims=True)
    scaled = rows / np.where(np.isfinite(peak) & (peak > 0), peak, 1)
    return np.asarray(peak[:, 0] * np.sqrt(np.einsum("ij,ij->i", scaled, scaled)))


def relative_errors(observed: Array, right: Array) -> Array:
    distance = norms(observed.astype(right.dtype) - right)
    errors = np.where(distance == 0, 0, distance / norms(right)).astype(np.float64)
    return np.where(np.isnan(errors), np.inf, errors)


def indices(marks: Array) -> list[int]:
    return list(np.flatnonzero(marks).tolist())
