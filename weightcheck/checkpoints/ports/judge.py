"""The verdict on two weights that are partners."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from weightcheck.checkpoints.ports.alignment import Alignment, alignments
from weightcheck.checkpoints.ports.causes import causes, hidden_causes, rearranged
from weightcheck.checkpoints.ports.layouts import Choices, Layouts, Move, rearrangements
from weightcheck.checkpoints.ports.records import Difference, Match, Side
from weightcheck.checkpoints.ports.signatures import NEAR, Signatures
from weightcheck.checkpoints.ports.values import Folded, Normed, Stored
from weightcheck.checkpoints.ports.weights import FoldedWeight, Weight
from weightcheck.checkpoints.tensors import Unreadable, holds_nan, is_constant


@dataclass(frozen=True)
class Fit:
    """How two weights agree."""

    move: Move
    holds_nan: bool
    doubt: str  # what the files do not settle
    note: str
    hidden: tuple[str, Difference] | None  # a fault within the bounds


def side(weight: Weight) -> Side:
    tensors = [tensor.name for source in weight.sources for tensor in source.tensors]
    return Side(weight.name, weight.shape, weight.tensor.dtype, tensors)


class Judge:
    def __init__(
        self,
        layouts: Layouts,
        originals: Sequence[Weight],
        signatures: Signatures,
        is_accepted: Callable[[Weight], bool],
    ) -> None:
        self.layouts, self.originals, self.signatures = layouts, originals, signatures
        self.is_accepted = is_accepted
        self._fits: dict[tuple[Weight, Weight], Fit | None] = {}
        self._causes: Counter[str] = Counter()

    def agree(self, port: Weight, original: Weight) -> bool:
        """In any layout. Whether that is the right one is asked once all partners are known."""
        try:
            return bool(self._fit(port, original, self.layouts.choices(port, original)))
        except Unreadable:
            return False

    def match(self, port: Weight, original: Weight, by: str, kernel: Weight) -> Match:
        """`kernel` is the main weight of the port's layer."""
        match = Match(side(port), side(original), "differs", by, list(_steps(port, original)))
        choices = self.layouts.choices(port, original)
        try:
            fit = self._fit(port, original, choices)
            if fit and fit.move not in choices.usual:  # symmetric values agree in several layouts
                fit = _first_fit(port, original, choices.usual) or fit
            if not fit:
                return self._differing(match, port, original, choices, kernel)
        except Unreadable as reason:
            return replace(match, status="unread", detail=str(reason))

        if fit.hidden:
            return replace(match, cause=fit.hidden[0], difference=fit.hidden[1])
        doubts = [w.doubt for w in (port, original) if isinstance(w, FoldedWeight)] + [fit.doubt]
        is_accepted = self.is_accepted(port) or self.is_accepted(original)
        if fit.move not in choices.usual and not is_accepted:
            if fit.move not in choices.possible and choices.usual:
                cause = rearranged(fit.move, choices.usual[0])
                pair = _nearest(port, original, choices.usual)
                return replace(match, cause=cause, difference=pair.difference())
            if fit.move not in choices.possible and port.framework and original.framework:
                detail = f"shape {port.shape} is not {port.framework}'s for {original.shape}"
                cause = "the kernel is transposed wrongly. If the port means that, give --accept"
                return replace(match, detail=detail, cause=cause)
            doubt = choices.possible.get(fit.move, "the port has a layout of its own")
            doubts.append(f"{doubt} ({str(fit.move) or 'not transposed'})")
        match = replace(match, steps=[*match.steps, *filter(None, [str(fit.move)])])
        if fit.holds_nan:
            return replace(match, status="broken", detail="both sides hold NaN")
        if any(doubts) and not is_accepted:
            detail = f"the values agree only if {' and '.join(filter(None, doubts))}"
            return replace(match, status="ambiguous", detail=detail)
        return replace(match, status="agrees", detail=fit.note)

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


def _first_fit(port: Weight, original: Weight, moves: Iterable[Move]) -> Fit | None:
    ours, theirs = port.readings(), original.readings()
    for pair in alignments(ours, theirs, dict.fromkeys(moves)):
        if pair.agrees():
            doubt = note = ""
            for readings, chosen in ((ours, pair.port), (theirs, pair.original)):
                if len(readings) > 1:
                    dims = " or ".join(map(str, sorted(_dim(x) or 0 for x in readings)))
                    note = f"a flat g leaves dim ambiguous ({dims}), and it must be {_dim(chosen)}"
                    # Another weight norm shows which dim is meant, and a folded weight does not.
                    if chosen is not readings[0] and not isinstance(pair.other, Normed):
                        doubt = f"the weight norm has dim={_dim(chosen)}"
            cause = next(hidden_causes(pair), "")
            hidden = (cause, replace(pair, model="fused").difference()) if cause else None
            return Fit(pair.move, holds_nan(pair.other.effective), doubt, note, hidden)
    return None


def _dim(reading: Stored) -> int | None:
    return (reading.plain if isinstance(reading, Folded) else reading).dim


def _nearest(port: Weight, original: Weight, moves: Sequence[Move]) -> Alignment:
    """Of the readings in the first layout, those whose slices correspond."""

    def is_crossed(pair: Alignment) -> bool:
        if not (isinstance(pair.port, Normed) and isinstance(pair.original, Normed)):
            return False
        kept = pair.original.slicing.keepdims
        return not pair.move.is_exact or pair.port.slicing.keepdims != tuple(
            kept[axis] for axis in pair.move.order
        )

    return min(alignments(port.readings(), original.readings(), moves[:1]), key=is_crossed)


def _steps(port: Weight, original: Weight) -> Iterator[str]:
    for name, weight in (("port", port), ("original", original)):
        if weight.sources[0].g:
            yield f"weight norm in the {name}"
        if isinstance(weight, FoldedWeight):
            yield f"the {name}'s {weight.norm.name} folded in"
    if port.tensor.dtype != original.tensor.dtype:
        yield f"{original.tensor.dtype} stored as {port.tensor.dtype}"
