"""Tight checks of a slice's statistics, however long it is. docs/normalization.md derives them.

The budget of a running statistic grows with the length, since each value may round it. Here a
pair of values at one end of a level slice holds all its spread, and code that meets the pair last
has no such excuse. Code may go either way, so a check fails only if it does at both ends.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import or_

import numpy as np

from weightcheck.oracles.expected import Expected
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.accuracy import formula_of, has_signature, matches_oracle
from weightcheck.properties.checks.conduct import modes_that_are_right
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.patterns import MARGIN, MAX_LENGTH, MAX_RATIO
from weightcheck.properties.operation import Check, Property
from weightcheck.properties.outcomes import Judged, Violation, prefixed, within
from weightcheck.properties.trial import Trial

NEEDS = ("runs", "signature", "accuracy")
# None is 1 more than a multiple of a block, which would part the pair. A quick audit has two.
LONG = (1027, 2**15 + 3, 63, 768, 4099, 12288, MAX_LENGTH - 1, MAX_LENGTH)
FAR = (6, 4099, 256, 1027, 2**14 + 3, MAX_LENGTH)
LEVELS = np.geomspace(2, 4, 8, endpoint=False)[:, None] + 1 / 7  # each is rounded another way
ROUNDINGS = 20  # of a value, on its way through the deviations and the affine map


def at_either_end(check: Check, trial: Trial) -> Judged:
    try:
        return check(trial)
    except Violation:
        operation, case, setting = formula_of(trial), trial.case, trial.setting
        geometry = operation.geometry(case, setting.convention)
        for name in case.arrays.keys() & {operation.first, *operation.cotangents}:
            rows = geometry.view(name).rows(case.arrays[name])
            case = operation.with_rows(case, setting, name, rows[:, ::-1])
        if trial.on(case).holds(check):
            return Judged()
        raise


def is_tight(trial: Trial) -> Judged:
    matches_oracle(trial, "value")  # a lost tail shows at one end only
    checks = (partial(matches_oracle, mode=m, model="sparse") for m in modes_that_are_right(trial))
    return reduce(or_, (at_either_end(check, trial) for check in checks))


def _lengths(lengths: Sequence[int], setting: Setting) -> list[int]:
    is_thorough = setting.profile.full_sweep and not setting.is_slow
    fitted = {level_length(n, setting) for n in (lengths if is_thorough else lengths[:2])}
    return sorted(fitted - {0})


def level_length(n: int, setting: Setting) -> int:
    """In the domain, and such that no block parts the pair. It is 0 if there is none."""
    n = setting.domain.length_like(n)
    whole = (k for k in (n, n - setting.domain.multiple) if k % 4 != 1 and k >= min(FAR))
    return next((k for k in whole if setting.domain.allows("length", k)), 0)


def long_slices(operation: Builder) -> Property:
    def cases(setting: Setting) -> Iterator[Case]:
        for n in _lengths(LONG, setting):
            rows, cotangent = np.zeros((2, 2, n))
            faint = (n * operation.usual.get("eps", 1e-5)) ** 0.5  # so that eps matters
            rows[:, -2:], cotangent[:, -3:] = [[70.3, -70.3], [-faint, faint]], [1, 0.5, -0.75]
            yield operation.example(setting, rows, **dict.fromkeys(operation.cotangents, cotangent))

    meaning = "the statistics of a long slice with two nonzero values are as tight as a short one's"
    return Property("long_slices", meaning, is_tight, cases=cases, needs=NEEDS, shrinks=False)


def _keeps_the_spread(trial: Trial) -> Judged:
    """A wrong mean only adds to a variance of two passes, and cancels between the pair."""
    trial.presume(has_signature)
    operation, case, setting = formula_of(trial), trial.case, trial.setting
    x = operation.reduced_rows(case, setting)
    places = operation.rows(case, setting, np.arange(x.size))
    high, low = (places[range(len(x)), k].tolist() for k in (x.argmax(1), x.argmin(1)))
    # Of the slices themselves the oracle can say little, but their level makes no difference.
    centred = setting.format.round(x - np.median(x, axis=1, keepdims=True))
    (right, *_) = trial.on(operation.with_rows(case, setting, operation.first, centred)).expected()
    y = trial.result().astype(float).ravel()
    distance = (right.value.flat[high] - right.value.flat[low]).astype(float)

    u, n, mean = setting.format.roundoff, x.shape[1], x.mean(1)
    rounding = 2 * ROUNDINGS * u * x.max(1) / np.ptp(x, axis=1) + ROUNDINGS * u
    # Code may subtract the square of its mean's error again, and three sums go into that.
    drift = 3 / 8 * n * u  # the most that a plain sum of equal terms loses
    correction = 3 * drift * (drift * mean / x.std(1)) ** 2
    excess = np.maximum((y[high] - y[low]) / distance - 1, 0)
    results = "wide(results[0]).ravel()"
    with prefixed("far from zero, the variance comes out too small, as from one pass"):
        judged = within(
            trial.call(),
            "the share by which two results lie too far apart",
            excess,
            Expected(np.zeros_like(excess), rounding + (1 - correction) ** -0.5 - 1),
            f"np.maximum(({results}[{high}] - {results}[{low}]) / {distance.tolist()} - 1, 0)",
        )
    return replace(judged, informative=True)


def cancellation(operation: Builder) -> Property:
    def cases(setting: Setting) -> Iterator[Case]:
        for n in _lengths(FAR, setting):
            rows = np.repeat(LEVELS, n, 1)
            rows[:, -2:] += LEVELS * (n / 2) ** 0.5 / (MARGIN * MAX_RATIO) * [1, -1]
            yield operation.example(setting, rows * 2**7)  # a spread beside which eps is small

    return Property(
        "cancellation",
        "a mean far from zero takes nothing from the variance",
        partial(at_either_end, _keeps_the_spread),
        applies=lambda setting: setting.format is setting.format.accumulator,
        cases=cases,
        needs=NEEDS,
        shrinks=False,
    )
