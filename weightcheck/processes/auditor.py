"""The process in which an auditor runs. It carries out tasks until its parent goes."""

import gc
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from threading import Thread

from weightcheck.defaults import SWITCH_INTERVAL
from weightcheck.errors import InternalError, UsageError, describe_failure
from weightcheck.planning.options import Options
from weightcheck.planning.tasks import Task
from weightcheck.processes.auditor_pool import CheckedCase
from weightcheck.processes.worker import connect
from weightcheck.processes.worker_pool import Pool
from weightcheck.running.runner import Progress, Runner


class Relay(Progress):
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def checked_case(self, task: Task) -> None:
        self.connection.send(CheckedCase())


def serve(descriptor: int) -> None:
    connection = connect(descriptor)
    runner = Runner(Options(), Relay(connection), pool := Pool(1, Options.timeout))
    # In a thread, since the signal may come while this one is changing the pool.
    signal.signal(signal.SIGTERM, lambda *_: Thread(target=pool.close).start())
    sys.setswitchinterval(SWITCH_INTERVAL)
    gc.freeze()
    with suppress(EOFError, OSError):
        while True:
            pool.timeout, work, arguments = connection.recv()
            try:
                answer = work(runner, *arguments)
            except UsageError as refusal:
                answer = refusal
            except Exception as error:
                answer = InternalError(describe_failure(error))
            connection.send(answer)
    pool.close()
    os._exit(0)
