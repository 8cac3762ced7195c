"""Whether the values follow the law: everywhere, within its support, and in scale and shape."""

from dataclasses import replace
from functools import reduce
from math import inf, isfinite, log
from operator import or_

import numpy as np

from weightcheck.impls.interface import Call
from weightcheck.oracles.formats import Array
from weightcheck.oracles.laws import Normal
from weightcheck.properties.initializers.sample import Sample, band_used, sample_of
from weightcheck.properties.outcomes import Judged, NotJudged, Violation
from weightcheck.properties.trial import Trial

TAILS = 5.001  # σ; an error up to here, and a warning beyond


def is_written(trial: Trial, views: bool = False) -> Judged:
    sample = sample_of(trial, views)
    bands, size = sample.bands, sample.sums.size
    if sample.blank.any():
        where = "the tensor" if sample.blank.all() else f"position {_first(sample.blank)}"
        message, assertion = f"{where} is left as it was", "assert (x != filler).all()"
        raise Violation("unwritten", message, sample.call, assertion)
    if sample.steady.any() and -log(bands.atom) * (sample.draws - 1) > bands.surprise(size):
        where = "every position" if sample.steady.all() else f"position {_first(sample.steady)}"
        message = f"{where} has the same value in each of {sample.draws} draws"
        raise Violation("steady", message, sample.call, "assert (x != x[0]).any(0).all()")
    return sample.judged()


def _first(marks: Array) -> list[int]:
    return list(np.argwhere(marks)[0].tolist())


def stays_in_support(trial: Trial, views: bool = False) -> Judged:
    sample = sample_of(trial, views)
    lowest, highest = sample.lowest, sample.highest
    must_be_finite(highest, sample.part_with_highest)
    must_be_finite(lowest, sample.part_with_lowest)
    band, (first, last) = sample.bands.support, sample.bands.law.support
    if highest > band[1]:
        sample.between(
            "the largest value", highest, last, band, "x.max()", sample.part_with_highest
        )
    if lowest < band[0]:
        sample.between(
            "the smallest value", lowest, first, band, "x.min()", sample.part_with_lowest
        )
    return sample.judged()


def must_be_finite(value: float, call: Call) -> None:
    if not isfinite(value):
        raise Violation("infinite", "a value is not finite", call, "assert np.isfinite(x).all()")


def _finite_sample(trial: Trial, views: bool = False) -> Sample:
    sample = sample_of(trial, views)
    if np.isnan(sample.highest):
        raise NotJudged
    return sample


def has_scale(trial: Trial, views: bool = False) -> Judged:
    sample = _finite_sample(trial, views)
    bands, std = sample.bands, sample.bands.law.moments[1]
    judged = sample.between(
        "the spread about the law's mean",
        std * float(np.sqrt(sample.squares.sum() / sample.counted)),
        std,
        std * np.array(bands.rms(sample.counted)),
        f"np.sqrt(np.mean(({sample.clipped} - {bands.law.moments[0]!r}) ** 2))",
    )
    visible = bands.detectable_scale_error(sample.counted)
    return replace(judged, informative=visible < 1, scale_error=visible)


def has_mean(trial: Trial) -> Judged:
    sample = _finite_sample(trial)
    mean, std = sample.bands.law.moments
    return sample.between(
        "the mean",
        mean + std * float(sample.sums.sum() / sample.counted),
        mean,
        mean + std * np.array(sample.bands.mean(sample.counted)),
        f"{sample.clipped}.mean()",
    )


