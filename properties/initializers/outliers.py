"""Whether a sampler, however seldom, gives a value that its law never would."""

from time import monotonic
from typing import Protocol, cast

import numpy as np

from weightcheck.impls.interface import Call
from weightcheck.oracles.bands import Bands
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.laws import Law, Normal
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.initializers.distribution import must_be_finite
from weightcheck.properties.initializers.drawing import parts, split
from weightcheck.properties.initializers.sample import sample_of
from weightcheck.properties.outcomes import Judged, Mismatch, Violation
from weightcheck.properties.trial import Trial

# Rejection from a flat proposal is correct, and would take many minutes between far bounds. So the
# search ends when it falls behind this pace, over ten times slower than any reference.
GRACE, PACE = 5.0, 0.5e-6  # seconds, and seconds for each value


class Searches(Protocol):
    def law(self, case: Case, setting: Setting) -> Law: ...

    def search(self, case: Case, setting: Setting) -> Case | None: ...


def has_no_outliers(trial: Trial) -> Judged:
    sample = sample_of(trial)
    _hold(sample.highest, sample.bands, sample.part_with_highest)
    _hold(sample.lowest, sample.bands, sample.part_with_lowest)
    return Judged(samples=sample.counted + trial.once(_search))


def _search(trial: Trial) -> int:
    """Draws further values, of which only the extremes are kept, and says how many."""
    operation, setting = cast(Searches, trial.operation), trial.setting
    if (case := operation.search(trial.case, setting)) is None:
        return 0
    bands = Bands(operation.law(case, setting), setting.format, setting.alpha)
    seen, start = 0, 0.0
    for part in map(trial.on, split(case)):
        try:
            (values,) = parts(part)
        except Violation as violation:
            if violation.kind == "hung":  # too slow, as above
                break
            raise
        for value in (values.max(), values.min()):
            _hold(float(value), bands, part.call())
        start = start if seen else monotonic()  # the first call may have compiled
        seen += values.size
        if monotonic() - start > GRACE + PACE * seen:
            break
    return seen


def _hold(value: float, bands: Bands, call: Call) -> None:
    law, (low, high) = bands.law, bands.attainable
    if low <= value <= high:
        return
    must_be_finite(value, call)
    name, source, end = (
        ("the largest value", "x.max()", high)
        if value > high
        else ("the smallest value", "x.min()", low)
    )
    message = f"{name} is outside the law's support"
    if isinstance(law, Normal) and bands.support[0] <= value <= bands.support[1]:
        found, most = (abs(x - law.mean) / law.std for x in (value, end))
        message = f"a value is {found:.3g}σ from the mean, where chance ends at {most:.3g}σ"
    mean = law.moments[0]
    raise Violation(
        "outlier",
        message,
        call,
        f"within(np.array([{source}]), low, high)",
        {"low": np.array([low]), "high": np.array([high])},
        Mismatch(name, np.array(value), Expected(np.array(mean), np.array(abs(end - mean))), ()),
    )
