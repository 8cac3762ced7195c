"""The report as the terminal shows it. All text goes through `plain`, so none of it is markup."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from typing import IO, Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from weightcheck.records import Finding, Report, Result, Summary
from weightcheck.wording import mismatch_lines, nested

STYLES = {
    "pass": "green",
    "warn": "yellow",
    "warning": "bold yellow",
    "fail": "bold red",
    "error": "bold red",
    "unsupported": "dim",
    "inconclusive": "magenta",
}
PIPED_WIDTH = 120
MAX_DISAGREEMENTS = 6


def make_console(file: IO[str] | None = None, stderr: bool = False) -> Console:
    console = Console(file=file, stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    return console


def plain(text: str, style: str = "") -> Text:
    """Control characters are shown, not obeyed."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), style)


def table(*headers: str | Text) -> Table:
    result = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headers))
    for header in headers:
        result.add_column(header, overflow="fold")
    return result


def as_text(report: Report) -> str:
    show(report, make_console(text := StringIO()))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def show(report: Report, console: Console) -> None:
    if report.summaries:
        console.print(_overview(report))
    for group in _distinct_faults(report.findings):
        _show_fault(console, group, report.findings)
    section(console, "Where targets disagree", _disagreements(report.disagreements))
    section(console, "Left open by the mathematics, and not judged", _open(report.summaries))
    section(console, "Not checked", _unchecked(report))
    console.print()
    console.print(_conclusion(report), soft_wrap=True)


def _overview(report: Report) -> Table:
    results = defaultdict(list)
    for result in report.results:
        results[result.target, result.dtype].append(result)
    overview = table("target", "dtype", "result", "cases", "measured")
    for summary in report.summaries:
        cases = max((result.cases for result in results[summary.target, summary.dtype]), default=0)
        overview.add_row(
            plain(summary.target),
            summary.dtype,
            plain(summary.status, STYLES[summary.status]),
            str(cases),
            "; ".join(_measured(summary, results[summary.target, summary.dtype])),
        )
    return overview


def _measured(summary: Summary, results: Sequence[Result]) -> Iterator[str]:
    if span := summary.measured.get("range", {}).get("value"):
        yield f"right from {span['low']:.2g} to {span['high']:.2g}"
    if arithmetic := summary.measured.get("arithmetic"):
        yield arithmetic
    most = max(results, key=lambda result: result.samples, default=None)
    if most and most.samples:
        yield f"{most.samples:,} values"
        if most.detectable_scale_error and summary.status != "fail":
            yield f"would see a scale {100 * most.detectable_scale_error:.2g}% off"


