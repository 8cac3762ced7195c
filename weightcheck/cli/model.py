"""`weightcheck model`. The command line's help imports this, so the rest is imported late."""

from typing import Annotated

import typer

from weightcheck.cli.shared import Json, conclude, importing, option
from weightcheck.report.destinations import Destinations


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
    with importing():
        from weightcheck.models.examine import examine
        from weightcheck.models.report import show
        from weightcheck.planning.options import parse_seed

    destinations = Destinations({"json": json})
    conclude(examine(source, against, expect, parse_seed(seed), seeds, timeout), show, destinations)
