"""What an audit yields. Every renderer reads these records and nothing else."""

from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT = 1

Severity = Literal["error", "warning"]
Status = Literal["pass", "fail", "warn", "unsupported", "inconclusive"]
Stage = Literal["sweep", "further", "search"]
Verdict = Literal["pass", "fail", "inconclusive"]

JUDGED = ("pass", "warn", "fail")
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
    found_by: Stage = "sweep"  # the part of the audit whose case failed first
    domain: dict[str, Any] | None = None  # for a refusal: where the target does not raise
    worst: dict[str, Any] | None = None  # the most damaging case found, for an error in a value
    trigger: str = ""  # what sets it off, from experiments on the target
    documented: str = ""  # where its library says that it behaves so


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
