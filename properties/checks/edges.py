"""Optional forms, which a target may refuse, and arguments that it should refuse or survive."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import nan

import numpy as np

from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.accuracy import formula_of, has_signature, is_accurate
from weightcheck.properties.checks.basic import refuses, survives
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.further import Further
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, NotJudged, Refused, Unsupported, Violation
from weightcheck.properties.spec.arguments import FORMS, Dim, Option
from weightcheck.properties.trial import Trial

ROWS = [[3, 4, 1], [5, 12, 2], [1, 7, 3]]


def optional_forms(operation: Builder) -> Iterator[Property]:
    """Each says whether its form is taken. A wrong answer to one fails `accuracy` or the like."""

    def applies(form: str, setting: Setting) -> bool:
        return not setting.compiled and any(Further(operation, setting).form(form))

    for form, words in FORMS.items():
        if any(applies(form, Setting.plain(dtype)) for dtype in ("float16", "float32")):
            meaning = f"{words} is handled, or refused by raising"
            yield Property(
                form,
                meaning,
                partial(_is_taken, form),
                applies=partial(applies, form),
                optional=True,
            )


def _is_taken(form: str, trial: Trial) -> Judged:
    if trial.optional_forms != [form]:  # of several, any might be the one that is refused
        raise NotJudged
    for mode in formula_of(trial).modes(trial.setting):
        try:
            trial.answer(mode)
        except Refused as refusal:
            if mode == "value" or refusal.trouble.kind == "raised":  # it may have no derivatives
                raise Unsupported(f"given {FORMS[form]}, the call {refusal}") from None
    trial.presume(is_accurate)
    return Judged()


def warnings(operation: Builder) -> Iterator[Property]:
    yield Property(
        "nan_kept",
        "a NaN in an input or a bound reaches the result",
        keeps_nan,
        "warning",
        cases=partial(with_nan, operation),
        needs=("runs", "signature", "accuracy"),
        shrinks=False,
    )
    for name, option in operation.options.items():
        if isinstance(option, Dim):
            yield refuses("invalid_dim", "a dim out of range", partial(_invalid_dims, operation))
        elif option.invalid:
            what = option.rule.breach.format(name) if option.rule else f"an unknown {name}"
            yield refuses(
                f"invalid_{name}", what, partial(_invalid_values, operation, name, option)
            )
    for name, tensor in operation.tensors.items():
        if tensor.checked:
            what = f"a {name} of the wrong size"
            yield refuses(f"invalid_{name}", what, partial(_oversized, operation, name))
    yield Property(
        "empty",
        "an empty array gives an empty result or raises",
        _survives_empty,
        "warning",
        cases=partial(_emptied, operation),
        needs=("runs", "signature"),
        shrinks=False,
    )


def keeps_nan(trial: Trial) -> Judged:
    """The first result that depends on it must show it."""
    if not (reply := survives(trial, "a NaN")):
        return Judged()
    operation, case, place = formula_of(trial), trial.case, 0
    (name,) = (k for k, x in {**case.arrays, **case.parameters}.items() if np.any(x != x))
    if name in case.arrays:
        reached = operation.question(case, trial.setting).results_that_use(name)
        place = operation.results_of(case).index(reached[0]) if reached else len(reply.results)
        place += bool(place and trial.setting.in_place)  # the tensor comes first
    if place >= len(reply.results) or (values := reply.results[place].values) is None:
        raise NotJudged
    if not np.isnan(values).any():
        assertion = f"assert np.isnan(read(results[{place}])).any()"
        message = f"a NaN in {name} becomes a number"
        raise Violation("swallowed", message, trial.call(), assertion, may_raise=True)
    return Judged()


def with_nan(operation: Builder, setting: Setting) -> Iterator[Case]:
    for turn in range(2 if "training" in operation.options else 1):
        extra = dict.fromkeys(operation.extra_forms[min(len(operation.extra_forms) - 1, 1)], 1.0)
        case = operation.example(setting, ROWS, **extra, **({"training": False} if turn else {}))
        for name in operation.inputs(case):
            spoiled = case.arrays[name].copy()
            spoiled.flat[0] = nan
            yield case.with_arrays(**{name: spoiled})
    for name, option in operation.options.items():
        if option.is_bound:
            yield operation.example(setting, ROWS).with_parameters(**{name: nan})


def _invalid_values(
    operation: Builder, name: str, option: Option, setting: Setting
) -> Iterator[Case]:
    # With all sides equal, so that the shapes fit whichever layout is assumed.
    case = operation.example(setting, [[3, 4], [5, 12]])
    case = case.with_arrays(
        **{k: np.resize(x, (2,) * 4) for k, x in case.arrays.items() if x.ndim == 4}
    )
    return (case.with_parameters(**{name: value}) for value in option.invalid)


def _invalid_dims(operation: Builder, setting: Setting) -> Iterator[Case]:
    case = operation.example(setting, [[3, 4], [5, 12]])
    transposed = replace(case, arrays={name: x.T.copy() for name, x in case.arrays.items()})
    # Each would be valid if it wrapped around.
    by_dim = (case, transposed) if case.parameters["dim"] == 0 else (transposed, case)
    yield by_dim[0].with_parameters(dim=2)
    yield by_dim[1].with_parameters(dim=-3)


def _oversized(operation: Builder, name: str, setting: Setting) -> Iterator[Case]:
    """Too long rather than too short, so that an unchecked kernel reads its own memory."""
    larger = operation.example(setting, ROWS)
    yield operation.example(setting, [[3, 4], [5, 12]]).with_arrays(**{name: larger.arrays[name]})


def _survives_empty(trial: Trial) -> Judged:
    if survives(trial, "an empty array") and (violation := trial.violation(has_signature)):
        raise replace(violation, may_raise=True)
    return Judged()


def _emptied(operation: Builder, setting: Setting) -> Iterator[Case]:
    for shape in ((3, 0), (0, 3)):
        with suppress(ValueError):  # such as a convolution without channels
            yield operation.example(setting, np.ones(shape))
