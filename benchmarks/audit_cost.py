"""Time and memory of a standard audit of one operation in one dtype.

Each audit is a command of its own, start-up included. Memory is the peak sum over its processes.
The ratio is to starting Python and importing that framework, measured in the same run.
"""

import subprocess
import sys
import time
from contextlib import suppress

import psutil


def cost(*arguments):
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{arguments} exited with {process.returncode}")
    return time.perf_counter() - start, peak / 2**20


def main():
    print("| target | seconds | × import | MB |\n|---|---|---|---|")
    for framework in ("numpy", "torch", "jax"):
        importing, _ = min(cost("-c", f"import {framework}") for _ in range(3))
        for op in sys.argv[1:] or ("weight_norm", "renorm", "kaiming_normal"):
            target = f"ref-{framework}/{op}"
            seconds, memory = cost("-m", "weightcheck", "audit", target, "--dtype", "float32")
            print(f"| `{target}` | {seconds:.1f} | {seconds / importing:.0f} | {memory:.0f} |")


if __name__ == "__main__":
    main()
