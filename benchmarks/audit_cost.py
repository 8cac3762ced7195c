"""Time and memory of a standard audit in float32, as ratios to something else in the same run.

Each audit is a command of its own, start-up included. Memory is the peak sum over its processes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

TARGETS = [
    *(f"ref-numpy/{op}" for op in ("weight_norm", "renorm", "resnet_unit", "kaiming_normal")),
    *(f"ref-torch/{op}" for op in ("weight_norm", "clip_global_norm", "batch_norm")),
    *(f"ref-jax/{op}" for op in ("weight_norm", "batch_norm")),
]


def cost(*arguments, path=None):
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *arguments],
        cwd=tempfile.gettempdir(),
        env=os.environ | ({"PYTHONPATH": os.path.abspath(path)} if path else {}),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{arguments} exited with {process.returncode}")
    return time.perf_counter() - start, peak / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS, help="built-in references")
    parser.add_argument(
        "--against",
        metavar="FOLDER",
        help="another release, from pip install --no-deps --target FOLDER; "
        "by default, starting Python and importing the framework",
    )
    options = parser.parse_args()
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # each is a first run
    print("| target | seconds | ratio | MB | ratio |\n|---|---|---|---|---|")
    for target in options.targets:
        audit = ("-m", "weightcheck", "audit", target, "--dtype", "float32")
        framework = target.removeprefix("ref-").partition("/")[0]
        if options.against:
            other = cost(*audit, path=options.against)
        else:
            other = min(cost("-c", f"import {framework}") for _ in range(3))
        seconds, memory = cost(*audit)
        print(
            f"| `{target}` | {seconds:.1f} | {seconds / other[0]:.2f} "
            f"| {memory:.0f} | {memory / other[1]:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
