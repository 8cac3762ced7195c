"""The body of a long script, which does all that the worker did. Any finding can have one.

A violation's assertion may use each operand by its name as a NumPy array, `placed` (the same in
the framework), `memory`, `gaps_<name>` and `filler` for views, `inputs`, `f`,
`twin`, `results`, `device`, `wide`, and whatever the adapter and helpers.py define.
For an initializer it has `x` (the draws), `sample(seed)`, and the last `result`.
For a scenario it has `facts` and `parameters`.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator
from math import ceil, isnan

from weightcheck.impls.interface import FILLER, Call, Target, draws_per_part
from weightcheck.impls.layouts import lay_out
from weightcheck.planning.tasks import Task, absolute
from weightcheck.processes.adapting import Adaptation
from weightcheck.processes.worker import Loaded
from weightcheck.properties.outcomes import Violation
from weightcheck.reproduce.literals import literal
from weightcheck.reproduce.writing import with_message

SMALL = 2**10  # elements, up to which a script may repeat its call

WIDE = """def wide(array):
    return read(array).astype(float).astype(np.longdouble)
"""

REPEAT = """def result(x):
    return value(f, [x, *inputs[1:]], None, [])[0]
earlier = result(put({first}, device))
results = [read(earlier)]
result(reused := put(({first} / -2).astype({first}.dtype), device))
results += [read(earlier), read(result(put({first}, device)))]"""

REUSE = """result(reused)
reused[...] = put({first}, device)
results.append(read(result(reused)))"""

POISON = """with guarded({arrays}, device, put, read, window) as placed:
    results.append(read(value(f, [*placed.values()], None, [])[0]))"""

DRAW = """kept_trainable = True


def draw(seed):
    global result, memory, kept_trainable
    drawn, f = [], {f}
    for number in range(draws):
        if number % {step} == 0:
            initialize = initializer(f, seed + number, {recording})
{fresh}
    return drawn


def sample(seed):
    return np.array([read(array) for array in draw(seed)], float)
