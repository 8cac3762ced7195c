"""The targets of each operation and dtype, the most accurate first."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from weightcheck.report.digest import Row
from weightcheck.report.faults import by_width
from weightcheck.report.ranges import Range, safe_ranges
from weightcheck.report.records import Summary


@dataclass(frozen=True)
class Entry:
    summary: Summary
    ranges: dict[str, Range]
    error: float | None  # the worst RMS error of any length, in units of u
    longest: int  # the slice that this was measured on
    rounded: float | None  # the share of results that are correctly rounded

    @property
    def score(self) -> tuple[float, float]:
        """Lowest for the best. A report of an earlier release has no errors."""
        return inf if self.error is None else self.error, -(self.rounded or 0)

    @property
    def competes(self) -> bool:
        return self.summary.status in ("pass", "warn") and self.rounded is not None


def rankings(rows: Iterable[Row]) -> dict[tuple[str, str], list[tuple[int | None, Entry]]]:
    """With each one's place, which equals share."""
    peers = defaultdict(list)
    for row in rows:
        for dtype, summary in row.summaries.items():
            if ranges := safe_ranges(summary, row.findings[dtype]):
                peers[row.op, dtype].append(_entry(summary, ranges))
    widths = by_width(dtype for _, dtype in peers)
    order = sorted(peers, key=lambda key: (key[0], widths.index(key[1])))
    return {key: _placed(peers[key]) for key in order}


def _entry(summary: Summary, ranges: dict[str, Range]) -> Entry:
    charts = summary.measured.get("charts", {})
    errors, counts = dict(charts.get("rms", ())), charts.get("ulps", {}).get("counts", ())
    rounded = round(counts[0] / sum(counts), 3) if any(counts) else None
    return Entry(
        summary, ranges, max(errors.values(), default=None), max(errors, default=0), rounded
    )


def _placed(entries: list[Entry]) -> list[tuple[int | None, Entry]]:
    scores = sorted(entry.score for entry in entries if entry.competes)
    ordered = sorted(entries, key=lambda e: (not e.competes, e.score, e.summary.status != "pass"))
    return [(scores.index(e.score) + 1 if e.competes else None, e) for e in ordered]
