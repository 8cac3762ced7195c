"""Finds out whether a target has kernels, without importing a kernel language for nothing."""

import ast
import copyreg
import inspect
import linecache
import os
import re
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from weightcheck.impls.interface import Call, Reply, Target, Trouble

TUNER = "weightcheck.impls.kernels.triton_tuning"
JIT_OPTIONS = (
    "version",
    "do_not_specialize",
    "do_not_specialize_on_alignment",
    "debug",
    "noinline",
)


@dataclass(frozen=True)
class Language:
    name: str
    module: str  # that its kernels are written with
    package: str

    @property
    def watcher(self) -> str:
        """A module with `watch_launches(device)`, and their count `LAUNCHES` by where they ran."""
        return f"weightcheck.impls.kernels.{self.name.lower()}_launches"

    def watch(self, device: str) -> Any:
        import_module(self.package)  # first, since Triton's import brings in its watcher
        watcher = import_module(self.watcher)
        watcher.watch_launches(device)
        watcher.LAUNCHES.clear()
        return watcher.LAUNCHES

    def is_imported_in(self, source: str) -> bool:
        """At any depth, since a function may import its kernel only when it is called."""
        line = rf"^\s*(from|import)\s.*(\b|_){self.name.lower()}"
        return bool(re.search(line, source, re.MULTILINE) and find_spec(self.package))

    def is_in_use(self, framework: str) -> bool:
        """Whether any module holds it, but for those of the framework and of its own package."""
        if not (language := sys.modules.get(self.module)):
            return False
        return any(
            value is language
            for name, module in [*sys.modules.items()]
            if name.partition(".")[0] not in (framework, self.package)
            for value in [*getattr(module, "__dict__", {}).values()]
        )


LANGUAGES = {
    "torch": Language("Triton", "triton.language", "triton"),
    "jax": Language("Pallas", "jax.experimental.pallas", "jax"),
}


def language_of(target: Target, source: str, device: str) -> Language | None:
    """Of the kernels that a loaded target with this source may launch."""
    language = LANGUAGES.get(target.framework)
    if not language or (language.name == "Triton" and device == "cpu" and is_turned_off()):
        return None
    travelled = language.module.encode() in (target.pickled or b"")  # such code has no module
    found = travelled or language.is_imported_in(source) or language.is_in_use(target.framework)
    return language if found else None


def choose_interpreter(device: str) -> None:
    """This comes before the target is imported."""
    if device == "cpu" and is_turned_off():
        return
    os.environ["TRITON_INTERPRET"] = str(int(device == "cpu"))  # wrappers may look at it
    if not any(isinstance(finder, TritonImport) for finder in sys.meta_path):
        sys.meta_path.insert(0, TritonImport(device))


@dataclass
class TritonImport:
    """Prepares Triton as soon as anything imports it, which most targets never do."""

    device: str

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name) if name == "triton" else None
        if not (spec and spec.loader):
            return None
        execute = spec.loader.exec_module

        def execute_and_prepare(module: ModuleType) -> None:
            # Under that variable, Triton's own functions would not be compilable.
            asked = os.environ.pop("TRITON_INTERPRET", "")
            execute(module)
            os.environ["TRITON_INTERPRET"] = asked
            if "torch" in sys.modules:
                import_module(LANGUAGES["torch"].watcher).prepare_triton(self.device)

        spec.loader.exec_module = execute_and_prepare
        return spec


def is_turned_off() -> bool:
    """By a user who wants the CPU path beside a Triton kernel to be audited."""
    return os.environ.get("TRITON_INTERPRET") == "0"


def run_tuned(run: Callable[[Call], Reply], call: Call) -> Reply:
    """Under the autotune configuration that the call names."""
    if not (tuning := getattr(sys.modules.get(TUNER), "TUNING", None)):
        return run(call)
    tuning.choose(call.configuration)
    try:
        return replace(run(call), configurations=tuning.in_words())
    except Trouble as trouble:
        trouble.configurations = tuning.in_words()
        raise


def make_kernels_picklable() -> None:
    """A Triton kernel holds a lock. It travels as a function with its source, to be jitted anew."""
    if triton := sys.modules.get("triton"):
        interpreter = import_module("triton.runtime.interpreter")
        for kind in (triton.JITFunction, interpreter.InterpretedFunction):
            copyreg.pickle(kind, _kernel_in_parts)


def _kernel_in_parts(kernel: Any) -> tuple[Any, ...]:
    lines, first = inspect.getsourcelines(kernel.fn)
    # The compiler also reads annotations and defaults, whose names the function's code lacks.
    tree, scope = ast.parse(textwrap.dedent("".join(lines))), kernel.fn.__globals__
    head = ast.walk(next(x for x in ast.walk(tree) if isinstance(x, ast.arguments)))
    names = {x.id: scope[x.id] for x in head if isinstance(x, ast.Name) and x.id in scope}
    given = getattr(kernel, "kwargs", vars(kernel))  # as either kind keeps them
    options = {name: given[name] for name in JIT_OPTIONS if name in given}
    return _kernel_from, (kernel.fn, ["\n"] * (first - 1) + lines, names, options)


def _kernel_from(function: Any, lines: list[str], names: Any, options: Any) -> Any:
    file = f"{function.__code__.co_filename} ({function.__qualname__}, {hash(tuple(lines)):x})"
    linecache.cache[file] = (0, None, lines, file)
    function.__code__ = function.__code__.replace(co_filename=file)
    function.__globals__.update(names)
    return import_module("triton").jit(function, **options)
