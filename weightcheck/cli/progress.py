"""Progress on standard error: a live line on a terminal, and a line for each task in a log."""

import time
from collections import Counter
from threading import Lock
from types import TracebackType

from rich.live import Live
from rich.text import Text

from weightcheck.planning.tasks import Task
from weightcheck.report.terminal import STYLES, make_console, plain, standing
from weightcheck.running.outcome import Outcome
from weightcheck.running.runner import Progress


class TerminalProgress(Progress):
    def __init__(self, total: int | None = None) -> None:
        self.total, self.done, self.start = total, 0, time.monotonic()
        self.running: Counter[str] = Counter()
        self.lock = Lock()
        self.console = make_console(stderr=True)
        self.live = Live(
            console=self.console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            get_renderable=self._status,
        )

    def __enter__(self) -> "TerminalProgress":
        if self.console.is_terminal:
            self.live.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.live.stop()

    def checked_case(self, task: Task) -> None:
        with self.lock:
            self.running[_name(task)] += 1

    def finished(self, outcome: Outcome) -> None:
        task, status = outcome.task, standing(outcome.summary, outcome.findings)
        with self.lock:
            self.done += 1
            del self.running[_name(task)]
            line = plain(f"{self._count()} {_name(task)} ")
        if not self.console.is_terminal:
            self.console.print(line + plain(status, STYLES[status]), soft_wrap=True)

    def _count(self) -> str:
        of = f"/{self.total}" if self.total else ""
        return f"[{self.done}{of}, {time.monotonic() - self.start:.0f} s]"

    def _status(self) -> Text:
        with self.lock:
            running = [f"{name}: {cases} cases" for name, cases in self.running.items()]
            return plain(f"{self._count()} {'; '.join(running) or 'working'}")


def _name(task: Task) -> str:
    return f"{task.target.name} {task.setting.format.name}"
