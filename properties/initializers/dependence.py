"""Whether the values are fresh: independent, seldom repeated, and governed by the seed."""

from dataclasses import replace
from math import ceil, inf, log, sqrt

import numpy as np

from weightcheck.impls.interface import PART, draws_per_part
from weightcheck.properties.initializers.drawing import parts
from weightcheck.properties.initializers.sample import Sample, sample_of
from weightcheck.properties.outcomes import Judged, NotJudged, Violation
from weightcheck.properties.trial import Trial

CLOSE = 0.02  # of its own deviation: a draw's sum that is as good as zero
# Rounding a variate before it is scaled keeps over half of the numbers. A variate that has only
# the format's own bits keeps under a fifth.
FAR_FEWER = 4


def obeys_seed(trial: Trial) -> Judged:
    sample, seed = sample_of(trial), trial.case.parameters["seed"]
    draws = min(sample.draws, max(1, 64 // trial.case.first.size) if sample.independent else 32)
    draws = min(draws, draws_per_part(trial.case.first))
    few = trial.case.with_parameters(draws=draws)
    first, again, other = (
        next(parts(trial.on(few.with_parameters(seed=s)))) for s in (seed, seed, seed + draws)
    )
    call = trial.on(few).call()
    if not np.array_equal(first, again, equal_nan=True):
        assertion = "assert np.array_equal(x, sample(seed), equal_nan=True)"
        raise Violation("unsteady", "the same seed gives other values", call, assertion)
    values = first.size if sample.independent else draws
    if -log(sample.bands.atom) * values <= sample.bands.surprise():
        raise NotJudged
    # A tensor that is left alone or constant is for `written` to report.
    if np.array_equal(first, other) and first.min() < first.max():
        assertion = f"assert not np.array_equal(x, sample(seed + {draws}))"
        raise Violation("ignored", "another seed gives the same values", call, assertion)
    return Judged(samples=3 * first.size)


def is_independent(trial: Trial) -> Judged:
    sample = sample_of(trial)
    points, weights = sample.bands.law.quadrature
    quartiles = np.interp([0.25, 0.5, 0.75], np.cumsum(weights), points)
    low, middle, high = sample.bands.format.round(quartiles).astype(float).tolist()
    judged = _is_uncorrelated(sample, "sides", middle, inf) | _is_uncorrelated(
        sample, "sizes", low, high
    )
    return replace(judged | _sums_vary(sample), samples=sample.head.size)


def _is_uncorrelated(sample: Sample, what: str, low: float, high: float) -> Judged:
    """At every lag, along all draws in a row. Each sum is a martingale, so Azuma bounds it."""
    from scipy import fft  # slow to import

    bands, x = sample.bands, sample.head.ravel()
    least, most = map(float, bands.chance_outside(np.array(low), np.array(high), bands.grain))
    chance, doubt, n = (least + most) / 2, (most - least) / 2, len(x)
    if not 0.05 < chance < 0.95:
        return Judged(informative=False)
    marks = ((x <= low) | (x > high)) - chance
    length = fft.next_fast_len(2 * n, real=True)
    spectrum = fft.rfft(marks.astype(np.float32), length)
    sums = fft.irfft(spectrum.real**2 + spectrum.imag**2, length)[1:n]
    pairs = np.arange(n - 1, 0, -1)
    allowed = max(chance, 1 - chance) * np.sqrt(pairs * (bands.surprise(6 * n) / 2))
    allowed += doubt * np.abs(np.cumsum(marks)).max() + doubt**2 * pairs
    lag = int(np.argmax(np.abs(sums) / allowed)) + 1
    unit = (n - lag) * chance * (1 - chance)
    source = (
        f"(((x.ravel()[:{n}] <= {low!r}) | (x.ravel()[:{n}] > float('{high!r}'))) - {chance!r})"
    )
    return sample.between(
        f"the correlation of the {what} of values {lag} apart",
        float(marks[:-lag] @ marks[lag:]) / unit,
        0.0,
        np.array([-1, 1]) * allowed[lag - 1] / unit,
        f"(s := {source})[:-{lag}] @ s[{lag}:] / {unit!r}",
    )


def _sums_vary(sample: Sample) -> Judged:
    """Values that are centred or stratified after drawing sum to the mean too well."""
    bands, root = sample.bands, sqrt(sample.sums.size)
    # The sum has a log-concave law, whose density is at most one over its deviation.
    most = min(2 * (CLOSE + root * (bands.slack() + 24 * bands.grain)), 1)
    high = bands.count(sample.draws, [0, 0, 0], [most] * 3)[1][0] / sample.draws
    return sample.between(
        "the share of draws whose mean is the law's almost exactly",
        float(np.mean(np.abs(sample.totals) < CLOSE * root)),
        CLOSE * sqrt(2 / np.pi),
        (0, high),
        f"np.mean(abs({sample.z_source}.reshape(len(x), -1).sum(1)) < {CLOSE * root!r})",
    )


def has_resolution(trial: Trial) -> Judged:
    sample = sample_of(trial)
    x = sample.head.ravel()
    for n in sorted({min(len(x), 2**14), min(len(x), PART)}):
        if (found := len(np.unique(x[:n]))) < (least := sample.bands.distinct(n, 2)):
            message = f"only {found} of {n} values are distinct, where at least {least:.0f} are due"
            assertion = f"assert len(np.unique(x.ravel()[:{n}])) >= {least:.0f}"
            raise Violation("repeated", message, sample.call, assertion)
    return Judged(least > 1, samples=n)


def uses_the_format(trial: Trial) -> Judged:
    """Subnormals are left out, since they may be flushed."""
    sample, format = sample_of(trial), trial.setting.format
    x = sample.head.ravel()
    expected, least = sample.bands.variety(len(x))
    least = min(least, expected / FAR_FEWER)
    found = int((np.abs(np.unique(x)) >= format.smallest_normal).sum())
    if found < least:
        message = (
            f"{len(x)} values hold only {found} distinct numbers, "
            f"where drawing in float32 and rounding gives about {expected:.0f}"
        )
        distinct = f"(abs(np.unique(x.ravel()[:{len(x)}])) >= {format.smallest_normal!r}).sum()"
        assertion = f"assert (n := {distinct}) >= {ceil(least)}, f'{{n}} distinct numbers'"
        raise Violation("coarse", message, sample.call, assertion)
    return Judged(least > 1, samples=len(x))
