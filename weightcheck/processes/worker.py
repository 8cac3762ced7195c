"""The process in which a target runs. It answers requests until its parent goes."""

import gc
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

from weightcheck.errors import InternalError, UsageError, describe_failure, hint
from weightcheck.impls.adapters import adapter_for
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.execution import Executor
from weightcheck.impls.failures import summarize
from weightcheck.impls.interface import Call, Target, Trouble
from weightcheck.impls.kernels.languages import Language, choose_interpreter, language_of, run_tuned
from weightcheck.processes import inspection
from weightcheck.processes.adapting import Adaptation, Adapted, adapt, advice
from weightcheck.processes.compiling import Line, cache_folder
from weightcheck.processes.frames import last_frames
from weightcheck.processes.loading import load, load_module

NO_MEMORY = 112  # the exit status of a worker that has run out of it


@dataclass(frozen=True)
class Loaded:
    device: str  # as the framework names it
    # What a script adds to sys.path to import the target. None if it would need weightcheck.
    script_path: tuple[str, ...] | None
    keywords: frozenset[str] = frozenset()
    executed: str = "cpu"
    environment: dict[str, Any] = field(default_factory=dict)  # for the report
    notes: tuple[str, ...] = ()  # on what its audit leaves out
    language: Language | None = None  # of its kernels, whose launches are watched
    compiled: bool = False
    memory: int = 0  # the bytes of its GPU that may be used
    adaptation: Adaptation | None = None  # unless it has the operation's signature
    advice: str = ""  # on how to call it, should it fail
    keras_backend: str = ""  # if a user's target has imported keras
    methods: frozenset[str] | None = None  # of a wrapper, unless they need any of the defaults
    threads: int = 0  # among which torch splits a sum on the CPU
    tf32: frozenset[str] = frozenset()  # which of matmul, convolution and tl.dot may use it


class LaunchesRequest:
    """Where the target's kernels have run so far."""


class AdaptationRequest:
    """How the target is called, as far as its calls have shown."""


@dataclass(frozen=True)
class SurveyRequest:
    source: str
    seed: int
    seeds: int | None


class NoDevice(Exception):
    """The device that was asked for is not there."""


def connect(descriptor: int) -> Connection:
    os.set_inheritable(descriptor, False)
    return Connection(descriptor)


