"""What every format says about a report beside its findings, as plain text and data."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from weightcheck.oracles.conventions import Convention
from weightcheck.report.faults import Fault, by_width, causes, library, library_order, unique
from weightcheck.report.ranges import safe_ranges
from weightcheck.report.records import Finding, Result, Summary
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
    """One target, with its summary, results and findings in each dtype."""

    name: str
    op: str
    summaries: dict[str, Summary]
    results: dict[str, list[Result]]
    findings: dict[str, list[Finding]]


def rows(report: Run) -> list[Row]:
    found: dict[tuple[str, str], Row] = {}
    for s in report.summaries:
        row = found.setdefault((s.target, s.op), Row(s.target, s.op, {}, {}, {}))
        row.summaries[s.dtype], row.results[s.dtype], row.findings[s.dtype] = s, [], []
    for result in report.results:
        found[result.target, result.op].results[result.dtype].append(result)
    for finding in report.findings:
        found[finding.target, finding.op].findings[finding.dtype].append(finding)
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
    if (fewer := len(causes(faults))) < len(faults):
        sentences.append(f"They come down to {count(fewer, 'cause')}.")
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


def fixed(entries: Iterable[dict[str, Any]]) -> Iterator[str]:
    where = defaultdict(list)
    for entry in entries:
        corner = f" ({entry['corner']})" * bool(entry["corner"])
        where[entry["target"], entry["property"] + corner].append(entry["dtype"])
    return (f"{target} in {', '.join(each)}: {what}" for (target, what), each in where.items())


def notes(report: Run) -> tuple[list[str], list[str]]:
    """The two that open a report, and the rest. Among many, one about a single target does not."""
    targets = tuple(f"{summary.target} " for summary in report.summaries)
    few = len(report.notes) <= 2
    opening = [note for note in report.notes if few or not note.startswith(targets)][:2]
    return opening, [note for note in report.notes if note not in opening]


def measured(row: Row, dtype: str) -> Iterator[str]:
    summary, results = row.summaries[dtype], row.results[dtype]
    if safe := safe_ranges(summary, row.findings[dtype]).get("value"):
        yield f"results right from {safe}"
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
