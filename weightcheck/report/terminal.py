"""The report as the terminal shows it. All text goes through `plain`, so none of it is markup."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from typing import IO, Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from weightcheck.report import digest
from weightcheck.report.digest import count, printable
from weightcheck.report.faults import Fault, distinct_faults, evidence
from weightcheck.report.records import REGRESSIONS, Finding, Summary
from weightcheck.report.verdict import Run

STYLES = {
    "pass": "green",
    "warn": "yellow",
    "warning": "bold yellow",
    "fail": "bold red",
    "error": "bold red",
    "known": "cyan",
    "unsupported": "dim",
    "inconclusive": "magenta",
}
PIPED_WIDTH = 120
MAX_DISAGREEMENTS = 6
ON_A_GPU = ("gpu", "driver", "tf32")  # how those keys of the environment end


def make_console(file: IO[str] | None = None, stderr: bool = False) -> Console:
    console = Console(file=file, stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    return console


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def table(*headers: str | Text) -> Table:
    result = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headers))
    for header in headers:
        result.add_column(header, overflow="fold")
    return result


def standing(summary: Summary, findings: Sequence[Finding]) -> str:
    """The status of a target in one dtype, as far as a baseline does not accept its findings."""
    if not findings or summary.status not in ("fail", "warn"):
        return summary.status
    new = {finding.severity for finding in findings if not finding.known}
    return "fail" if "error" in new else "warn" if new else "known"


def as_text(report: Run) -> str:
    show(report, make_console(text := StringIO()))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def show(report: Run, console: Console) -> None:
    faults = distinct_faults(report.findings)
    if report.summaries:
        console.print(_overview(report))
    for fault in faults:
        if not fault.lead.known:
            _show_fault(console, fault)
    if not report.baseline:  # a gate speaks of what has changed
        section(console, "Where targets disagree", _disagreements(report.disagreements))
        section(console, "Left open by the mathematics, and not judged", _open(report.summaries))
    section(console, "Not checked", _unchecked(report))
    section(console, "Fixed since the baseline", digest.fixed(report))
    section(console, "Notes", report.notes)
    section(console, "Why this is no pass", report.reasons)
    console.print()
    console.print(_conclusion(report, faults), soft_wrap=True)


def _overview(report: Run) -> Table:
    findings = defaultdict(list)
    for finding in report.findings:
        findings[finding.target, finding.dtype].append(finding)
    overview = table("target", "dtype", "result", "cases", "measured")
    for row in digest.rows(report):
        for dtype, summary in row.summaries.items():
            results, status = row.results[dtype], standing(summary, findings[row.name, dtype])
            cases = [result.cases for result in results if result.property not in REGRESSIONS]
            interpreted = any(result.executed == "interpreted" for result in results)
            overview.add_row(
                plain(row.name),
                plain(dtype),
                plain(status + " (interpreted)" * interpreted, STYLES[status]),
                str(max(cases, default=0)),
                plain("; ".join(digest.measured(summary, results))),
            )
    return overview


def _show_fault(console: Console, fault: Fault) -> None:
    shown = fault.lead
    others = [dtype for dtype in fault.dtypes if dtype != shown.dtype]
    dtypes = shown.dtype + f" (also {', '.join(others)})" * bool(others)
    console.print()
    title = plain(f"  {shown.target}  {dtypes}  {shown.property}", "bold")
    console.print(plain(shown.severity.upper(), STYLES[shown.severity]) + title, soft_wrap=True)
    console.print(plain(f"  {shown.message}"), soft_wrap=True)
    for label, text in (
        *evidence(shown),
        ("cause", shown.cause),
        ("also fails", ", ".join(fault.also_fails)),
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
    shown = digest.splits(entries)[:MAX_DISAGREEMENTS]
    for entry, camps in shown:
        yield f"{entry['op']} in {entry['dtype']}, {entry['quantity']}: {entry['input']}"
        for camp in camps:
            yield f"  {camp.observed} from {', '.join(camp.targets)}: {camp.judgement}"
    if (more := len(entries) - len(shown)) > 0:
        yield f"The JSON report has {more} more."


def _open(summaries: Sequence[Summary]) -> Iterator[str]:
    for question, camps in digest.open_questions(summaries).items():
        yield question
        yield from (f"  {camp.observed} from {', '.join(camp.targets)}" for camp in camps)


def _unchecked(report: Run) -> Iterator[str]:
    for gap in digest.unchecked(report):
        which = f" ({gap.what})" * bool(gap.what)
        yield f"{gap.target} in {', '.join(gap.dtypes)}{which}: {gap.reason}"


def _conclusion(report: Run, faults: Sequence[Fault]) -> Text:
    new = Counter(fault.lead.severity for fault in faults if not fault.lead.known)
    adjective = "new " * bool(report.baseline)
    counts = ", ".join(count(new[word], adjective + word) for word in ("error", "warning"))
    notes = [f"{counts} in {count(sum(result.cases for result in report.results), 'check')}"]
    if known := len(faults) - new.total():
        notes.append(f"{known} known")
    if report.fixed:
        notes.append(f"{len(report.fixed)} fixed")
    notes += digest.coverage(report)
    notes.append(f"seed {report.seed}")
    if report.strict and new["warning"]:
        notes.append("--strict makes warnings fail")
    if not report.summaries:
        notes = ["there was nothing to check"]
    if any(result.executed == "interpreted" for result in report.results):
        notes.append("kernels were interpreted")
    notes += [f"{k} {v}" for k, v in report.environment.items() if k.endswith(ON_A_GPU)]
    if report.shard:
        notes.append(f"shard {report.shard.number}/{report.shard.count}")
    if report.interrupted:
        notes.append("interrupted")
    return plain(report.verdict.upper(), STYLES[report.verdict]) + plain(f"  {'; '.join(notes)}")
