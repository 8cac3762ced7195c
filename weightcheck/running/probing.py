"""Settles how a loaded target runs, and so which cases it gets."""

from contextlib import suppress
from dataclasses import replace

from weightcheck.impls.interface import Mode, Trouble
from weightcheck.impls.kernels.languages import Language
from weightcheck.processes.worker import Loaded
from weightcheck.processes.worker_pool import Session
from weightcheck.properties.case import PROFILES, Setting
from weightcheck.properties.operation import Bench, Operation
from weightcheck.properties.outcomes import OutOfPatience
from weightcheck.running.fitting import fitted
from weightcheck.running.gpu_memory import with_gpu_memory

COMPILED = (
    "Compiled targets got a few shapes of rank 2 and 3 and no random cases, "
    "since each new graph takes seconds."
)
INTERPRETED = {
    "Triton": "Triton kernels were interpreted, and did not run on a GPU. Left out: {}any path for "
    "tensors whose is_cuda is false, most races, a GPU's limit on shared memory, "
    "and its own rounding.",
    "Pallas": "Pallas kernels were interpreted, and did not run on a GPU. Left out: {}races, "
    "the GPU's own rounding, and whether they compile for one.",
}
LOWER = {"deep": "standard"}
REDUCED = "cases beyond the {} profile, "
PLAIN: tuple[Mode, ...] = ("value", "reverse")
NO_LAUNCH = "{} imports {} but launched no kernel, so whatever ran in its place was checked."


def bench_for(session: Session, operation: Operation, asked: Setting) -> tuple[Bench, Loaded]:
    loaded = session.loaded
    setting = replace(
        asked, device=loaded.device, keywords=loaded.keywords, executed=loaded.executed
    )
    bench = Bench(operation, setting, session.run)
    if loaded.adaptation:
        bench, loaded = fitted(session, bench, loaded)
    bench, loaded = with_gpu_memory(session, bench, loaded)
    setting = bench.setting
    if loaded.compiled:
        profile = replace(setting.profile, full_sweep=False, draws=0)
        framework = replace(setting.framework, compiles=True)
        setting = replace(setting, profile=profile, framework=framework, compiled=True)
        return replace(bench, setting=setting), replace(loaded, notes=(*loaded.notes, COMPILED))
    if loaded.language:
        return _with_kernels(session, bench, loaded, loaded.language)
    return bench, loaded


def tf32_in_kernels(session: Session, operation: Operation, asked: Setting) -> frozenset[str]:
    """tl.dot uses it by default, whatever the framework's settings are."""
    loaded = session.loaded
    if not (loaded.language and "matmul" in operation.keys):
        return frozenset()
    setting = replace(asked, device=loaded.device, keywords=loaded.keywords)
    is_seen = _first_launch(session, operation, setting) and session.worker
    return frozenset(["tl.dot"] if is_seen and "tf32" in session.launches() else [])


def _with_kernels(
    session: Session, bench: Bench, loaded: Loaded, language: Language
) -> tuple[Bench, Loaded]:
    asked = bench.setting.profile
    reduced = replace(bench.setting, executed="interpreted", profile=PROFILES["quick"])
    where = _first_launch(session, bench.operation, reduced)
    if where != "interpreted":
        notes = [NO_LAUNCH.format(session.target.name, language.name)] * (not where)
        return bench, replace(loaded, notes=(*loaded.notes, *notes))

    profile = PROFILES[LOWER.get(asked.name, "quick")] if reduced.is_slow else asked
    note = INTERPRETED[language.name].format(REDUCED.format(profile.name) * (profile != asked))
    bench = replace(bench, setting=replace(reduced, profile=profile))
    return bench, replace(loaded, executed="interpreted", notes=(*loaded.notes, note))


def _first_launch(session: Session, operation: Operation, setting: Setting) -> str | None:
    """Where it ran. A wrapper may keep its kernel for large arrays."""
    for case in operation.cases(setting):
        for mode in filter(setting.uses, PLAIN):
            try:
                with suppress(Trouble):
                    session.run(operation.call(case, setting, mode))
            except OutOfPatience:
                return None
            if not session.worker:  # it crashed or hung, and cannot be asked
                return "interpreted" if setting.device == "cpu" else "gpu"
            if launches := session.launches():
                return "interpreted" if "interpreted" in launches else "gpu"
    return None
