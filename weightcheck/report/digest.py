"""What every format says about a report beside its findings, as plain text and data."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from weightcheck.oracles.conventions import Convention
from weightcheck.report.faults import Fault, by_width, library, library_order, unique
from weightcheck.report.records import Result, Summary
from weightcheck.report.verdict import Run, share_judged
from weightcheck.report.wording import nested, number


def printable(text: object, keep: str = "") -> str:
    """Control characters are shown, not obeyed."""
    whole = str(text)
    if whole.isprintable():
        return whole
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in whole)


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


@dataclass(frozen=True)
class Row:
    """One target, with its summary and results in each dtype."""

    name: str
    op: str
    summaries: dict[str, Summary]
    results: dict[str, list[Result]]


def rows(report: Run) -> list[Row]:
    found: dict[tuple[str, str], Row] = {}
    for s in report.summaries:
        row = found.setdefault((s.target, s.op), Row(s.target, s.op, {}, {}))
        row.summaries[s.dtype], row.results[s.dtype] = s, []
    for result in report.results:
        found[result.target, result.op].results[result.dtype].append(result)
    return list(found.values())


def ranked(report: Run) -> list[Row]:
    """The targets that fail, then those that warn, then the rest."""

    def rank(row: Row) -> tuple[object, ...]:
        statuses = {summary.status for summary in row.summaries.values()}
        worst = 0 if "fail" in statuses else 1 if "warn" in statuses else 2
        return worst, library_order(library(row.name))

    return sorted(rows(report), key=rank)


def dtypes(report: Run) -> list[str]:
    return by_width(summary.dtype for summary in report.summaries)


def conclusion(report: Run, faults: Sequence[Fault]) -> str:
    if not report.summaries:
        return "There was nothing to check."
    tally = Counter((fault.lead.known, fault.lead.severity) for fault in faults)

    def amounts(known: bool) -> str:
        return " and ".join(count(tally[known, word], word) for word in ("error", "warning"))

    checks = count(sum(result.cases for result in report.results), "check")
    targets = count(len({result.target for result in report.results}), "target")
    found = amounts(False)
    if faults and faults[-1].lead.known:
        all_known = f"{amounts(True)}, all of which the baseline accepts"
        some = f"{found} that are new. The baseline accepts another {amounts(True)}"
        found = all_known if faults[0].lead.known else some
    sentences = [f"{checks} of {targets} found {found}."]
    if report.strict and tally[False, "warning"]:
        sentences.append("--strict makes warnings fail.")
    if report.interrupted:
        sentences.append("The run was interrupted.")
    sentences += (f"{words[0].upper()}{words[1:]}." for words in coverage(report))
    return " ".join([*sentences, *report.reasons])


def coverage(report: Run) -> Iterator[str]:
    """How much of the working range was judged, if not all."""
    quick = report.profile == "quick"
    if (share := share_judged(report)) < 1:
        whole = "the quick profile's part of the working range" if quick else "the working range"
        yield f"judged {min(round(100 * share), 99)}% of {whole}"
    elif quick and report.results:
        yield "judged the quick profile's part of the working range"


def about(report: Run) -> list[tuple[str, str]]:
    """How to make the same report again."""
    facts = {"command": report.command, "seed": report.seed, "profile": report.profile}
    facts |= {"device": report.device, "baseline": report.baseline or ""}
    if shard := report.shard:
        facts["shard"] = f"{shard.number}/{shard.count}"
    facts |= report.environment
    return [(name, str(value)) for name, value in facts.items() if value != ""]


def fixed(report: Run) -> Iterator[str]:
    where = defaultdict(list)
    for entry in report.fixed:
        corner = f" ({entry['corner']})" * bool(entry["corner"])
        where[entry["target"], entry["property"] + corner].append(entry["dtype"])
    return (f"{target} in {', '.join(each)}: {what}" for (target, what), each in where.items())


def measured(summary: Summary, results: Sequence[Result]) -> Iterator[str]:
    if safe := summary.measured.get("range", {}).get("value"):
        yield f"right from {span(safe)}"
    if arithmetic := summary.measured.get("arithmetic"):
        yield arithmetic
    most = max(results, key=lambda result: result.samples, default=None)
    if most and most.samples:
        yield f"{most.samples:,} values"
        if most.detectable_scale_error and summary.status != "fail":
            yield f"would see a scale {100 * most.detectable_scale_error:.2g}% off"


def outcomes(results: Sequence[Result]) -> list[tuple[str, str]]:
    """The properties of one target in one dtype, by status."""
    by_status = defaultdict(list)
    for r in results:
        used = f", {r.budget_used:.0%} of the budget" * (r.budget_used >= 0.005)
        how = f" ({r.cases:,}{used})" if r.status == "pass" else f" ({r.detail})" * bool(r.detail)
        by_status[r.status].append(r.property + how)
    labels = {"pass": "pass (cases)"}
    return [(labels.get(status, status), ", ".join(names)) for status, names in by_status.items()]


def ranges(targets: Iterable[Row]) -> list[tuple[Row, dict[str, dict[str, Any]]]]:
    """The targets that have range maps, with those by dtype and then by quantity."""
    found = (
        (row, {dtype: s.measured.get("range", {}) for dtype, s in row.summaries.items()})
        for row in targets
    )
    return [(row, maps) for row, maps in found if any(maps.values())]


def span(safe: dict[str, Any] | None) -> str:
    return f"{safe['low']:.2g} to {safe['high']:.2g}" if safe else "not even at 1"


@dataclass(frozen=True)
class Camp:
    """Targets that give the same answer."""

    observed: str
    targets: list[str]
    verdict: str = "open"
    convention: str = ""

    @property
    def judgement(self) -> str:
        judged = f"{self.verdict} by the {self.convention} convention"
        return "not judged" if self.verdict == "open" else judged


def splits(entries: Sequence[dict[str, Any]]) -> list[tuple[dict[str, Any], list[Camp]]]:
    """One disagreement for each way in which the targets split, those with a wrong answer first."""
    distinct: dict[object, dict[str, Any]] = {}
    for entry in sorted(entries, key=lambda entry: entry["dtype"] != "float32"):
        verdicts = tuple((answer["target"], answer["verdict"]) for answer in entry["answers"])
        distinct.setdefault((entry["quantity"], verdicts), entry)
    found = [(entry, _camps(entry["answers"])) for entry in distinct.values()]
    return sorted(found, key=lambda split: all(camp.verdict != "wrong" for camp in split[1]))


def _camps(answers: Iterable[dict[str, Any]]) -> list[Camp]:
    camps: dict[object, Camp] = {}
    for answer in answers:
        camp = Camp(nested(answer["observed"]), [], answer["verdict"], answer["convention"])
        key = (camp.verdict, camp.convention, _roughly(answer["observed"]))
        camps.setdefault(key, camp).targets.append(answer["target"])
    return list(camps.values())


def _roughly(observed: Any) -> str:
    """To a precision that every dtype shares."""
    if not isinstance(observed, list):
        return str(observed)
    return nested([float(f"{float(value):.2g}") + 0 for value in observed])


def open_questions(summaries: Sequence[Summary]) -> dict[str, list[Camp]]:
    answers: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for summary in summaries:
        for entry in summary.measured.get("open", ()):
            answers[entry["question"]][_roughly(entry["observed"])].append(summary.target)
    return {
        question: [Camp(observed, unique(names)) for observed, names in camps.items()]
        for question, camps in answers.items()
    }


@dataclass(frozen=True)
class Gap:
    """What was not checked of one target, for one reason."""

    target: str
    op: str
    dtypes: list[str]
    properties: list[str]  # none, if the target as a whole went unchecked
    reason: str

    @property
    def what(self) -> str:
        many = len(self.properties) > 5
        return f"{len(self.properties)} properties" if many else ", ".join(self.properties)


def unchecked(report: Run) -> list[Gap]:
    whole = {(s.target, s.dtype): s for s in report.summaries if s.detail}
    failed = {(s.target, s.dtype) for s in report.summaries if s.status == "fail"}
    reasons: dict[tuple[str, str, str], dict[str, list[str]]] = defaultdict(dict)
    for s in whole.values():
        reasons[s.target, s.op, s.detail][s.dtype] = []
    for r in report.results:
        if r.detail and (r.target, r.dtype) not in whole:
            behind_failure = (r.target, r.dtype) in failed and r.status != "pass"
            hidden = behind_failure and r.detail.startswith(("hidden by", "too few"))
            reason = "hidden by the errors above" if hidden else r.detail
            reasons[r.target, r.op, reason].setdefault(r.dtype, []).append(r.property)
    return [
        Gap(target, op, list(by_dtype), unique(n for ns in by_dtype.values() for n in ns), reason)
        for (target, op, reason), by_dtype in reasons.items()
    ]


def conventions(report: Run) -> dict[tuple[str, str], list[str]]:
    """The targets under each convention's name and the keys that differ from the textbook."""
    textbook, found = Convention(), defaultdict(list)
    for target in report.targets:
        keys = " ".join(
            f"{key}={number(value)}"
            for key, value in target["keys"].items()
            if value != getattr(textbook, key, None)
        )
        found[target["convention"] if keys else "textbook", keys].append(target["name"])
    return dict(sorted(found.items(), key=lambda entry: (not entry[0][1], entry[0])))
