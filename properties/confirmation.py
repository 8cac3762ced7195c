"""mpmath has the last word on what the fast tier found."""

from dataclasses import replace
from math import inf

import numpy as np

from weightcheck.oracles.expected import Disagreement
from weightcheck.oracles.formats import Format
from weightcheck.properties.outcomes import Mismatch, Violation

FEW = 16  # elements, up to which a finding shows all right values, and so takes all from mpmath
# On a caller's own data, the numbers behind one element. mpmath takes seconds for so many.
OWN_DATA = 2**20
NOISE = 2.0**-100  # of differentiating numerically, beside the largest value


def confirm(mismatch: Mismatch, format: Format) -> None:
    """Raises Disagreement unless mpmath has the same value and verdict for the worst element."""
    expected, index = mismatch.expected, mismatch.index
    if expected.exact is None:
        return
    observed, fast, budget = mismatch.observed[index], expected.value[index], expected.budget[index]
    right = expected.precise(int(np.ravel_multi_index(index, expected.value.shape)) if index else 0)

    # The fast tier's own rounding is a part of the budget, so either verdict is right within it.
    own = np.finfo(expected.value.dtype).eps / 2
    doubt = budget * own / (own + format.roundoff) + 2 * own * abs(right)
    doubt += NOISE * max(np.abs(expected.value[np.isfinite(expected.budget)]).max(), 1)
    with np.errstate(all="ignore"):
        error, passed = abs(observed - right), abs(observed - fast) <= budget
    same_verdict = error <= budget + doubt if passed else not error < budget - doubt
    if not (same_verdict and abs(fast - right) <= budget + doubt):
        raise Disagreement(
            f"for {mismatch.name} at {list(index)}, the fast tier gives {float(fast)!r} "
            f"±{float(budget):.2g} and mpmath {float(right)!r}"
        )


def confirmed(violation: Violation, format: Format, affordable: float = inf) -> Violation:
    """With mpmath's values in what is shown of it."""
    if not (mismatch := violation.mismatch):
        return violation
    if not (expected := mismatch.expected).exact or expected.cost > affordable:
        return violation
    confirm(mismatch, format)
    if expected.value.size > FEW:
        return violation
    value = expected.value.astype(np.longdouble)
    for flat in np.flatnonzero(np.isfinite(expected.budget)).tolist():
        value.flat[flat] = expected.precise(flat)
    return replace(violation, mismatch=replace(mismatch, expected=replace(expected, value=value)))
