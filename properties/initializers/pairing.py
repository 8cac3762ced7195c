"""Which parameters are counterparts in two models, and which are copies within one."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence

from weightcheck.properties.initializers.parameters import Parameter

Pair = tuple[Parameter | None, Parameter | None]


def pair(ours: Sequence[Parameter], theirs: Sequence[Parameter]) -> list[Pair]:
    """By what a parameter is, not by its shape, which each framework lays out its own way."""
    partners: dict[str, Parameter] = {}
    free = list(theirs)
    rules: tuple[Callable[[Parameter, Parameter], bool], ...] = (
        lambda a, b: _purpose(a) == _purpose(b) and _layer_name(a) == _layer_name(b),
        lambda a, b: _purpose(a) == _purpose(b),
        lambda a, b: "other" in (a.place.kind, b.place.kind) and _sides(a) == _sides(b),
    )
    for rule in rules:  # within a rule, in the order of the layers
        for a in ours:
            if a.name not in partners and (b := next((b for b in free if rule(a, b)), None)):
                partners[a.name] = b
                free = [other for other in free if other is not b]
    return [*((a, partners.get(a.name)) for a in ours), *((None, b) for b in free)]


def _purpose(parameter: Parameter) -> Hashable:
    place = parameter.place
    if place.kind == "other":
        return _sides(parameter)
    kind = place.kind.removesuffix("_transpose")  # flax's parameters do not say which it is
    return kind, place.role, place.inputs // place.groups, place.outputs, place.kernel


def _sides(parameter: Parameter) -> tuple[int, ...]:
    return tuple(sorted(side for side in parameter.shape if side != 1))


def _layer_name(parameter: Parameter) -> str:
    """Empty for layers that are merely numbered, since frameworks count differently."""
    path = parameter.name if parameter.place.kind == "other" else parameter.name.rpartition(".")[0]
    return path.lower() if re.search(r"[^\d.]", path) else ""


def copies(parameters: Sequence[Parameter]) -> Iterator[tuple[Parameter, str]]:
    """Each random parameter that repeats an earlier one, and how."""
    seen: dict[bytes, Parameter] = {}
    for parameter in parameters:
        if parameter.constant is not None or not (parameter.varies or parameter.fits):
            continue
        ways = (
            (parameter.contents, "a copy of"),
            (parameter.ranking, "drawn from the same numbers as"),
        )
        for mark, words in ways:
            if mark and (first := seen.setdefault(mark, parameter)) is not parameter:
                yield parameter, f"{words} {first.name}"
                break
