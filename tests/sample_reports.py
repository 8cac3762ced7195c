"""Reports for the tests of the renderers."""

from dataclasses import replace
from functools import cache

import numpy as np
from support import ROOT, bench_for

from weightcheck.impls.catalog import BUILT_IN
from weightcheck.planning.job import _notes
from weightcheck.report.records import Finding, Result, Summary
from weightcheck.report.report import Report
from weightcheck.report.storage import read_report

# What a target could put in its name or in an exception.
UNRULY = (
    '</script><img src=x onerror="window.ran=1"> ]]> ``` `a` | *b* _c_ [d](e) www.example.com &lt;'
    "\n# f\x1b[31m\x00\ud800\u202e"
)
SHOWN = UNRULY.partition("\n")[0] + r"\n# f\x1b[31m\x00\ud800\u202e"


def stored():
    return read_report(ROOT / "tests/stored/report-1.json")


def finding(target, dtype="float32", property="accuracy", **fields):
    usual = {
        "id": f"{target}-{dtype}-{property}".replace("/", "-"),
        "op": target.partition("/")[2] or "renorm",
        "severity": "error",
        "message": "the result is outside its error budget",
        "elements": 2,
        "input": "x=[[3, 4]]",
        "mismatch": {"index": [0, 1], "observed": 0.0, "right": 0.8, "allowed": 1e-7},
        "explained_by": [],
        "cause": "",
        "same_fault_as": None,
        "command": f"weightcheck audit {target}",
        "script": f"# {target} in {dtype}\n\ndef shared():\n    return 1 < 2\n\nassert 0\n",
        "case": {},
    }
    return Finding(target=target, dtype=dtype, property=property, **usual | fields)


def report_of(*findings, clean=(), **fields):
    """With the results and summaries that these findings imply."""
    report = Report(0, "quick", "cpu", False, 60.0, {"torch": "2.13.0"}, [], findings=[*findings])
    outcomes = [(f.target, f.op, f.dtype, f.property, f.severity) for f in findings]
    outcomes += [(name, name.partition("/")[2], "float32", "accuracy", "") for name in clean]
    for target, op, dtype, name, severity in outcomes:
        status = {"error": "fail", "warning": "warn", "": "pass"}[severity]
        report.results.append(
            Result(target, op, dtype, name, status, "cpu", 9, 9, 0, 0, 0, None, "")
        )
        if all((s.target, s.dtype) != (target, dtype) for s in report.summaries):
            report.summaries.append(Summary(target, op, dtype, status))
    return replace(report, **fields)


def at(size, quantity="the result"):
    """The fields of a finding whose input has this magnitude."""
    array = {"name": "x", "dtype": "float64", "shape": [2], "values": [0.0, -size]}
    mismatch = {"quantity": quantity, "index": [1], "observed": 0.0, "right": 1.0, "allowed": 0.1}
    return {"input": f"x=[0, {-size:g}]", "case": {"arrays": [array]}, "mismatch": mismatch}


def mapped(low, high, error=None):
    """A summary's measurements."""
    span = {"low": low, "high": high, "fails_below": False, "fails_above": False}
    ulps = {"edges": [0.5], "counts": [3, 1]}
    charts = {"rms": [[2, 0.1], [512, error]], "ulps": ulps} if error else {}
    return {"range": {"value": span, "gradient": span}, "charts": charts}


def libraries():
    """One cause in two operations and dtypes, a target that is clean in one dtype, and gaps."""
    view = {"property": "views", "message": "a view is not written", "mismatch": None}
    report = report_of(
        finding("torch/weight_norm", **view),
        finding("torch/renorm", "float16", input="x=[[5, 12]]", **view),
        finding("compiled/torch.renorm", op="renorm"),
        finding("torch/weight_norm", "float16", "gradient", **at(0.003, "the gradient for v")),
        finding("jax/normal"),
        finding("jax/normal", property="coarse", severity="warning"),
        finding("jax/renorm", "float16", severity="warning"),
        clean=["jax/renorm", "ref-numpy/renorm"],
        notes=list(_notes([BUILT_IN["flax/weight_norm"], BUILT_IN["keras/MaxNorm"]])),
    )
    report.summaries[3].measured.update(mapped(6.1e-5, 5.6e4, 0.3))
    for name, error in (("rough/weight_norm", 2.0), ("fine/weight_norm", 0.4)):
        measured = mapped(6.1e-5, 5.6e4, error)
        report.summaries.append(Summary(name, "weight_norm", "float16", "pass", measured=measured))
    for name in dict.fromkeys(summary.target for summary in report.summaries):
        keys = {"eps": 1e-7} if name.endswith("/renorm") else {}
        report.targets.append({"name": name, "convention": "theirs", "keys": keys})
    report.environment |= {"python": "3.11.7", "jax": "0.10.2"}
    return report


def unruly():
    """The same text in each field that a target, a baseline or a command line can reach."""
    texts = ("op", "message", "input", "cause", "command", "script", "corner", "reason")
    fault = finding(UNRULY, property=UNRULY, id="0", **dict.fromkeys(texts, UNRULY))
    answer = {"target": UNRULY, "convention": UNRULY, "observed": [1.0], "verdict": "wrong"}
    labels = dict.fromkeys(("op", "dtype", "quantity", "input"), UNRULY)
    report = report_of(
        fault,
        command=UNRULY,
        notes=[UNRULY] * 3,
        environment={UNRULY: UNRULY},
        targets=[{"name": UNRULY, "convention": UNRULY, "keys": {"eps_mode": UNRULY}}],
        fixed=[dict.fromkeys(("target", "dtype", "property", "corner"), UNRULY)],
        disagreements=[labels | {"answers": [answer]}],
    )
    measured = {"open": [{"question": UNRULY, "observed": UNRULY}]}
    report.summaries.append(Summary(UNRULY, UNRULY, "float16", "unsupported", UNRULY, measured))
    return report


def measured(function, op, dtype="float32", charts=True):
    bench = bench_for(function, op, dtype=dtype, profile="quick")
    bench = replace(bench, setting=replace(bench.setting, charts=charts))
    with np.errstate(all="ignore"):
        return bench.operation.measure(bench)


def sequential(v, g, dim):
    return g * v / np.sqrt(np.cumsum(v * v, 1)[:, -1:])


def clipped_normal(rng, shape, dtype, mean, std):
    return (mean + std * rng.standard_normal(shape).clip(-2, 2)).astype(dtype)


@cache
def survey():
    report = report_of(
        finding("torch/weight_norm"),
        finding("jax/normal", message="the mean is wrong"),
        finding("jax/renorm", severity="warning"),
        clean=["ref-numpy/renorm"],
    )
    for k, (function, op) in enumerate([(sequential, "weight_norm"), (clipped_normal, "normal")]):
        report.summaries[k].measured.update(measured(function, op))
    return report
