"""Judges a caller's own arrays: by the screen where it can, and by the oracle for the rest."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from weightcheck.oracles.blocks import Blocks, Observed, Tally
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.boxes import whole
from weightcheck.oracles.deferred import Stored
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import MUCH, Expected
from weightcheck.oracles.formats import Array
from weightcheck.oracles.oracle import Place, Question
from weightcheck.oracles.screen.clearing import Screen
from weightcheck.oracles.screen.estimates import Unscreenable

AT_ONCE = 2**16  # elements, up to which the oracle is as quick alone
# Of an array. If samples put its vague share above this, the oracle counts it.
SUSPECT = 3 / 4 * MUCH


@dataclass(frozen=True)
class Judgement:
    """Of one array. Of a large one it holds at most the worst element, and that one's index."""

    observed: Array
    expected: Expected
    vague: float = 0  # the share of it; exact if it is more than MUCH
    is_unjudged: bool = False
    index: tuple[int, ...] | None = None


def judged(
    question: Question,
    what: Quantity,
    model: Model,
    arrays: Sequence[Stored | None],
    if_far_off: Callable[[], object] = lambda: None,
) -> dict[int, Judgement]:
    """By their places among the results, or among the inputs for gradients.

    `if_far_off` is called before the long work on a result that the screen mostly cannot clear.
    """
    given = {number: x for number, x in enumerate(arrays) if x is not None}
    views = [*question.inputs.values(), *question.results.values()]
    in_blocks = all(x.aligned for x in views) or all(x.height == 1 for x in views)
    if not (given and in_blocks) or max(x.height * x.width for x in views) <= AT_ONCE:
        return _at_once(question, what, model, given)

    oracle = Blocks(question, what, model)
    places = dict(enumerate(place for place in oracle.places if place.what == what))
    given = {number: x for number, x in given.items() if places[number].node is not None}
    observed = {places[k]: places[k].view.gridded(x) for k, x in given.items()}
    counted = [x for x in observed if what != "value" or x.name in question.outputs]
    with np.errstate(all="ignore"):
        tallies = _tallies(oracle, observed, counted, if_far_off)

    def judgement(place: Place, array: Stored) -> Judgement:
        if (tally := tallies.get(place, Tally())).worst.used <= 1:
            observed, right, index = np.empty(0), Expected(np.empty(0), np.empty(0)), None
        else:
            flat, right = oracle.alone(place, tally.worst)
            observed = np.array([tally.worst.observed])
            index = tuple(map(int, np.unravel_index(flat, array.shape)))
        vague, is_unjudged = tally.vague / array.size, tally.unjudged == array.size
        return Judgement(observed, right, vague, is_unjudged, index)

    return {number: judgement(places[number], x) for number, x in given.items()}


def _at_once(
    question: Question, what: Quantity, model: Model, given: dict[int, Stored]
) -> dict[int, Judgement]:
    question = replace(question, arrays={k: np.asarray(x) for k, x in question.arrays.items()})
    expected = question.answer(what, model)[what]

    def judgement(array: Array, right: Expected) -> Judgement:
        right = right.reshaped(array.shape)
        return Judgement(array, right, right.vague.mean(), bool(np.isinf(right.budget).all()))

    return {number: judgement(np.asarray(x), expected[number]) for number, x in given.items()}


def _tallies(
    oracle: Blocks, observed: Observed, counted: Sequence[Place], if_far_off: Callable[[], object]
) -> dict[Place, Tally]:
    """The screen cannot count what is vague, so it is only trusted where that is plainly little."""
    everything = oracle.blocks(whole(oracle.grid[: oracle.kept]))
    screen = Screen(oracle, observed)
    with suppress(Unscreenable):
        if screen.applies and _is_mostly_tight(oracle, counted):
            doubtful = screen.doubtful()
            if 2 * len(doubtful) > len(everything):
                if_far_off()
            is_tight = all(np.mean(screen.vague[place]) <= SUSPECT for place in counted)
            if is_tight and len(doubtful) < len(everything):
                own = {place: x for place, x in observed.items() if not place.view.is_shared}
                tallies = oracle.tallies(own, doubtful) if doubtful else {}
                shares = (x.vague / observed[k].size for k, x in tallies.items() if k in counted)
                if max(shares, default=0) <= MUCH - SUSPECT:
                    return tallies
    return oracle.tallies(observed, everything)


def _is_mostly_tight(oracle: Blocks, places: Sequence[Place]) -> bool:
    if not oracle.is_pointwise:
        return True
    sample = oracle.sample()
    wide = (x for x in places if x.view.grid == oracle.grid and not x.view.is_shared)
    return all(sample[place].vague.mean() <= SUSPECT for place in wide)
