"""The standalone script of a finding. It needs no weightcheck, and fails while the fault lasts."""

import ast
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from math import inf

from weightcheck.impls import classes
from weightcheck.impls.frameworks import adapter_module
from weightcheck.impls.interface import Call
from weightcheck.impls.layers import module_for
from weightcheck.planning.tasks import Task
from weightcheck.processes.worker import Loaded
from weightcheck.properties.outcomes import Violation
from weightcheck.report.faults import with_numbers
from weightcheck.report.wording import mismatch_data
from weightcheck.reproduce import verbatim
from weightcheck.reproduce.arrays import Writer, is_short
from weightcheck.reproduce.brief import Brief
from weightcheck.reproduce.calls import Callee
from weightcheck.reproduce.constraints import SCENARIOS
from weightcheck.reproduce.dialects import DIALECTS, IMPORTS
from weightcheck.reproduce.draws import asking, drawing
from weightcheck.reproduce.histories import living
from weightcheck.reproduce.quoting import quote, tidy
from weightcheck.reproduce.repeats import repeating
from weightcheck.reproduce.symbols import Unusual
from weightcheck.reproduce.syntax import names_of
from weightcheck.reproduce.writing import Pen

HELPERS = ("impls.guard_bands", "impls.wrappers", "impls.calling", "processes.loading")
# The variables of any short script, and those of one without a traced reference's arrays.
VARIABLES = "y f c got right derivatives both_passes first inputs turn memory reused device module"
OWN = {*VARIABLES.split(), *IMPORTS}
OTHERS = "x i draws history tensor rng seed sample main error layer twin wrapper rows indices model"
LONGER = 5  # lines that a worse case may add to a script
SPLIT = 16  # elements, beyond which the error of a sum may depend on the number of threads
# The page ends a text for a bug report before this line.
WITHOUT_A_GPU = "# Without a GPU, the rest of this file runs the kernels in an interpreter."
NO_INTERPRETER = 'import os\nos.environ.pop("TRITON_INTERPRET", None)  # kernels are compiled'


def standalone_script(
    task: Task,
    loaded: Loaded,
    prop: str,
    violation: Violation,
    worse: Sequence[Violation] = (),
    is_explained: bool = False,
    is_tuned: bool = False,
) -> str | None:
    """A short one if that can show the fault, for the last of the `worse` cases that is plain.

    A NaN that is not explained may come from unwritten memory. A tuned kernel's fault may come
    from one configuration, which only the long form can choose.
    """
    target = task.target
    is_ours = (target.source or "").startswith("weightcheck.")  # only its definition is quoted
    if target.source is None or loaded.script_path is None or (is_ours and loaded.adaptation):
        return None
    is_tuned = is_tuned and violation.kind != "accepted"  # no configuration checks arguments
    if target.framework in DIALECTS and not is_tuned and _has_a_short_form(loaded):
        write, limit = partial(_short, task, loaded, is_explained=is_explained), inf
        with suppress(Unusual):
            limit = write(violation).count("\n") + LONGER if worse else inf
        for each in (*worse[::-1], violation):
            with suppress(Unusual):
                script = write(each)
                if each is violation or (is_short(script) and script.count("\n") <= limit):
                    return f"{_title(task, prop, each)}\n{script}\n"
    program = _whole(task, loaded, violation.call, verbatim.program(task, loaded, violation))
    if verbatim.has_triton(loaded):
        program = f"{NO_INTERPRETER}\n{program}"
    return f"{_title(task, prop, violation)}\n{program}\n"


def _has_a_short_form(loaded: Loaded) -> bool:
    """Only a torch script is told of a device. Pallas needs ours to be interpreted."""
    if loaded.device != "cpu" or loaded.language:
        return verbatim.has_triton(loaded)
    return True


