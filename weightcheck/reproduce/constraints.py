"""The bodies of short scripts for an embedding, for max-norm on a model, and for freezing."""

import re
from typing import Any

from weightcheck.impls.scenarios.constraints import BYSTANDER, WEIGHTLESS, later_inputs
from weightcheck.planning.tasks import Task
from weightcheck.properties.outcomes import Mismatch, Violation
from weightcheck.reproduce.literals import literal
from weightcheck.reproduce.quoting import found_in
from weightcheck.reproduce.symbols import Transcript, Unusual
from weightcheck.reproduce.transcribing import Stage
from weightcheck.reproduce.writing import (
    Pen,
    checked,
    concluded,
    equal_to,
    held_to,
    unchanged,
    with_a_nan,
)

OF_A_ROW = re.compile(r"within\(facts\['(table|rows)'\]\.astype\(float\), low, high\)")
OF_A_CHILD = re.compile(r"""facts\["after"\]\["\w+"\]\[['"](\d+)\.(\w+)['"]\]""")
OF_A_CALL = re.compile(r'within\(facts\["results"\]\[(\d)\]\.astype\(float\), low, high\)')


def looking_up(task: Task, pen: Pen, violation: Violation) -> list[str]:
    (table,), given, writer = violation.call.inputs, dict(violation.call.parameters), pen.writer
    dtype = writer.dialect.dtype_of(writer.dialect.indices)
    indices = writer.dialect.array.format(
        values=given["indices"], dtype=dtype, device=writer.device
    )
    arguments = f"table, indices, {literal(given['p'])}, {literal(given['maxnorm'])}"
    steps, result = pen.calling(arguments, {"table": table.values})
    action = [*steps, f"rows{', table' * (not task.setting.framework.mutable)} = {result}"]
    inputs = [f"table = {writer.operand(table)}", f"indices = {indices}"]
    if violation.kind == "wrote" and "indices" in violation.assertion:
        look = equal_to("indices.tolist()", given["indices"], violation.message)
        return [*inputs, *action, *look]
    if (found := OF_A_ROW.fullmatch(violation.assertion)) and violation.mismatch:
        return [*inputs, *action, *_held(found[1], violation.mismatch)]
    if violation.kind == "swallowed":
        return [*inputs, *checked(action, with_a_nan("rows", violation), violation)]
    return [*inputs, *concluded(action, violation, "rows")]


def constraining(task: Task, pen: Pen, violation: Violation) -> list[str]:
    kinds, named, is_alone, _ = (value for _, value in violation.call.parameters)
    building = _model(pen, violation, kinds, is_alone)
    given = [f"{'' if is_alone else f'{name}='}{literal(x)}" for name, x in named.items()]
    steps, result = pen.calling(", ".join(["model", *given]), {})
    action = [*steps, "model = " * (not task.setting.framework.mutable) + result]
    if not (found := OF_A_CHILD.search(violation.assertion)):
        return [*building, *concluded(action, violation, "model")]
    array = "model" + f"[{found[1]}]" * (not is_alone)
    array += f".{found[2]}" if task.setting.framework.fills else f"[{found[2]!r}]"
    if violation.mismatch:
        return [*building, *action, *_held(array, violation.mismatch)]
    if violation.kind == "swallowed":
        return [*building, *checked(action, with_a_nan(array, violation), violation)]
    if violation.kind == "changed":
        return [*building, *unchanged(array, action, violation.message)]
    if violation.kind == "replaced":
        look = equal_to(f"{array} is first", True, violation.message)
        return [*building, f"first = {array}", *action, *look]
    raise Unusual


def _model(pen: Pen, violation: Violation, kinds: list[str], is_alone: bool) -> list[str]:
    call, writer, transcript = violation.call, pen.writer, Transcript(pen.writer.dialect)
    host, name = found_in(str(call.scenario), r"constrain\((\w+)\(\)")
    models = Stage(transcript, [host], name).value(f"{name}()", {})
    weights = (transcript.array(x.name, x.values) for x in call.inputs)
    rest = {"dtype": transcript.source(call.inputs[0].values.dtype), "device": writer.device}

    def filled(shape: Any) -> Any:
        full = writer.dialect.full.format(shape=transcript.source(shape), value=BYSTANDER, **rest)
        return transcript.assigned(full)

    children = [
        models.child(kind, None if kind in WEIGHTLESS else next(weights), filled, k % 3 == 2)
        for k, kind in enumerate(kinds)
    ]
    steps, model = pen.ending_in(transcript, children[0] if is_alone else models.assemble(children))
    return [*(f"{x.name} = {writer.operand(x)}" for x in call.inputs), *steps, f"model = {model}"]


def holding_still(task: Task, pen: Pen, violation: Violation) -> list[str]:
    (x, *weights), writer = violation.call.inputs, pen.writer
    if not (found := OF_A_CALL.fullmatch(violation.assertion)) or not violation.mismatch:
        raise Unusual
    trained, strange = later_inputs(x.values)
    other, own = (pen.calling(", ".join(y.name for y in given), {}) for given in ([], weights))
    applying = ["f(y := x)" if task.target.in_place else "y = f(x)"]
    writing = "x[...] = y[...]" if task.setting.framework.mutable else "x"
    later = [f"{writing} = {writer.array(trained)}", f"x = {writer.array(strange)}"]
    return [
        *(f"{y.name} = {writer.operand(y)}" for y in (x, *weights)),
        *other[0],
        f"{other[1]}({writer.array(trained)})  # another modifier, which must not matter",
        *own[0],
        f"f = {own[1]}",
        *applying,
        *(line for step in later[: int(found[1])] for line in (step, *applying)),
        *_held("y", violation.mismatch),
    ]


def _held(array: str, mismatch: Mismatch) -> list[str]:
    return held_to(f"{array}{list(mismatch.index) or ''}.item()", mismatch)


SCENARIOS = {
    "embedding_scenario": looking_up,
    "max_norm_scenario": constraining,
    "freeze_scenario": holding_still,
}
