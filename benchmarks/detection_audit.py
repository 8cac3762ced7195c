"""What the benchmarks of detection share: the sets, and an audit that ends with its verdict."""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from weightcheck.running.examination import Examination

TESTS = Path(__file__).parents[1] / "tests"
sys.path[:0] = [str(TESTS), str(TESTS / "targets")]

from support import TARGETS, bench_for, bench_of, marked  # noqa: E402

__all__ = ["UpToFirstFinding", "bench_for", "bench_of", "members", "sets"]


def sets(kind):
    return sorted(path.stem.removeprefix(f"{kind}_") for path in TARGETS.glob(f"{kind}_*.py"))


def members(kind, parts=(), frameworks=()):
    """(set, framework, name, function) for the faulty or the correct implementations."""
    for part in sets(kind):
        if not parts or part in parts:
            for framework, name, function in marked(kind, part):
                imported = bool(function.mark.breaks) != (kind == "faulty")
                if not imported and (not frameworks or framework in frameworks):
                    yield part, framework, name, function


class _Settled(Exception):
    pass


class UpToFirstFinding(Examination):
    """Leaves out what cannot change the verdict: shrinking, diagnosis and measurements."""

    def __init__(self, bench, severities=("error",)):
        super().__init__(bench)
        self.severities = severities

    def verdict(self, only=None):
        """One of "error", "warning", "pass" and "inconclusive"."""
        with suppress(_Settled), np.errstate(all="ignore"):
            self.audit(only)
        if self.finding:
            return self.finding.prop.severity
        errors = [tally for tally in self.tallies.values() if tally.prop.severity == "error"]
        return "pass" if any(tally.status == "pass" for tally in errors) else "inconclusive"

    @property
    def finding(self):
        return next((t for t in self.failures if t.prop.severity in self.severities), None)

    def _fail(self, tally, case, violation):
        super()._fail(tally, case, violation)
        if self.finding:
            raise _Settled

    def _reduce(self, tally, case, violation):
        pass

    def _diagnose(self):
        if "warning" in self.severities:
            self._own_cases("warning")
        raise _Settled
