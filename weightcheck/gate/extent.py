"""How far an accepted fault reaches, and how much harm it does, so that it cannot grow unseen."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import chain, islice

import numpy as np

from weightcheck.gate.baseline import LEVELS, RULES, Accepted, Extent, as_found
from weightcheck.gate.ratchet import RIGHT, UNTRIED, frozen
from weightcheck.properties.case import Case
from weightcheck.properties.operation import Bench, Property
from weightcheck.properties.outcomes import (
    Mismatch,
    NotJudged,
    OutOfPatience,
    Unsupported,
    Violation,
)
from weightcheck.properties.trial import Trial

LOWEST = -50  # log₂ of the relative error that the first level stands for
MUCH_WORSE = 3  # levels, each a doubling: always from 8 times, and never up to 4
CLEARLY = 2  # budgets; a fault at the edge of its budget comes and goes with harmless changes


@dataclass(frozen=True)
class Score:
    """How a property fares on one case."""

    mark: str  # RIGHT, UNTRIED or the kind of violation
    level: int = 0
    clear: bool = True


@dataclass(frozen=True)
class Source:
    """Where cases come from: the frozen sweep, a stored case, or the run that found a fault."""

    owner: str = ""  # the property whose own cases these are
    run: tuple[int, str] | None = None  # a seed and a profile
    entry: str = ""  # the id of the entry that stores the case
    case: Case | None = field(default=None, compare=False)

    def cases(self, bench: Bench) -> Iterable[Case]:
        if self.case:
            return [self.case]
        setting = frozen(bench.setting)
        if self.run:
            setting = as_found(replace(setting, profile=bench.setting.profile), *self.run)
        own = (prop.cases for prop in bench.operation.properties if prop.name == self.owner)
        if cases := next(own, None):
            return cases(setting)
        further = bench.operation.further_cases(setting) if self.run else ()
        return chain(bench.operation.cases(setting), further)


@dataclass(frozen=True)
class Growth:
    prop: Property
    case: Case
    how: str


class Extents:
    """Today's scores of the properties that these entries accept."""

    def __init__(self, bench: Bench, entries: Sequence[Accepted]) -> None:
        self.bench, self.properties = bench, {p.name: p for p in bench.operation.properties}
        wanted: dict[Source, set[str]] = defaultdict(set)
        for entry in entries:
            for source in self._sources(entry):
                wanted[source].add(entry.property)
        self.scores = {source: self._score(source, names) for source, names in wanted.items()}

    def of(self, entry: Accepted) -> list[Extent]:
        found = (self.scores[source] for source in self._sources(entry))
        return [_extent(cases, scores[entry.property]) for cases, scores in found]

    def growth(self, entry: Accepted) -> Growth | None:
        """The first way in which the fault has outgrown its entry."""
        kinds = {kind for extent in entry.extents for kind in extent.kinds}
        for source in self._sources(entry):
            cases, scores = self.scores[source]
            for old in (extent for extent in entry.extents if extent.cases == cases):
                for place, how in _changes(old, scores[entry.property], kinds):
                    case = next(islice(source.cases(self.bench), place, None))
                    return Growth(self.properties[entry.property], case, how)
        return None

    def can_compare(self, entry: Accepted) -> bool:
        today = {self.scores[source][0] for source in self._sources(entry)}
        return any(extent.cases in today for extent in entry.extents)

    def _sources(self, entry: Accepted) -> Iterator[Source]:
        prop, witness = self.properties[entry.property], entry.witness
        owner = prop.name if prop.cases else ""
        yield Source(owner)
        if witness.case is None:
            yield Source(owner, (witness.seed, witness.profile))
        elif witness.order >= prop.order and (case := witness.restored(self.bench, prop)):
            yield Source(entry=entry.id, case=case)

    def _score(self, source: Source, names: set[str]) -> tuple[str, Mapping[str, list[Score]]]:
        """A hash of the cases and the rules, and each property's score on each."""
        digest, scores = sha256(b"%d" % RULES), defaultdict(list)
        for case in source.cases(self.bench):
            digest.update(repr((case.first.shape, sorted(case.parameters.items()))).encode())
            trial = Trial(self.bench, case)
            for name in sorted(names):
                scores[name].append(_score(self.properties[name], trial))
        return digest.hexdigest()[:8], scores


def _score(prop: Property, trial: Trial) -> Score:
    try:
        prop.check(trial)
    except Violation as violation:
        return _sized(violation.kind, m) if (m := violation.mismatch) else Score(violation.kind)
    except (NotJudged, Unsupported, OutOfPatience):
        return Score(UNTRIED)
    return Score(RIGHT)


def _sized(kind: str, mismatch: Mismatch) -> Score:
    """By the largest error over the largest right value. Not finite is the highest level."""
    expected, index = mismatch.expected, mismatch.index
    error, judged = np.abs(mismatch.observed - expected.value), np.isfinite(expected.budget)
    size = np.max(np.abs(expected.value) + expected.budget, where=judged, initial=0)
    doublings = np.log2(np.max(error, where=judged, initial=0) / (size or 1)) - LOWEST
    level = np.clip(np.nan_to_num(doublings, nan=np.inf), 0, len(LEVELS) - 1)
    return Score(kind, round(float(level)), not error[index] <= CLEARLY * expected.budget[index])


def _extent(cases: str, scores: Sequence[Score]) -> Extent:
    kinds = sorted({score.mark for score in scores} - {RIGHT, UNTRIED})
    letters = dict(zip(kinds, LEVELS, strict=False))
    marks = "".join(letters.get(score.mark, score.mark) for score in scores)
    return Extent(cases, kinds, marks, "".join(LEVELS[score.level] for score in scores))


def _changes(old: Extent, now: Sequence[Score], kinds: set[str]) -> Iterator[tuple[int, str]]:
    for place, (mark, level, score) in enumerate(zip(old.marks, old.levels, now, strict=False)):
        if mark == UNTRIED or score.mark in (RIGHT, UNTRIED):
            continue
        if mark == RIGHT:
            if score.clear:
                yield place, "has spread to a case that was right"
        elif score.mark not in kinds:
            yield place, "has become one of another kind"
        elif (rise := score.level - LEVELS.index(level)) >= MUCH_WORSE and level != LEVELS[0]:
            beyond = score.level == len(LEVELS) - 1
            yield place, "has become " + ("far larger" if beyond else f"{2**rise:,} times as large")
