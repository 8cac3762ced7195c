"""Settles how a loaded target runs, and so which cases it gets."""

from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from weightcheck.impls.interface import Call, Mode, Trouble
from weightcheck.impls.kernels.languages import Language
from weightcheck.processes.worker import Loaded
from weightcheck.processes.worker_pool import Session
from weightcheck.properties.case import PROFILES, Setting
from weightcheck.properties.operation import Bench, Operation
from weightcheck.properties.outcomes import OutOfPatience
from weightcheck.running.fitting import fitted

COMPILED = (
    "Compiled targets got a few shapes of rank 2 and 3 and no random cases, "
    "since each new graph takes seconds."
)
INTERPRETED = {
    "Triton": "Triton kernels were interpreted, and did not run on a GPU. Left out: {}bfloat16, "
    "very large launches, all autotuned configurations but the first, any path for tensors whose "
    "is_cuda is false, races, and the GPU's own rounding.",
    "Pallas": "Pallas kernels were interpreted, and did not run on a GPU. Left out: {}races, "
    "the GPU's own rounding, and whether they compile for one.",
}
REDUCED = "cases beyond the quick profile, "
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
        setting = bench.setting
    if loaded.compiled:
        profile = replace(setting.profile, full_sweep=False, draws=0)
        framework = replace(setting.framework, compiles=True)
        setting = replace(setting, profile=profile, framework=framework, compiled=True)
        return replace(bench, setting=setting), replace(loaded, notes=(*loaded.notes, COMPILED))
    if loaded.language:
        return _with_kernels(session, bench, loaded, loaded.language)
    return bench, loaded


def _with_kernels(
    session: Session, bench: Bench, loaded: Loaded, language: Language
) -> tuple[Bench, Loaded]:
    is_deep = bench.setting.profile.name == "deep"
    reduced = replace(bench.setting, executed="interpreted", profile=PROFILES["quick"])
    where, trouble = _first_launch(session, bench.operation, reduced)
    if where != "interpreted":
        notes = [NO_LAUNCH.format(session.target.name, language.name)] * (not where)
        return bench, replace(loaded, notes=(*loaded.notes, *notes))

    setting = replace(reduced, profile=PROFILES["standard"]) if is_deep else reduced
    bench = replace(bench, setting=setting)
    if trouble and trouble.kind == "unsupported" and setting.format.name == "bfloat16":
        # Calls that return early, without a launch, must not add up to a pass.
        bench = replace(bench, run=_refusing(trouble.detail))
    note = INTERPRETED[language.name].format("" if is_deep else REDUCED)
    return bench, replace(loaded, executed="interpreted", notes=(*loaded.notes, note))


def _first_launch(
    session: Session, operation: Operation, setting: Setting
) -> tuple[str | None, Trouble | None]:
    """Where it ran, and what came of its call. A wrapper may keep its kernel for large arrays."""
    for case in operation.cases(setting):
        for mode in filter(setting.uses, PLAIN):
            trouble = None
            try:
                session.run(operation.call(case, setting, mode))
            except Trouble as met:
                trouble = met
            except OutOfPatience:
                return None, None
            if not session.worker:  # it crashed or hung, and cannot be asked
                return "interpreted" if setting.device == "cpu" else "gpu", trouble
            if launches := session.launches():
                return "interpreted" if "interpreted" in launches else "gpu", trouble
    return None, None


def _refusing(reason: str) -> Callable[[Call], NoReturn]:
    def refuse(call: Call) -> NoReturn:
        raise Trouble("unsupported", reason)

    return refuse
