"""What is asked about a fault once it has been shrunk: what sets it off, and how bad it gets."""

from dataclasses import dataclass
from functools import partial

from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.experiments import Failure, Lab, is_worse
from weightcheck.properties.outcomes import Violation
from weightcheck.properties.triggers import Trigger, Triggers, in_words
from weightcheck.properties.variations import Variations

FOR_TRIGGERS = 3 / 4  # of the effort, at most


@dataclass(frozen=True)
class Inquiry:
    # The last is the worst. The others are plainer, and so may suit a script better.
    worse: tuple[Failure, ...] = ()
    trigger: str = ""
    clearer: Failure | None = None  # to be shown in place of the smallest case
    is_in_the_values: bool = False  # other values in the same shapes are right


def inquire(lab: Lab, smallest: Failure, first: Failure, effort: float) -> Inquiry:
    """`first` is the case that was shrunk. No more than this effort is spent."""
    operation, setting, start = lab.bench.operation, lab.bench.setting, lab.effort.spent
    worse, triggers, clearer = [smallest], [], None
    lab.limit = start + effort
    is_fatal = smallest.violation.kind in ("crashed", "hung", "exited")
    if isinstance(operation, TensorOperation):
        if effort > 0 and lab.prop.shrinks and not (is_fatal or smallest.case.sample):
            # Near the edge of its budget, a case would pass or fail any experiment by chance.
            vary, lab.limit = Variations(operation, setting), start + FOR_TRIGGERS * effort
            worse.append(lab.climb(smallest, vary.harsher_values))
            triggers = list(Triggers(lab, vary, worse[-1]))
            lab.limit = lab.limit and start + effort
            if clearer := _clearer(lab, smallest, triggers):
                worse = [clearer]
            worse.append(lab.climb(worse[-1], vary.harsher))
    elif effort > 0 and lab.prop.shrinks and not lab.prop.cases:
        worse.append(lab.climb(smallest, partial(operation.harsher, setting=setting)))
    worse += [first] * is_worse(first, worse[-1])
    return Inquiry(tuple(worse), in_words(triggers), clearer, any(x.is_a_value for x in triggers))


def _clearer(lab: Lab, smallest: Failure, triggers: list[Trigger]) -> Failure | None:
    """In the same corners, since those tell a finding from others."""
    corners = partial(lab.bench.operation.corners, setting=lab.bench.setting)
    for case in (case for trigger in triggers for case in trigger.clearer(smallest.case)):
        found = lab.run(case.under(smallest.case.configuration))
        if isinstance(found, Failure) and _may_stand_for(found.violation, smallest.violation):
            return found if {*corners(case)} == {*corners(smallest.case)} else None
    return None


def _may_stand_for(one: Violation, other: Violation) -> bool:
    if one.kind == other.kind:
        return one.message == other.message
    return bool(one.mismatch and other.mismatch)
