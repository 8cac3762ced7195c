"""Counts the faults caught and the false alarms in tests/targets/, beside usual practice."""

import argparse
import warnings
from collections import Counter, defaultdict
from zlib import crc32

import usual_practice
from detection_audit import UpToFirstFinding, bench_for, members

STAGES = ("sweep", "further", "search")
KINDS = {"faulty": "faults caught", "correct": "false alarms"}


def dtypes_of(name, mark, every):
    return mark.dtypes if every else [mark.dtypes[crc32(name.encode()) % len(mark.dtypes)]]


def audited(bench, mark):
    """The verdict, and the stage of the audit that brought it.

    A fault outside the working range must draw the very warning that its mark names.
    """
    warns = any(
        p.name == mark.breaks and p.severity == "warning" for p in bench.operation.properties
    )
    audit = UpToFirstFinding(bench, ("warning" if warns else "error",))
    verdict = audit.verdict(only=mark.breaks if warns else None)
    return verdict, audit.finding.found_by if audit.finding else ""


def count(kind, options):
    """For each set: audits, rejections, and the same where usual practice has a test."""
    counts = defaultdict(Counter)
    for part, framework, name, function in members(kind, options.sets, options.framework):
        mark = function.mark
        for dtype in dtypes_of(name, mark, options.every_dtype):
            target = function, mark.op, framework, dtype
            bench = bench_for(*target, seed=options.seed, **mark.options)
            verdict, stage = audited(bench, mark)
            caught = verdict in ("error", "warning")
            found = Counter({stage: 1}, audits=1, ours=int(caught))
            if usual_practice.covers(mark.op, mark.options):
                found.update(compared=1, usual=int(usual_practice.rejects(*target, **mark.options)))
            counts[part].update(found)
            if options.verbose or not (caught if kind == "faulty" else verdict == "pass"):
                usual = ("pass", "fail")[found["usual"]] if found["compared"] else "no test"
                print(
                    f"{kind}_{part}.{name}, {dtype}: {verdict} {stage}; usually {usual}", flush=True
                )
    return counts


def print_table(kind, counts):
    print(f"\n| {KINDS[kind]} | weightcheck | {', '.join(STAGES)} | usual practice |")
    print("|---|---|---|---|")
    for part, c in {**counts, "all": sum(counts.values(), Counter())}.items():
        usual = f"{c['usual']} of {c['compared']}" if c["compared"] else "no test"
        stages = ", ".join(str(c[stage]) for stage in STAGES)
        print(f"| {part} | {c['ours']} of {c['audits']} | {stages} | {usual} |", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help="such as numpy or blind; default all")
    parser.add_argument("--kind", choices=KINDS, action="append", help="default both")
    parser.add_argument("--framework", action="append", help="default all")
    parser.add_argument("--every-dtype", action="store_true", help="not one for each function")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print right verdicts too")
    options = parser.parse_args(arguments)
    for kind in options.kind or KINDS:
        counts = count(kind, options)
        if not counts:
            parser.error(f"no {kind} implementation is in these sets and frameworks")
        print_table(kind, counts)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
