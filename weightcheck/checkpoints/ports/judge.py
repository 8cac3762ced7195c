"""The verdict on two weights that are partners."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from weightcheck.checkpoints.ports.alignment import Alignment, alignments
from weightcheck.checkpoints.ports.causes import causes, rearranged
from weightcheck.checkpoints.ports.drift import drifts
from weightcheck.checkpoints.ports.folding import doubt_of_axis
from weightcheck.checkpoints.ports.layouts import Choices, Layouts, Move, rearrangements
from weightcheck.checkpoints.ports.records import Difference, Match, Remark, Side, Step
from weightcheck.checkpoints.ports.signatures import NEAR, Signatures
from weightcheck.checkpoints.ports.values import PRECISIONS, Folded, Stored
from weightcheck.checkpoints.ports.weights import FoldedWeight, Part, Weight
from weightcheck.checkpoints.tensors import Unreadable, holds_nan, is_constant, widened

TELLING = 32  # bits that are zero, as they are not by chance


@dataclass(frozen=True)
class Fit:
    """How two weights agree."""

    move: Move
    holds_nan: bool
    remarks: list[Remark]
    note: str
    difference: Difference | None  # of a fault within the bounds
    through: str  # the narrower dtype that the port must have been rounded to
    shows_it: bool  # by its values alone, as a constant cannot


def side(weight: Weight) -> Side:
    tensors = [tensor.name for source in weight.sources for tensor in source.tensors]
    return Side(weight.name, weight.shape, weight.tensor.dtype, tensors)


class Judge:
    def __init__(
        self,
        layouts: Layouts,
        signatures: Signatures,
        is_accepted: Callable[[Weight], bool],
    ) -> None:
        self.layouts, self.signatures, self.is_accepted = layouts, signatures, is_accepted
        self.originals: Sequence[Weight] = ()  # whose values the port may hold by mistake
        self.partners: Sequence[tuple[Weight, Weight]] = ()
        self._fits: dict[tuple[Weight, Weight], Fit | None] = {}
        self._causes: Counter[str] = Counter()

    def agree(self, port: Weight, original: Weight) -> bool:
        """In any layout. Whether that is the right one is asked once all partners are known."""
        try:
            return bool(self._fit(port, original, self.layouts.choices(port, original)))
        except Unreadable:
            return False

    def match(
        self, port: Weight, original: Weight, by: str, kernel: Weight, remarks: Sequence[Remark]
    ) -> Match:
        """`kernel` is the main weight of the port's layer."""
        match = Match(side(port), side(original), "differs", by, _steps(port, original))
        choices = self.layouts.choices(port, original)
        is_accepted = self.is_accepted(port) or self.is_accepted(original)
        try:
            fit = self._fit(port, original, choices)
            if fit and fit.move not in choices.usual:  # symmetric values agree in several layouts
                fit = _first_fit(port, original, choices.usual) or fit
            if not fit or (fit.through and not self._has_gone_through(fit.through)):
                return self._differing(match, port, original, choices, kernel)
            if fit.move not in choices.usual and not is_accepted:
                if wrong := _laid_out_wrongly(match, port, original, fit.move, choices):
                    return wrong
                doubt = choices.possible.get(fit.move, "the port has a layout of its own")
                remarks = [*remarks, Remark(doubt=f"{doubt} ({str(fit.move) or 'not transposed'})")]
        except Unreadable as reason:
            return replace(match, status="unread", detail=str(reason))
        doubts = [port.doubt, original.doubt]
        doubts += doubt_of_axis(port, original), doubt_of_axis(original, port)
        remarks = [*fit.remarks, *remarks, *(Remark(doubt=doubt) for doubt in doubts)]
        return _agreeing(match, fit, remarks, is_accepted)

    def _has_gone_through(self, dtype: str) -> bool:
        """One weight's values may show what was done to all."""
        fits = (self._fits[both] for both in self.partners if self.agree(*both))
        return any(fit and fit.shows_it and fit.through == dtype for fit in fits)

    def _fit(self, port: Weight, original: Weight, choices: Choices) -> Fit | None:
        if (port, original) not in self._fits:
            others = rearrangements(port.shape, original.shape)
            moves = chain(choices.usual, choices.possible, others)
            self._fits[port, original] = _first_fit(port, original, moves)
        return self._fits[port, original]

    def _differing(
        self, match: Match, port: Weight, original: Weight, choices: Choices, kernel: Weight
    ) -> Match:
        moves = choices.usual or list(rearrangements(port.shape, original.shape))[:1]
        if not moves:
            return replace(match, detail=f"shape {port.shape} does not fit {original.shape}")
        pair = _nearest(port, original, moves)
        cause = self._likeliest(
            chain(self._mistaken(port, original), causes(pair, port, kernel)), port
        )
        if not cause and pair.agrees_if_summed_in_turn():
            if self.is_accepted(port) or self.is_accepted(original):
                return replace(match, status="agrees")
            detail = "the values agree only if a norm was summed one term at a time, and badly"
            match = replace(match, status="ambiguous", detail=detail)
        return replace(match, cause=cause, difference=pair.difference())

    def _likeliest(self, confirmed: Iterator[str], port: Weight) -> str:
        """A few values may fit several causes, and then one that was seen before is taken."""
        found = list(islice(confirmed, None if len(port.shape) < 2 else 1)) or [""]
        cause = max(found, key=self._causes.__getitem__)
        self._causes[cause] += 1
        return cause

    def _mistaken(self, port: Weight, original: Weight) -> Iterator[str]:
        """Constant tensors are equal by chance."""
        others = [w for w in self.originals if w.size == port.size and w not in original.sources]
        for other in sorted(others, key=lambda w: self.signatures.distance(port, w))[:2]:
            is_near = self.signatures.distance(port, other) < NEAR
            if is_near and self.agree(port, other) and not is_constant(other.tensor.read()):
                yield f"the port holds the values of the original's {other.name}"


