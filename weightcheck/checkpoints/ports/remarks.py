"""What speaks against partners whose values agree: their names, and the eps of their layers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise, product
from math import isclose

from weightcheck.checkpoints.ports.folding import default_eps
from weightcheck.checkpoints.ports.names import without_numbers
from weightcheck.checkpoints.ports.pairing import Candidate
from weightcheck.checkpoints.ports.records import Remark
from weightcheck.checkpoints.ports.signatures import Signatures
from weightcheck.checkpoints.ports.weights import GATE, ROLE_OF, FoldedWeight, Weight, member

Partners = tuple[Weight, Weight]
WORD = re.compile(r"(?:post_)?(?:[A-Z]?[a-z]+|[A-Z]+(?![a-z]))")  # post_attention is not attention
SYNONYMS = ROLE_OF | {"reverse": "backward", "bw": "backward", "fw": "forward", "attn": "attention"}


def swaps(chosen: Sequence[Candidate], signatures: Signatures) -> Iterator[tuple[Weight, Remark]]:
    """Content pairs two layers of one shape just as well if the port has swapped them."""
    renamed = {c.partners[0] for c in chosen if c.by == "content"}
    shapes = {original.shape for _, original in renamed}
    rivals = [c for c in chosen if c.by != "--pair" and c.partners[0][1].shape in shapes]
    marks = {
        (candidate, side): (side, *(signatures.of(x[side]).tobytes() for x in candidate.partners))
        for candidate, side in product(rivals, (0, 1))
    }
    alike = Counter(marks.values())  # twins pair by chance, so their names say nothing
    single = [c.partners[0] for c in rivals if alike[marks[c, 0]] == alike[marks[c, 1]] == 1]
    for these, those in _crossed(single):
        for (port, original), (other, _) in ((these, those), (those, these)):
            if (port, original) not in renamed:
                continue
            if len({without_numbers(weight.name) for weight in (*these, *those)}) == 1:
                yield port, Remark(cause="its list of layers is in another order")
            else:
                swap = f"the names suggest a swap with {other.name}"
                yield port, Remark(doubt=f"it is meant to hold {original.name}, but {swap}")


def _crossed(partners: Sequence[Partners]) -> Iterator[tuple[Partners, Partners]]:
    """Those numbered in another order on each side, or named more like the other's partner."""
    series = defaultdict(list)
    for both in partners:
        series[both[1].shape, *(re.sub(r"_?\d+", "", w.name) for w in both)].append(both)
    for members in series.values():
        for these, those in pairwise(sorted(members, key=lambda both: _numbers(both[0]))):
            if _numbers(these[1]) > _numbers(those[1]):
                yield these, those
    by_shape = defaultdict(list)
    for (shape, *_), (first, *_) in series.items():
        by_shape[shape].append((first, _words(first[0]), _words(first[1])))
    for kinds in by_shape.values():
        for (these, a, x), (those, b, y) in combinations(kinds, 2):
            a, b, x, y = a - b, b - a, x - y, y - x
            if (_meet(a, y) or _meet(b, x)) and not (_meet(a, x) or _meet(b, y)):
                yield these, those


def _numbers(weight: Weight) -> list[list[int]]:
    """Part by part, since keras names its layers `dense`, `dense_1` and so on."""
    return [list(map(int, re.findall(r"\d+", part))) for part in re.split("[./]", weight.name)]


def _words(weight: Weight) -> set[str]:
    place = weight.place[: -1 if weight.leaf == GATE else None]
    words = (word.lower() for part in place for word in WORD.findall(member(part)))
    return {SYNONYMS.get(word, word) for word in words}


def _meet(these: set[str], those: set[str]) -> bool:
    """One word is short for another. A letter or two count only if they are all the difference."""
    is_sole = len(these) == len(those) == 1
    each = (sorted(words, key=len) for words in product(these, those))
    return any(long.startswith(short) and (is_sole or len(short) > 2) for short, long in each)


def epsilons(
    chosen: Sequence[Candidate], declared: float | None
) -> Iterator[tuple[Weight, Remark]]:
    """Of norms that both sides keep, if the port states it. `declared` is for batch norms."""
    for candidate in chosen:
        port, original = candidate.partners[0]
        ours, theirs = port.tensor.eps, original.tensor.eps
        if ours is None or any(isinstance(weight, FoldedWeight) for weight in (port, original)):
            continue
        is_batch_norm = any(ROLE_OF.get(weight.leaf) == "var" for weight, _ in candidate.partners)
        theirs = declared if theirs is None and is_batch_norm else theirs
        usual = default_eps(original.framework)
        if isclose(ours, usual if theirs is None else theirs, rel_tol=1e-6):
            continue
        if theirs is not None:
            cause = f"another eps: the port's layer has {ours:g}, and the original's {theirs:g}"
            yield port, Remark(cause=cause)
        elif is_batch_norm or ours == default_eps(port.framework):  # other norms have no usual eps
            doubt = f"the original's eps is {ours:g}, as the port's is, and not the usual {usual:g}"
            yield port, Remark(doubt=doubt + "; --eps says what it is" * is_batch_norm)
