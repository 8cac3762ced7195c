"""What an audit yields. Every renderer reads these records and nothing else."""

from dataclasses import dataclass, field
from typing import Any, Literal

from weightcheck.verdict import JUDGED as JUDGED
from weightcheck.verdict import why_inconclusive, why_strict_fails

FORMAT = 1

Severity = Literal["error", "warning"]
Status = Literal["pass", "fail", "warn", "unsupported", "inconclusive"]
Verdict = Literal["pass", "fail", "inconclusive"]

REGRESSIONS = ("rms_error", "coverage")  # the properties that compare a run with a baseline


@dataclass(frozen=True)
class Result:
    """One property of one target in one dtype."""

    target: str
    op: str
    dtype: str
    property: str
    status: Status
    executed: str
    cases: int
    informative: int  # cases that a trivial answer would have failed
    unsupported: int
    budget_used: float  # the largest error ÷ budget among the cases that passed
    samples: int  # random values that were looked at
    detectable_scale_error: float | None  # the smallest that the audit of a sampler would have seen
    detail: str  # why anything went unchecked
    confirmed: int = 0  # passing cases that mpmath judged too


@dataclass(frozen=True)
class Finding:
    id: str
    target: str
    op: str
    dtype: str
    property: str
    severity: Severity
    message: str
    elements: int
    input: str
    mismatch: dict[str, Any] | None
    explained_by: list[dict[str, Any]]
    cause: str
    same_fault_as: str | None  # the id of a finding that this one follows from
    command: str | None
    script: str | None = field(repr=False)
    case: dict[str, Any] = field(repr=False)  # empty if it compares the run with a baseline
    corner: str = ""  # what sets its input apart, where one property has several faults
    known: bool = False  # a baseline accepts it
    reason: str = ""  # why, in the baseline's words
    confirmed: bool | None = None  # its right value is mpmath's, or exact; None if it has none


@dataclass(frozen=True)
class Summary:
    """One target in one dtype."""

    target: str
    op: str
    dtype: str
    status: Status
    detail: str = ""
    measured: dict[str, Any] = field(default_factory=dict)
    own: bool = False  # the target is no built-in
    named: list[str] = field(default_factory=list)  # of "dtype", "gradient", "second_derivative"
    only_tiny: bool = False  # the target declined every slice that is not


@dataclass(frozen=True)
class Shard:
    """One part of a run."""

    number: int  # from 1
    count: int
    plan: str  # a hash of the whole run, which its shards share
    positions: list[int]  # of this part's summaries in the whole


@dataclass(repr=False)
class Report:
    seed: int
    profile: str
    device: str
    strict: bool
    timeout: float
    environment: dict[str, Any]
    targets: list[dict[str, Any]]
    summaries: list[Summary] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    disagreements: list[dict[str, Any]] = field(default_factory=list)
    interrupted: bool = False
    complete: bool = True  # false if a shard is missing, or a replay could not reach a finding
    command: str = ""  # that made this report
    fixed: list[dict[str, Any]] = field(default_factory=list)  # a baseline's findings that are gone
    notes: list[str] = field(default_factory=list)  # on what the run left out
    baseline: str | None = None  # the file that the run was compared with
    shard: Shard | None = None
    orphans: list[str] = field(default_factory=list)  # a baseline's targets that are not configured
    newcomers: list[str] = field(default_factory=list)  # the run's targets that the baseline lacks
    renamed: list[str] = field(default_factory=list)  # those of them with an orphan's operation
    internal_errors: list[str] = field(default_factory=list)  # where weightcheck itself failed

    @property
    def failing(self) -> list[Finding]:
        """The findings that fail the run."""
        return [f for f in self.findings if not f.known and (f.severity == "error" or self.strict)]

    @property
    def verdict(self) -> Verdict:
        if self.failing or any(why_strict_fails(self)):
            return "fail"
        checked = any(s.status in JUDGED and not s.only_tiny for s in self.summaries)
        whole = self.complete and not self.interrupted and not any(why_inconclusive(self))
        return "pass" if checked and whole else "inconclusive"

    @property
    def reasons(self) -> list[str]:
        """What keeps the run from passing, beside its findings."""
        return [*why_strict_fails(self), *why_inconclusive(self)]

    @property
    def ok(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        from weightcheck.terminal import as_text

        return as_text(self)

    # So that `assert report.ok, report` shows the findings.
    __repr__ = __str__