def _laid_out_wrongly(
    match: Match, port: Weight, original: Weight, move: Move, choices: Choices
) -> Match | None:
    """The values agree in an unusual layout. None if the files leave that open."""
    if move in choices.possible:
        return None
    if choices.usual:
        difference = _nearest(port, original, choices.usual).difference()
        return replace(match, cause=rearranged(move, choices.usual[0]), difference=difference)
    if port.framework and original.framework:
        detail = f"shape {port.shape} is not {port.framework}'s for {original.shape}"
        cause = "the kernel is transposed wrongly. If the port means that, give --accept"
        return replace(match, detail=detail, cause=cause)
    return None


def _agreeing(match: Match, fit: Fit, remarks: Sequence[Remark], is_accepted: bool) -> Match:
    if cause := next((remark.cause for remark in remarks if remark.cause), ""):
        return replace(match, cause=cause, difference=fit.difference)
    steps = dict(match.steps)
    steps["layout"] = str(fit.move)
    steps["precision"] = fit.through and f"rounded to {fit.through}"
    match = replace(match, steps={step: words for step, words in steps.items() if words})
    if fit.holds_nan:
        return replace(match, status="broken", detail="both sides hold NaN")
    if not is_accepted and (doubts := dict.fromkeys(x.doubt for x in remarks if x.doubt)):
        detail = f"the values agree only if {' and '.join(doubts)}"
        return replace(match, status="ambiguous", detail=detail)
    return replace(match, status="agrees", detail=fit.note)


def _first_fit(port: Weight, original: Weight, moves: Iterable[Move]) -> Fit | None:
    ours, theirs = port.readings(), original.readings()
    pair = next(filter(Alignment.agrees, alignments(ours, theirs, dict.fromkeys(moves))), None)
    if not pair:
        return None
    remarks, note = list(islice(drifts(pair), 1)), ""
    difference = replace(pair, model="fused").difference() if remarks else None
    for readings, chosen in ((ours, pair.port), (theirs, pair.original)):
        if len(readings) > 1:
            dims = " or ".join(map(str, sorted(_dim(x) or 0 for x in readings)))
            note = f"a flat g fits dim {dims}, and is taken for dim {_dim(chosen)}"
            if chosen is not readings[0]:
                doubt = (
                    f"the flat g has dim={_dim(chosen)}, and not the default {_dim(readings[0])}"
                )
                remarks.append(Remark(doubt=doubt))
    return Fit(
        *(pair.move, not pair.is_cast and holds_nan(pair.other.effective), remarks, note),
        difference if difference and difference.wrong else None,
        pair.through.name if pair.through else "",
        _spare_bits(pair) >= TELLING,
    )


def _spare_bits(pair: Alignment) -> int:
    if not pair.through:
        return 0
    values = pair.port.array.flat[: 2**10]
    spare = PRECISIONS[values.dtype.name].precision - pair.through.precision
    return spare * len(np.setdiff1d(widened(values), (0, 1)))


def _dim(reading: Stored) -> int | None:
    return (reading.plain if isinstance(reading, Folded) else reading).dim


def _nearest(port: Weight, original: Weight, moves: Sequence[Move]) -> Alignment:
    """Of the readings in the first layout, those whose slices correspond."""
    pairs = alignments(port.readings(), original.readings(), moves[:1])
    usable = (pair for pair in pairs if not pair.through or _spare_bits(pair) >= TELLING)
    return min(usable, key=lambda pair: (pair.is_crossed, not pair.through))


def _steps(port: Weight, original: Weight) -> dict[Step, str]:
    found: dict[Step, list[str]] = defaultdict(list)
    for name, weight in (("port", port), ("original", original)):
        if weight.sources[0].g:
            found["weight norm"].append(f"weight norm in the {name}")
        if isinstance(weight, FoldedWeight):
            found["batch norm"].append(f"the {name}'s {weight.norm.name} folded in")
        if isinstance(weight, Part) and weight.name != weight.wholes[0].name:
            found["regrouping"].append(f"regrouped in the {name}")
    if port.tensor.dtype != original.tensor.dtype:
        found["dtype"].append(f"{original.tensor.dtype} stored as {port.tensor.dtype}")
    return {step: "; ".join(words) for step, words in found.items()}
