"""Judges a case under the other configurations of a target's autotuners."""

from weightcheck.properties.case import Case
from weightcheck.properties.operation import Bench, Property
from weightcheck.properties.outcomes import Violation
from weightcheck.properties.trial import Trial

MOST_TRIED = 64  # configurations, on the case of a finding
LARGE = 2**14  # elements, beyond which a case is too costly for more than two


def failure_under_another(trial: Trial, prop: Property, turn: int) -> tuple[Case, Violation] | None:
    """Where one case cannot have all of them, they take turns."""
    others = len(trial.configurations) - 1 if prop.severity == "error" else 0
    is_large = trial.case.full_size > LARGE and trial.setting.profile.name != "deep"
    count = min(others, 1 if is_large else trial.setting.profile.configurations - 1)
    for k in range(turn * count, (turn + 1) * count) if count > 0 else ():
        other = trial.under(1 + k % others)
        if violation := other.violation(prop.check):
            return other.case, violation
    return None


def configurations_at_fault(
    bench: Bench, prop: Property, case: Case, violation: Violation
) -> tuple[str, bool]:
    """In words, and whether all of them are."""
    is_costly = violation.kind in ("crashed", "hung")
    if not case.configuration and (is_costly or bench.setting.executed == "cpu"):
        return "", False
    first = Trial(bench, case.under(0))
    first.violation(prop.check)
    if len(names := first.configurations) < 2:
        return "", False
    sentence = f"It fails under the autotune configuration {names[case.configuration % len(names)]}"
    if is_costly:
        return f"{sentence}.", False
    tried = range(min(len(names), MOST_TRIED))
    passed = sum(first.under(k).holds(prop.check) for k in tried)
    if not passed:
        return f"It fails under each of {len(tried)} autotune configurations.", True
    return f"{sentence}. Of {len(tried)} configurations, {passed} passed on this input.", False


def note_on(most: int) -> str:
    return f"Autotuners offered up to {most} configurations, which took turns on the cases."
