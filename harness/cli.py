"""The command line."""

import io
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar

import typer
from rich.console import Console

from weightcheck import listing, plan, storage, terminal
from weightcheck.errors import UsageError
from weightcheck.models.command import examine as examine_model
from weightcheck.models.report import ModelReport
from weightcheck.models.report import show as show_model
from weightcheck.options import DEFAULT_TIMEOUT, Options, parse_assignments, parse_seed
from weightcheck.oracles.formats import FORMATS
from weightcheck.progress import TerminalProgress
from weightcheck.records import Report
from weightcheck.replay import replay as replay_report
from weightcheck.runner import Runner

R = TypeVar("R", Report, ModelReport)

EXIT = {"pass": 0, "fail": 1, "usage": 2, "inconclusive": 3, "interrupted": 130}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def option(name: str, metavar: str | None, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


Strict = Annotated[bool, option("--strict", None, "Let warnings fail the run too.")]
Json = Annotated[Path | None, option("--json", "FILE", "Write the JSON report.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"weightcheck {version('weightcheck')}")
        raise typer.Exit


@app.callback()
def weightcheck(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Check numerical code against high-precision oracles, with derived error budgets.

    Exit status: 0 pass, 1 fail, 2 wrong usage, 3 nothing could be checked.
    """


@app.command()
def audit(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TARGET]...",
            help="file.py:function, module:function, or a built-in name or glob. "
            "Default: every built-in whose library is installed.",
            show_default=False,
        ),
    ] = None,
    op: Annotated[str | None, option("--op", "NAME", "What the function computes.")] = None,
    framework: Annotated[
        str | None, option("--framework", "NAME", "Whose arrays it takes.")
    ] = None,
    dtypes: Annotated[
        list[str] | None,
        option("--dtype", "NAME", f"{', '.join(FORMATS)}. Repeatable; default all."),
    ] = None,
    device: Annotated[str, option("--device", "NAME", "cpu (default), cuda or cuda:N.")] = "cpu",
    order: Annotated[
        int | None, option("--order", "0|1|2", "Highest derivative. Default 1 where there are any.")
    ] = None,
    convention: Annotated[
        str | None, option("--convention", "NAME", "What it claims to compute. Default textbook.")
    ] = None,
    assignments: Annotated[
        list[str] | None, option("--set", "KEY=VALUE", "Set a convention key. Repeatable.")
    ] = None,
    in_place: Annotated[
        bool, option("--in-place", None, "The result is written into the first array.")
    ] = False,
    profile: Annotated[
        str, option("--profile", "NAME", "quick, standard (default) or deep.")
    ] = "standard",
    seed: Annotated[str, option("--seed", "N|random", "Fixes the cases. Default 0.")] = "0",
    strict: Strict = False,
    timeout: Annotated[
        float, option("--timeout", "SECONDS", f"Limit for one call. Default {DEFAULT_TIMEOUT:g}.")
    ] = DEFAULT_TIMEOUT,
    jobs: Annotated[int | None, option("--jobs", "N", "Number of workers.")] = None,
    json: Json = None,
) -> None:
    """Check implementations, and shrink each fault to a tiny input."""
    options = Options(
        op=op,
        framework=framework,
        dtypes=dtypes or tuple(FORMATS),
        device=device,
        order=order,
        convention=convention,
        keys=parse_assignments(assignments or []),
        in_place=in_place,
        profile=profile,
        seed=parse_seed(seed),
        strict=strict,
        timeout=timeout,
        jobs=jobs,
    )
    units = plan.units(plan.select(targets or [], options), options)
    if json:
        storage.prepare_output(json)
    with TerminalProgress(len(units)) as progress:
        report = Runner(options, progress).audit(units)
    _conclude(report, terminal.show, json)


@app.command()
def replay(
    path: Annotated[Path, typer.Argument(metavar="REPORT.json", show_default=False)],
    strict: Strict = False,
    timeout: Annotated[
        float | None, option("--timeout", "SECONDS", "Limit for one call. Default: the report's.")
    ] = None,
    json: Json = None,
) -> None:
    """Rerun a report's failing cases against today's code."""
    if json:
        storage.prepare_output(json)
    with TerminalProgress() as progress:
        report = replay_report(path, timeout, strict, progress)
    _conclude(report, terminal.show, json)


@app.command()
def model(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:FACTORY",
            help="A function that returns a torch, Paddle, flax or keras model.",
            show_default=False,
        ),
    ],
    expect: Annotated[
        str | None,
        option("--expect", "SCHEME", "Check against torch, paddle, flax, keras or reset."),
    ] = None,
    against: Annotated[
        str | None, option("--against", "OTHER.py:FACTORY", "Compare with another model.")
    ] = None,
    seeds: Annotated[
        int | None, option("--seeds", "N", "How often to build it. Default 4 to 64, by its size.")
    ] = None,
    seed: Annotated[str, option("--seed", "N|random", "The first seed. Default 0.")] = "0",
    timeout: Annotated[
        float, option("--timeout", "SECONDS", "Limit for all builds of one model. Default 900.")
    ] = 900,
    json: Json = None,
) -> None:
    """Say which law each parameter of a model starts from."""
    if json:
        storage.prepare_output(json)
    report = examine_model(source, against, expect, parse_seed(seed), seeds, timeout)
    _conclude(report, show_model, json)


@app.command("list")
def list_all() -> None:
    """Show the operations, properties, conventions and built-in targets."""
    listing.show_all(terminal.make_console())


def _conclude(report: R, show: Callable[[R, Console], None], json: Path | None) -> NoReturn:
    try:
        if json:  # first, since whoever reads the terminal may have gone
            storage.write(json, storage.to_json(report))
    finally:
        show(report, terminal.make_console())
    interrupted = isinstance(report, Report) and report.interrupted
    raise typer.Exit(EXIT["interrupted" if interrupted else report.verdict])


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled job keeps its results
    sys.setswitchinterval(2e-4)  # a worker that has answered should not wait long for the oracle
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="weightcheck")
    except UsageError as error:
        terminal.make_console(stderr=True).print(terminal.plain(f"Error: {error}"), soft_wrap=True)
        sys.exit(EXIT["usage"])
