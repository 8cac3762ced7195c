"""A worker's compilations: where they are kept, and that they are not taken for a hang."""

import gc
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from threading import Lock, Thread
from traceback import walk_stack

LOOK_EVERY = 0.2  # seconds

# Functions that return once code is built, and before the call's own work runs.
COMPILERS = {
    ("triton.compiler.compiler", "compile"),
    ("triton.runtime.build", "_build"),  # a kernel's launcher, in C
    ("weightcheck.impls.kernels.interpreter.compiling", "triton_ir"),
    ("weightcheck.impls.kernels.interpreter.programs", "launch"),  # it has limits of its own
    ("jax._src.interpreters.mlir", "lower_jaxpr_to_module"),
    ("jax._src.compiler", "compile_or_get_cached"),
    ("torch._dynamo.convert_frame", "_compile"),
    ("torch._inductor.compile_fx", "compile_fx_inner"),  # a backward pass, at its first call
    ("torch._inductor.runtime.triton_heuristics", "precompile"),
    ("torch.utils.cpp_extension", "_jit_compile"),
}


@dataclass(frozen=True)
class Compiling:
    """Sent ahead of an answer, as a compilation begins and as it ends."""

    now: bool


def cache_folder(framework: str) -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(caches, "weightcheck", framework)


def is_compiling() -> bool:
    """In any thread, since torch runs a GPU's backward pass in one of its own."""
    # Python 3.11 may collect garbage while it makes a frame's object. A finalizer can then let the
    # other thread leave that frame, and reading it would crash the worker.
    collects = gc.isenabled()
    gc.disable()
    try:
        return any(
            (frame.f_globals.get("__name__"), frame.f_code.co_name) in COMPILERS
            for innermost in sys._current_frames().values()
            for frame, _ in walk_stack(innermost)
        )
    finally:
        if collects:
            gc.enable()


class Line:
    """A worker's side of its connection, which it shares with a thread that looks on."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock, self._said = connection, Lock(), False
        Thread(target=self._look_on, daemon=True).start()

    def answer(self, answer: object) -> None:
        with self._lock:
            self._said = False  # the parent takes each request to begin without compiling
            self._connection.send(answer)

    def _look_on(self) -> None:
        with suppress(OSError):  # the parent has gone
            while True:
                time.sleep(LOOK_EVERY)
                with self._lock:
                    if is_compiling() != self._said:
                        self._said = not self._said
                        self._connection.send(Compiling(self._said))
