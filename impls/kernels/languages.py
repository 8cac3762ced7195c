"""Finds out whether a target has kernels, without importing a kernel language for nothing."""

import copyreg
import os
import re
import sys
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from weightcheck.impls.interface import Target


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
    """Triton decides as it is imported, so this comes before the target is."""
    os.environ["TRITON_INTERPRET"] = str(int(device == "cpu" and not is_turned_off()))


def is_turned_off() -> bool:
    """By a user who wants the CPU path beside a Triton kernel to be audited."""
    return os.environ.get("TRITON_INTERPRET") == "0"


def make_kernels_picklable() -> None:
    """A Triton kernel holds a lock. It travels as its plain function, and is decorated anew."""
    if triton := sys.modules.get("triton"):
        interpreter = import_module("triton.runtime.interpreter")
        for kind in (triton.JITFunction, interpreter.InterpretedFunction):
            copyreg.pickle(kind, lambda kernel: (triton.jit, (kernel.fn,)))
