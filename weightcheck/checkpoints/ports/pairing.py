"""Finds each weight's partner: by name, and otherwise by shape and content."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from weightcheck.checkpoints.ports.folding import as_affine, foldings
from weightcheck.checkpoints.ports.names import Couple, are_swapped, namesakes
from weightcheck.checkpoints.ports.signatures import NEAR, Signatures
from weightcheck.checkpoints.ports.weights import OTHER, FoldedWeight, Layer, Weight

TRIES = 4  # the nearest candidates of a kind whose values are compared with a weight's


@dataclass(frozen=True, eq=False)
class Candidate:
    """Weights that become partners all together or not at all, as those of two layers do."""

    partners: list[tuple[Weight, Weight]]  # the port's, and the original's
    by: str

    @property
    def sources(self) -> set[Weight]:
        return {source for both in self.partners for weight in both for source in weight.sources}

    @property
    def rank(self) -> int:
        """A batch norm that changes next to nothing fits anywhere, so its name has a say."""
        folded = [weight for weight in self.partners[0] if isinstance(weight, FoldedWeight)]
        if not folded:
            return 1
        weight = folded[0]
        is_odd = weight.axes and (weight.axis, weight.groups) != (weight.axes[0], 1)
        return 2 if weight.doubt or is_odd else 0


class Pairing:
    def __init__(
        self,
        ports: Sequence[Layer],
        originals: Sequence[Layer],
        eps: float | None,
        agree: Callable[[Weight, Weight], bool],
        signatures: Signatures,
    ) -> None:
        self.sides, self.agree, self.signatures = (ports, originals), agree, signatures
        self.chosen: list[Candidate] = []
        self.taken: set[Weight] = set()
        self.named = namesakes(ports, originals)
        firm = [couple for couple, is_reliable in self.named.items() if is_reliable]
        self.bound = {weight for couple in firm for both in _by_role(*couple) for weight in both}

        self._take_agreeing(self._candidates(self._couples(of_norms=True)))
        self.folded = {
            kernel: layers
            for side in self.sides
            for kernel, layers in foldings(self._free(side, of_norms=True), side, eps).items()
        }
        for layer in (*ports, *originals):
            if layer.is_batch_norm:
                self.folded[layer] = [as_affine(layer, eps)]
        for couple in firm:
            if not any(layer in self.folded for layer in couple):
                self._take(self._candidates([couple]))
        kernels = [couple for couple in firm if any(layer in self.folded for layer in couple)]
        self._take_agreeing(self._candidates([*kernels, *self._couples()], self.folded))
        self._take_agreeing(self._loose())
        self.unsettled = [
            [weight for weight in self.left_over(side) if weight not in self.bound]
            for side in self.sides
        ]
        # What is left differs. Its likeliest partner is the one that can explain how.
        self._take(self._nearest(self._candidates(self._couples(of_norms=True))))
        self._take(self._nearest(self._candidates([*kernels, *self.named], self.folded)))
        self._take(self._nearest(self._candidates(self._couples(), self.folded)))
        self._take(self._nearest(self._loose()))

    def left_over(self, side: Sequence[Layer]) -> list[Weight]:
        return [w for layer in side for w in layer.weights.values() if w not in self.taken]

    def _free(self, side: Sequence[Layer], of_norms: bool = False) -> list[Layer]:
        return [
            layer
            for layer in side
            if layer.main not in self.taken and layer.main not in self.bound
            if layer.is_batch_norm or not of_norms
        ]

    def _couples(self, of_norms: bool = False) -> Iterator[Couple]:
        ports, originals = (self._free(side, of_norms) for side in self.sides)
        by_size = defaultdict(list)
        for layer in originals:
            by_size[layer.main.size].append(layer)
        keys = [{layer.key for layer in side} for side in self.sides]
        return ((a, b) for a in ports for b in by_size[a.main.size] if not are_swapped(a, b, *keys))

    def _candidates(
        self, couples: Iterable[Couple], folded: dict[Layer, list[Layer]] | None = None
    ) -> Iterator[Candidate]:
        for a, b in couples:
            by = "--pair" if a.is_pinned else "name" if (a, b) in self.named else "content"
            forms = [(a, b)]
            if folded and a.main.size == b.main.size:
                forms += [(x, b) for x in folded.get(a, ()) if x.weights.keys() == b.weights.keys()]
                forms += [(a, y) for y in folded.get(b, ()) if y.weights.keys() == a.weights.keys()]
            yield from (Candidate(both, by) for form in forms if (both := _by_role(*form)))

    def _loose(self) -> Iterator[Candidate]:
        """A tensor whose name tells no role may be any. A bias on its own may be any layer's."""
        ports, originals = (
            [
                (role, weight, layer.weights.keys() == {"bias"})
                for layer in side
                for role, weight in layer.weights.items()
                if weight not in self.taken and weight not in self.bound
            ]
            for side in self.sides
        )
        for (ours, a, a_is_alone), (theirs, b, b_is_alone) in product(ports, originals):
            is_loose = OTHER in (ours, theirs) or (ours == theirs and a_is_alone != b_is_alone)
            if a.size == b.size and is_loose:
                yield Candidate([(a, b)], "content")

    def _distance(self, candidate: Candidate) -> float:
        """A folded bias can cancel, and then its signature is noise."""
        is_folded = candidate.rank != 1
        partners = candidate.partners[:1] if is_folded else candidate.partners
        return sum(self.signatures.distance(*both) for both in partners) / len(partners)

    def _nearest(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        free = (candidate for candidate in candidates if not candidate.sources & self.taken)
        return sorted(free, key=lambda c: (c.rank, self._distance(c), c.by == "content"))

    def _take(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            if not candidate.sources & self.taken:
                self.chosen.append(candidate)
                self.taken |= candidate.sources

    def _take_agreeing(self, candidates: Iterable[Candidate]) -> None:
        tries: Counter[tuple[Weight, int]] = Counter()
        for candidate in self._nearest(candidates):
            tried = candidate.partners[0][0].sources[0], candidate.rank
            if candidate.sources & self.taken or self._distance(candidate) > NEAR:
                continue
            tries[tried] += 1
            if tries[tried] <= TRIES and all(self.agree(*both) for both in candidate.partners):
                self._take([candidate])


def _by_role(a: Layer, b: Layer) -> list[tuple[Weight, Weight]]:
    """The main weights first."""
    both = [(weight, b.weights[role]) for role, weight in a.weights.items() if role in b.weights]
    return sorted(both, key=lambda partners: partners[0] is not a.main)
