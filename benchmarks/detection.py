"""Audits every faulty and correct implementation of the tests, on the standard profile.

Usage: python benchmarks/detection.py [SEED ...]
"""

import sys
import warnings
from collections import Counter
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
sys.path[:0] = [str(TESTS), str(TESTS / "targets")]

from support import bench_for, examine, marked, statuses  # noqa: E402


def main():
    warnings.simplefilter("ignore")
    audits, failures = Counter(), Counter()
    for seed in map(int, sys.argv[1:] or ["0"]):
        for kind in ("faulty", "correct"):
            for framework, name, function in marked(kind):
                mark = function.mark
                for dtype in mark.dtypes:
                    bench = bench_for(
                        function, mark.op, framework, dtype, seed=seed, **mark.options
                    )
                    failed = "fail" in statuses(examine(bench)).values()
                    audits[kind] += 1
                    failures[kind] += failed
                    if failed != (kind == "faulty"):
                        print(f"wrong verdict on {framework} {name}, {dtype}, seed {seed}")
    print(f"faults caught: {failures['faulty']} of {audits['faulty']} audits")
    print(f"false alarms: {failures['correct']} in {audits['correct']} audits")


if __name__ == "__main__":
    main()
