"""The command line. Each command imports what it needs, so that the others start quickly."""

import signal
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from weightcheck.cli import streams
from weightcheck.cli.checkpoint import checkpoint
from weightcheck.cli.model import model
from weightcheck.cli.shared import (
    EXIT,
    Html,
    Json,
    Junit,
    Markdown,
    Strict,
    conclude,
    importing,
    option,
)
from weightcheck.defaults import DEFAULT_TIMEOUT, SWITCH_INTERVAL
from weightcheck.errors import UsageError, describe_failure
from weightcheck.report.destinations import Destinations

MANY_AUDITS = 100  # of one target in one dtype, each of which may take a minute
EVERYTHING = """\
No target is named and there is no [tool.weightcheck], so this audits {} built-ins.
That will take hours. Press Ctrl-C, and name your own code, or narrow it:
  weightcheck audit kernel.py:function --op layer_norm --framework torch
  weightcheck audit 'torch/*' --op layer_norm --dtype float32 --profile quick"""

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"weightcheck {version('weightcheck')}")
        raise typer.Exit


@app.callback()
def weightcheck(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Check numerical code against high-precision oracles, with derived error budgets.

    Exit status: 0 pass, 1 fail, 2 wrong usage, 3 too little could be checked, 4 weightcheck
    itself failed.
    """


@app.command()
def audit(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TARGET]...",
            help="file.py:function, module:function, a layer class, or a built-in name or glob. "
            "Default: those of [tool.weightcheck], or else every built-in that is installed.",
            show_default=False,
        ),
    ] = None,
    op: Annotated[
        str | None,
        option("--op", "NAME", "What the function computes: a name, or file.py:operation."),
    ] = None,
    framework: Annotated[
        str | None, option("--framework", "NAME", "Whose arrays it takes.")
    ] = None,
    reference: Annotated[
        str | None,
        option(
            "--reference", "TARGET", "Plain torch or NumPy code that is right, in place of --op."
        ),
    ] = None,
    inputs: Annotated[
        str | None,
        option(
            "--inputs", "TARGET", "A function that returns example arguments for the reference."
        ),
    ] = None,
    call: Annotated[
        str | None,
        option("--call", "EXPRESSION", 'How to call it, such as "f(x, weight, eps=eps)".'),
    ] = None,
    dtypes: Annotated[
        list[str] | None,
        option("--dtype", "NAME", "float16, bfloat16, float32, float64. Repeatable; default all."),
    ] = None,
    device: Annotated[
        str | None, option("--device", "NAME", "cpu (default), cuda or cuda:N.")
    ] = None,
    order: Annotated[
        int | None, option("--order", "0|1|2", "Highest derivative. Default 1 where there are any.")
    ] = None,
    convention: Annotated[
        str | None, option("--convention", "NAME", "What it claims to compute. Default textbook.")
    ] = None,
    assignments: Annotated[
        list[str] | None, option("--set", "KEY=VALUE", "Set a convention key. Repeatable.")
    ] = None,
    domain: Annotated[
        list[str] | None,
        option(
            "--domain",
            "KEY=VALUE[,VALUE...]",
            "What it claims to handle: rank, min_length, max_length, length_multiple, views, "
            "mixed_dtypes, or an argument. Repeatable.",
        ),
    ] = None,
    shapes: Annotated[
        list[str] | None,
        option("--shape", "4096x1x3x3", "A shape of the first array to check as well. Repeatable."),
    ] = None,
    in_place: Annotated[
        bool, option("--in-place", None, "The result is written into the first array.")
    ] = False,
    profile: Annotated[
        str | None, option("--profile", "NAME", "quick, standard (default) or deep.")
    ] = None,
    seed: Annotated[str | None, option("--seed", "N|random", "Fixes the cases. Default 0.")] = None,
    strict: Strict = False,
    timeout: Annotated[
        float | None,
        option("--timeout", "SECONDS", f"Limit for one call. Default {DEFAULT_TIMEOUT:g}."),
    ] = None,
    jobs: Annotated[int | None, option("--jobs", "N", "Number of workers.")] = None,
    shard: Annotated[str | None, option("--shard", "I/N", "Run part I (from 1) of N.")] = None,
    baseline: Annotated[
        Path | None, option("--baseline", "FILE", "Compare with accepted findings and accuracy.")
    ] = None,
    update_baseline: Annotated[
        bool, option("--update-baseline", None, "Accept this run's findings and accuracy.")
    ] = False,
    prune: Annotated[
        bool, option("--prune", None, "With --update-baseline: drop what can no longer be checked.")
    ] = False,
    json: Json = None,
    html: Html = None,
    markdown: Markdown = None,
    junit: Junit = None,
) -> None:
    """Check implementations, and shrink each fault to a tiny input."""
    with importing():
        from weightcheck.cli.progress import TerminalProgress
        from weightcheck.gate import config
        from weightcheck.planning import job
        from weightcheck.planning.options import parse_assignments
        from weightcheck.report import terminal

    chosen = job.given(
        op=op,
        framework=framework,
        reference=reference,
        inputs=inputs,
        call=call,
        dtypes=dtypes or None,
        device=device,
        order=order,
        convention=convention,
        set=parse_assignments("--set", assignments) if assignments else None,
        domain=parse_assignments("--domain", domain) if domain else None,
        shapes=shapes or None,
        in_place=in_place or None,
        profile=profile,
        seed=seed,
        strict=strict or None,
        timeout=timeout,
        jobs=jobs,
        shard=shard,
        baseline=baseline,
        update_baseline=update_baseline or None,
        prune=prune or None,
        charts=bool(json or html),
    )
    work = job.of_names(targets or [], chosen)
    paths = {"json": json, "html": html, "markdown": markdown, "junit": junit}
    destinations = Destinations(paths, [work.options.baseline])
    if not targets and len(work.tasks) > MANY_AUDITS and not config.find(Path.cwd()):
        built_ins = len({task.target.name for task in work.tasks})
        print(EVERYTHING.format(built_ins), file=sys.stderr, flush=True)
    with TerminalProgress(len(work.tasks)) as progress:
        report = work.run(progress, rescue=destinations.write)
    conclude(report, terminal.show, destinations)


@app.command()
def replay(
    path: Annotated[Path, typer.Argument(metavar="REPORT.json", show_default=False)],
    strict: Strict = False,
    timeout: Annotated[
        float | None, option("--timeout", "SECONDS", "Limit for one call. Default: the report's.")
    ] = None,
    json: Json = None,
    html: Html = None,
    markdown: Markdown = None,
    junit: Junit = None,
) -> None:
    """Rerun a report's failing cases against today's code."""
    with importing():
        from weightcheck.cli.progress import TerminalProgress
        from weightcheck.report import terminal
        from weightcheck.running.replay import replay

    destinations = Destinations({"json": json, "html": html, "markdown": markdown, "junit": junit})
    with TerminalProgress() as progress:
        report = replay(path, timeout, strict, progress)
    conclude(report, terminal.show, destinations)


@app.command()
def report(
    paths: Annotated[list[Path], typer.Argument(metavar="REPORT.json...", show_default=False)],
    ignore_baseline: Annotated[
        bool, option("--ignore-baseline", None, "Show known findings as faults, as for a survey.")
    ] = False,
    json: Json = None,
    html: Html = None,
    markdown: Markdown = None,
    junit: Junit = None,
) -> None:
    """Merge reports, such as those of shards, and write them in other formats."""
    from weightcheck.gate.shards import merge, without_baseline
    from weightcheck.report import terminal
    from weightcheck.report.storage import read_report, refusing_damage

    parts = [(path, read_report(path)) for path in paths]
    destinations = Destinations(
        {"json": json, "html": html, "markdown": markdown, "junit": junit}, paths
    )
    # Measurements have a free form, so damage to them shows only when they are rendered.
    with refusing_damage(" or ".join(map(str, paths)), passing=UsageError):
        merged = without_baseline(merge(parts)) if ignore_baseline else merge(parts)
        terminal.as_text(merged)
        destinations.render(merged)
    conclude(merged, terminal.show, destinations)


app.command()(model)
app.command()(checkpoint)


@app.command("list")
def list_all() -> None:
    """Show the operations, properties, conventions and built-in targets."""
    with importing():
        from weightcheck.cli import listing
        from weightcheck.report import terminal

    listing.show_all(terminal.make_console())


def main() -> None:
    for cancelled in (signal.SIGTERM, signal.SIGHUP):  # a cancelled job keeps its results
        if signal.getsignal(cancelled) is not signal.SIG_IGN:  # as under nohup
            signal.signal(cancelled, signal.default_int_handler)
    sys.setswitchinterval(SWITCH_INTERVAL)
    streams.make_lenient()
    try:
        app(prog_name="weightcheck")
    except UsageError as error:
        _exit_with(str(error), "usage", *getattr(error, "__notes__", ()))
    except Exception as error:
        _exit_with(f"weightcheck itself failed: {describe_failure(error)}", "internal")


def _exit_with(message: str, status: str, *notes: str) -> NoReturn:
    for line in (f"Error: {message}", *notes):
        print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), file=sys.stderr)
    sys.exit(EXIT[status])
