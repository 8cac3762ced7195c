"""The parent's side of the workers: it starts them, notices death or a hang, and ends them."""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from threading import Condition
from typing import Any

from weightcheck.errors import UsageError
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.interface import Accident, Call, Reply, Target, Trouble
from weightcheck.processes.adapting import Adaptation
from weightcheck.processes.compiling import Compiling
from weightcheck.processes.inspection import is_our_kernel
from weightcheck.processes.worker import (
    NO_MEMORY,
    AdaptationRequest,
    LaunchesRequest,
    Loaded,
    NoDevice,
)
from weightcheck.properties.outcomes import OutOfPatience

LOAD_TIMEOUT = 120.0  # seconds at least, since a framework's import is not the target's time
COMPILE_TIMEOUT = 600.0  # seconds at least, for all that one call compiles
PATIENCE = {"hung": 2, "crashed": 8}  # for each target and dtype
ACCIDENTS = 50  # likewise; each costs a fresh process
# Signals that a process does not bring on itself, as it does a segmentation fault.
FROM_OUTSIDE = {signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT}
SENT_AT_ONCE = 2**22  # bytes; with the usual buffer, a large case takes turns by the hundred
POLL = 0.1  # seconds
GPU_BYTES = 2 * 2**30  # for each worker: a CUDA context, a framework's kernels and a case

QUICK = {
    "OMP_WAIT_POLICY": "PASSIVE",  # idle threads that spin would starve the oracle
    # glibc keeps freed memory for the next case, which spares the page faults.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}
FRUGAL = {"MALLOC_MMAP_THRESHOLD_": str(2**22)}  # it gives each large array back at once

BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; descriptor = int(sys.argv[1]); del sys.argv[1:];"
    "from weightcheck.processes.{} import serve; serve(descriptor)"
)
# It ends a worker's group once our end of its input closes, however we go. A thread in the worker
# could not, while the target holds the GIL.
GUARD = 'read _; kill -s KILL -- "-$0"'


class Interrupted(OutOfPatience):
    def __str__(self) -> str:
        return "the run was interrupted"


class Worker:
    def __init__(
        self, kind: str, environment: Mapping[str, str] = QUICK, module: str = "worker"
    ) -> None:
        self.kind = kind
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            with suppress(OSError):  # some systems refuse so much
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SENT_AT_ONCE)
        with theirs:
            arguments = [str(theirs.fileno()), *map(os.path.abspath, sys.path)]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", BOOTSTRAP.format(module), *arguments],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # so that all it spawns can be ended with it
                # Left to itself, JAX takes most of a GPU's memory at once.
                env={**environment, **os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
            )
        self.guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD, str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.connection = Connection(ours.detach())
        self.answers = select.poll()  # the connection's own poll builds a selector on each call
        self.answers.register(self.connection, select.POLLIN)

    def ask(self, request: object, timeout: float) -> Any:
        try:
            self.connection.send(request)
        except OSError:
            raise self._fate() from None
        return self.receive(timeout)

    def receive(self, timeout: float) -> Any:
        """Raises what the worker sends as an exception, or Trouble if it sends nothing.

        The time that it spends compiling has a limit of its own.
        """
        limits = {False: timeout, True: max(timeout, COMPILE_TIMEOUT)}
        left, compiling = dict(limits), False
        while True:
            start = time.monotonic()
            if not self._has_sent(start + left[compiling]):
                self.kill()
                what = "was still compiling after" if compiling else "gave no answer in"
                raise Trouble("hung", f"{what} {limits[compiling]:g} s")
            try:
                answer = self.connection.recv()
            except (EOFError, OSError):
                raise self._fate() from None
            if isinstance(answer, Exception):
                raise answer
            if not isinstance(answer, Compiling):
                return answer
            left[compiling] -= time.monotonic() - start
            compiling = answer.now

    def _has_sent(self, deadline: float) -> bool:
        while not self.answers.poll(1000 * POLL):
            if self.process.poll() is not None:  # a child of the target may hold the socket
                raise self._fate()
            if time.monotonic() > deadline:
                return False
        return True

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.guard.kill()
        self.guard.wait()
        assert self.guard.stdin
        self.guard.stdin.close()
        self.process.wait()

    def _fate(self) -> Trouble:
        with suppress(subprocess.TimeoutExpired):  # the socket closes just before the process ends
            self.process.wait(5)
        self.kill()
        status = self.process.returncode
        if status == NO_MEMORY:
            return Accident("crashed", "ran out of memory")
        if status >= 0:
            return Trouble("crashed", f"ended its process with status {status}")
        name = signal.Signals(-status).name if -status in set(signal.Signals) else -status
        if -status not in FROM_OUTSIDE:
            return Trouble("crashed", f"crashed with {name}")
        why = ", as when the system is out of memory" * (-status == signal.SIGKILL)
        return Accident("crashed", f"was killed with {name}{why}")