def serve(descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that it is not taken for the target's raising
    warnings.simplefilter("ignore")  # even under -W error, they are never findings
    try:
        _answer_requests(connect(descriptor))
    except EOFError:
        os.killpg(0, signal.SIGKILL)
    except MemoryError:  # even for saying so
        os._exit(NO_MEMORY)


def _answer_requests(connection: Connection) -> None:
    executor, me, line = None, os.getpid(), Line(connection)
    launches: Mapping[str, int] = {}
    while True:
        request = connection.recv()
        answer: object
        try:
            if executor and isinstance(request, Call):
                answer = run_tuned(executor.run, request)
            elif isinstance(request, SurveyRequest):
                answer = _survey(request)
            elif isinstance(request, LaunchesRequest):
                answer = dict(launches)
            elif executor and isinstance(request, AdaptationRequest):
                answer = _adaptation(executor)
            else:
                executor, answer, launches = _load(*request)
                gc.freeze()  # a framework's many objects would slow every collection
        except (Trouble, UsageError, NoDevice) as refusal:
            answer = refusal
        except MemoryError:
            raise
        except Exception as error:
            answer = InternalError(describe_failure(error))
        if os.getpid() != me:  # the target forked
            os._exit(0)
        line.answer(answer)


def _load(target: Target, device: str) -> tuple[Executor, Loaded, Mapping[str, int]]:
    choose_interpreter(device)
    try:
        adapter = adapter_for(target.framework)
        try:
            device = adapter.prepare(device)
        except LookupError as error:
            raise NoDevice(f"there is no device {device}: {error}") from None
        except RuntimeError as error:
            if device == "cpu":
                raise
            raise NoDevice(f"the device {device} cannot be used: {summarize(error)}") from None
        if target.framework in ("jax", "torch") and target.signature:
            os.environ.setdefault("KERAS_BACKEND", target.framework)
        function, module = find(target)
        names = pickle.loads(target.pickled_names) if target.pickled_names else {}
        adapted = adapt(target, function, getattr(module, "__dict__", names))
        twin = load(target.twin) if target.twin else None
        source, language = inspection.source_of(module), None
        if target.name not in BUILT_IN or inspection.is_our_kernel(target):
            language = language_of(target, source, device)
        launches = language.watch(device) if language else {}
    except (UsageError, NoDevice, MemoryError):
        raise
    except BaseException as error:
        refusal = UsageError(f"cannot load {target.name}: {summarize(error)}")
        for line in last_frames(error) if isinstance(error, Exception) else ():
            refusal.add_note(line)
        raise refusal from None
    if hasattr(adapter, "keep_compilations"):  # after the import, which may have named a folder
        adapter.keep_compilations(cache_folder(target.framework))
    executor = Executor(target.framework, device, adapted, target.in_place, twin)
    compiled = getattr(function, "__module__", None) == inspection.COMPILED
    notes = () if compiled else inspection.notes_on_compiling(target.name, source)
    loaded = Loaded(device, inspection.script_path(module), executor.keywords)
    loaded = replace(loaded, notes=notes, language=language, compiled=compiled)
    loaded = replace(loaded, adaptation=_adaptation(executor), advice=advice(target, adapted))
    loaded = replace(loaded, methods=inspection.own_methods(function))
    if target.signature and "keras" in sys.modules:
        loaded = replace(loaded, keras_backend=os.environ.get("KERAS_BACKEND", ""))
    if target.framework == "torch" and device == "cpu" and not language:
        loaded = replace(loaded, threads=sys.modules["torch"].get_num_threads())
    if device != "cpu":  # after the import, which may have changed the settings
        environment, memory, tf32 = inspection.gpu(adapter, target.framework, device)
        loaded = replace(loaded, executed="gpu", environment=environment, memory=memory, tf32=tf32)
    return executor, loaded, launches


def _adaptation(executor: Executor) -> Adaptation | None:
    return executor.function.adaptation if isinstance(executor.function, Adapted) else None


def _survey(request: SurveyRequest) -> object:
    from weightcheck.models.survey import survey  # an audit's worker has no use for the oracles

    if not find_spec("tensorflow"):  # keras's default backend
        os.environ.setdefault("KERAS_BACKEND", "jax" if find_spec("jax") else "torch")
    try:
        factory, _ = find(Target(request.source, "", "", request.source))
        return survey(factory, request.seed, request.seeds)
    except UsageError:
        raise
    except BaseException as error:
        raise UsageError(f"cannot build {request.source}: {summarize(error)}") from None


def find(target: Target) -> tuple[Callable[..., Any], ModuleType | None]:
    sys.dont_write_bytecode = True  # leave nothing in the user's folders
    sys.path.insert(0, os.getcwd())
    place, _, name = (target.source or "").rpartition(":")
    if target.pickled:
        return pickle.loads(target.pickled), sys.modules.get(place)
    if place.endswith(".py") and not Path(place).is_file():
        neighbours = [str(path) for path in Path(place).parent.glob("*.py")]
        raise UsageError(f"there is no file {place}. {hint(place, neighbours)}".strip())
    module = load_module(place)
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            names = [n for n in dir(found) if not n.startswith("__")]
            names = [n for n in names if callable(getattr(found, n, None))]
            raise UsageError(f"{place} has no function {name!r}. {hint(part, names)}".strip())
        found = getattr(found, part)
    if not callable(found):
        raise UsageError(f"{target.name} is not a function: its type is {type(found).__name__}")
    return found, module
