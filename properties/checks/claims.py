"""How far a target reaches: the shapes that it must take, huge ones, and its domain's ends."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from weightcheck.properties.case import Case, Setting
from weightcheck.properties.domain import SWITCHES, Domain, word
from weightcheck.properties.generation.patterns import MAX_LENGTH
from weightcheck.properties.operation import Operation, Property
from weightcheck.properties.outcomes import Judged, NotJudged, Unsupported, Violation, prefixed
from weightcheck.properties.trial import Trial

GIVEN_SHAPES = "given_shapes"
BASIC = ("runs", "signature", "accuracy", "gradient", "views")
AT_ANY_SHAPE = (*BASIC, "running_statistics", "vectors", "support", "scale", "shape")
NO_MEMORY = "out of memory"  # in what any failure says that comes from a lack of it
FEW = 3  # values of a key, and cases for each


def properties(operation: Operation) -> Iterator[Property]:
    yield Property(
        GIVEN_SHAPES,
        "the shapes that are named with --shape are handled too",
        _is_right_at_its_shape,
        applies=lambda setting: bool(setting.shapes),
        cases=lambda s: (case for shape in s.shapes for case in operation.of_shape(shape, s)),
        follows=AT_ANY_SHAPE,
    )
    yield Property(
        "huge_shapes",
        "an array of more than 2³¹ elements is handled, or refused",
        partial(_is_right_at_its_shape, excused=("raised", "hung")),
        applies=lambda setting: setting.huge and setting.executed != "interpreted",
        cases=operation.huge_cases,
        follows=(*AT_ANY_SHAPE, GIVEN_SHAPES),
    )
    yield Property(
        "outside_domain",
        "an input outside the declared domain is refused, or handled",
        _is_refused_or_right,
        "warning",
        applies=lambda setting: any(neighbours(operation, setting)),
        cases=partial(_outside, operation),
        needs=(*BASIC, "running_statistics", "support", "scale", "shape"),
        shrinks=False,
    )


def _is_right(trial: Trial) -> Judged:
    """By the checks that decide a verdict, and those of the gradient and of views."""
    judged, setting = None, trial.setting
    for prop in trial.operation.properties:
        is_due = prop.order <= setting.order and prop.applies(setting) and not prop.cases
        if is_due and (prop.decisive or prop.name in BASIC):
            try:
                found = prop.check(trial)
            except NotJudged:
                continue
            except Unsupported as reason:
                if not prop.order or NO_MEMORY in str(reason):  # a target may have no derivatives
                    raise
                continue
            if prop.decisive or prop.against:
                judged = judged | found if judged else found
    if judged is None:
        raise NotJudged
    return judged


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _is_right_at_its_shape(trial: Trial, excused: tuple[str, ...] = ()) -> Judged:
    """Its number of slices is no optional form. An excused kind of violation leaves it out."""
    shape = shape_text(trial.operation.full_shape(trial.case, trial.setting))
    try:
        with prefixed(f"at shape {shape}"), trial.room():
            return _is_right_unless(Trial(trial.bench, trial.case, lenient=False), excused)
    except Unsupported as reason:
        how = "did not fit in memory" if NO_MEMORY in str(reason) else "was declined"
        raise Unsupported(f"shape {shape} {how}: {reason}") from None


def _is_right_unless(trial: Trial, excused: tuple[str, ...]) -> Judged:
    try:
        return _is_right(trial)
    except Violation as violation:
        if violation.kind in excused or NO_MEMORY in violation.message:
            raise Unsupported(violation.message) from None
        raise


def _is_refused_or_right(trial: Trial) -> Judged:
    operation, case, setting = trial.operation, trial.case, trial.setting
    if not operation.is_valid(case, setting):
        raise NotJudged
    beyond = [
        f"slices of {value} elements" if key == "length" else f"{key}={word(value)}"
        for key, value in operation.traits(case, setting).items()
        if not setting.domain.allows(key, value)
    ]
    unbounded = replace(trial.bench, setting=replace(setting, domain=Domain()))
    try:
        with prefixed(f"outside the declared domain, with {' and '.join(beyond)}"):
            _is_right(Trial(unbounded, case, lenient=False))
    except Unsupported:
        pass
    except Violation as violation:
        if violation.kind != "raised":
            raise replace(violation, may_raise=True) from None
    return Judged()


def neighbours(operation: Operation, setting: Setting) -> Iterator[Domain]:
    """Domains that differ from the declared one in one respect, and lie outside it."""
    domain = setting.domain
    for key, values in operation.domain_keys(setting).items() if domain else ():
        others = (value for value in values if not domain.allows(key, value))
        yield from (domain.but(**{key: (value,)}) for value in islice(others, FEW))
    step, lengths = domain.multiple, []
    if step > 1:
        lengths += [domain.length_like(n) + more for n, more in ((1, 1), (1000, -(step // 2)))]
    if domain.shortest > step:
        lengths += [(domain.shortest - 1) // step * step, step * (1 + (step == 1))]
    if domain.longest < MAX_LENGTH:
        top = int(domain.longest) // step * step
        lengths += [top + step, 2 * top + step]
    outside = (n for n in dict.fromkeys(lengths) if not domain.allows("length", n))
    yield from map(domain.with_length, outside)


def _outside(operation: Operation, setting: Setting) -> Iterator[Case]:
    for domain in neighbours(operation, setting):
        probes = operation.probes(replace(setting, domain=domain))
        outside = (case for case in probes if not operation.in_domain(case, setting))
        is_switched = any(domain[key] != setting.domain[key] for key in SWITCHES)
        yield from islice(outside, FEW * (1 + is_switched))
