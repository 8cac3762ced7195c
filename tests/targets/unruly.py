"""Renorms that misbehave as processes."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import time
import warnings
from itertools import count
from pathlib import Path

import numpy as np
import psutil
from rows import renorm


def raises(x, p, dim, maxnorm):
    raise RuntimeError("[bold]no[/bad] \x1b[2J \"\"\" '''\n\udc80")


def segfaults(x, p, dim, maxnorm):
    ctypes.string_at(0)


def aborts_at_rank_3(x, p, dim, maxnorm):
    return os.abort() if x.ndim == 3 else renorm(x, p, dim, maxnorm)


def exits(x, p, dim, maxnorm):
    sys.exit(0)


def ends_its_process(x, p, dim, maxnorm):
    os._exit(0)


def interrupts(x, p, dim, maxnorm):
    raise KeyboardInterrupt


def hangs(x, p, dim, maxnorm):
    with Path("hangs").open("a") as log:
        log.write("x")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)


def hangs_late_with_a_child(x, p, dim, maxnorm):
    if x.ndim == 4:
        child = subprocess.Popen(["sleep", "600"])
        Path("pids.new").write_text(f"{os.getpid()} {child.pid}")
        Path("pids.new").rename("pids")
        child.wait()
    return x


def returns_none(x, p, dim, maxnorm):
    return None


def returns_text(x, p, dim, maxnorm):
    return np.full(x.shape, "text")


def returns_a_huge_view(x, p, dim, maxnorm):
    return np.broadcast_to(x.flat[0], (2**20, 2**20))


def is_noisy(x, p, dim, maxnorm):
    print("noise" * 10_000)
    os.write(2, b"noise" * 10_000)
    warnings.warn("noise", stacklevel=1)
    sys.stdin.read()
    return renorm(x, p, dim, maxnorm)


def lacks_half(x, p, dim, maxnorm):
    if x.itemsize == 2:
        raise NotImplementedError("no half precision")
    return renorm(x, p, dim, maxnorm)


CALLS = count(1)
HOARD = []


def is_killed_now_and_then(x, p, dim, maxnorm):
    """Once by each of these signals, at a call that has nothing wrong with it."""
    if next(CALLS) == 37:
        for name in ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT"):
            if not (mark := Path(f"killed-{name}")).exists():
                mark.touch()
                os.kill(os.getpid(), signal.Signals[name])
                time.sleep(600)
    return renorm(x, p, dim, maxnorm)


def is_killed_at_rank_3(x, p, dim, maxnorm):
    return os.kill(os.getpid(), signal.SIGKILL) if x.ndim == 3 else renorm(x, p, dim, maxnorm)


def leaks(x, p, dim, maxnorm):
    if not HOARD:
        limit = psutil.Process().memory_info().vms + 2**28
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    HOARD.append(np.empty(2**21, np.uint8))
    return renorm(x, p, dim, maxnorm)


def wants_too_much_at_rank_3(x, p, dim, maxnorm):
    return np.empty(2**57) if x.shape == (2, 3, 4) and dim == 0 else renorm(x, p, dim, maxnorm)


def holds_the_gil(x, p, dim, maxnorm):
    Path("holding").touch()
    ctypes.PyDLL(None).sleep(600)
