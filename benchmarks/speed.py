"""Speed against the usual ways to check a kernel, as ratios in one run.

Usage: python benchmarks/speed.py [assertion] [scaling] [cases] [workers]
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import subprocess
import sys
import time
import tracemalloc
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median
from timeit import repeat

import mpmath
import numpy as np
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import weightcheck
from weightcheck.impls.interface import FRAMEWORKS
from weightcheck.impls.references.numpy import weight_norm
from weightcheck.oracles.formats import FLOAT32
from weightcheck.properties.case import Setting
from weightcheck.properties.registry import OPERATIONS

REPORTS = Path(__file__).parents[1] / "reports"
SHARD = "13/16"  # of the survey, and of average cost


def best(work, times=5):
    return min(repeat(work, number=1, repeat=times))


def layer(rows, columns):
    torch.manual_seed(0)
    v, g = torch.randn(rows, columns), torch.rand(rows, 1) + 0.5
    return torch._weight_norm(v, g, 0), v, g


def ours(w, v, g):
    weightcheck.assert_accurate(w, "weight_norm", v, g, 0)


def with_float64(w, v, g):
    wide = v.double()
    torch.testing.assert_close(w, (g.double() * wide / wide.norm(dim=1, keepdim=True)).float())


def with_mpmath(w, v, g):
    for results, row, (gain,) in zip(w.tolist(), v.tolist(), g.tolist(), strict=True):
        norm = mpmath.sqrt(mpmath.fsum(mpmath.mpf(x) ** 2 for x in row))
        for result, x in zip(results, row, strict=True):
            right = gain * mpmath.mpf(x) / (norm or 1)
            assert abs(result - right) <= 1e-5 or not norm


def assertion():
    w, v, g = layer(4096, 4096)
    seconds = best(lambda: ours(w, v, g))
    tracemalloc.start()
    ours(w, v, g)
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    usual = best(lambda: with_float64(w, v, g))
    exact = best(lambda: with_mpmath(w[:8], v[:8], g[:8]), 3) * len(v) / 8
    print(f"assert_accurate, 4096×4096: {1e9 * seconds / v.numel():.1f} ns an element")
    print(f"  {usual / seconds:.1f} times as fast as float64 and assert_close")
    print(f"  {exact / seconds:.0f} times as fast as an mpmath loop (timed on 8 rows)")
    print(f"  extra memory: {memory / v.nbytes:.1%} of the input's")


def scaling():
    small, large = (best(partial(ours, *layer(rows, 4096))) for rows in (409, 4090))
    print(f"ten times the elements: {large / small:.1f} times the time")


def audit_rate():
    start = time.perf_counter()
    report = weightcheck.audit("ref-numpy/weight_norm", dtypes="float32")
    return max(result.cases for result in report.results) / (time.perf_counter() - start)


def hand_written_rate():
    operation, setting = OPERATIONS["weight_norm"], Setting(FRAMEWORKS["numpy"], FLOAT32)
    slicings = (operation.slicing(case, setting.convention) for case in operation.cases(setting))
    shapes = Counter((slicing.count, slicing.length) for slicing in slicings)
    checked, start = [], time.perf_counter()
    for shape, times in shapes.items():

        @settings(
            max_examples=times,
            deadline=None,
            database=None,
            derandomize=True,
            suppress_health_check=list(HealthCheck),
        )
        @given(arrays(np.float32, shape, elements=st.floats(-1024, 1024, width=32)))
        def test(v):
            g = np.ones((len(v), 1), np.float32)
            with_mpmath(weight_norm(v, g, 0), v, g)
            checked.append(v.shape)

        test()
    return len(checked) / (time.perf_counter() - start)


def cases():
    """In turns, since the machine's load changes between one timing and the next."""
    ratios = [audit_rate() / hand_written_rate() for _ in range(5)]
    print(f"an audit's cases a second: {median(ratios):.1f} times a hand-written test's")
    print("  the median of", ", ".join(f"{ratio:.1f}" for ratio in ratios))


def workers():
    # As the survey is run: some libraries' errors depend on their number of threads.
    threaded = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}

    def audit(jobs, cores):
        command = [sys.executable, "-m", "weightcheck", "audit", "--shard", SHARD, "--jobs", jobs]
        confine = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores])
        start, spent = time.perf_counter(), sum(os.times()[:4])
        run = subprocess.run(
            command, cwd=REPORTS, env=threaded, capture_output=True, preexec_fn=confine
        )
        seconds = time.perf_counter() - start
        if run.returncode > 1:  # with other threads, findings may differ from the baseline's
            sys.exit(run.stderr.decode())
        busy = (sum(os.times()[:4]) - spent) / seconds
        print(f"--jobs {jobs}: {seconds:.0f} s, {busy:.2f} of {cores} cores busy", flush=True)
        return seconds

    two = audit("2", cores=2)
    one, one_confined = audit("1", cores=2), audit("1", cores=1)
    print(f"two workers, on shard {SHARD}: {one / two:.2f} times as fast as one")
    print(f"  with a core for each worker: {one_confined / two:.2f} times")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (assertion, scaling, cases, workers)}
    if not parts.keys() >= {*sys.argv[1:]}:
        sys.exit(__doc__)
    for name in sys.argv[1:] or parts:
        parts[name]()
