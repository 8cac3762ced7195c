"""Findings gathered into faults, and faults into causes, for every format of the report."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from weightcheck.report.records import Finding
from weightcheck.report.wording import mismatch_lines, number

FIRST_LIBRARIES = ("torch", "jax", "paddle")
WIDE = {"float32", "float64"}
# One wrong law fails several of these, each on an input of its own.
LAW = {"written", "support", "mean", "scale", "shape", "positions", "resolution", "independence"}

VAGUE = re.compile(r"is (outside its error budget|not finite|off by more than chance.*)$")
LOUD = re.compile(r"\b(raised|crashed|gave no answer)\b")
NUMBER = re.compile(r"b?float\d+|-?\d[\d.,]*(e[-+]?\d+)?")
OPENING = re.compile(r"^(the|an?|on|in|at|with|without|given|every|after|when|right|it|its|some) ")
DRAWS = re.compile(r"\s*\(\d+ draws from seed \d+\)$")
OUT_OF_RANGE = re.compile(r"may (overflow|leave the range of) b?float\d+")
TRAITS = re.compile(r"\s*The simplest failing case found has .*?\.(?=\s|$)")


@dataclass(frozen=True)
class Fault:
    """One property of one target, failing in the same way in one or more dtypes."""

    findings: tuple[Finding, ...]
    followers: tuple[Finding, ...]  # of other properties, which come down to these

    @property
    def lead(self) -> Finding:
        """The finding that is shown for all."""
        return next((f for f in self.findings if f.dtype == "float32"), self.findings[-1])

    @property
    def dtypes(self) -> list[str]:
        return unique(finding.dtype for finding in self.findings)

    @property
    def also_fails(self) -> list[str]:
        return unique(finding.property for finding in self.followers)


@dataclass(frozen=True)
class Cause:
    """Faults of one library that look alike, the most telling first."""

    faults: tuple[Fault, ...]

    @property
    def lead(self) -> Finding:
        return self.faults[0].lead

    @property
    def targets(self) -> list[str]:
        return unique(fault.lead.target for fault in self.faults)

    @property
    def ops(self) -> list[str]:
        return unique(fault.lead.op for fault in self.faults)

    @property
    def dtypes(self) -> list[str]:
        return by_width(dtype for fault in self.faults for dtype in fault.dtypes)


def unique(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def by_width(dtypes: Iterable[str]) -> list[str]:
    return sorted(set(dtypes), key=lambda name: (name[-2:], len(name)))


def library(target: str) -> str:
    """The file or module of a user's target, or the prefix of a built-in one."""
    return target.rpartition(":")[0] or target.partition("/")[0]


def libraries(target: str) -> list[str]:
    """Its own, after the framework whose code it is, as in compiled/torch.renorm or torch.nn:X."""
    place = target.removeprefix("compiled/").partition(":")[0]
    package = place.partition(".")[0] if not place.endswith(".py") else ""
    return unique([package] * (package in FIRST_LIBRARIES) + [library(target)])


def library_order(name: str) -> tuple[int, bool, str]:
    """The frameworks first, and our references last."""
    return (*FIRST_LIBRARIES, name).index(name), name.startswith("ref-"), name


def release(target: str, environment: Mapping[str, Any]) -> str:
    """The version of the target's library, where the report has it."""
    name = libraries(target)[0].partition(".")[0]
    return f"{name} {environment[name]}" if name in environment else ""


def sentence(words: str) -> str:
    """With a capital, unless it begins with a name from the code."""
    return OPENING.sub(lambda word: word[0].capitalize(), words)


def headline(finding: Finding) -> str:
    """The message, with the two numbers in place of "outside its error budget"."""
    message = finding.message
    if finding.mismatch and (vague := VAGUE.search(message)):
        observed, right = _told_apart(finding.mismatch["observed"], finding.mismatch["right"])
        return f"{message[: vague.start()]}is {observed} where it should be {right}"
    return message


def _told_apart(*values: float | str) -> tuple[str, str]:
    """With four digits, or as many as it takes."""
    for digits in range(4, 18):
        a, b = (number(float(f"{float(value):.{digits}g}") + 0) for value in values)
        if a != b:
            break
    return a.replace("nan", "NaN"), b


def witness(finding: Finding) -> str:
    """The input, without what only a rerun needs."""
    return DRAWS.sub("", finding.input)


