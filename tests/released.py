"""The public interface as plain data. Run with a release installed, it prints that release's."""

import json
from dataclasses import fields
from importlib import import_module
from importlib.metadata import distribution
from inspect import signature

import typer.main

import weightcheck
from weightcheck.cli import app
from weightcheck.gate import config
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.interface import FRAMEWORKS
from weightcheck.oracles.conventions import KEYS, NAMED
from weightcheck.properties.case import PROFILES
from weightcheck.properties.registry import OPERATIONS

FUNCTIONS = (
    *(f"weightcheck:{name}" for name in ("audit", "assert_accurate", "as_test", "operation")),
    *(f"weightcheck.render.{kind}:render" for kind in ("html", "markdown", "junit")),
    "weightcheck.impls.kernels.compiled:compiled",
    *(
        f"weightcheck.impls.references.units_{name}:ResNetUnit"
        for name in ("numpy", "torch", "jax")
    ),
)


def parameters(source):
    """A positional parameter keeps its place, and each keeps its default."""
    module, _, name = source.partition(":")
    listed = signature(getattr(import_module(module), name)).parameters.values()
    for place, p in enumerate(listed):
        how = f"at {place}" if p.kind is p.POSITIONAL_OR_KEYWORD else p.kind.description
        yield f"{p.name} {how}" + f", default {p.default!r}" * (p.default is not p.empty)


def flags(command):
    return [flag for parameter in command.params for flag in parameter.opts]


def attributes(record):
    properties = [name for name in dir(record) if isinstance(getattr(record, name), property)]
    return [field.name for field in fields(record)] + properties


def interface():
    """Under each heading, the names that a user's program may rely on."""
    program, package = typer.main.get_command(app), distribution("weightcheck")
    records = (weightcheck.Report, weightcheck.Result, weightcheck.Finding)
    return {
        "exports": list(weightcheck.__all__),
        **{source: list(parameters(source)) for source in FUNCTIONS},
        **{record.__name__: attributes(record) for record in records},
        "weightcheck": flags(program),
        **{f"weightcheck {name}": flags(command) for name, command in program.commands.items()},
        "entry points": [f"{point.group}: {point.name}" for point in package.entry_points],
        "extras": package.metadata.get_all("Provides-Extra"),
        "keys of a target": list(config.OF_A_TARGET),
        "keys of the run": list(config.OF_THE_RUN),
        "frameworks": list(FRAMEWORKS),
        "profiles": list(PROFILES),
        "conventions": list(NAMED),
        **{f"--set {name}": list(key.choices) for name, key in KEYS.items()},
        **{
            f"--op {name}": [op.signature, *op.keys, *(prop.name for prop in op.properties)]
            for name, op in OPERATIONS.items()
        },
        "targets": list(BUILT_IN),
        "references": sorted({t.source for t in BUILT_IN.values() if ".references." in t.source}),
    }


if __name__ == "__main__":
    lines = (f" {json.dumps(key)}: {json.dumps(names)}" for key, names in interface().items())
    print("{", ",\n".join(lines), "}", sep="\n")
