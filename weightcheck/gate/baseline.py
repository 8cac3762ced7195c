"""The baseline file: the findings that are accepted, and the accuracy that is to be kept."""

import fcntl
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from math import inf
from pathlib import Path
from string import ascii_letters, digits
from typing import Any

from weightcheck.errors import UsageError, one_of
from weightcheck.gate.ratchet import MARKS, Accuracy
from weightcheck.oracles.formats import FORMATS
from weightcheck.planning.options import Options
from weightcheck.properties.case import PROFILES, Case, Setting
from weightcheck.properties.operation import Bench, Property
from weightcheck.report import files, schema
from weightcheck.report.records import Severity
from weightcheck.report.storage import case_from_data, refusing_damage, strict_data

FORMAT = 1
# Raise it when budgets, sweeps or shrinking change, so that a witness says less than it did.
RULES = 2
# So that a reason is easy to write, and to review.
OWN_LINE = ("message", "reason", "witness", "extents")
LEVELS = digits + ascii_letters  # of an error, each twice the one before

Key = tuple[str, str, str, str]  # target, operation, dtype, and "cpu" or "cuda"


@dataclass(frozen=True)
class Keyed:
    target: str
    op: str
    dtype: str
    device: str

    @property
    def key(self) -> Key:
        return self.target, self.op, self.dtype, self.device


@dataclass(frozen=True)
class Witness:
    """The run that found a fault, and the shrunk case if that is small and fails on its own."""

    seed: int
    profile: str
    order: int
    case: dict[str, Any] | None
    rules: int = 0  # under which it was found

    def restored(self, bench: Bench, prop: Property) -> Case | None:
        """Its case, if it has one that is an input under today's declaration."""
        if self.case is None:
            return None
        setting = replace(bench.setting, order=min(self.order, bench.setting.order))
        try:
            case = bench.operation.validated(case_from_data(self.case), setting, valid=prop.shrinks)
            is_inside = bench.operation.in_domain(case, setting)
            return case if is_inside != (prop.name == "outside_domain") else None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return None


@dataclass(frozen=True)
class Extent:
    """How a property fared on a list of cases. Each string has a character for each case."""

    cases: str  # a hash of their shapes and parameters
    kinds: list[str]  # of violation
    marks: str  # right, untried, or the place of its kind among LEVELS
    levels: str


@dataclass(frozen=True)
class Accepted(Keyed):
    property: str
    corner: str
    id: str
    severity: Severity
    message: str
    reason: str | None = field(default="", kw_only=True)
    witness: Witness
    extents: list[Extent] = field(default_factory=list)


@dataclass(frozen=True)
class Measured(Keyed):
    checked: list[str]  # properties
    accuracy: dict[str, Accuracy]  # of the value and of the gradient
    by_test: bool = False  # a test file asks for it, so the configuration need not
    rules: int = 0  # under which it was audited
    call: str = ""  # the expression of --call
    domain: dict[str, Any] = field(default_factory=dict)
    shapes: list[str] = field(default_factory=list)

    def as_data(self) -> dict[str, Any]:
        return {
            k: value for k, value in asdict(self).items() if value or k in ("checked", "accuracy")
        }


@dataclass(frozen=True)
class Baseline:
    environment: dict[str, Any]
    findings: list[Accepted]
    measured: list[Measured]


EMPTY = Baseline({}, [], [])

Entries = tuple[list[Accepted], Measured | None]  # all that a baseline says of one key


def as_found(setting: Setting, seed: int, profile: str) -> Setting:
    """With the cases of a witness's run. A compiled target gets the same few in every profile."""
    return replace(
        setting, seed=seed, profile=setting.profile if setting.compiled else PROFILES[profile]
    )


def read(path: Path, may_be_absent: bool = False) -> Baseline:
    if not os.path.lexists(path):
        if may_be_absent:
            return EMPTY
        raise UsageError(f"there is no baseline {path}. Write it with --update-baseline.")
    data = files.read_json(path, "baseline", FORMAT)
    del data["format"], data["kind"]
    with refusing_damage(path):
        baseline = schema.parse(Baseline, data, closed=True)
        _vet(baseline)
    return baseline


