"""The command line."""

from weightcheck.cli.program import app, main

__all__ = ["app", "main"]
