"""Errors in what the user asked for, and failures of our own."""

from collections.abc import Collection
from difflib import get_close_matches
from os.path import basename
from traceback import extract_tb

LISTED = 12  # choices, up to which a message names them all


class UsageError(ValueError):
    """A wrong option, or a target or file that cannot be loaded. The message names the cause."""


class InternalError(RuntimeError):
    """weightcheck itself has failed, or mpmath contradicts its fast tier. No target is to blame."""


class AccuracyWarning(UserWarning):
    """`assert_accurate` found nothing wrong, but its pass says less than it seems to."""


def describe_failure(error: BaseException) -> str:
    """One line, with the place that a bug report needs."""
    if isinstance(error, InternalError):
        return str(error)
    cause = "out of memory" if isinstance(error, MemoryError) else type(error).__name__
    frames = extract_tb(error.__traceback__)[-1:]
    places = "".join(f" ({basename(frame.filename)}, line {frame.lineno})" for frame in frames)
    return ": ".join(filter(None, [cause, str(error)])) + places


def hint(name: str, choices: Collection[str]) -> str:
    nearest = get_close_matches(name, choices, 1, 0.5) or get_close_matches(
        name.lower(), choices, 1, 0.5
    )
    sentences = [f"Did you mean {nearest[0]!r}?"] if nearest else []
    if 0 < len(choices) <= LISTED:
        sentences.append(f"The choices are {', '.join(choices)}.")
    return " ".join(sentences)


def one_of(what: str, name: object, choices: Collection[str]) -> str:
    if not isinstance(name, str) or name not in choices:
        raise UsageError(f"unknown {what} {name!r}. {hint(str(name), choices)}".strip())
    return name
