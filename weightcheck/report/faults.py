"""Findings gathered into faults, and faults into causes, for every format of the report."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any

from weightcheck.report.records import Finding
from weightcheck.report.wording import mismatch_lines, number

FIRST_LIBRARIES = ("torch", "jax", "paddle")
ROUND = 3  # the turns that torch, which has the most users, gets for one of another library
GROSS = 0.1  # the relative error from which faults rank as equally harmful
MINOR = 0.01  # what an exception ranks as, since it misleads nobody, and a limit that nobody sets
COMMON = {"bfloat16", "float32", "float64"}
# One wrong law fails several of these, each on an input of its own.
LAW = {"written", "support", "mean", "scale", "shape", "positions", "resolution", "independence"}

VAGUE = re.compile(r"is (outside its error budget|not finite|off by more than chance.*)$")
LOUD = re.compile(r"\b(raised|crashed|gave no answer)\b")
FORMAT = re.compile(r"b?float\d+")
NUMBER = re.compile(r"b?float\d+|-?\d[\d.,]*(e[-+]?\d+)?")
OPENING = re.compile(r"^(the|an?|on|in|at|with|without|given|every|after|when|right|it|its|some) ")
DRAWS = re.compile(r"\s*\(\d+ draws from seed \d+\)$")
# The second form is that of earlier releases.
OUT_OF_RANGE = re.compile(r"(?:sum|may) (overflow|underflow|leave the range of) (b?float\d+)")


@dataclass(frozen=True)
class Fault:
    """One property of one target, failing in the same way in one or more dtypes."""

    findings: tuple[Finding, ...]
    followers: tuple[Finding, ...]  # of other properties, which come down to these

    @property
    def lead(self) -> Finding:
        """The finding that is shown for all: the most damaging, and then that in float32."""
        return max(self.findings[::-1], key=lambda f: (_harm(f), f.dtype == "float32"))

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


def headline(finding: Finding, worst: bool = False) -> str:
    """The message, with the two numbers in place of "outside its error budget"."""
    mismatch = finding.worst["mismatch"] if worst and finding.worst else finding.mismatch
    return with_numbers(finding.message, mismatch)


def with_numbers(message: str, mismatch: Mapping[str, Any] | None) -> str:
    if mismatch and (vague := VAGUE.search(message)):
        return f"{message[: vague.start()]}is {_in_place_of(mismatch)}"
    return message


def _in_place_of(mismatch: Mapping[str, Any]) -> str:
    return "{} where it should be {}".format(*_told_apart(mismatch["observed"], mismatch["right"]))


def at_worst(finding: Finding) -> str:
    """Nothing, if no case was found to be worse than the smallest."""
    if not (worst := finding.worst) or worst["input"] == finding.input:
        return ""
    error = worst["relative_error"]
    size = f" (relative error {error:g})" * isfinite(error)
    return f"{_in_place_of(worst['mismatch'])}{size}, given {worst['input']}"


def damage(finding: Finding) -> float:
    """The worst relative error, up to 1. What is silently wrong without a number counts as much."""
    if finding.worst:
        return min(float(finding.worst["relative_error"]), 1)
    if finding.mismatch:  # as a warning has it, or a report of an earlier release
        observed, right = float(finding.mismatch["observed"]), float(finding.mismatch["right"])
        error = abs(observed - right)
        return error / abs(right) if error < abs(right) else 1
    return MINOR if LOUD.search(finding.message) else 1


def _told_apart(*values: float | str) -> tuple[str, str]:
    """With four digits, or as many as it takes."""
    for digits in range(4, 18):
        a, b = (number(float(f"{float(value):.{digits}g}") + 0) for value in values)
        if a != b:
            break
    return a.replace("nan", "NaN"), b


def witness(finding: Finding, worst: bool = False) -> str:
    """The input, without what only a rerun needs."""
    return DRAWS.sub("", finding.worst["input"] if worst and finding.worst else finding.input)


def remarks(finding: Finding) -> list[str]:
    """Without its baseline, a finding's reason stands in for the cause."""
    if finding.known and finding.reason:
        return [*filter(None, [finding.cause]), f"Accepted: {finding.reason}"]
    return [*filter(None, [finding.reason or finding.cause, finding.documented])]


