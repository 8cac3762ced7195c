"""Optional forms, which a target may refuse, and arguments that it should refuse or survive."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from weightcheck.impls.interface import Reply
from weightcheck.oracles.formats import Array
from weightcheck.oracles.oracle import OUTPUT
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.accuracy import formula_of, has_signature, is_accurate, returned
from weightcheck.properties.checks.basic import nan_kept, refuses, survives, with_nan
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.further import Further
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, NotJudged, Refused, Unsupported
from weightcheck.properties.spec.arguments import FORMS, Dim, Option
from weightcheck.properties.trial import Trial

ROWS = [[3, 4, 1], [5, 12, 2], [1, 7, 3]]


def optional_forms(operation: Builder) -> Iterator[Property]:
    """Each says whether its form is taken. A wrong answer to one fails `accuracy` or the like."""

    def applies(form: str, setting: Setting) -> bool:
        recipes = () if setting.compiled else Further(operation, setting).form(form)
        if not setting.domain:
            return any(recipes)
        cases = operation.build_all(recipes, setting)  # a domain may rule it out, or demand it
        return any(operation.optional_forms(case, setting) == [form] for case in cases)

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
    yield nan_kept(partial(_each_with_nan, operation), _first_result_that_uses)
    for name, option in operation.options.items():
        if isinstance(option, Dim):
            yield refuses("invalid_dim", "a dim out of range", partial(_invalid_dims, operation))
        elif option.invalid:
            what = option.rule.breach.format(name) if option.rule else f"an unknown {name}"
            cases = partial(_invalid_values, operation, name, option)
            prop = refuses(f"invalid_{name}", what, cases)
            yield _not_for_layers(prop) if name == "layout" else prop
    for name, tensor in operation.tensors.items():
        if tensor.checked:
            what = f"a {name} of the wrong size"
            cases = partial(_oversized, operation, name)
            yield _not_for_layers(refuses(f"invalid_{name}", what, cases))
    yield Property(
        "empty",
        "an empty array gives an empty result or raises",
        _survives_empty,
        "warning",
        cases=partial(_emptied, operation),
        needs=("runs", "signature"),
        shrinks=False,
    )


def _not_for_layers(prop: Property) -> Property:
    """It is we who size a layer's parameters, and move its channels."""
    return replace(prop, applies=lambda setting: not setting.is_layer)


def _first_result_that_uses(trial: Trial, reply: Reply, name: str) -> tuple[Array | None, str]:
    operation, case = formula_of(trial), trial.case
    users = [OUTPUT]
    if name in case.arrays:
        users = operation.question(case, trial.setting).results_that_use(name)
    if not users:
        return None, ""
    result, source = returned(trial, users[0])
    return result.values, f"read({source})"


def _each_with_nan(operation: Builder, setting: Setting) -> Iterator[Case]:
    extra = dict.fromkeys(operation.extra_forms[-1][:1], 1.0)
    case = operation.example(setting, ROWS, **extra)
    switched_off = [case.with_parameters(**{k: False}) for k in operation.switches]
    for example, name in product([case, *switched_off], operation.inputs(case)):
        yield with_nan(example, name)
    yield from (with_nan(case, k) for k, option in operation.options.items() if option.is_bound)


def _invalid_values(
    operation: Builder, name: str, option: Option, setting: Setting
) -> Iterator[Case]:
    case = operation.example(setting, [[3, 4]])
    if "layout" in operation.options:  # with all sides equal, the shapes fit whichever is assumed
        case = operation.example(setting, [[3, 4], [5, 12]])
        images = {k: np.resize(x, (2,) * x.ndim) for k, x in case.arrays.items()}
        case = case.with_arrays(**images)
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
    case, larger = (operation.example(setting, rows) for rows in ([[3, 4], [5, 12]], ROWS))
    if (array := larger.arrays.get(name)) is not None:
        if array.size <= case.arrays[name].size:  # a domain has given both one length
            array = case.arrays[name].repeat(2, np.argmax(array.shape))
        yield case.with_arrays(**{name: array})


def _survives_empty(trial: Trial) -> Judged:
    if survives(trial, "an empty array") and (violation := trial.violation(has_signature)):
        raise replace(violation, may_raise=True)
    return Judged()


def _emptied(operation: Builder, setting: Setting) -> Iterator[Case]:
    for shape in ((3, 0), (0, 3)):
        with suppress(ValueError):  # such as a convolution without channels
            yield operation.example(setting, np.ones(shape))