def _vet(baseline: Baseline) -> None:
    names = Counter(" ".join(entry.key) for entry in baseline.measured)
    names.update(" ".join((*f.key, f.property, f.corner)).strip() for f in baseline.findings)
    for name, times in names.items():
        if times > 1:
            raise ValueError(f"it has {times} entries for {name}")
    for keyed in (*baseline.findings, *baseline.measured):
        one_of("dtype", keyed.dtype, FORMATS)
        one_of("device", keyed.device, ("cpu", "cuda"))
    for witness in (finding.witness for finding in baseline.findings):
        Options.of({"seed": witness.seed, "profile": witness.profile, "order": witness.order})
        if witness.case is not None and not case_from_data(witness.case).arrays:
            raise ValueError("a witness has no arrays")
    for finding in baseline.findings:
        for extent in finding.extents:
            if len(extent.marks) != len(extent.levels) or extent.levels.strip(LEVELS):
                raise ValueError(f"an extent of {finding.target} lacks a level for some mark")
    for entry in baseline.measured:
        for accuracy in entry.accuracy.values():
            if not all(0 <= rms < inf for rms in accuracy.rms.values()):
                raise ValueError(f"an RMS error of {entry.target} is negative or not finite")
            if accuracy.marks.strip(MARKS):
                raise ValueError(f"the marks of {entry.target} are not all of {MARKS!r}")


def update(path: Path, fresh: Mapping[Key, Entries], environment: Mapping[str, Any]) -> None:
    """Replace these entries and keep the rest. Other processes may be doing the same."""
    with _locked(path.resolve().parent):
        old = read(path, may_be_absent=True)
        # A reason may have been written while the audit ran.
        current = {(f.key, f.property, f.corner): f for f in old.findings}
        findings = [f for f in old.findings if f.key not in fresh]
        measured = [entry for entry in old.measured if entry.key not in fresh]
        for accepted, entry in fresh.values():
            for new in accepted:
                same = current.get((new.key, new.property, new.corner))
                if same and same.witness == new.witness:
                    new = replace(new, reason=same.reason)
                findings.append(new)
            measured += [entry] if entry else []
        files.write(
            path, as_text(Baseline(old.environment | dict(environment), findings, measured))
        )


def as_text(baseline: Baseline) -> str:
    """JSON, sorted, with one line for each thing that changes on its own."""

    def dump(value: Any, **style: Any) -> str:
        return json.dumps(strict_data(value), ensure_ascii=False, allow_nan=False, **style)

    def finding(accepted: Accepted) -> str:
        data = asdict(accepted)
        if not accepted.witness.rules:
            del data["witness"]["rules"]
        lines = [f'"{key}": {dump(data.pop(key))}' for key in OWN_LINE]
        lines = lines if accepted.extents else lines[:-1]
        return ",\n   ".join([dump(data)[:-1], *lines]) + "}"

    def block(brackets: str, lines: Iterable[str]) -> str:
        return brackets[0] + ",".join(f"\n  {line}" for line in lines) + f"\n {brackets[1]}"

    versions = sorted(baseline.environment.items())
    findings = sorted(baseline.findings, key=lambda f: (f.key, f.property, f.corner))
    measured = sorted(baseline.measured, key=lambda entry: entry.key)
    parts = {
        "kind": '"baseline"',
        "format": FORMAT,
        "environment": block("{}", (f"{dump(name)}: {dump(value)}" for name, value in versions)),
        "findings": block("[]", map(finding, findings)),
        "measured": block("[]", (dump(entry.as_data()) for entry in measured)),
    }
    return "{\n" + ",\n".join(f' "{key}": {text}' for key, text in parts.items()) + "\n}\n"


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock is on the folder, since the file itself is replaced."""
    descriptor = None
    try:
        with suppress(OSError):  # some network file systems have no locks
            descriptor = os.open(folder, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)