def evidence(finding: Finding) -> list[tuple[str, str]]:
    """Labelled lines: the shrunk input, what came of it, and what experiments have added."""
    lines = [("input", finding.input), *(mismatch_lines(m) if (m := finding.mismatch) else ())]
    lines += [("at worst", at_worst(finding)), ("trigger", finding.trigger)]
    lines.append(("documented", finding.documented))
    return [(label, text) for label, text in lines if text]


def distinct_faults(findings: Sequence[Finding]) -> list[Fault]:
    """New ones before those that a baseline accepts, errors before warnings, and then by harm."""
    known = {finding.id: finding.known for finding in findings}
    groups, followers = defaultdict(list), defaultdict(list)
    for f in outliers_first(findings):
        # A new finding is not hidden behind an accepted one.
        if f.same_fault_as in known and (f.known or not known[f.same_fault_as]):
            followers[f.same_fault_as].append(f)
        else:
            cause = FORMAT.sub("", f.cause)
            words = f"{f.message} {cause} {f.reason}".replace(f.dtype, "")
            groups[f.known, f.severity, f.target, f.property, f.corner, words].append(f)
    faults = (
        Fault(tuple(group), tuple(other for f in group for other in followers[f.id]))
        for group in groups.values()
    )
    return sorted(faults, key=lambda fault: (_tier(fault.lead), -_harm(fault.lead)))


def outliers_first(findings: Sequence[Finding]) -> Iterator[Finding]:
    """Of a wrong law without a cause, a value that is far out says more than a moment does."""
    unexplained = {(f.id, f.known, f.severity) for f in findings if not (f.cause or f.reason)}
    heirs = {
        f.same_fault_as: f.id
        for f in findings
        if f.property == "outliers" and (f.same_fault_as, f.known, f.severity) in unexplained
    }
    for f in findings:
        heir = heirs.get(f.same_fault_as or f.id)
        yield replace(f, same_fault_as=None if heir == f.id else heir) if heir else f


def causes(faults: Sequence[Fault]) -> list[Cause]:
    """The most harmful first. Among equals, libraries take turns, and so do tested causes."""
    found = [Cause(tuple(sorted(group, key=_weight))) for group in _alike(faults)]
    turns: Counter[Hashable] = Counter()

    def place(cause: Cause) -> tuple[object, ...]:
        tier, name = (_tier(cause.lead), -_harm(cause.lead)), library(cause.lead.target)
        mistake = _mistake(cause.lead)
        turn = turns[tier, name] + turns[tier, mistake]
        turns[tier, name] += 1 if name == "torch" else ROUND
        turns[tier, mistake] += ROUND * bool(mistake)
        return tier, turn, library_order(name)

    return sorted(sorted(found, key=lambda cause: _weight(cause.faults[0])), key=place)


def _tier(finding: Finding) -> tuple[bool, bool]:
    return finding.known, finding.severity != "error"


def _harm(finding: Finding) -> float:
    """Nobody is misled by what is documented."""
    if finding.documented:
        return 0
    return min(damage(finding), MINOR if "maxnorm=0" in finding.corner else GROSS)


def _mistake(finding: Finding) -> str:
    """The part of its cause that a model has borne out."""
    return NUMBER.sub("#", finding.cause.partition("the answer of code that ")[2])


def _weight(fault: Fault) -> tuple[object, ...]:
    """Lowest for a grossly wrong number in a common dtype, with a cause and a plain input."""
    lead = fault.lead
    is_a_number = lead.mismatch and isfinite(float(lead.mismatch["observed"]))
    harm = (-_harm(lead), not COMMON & set(fault.dtypes), not is_a_number)
    return (
        *harm,
        not (lead.reason or _mistake(lead)),
        bool(lead.corner),
        -len(fault.dtypes),
        len(witness(lead)),
        len(lead.target),
    )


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
    message, guess = (NUMBER.sub("#", text) for text in (f.message, f.cause))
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
