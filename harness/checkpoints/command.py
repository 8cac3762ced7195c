"""`weightcheck checkpoint`. The command line's help imports this, so the rest is imported late."""

from pathlib import Path
from typing import Annotated, Any

import typer

EXIT = {"pass": 0, "fail": 1, "inconclusive": 3, "interrupted": 130}


def _option(name: str, metavar: str | None, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


def checkpoint(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="A safetensors or torch file, an index of shards, or the folder that holds one.",
            show_default=False,
        ),
    ],
    dtypes: Annotated[
        list[str] | None, _option("--dtype", "NAME", "Repeatable; default all.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        _option("--target", "NAME", "A built-in name or glob. Default: each installed library."),
    ] = None,
    strict: Annotated[bool, _option("--strict", None, "Let warnings fail the run too.")] = False,
    timeout: Annotated[
        float, _option("--timeout", "SECONDS", "Limit for one call or read. Default 300.")
    ] = 300,
    json: Annotated[Path | None, _option("--json", "FILE", "Write the JSON report.")] = None,
) -> None:
    """Measure each framework's weight norm on the real weights of a checkpoint."""
    from weightcheck.checkpoints.examine import OP, examine
    from weightcheck.checkpoints.terminal import show
    from weightcheck.options import Options
    from weightcheck.oracles.formats import FORMATS
    from weightcheck.outputs import Outputs
    from weightcheck.terminal import make_console

    options = Options(op=OP, dtypes=dtypes or tuple(FORMATS), strict=strict, timeout=timeout)
    outputs = Outputs({"json": json})
    report = examine(path, targets or [], options, json)
    try:
        outputs.write(report)  # first, since whoever reads the terminal may have gone
    finally:
        show(report, make_console())
    raise typer.Exit(EXIT["interrupted" if report.interrupted else report.verdict])
