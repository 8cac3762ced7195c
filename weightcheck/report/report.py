"""The report that callers get: a run that shows itself as the terminal would."""

from weightcheck.report.records import Finding, Result, Shard, Summary
from weightcheck.report.verdict import Run

__all__ = ["Finding", "Report", "Result", "Shard", "Summary"]


class Report(Run):
    def __str__(self) -> str:
        from weightcheck.report.terminal import as_text  # rich is slow to import

        return as_text(self)

    # So that `assert report.ok, report` shows the findings.
    __repr__ = __str__