def _short(task: Task, loaded: Loaded, violation: Violation, is_explained: bool) -> str:
    call, has_triton = violation.call, verbatim.has_triton(loaded)
    device = "device" if loaded.device == "cpu" else repr(loaded.device)
    writer = Writer(DIALECTS[task.target.framework], f", device={device}" * has_triton)
    if OWN & (arrays := {x.name for x in call.operands}):
        raise Unusual
    callee = Callee.of(task.target, loaded, {*OWN, *OTHERS.split(), *arrays})
    lines = callee.lines
    if task.setting.format.name == "float64":
        if writer.dialect.float64 is None:
            raise Unusual
        lines = [*lines, writer.dialect.float64]
    modules = re.findall(r"import (\w+)|as (\w+)", " ".join(lines))
    pen = Pen(callee, writer, frozenset({*OWN, *arrays, *chain(*modules)}))
    steps = _steps(task, loaded, pen, violation, is_explained)
    body = "\n".join([*pen.preamble, *filter(None, lines), "", *steps]).strip()
    if not has_triton or loaded.device != "cpu":
        return _whole(task, loaded, call, body)
    main = f"def main(device):\n{textwrap.indent(_whole(task, loaded, call, body), '    ')}"
    on_a_gpu = 'import torch\nif torch.cuda.is_available():\n    raise SystemExit(main("cuda"))'
    interpreted = (
        'prepare_triton("cpu")\nwatch_launches("cpu")\nos.environ["TRITON_INTERPRET"] = "1"'
    )
    rest = _whole(task, loaded, call, f'{interpreted}\nmain("cpu")')
    return f"{main}\n\n{on_a_gpu}\n\n{WITHOUT_A_GPU}\n{NO_INTERPRETER}\n{rest}"


def _steps(
    task: Task, loaded: Loaded, pen: Pen, violation: Violation, is_explained: bool
) -> list[str]:
    call, framework = violation.call, task.setting.framework
    may_end_quietly = violation.kind == "crashed" and "SIG" not in violation.message
    if may_end_quietly or violation.kind in ("hung", "exited", "overran", "malformed"):
        raise Unusual
    if violation.facts:
        return living(replace(pen, taken=pen.taken - {"y", "weight"}), violation, loaded.methods)
    if write := SCENARIOS.get((call.scenario or "").partition(":")[2]):
        return write(task, pen, violation)
    if call.scenario or call.twin or call.configuration:
        raise Unusual
    if call.plain:
        return asking(pen, violation)
    if call.mode == "repeat":
        return repeating(task, pen, violation)
    if call.sampling:
        return drawing(framework, replace(pen, taken=pen.taken | {"x", "i", "draws"}), violation)
    lines = (brief := Brief(task, pen, violation)).lines(loaded.compiled)
    may_be_unwritten = not is_explained and verbatim.may_be_unwritten(task, violation)
    return brief.on_dirty_memory(lines) if may_be_unwritten else lines


def _title(task: Task, prop: str, violation: Violation) -> str:
    """As a comment, so that nothing a target says can become code."""
    format = task.setting.format
    mismatch = mismatch_data(violation.mismatch, format) if violation.mismatch else None
    title = (
        f"{task.target.name}, {format.name}, {prop}: {with_numbers(violation.message, mismatch)}"
    )
    title = "".join(c if c.isprintable() else "?" for c in title)
    return "\n".join(f"# {line}" for line in textwrap.wrap(title, 98, max_lines=2))


def _whole(task: Task, loaded: Loaded, call: Call, program: str) -> str:
    """After the imports and those of our definitions that it needs."""
    imports, definitions = quote(_modules(task, loaded, call), program)
    if loaded.threads and any(x.values.size > SPLIT for x in call.operands):
        definitions.insert(0, f"torch.set_num_threads({loaded.threads})  # they share each sum")
    text = "\n".join([*definitions, program])
    names = {*names_of(ast.parse(text))}
    imports += [IMPORTS[name] for name in names & IMPORTS.keys()]
    if re.search("['\"]bfloat16", text) and names & {"np"} and "ml_dtypes" not in names:
        imports.append('import ml_dtypes  # teaches NumPy the name "bfloat16"')
    while program.startswith("import "):
        line, _, program = program.partition("\n")
        imports, program = [*imports, line], program.lstrip("\n")
    imports = tidy({*imports} - {*program.splitlines()})
    if loaded.keras_backend:
        imports = ["import os", f'os.environ["KERAS_BACKEND"] = {loaded.keras_backend!r}', *imports]
    head = "\n".join(dict.fromkeys(imports))
    return "\n\n".join(filter(None, [head, *definitions, program]))


def _modules(task: Task, loaded: Loaded, call: Call) -> list[str]:
    target, library = task.target, loaded.adaptation.library if loaded.adaptation else ""
    modules = [adapter_module(target.framework), "weightcheck.reproduce.helpers"]
    modules += [f"weightcheck.{name}" for name in HELPERS]
    modules += [classes.module_for("state"), classes.module_for(library)] * bool(library)
    modules += [loaded.language.watcher] if loaded.language else []
    modules += [module_for(target.framework)] * bool(call.sampling and call.sampling.layer)
    ours = [s for s in (call.scenario, target.source, target.twin) if s]
    return modules + [s.rpartition(":")[0] for s in ours if s.startswith("weightcheck.")]