def has_shape(trial: Trial, far: bool = False) -> Judged:
    """Counts the values in each tail, in both tails, and between nearby thresholds."""
    sample = _finite_sample(trial)
    bands, law, n = sample.bands, sample.bands.law, sample.counted
    grid, below = np.r_[-inf, sample.grid, inf], np.r_[0, sample.below, n]
    last = len(grid) - 1
    lower, upper, cells = (
        np.arange(1, last // 2 + 1),
        np.arange(last // 2, last),
        np.arange(1, last - 8, 8),
    )
    # Each event is: at most grid[i], or above grid[j].
    i = np.r_[lower, 0 * upper, lower, cells]
    j = np.r_[last + 0 * lower, upper, last - lower, cells + 8]
    if isinstance(law, Normal) and law.gap < TAILS:
        near = np.isinf(grid) | (np.abs(grid - law.mean) <= TAILS * law.std)
        chosen = (near[i] & near[j]) != far
        i, j = i[chosen], j[chosen]
    elif far:
        raise NotJudged
    if not len(i):
        raise NotJudged

    shares = (below[i] + n - below[j]) / n
    least, most = bands.chance_outside(grid[i], grid[j], 0 if far else bands.grain)
    low, high = (edge / n for edge in bands.count(n, least, most))
    right = np.clip(law.mass(-inf, grid[i]) + law.mass(grid[j], inf), least, most)
    k = int(np.argmax(band_used(shares, right, low, high)))
    a, b = float(grid[i[k]]), float(grid[j[k]])
    for threshold in filter(isfinite, (a, b)):
        law.confirm(threshold)
    words = " or ".join([f"up to {a:.4g}"] * (a > -inf) + [f"above {b:.4g}"] * (b < inf))
    x = (
        "x"
        if sample.independent
        else "x.reshape(len(x), -1)[range(len(x)), np.arange(len(x)) % x[0].size]"
    )
    tests = [f"({x} <= {a!r})"] * (a > -inf) + [f"({x} > {b!r})"] * (b < inf)
    band = (low[k], high[k])
    source = f"np.mean({' | '.join(tests)})"
    return sample.between(f"the share of values {words}", float(shares[k]), right[k], band, source)


def follows_law(trial: Trial) -> Judged:
    trial.reply()
    stays_in_support(trial)
    return has_mean(trial) | has_scale(trial) | has_shape(trial)


def is_even(trial: Trial) -> Judged:
    """The mean and the spread at each position, and at each index of each axis."""
    sample = _finite_sample(trial)
    axes = range(len(sample.shape))
    groupings: list[tuple[int, ...]] = [()]
    if sample.independent and len(axes) > 1:
        groupings += [tuple(other for other in axes if other != axis) for axis in axes]
    judged = reduce(or_, (_is_even_over(sample, pooled, len(groupings)) for pooled in groupings))
    return replace(judged, samples=sample.judged().samples)


def _is_even_over(sample: Sample, pooled: tuple[int, ...], groupings: int) -> Judged:
    bands, judged = sample.bands, Judged()
    means, squares = (
        totals.mean(pooled) / sample.draws for totals in (sample.sums, sample.squares)
    )
    n, tests = sample.draws * sample.sums.size // means.size, 2 * groupings * means.size
    axes = (0, *(axis + 1 for axis in pooled))
    for name, values, right, band, source in (
        ("mean", means, 0.0, bands.mean(n, tests), f"{sample.z_source}.mean({axes})"),
        (
            "spread",
            squares**0.5,
            1.0,
            bands.rms(n, tests),
            f"({sample.z_source} ** 2).mean({axes})",
        ),
    ):
        for flat in (values.argmax(), values.argmin()):
            index = tuple(map(int, np.unravel_index(flat, values.shape)))
            places = iter(index)
            place = ", ".join(
                ":" if a in pooled else str(next(places)) for a in range(len(sample.shape))
            )
            at = f"{source}[{index}]" + " ** 0.5" * (name == "spread")
            words = f"the {name} at [{place}], in units of the law's deviation,"
            judged |= sample.between(words, float(values[index]), right, band, at)
    return judged


def spares_upper_bound(trial: Trial) -> Judged:
    sample, b = sample_of(trial), trial.case.parameters["b"]
    if sample.highest >= b:
        message = "the upper bound itself is returned"
        raise Violation("bound", message, sample.call, f"assert x.max() < {b!r}")
    return sample.judged()
