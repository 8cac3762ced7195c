"""Errors in what the user asked for."""

from collections.abc import Collection
from difflib import get_close_matches

LISTED = 12  # choices, up to which a message names them all


class UsageError(ValueError):
    """A wrong option, or a target or file that cannot be loaded. The message names the cause."""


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
