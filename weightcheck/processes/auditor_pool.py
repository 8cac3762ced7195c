"""Processes that judge tasks side by side, where threads would take turns at the interpreter."""

import signal
from collections.abc import Callable
from math import inf
from threading import Lock
from typing import Any

from weightcheck.impls.interface import Trouble
from weightcheck.processes.worker_pool import Worker


class CheckedCase:
    """Tells the parent that an auditor has checked another case."""


class AuditorPool:
    """Each runs `weightcheck.processes.auditor`, and has a worker of its own."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._interrupted = False
        self._all: list[Worker] = []
        self._idle: list[Worker] = []

    def carry_out(self, work: object, on_case: Callable[[], None]) -> Any:
        """Raises Trouble if no auditor saw it through."""
        auditor = self._take()
        answer = auditor.ask(work, inf)
        while isinstance(answer, CheckedCase):
            on_case()
            answer = auditor.receive(inf)
        with self._lock:
            self._idle.append(auditor)
        return answer

    def interrupt(self) -> None:
        """Each ends its worker, and answers with what it has."""
        with self._lock:
            self._interrupted = True
            for auditor in self._all:
                auditor.process.send_signal(signal.SIGTERM)

    def close(self) -> None:
        self.interrupt()
        for auditor in self._all:
            auditor.connection.close()
        for auditor in self._all:
            auditor.process.wait()
            auditor.kill()

    def _take(self) -> Worker:
        with self._lock:
            if self._interrupted:
                raise Trouble("crashed", "was interrupted")
            if self._idle:
                return self._idle.pop()
            self._all.append(Worker("auditor", module="auditor"))
            return self._all[-1]
