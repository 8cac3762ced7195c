"""The histogram that a report draws against the exact law."""

from typing import Any

import numpy as np

from weightcheck.oracles.formats import Array, Format
from weightcheck.oracles.laws import Law
from weightcheck.properties.initializers.drawing import can_be_read, parts
from weightcheck.properties.numbers import significant
from weightcheck.properties.trial import Trial

BINS = 40
SIGMAS = 4.5  # how far an unbounded law is drawn
MARGIN = 2  # bins beyond each end, where values outside the support would show


def histogram(trial: Trial, law: Law) -> dict[str, Any]:
    can_be_read(trial)
    edges = _edges(law, trial.setting.format)
    values = np.concatenate([part.ravel() for part in parts(trial)]).astype(float)
    counts, _ = np.histogram(values[np.isfinite(values)], edges)
    expected = values.size * law.mass(edges[:-1], edges[1:])
    return {
        "law": str(law),
        "edges": [significant(edge, 5) for edge in edges.tolist()],
        "counts": counts.tolist(),
        "expected": [significant(mass, 4) for mass in expected.tolist()],
        "outside": int(values.size - counts.sum()),
    }


def _edges(law: Law, format: Format) -> Array:
    """Halfway between numbers of the format, so that rounding moves no value to another bin."""
    mean, std = law.moments
    low, high = np.clip([mean - SIGMAS * std, mean + SIGMAS * std], *law.support)
    even = low + (high - low) / (BINS - 2 * MARGIN) * np.arange(-MARGIN, BINS - MARGIN + 1)
    stored = format.round(even).astype(float)
    return np.unique(stored + np.copysign(format.ulp(stored), stored) / 2)
