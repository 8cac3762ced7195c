"""`weightcheck checkpoint`. The command line's help imports this, so the rest is imported late."""

from pathlib import Path
from typing import Annotated

import typer

from weightcheck.cli.shared import Json, Strict, conclude, option
from weightcheck.report.destinations import Destinations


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
        list[str] | None, option("--dtype", "NAME", "Repeatable; default all.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        option("--target", "NAME", "A built-in name or glob. Default: each installed library."),
    ] = None,
    strict: Strict = False,
    timeout: Annotated[
        float, option("--timeout", "SECONDS", "Limit for one call or read. Default 300.")
    ] = 300,
    json: Json = None,
) -> None:
    """Measure each framework's weight norm on the real weights of a checkpoint."""
    from weightcheck.checkpoints.examine import OP, examine
    from weightcheck.checkpoints.terminal import show
    from weightcheck.oracles.formats import FORMATS
    from weightcheck.planning.options import Options

    options = Options(op=OP, dtypes=dtypes or tuple(FORMATS), strict=strict, timeout=timeout)
    destinations = Destinations({"json": json})
    conclude(examine(path, targets or [], options, json), show, destinations)
