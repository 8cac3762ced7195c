"""The process in which a reference runs, and the parent's side of it."""

import inspect
import os
import pickle
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock
from types import ModuleType
from typing import Any
from weakref import finalize

import numpy as np

from weightcheck.errors import InternalError, UsageError, describe_failure
from weightcheck.impls.failures import summarize
from weightcheck.impls.interface import Target, Trouble
from weightcheck.oracles.graph import Graph
from weightcheck.oracles.views import Shape
from weightcheck.processes.sending import module_of
from weightcheck.processes.worker import connect, find
from weightcheck.processes.worker_pool import Worker
from weightcheck.properties.traced.outline import Outline
from weightcheck.tracing.outline import outline_of
from weightcheck.tracing.tracer import Tracer, line_of

TIMEOUT = 600.0  # seconds
REAL_UP_TO = 2**24  # elements of an example; of a larger one, only the shapes are made


@dataclass(frozen=True)
class Request:
    """Each is a source such as "file.py:function", or a pickled object."""

    reference: str | bytes
    inputs: str | bytes | None


class Remote:
    """A tracer in a process of its own, which ends when this object does."""

    def __init__(self, request: Request) -> None:
        self._worker, self._lock = Worker("tracer", module="tracer"), Lock()
        finalize(self, self._worker.kill)
        self.outline: Outline = self._ask(request)

    def graph(self, shapes: Mapping[str, Shape], dtypes: Mapping[str, str]) -> Graph:
        graph: Graph = self._ask((shapes, dtypes))
        return graph

    def _ask(self, request: object) -> Any:
        try:
            with self._lock:
                return self._worker.ask(request, TIMEOUT)
        except Trouble as trouble:
            raise UsageError(f"the reference {trouble.detail}") from None


def serve(descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    connection, tracer = connect(descriptor), None
    with suppress(EOFError):
        while True:
            request = connection.recv()
            answer: object
            try:
                if tracer:
                    answer = _graph(tracer, *request)
                else:
                    tracer, init = _load(request)
                    answer = outline_of(tracer, init)
            except Exception as error:
                is_expected = type(error) in (UsageError, ValueError)
                answer = error if is_expected else InternalError(describe_failure(error))
            connection.send(answer)
    os.killpg(0, signal.SIGKILL)


def _graph(tracer: Tracer, shapes: Mapping[str, Shape], dtypes: Mapping[str, str]) -> Graph:
    try:
        return tracer.graph(shapes, dtypes)
    except UsageError as error:  # a step that only some shapes take
        raise ValueError(str(error)) from None


def _load(request: Request) -> tuple[Tracer, list[Any]]:
    reference, module = _attempt("load the reference", _found, request.reference)
    init: list[Any] = []
    if inspect.isclass(reference):
        init = _attempt(
            "call get_init_inputs", lambda: [*getattr(module, "get_init_inputs", list)()]
        )
        reference = _attempt(f"build the reference {reference.__name__}", reference, *init)
    if request.inputs is not None:
        inputs, _ = _attempt("load the inputs", _found, request.inputs)
    elif (inputs := getattr(module, "get_inputs", None)) is None:
        raise UsageError(
            "a reference needs example arguments. Name a function that returns them with --inputs."
        )
    example = _attempt("make the example", _example, inputs) if callable(inputs) else inputs
    if isinstance(example, Mapping):
        raise UsageError("the example arguments go by position, so they must be a tuple or a list")
    return Tracer(reference, example if isinstance(example, list | tuple) else [example]), init


def _found(what: str | bytes) -> tuple[Any, ModuleType | None]:
    if isinstance(what, str):
        return find(Target(what, "", "", what))
    found = pickle.loads(what)
    return found, module_of(found)


def _example(inputs: Callable[[], Any]) -> Any:
    """The same each time, and without the memory for a huge one."""
    np.random.seed(0)
    if not (torch := sys.modules.get("torch")):
        return inputs()
    with suppress(Exception), torch.device("meta"):
        arrays = [x for x in inputs() if isinstance(x, torch.Tensor)]
        if (
            all(x.is_floating_point() for x in arrays)
            and max(x.numel() for x in arrays) > REAL_UP_TO
        ):
            return inputs()
    torch.manual_seed(0)
    return inputs()


def _attempt(what: str, action: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return action(*arguments)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot {what}: {summarize(error)}{line_of(error)}") from None
