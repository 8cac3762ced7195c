"""Processes that judge units side by side, where threads would take turns at the interpreter."""

import signal
from collections.abc import Callable
from math import inf
from threading import Lock
from typing import Any

from weightcheck.impls.interface import Trouble
from weightcheck.workers import Worker


class CheckedCase:
    """An examiner's word that it is one case further."""


class Examiners:
    """Each runs `weightcheck.examiner`, and has a worker of its own."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._interrupted = False
        self._all: list[Worker] = []
        self._idle: list[Worker] = []

    def carry_out(self, task: object, on_case: Callable[[], None]) -> Any:
        """Raises Trouble if no examiner saw it through."""
        examiner = self._take()
        answer = examiner.ask(task, inf)
        while isinstance(answer, CheckedCase):
            on_case()
            answer = examiner.receive(inf)
        with self._lock:
            self._idle.append(examiner)
        return answer

    def interrupt(self) -> None:
        """Each ends its worker, and answers with what it has."""
        with self._lock:
            self._interrupted = True
            for examiner in self._all:
                examiner.process.send_signal(signal.SIGTERM)

    def close(self) -> None:
        self.interrupt()
        for examiner in self._all:
            examiner.connection.close()
        for examiner in self._all:
            examiner.process.wait()
            examiner.kill()

    def _take(self) -> Worker:
        with self._lock:
            if self._interrupted:
                raise Trouble("crashed", "was interrupted")
            if self._idle:
                return self._idle.pop()
            self._all.append(Worker("examiner", module="examiner"))
            return self._all[-1]
