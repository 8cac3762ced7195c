"""What a comparison of two checkpoints yields."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from weightcheck.report.records import Verdict

Status = Literal["differs", "unpaired", "broken", "ambiguous", "unread", "agrees", "set aside"]
Step = Literal["layout", "weight norm", "batch norm", "regrouping", "dtype", "precision"]


@dataclass(frozen=True)
class Remark:
    """Against two weights whose values agree."""

    cause: str = ""  # of a certain difference
    doubt: str = ""  # what must be so for them to be the same


@dataclass(frozen=True)
class Difference:
    """The worst slice that is out of bounds, and its farthest element."""

    side: str  # whose slices are counted: "original" or "port"
    dim: int | None
    slices: int
    wrong: int
    worst_slice: int
    error: float  # its relative L2 error
    port: float
    original: float


@dataclass(frozen=True)
class Side:
    name: str
    shape: tuple[int, ...]
    dtype: str
    tensors: list[str]  # that the effective weight is made of


@dataclass(frozen=True)
class Match:
    """An effective weight, and its partner if it has one."""

    port: Side | None
    original: Side | None
    status: Status
    paired_by: str = ""
    steps: dict[Step, str] = field(default_factory=dict)  # between the two
    detail: str = ""
    cause: str = ""
    difference: Difference | None = None


@dataclass(frozen=True, repr=False)
class Comparison:
    port: str
    original: str
    frameworks: tuple[str | None, str | None]
    strict: bool
    environment: dict[str, Any]
    weights: list[Match]
    warnings: list[str]
    notes: list[str]
    interrupted: bool = False
    kind: str = "comparison"

    @property
    def counts(self) -> Counter[str]:
        return Counter(match.status for match in self.weights)

    @property
    def verdict(self) -> Verdict:
        counts = self.counts
        if counts["differs"] or counts["unpaired"]:
            return "fail"
        if self.strict and (counts["broken"] or self.warnings):
            return "fail"
        is_open = counts["broken"] or counts["ambiguous"] or counts["unread"] or self.interrupted
        return "pass" if counts["agrees"] and not is_open else "inconclusive"

    @property
    def ok(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.ok
