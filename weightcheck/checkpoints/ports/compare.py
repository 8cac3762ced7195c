"""Holds a port's checkpoint against the original's."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import get_args

import numpy as np

from weightcheck.checkpoints.files import Reader
from weightcheck.checkpoints.pairs import natural
from weightcheck.checkpoints.ports.folding import default_eps
from weightcheck.checkpoints.ports.judge import Judge, side
from weightcheck.checkpoints.ports.layouts import LAYOUTS, Layouts
from weightcheck.checkpoints.ports.names import (
    aliases,
    crossings,
    mix_ups,
    pattern,
    without_numbers,
)
from weightcheck.checkpoints.ports.pairing import Pairing
from weightcheck.checkpoints.ports.records import Match, Status
from weightcheck.checkpoints.ports.signatures import Signatures
from weightcheck.checkpoints.ports.weights import (
    FoldedWeight,
    Layer,
    Weight,
    framework_of,
    layers_of,
    weights_of,
)
from weightcheck.checkpoints.ports.wording import ComparisonReport
from weightcheck.checkpoints.progress import watched
from weightcheck.checkpoints.tensors import Tensor, Unreadable, is_constant
from weightcheck.errors import UsageError, one_of
from weightcheck.report.destinations import Destinations
from weightcheck.report.digest import count
from weightcheck.running.runner import environment

File = str | Path
# What training leaves in a file, and no model computes with
BOOKKEEPING = re.compile(
    r"(^|[./])(num_batches_tracked$|(optim(izer)?s?(_states?|_weights)?(_dict)?|opt_state)[./]"
    r"|\w*(rng|random)_states?($|[./]))"
    r"|^(callbacks|loops|(lr_)?schedulers?|hyper_parameters)\."
    r"|^(\w*loss(es)?|(global_)?step|epoch|iteration|rng|lr|best_\w+)$"
)
# A head shares its embedding's table, and Paddle saves an RNN's weights again in its cells.
MAY_BE_TIED = re.compile(r"emb|wte|shared|lm_head|predictions|\.cell")


@dataclass(frozen=True)
class Settings:
    pairs: Sequence[str] = ()
    ignore: Sequence[str] = ()
    accept: Sequence[str] = ()
    frameworks: tuple[str | None, str | None] = (None, None)
    eps: float | None = None
    strict: bool = False

    def __post_init__(self) -> None:
        for framework in filter(None, self.frameworks):
            one_of("framework", framework, LAYOUTS)
        if self.eps is not None and not (isfinite(self.eps) and self.eps >= 0):
            raise UsageError(f"--eps must be a number from 0 up, not {self.eps}")


def compare_checkpoints(
    port: File,
    original: File,
    *,
    pair: Mapping[str, str] | str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    accept: str | Sequence[str] = (),
    framework: str | None = None,
    against_framework: str | None = None,
    eps: float | None = None,
    strict: bool = False,
    json: File | None = None,
    html: File | None = None,
    markdown: File | None = None,
) -> ComparisonReport:
    """Whether two files hold the same effective weights, as `checkpoint --against` says it."""
    if isinstance(pair, Mapping):
        pair = [f"{ours}={theirs}" for ours, theirs in pair.items()]
    pairs, ignore, accept = ([x] if isinstance(x, str) else x for x in (pair, ignore, accept))
    settings = Settings(pairs, ignore, accept, (framework, against_framework), eps, strict)
    destinations = Destinations({"json": json, "html": html, "markdown": markdown})
    report = compare(Path(port), Path(original), settings, destinations.paths.values())
    if report.interrupted:
        raise KeyboardInterrupt
    destinations.write(report)
    return report


def compare(
    port: Path, original: Path, settings: Settings, outputs: Iterable[Path] = ()
) -> ComparisonReport:
    """Ctrl-C gives a partial report. `outputs` is where it will be written."""
    matches: list[Match] = []
    interrupted = False
    with Reader() as reader:
        files = reader.tensors(port), reader.tensors(original)
        reader.protect(outputs)
        ours, theirs = (
            a or framework_of(b) for a, b in zip(settings.frameworks, files, strict=True)
        )
        notes: list[str] = []
        try:
            with watched(*files) as (a, b), np.errstate(all="ignore"):
                for match in _matches(a, b, replace(settings, frameworks=(ours, theirs)), notes):
                    matches.append(match)
        except KeyboardInterrupt:
            interrupted = True
    matches = sorted(_with_swaps(matches), key=_place)
    return ComparisonReport(
        *(str(port), str(original), (ours, theirs), settings.strict, environment(())),
        matches,
        list(_warnings(matches)),
        notes,
        interrupted,
    )


def _matches(
    port: dict[str, Tensor], original: dict[str, Tensor], settings: Settings, notes: list[str]
) -> Iterator[Match]:
    ours, theirs = settings.frameworks
    sides = list(weights_of(port, ours)), list(weights_of(original, theirs))
    is_ignored = _named_by(settings.ignore)
    for option, texts in (("--ignore", settings.ignore), ("--accept", settings.accept)):
        idle = (text for text in texts if not any(map(_named_by([text]), [*sides[0], *sides[1]])))
        notes += (f"{option} {text} names no tensor." for text in idle)
    kept: tuple[list[Weight], list[Weight]] = [], []
    for is_original, (weights, other) in enumerate(zip(sides, (original, port), strict=True)):
        for weight in weights:
            if is_ignored(weight):
                yield _alone(weight, is_original, "set aside", "by --ignore")
            elif BOOKKEEPING.search(weight.name) and weight.name not in other:
                yield _alone(weight, is_original, "set aside", "only training uses it")
            else:
                kept[is_original].append(weight)

    layers = layers_of(kept[0], aliases(settings.pairs, *kept)), layers_of(kept[1], {})
    signatures = Signatures()
    judge = Judge(Layouts(ours, theirs), kept[1], signatures, _named_by(settings.accept))
    pairing = Pairing(*layers, settings.eps, judge.agree, signatures)
    partners = [both for candidate in pairing.chosen for both in candidate.partners]
    judge.layouts = Layouts(ours, theirs, partners)
    notes += _notes(partners, layers, settings, judge.layouts)
    for is_original, each in enumerate(layers):
        compared = [weight for weight in kept[is_original] if weight in pairing.taken]
        for weight in pairing.left_over(each):
            if twin := _tied_to(weight, compared):
                yield _alone(weight, is_original, "set aside", f"tied to {twin.name}")
            else:
                yield _alone(weight, is_original, "unpaired")
    for candidate in pairing.chosen:
        kernel = candidate.partners[0][0]
        yield from (judge.match(a, b, candidate.by, kernel) for a, b in candidate.partners)


def _tied_to(weight: Weight, others: Sequence[Weight]) -> Weight | None:
    """Constants are equal by chance, and so are layers that were cloned from one."""
    series = without_numbers(weight.name)
    alike = [w for w in others if w.shape == weight.shape and without_numbers(w.name) != series]
    alike = [w for w in alike if MAY_BE_TIED.search(f"{w.name} {weight.name}")]
    with suppress(Unreadable):
        if alike and not weight.g and not is_constant(values := weight.tensor.read()):
            return next((w for w in alike if np.array_equal(w.tensor.read(), values)), None)
    return None


def _named_by(texts: Sequence[str]) -> Callable[[Weight], bool]:
    patterns = list(map(pattern, texts))
    return lambda weight: any(
        each.fullmatch(name) for each in patterns for name in (weight.name, *side(weight).tensors)
    )


def _alone(weight: Weight, is_original: int, status: Status, detail: str = "") -> Match:
    port, original = (None, side(weight)) if is_original else (side(weight), None)
    return Match(port, original, status, detail=detail)


def _place(match: Match) -> tuple[int, list[str]]:
    named = match.original or match.port
    return get_args(Status).index(match.status), natural(named.name if named else "")


def _by_content(matches: Sequence[Match]) -> dict[tuple[str, str], Match]:
    return {
        (m.port.name, m.original.name): m
        for m in matches
        if m.port and m.original and (m.paired_by, m.status) == ("content", "agrees")
    }


def _with_swaps(matches: Sequence[Match]) -> Iterator[Match]:
    """A list may be renumbered, but it keeps its order."""
    couples = _by_content(matches)
    in_one_list = [(a, b) for a, b in couples if without_numbers(a) == without_numbers(b)]
    swapped = {id(couples[names]) for crossing in crossings(in_one_list) for names in crossing}
    cause = "its list of layers is in another order"
    return (replace(m, status="differs", cause=cause) if id(m) in swapped else m for m in matches)


def _warnings(matches: Sequence[Match]) -> Iterator[str]:
    couples = _by_content(matches)
    for (a, x), (b, y) in mix_ups(couples):
        yield f"The names suggest a swap: the port's {a} holds {x}, and its {b} holds {y}."
    for (a, x), (b, y) in crossings(couples):
        yield f"Numbered in another order: the port's {a} holds {x}, and its {b} holds {y}."


def _notes(
    partners: Sequence[tuple[Weight, Weight]],
    layers: Sequence[Sequence[Layer]],
    settings: Settings,
    layouts: Layouts,
) -> Iterator[str]:
    """What the comparison takes for granted."""
    folded = [w for both in partners for w in both if isinstance(w, FoldedWeight)]
    if folded and settings.eps is None:
        yield f"A batch norm's eps is no weight. It is taken as {folded[0].eps:g}; see --eps."
    ours, theirs = map(default_eps, settings.frameworks)
    if ours != theirs and all(any(layer.is_batch_norm for layer in each) for each in layers):
        yield (
            f"A batch norm's eps is no weight. The port's default is {ours:g} and the "
            f"original's {theirs:g}, so see that the port sets it."
        )
    usual = [
        {frozenset(Layouts(*frameworks).choices(a, b).usual) for frameworks in layouts.frameworks}
        for a, b in partners
        if sum(size > 1 for size in a.shape) > 1 and not all(settings.frameworks)
    ]
    if open := sum(len(moves - {frozenset()}) > 1 for moves in usual):
        yield (
            f"The layout of {count(open, 'kernel')} is ambiguous, since a file does not say which "
            "framework reads it. The port is taken for {}'s and the original for {}'s; see "
            "--framework.".format(*layouts.frameworks[0])
        )
