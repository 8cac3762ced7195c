"""The report as the terminal shows it. All text goes through `plain`, so none of it is markup."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from textwrap import shorten
from typing import IO, Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from weightcheck.report import digest
from weightcheck.report.digest import count, printable
from weightcheck.report.faults import (
    OUT_OF_RANGE,
    Fault,
    by_width,
    distinct_faults,
    evidence,
    headline,
    unique,
    witness,
)
from weightcheck.report.gaps import Gap, gaps
from weightcheck.report.ranges import is_extreme, magnitude
from weightcheck.report.records import REGRESSIONS, Finding, Summary
from weightcheck.report.verdict import Run, listed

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
MAX_ROWS = 8  # of the overview, beyond which those that pass are only counted
MAX_GAPS = 3  # that are spelled out, unless gaps are why the run is no pass
BRIEF = 72  # characters of an input or a reason, within a line
ACCEPTED = " is accepted without an error"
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
    """What fails the run is shown in full. The rest gets a line, and the reports have more."""
    faults = distinct_faults(report.findings)
    _show_overview(console, report)
    new = [fault for fault in faults if not fault.lead.known]
    failing = [fault for fault in new if fault.lead.severity == "error" or report.strict]
    for fault in failing:
        _show_fault(console, fault)
    if failing and not report.baseline:  # a gate speaks of what has changed
        section(console, "Where targets disagree", _disagreements(report.disagreements))
    _show_warnings(console, new[len(failing) :])
    section(console, "Fixed since the baseline", digest.fixed(report.fixed))
    section(console, "Notes", report.notes)
    _show_gaps(console, report)
    section(console, "Why this is no pass", report.reasons)
    console.print()
    console.print(_conclusion(report, faults), soft_wrap=True)


def _show_overview(console: Console, report: Run) -> None:
    overview, counted = table("target", "dtype", "result", "cases", "measured"), Counter[str]()
    for row in digest.rows(report):
        for dtype, summary in row.summaries.items():
            results, status = row.results[dtype], standing(summary, row.findings[dtype])
            cases = [result.cases for result in results if result.property not in REGRESSIONS]
            words = status + " (interpreted)" * any(r.executed == "interpreted" for r in results)
            if status in ("pass", "known") and len(report.summaries) > MAX_ROWS:
                counted[words] += 1
                continue
            overview.add_row(
                plain(row.name),
                plain(dtype),
                plain(words, STYLES[status]),
                str(max(cases, default=0)),
                plain("; ".join(digest.measured(row, dtype))),
            )
    if overview.rows:
        console.print(overview)
    if counted:
        audits = count(counted.total(), "more audit" if overview.rows else "audit")
        tally = ", ".join(f"{n:,} {words}" for words, n in counted.most_common())
        console.print(plain(f"{audits}, each of one target in one dtype: {tally}"), soft_wrap=True)


def _title(severity: str, *words: str) -> Text:
    return plain(severity.upper(), STYLES[severity]) + plain("  ".join(["", *words]), "bold")


def _show_fault(console: Console, fault: Fault) -> None:
    shown = fault.lead
    others = [dtype for dtype in fault.dtypes if dtype != shown.dtype]
    dtypes = shown.dtype + f" (also {', '.join(others)})" * bool(others)
    console.print()
    console.print(_title(shown.severity, shown.target, dtypes, shown.property), soft_wrap=True)
    console.print(plain(f"  {shown.message}"), soft_wrap=True)
    for label, text in (
        *evidence(shown),
        ("cause", shown.cause),
        ("also fails", ", ".join(fault.also_fails)),
        ("reproduce", shown.command or ""),
    ):
        if text:  # unwrapped, so that a command can be copied
            console.print(plain(f"  {label:11}", "dim") + plain(text), soft_wrap=True)


def _show_warnings(console: Console, faults: Sequence[Fault]) -> None:
    """A line for each. A target's extreme magnitudes share one, and so does its invalid input."""
    lines = defaultdict(list)
    for place, fault in enumerate(faults):
        lead = fault.lead
        is_lenient = lead.property.startswith("invalid_") and lead.message.endswith(ACCEPTED)
        kind = "extreme" if is_extreme(lead) else "lenient" if is_lenient else place
        lines[lead.target, kind].append(fault)
    if lines:
        console.print()
    for (target, kind), group in lines.items():
        findings, lead = [f for fault in group for f in fault.findings], group[0].lead
        if kind == "extreme":
            words = f"wrong at extreme magnitudes: {', '.join(_extremes(findings))}"
        elif kind == "lenient":
            what = unique(f.message.removesuffix(ACCEPTED) for f in findings)
            words = f"accepts {', '.join(what)} without an error"
        else:
            given = f", given {shorten(witness(lead), BRIEF, placeholder=' …')}"
            words = headline(lead) + given * bool(lead.input)
        dtypes = ", ".join(by_width(f.dtype for f in findings))
        title = _title("warning", target, dtypes, ", ".join(unique(f.property for f in findings)))
        many = f" ({len(group)} warnings)" * (len(group) > 1)
        console.print(title + plain(f"  {words}{many}"), soft_wrap=True)


