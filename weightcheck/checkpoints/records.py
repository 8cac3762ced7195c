"""What `weightcheck checkpoint` yields. Slices are named by their index along dim."""

from dataclasses import dataclass, field
from typing import Any

from weightcheck.report.records import Status, Verdict


@dataclass(frozen=True)
class Hazards:
    """What a dtype does to a layer's slices, whatever the framework."""

    dtype: str
    rounding_error: float | None  # of the weight, from storing v and g in the dtype
    zero: list[int]
    overflow: list[int]
    underflow: list[int]
    not_finite: list[int]


@dataclass(frozen=True)
class Accuracy:
    """One target on one layer in one dtype."""

    target: str
    dtype: str
    status: Status
    error: float | None = None  # the largest relative L2 error of a judged slice
    worst_slice: int | None = None
    wrong: list[int] = field(default_factory=list)  # beyond the budget
    unjudged: list[int] = field(default_factory=list)  # the dtype leaves their result undefined
    not_finite: list[int] = field(default_factory=list)  # in the result, whether judged or not
    detail: str = ""


@dataclass(frozen=True)
class Layer:
    """A pair, read along one dim."""

    name: str
    v: str
    g: str
    shape: tuple[int, ...]
    g_shape: tuple[int, ...]
    stored: str
    dim: int | None
    ambiguous: list[int | None]  # every dim that fits, if there are several
    slices: int
    length: int
    hazards: list[Hazards]
    results: list[Accuracy]


@dataclass(frozen=True)
class Measured:
    file: str
    tensors: int
    strict: bool
    environment: dict[str, Any]
    layers: list[Layer]
    skipped: list[str]
    with_nan: list[str]
    interrupted: bool = False
    kind: str = "checkpoint"

    @property
    def verdict(self) -> Verdict:
        statuses = {result.status for layer in self.layers for result in layer.results}
        if "fail" in statuses or (self.strict and ("warn" in statuses or self.with_nan)):
            return "fail"
        return "pass" if statuses & {"pass", "warn"} and not self.interrupted else "inconclusive"
