"""What a standard audit of the ResNet unit costs, and judging one block of ResNet-50.

Usage: python benchmarks/resnet_unit.py [FRAMEWORK ...]
"""

import os
import subprocess
import sys
import time

import torch
from torch.nn import functional

from weightcheck import assert_accurate

os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # each audit is a first run


def timed(name, work):
    """CPU time counts the command's workers too, since it waits for them."""
    start, spent = time.perf_counter(), sum(os.times()[:4])
    work()
    print(f"| {name} | {time.perf_counter() - start:.1f} | {sum(os.times()[:4]) - spent:.1f} |")


def audit(framework):
    arguments = ["audit", f"ref-{framework}/resnet_unit", "--dtype", "float32", "--strict"]
    command = [sys.executable, "-m", "weightcheck", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


def block():
    """A 3×3 convolution on 8×56×56×64, with batch norm, an added residual and relu."""
    torch.manual_seed(0)
    x, z = torch.randn(2, 8, 64, 56, 56).relu()
    filter = torch.randn(64, 64, 3, 3) * (2 / 576) ** 0.5
    scale, bias, mean, var = torch.tensor([1.0, 0, 0, 1])[:, None].repeat(1, 64)
    statistics = mean.clone(), var.clone()
    sums = functional.conv2d(x, filter, padding=1)
    y = (functional.batch_norm(sums, *statistics, scale, bias, True, 0.1) + z).relu()
    return (y, statistics, None), "resnet_unit", x, (filter, scale, bias, mean, var), z, None


def main():
    print("| what | seconds | CPU seconds |\n|---|---|---|")
    arguments = block()
    timed("`assert_accurate` on the block", lambda: assert_accurate(*arguments, layout="NCHW"))
    for framework in sys.argv[1:] or ("numpy", "torch", "jax"):
        timed(f"audit of `ref-{framework}/resnet_unit`", lambda name=framework: audit(name))


if __name__ == "__main__":
    main()
