"""A short report of titled sections, as the terminal, Markdown and HTML show it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import StringIO
from typing import Any

from rich.console import Console
from rich.padding import Padding

from weightcheck.report.terminal import STYLES, make_console, plain, table


@dataclass(frozen=True)
class Section:
    title: str
    lead: str = ""
    entries: Sequence[tuple[str, Sequence[str]]] = ()  # a name, and what is said of it
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    lines: Sequence[str] = ()
    advice: str = ""
    on_screen: int | None = None  # how many of them the terminal shows, if not all

    def __bool__(self) -> bool:
        return bool(self.entries or self.rows or self.lines)


@dataclass(frozen=True)
class Sheet:
    subject: str
    verdict: str
    conclusion: str
    sections: Sequence[Section]


def show(report: Any, console: Console) -> None:
    sheet: Sheet = report.sheet()

    def say(text: str, indent: int, style: str = "") -> None:
        console.print(plain(" " * indent + text, style), soft_wrap=True)

    for section in sheet.sections:
        if not section or section.on_screen == 0:
            continue
        say(section.title, 0, "bold")
        if section.lead:
            say(section.lead, 2)
        for name, lines in section.entries[: section.on_screen]:
            say(name, 2, "bold")
            for line in lines:
                say(line, 4)
        if section.rows:
            rows = table(*section.headers)
            for row in section.rows[: section.on_screen]:
                rows.add_row(*(plain(x, STYLES.get(x.rpartition(" ")[2], "")) for x in row))
            console.print(Padding(rows, (0, 0, 0, 2), expand=False))
        for line in section.lines[: section.on_screen]:
            say(line, 2)
        size = max(map(len, (section.entries, section.rows, section.lines)))
        if (more := size - (section.on_screen or size)) > 0:
            say(f"and {more:,} more, which --html, --markdown and --json list", 2)
        if section.advice:
            say(section.advice, 2, "dim")
        console.print()
    verdict = plain(sheet.verdict.upper(), STYLES[sheet.verdict])
    console.print(verdict + plain(f"  {sheet.conclusion}"), soft_wrap=True)


def as_text(report: Any) -> str:
    show(report, make_console(text := StringIO()))
    return text.getvalue()


def markdown(sheet: Sheet) -> str:
    from weightcheck.render.markdown import code, section, table, text

    def lines(part: Section) -> Iterator[str]:
        yield from [text(part.lead), ""] * bool(part.lead)
        for name, said in part.entries:
            yield from (f"- {code(name)}", *(f"  - {text(line)}" for line in said))
        yield from table(part.headers, [list(map(text, row)) for row in part.rows])
        yield from [""] * bool(part.rows and part.lines)
        yield from (f"- {text(line)}" for line in part.lines)
        yield from ["", text(part.advice)] * bool(part.advice)

    blocks = [f"# weightcheck: {sheet.verdict}", text(f"{sheet.subject}: {sheet.conclusion}")]
    for part in filter(None, sheet.sections):
        blocks += section(text(part.title), list(lines(part)))
    return "\n\n".join(blocks) + "\n"


def html(sheet: Sheet) -> str:
    from weightcheck.render.html import asset, templates

    return templates().get_template("sheet.html").render(sheet=sheet, style=asset("page.css"))
