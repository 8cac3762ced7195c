"""Holds a port's checkpoint against the original's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite
from pathlib import Path
from typing import get_args

import numpy as np

from weightcheck.checkpoints.files import Reader
from weightcheck.checkpoints.pairs import natural
from weightcheck.checkpoints.ports.cells import by_gate, summed
from weightcheck.checkpoints.ports.extras import excuse, is_of_training
from weightcheck.checkpoints.ports.folding import default_eps, is_taken_for_plain
from weightcheck.checkpoints.ports.fusion import unfused
from weightcheck.checkpoints.ports.judge import Judge, side
from weightcheck.checkpoints.ports.layouts import LAYOUTS, Layouts
from weightcheck.checkpoints.ports.names import pattern, pin
from weightcheck.checkpoints.ports.pairing import TRIES, Pairing
from weightcheck.checkpoints.ports.records import Match, Status
from weightcheck.checkpoints.ports.remarks import epsilons, swaps
from weightcheck.checkpoints.ports.signatures import NEAR, Signatures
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
from weightcheck.checkpoints.tensors import Tensor
from weightcheck.errors import UsageError, one_of
from weightcheck.report.destinations import Destinations
from weightcheck.report.digest import count
from weightcheck.running.runner import environment

File = str | Path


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
    matches = sorted(matches, key=_place)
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
            elif is_of_training(weight, other):
                yield _alone(weight, is_original, "set aside", "only training uses it")
            else:
                kept[is_original].append(weight)

    pin(settings.pairs, *kept)
    judge = Judge(Layouts(ours, theirs), Signatures(), _named_by(settings.accept))
    pairing = _paired(by_gate(*kept), settings.eps, judge)
    partners = [both for candidate in pairing.chosen for both in candidate.partners]
    judge.layouts, judge.partners = Layouts(ours, theirs, partners), partners
    judge.originals = [weight for layer in pairing.sides[1] for weight in layer.weights.values()]
    notes += _notes(partners, pairing.sides, settings, judge.layouts)
    for is_original, layers in enumerate(pairing.sides):
        placed = {weight: layer for layer in layers for weight in layer.weights.values()}
        compared = [weight for weight in placed if weight in pairing.taken]
        for weight in pairing.left_over(layers):
            status, reason = excuse(weight, placed[weight], compared, judge.signatures)
            if status == "ambiguous" and judge.is_accepted(weight):
                status, reason = "set aside", "by --accept"
            yield _alone(weight, is_original, status, reason)

    remarks = defaultdict(list)
    chosen = pairing.chosen
    for weight, remark in (*swaps(chosen, judge.signatures), *epsilons(chosen, settings.eps)):
        remarks[weight].append(remark)
    for candidate in chosen:
        kernel = candidate.partners[0][0]
        for a, b in candidate.partners:
            yield judge.match(a, b, candidate.by, kernel, remarks[a])


def _paired(sides: Sequence[Sequence[Weight]], eps: float | None, judge: Judge) -> Pairing:
    """As the weights are, and again if some that are left turn out to be fused or summed."""

    def pairing(ports: Sequence[Weight], originals: Sequence[Weight]) -> Pairing:
        return Pairing(layers_of(ports), layers_of(originals), eps, judge.agree, judge.signatures)

    def is_held(others: Sequence[Weight], order: int, part: Weight) -> bool:
        distance = partial(judge.signatures.distance, part)
        nearest = sorted((w for w in others if w.size == part.size), key=distance)[:TRIES]
        return any(judge.agree(*(part, w)[::order]) for w in nearest if distance(w) < NEAR)

    first = pairing(*sides)
    unsettled = first.unsettled
    made: dict[Weight, Sequence[Weight]] = {}
    for each, free, others, order in zip(sides, unsettled, unsettled[::-1], (1, -1), strict=True):
        has_part = partial(is_held, others, order)
        made |= {**unfused(free, others, has_part), **summed(free, each, has_part)}
    regrouped = ([part for weight in each for part in made.get(weight, [weight])] for each in sides)
    return pairing(*regrouped) if made else first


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


def _warnings(matches: Sequence[Match]) -> Iterator[str]:
    rounded = Counter(
        (m.port.dtype, m.steps["precision"]) for m in matches if m.port and "precision" in m.steps
    )
    for (dtype, step), number in rounded.items():
        yield f"The port has lost precision: {count(number, 'weight')} in {dtype}, but {step}."


def _notes(
    partners: Sequence[tuple[Weight, Weight]],
    layers: Sequence[Sequence[Layer]],
    settings: Settings,
    layouts: Layouts,
) -> Iterator[str]:
    """What the comparison takes for granted."""
    folded = [w for both in partners for w in both if isinstance(w, FoldedWeight)]
    if settings.eps is None and (taken := [w.eps for w in folded if w.norm.eps is None]):
        yield f"A batch norm's eps is no weight. It is taken as {taken[0]:g}; see --eps."
    if square := sum(map(is_taken_for_plain, folded)):
        yield (
            f"A batch norm is folded into {count(square, 'square kernel')} as into a plain "
            "convolution. That would be wrong for a transposed one, which has the same shape."
        )
    ours, theirs = map(default_eps, settings.frameworks)
    norms = [[layer for layer in each if layer.is_batch_norm] for each in layers]
    if ours != theirs and norms[1] and any(layer.eps is None for layer in norms[0]):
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
