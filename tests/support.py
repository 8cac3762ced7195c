"""Helpers that several test files share."""

import importlib
import json
import subprocess
import sys
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest

from weightcheck.impls.adapters import adapter_for
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.execution import Executor
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import FLOAT64
from weightcheck.oracles.precision import precisely
from weightcheck.planning import tasks
from weightcheck.planning.options import Options
from weightcheck.processes.loading import load
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.operation import Bench
from weightcheck.properties.registry import OPERATIONS
from weightcheck.properties.traced.operation import Traced
from weightcheck.running.examination import Examination
from weightcheck.tracing.outline import outline_of
from weightcheck.tracing.tracer import Tracer

ROOT = Path(__file__).parents[1]
TARGETS = Path(__file__).parent / "targets"
HAS_TRITON, NO_TRITON = bool(find_spec("triton")), "Triton is not installed. It is for Linux only."
needs_triton = pytest.mark.skipif(not HAS_TRITON, reason=NO_TRITON)
HAS_LONG_DOUBLE = np.finfo(np.longdouble).eps < np.finfo(float).eps  # Apple silicon has none
FRAMEWORKS = ("numpy", "torch", "jax")
FORMULAS = [name for name, op in OPERATIONS.items() if isinstance(op, TensorOperation)]
QUICK_RENORM = [
    "--op",
    "renorm",
    "--framework",
    "numpy",
    "--profile",
    "quick",
    "--dtype",
    "float32",
]


def marked(kind, *parts):
    """(framework, name, function) for each member of the faulty or the correct set."""
    for part in parts or (*FRAMEWORKS, "initializers"):
        for name, function in [*vars(importlib.import_module(f"{kind}_{part}")).items()]:
            if hasattr(function, "mark"):
                framework = function.mark.framework or (part if part in FRAMEWORKS else "numpy")
                yield framework, name, function


def task_for(op, framework="numpy", dtype="float32", source=None, set=(), **options):
    options = Options(op=op, framework=framework, dtypes=[dtype], keys=dict(set), **options)
    (task,) = tasks.of_targets([tasks.own_target(source or "target", source, options)], options)
    return task


def bench_for(function, op, framework="numpy", dtype="float32", twin=None, **options):
    """The target in this very process, which spares starting a worker."""
    task = task_for(op, framework, dtype, **options)
    adapter = adapter_for(framework)
    executor = Executor(framework, adapter.prepare("cpu"), function, task.target.in_place, twin)
    setting = replace(task.setting, has_twin=bool(twin), keywords=executor.keywords)
    return Bench(task.operation, setting, executor.run)


def answer(op, what, arrays, format=FLOAT64, convention=None, model="stepwise", **parameters):
    """The oracle's, for arrays by name. Parameters that are not given are the usual ones."""
    operation = OPERATIONS.get(op, op)
    setting = replace(Setting.plain(format.name), convention=convention or Convention())
    rounded = {k: operation.formats(k, format)[0].round(x) for k, x in arrays.items()}
    case = Case(rounded, operation.usual | parameters)
    return operation.answer(case, setting, what, model)[what]


def traced(reference, *example, for_audit=True):
    """The reference's operation, in this very process."""
    tracer = Tracer(reference, example)
    return Traced(outline_of(tracer, for_audit=for_audit), tracer.graph)


def examine(bench):
    examination = Examination(bench)
    with np.errstate(all="ignore"):
        examination.audit()
    return examination


def own_share(usual):
    """Of a budget, that the fast tier's own error may take."""
    return usual if HAS_LONG_DOUBLE else 1 / 2


def in_mpmath(expected):
    """Every element, flat."""
    with precisely():
        return [expected.exact(flat) for flat in range(expected.value.size)]


def precise(expected):
    """The same in extended precision and in shape, with 0 where nothing is judged."""
    judged = np.isfinite(expected.budget)
    values = [expected.precise(k) if judged.flat[k] else 0 for k in range(judged.size)]
    return np.array(values, np.longdouble).reshape(judged.shape)


def holds(new, old):
    """Whether all of the old data is in the new."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def statuses(examination):
    return {name: tally.status for name, tally in examination.tallies.items()}


def errors_not_passed(examination):
    """An optional form may also be refused."""
    return {
        name: tally.status
        for name, tally in examination.tallies.items()
        if tally.prop.severity == "error" and tally.status != "pass"
        if not (tally.prop.optional and tally.status == "unsupported")
    }


def weightcheck(*arguments, cwd=None):
    command = [sys.executable, "-m", "weightcheck", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)


def length(script):
    return len([*filter(str.strip, script.splitlines())])


def run_script(script, cwd):
    """Run a finding's script where weightcheck cannot be imported."""
    path = cwd / "finding.py"
    path.write_text(f"import sys; sys.modules['weightcheck'] = None\n{script}")
    (elsewhere := cwd / "elsewhere").mkdir(exist_ok=True)
    command = [sys.executable, path]
    return subprocess.run(command, cwd=elsewhere, capture_output=True, text=True, timeout=120)


def audit(*arguments, cwd):
    """The finished command, and its report read as strict JSON."""
    run = weightcheck("audit", *arguments, "--json", "report.json", cwd=cwd)
    assert "Traceback" not in run.stderr, run.stderr
    return run, json.loads((cwd / "report.json").read_text(), parse_constant=_refuse)


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def bench_of(name, dtype, **options):
    """A built-in target in this very process."""
    target = BUILT_IN[name]
    options = {"convention": target.convention, "profile": "quick", **options}
    twin = target.twin and load(target.twin)
    return bench_for(
        load(target.source),
        target.op,
        target.framework,
        dtype,
        twin,
        in_place=target.in_place,
        **options,
    )


def sweep(bench, prop):
    """One property on the cases that every seed shares."""
    profile = replace(bench.setting.profile, draws=0)
    examination = Examination(replace(bench, setting=replace(bench.setting, profile=profile)))
    with np.errstate(all="ignore"):
        examination.audit(only=prop)
    return examination


class _Found(Exception):
    pass


class UpToTheFirstError(Examination):
    """Shrinking and confirming a case of a million elements would take most of the time."""

    def _fail(self, tally, case, violation):
        raise _Found(tally.prop.name)

    def _diagnose(self):
        raise _Found  # only warnings are left


def first_error(function, op, framework="numpy", dtype="float32", only=None, **options):
    """The property that fails on the cases which every seed shares, or None."""
    bench = bench_for(function, op, framework, dtype, **options)
    setting = replace(bench.setting, profile=replace(bench.setting.profile, draws=0))
    try:
        with np.errstate(all="ignore"):
            UpToTheFirstError(replace(bench, setting=setting)).audit(only)
    except _Found as found:
        return str(found) or None
    return None
