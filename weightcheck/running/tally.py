"""How one property has fared."""

from dataclasses import dataclass, field
from math import inf
from typing import Any

from weightcheck.properties.case import Case
from weightcheck.properties.confirmation import confirm
from weightcheck.properties.domain import Domain
from weightcheck.properties.inquiry import Inquiry
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import (
    Judged,
    NotJudged,
    Outside,
    Refused,
    Unsupported,
    Violation,
)
from weightcheck.properties.trial import Trial
from weightcheck.report.records import Stage, Status

TINY = 256  # elements of a slice; a target that takes no longer one has earned no pass
FIRST = 12  # cases, which every property sees
CONFIRMED_EVERY = 32  # cases, of which mpmath judges one
AFFORDABLE = 2**10  # what that may cost


@dataclass(eq=False)
class Tally:
    """It ends with its first failure. Another tally may go on, outside the corners of that."""

    prop: Property
    needed: int
    cases: int = 0
    informative: int = 0
    unsupported: int = 0
    confirmed: int = 0  # passing cases that mpmath judged too
    longest: int = 0  # slice that was judged
    declined: int = 0  # the longest slice that was
    outside: int = 0  # cases that the domain rules out
    offered: int = 0  # cases, whether or not they were due
    budget_used: float = 0.0
    latest: float = 0.0  # the share of its budget that the latest case used
    samples: int = 0
    scale_error: float = inf
    finished: bool = False
    obstacle: str = ""
    refusal: str = ""  # of an optional form, which counts against no property
    failure: tuple[Case, Violation] | None = None
    first: tuple[Case, Violation] | None = None  # the same, before it was shrunk
    inquiry: Inquiry = field(default_factory=Inquiry)
    found_by: Stage = "sweep"
    corners: frozenset[str] = frozenset()  # of the failure
    avoided: frozenset[str] = frozenset()  # the corners of this property's earlier failures
    follows: "Tally | None" = None  # the failure that this one comes down to
    cause: str | None = None
    under_each_configuration: bool = False  # of an autotuner, it fails
    domain: Domain | None = None  # for a refusal: where the target does not raise
    explained_by: list[dict[str, Any]] = field(default_factory=list)

    @property
    def only_tiny(self) -> bool:
        return self.finished and not self.failure and 0 < self.longest <= TINY < self.declined

    @property
    def is_ruled_out(self) -> bool:
        """By the domain, which has none of the property's own cases."""
        return bool(self.prop.cases) and self.finished and self.outside == self.offered

    @property
    def status(self) -> Status:
        if self.failure:
            return "fail" if self.prop.severity == "error" else "warn"
        if self.finished and self.informative >= self.needed and not self.only_tiny:
            return "pass"
        return "unsupported" if self.unsupported and not self.informative else "inconclusive"

    @property
    def detail(self) -> str:
        if self.only_tiny:
            return f"every slice of more than {TINY} elements was declined: {self.obstacle}"
        if self.status == "inconclusive" and self.finished:
            return self.obstacle or "too few cases could be judged"
        if self.status == "pass" and self.unsupported:
            return f"some cases are unsupported: {self.obstacle}"
        return "" if self.failure else self.obstacle

    def is_due(self) -> bool:
        """Whether it sees the next case. The first are small, so even a costly check sees those."""
        number, self.offered, self.latest = self.offered, self.offered + 1, 0.0
        return not self.failure and (number < FIRST or number % self.prop.every == 0)

    def check(self, trial: Trial) -> Violation | None:
        try:
            judged = self.prop.check(trial)
        except Violation as violation:
            self.cases += 1
            return violation.with_traceback(None)
        except Unsupported as reason:
            self.unsupported += 1
            self.obstacle = self.obstacle or str(reason)
            self.declined = max(self.declined, self._length(trial))
        except Refused as refusal:
            self.refusal = str(refusal)
        except Outside:
            self.outside += 1
        except NotJudged:
            pass
        else:
            self.cases += 1
            self.informative += judged.informative
            self.latest = judged.budget_used
            self.budget_used = max(self.budget_used, judged.budget_used)
            self.samples += judged.samples
            self.scale_error = min(self.scale_error, judged.scale_error)
            self.longest = max(self.longest, self._length(trial))
            self._confirm(judged, trial)
        return None

    def _length(self, trial: Trial) -> int:
        """Only for the properties that see the whole working range."""
        prop = self.prop
        sees_all = prop.every == 1 and (prop.decisive or prop.against or prop.name == "runs")
        if prop.cases or not sees_all:
            return 0
        return trial.operation.slice_length(trial.case, trial.setting)

    def _confirm(self, judged: Judged, trial: Trial) -> None:
        due = judged.informative and self.cases > self.confirmed * CONFIRMED_EVERY
        if due and judged.nearest and judged.nearest.expected.cost <= AFFORDABLE:
            confirm(judged.nearest, trial.setting.format)
            self.confirmed += 1
