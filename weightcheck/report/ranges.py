"""Safe ranges: what a range map shows, less what the findings contradict."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, floor, inf, log2
from typing import Any

import numpy as np

from weightcheck.report.arrays import restored
from weightcheck.report.records import Finding, Summary

EXTREMES = ("large_values", "small_values", "extreme_gradients", "extreme_values")
OF_A_GRADIENT = re.compile("gradient|derivative|∇")


@dataclass(frozen=True)
class Range:
    low: float = 0.0
    high: float = 0.0
    fails_below: bool = True  # or else it ends with the dtype
    fails_above: bool = True
    refuted_by: Finding | None = None

    def __bool__(self) -> bool:
        return self.low < self.high

    def __str__(self) -> str:
        if self:
            return f"{self.low:.2g} to {self.high:.2g}"
        size = magnitude(self.refuted_by) if self.refuted_by else 1
        return "none" if size is None else f"none: wrong at {size:.2g}"


def safe_ranges(summary: Summary, findings: Sequence[Finding]) -> dict[str, Range]:
    """For "value" and "gradient", as far as they were mapped."""
    ranges = {
        quantity: _mapped(data) if data else Range()
        for quantity, data in summary.measured.get("range", {}).items()
    }
    for finding in findings:
        if ranges.get(quantity := _quantity(finding)):
            ranges[quantity] = _without(ranges[quantity], finding)
    return ranges


def is_extreme(finding: Finding) -> bool:
    """A wrong number, beyond the magnitudes of the working range."""
    return finding.property in EXTREMES and finding.severity == "warning" and bool(finding.mismatch)


def magnitude(finding: Finding) -> float | None:
    """The largest in its first array. A damaged case is for a replay to refuse."""
    try:
        values = restored(finding.case["arrays"][0]).astype(float)
    except (ArithmeticError, LookupError, TypeError, ValueError, zlib.error):
        return None
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _mapped(data: dict[str, Any]) -> Range:
    return Range(data["low"], data["high"], data["fails_below"], data["fails_above"])


def _quantity(finding: Finding) -> str:
    """The range that it speaks against, if any."""
    if not finding.mismatch or not (finding.severity == "error" or is_extreme(finding)):
        return ""
    if finding.property == "second_derivative":
        return ""
    words = finding.mismatch.get("quantity", finding.property)
    return "gradient" if OF_A_GRADIENT.search(words) else "value"


def _without(safe: Range, finding: Finding) -> Range:
    """Magnitude is what an extreme finding hangs on. An error may hang on anything."""
    size = magnitude(finding)
    if size is not None and not 0 < safe.low <= size <= safe.high < inf:
        return safe
    if size is None or not is_extreme(finding):
        return Range(refuted_by=finding)
    if size > 1:
        safe = replace(safe, high=2.0 ** (ceil(log2(size)) - 1), fails_above=True)
    else:
        safe = replace(safe, low=2.0 ** (floor(log2(size)) + 1), fails_below=True)
    return safe or Range(refuted_by=finding)
