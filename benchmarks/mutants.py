"""Audits mechanical mutants of the NumPy references, and lists those that survive.

A reference passes every property, so a warning gives a mutant away as well as an error does.
"""

import argparse
import signal
import warnings
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module

import usual_practice
from detection_audit import UpToFirstFinding, bench_of
from mutants_making import mutants_of
from mutants_survivors import EXPLAINED

from weightcheck.impls.catalog import BUILT_IN
from weightcheck.processes.loading import load

# Module → function → the operation that is audited for its mutants, if not its own.
FUNCTIONS = {
    "numpy": {
        "weight_norm": "",
        "renorm": "",
        "_other_axes": "weight_norm",
        "_factor": "renorm",
    },
    "modifiers_numpy": {
        "constrain_l2_norm": "",
        "clip_global_norm": "",
        "clip_values": "",
        "mask_values": "",
        "l1_decay": "",
        "l2_decay": "",
    },
    "units_numpy": {
        "resnet_unit": "",
        "fold_batch_norm": "",
        "_convolve": "resnet_unit",
        "_normalize": "batch_norm",
        "_moments": "batch_norm",
    },
    "init_numpy": {
        "uniform": "",
        "trunc_normal": "",
        "_propose": "trunc_normal",
        "xavier_uniform": "",
        "xavier_normal": "",
        "kaiming_uniform": "",
        "kaiming_normal": "",
        "orthogonal": "",
    },
    "scales": {
        "fans": "",
        "gain": "",
        "prior_bias": "",
        "xavier_std": "xavier_uniform",
        "kaiming_std": "kaiming_uniform",
        "layer_bound": "linear_init",
        "standard_bounds": "trunc_normal",
    },
}
DTYPES = ("float32", "float64", "float16")
PATIENCE = 5  # seconds of CPU for one call, as a mutant may loop for ever


def all_mutants():
    for module, functions in FUNCTIONS.items():
        source = import_module(f"weightcheck.impls.references.{module}")
        for name, op in functions.items():
            yield from ((module, op or name, m) for m in mutants_of(getattr(source, name)))


@contextmanager
def limited():
    def give_up(*_):
        raise TimeoutError("the mutant hangs")

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def verdict_on(op, dtype):
    bench = bench_of(f"ref-numpy/{op}", dtype, profile="standard")
    bench = replace(bench, run=limited()(bench.run))
    return UpToFirstFinding(bench, ("error", "warning")).verdict()


def judge(mutant, op, dtypes):
    if op in usual_practice.FORMULAS:
        usual_practice.examples(op, dtypes[0])  # cached while the reference is still right
    with mutant.applied():
        verdicts = (verdict_on(op, dtype) for dtype in dtypes)
        verdict = next((verdict for verdict in verdicts if verdict != "pass"), "pass")
        found = Counter({"mutants": 1, verdict: 1})
        if usual_practice.covers(op, {}):
            with limited():
                function = load(BUILT_IN[f"ref-numpy/{op}"].source)
                rejected = usual_practice.rejects(function, op, "numpy", dtypes[0])
            found.update(compared=1, ours=int(verdict in ("error", "warning")), usual=int(rejected))
    return verdict, found


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", help="parts of 'module.function: change'; default all")
    parser.add_argument("--dtype", action="append", help=f"tried in turn; default {DTYPES}")
    parser.add_argument("--verbose", action="store_true", help="list killed mutants too")
    options = parser.parse_args(arguments)
    counts = defaultdict(Counter)
    for module, op, mutant in all_mutants():
        if not options.texts or any(text in f"{module}.{mutant.name}" for text in options.texts):
            verdict, found = judge(mutant, op, options.dtype or DTYPES)
            counts[module].update(found)
            if verdict not in ("error", "warning"):
                reason = EXPLAINED.get(mutant.name, "NOT EXPLAINED")
                print(f"{verdict}: {mutant.name}\n    {reason}", flush=True)
            elif options.verbose:
                print(f"{verdict}: {mutant.name}", flush=True)
    if not counts:
        parser.error("no mutant matches")
    print_table(counts)


def print_table(counts):
    print("\n| module | mutants | error | warning | survived | compared | weightcheck | usual |")
    print("|---" * 8 + "|")
    for module, c in {**counts, "all": sum(counts.values(), Counter())}.items():
        c["survived"] = c["mutants"] - c["error"] - c["warning"]
        keys = ("mutants", "error", "warning", "survived", "compared", "ours", "usual")
        print(f"| {module} |", *(f"{c[key]} |" for key in keys))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
