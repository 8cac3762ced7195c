"""Renorms that misbehave as processes."""

import ctypes
import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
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
