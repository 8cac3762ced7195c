"""What the operations with state have in common. Each of their calls is a scenario."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weightcheck.impls.interface import Call, Operand, Reply, same_bits
from weightcheck.oracles.conventions import KEYS, NAMED, Convention, named
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array, Format
from weightcheck.oracles.oracle import OUTPUT, Oracle, Question
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.basic import runs
from weightcheck.properties.generation.patterns import HIGHEST, LOWEST
from weightcheck.properties.operation import Bench, Check, Operation, Pass, Property
from weightcheck.properties.ops.renorm import Renorm
from weightcheck.properties.outcomes import Judged, NotJudged, Violation, prefixed, within
from weightcheck.properties.trial import Trial

USUAL_EPS = [10.0**-k for k in range(3, 13)]

RUNS = Property("runs", "the call returns", runs, conventional=True)


class Stateful(Operation):
    scenario: str  # a function in impls/scenarios/layers_<framework>.py

    def playing(self, setting: Setting, inputs: Iterable[Operand], **parameters: Any) -> Call:
        module = f"weightcheck.impls.scenarios.layers_{setting.framework.name}"
        return Call(
            "value", tuple(inputs), tuple(parameters.items()), scenario=f"{module}:{self.scenario}"
        )

    def validated(self, case: Case, setting: Setting, valid: bool) -> Case:
        if any(array.dtype != setting.format.dtype for array in case.arrays.values()):
            raise ValueError(f"a stored array is not {setting.format.name}")
        if valid and not self.is_valid(case, setting):
            raise ValueError(f"a stored case is not an input of {self.name}")
        self.call(case, setting, "value")
        return case

    def candidate_conventions(self, bench: Bench) -> Iterator[Convention]:
        """Each library's convention, each change of one key, and each usual eps."""
        declared = bench.setting.convention
        yield from (named(name, self.name, self.keys) for name in NAMED)
        # Without an eps, these keys change nothing but the budget.
        idle = () if declared.eps else ("eps_mode", "whole_eps_mode", "rescale")
        for key in (key for key in self.keys if key not in idle):
            yield from (replace(declared, **{key: value}) for value in KEYS[key].choices)
        for mode in KEYS["eps_mode"].choices if "eps" in self.keys else ():
            yield from (replace(declared, eps=eps, eps_mode=mode) for eps in USUAL_EPS)


def has_modules(setting: Setting) -> bool:
    """Whether parameters are objects, which an optimizer holds and a user can freeze."""
    return setting.framework.fills


def operand(case: Case, name: str, views: bool) -> Operand:
    layout = case.layouts.get(name, "contiguous") if views else "contiguous"
    return Operand(name, case.arrays[name], layout)


def facts_of(trial: Trial, views: bool = False) -> Mapping[str, Any]:
    """What the scenario saw. If there is no reply, `runs` or `views` answers for that."""
    if not isinstance(answer := trial.answer(views=views), Reply):
        raise NotJudged
    return answer.facts


def peaks_in_range(array: Array, slicing: Slicing, zero: bool) -> bool:
    peaks = np.abs(array.astype(np.float64)).max(slicing.reduced)
    return bool(((peaks >= 2.0**LOWEST) & (peaks <= 2.0**HIGHEST) | (peaks == 0) & zero).all())


def ask(
    trial: Trial,
    oracle: Oracle,
    slicing: Slicing,
    inputs: Mapping[str, Array],
    parameters: Mapping[str, Any],
    format: Format,
    cotangent: Array | None = None,
) -> list[Expected]:
    """The oracle's result in the first input's shape or, given a cotangent, each gradient."""
    views = {name: slicing.view(array.shape) for name, array in inputs.items()}
    arrays = dict(inputs) if cotangent is None else {**inputs, "cotangent": cotangent}
    results = {OUTPUT: slicing.view()}
    question = Question(oracle, format, arrays, views, results, parameters, trial.setting.on_gpu)
    what: Quantity = "value" if cotangent is None else "reverse"
    return question.answer(what)[what]


def missing(call: Call, message: str, key: str, source: str) -> Violation:
    """`source` names the object in the standalone script, here and below."""
    return Violation("missing", message, call, f"assert {key!r} in {source}")


def has_form(
    call: Call, name: str, array: Array, shape: tuple[int, ...], format: Format, source: str
) -> None:
    if array.shape != shape:
        message = f"{name} has shape {array.shape}, not {shape}"
        raise Violation("shape", message, call, f"assert {source}.shape == {shape}")
    if array.dtype.name != format.name:
        message = f"{name} is {array.dtype.name}, not {format.name}"
        raise Violation("dtype", message, call, f"assert {source}.dtype.name == {format.name!r}")


def is_right(
    call: Call, name: str, array: Array, right: Expected, format: Format, source: str
) -> Judged:
    has_form(call, name, array, right.value.shape, format, source)
    try:
        return within(call, name, array, right, f"{source}.astype(float)")
    except Violation as violation:
        if right.budget[np.isfinite(right.budget)].any():
            raise
        raise replace(violation, message=f"{name} is wrong") from None


def keeps_bits(
    call: Call,
    complaint: str,
    states: tuple[Mapping[str, Any], Mapping[str, Any]],
    sources: tuple[str, str],
    keys: Iterable[str],
) -> None:
    """These arrays are the same in two recorded states. The complaint has a {} for the key."""
    before, after = (state["arrays"] for state in states)
    for key in keys:
        if key not in after or not same_bits(before[key], after[key]):
            old, new = (f'{source}["arrays"][{key!r}].tobytes()' for source in sources)
            raise Violation("changed", complaint.format(key), call, f"assert {new} == {old}")


def keeps_objects(
    call: Call,
    complaint: str,
    states: tuple[Mapping[str, Any], Mapping[str, Any]],
    sources: tuple[str, str],
    keys: Iterable[str],
) -> None:
    """The same for the parameters' identity."""
    before, after = (state["objects"] for state in states)
    for key in keys:
        if after.get(key) != before[key]:
            old, new = (f'{source}["objects"][{key!r}]' for source in sources)
            message = f"{complaint.format(key)}, so an optimizer no longer holds it"
            raise Violation("replaced", message, call, f"assert {new} == {old}")


def on_views(*checks: Any) -> Property:
    """The checks, which take `views`, once more on the case's layouts."""

    def check(trial: Trial) -> Judged:
        if not trial.case.layouts:
            raise NotJudged
        judged = Judged(informative=False)
        plain: list[Check] = [runs, *checks]
        for each in plain:
            trial.presume(each)
        with prefixed("on a view"):
            if trial.reply(views=True).facts["overran"]:
                message, call = "the call wrote outside the view", trial.call(views=True)
                raise Violation("wrote", message, call, 'assert not facts["overran"]')
            for each in checks:
                judged |= each(trial, views=True)
        return judged

    meaning = "transposed, strided and offset views are handled as well"
    return Property("views", meaning, check, applies=lambda setting: setting.framework.mutable)


def array_passes(setting: Setting) -> list[Pass]:
    """Renorm's ways to cut down and simplify a tensor, for each array of a case in turn."""

    def on_each_array(inner: Pass, case: Case, violation: Violation) -> Iterator[Case]:
        for name, array in case.arrays.items():
            alone = Case({"x": array}, {"p": 2.0, "dim": 0, "maxnorm": 0.0})
            for simpler in inner(alone, replace(violation, mismatch=None)):
                if simpler.first is not array:
                    yield case.with_arrays(**{name: simpler.first})

    return [partial(on_each_array, inner) for inner in Renorm().passes(setting)]