def remarks(finding: Finding) -> list[str]:
    """Without its baseline, as in a survey, a finding's reason stands in for the likely cause."""
    if finding.known and finding.reason:
        return [*filter(None, [finding.cause]), f"Accepted: {finding.reason}"]
    return [*filter(None, [finding.reason or finding.cause])]


def evidence(finding: Finding) -> list[tuple[str, str]]:
    """Labelled lines: the shrunk input, and what came of it."""
    lines = [("input", finding.input), *(mismatch_lines(m) if (m := finding.mismatch) else ())]
    return [(label, text) for label, text in lines if text]


def distinct_faults(findings: Sequence[Finding]) -> list[Fault]:
    """New ones before those that a baseline accepts, and errors before warnings."""
    known = {finding.id: finding.known for finding in findings}
    groups, followers = defaultdict(list), defaultdict(list)
    for f in findings:
        # A new finding is not hidden behind an accepted one.
        if f.same_fault_as in known and (f.known or not known[f.same_fault_as]):
            followers[f.same_fault_as].append(f)
        else:
            cause = OUT_OF_RANGE.sub(r"\1", f.cause)
            words = f"{f.message} {cause} {f.reason}".replace(f.dtype, "")
            groups[f.known, f.severity, f.target, f.property, f.corner, words].append(f)
    faults = (
        Fault(tuple(group), tuple(other for f in group for other in followers[f.id]))
        for group in groups.values()
    )
    return sorted(faults, key=lambda fault: _tier(fault.lead))


def causes(faults: Sequence[Fault]) -> list[Cause]:
    """The libraries take turns, so that each one's worst fault is near the top."""
    found = [Cause(tuple(sorted(group, key=_weight))) for group in _alike(faults)]
    turns: Counter[Hashable] = Counter()

    def place(cause: Cause) -> tuple[object, ...]:
        tier, name = _tier(cause.lead), library(cause.lead.target)
        turns[tier, name] += 1
        return tier, turns[tier, name], library_order(name)

    return sorted(sorted(found, key=lambda cause: _weight(cause.faults[0])), key=place)


def _tier(finding: Finding) -> tuple[bool, bool]:
    return finding.known, finding.severity != "error"


def _weight(fault: Fault) -> tuple[object, ...]:
    """Lowest for a silent and gross error, in a common dtype, on an ordinary, short input."""
    lead = fault.lead
    gross = not LOUD.search(lead.message)
    if lead.mismatch:
        observed, right = float(lead.mismatch["observed"]), float(lead.mismatch["right"])
        gross = not abs(observed - right) <= 0.01 * abs(right)
    harm = (not WIDE & set(fault.dtypes), not gross, bool(lead.corner), -len(fault.dtypes))
    return *harm, not (lead.reason or lead.cause), len(witness(lead)), len(lead.target)


def _alike(faults: Sequence[Fault]) -> list[list[Fault]]:
    """Faults that share a mark are in one group."""
    groups: list[tuple[set[Hashable], list[Fault]]] = []
    for fault in faults:
        scope = (_tier(fault.lead), library(fault.lead.target))
        marks: set[Hashable] = {(scope, mark) for f in fault.findings for mark in _marks(f)}
        members = [fault]
        for group in [group for group in groups if group[0] & marks]:
            groups.remove(group)
            marks, members = marks | group[0], group[1] + members
        groups.append((marks, members))
    return [members for _, members in groups]


def _marks(f: Finding) -> Iterator[Hashable]:
    if f.reason:  # someone has looked into it, which beats any likeness
        yield f.reason
        return
    message, guess = (NUMBER.sub("#", text) for text in (f.message, TRAITS.sub("", f.cause)))
    of_law = f.property in LAW and "draws" in f.case.get("parameters", ())
    yield f.op, f.property, f.corner, witness(f)
    yield f.op, f.property, f.corner, message, NUMBER.sub("#", f.cause)
    if OUT_OF_RANGE.search(f.cause):  # such an intermediate spoils several properties
        yield f.op, f.dtype, guess
    if of_law:
        yield f.target, f.dtype
        yield f.dtype, f.property, message
    elif not VAGUE.search(f.message) or (guess and f.severity == "warning"):
        yield f.property, f.corner, message, guess  # words that say enough for any operation
