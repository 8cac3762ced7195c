"""The RMS error of any formula on a frozen set of cases, which no seed or profile changes.

Each error is taken as a share of its element's budget for blocked sums. That scales it by its
condition, so that no cancellation dominates, and still lets a long sum's error show.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import cycle, islice
from math import inf, sqrt
from statistics import fmean

import numpy as np

from weightcheck.impls.interface import Mode, Reply
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.properties.case import PROFILES, QUANTITY, Case, Setting
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Bench, Operation
from weightcheck.properties.outcomes import OutOfPatience, Unsupported
from weightcheck.properties.trial import Trial

QUANTITIES: dict[str, Mode] = {"value": "value", "gradient": "reverse"}
SIZES = {"small": 2**10, "medium": 2**14, "large": inf}  # elements, up to which
FEWEST, MOST = 16, 96  # cases of each size
FEWEST_INTERPRETED = 4  # an interpreter takes seconds for a large case

RIGHT, WRONG, UNSUPPORTED, UNTRIED = MARKS = ".xu?"


@dataclass(frozen=True)
class Accuracy:
    """What a baseline keeps of one quantity."""

    cases: str  # a hash of their shapes, since figures from other cases do not compare
    rms: dict[str, float]  # for each size, over the cases that are right
    marks: str = ""  # one for each case, unless all are right


@dataclass(frozen=True)
class Score:
    size: str
    mark: str
    squares: Sequence[float] = ()  # the mean square of each array in the answer
    obstacle: str = ""


def frozen(setting: Setting) -> Setting:
    """Its cases are those of the quick sweep, whatever the run's seed, profile and order."""
    return replace(setting, seed=0, order=2, profile=replace(PROFILES["quick"], draws=0))


def frozen_cases(operation: Operation, setting: Setting) -> Iterator[tuple[str, Case]]:
    """The quick sweep, by size. Larger cases are few, so they come several times, jittered."""
    fixed = frozen(setting)
    by_size = defaultdict(list)
    for case in operation.cases(fixed):
        by_size[next(size for size, most in SIZES.items() if case.first.size <= most)].append(case)
    rng = np.random.default_rng(0)
    fewest = FEWEST_INTERPRETED if setting.executed == "interpreted" else FEWEST
    for size in SIZES:
        cases = by_size[size][:MOST]
        for turn, case in enumerate(islice(cycle(cases), max(len(cases), fewest))):
            if size != "small" or turn >= len(cases):
                # Full mantissas, since many of the sweep's long slices sum exactly.
                factors = np.minimum(rng.uniform(0.7, 1.05, case.first.shape), 1)
                jittered = case.with_first(setting.format.round(case.first.astype(float) * factors))
                case = jittered if operation.in_range(jittered, fixed) else case
            yield size, case


def measure(bench: Bench) -> tuple[str, dict[str, list[Score]]]:
    """The hash of the cases, and each quantity's score on each case."""
    operation, setting = bench.operation, bench.setting
    assert isinstance(operation, TensorOperation)
    judged = {prop.against for prop in operation.properties if prop.applies(setting)} | {"value"}
    modes = {name: m for name, m in QUANTITIES.items() if setting.uses(m) and QUANTITY[m] in judged}
    shapes, scores = sha256(str(setting.domain).encode()), defaultdict(list)
    for size, case in frozen_cases(operation, setting):
        shapes.update(repr(operation.frozen_shapes(case)).encode())
        trial = Trial(bench, case, lenient=False)
        for name, mode in modes.items():
            scores[name].append(_score(trial, mode, size))
    return shapes.hexdigest()[:8], scores


def _score(trial: Trial, mode: Mode, size: str) -> Score:
    try:
        reply = trial.answer(mode)
    except Unsupported as reason:
        return Score(size, UNSUPPORTED, obstacle=str(reason))
    except OutOfPatience:
        return Score(size, UNTRIED)
    if not isinstance(reply, Reply):
        return Score(size, WRONG)
    what = QUANTITY[mode]
    scales = trial.expected(what, "literal")
    # Derivatives follow the result. In place, only the first array is sure to be a result.
    results = reply.results[1:] if what != "value" else reply.results
    results = results[:1] if what == "value" and trial.setting.in_place else results
    squares = []
    for place, (result, scale) in enumerate(zip(results, scales, strict=False)):
        if place and result.kind == "NoneType":  # an intermediate that the target keeps to itself
            continue
        if result.values is None or result.shape != scale.value.shape:
            return Score(size, WRONG)
        within = scale.admits(result.values).all()
        if not (within or trial.expected(what)[place].admits(result.values).all()):
            return Score(size, WRONG)
        squares.append(_mean_square(result.values, scale))
    return Score(size, RIGHT, [square for square in squares if square is not None])


def _mean_square(observed: Array, scale: Expected) -> float | None:
    value, budget = scale.value, scale.budget
    error = observed.astype(value.dtype) - value
    counts = (budget > 0) & np.isfinite(budget) & np.isfinite(error)
    # An answer that happens to share the oracle's own roundings is not therefore exact.
    error = np.hypot(error, np.finfo(value.dtype).eps * value)
    return float(np.mean((error[counts] / budget[counts]) ** 2)) if counts.any() else None


def rms(scores: Sequence[Score]) -> dict[str, float]:
    squares: dict[str, list[float]] = defaultdict(list)
    for score in scores:
        squares[score.size] += score.squares
    return {size: significant(sqrt(fmean(each)), 3) for size, each in squares.items() if each}


def accuracy(cases: str, scores: Sequence[Score]) -> Accuracy:
    marks = "".join(score.mark for score in scores)
    return Accuracy(cases, rms(scores), marks if marks.strip(RIGHT) else "")
