"""What the commands share: their options, and how they start and end."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from weightcheck.report.destinations import Destinations

EXIT = {"pass": 0, "fail": 1, "usage": 2, "inconclusive": 3, "internal": 4, "interrupted": 130}


def option(name: str, metavar: str | None, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


Strict = Annotated[bool, option("--strict", None, "Let warnings fail the run too.")]
Json = Annotated[Path | None, option("--json", "FILE", "Write the JSON report.")]
Html = Annotated[Path | None, option("--html", "FILE", "Write a page that needs no other file.")]
Markdown = Annotated[Path | None, option("--markdown", "FILE", "Write a summary in Markdown.")]
Junit = Annotated[Path | None, option("--junit", "FILE", "Write JUnit XML.")]


@contextmanager
def importing() -> Iterator[None]:
    """Modules make many objects and no garbage, so collecting among them is time lost."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def conclude(report: Any, show: Callable[..., None], destinations: Destinations) -> NoReturn:
    from weightcheck.report.terminal import make_console, plain

    console = make_console()
    try:
        destinations.write(report)  # first, since whoever reads the terminal may have gone
    finally:
        show(report, console)
    if page := destinations.paths.get("html"):
        console.print(plain(f"The HTML report is {page}"), soft_wrap=True)
    if getattr(report, "interrupted", False):
        raise typer.Exit(EXIT["interrupted"])
    raise typer.Exit(EXIT["internal" if getattr(report, "internal_errors", ()) else report.verdict])