class Pool:
    """Workers outlive a target, since a framework takes seconds to import."""

    def __init__(self, size: int, timeout: float) -> None:
        self.size, self.timeout = size, timeout
        self.closed = False
        self._lock = Condition()
        self._sessions = 0
        self._gpu_is_known = False
        self._all: list[Worker] = []
        self._idle: list[Worker] = []

    @contextmanager
    def session(self, target: Target, device: str) -> Iterator["Session"]:
        """Raises UsageError, NoDevice or Interrupted if the target cannot be made ready."""
        session, used_up = Session(self, target, device), False
        with self._lock:
            self._lock.wait_for(lambda: device == "cpu" or self._has_room_on_gpu())
            self._sessions += 1
        try:
            session.loaded = session.start()
            self.fit(session.loaded.memory)
            # What torch.compile has learnt from one function changes its code for the next.
            used_up = session.loaded.compiled
            yield session
        finally:
            if session.worker:
                if used_up:
                    session.worker.kill()
                self.give_back(session.worker)
            with self._lock:
                self._sessions -= 1
                self._lock.notify_all()

    def fit(self, memory: int) -> None:
        """The first worker on a GPU starts alone, and tells how many it has room for."""
        with self._lock:
            if memory and not self._gpu_is_known:
                self.size, self._gpu_is_known = min(self.size, max(memory // GPU_BYTES, 1)), True
                self._lock.notify_all()

    def _has_room_on_gpu(self) -> bool:
        return self._sessions < (self.size if self._gpu_is_known else 1)

    def take(self, target: Target, device: str, fresh: bool = False) -> Worker:
        # Other people's code may change global state, so each such target has its own workers.
        kind = target.framework if target.name in BUILT_IN else target.name
        if kind == target.framework and is_our_kernel(target):
            kind = target.name.partition("/")[0]  # and so does watching a kernel's launches
        kind += f" on {device}"
        with self._lock:
            if self.closed:
                raise Interrupted
            for worker in self._idle:
                if worker.kind == kind and not fresh:
                    self._idle.remove(worker)
                    return worker
            if len(self._all) >= self.size and self._idle:
                self._end(self._idle.pop(0))
            self._all.append(Worker(kind))
            return self._all[-1]

    def give_back(self, worker: Worker) -> None:
        with self._lock:
            if worker.process.poll() is None and not self.closed:
                self._idle.append(worker)
            else:
                self._end(worker)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            while self._idle:
                self._end(self._idle.pop())
            for worker in self._all:  # those who use them will notice, and give them back
                worker.kill()

    def _end(self, worker: Worker) -> None:
        worker.kill()
        worker.connection.close()
        self._all.remove(worker)


class Session:
    """Calls on one target. A worker that dies is replaced, until patience runs out."""

    loaded: Loaded

    def __init__(self, pool: Pool, target: Target, device: str) -> None:
        self.pool, self.target, self.device = pool, target, device
        self.worker: Worker | None = None
        self.patience = dict(PATIENCE)
        self.accidents: list[str] = []

    @property
    def notes(self) -> list[str]:
        if not self.accidents:
            return []
        return [
            f"A worker of {self.target.name} {self.accidents[0]}. "
            "Its call was tried again in a fresh process."
        ]

    def start(self) -> Loaded:
        try:
            loaded: Loaded = self._retried(self._load)
        except Trouble as trouble:
            raise UsageError(
                f"cannot load {self.target.name}: its import {trouble.detail}"
            ) from None
        return loaded

    def run(self, call: Call) -> Reply:
        for kind, left in self.patience.items():
            if not left:
                raise OutOfPatience(f"the target {kind} {PATIENCE[kind]} times")
        if len(self.accidents) >= ACCIDENTS:
            raise OutOfPatience(f"{ACCIDENTS} times, the target {self.accidents[-1]}")
        try:
            reply: Reply = self._retried(self._request, call, call.timeout(self.pool.timeout))
        except Trouble as trouble:
            if trouble.kind in self.patience:
                self.patience[trouble.kind] -= 1
            raise
        return reply

    def launches(self) -> dict[str, int]:
        found: dict[str, int] = self._retried(self._request, LaunchesRequest(), LOAD_TIMEOUT)
        return found

    def adaptation(self) -> Adaptation:
        found: Adaptation = self._retried(self._request, AdaptationRequest(), LOAD_TIMEOUT)
        return found

    def _retried(self, attempt: Callable[..., Any], *arguments: object) -> Any:
        try:
            return attempt(*arguments)
        except Accident as accident:
            self.accidents.append(accident.detail)
        try:
            return attempt(*arguments)
        except Accident as again:
            raise Trouble(again.kind, f"{again.detail}, also in a fresh process") from None

    def _load(self) -> Any:
        self.worker = self.pool.take(self.target, self.device, fresh=bool(self.accidents))
        return self._ask((self.target, self.device), max(self.pool.timeout, LOAD_TIMEOUT))

    def _request(self, request: object, timeout: float) -> Any:
        if not self.worker:
            try:
                self.start()
            except (UsageError, NoDevice) as error:
                raise OutOfPatience(str(error)) from None
        return self._ask(request, timeout)

    def _ask(self, request: object, timeout: float) -> Any:
        assert self.worker
        try:
            return self.worker.ask(request, timeout)
        except Trouble as trouble:
            if self.pool.closed:
                raise Interrupted from None
            if trouble.kind in PATIENCE or isinstance(trouble, Accident):
                self.worker.kill()  # it outlives a CUDA error, but is of no use after one
                self.pool.give_back(self.worker)
                self.worker = None
            raise
