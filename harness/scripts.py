"""The standalone script of a finding. It needs no weightcheck, and fails while the fault lasts.

A violation's assertion may use each operand by its name as a NumPy array, `placed` (the same in
the framework), `memory`, `gaps_<name>` and `filler` for views, `inputs`, `parameters`, `f`,
`twin`, `results`, `device`, `wide`, and whatever the adapter and script_helpers.py define.
"""

import textwrap
from collections.abc import Iterator
from math import ceil
from typing import Any

import numpy as np

from weightcheck.impls.interface import Call
from weightcheck.impls.layouts import FILLER, lay_out
from weightcheck.plan import Unit, absolute
from weightcheck.properties.outcomes import Violation
from weightcheck.quoting import quote
from weightcheck.storage import PLAIN_UP_TO, pack
from weightcheck.worker import Loaded

WIDE = """def wide(array):
    return read(array).astype(float).astype(np.longdouble)
"""

REPEAT = """earlier = value(f, inputs, None, [])[0]
results = [read(earlier)]
value(f, [put(-{first}, device), *inputs[1:]], None, [])
results += [read(earlier), read(value(f, inputs, None, [])[0])]"""


def standalone_script(unit: Unit, loaded: Loaded, prop: str, violation: Violation) -> str | None:
    target, dtype = unit.target, unit.setting.format.name
    if target.source is None or loaded.script_path is None:
        return None
    unsafe = violation.kind in ("exited", "crashed", "hung")
    program = "\n".join(
        [
            *["go_on_in_a_child()"] * unsafe,
            *_function(unit, loaded, violation),
            *(f"{x.name} = {literal(x.values)}" for x in violation.call.operands),
            *(f"{name} = {literal(value)}" for name, value in violation.constants.items()),
            "",
            f"with precision({dtype!r}):",
            textwrap.indent("\n".join(_body(unit, violation)), "    "),
            *["finish()"] * unsafe,
        ]
    )
    helpers = [WIDE.strip()] * ("wide(" in violation.assertion)
    modules = [f"impls.adapters.{target.framework}", "loading", "script_helpers"]
    imports, definitions = quote(
        [f"weightcheck.{m}" for m in modules], "\n".join([*helpers, program])
    )
    imports += ["import signal"] * (violation.kind == "hung")
    imports += ['import ml_dtypes  # teaches NumPy the name "bfloat16"'] * (dtype == "bfloat16")
    # As a comment, so that nothing a target says can become code.
    title = f"{target.name}, {dtype}, {prop}: {violation.message}"
    title = "".join(c if c.isprintable() else "?" for c in title)
    head = [f"# {line}" for line in textwrap.wrap(title, 98)]
    head.append("# This script exits non-zero while the fault lasts.")
    return "\n\n\n".join(["\n".join([*head, *imports]), *definitions, *helpers, program]) + "\n"


def _function(unit: Unit, loaded: Loaded, violation: Violation) -> Iterator[str]:
    target, call = unit.target, violation.call
    assert target.source
    if loaded.script_path:
        yield f"sys.path[:0] = {list(loaded.script_path)!r}"
    yield f"function = load({absolute(target.source)!r})"
    if "twin(" in violation.assertion:
        yield f"twin = load({target.twin!r})"
    names = ", ".join(name for name, _ in call.parameters)
    yield f"parameters = [{', '.join(literal(value) for _, value in call.parameters)}]  # {names}"
    yield f"device = {loaded.device!r}"
    arrays, first = ", ".join(x.name for x in call.inputs), call.inputs[0].name
    yield f"\n\ndef f({arrays}):"
    if target.in_place:
        if call.mode != "value":
            yield f"    {first} = copy({first})"
        yield f"    function({arrays}, *parameters)\n    return {first}\n\n"
    else:
        yield f"    return function({arrays}, *parameters)\n\n"


def _body(unit: Unit, violation: Violation) -> Iterator[str]:
    call = violation.call
    yield from _placement(call, violation.assertion)
    yield f"inputs = [{', '.join(f'placed[{x.name!r}]' for x in call.inputs)}]"
    if violation.kind == "hung":
        yield f"signal.alarm({ceil(unit.timeout)})"
    if call.mode == "repeat":
        action = REPEAT.format(first=call.inputs[0].name)
    else:
        cotangent = f"placed[{call.cotangent.name!r}]" if call.cotangent else None
        tangents = ", ".join(f"placed[{x.name!r}]" for x in call.tangents)
        action = f"results = {call.mode}(f, inputs, {cotangent}, [{tangents}])"
    if violation.may_raise:
        yield f"try:\n    {action}\nexcept Exception:\n    pass  # refusing is right"
        if violation.assertion:
            yield f"else:\n    {violation.assertion}"
    else:
        yield f"{action}\n{violation.assertion}".strip()


def _placement(call: Call, assertion: str) -> Iterator[str]:
    plain = [x.name for x in call.operands if x.layout == "contiguous"]
    yield f"placed = {{{', '.join(f'{name!r}: put({name}, device)' for name in plain)}}}"
    views = [x for x in call.operands if x.layout != "contiguous"]
    if views:
        yield f"memory, filler = {{}}, {FILLER}  # what lies around a view"
    for x in views:
        name, storage = x.name, lay_out(x.values, x.layout)
        place = f"{storage.shape}, {storage.strides}, {storage.offset}"
        yield f"memory[{name!r}] = put({literal(storage.memory)}, device)"
        yield f"placed[{name!r}] = view(memory[{name!r}], {place})"
        if f"gaps_{name}" in assertion:
            yield f"gaps_{name} = {literal(storage.gaps())}"


def literal(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    dtype = value.dtype.name
    if value.size > PLAIN_UP_TO:
        return f"unpack({pack(value)!r}, {dtype!r}, {value.shape})"
    if value.size == 0:
        return f"np.zeros({value.shape}, {dtype!r})"
    return f"np.array({literal(value.astype(float).tolist())}, {dtype!r})"