def _extremes(findings: Sequence[Finding]) -> Iterator[str]:
    """The magnitudes nearest to 1, with the dtype whose range a sum leaves there."""
    nearest: dict[tuple[bool, str], float] = {}
    for f in findings:
        if size := magnitude(f):
            step = OUT_OF_RANGE.search(f.cause)
            key = size > 1, f"{step[1]} in {step[2]}" if step else ""
            nearest[key] = (min if size > 1 else max)(size, nearest.get(key, size))
    for (_, why), size in sorted(nearest.items(), key=lambda entry: entry[1]):
        yield f"{size:.2g}" + f" ({why})" * bool(why)


def _show_gaps(console: Console, report: Run) -> None:
    """One line, and below it why whole audits, or an inconclusive run, checked so little."""
    found = [gap for gap in gaps(report) if gap.kind != "library"]  # a note names those
    own = [gap for gap in found if gap.kind != "run"]
    spelled = [gap for gap in own if gap.kind == "whole"][:MAX_GAPS]
    if report.verdict == "inconclusive":
        spelled = own
    rest = [gap for gap in own if gap not in spelled]
    phrases = [gap.what for gap in found if gap.kind == "run"]
    phrases += map(_in_brief, rest[:MAX_GAPS])
    phrases += [count(len(rest) - MAX_GAPS, "smaller gap")] * (len(rest) > MAX_GAPS)
    if found:
        console.print()
        line = f": {'; '.join(phrases)}. --html FILE has the details." * bool(phrases)
        console.print(plain("Not checked", "bold") + plain(line), soft_wrap=True)
    for gap in spelled:
        which = f"{listed(gap.targets)} in {', '.join(gap.dtypes)}"
        what = f" ({gap.what})" * (gap.kind == "part")
        console.print(plain(f"  {which}{what}: {gap.reason}"), soft_wrap=True)


def _in_brief(gap: Gap) -> str:
    whose = gap.targets[0] if len(gap.targets) == 1 else count(len(gap.targets), "target")
    reason = gap.reason.removeprefix("some cases are unsupported: ")
    part = "part of " * (reason != gap.reason)
    return f"{part}{gap.what} of {whose} ({shorten(reason, BRIEF, placeholder=' …')})"


def section(console: Console, title: str, lines: Iterable[str]) -> None:
    for number, line in enumerate(lines):
        if number == 0:
            console.print()
            console.print(plain(title, "bold"))
        console.print(Padding(plain(line), (0, 0, 0, 2), expand=False), soft_wrap=False)


def _disagreements(entries: Sequence[dict[str, Any]]) -> Iterator[str]:
    splits = digest.splits(entries)
    shown = [s for s in splits if any(c.verdict == "wrong" for c in s[1])][:MAX_DISAGREEMENTS]
    for entry, camps in shown:
        yield f"{entry['op']} in {entry['dtype']}, {entry['quantity']}: {entry['input']}"
        for camp in camps:
            yield f"  {camp.observed} from {', '.join(camp.targets)}: {camp.judgement}"
    if shown and (more := len(entries) - len(shown)):
        yield f"The JSON report has {more} more."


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
