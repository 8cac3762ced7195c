"""What the search finds that the fixed cases do not, with and without its steering."""

import argparse
import warnings
from dataclasses import replace

from detection_audit import UpToFirstFinding, bench_for, members

from weightcheck.properties.case import PROFILES, Profile


class SearchAlone(UpToFirstFinding):
    def _walk(self, tallies, cases, finishes=True):
        pass


class Unsteered(SearchAlone):
    """Hypothesis gets no score, so it only draws."""

    def _score(self, *arguments):
        super()._score(*arguments)
        return 0.0


def finds(audit, bench, draws, seed=0):
    profile = Profile("", full_sweep=True, draws=draws)
    setting = replace(bench.setting, profile=profile, seed=seed)
    return audit(replace(bench, setting=setting)).verdict() == "error"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["paths"])
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--draws", type=int, nargs="+", default=[PROFILES["standard"].draws, 512])
    options = parser.parse_args(arguments)
    columns = [(audit, n) for n in options.draws for audit in (SearchAlone, Unsteered)]
    print("| missed by the fixed cases |", *(f"{x.__name__}, {n} |" for x, n in columns))
    print("|---" * (1 + len(columns)) + "|")
    for _, framework, name, function in members("faulty", options.sets):
        mark = function.mark
        bench = bench_for(function, mark.op, framework, *mark.dtypes, **mark.options)
        if not finds(UpToFirstFinding, bench, draws=0):
            seeds = range(options.seeds)
            counts = (sum(finds(x, bench, n, seed) for seed in seeds) for x, n in columns)
            print(f"| `{name}` |", *(f"{n} of {options.seeds} |" for n in counts), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