def _distinct_faults(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Errors first. One group holds the same fault in several dtypes."""
    groups = defaultdict(list)
    for finding in findings:
        if not finding.same_fault_as:
            words = f"{finding.message} {finding.cause}".replace(finding.dtype, "")
            groups[finding.severity, finding.target, finding.property, words].append(finding)
    return sorted(groups.values(), key=lambda group: group[0].severity)


def _show_fault(console: Console, group: Sequence[Finding], findings: Sequence[Finding]) -> None:
    shown = next((finding for finding in group if finding.dtype == "float32"), group[-1])
    others = [finding.dtype for finding in group if finding is not shown]
    ids = {finding.id for finding in group}
    followers = dict.fromkeys(f.property for f in findings if f.same_fault_as in ids)
    dtypes = shown.dtype + f" (also {', '.join(others)})" * bool(others)
    console.print()
    title = plain(f"  {shown.target}  {dtypes}  {shown.property}", "bold")
    console.print(plain(shown.severity.upper(), STYLES[shown.severity]) + title, soft_wrap=True)
    console.print(plain(f"  {shown.message}"), soft_wrap=True)
    for label, text in (
        ("input", shown.input),
        *(mismatch_lines(shown.mismatch) if shown.mismatch else ()),
        ("cause", shown.cause),
        ("also fails", ", ".join(followers)),
        ("reproduce", shown.command or ""),
    ):
        if text:  # unwrapped, so that a command can be copied
            console.print(plain(f"  {label:11}", "dim") + plain(text), soft_wrap=True)


def section(console: Console, title: str, lines: Iterable[str]) -> None:
    for number, line in enumerate(lines):
        if number == 0:
            console.print()
            console.print(plain(title, "bold"))
        console.print(Padding(plain(line), (0, 0, 0, 2), expand=False), soft_wrap=False)


def _disagreements(entries: Sequence[dict[str, Any]]) -> Iterator[str]:
    """One for each way in which the targets split, those with a wrong answer first."""
    splits: dict[object, dict[str, Any]] = {}
    for entry in sorted(entries, key=lambda entry: entry["dtype"] != "float32"):
        verdicts = tuple((answer["target"], answer["verdict"]) for answer in entry["answers"])
        splits.setdefault((entry["quantity"], verdicts), entry)
    ranked = sorted(
        splits.values(), key=lambda e: all(a["verdict"] != "wrong" for a in e["answers"])
    )
    for entry in ranked[:MAX_DISAGREEMENTS]:
        yield f"{entry['op']} in {entry['dtype']}, {entry['quantity']}: {entry['input']}"
        camps = defaultdict(list)
        for answer in entry["answers"]:
            camps[answer["verdict"], answer["convention"]].append(answer)
        for (verdict, convention), camp in camps.items():
            names = ", ".join(answer["target"] for answer in camp)
            judgement = (
                "not judged" if verdict == "open" else f"{verdict} by the {convention} convention"
            )
            yield f"  {nested(camp[0]['observed'])} from {names}: {judgement}"
    if (more := len(entries) - len(ranked[:MAX_DISAGREEMENTS])) > 0:
        yield f"The JSON report has {more} more."


def _open(summaries: Sequence[Summary]) -> Iterator[str]:
    answers: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for summary in summaries:
        for entry in summary.measured.get("open", ()):
            observed = entry["observed"]
            if isinstance(observed, list):  # to a precision that every dtype shares
                observed = nested([float(f"{value:.2g}") + 0 for value in observed])
            answers[entry["question"]][observed][summary.target] = None
    for question, camps in answers.items():
        yield question
        yield from (f"  {observed} from {', '.join(names)}" for observed, names in camps.items())


def _unchecked(report: Report) -> Iterator[str]:
    whole = {(s.target, s.dtype): s.detail for s in report.summaries if s.detail}
    failed = {(s.target, s.dtype) for s in report.summaries if s.status == "fail"}
    reasons: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (target, dtype), detail in whole.items():
        reasons[target, detail][dtype] = []
    for result in report.results:
        if result.detail and (result.target, result.dtype) not in whole:
            behind_failure = (result.target, result.dtype) in failed and result.status != "pass"
            detail = result.detail
            if behind_failure and detail.startswith(("hidden by", "too few")):
                detail = "hidden by the errors above"
            reasons[result.target, detail][result.dtype].append(result.property)
    for (target, detail), by_dtype in reasons.items():
        properties = dict.fromkeys(name for names in by_dtype.values() for name in names)
        which = ", ".join(properties) if len(properties) < 6 else f"{len(properties)} properties"
        which = f" ({which})" * bool(properties)
        yield f"{target} in {', '.join(by_dtype)}{which}: {detail}"


def _conclusion(report: Report) -> Text:
    faults = Counter(group[0].severity for group in _distinct_faults(report.findings))
    counts = ", ".join(f"{faults[s]} {s}{'s' * (faults[s] != 1)}" for s in ("error", "warning"))
    checks = sum(result.cases for result in report.results)
    notes = [f"{counts} in {checks:,} check{'s' * (checks != 1)}", f"seed {report.seed}"]
    if report.strict and faults["warning"]:
        notes.append("--strict makes warnings fail")
    if report.interrupted:
        notes.append("interrupted")
    if not report.summaries:
        notes = ["there was nothing to check"]
    return plain(report.verdict.upper(), STYLES[report.verdict]) + plain(f"  {'; '.join(notes)}")
