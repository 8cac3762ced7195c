"""The power of the statistical checks, and how often they reject a correct sampler.

Power: the share of seeds on which a normal sampler whose scale is off fails `scale`, on the
standard profile's largest case. Beside it, a KS test at p=1e-4 on one 50×50 matrix.
Calibration: the share of seeds on which a check rejects a correct sampler when its level is raised
to α. A share of at most α means that its p-values are uniform or conservative.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import bench_for

from weightcheck.impls.references import init_numpy
from weightcheck.properties.trial import Trial

POWER_SEEDS, CALIBRATION_SEEDS, LEVELS = 8, 400, (0.5, 0.1, 0.01)


def off_by(error, rng, shape, dtype, mean, std):
    return mean + np.float32(std * (1 + error)) * rng.standard_normal(shape, np.float32)


def power():
    print("| scale error | weightcheck | KS on 50×50 |\n|---|---|---|")
    for error in (0, 0.0005, 0.00075, 0.001, 0.003, 0.2):
        bench = bench_for(partial(off_by, error), "normal")
        case = max(bench.operation.cases(bench.setting), key=lambda case: case.first.size)
        (scale,) = (prop for prop in bench.operation.properties if prop.name == "scale")
        trials = (Trial(bench, case.with_parameters(seed=100 * k)) for k in range(POWER_SEEDS))
        caught = sum(bool(trial.violation(scale.check)) for trial in trials)
        small = np.random.default_rng(0).normal(0, 1 + error, (200, 2500))
        usual = np.mean(stats.kstest(small, "norm", axis=1).pvalue < 1e-4)
        print(f"| {error:.3%} | {caught} of {POWER_SEEDS} | {usual:.0%} |", flush=True)


def calibration():
    print(
        "\n| sampler | " + " | ".join(f"α={alpha}" for alpha in LEVELS) + " |\n" + "|---" * 4 + "|"
    )
    for op, dtype in (("normal", "float32"), ("uniform", "bfloat16"), ("trunc_normal", "float64")):
        bench, worst = bench_for(getattr(init_numpy, op), op, dtype=dtype), []
        case = bench.operation.case(bench.setting, (16, 15), values=2**13)
        checks = {prop.name: prop.check for prop in bench.operation.checks()}
        for alpha in LEVELS:
            lenient = replace(bench, setting=replace(bench.setting, alpha=alpha))
            trials = (
                Trial(lenient, case.with_parameters(seed=k)) for k in range(CALIBRATION_SEEDS)
            )
            shares = np.mean([[bool(t.violation(c)) for c in checks.values()] for t in trials], 0)
            worst.append(
                f"{shares.max():.3f} ({list(checks)[shares.argmax()]})" if shares.any() else "0"
            )
        print(f"| {op}, {dtype} | {' | '.join(worst)} |", flush=True)


if __name__ == "__main__":
    power()
    calibration()
