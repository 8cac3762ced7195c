"""What a dtype does to a layer's slices, whatever the framework."""

from collections.abc import Sequence

import numpy as np

from weightcheck.checkpoints.records import Hazards
from weightcheck.checkpoints.slices import indices, norms, relative_errors, rounded, rows_of
from weightcheck.oracles.formats import Array, Format
from weightcheck.properties.case import Case


def hazards(parts: Sequence[Case], format: Format) -> Hazards:
    errors, *marks = map(
        np.concatenate, zip(*(_risks(part, format) for part in parts), strict=True)
    )
    worst = float(np.nanmax(errors)) if not np.isnan(errors).all() else None
    return Hazards(format.name, worst, *map(indices, marks))


def _risks(part: Case, format: Format) -> tuple[Array, ...]:
    """For each slice: the error of rounding its weights, then the marks of `Hazards`."""
    (v, g), (narrow_v, narrow_g) = _wide_rows(part), _wide_rows(rounded(part, format))
    finite, zero = np.isfinite(v).all(1) & np.isfinite(g).all(1), ~v.any(1)
    exact = (v * v).sum(1)
    kept = format.round(narrow_v * narrow_v).astype(np.float64).sum(1)
    overflow = finite & ((kept > format.largest) | np.isinf(narrow_g[:, 0]))
    # Two roundings lose at most 3u of a square that stays normal.
    lost = (exact < format.smallest_normal) | (np.abs(kept - exact) > 4 * format.roundoff * exact)
    errors = relative_errors(
        narrow_g * (narrow_v / norms(narrow_v)[:, None]), g * (v / norms(v)[:, None])
    )
    ordinary = finite & ~zero
    marks = (zero, overflow, ordinary & lost & ~overflow, ~finite)
    return np.where(ordinary, errors, np.nan), *map(np.asarray, marks)


def _wide_rows(case: Case) -> list[Array]:
    return [rows.astype(np.float64) for rows in rows_of(case, *case.arrays.values())]
