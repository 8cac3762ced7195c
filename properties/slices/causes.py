"""What a shrunk case suggests about the fault behind it."""

from collections.abc import Iterator
from math import inf, log2

import numpy as np

from weightcheck.oracles.formats import FORMATS, Format
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.outcomes import Mismatch, Violation
from weightcheck.properties.slices.operation import SliceOperation
from weightcheck.properties.trial import Trial


def likely_cause(operation: SliceOperation, trial: Trial, violation: Violation) -> str:
    case, setting, sentences = trial.case, trial.setting, []
    finite = all(np.isfinite(x.values).all() for x in violation.call.inputs)
    if (
        finite
        and violation.mismatch
        and (guess := _from_numbers(operation, case, setting, violation.mismatch))
    ):
        sentences.append(guess)
    if traits := list(_traits(operation, case, setting)):
        sentences.append(f"The simplest failing case found has {' and '.join(traits)}.")
    return " ".join(sentences)


def _from_numbers(
    operation: SliceOperation, case: Case, setting: Setting, mismatch: Mismatch
) -> str | None:
    format, p = setting.format, case.parameters.get("p", 2)
    error = _relative_error(mismatch)
    peak = float(np.abs(case.first.astype(np.float64)).max())
    if peak and p != inf:
        power = p * log2(peak)
        length = operation.slicing(case, setting.convention).length
        if not error < 0.5 and power + log2(length) + 2 > format.max_exponent:
            return f"An intermediate may overflow {format.name}, as the sum of |x|^{p:g} would."
        if power < format.min_exponent and not error < format.roundoff:
            return f"An intermediate may leave the range of {format.name}, as |x|^{p:g} would."
    return from_the_error(format, mismatch)


def from_the_error(format: Format, mismatch: Mismatch) -> str | None:
    error = _relative_error(mismatch)
    if not np.isfinite(mismatch.observed[mismatch.index]):
        return "An intermediate overflows, or something is divided by zero."
    for narrow in FORMATS.values():
        if (
            narrow.precision < format.precision
            and narrow.roundoff / 32 < error <= 2 * narrow.roundoff
        ):
            return f"The error has the size of a rounding to {narrow.name}: is a step narrowed?"
    return None


def _relative_error(mismatch: Mismatch) -> float:
    observed, right = mismatch.observed[mismatch.index], mismatch.expected.value[mismatch.index]
    return float(abs(observed / right - 1)) if right else inf


def _traits(operation: SliceOperation, case: Case, setting: Setting) -> Iterator[str]:
    """What the shrinker tried to remove and could not."""
    slicing = operation.slicing(case, setting.convention)
    dim, p = operation.passed_parameters(case, setting).get("dim", 0), case.parameters.get("p", 2)
    for name, layout in case.layouts.items():
        yield f"{name} as a view ({layout})"
    if slicing.length > 4:
        yield f"slices of {slicing.length} elements"
    if slicing.count > 1:
        yield f"{slicing.count} slices"
    if case.first.ndim > 2:
        yield f"rank {case.first.ndim}"
    if dim is None or dim < 0:
        yield f"dim={dim}"
    if p != 2:
        yield f"p={p:g}"
    if case.parameters.get("maxnorm") == 0:
        yield "maxnorm=0"
    if not slicing.rows(case.first.astype(bool)).any(1).all():
        yield "a zero slice"
    for name in operation.inputs:
        if (case.arrays[name] < 0).any():
            yield f"a negative {name}"