"""

Steps = tuple[list[str], list[str]]  # the lines that prepare the call, and those that make it


def program(task: Task, loaded: Loaded, violation: Violation) -> str:
    unsafe, call = violation.kind in ("exited", "crashed", "hung"), violation.call
    if call.scenario or call.sampling or call.plain:
        style = _scenario if call.scenario else _drawing if call.sampling else _query
        setup, action = style(task, violation)
    else:
        setup, action = _arrays(task, violation, on_gpu=loaded.device != "cpu")
    if violation.kind == "hung":
        action = ["import signal", f"signal.alarm({ceil(call.timeout(task.timeout))})", *action]
    assertion = with_message(violation.assertion, violation)
    if violation.may_raise:
        action = ["try:", indented(action), "except Exception:", "    pass  # refusing is right"]
        action += ["else:", indented([assertion])] * bool(assertion)
    elif assertion:
        action.append(assertion)
    if may_be_unwritten(task, violation):
        action = ["for _ in on_dirty_memory(device, put):", indented(action)]
    return "\n".join(
        [
            *[WIDE] * ("wide(" in assertion),
            *["go_on_in_a_child()"] * unsafe,
            *_loading(task.target, loaded, violation),
            *(f"{name} = {literal(value)}" for name, value in violation.constants.items()),
            *setup,
            "",
            f"with precision({task.setting.format.name!r}):",
            indented(action),
            *["finish()"] * unsafe,
        ]
    )


def may_be_unwritten(task: Task, violation: Violation) -> bool:
    found = violation.mismatch
    if not found or violation.call.scenario or not task.setting.framework.guard_bands:
        return False
    return found.observed.size <= SMALL and isnan(found.observed[found.index])


def indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def has_triton(loaded: Loaded) -> bool:
    return bool(loaded.language and loaded.language.name == "Triton")


def _loading(target: Target, loaded: Loaded, violation: Violation) -> Iterator[str]:
    assert target.source
    if loaded.script_path:
        yield f"sys.path[:0] = {list(loaded.script_path)!r}"
    if has_triton(loaded):
        yield f"prepare_triton({loaded.device!r})"
        yield f'os.environ["TRITON_INTERPRET"] = "{int(loaded.device == "cpu")}"'
    if loaded.adaptation:
        yield from _adapting(target, loaded.adaptation)
    else:
        yield f"function = {_found(target.source)}"
    if target.twin and "twin(" in violation.assertion:
        yield f"out_of_place = {_found(target.twin)}"
    is_selected = target.framework == "torch" and loaded.device != "cpu"
    yield (
        f"device = select_device({loaded.device!r})"
        if is_selected
        else f"device = {loaded.device!r}"
    )
    if loaded.language:
        yield "watch_launches(device)"
    if violation.call.configuration:
        yield f"TUNING.choose({violation.call.configuration})"


def _adapting(target: Target, adaptation: Adaptation) -> Iterator[str]:
    assert target.source
    place, _, name = absolute(target.source).rpartition(":")
    yield f"module = load_module({place!r})"
    yield f"call = {adaptation.source!r}"
    yield f"function = adapted(call, module.{name}, vars(module), {target.framework!r})"
    if adaptation.library:
        yield f"function = on_a_layer(function, run_layer, {adaptation.unused!r})"


def _found(source: str) -> str:
    """Our own bindings and scenarios are quoted. All else is loaded."""
    ours = source.startswith("weightcheck.")
    return source.rpartition(":")[2] if ours else f"load({absolute(source)!r})"


def _positional(call: Call) -> str:
    names = ", ".join(name for name, _ in call.parameters)
    return f"parameters = [{', '.join(literal(value) for _, value in call.parameters)}]  # {names}"


def _arrays(task: Task, violation: Violation, on_gpu: bool) -> Steps:
    call = violation.call
    arrays, first = ", ".join(x.name for x in call.inputs), call.inputs[0].name
    body = [f"return {call.expression}"]
    if task.target.in_place and call.several:
        body = [f"return [{first}, *{call.expression}]"]
    elif task.target.in_place:
        body = [f"{first} = copy({first})"] * (call.mode != "value")
        body += [call.expression, f"return {first}"]
    setup = [f"{x.name} = {literal(x.values)}" for x in call.operands]
    head = arrays + "".join(f", {name}={literal(value)}" for name, value in call.parameters)
    setup += [f"\n\ndef f({head}):", indented(body), ""]
    if "twin(" in violation.assertion:
        setup += [
            f"\ndef twin({head}, function=out_of_place):",
            f"    return {call.expression}",
            "",
        ]
    framework = task.setting.framework
    plain = [x.name for x in call.operands if x.layout == "contiguous"]
    by_name = f"{{{', '.join(f'{name!r}: {name}' for name in plain)}}}"
    placement = f"placed = {{{', '.join(f'{name!r}: put({name}, device)' for name in plain)}}}"
    action = [*_views(call, violation.assertion)]
    action.append(f"inputs = [{', '.join(f'placed[{x.name!r}]' for x in call.inputs)}]")
    if call.mode == "repeat":
        steps = [step.format(first=first) for step in [REPEAT, REUSE][: 1 + framework.mutable]]
        if violation.kind in ("overran", "crashed") or "results[4]" in violation.assertion:
            steps += [POISON.format(arrays=by_name)] * framework.guard_bands
        return setup, [placement, *action, *steps]
    cotangents, tangents = (
        ", ".join(f"placed[{x.name!r}]" for x in group)
        for group in (call.cotangents, call.tangents)
    )
    cotangent = f"[{cotangents}]" if len(call.cotangents) > 1 else cotangents or None
    results = f"{call.mode}(f, inputs, {cotangent}, [{tangents}])"
    action.append(f"results = spread(*{results})" if call.several else f"results = {results}")
    if on_gpu:
        window = "window" if framework.guard_bands else None
        band = f"with guarded({by_name}, device, put, read, {window}) as placed:"
        return setup, [band, indented(action)]
    return setup, [placement, *action]


def _scenario(task: Task, violation: Violation) -> Steps:
    call = violation.call
    assert call.scenario
    setup = [*(f"{x.name} = {literal(x.values)}" for x in call.inputs), _positional(call)]
    arrays = "".join(f"{x.name}.copy(), " for x in call.inputs)
    return setup, [f"facts = {_found(call.scenario)}(function, device, {arrays}*parameters)"]


def _query(task: Task, violation: Violation) -> Steps:
    call = violation.call
    arrays = "".join(
        f"put(np.zeros({x.values.shape}, {x.values.dtype.name!r}), device), " for x in call.inputs
    )
    return [_positional(call)], [f"result = function({arrays}*parameters)"]


def _drawing(task: Task, violation: Violation) -> Steps:
    (blank,), sampling = violation.call.inputs, violation.call.sampling
    assert sampling
    dtype, is_view = blank.values.dtype.name, blank.layout != "contiguous"
    keywords = "".join(f", {name}={literal(value)}" for name, value in violation.call.parameters)
    f = f"lambda *arguments: function(*arguments{keywords})"
    setup = [f"seed, draws, filler = {sampling.seed}, {sampling.draws}, {FILLER}"]
    fresh = [f"tensor = put(np.full({blank.values.shape}, filler, {dtype!r}), device)"]
    if is_view:
        storage = lay_out(blank.values, blank.layout)
        place = f"{storage.shape}, {storage.strides}, {storage.offset}"
        setup.append(f"gaps = {literal(storage.gaps())}")
        fresh = [f"memory = put(np.full({storage.memory.size}, filler, {dtype!r}), device)"]
        fresh += [f"tensor = view(memory, {place})", "result = initialize(tensor)"]
        fresh.append(f"drawn.append(view(memory, {place}))")
    elif task.setting.framework.fills:
        fresh += ["set_trainable(tensor, number % 2 == 0)", "result = initialize(tensor)"]
        fresh += [
            "kept_trainable &= is_trainable(tensor) == (number % 2 == 0)",
            "drawn.append(result)",
        ]
    else:
        fresh += ["result = initialize(tensor)", "drawn.append(result)"]
    setup.append(
        DRAW.format(
            f=f"on_layer(function, {sampling.layer!r})" if sampling.layer else f,
            step=draws_per_part(blank.values),
            recording=sampling.recording,
            fresh=indented([indented(fresh)]),
        )
    )
    needs_values = re.search(r"\bx\b", violation.assertion)
    return setup, ["x = sample(seed)" if needs_values else "draw(seed)"]


def _views(call: Call, assertion: str) -> Iterator[str]:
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
