"""Looks for false alarms on the correct implementations of tests/targets/, over many seeds.

The fixed sweep is the same on every seed, so only the search or the random cases are run. Where the
seed reaches every case, as for initializers, the quick profile is run whole.
"""

import argparse
import sys
import warnings
from collections import Counter, defaultdict
from copy import copy
from dataclasses import replace
from itertools import islice

from detection_audit import UpToFirstFinding, bench_for, members

from weightcheck.properties.case import PROFILES
from weightcheck.properties.initializers.operation import Initializer
from weightcheck.properties.ops.resnet_layer import ResNetLayer

SEEDED_THROUGHOUT = (Initializer, ResNetLayer)
SWEEP_LENGTHS = {}


def seeded_part(bench):
    operation, setting = bench.operation, replace(bench.setting, profile=PROFILES["quick"])
    if isinstance(operation, SEEDED_THROUGHOUT):
        return replace(bench, setting=setting)
    # The short sweep is the cheaper one to skip, and the standard profile's draws follow it too.
    sweep = replace(setting, seed=0, profile=replace(setting.profile, draws=0))
    if (operation, sweep) not in SWEEP_LENGTHS:
        SWEEP_LENGTHS[operation, sweep] = sum(1 for _ in operation.cases(sweep))

    class Drawn(type(operation)):
        properties = [prop for prop in operation.properties if not prop.cases]

        def cases(self, setting):
            return islice(operation.cases(setting), SWEEP_LENGTHS[operation, sweep], None)

        def further_cases(self, setting):
            return iter(())

    drawn = copy(operation)
    drawn.__class__ = Drawn
    profile = replace(setting.profile, draws=PROFILES["standard"].draws)
    return replace(bench, operation=drawn, setting=replace(setting, profile=profile))


def soak(options):
    counts = defaultdict(Counter)
    for turn, (part, framework, name, function) in enumerate(
        members("correct", options.sets, options.framework)
    ):
        mark = function.mark
        seeds = range(1 + turn % options.share, 1 + options.seeds, options.share)
        for run, seed in enumerate(seeds, turn):
            dtype = mark.dtypes[run % len(mark.dtypes)]
            bench = bench_for(function, mark.op, framework, dtype, seed=seed, **mark.options)
            examination = UpToFirstFinding(seeded_part(bench))
            verdict = examination.verdict()
            cases = max(tally.cases for tally in examination.tallies.values())
            counts[part].update({"runs": 1, "cases": cases, verdict: 1})
            if verdict != "pass":
                where = f" of {examination.finding.prop.name}" if examination.finding else ""
                print(f"correct_{part}.{name}, {dtype}, seed {seed}: {verdict}{where}", flush=True)
        counts[part].update(functions=1)
        print(f"correct_{part}.{name}: done; its set so far: {dict(counts[part])}", file=sys.stderr)
    return counts


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help="such as numpy or blind; default all")
    parser.add_argument("--framework", action="append", help="default all")
    parser.add_argument("--seeds", type=int, default=100, help="from 1; dtypes take turns")
    parser.add_argument("--share", type=int, default=1, help="each function gets 1 seed in so many")
    counts = soak(parser.parse_args(arguments))
    if not counts:
        parser.error("no correct implementation is in these sets and frameworks")
    print("| set | functions | runs | cases | passes | false alarms |\n|---|---|---|---|---|---|")
    for part, c in {**counts, "all": sum(counts.values(), Counter())}.items():
        columns = (c[key] for key in ("functions", "runs", "cases", "pass", "error"))
        print(f"| {part} |", *(f"{number:,} |" for number in columns))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
