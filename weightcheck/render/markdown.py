"""The report as Markdown, short enough for a job summary. Scripts and plots are left out."""

import re
from collections.abc import Iterable, Iterator, Sequence

from weightcheck.report import digest
from weightcheck.report.digest import Camp, count, printable
from weightcheck.report.faults import (
    Cause,
    causes,
    distinct_faults,
    evidence,
    headline,
    remarks,
    witness,
)
from weightcheck.report.gaps import gaps
from weightcheck.report.ranges import safe_ranges
from weightcheck.report.verdict import Run

IN_FULL = 10  # causes; the others get a line each
MAX_DISAGREEMENTS = 12
FOLD_FROM = 25  # lines, from which a section is folded
NAMED = 6  # targets of a gap
LONGEST = 600  # characters of a text that may come from a target

ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# An underscore inside a word is harmless. The colons and the dot would make links and emoji.
MARKUP = re.compile(r"[&<>\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")
LIST_MARK = re.compile(r"^(\d*)([-+=.)])")
STATUS = {"fail": "**fail**"}


def render(report: Run) -> str:
    faults = distinct_faults(report.findings)
    found, fixed = causes(faults), digest.fixed(report.fixed)
    opening, notes = digest.notes(report)
    blocks = [
        f"# weightcheck: {report.verdict}",
        text(digest.conclusion(report, faults)),
        *map(text, opening),
        *section("Faults that matter most", [_in_full(c) for c in found[:IN_FULL]], "\n\n"),
        *section("Other faults", [f"- {_in_brief(c)}" for c in found[IN_FULL:]]),
        *section("Fixed since the baseline", [f"- {text(x)}" for x in fixed]),
        *section("Verdicts", _matrix(report)),
        *section("Safe ranges", _ranges(report)),
        *section("Where targets disagree", list(_disagreements(report))),
        *section("Left open by the mathematics", list(_open(report))),
        *section("Conventions", _conventions(report)),
        *section("Not checked", _unchecked(report)),
        *section("More notes" if opening else "Notes", [f"- {text(note)}" for note in notes]),
        *section("This run", [f"- {text(k)}: {code(v)}" for k, v in digest.about(report)]),
    ]
    return "\n\n".join(blocks) + "\n"


def text(words: str) -> str:
    """On one line, with nothing that Markdown or HTML would act on."""
    escaped = MARKUP.sub(lambda m: ENTITIES.get(m[0], f"\\{m[0]}"), _short(words).strip())
    return LIST_MARK.sub(r"\1\\\2", escaped)


def code(words: str) -> str:
    """A code span, unless it could end early or split a table's cell."""
    shown = printable(words)
    return f"`{shown}`" if re.fullmatch(r"[^`|<]+", shown) else text(words)


def _short(words: str) -> str:
    return printable(words if len(words) <= LONGEST else f"{words[:LONGEST]}…")


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(code, names))


def section(title: str, lines: Sequence[str], gap: str = "\n") -> Iterator[str]:
    if lines:
        yield f"## {title}"
        body = gap.join(lines)
        folded = f"<details><summary>Show</summary>\n\n{body}\n\n</details>"
        yield body if len(lines) < FOLD_FROM else folded


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return lines and [f"| {' | '.join(map(text, headers))} |", f"{'|---' * len(headers)}|", *lines]


def _badge(cause: Cause) -> str:
    lead = cause.lead
    what, many = (
        "known " * lead.known + "documented " * bool(lead.documented) + lead.severity,
        len(cause.faults),
    )
    return f"{count(many, what) if many > 1 else what} in {text(', '.join(cause.dtypes))}"


def _in_full(cause: Cause) -> str:
    lead, others = cause.lead, cause.targets[1:]
    sentences = [f"{_badge(cause).capitalize()}."]
    sentences += [f"Likewise in {_names(others)}."] * bool(others)
    sentences += map(text, remarks(lead))
    lines = [("property", f"{lead.property} in {lead.dtype}"), *evidence(lead)]
    block = [f"{label:11}{_short(words)}" for label, words in lines]
    block += [f"reproduce  {printable(lead.command)}"] * bool(lead.command)
    # Each line begins with a label, so none can close the fence.
    return "\n".join(
        [
            f"### {code(lead.target)}: {text(headline(lead, worst=True))}\n",
            f"{' '.join(sentences)}\n",
            "```text",
            *block,
            "```",
        ]
    )


def _in_brief(cause: Cause) -> str:
    lead = cause.lead
    given = f", given {code(_short(witness(lead, worst=True)))}" * bool(lead.input)
    return f"{_names(cause.targets)} ({_badge(cause)}): {text(headline(lead, worst=True))}{given}"


def _matrix(report: Run) -> list[str]:
    dtypes = digest.dtypes(report)
    ran = {(r.target, r.dtype): r.executed for r in report.results if r.executed != "cpu"}

    def cell(row: digest.Row, dtype: str) -> str:
        if not (summary := row.summaries.get(dtype)):
            return ""
        how = f" ({text(executed)})" if (executed := ran.get((row.name, dtype))) else ""
        return STATUS.get(summary.status, text(summary.status)) + how

    rows = digest.ranked(report)
    cells = ([code(r.name), text(r.op), *(cell(r, dtype) for dtype in dtypes)] for r in rows)
    return table(["target", "operation", *dtypes], cells)


def _ranges(report: Run) -> list[str]:
    dtypes = digest.dtypes(report)

    def cell(row: digest.Row, dtype: str) -> str:
        ranges = safe_ranges(s, row.findings[dtype]) if (s := row.summaries.get(dtype)) else {}
        if len({str(safe) for safe in ranges.values()}) == 1:
            return text(str(ranges.popitem()[1]))
        return text("; ".join(f"{quantity} {safe}" for quantity, safe in ranges.items()))

    rows = ([code(r.name), *(cell(r, dtype) for dtype in dtypes)] for r in digest.ranked(report))
    return table(["target", *dtypes], (row for row in rows if any(row[1:])))


def _camps(camps: Iterable[Camp]) -> Iterator[str]:
    for camp in camps:
        answer = code(_short(camp.observed))
        yield f"  - {answer} from {_names(camp.targets)}: {text(camp.judgement)}"


def _disagreements(report: Run) -> Iterator[str]:
    shown = digest.splits(report.disagreements)[:MAX_DISAGREEMENTS]
    for entry, camps in shown:
        title = text(f"{entry['op']} in {entry['dtype']}, {entry['quantity']}")
        yield f"- {title}: {code(entry['input'])}"
        yield from _camps(camps)
    if more := len(report.disagreements) - len(shown):
        yield f"\nThe JSON report has {more} more."


def _open(report: Run) -> Iterator[str]:
    for question, camps in digest.open_questions(report.summaries).items():
        yield f"- {text(question)}"
        yield from _camps(camps)


def _conventions(report: Run) -> list[str]:
    rows = (
        [text(name), code(keys), _names(targets)]
        for (name, keys), targets in digest.conventions(report).items()
        if keys
    )
    return table(["convention", "differs from the textbook in", "targets"], rows)


def _unchecked(report: Run) -> list[str]:
    def whose(targets: list[str]) -> str:
        return _names(targets) if len(targets) <= NAMED else count(len(targets), "target")

    rows = (
        [text(gap.what), whose(gap.targets), text(", ".join(gap.dtypes)), text(gap.reason)]
        for gap in gaps(report)
    )
    return table(["what", "targets", "dtypes", "why"], rows)
