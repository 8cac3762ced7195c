"""Audits the initializer files of PaddleDetection and ppdiffusers, unedited.

pip install --no-deps --target third_party paddledet==2.6.0 ppdiffusers==0.29.0
python examples/paddle_initializers.py third_party [DTYPE ...]
"""

import runpy
import sys
from pathlib import Path

import weightcheck

# Each loads alone, without the rest of its package.
FILES = {
    "PaddleDetection": "ppdet/modeling/initializer.py",
    "ppdiffusers": "ppdiffusers/utils/initializer_utils.py",
}
IN_PLACE = ["zeros", "ones", "constant", "vector", "uniform", "normal", "linear_init", "conv_init"]
IN_PLACE += ["xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal"]
FUNCTIONS = {op: f"{op}_" for op in IN_PLACE} | {
    "reset": "reset_initialized_parameter",
    "fans": "_calculate_fan_in_and_fan_out",
    "gain": "_calculate_gain",
    "prior_bias": "bias_init_with_prob",
}


def audit(path, op, **options):
    loaded = {}  # filled in the worker, where Paddle runs

    def function(*arguments, **keywords):
        if not loaded:
            loaded.update(runpy.run_path(str(path)))
        if "val" in keywords:  # these files call it `value`
            keywords = {"value": keywords["val"]}
        return loaded[FUNCTIONS[op]](*arguments, **keywords)

    function.__qualname__ = FUNCTIONS[op]
    return weightcheck.audit(function, op, "paddle", **options)


def main(folder, *dtypes):
    for library, file in FILES.items():
        for op in FUNCTIONS:
            report = audit(Path(folder, file), op, dtypes=dtypes or ["float32", "float64"])
            print(f"{library} {FUNCTIONS[op]}: {report.verdict}", flush=True)
            if not report.ok:
                print(report, end="\n\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
