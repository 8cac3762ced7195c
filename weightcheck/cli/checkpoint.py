"""`weightcheck checkpoint`. The command line's help imports this, so the rest is imported late."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from weightcheck.cli.shared import Html, Json, Markdown, Strict, conclude, option
from weightcheck.errors import UsageError
from weightcheck.report.destinations import Destinations


def checkpoint(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="A file of weights, an index of shards, or the folder that holds one.",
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
        float, option("--timeout", "SECONDS", "Limit for one call. Default 300.")
    ] = 300,
    json: Json = None,
    html: Html = None,
    markdown: Markdown = None,
    against: Annotated[
        Path | None, option("--against", "ORIGINAL", "Compare FILE, a port, with its original.")
    ] = None,
    pairs: Annotated[
        list[str] | None,
        option("--pair", "PORT=ORIGINAL", "Names that are partners; * carries over."),
    ] = None,
    ignore: Annotated[
        list[str] | None, option("--ignore", "PATTERN", "Set these tensors aside, in both files.")
    ] = None,
    accept: Annotated[
        list[str] | None,
        option("--accept", "PATTERN", "Accept what is ambiguous about these tensors."),
    ] = None,
    framework: Annotated[
        str | None, option("--framework", "NAME", "The port's: torch, paddle, flax, keras or mlx.")
    ] = None,
    against_framework: Annotated[
        str | None, option("--against-framework", "NAME", "The original's.")
    ] = None,
    eps: Annotated[
        float | None, option("--eps", "X", "Of batch norms, if their file does not state it.")
    ] = None,
) -> None:
    """Compare a port's weights with the original's, or measure weight norm on a checkpoint."""
    from weightcheck.render.sheets import show

    destinations = Destinations({"json": json, "html": html, "markdown": markdown})
    outputs = destinations.paths.values()
    if against:
        from weightcheck.checkpoints.ports.compare import Settings, compare

        _refuse({"--dtype": dtypes, "--target": targets}, "has no use with --against")
        frameworks = framework, against_framework
        settings = Settings(pairs or (), ignore or (), accept or (), frameworks, eps, strict)
        conclude(compare(path, against, settings, outputs), show, destinations)

    from weightcheck.checkpoints.examine import OP, examine
    from weightcheck.oracles.formats import FORMATS
    from weightcheck.planning.options import Options

    of_ports: dict[str, object] = {
        "--pair": pairs,
        "--ignore": ignore,
        "--accept": accept,
        "--eps": eps,
    }
    of_ports |= {"--framework": framework, "--against-framework": against_framework}
    _refuse(of_ports, "needs --against ORIGINAL")
    options = Options(op=OP, dtypes=dtypes or tuple(FORMATS), strict=strict, timeout=timeout)
    conclude(examine(path, targets or [], options, outputs), show, destinations)


def _refuse(options: Mapping[str, object], why: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise UsageError(f"{name} {why}")
