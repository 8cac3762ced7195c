"""The terminal says little of what is right, and enough of what went wrong."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sample_reports import SHOWN, UNRULY, at, finding, report_of
from support import bench_for, weightcheck

from weightcheck.report.records import Summary
from weightcheck.running.examination import Examination


def lines(report):
    return [line for line in str(report).splitlines() if line]


def test_many_passes_and_their_gaps_take_three_lines():
    report = report_of(clean=[f"ref/op{k}" for k in range(200)])
    report.results = [replace(r, detail=f"no {r.op}") for r in report.results]
    overview, gaps, verdict = lines(report)
    assert overview.endswith("200 pass") and verdict.startswith("PASS")
    assert gaps.startswith("Not checked: no GPU ran; ") and "float16, bfloat16, float64" in gaps
    assert "accuracy of ref/op0 (no op0)" in gaps and "197 smaller gaps" in gaps


def test_an_audit_that_checked_nothing_is_not_counted_among_the_passes():
    report = report_of(clean=[f"ref/op{k}" for k in range(20)])
    report.summaries.append(Summary("ref/op0", "op0", "float16", "unsupported", "no kernel"))
    assert lines(report)[1].split()[:3] == ["ref/op0", "float16", "unsupported"]
    assert "20 pass" in str(report) and "  ref/op0 in float16: no kernel" in lines(report)


def test_overflow_is_one_line_unless_it_fails_the_run():
    def overflow(dtype, name, size):
        cause = "This is the answer of code that lets a sum overflow float32."
        return finding("torch/a", dtype, name, severity="warning", cause=cause, **at(size))

    report = report_of(
        overflow("bfloat16", "large_values", 4e19),
        overflow("float32", "large_values", 4e19),
        overflow("float32", "extreme_gradients", 3e38),
    )
    (line,) = (line for line in lines(report) if "overflow" in line)
    assert line.endswith("magnitudes: 4e+19 (overflow in float32) (2 warnings)")
    assert "0 errors, 2 warnings" in lines(report)[-1]
    assert str(replace(report, strict=True)).count("  observed ") == 2


def test_a_warning_stays_text():
    report = report_of(finding(UNRULY, severity="warning", message=UNRULY, mismatch=None))
    assert "\x1b" not in str(report) and f"accuracy  {SHOWN}, given" in str(report)


@pytest.mark.parametrize(
    ("dtype", "steps"), [("bfloat16", "float32"), ("float32", "float32"), ("float64", "float64")]
)
def test_an_overflow_is_put_down_to_the_dtype_of_the_steps(dtype, steps):
    def weight_norm(v, g, dim):
        axes = tuple(a for a in range(v.ndim) if dim is None or a != dim % v.ndim)
        wide = v.astype(steps)
        return (g * (wide / np.sqrt((wide * wide).sum(axes, keepdims=True)))).astype(dtype)

    examination = Examination(bench_for(weight_norm, "weight_norm", dtype=dtype, profile="quick"))
    with np.errstate(all="ignore"):
        examination.audit(only="large_values")
        examination._find_causes()
    assert f"lets a sum overflow {steps}." in examination.tallies["large_values"].cause


@pytest.mark.slow
def test_an_audit_of_everything_first_says_how_long_it_takes(tmp_path):
    command = [sys.executable, "-m", "weightcheck", "audit", "--jobs", "1"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as run:
        said = "".join(run.stderr.readline() for _ in range(4))
        run.kill()  # a job in the background ignores Ctrl-C
    assert "will take hours" in said and "--op layer_norm --dtype float32" in said


@pytest.mark.slow
def test_a_failed_import_shows_the_last_frames_of_the_users_code(tmp_path):
    (tmp_path / "kernel.py").write_text("import tables\n")
    (tmp_path / "tables.py").write_text("import json\n\nSIZES = json.loads('\x1b')\n")
    options = ("--op", "renorm", "--framework", "numpy", "--jobs", 2)
    run = weightcheck("audit", "kernel.py:f", *options, cwd=tmp_path)
    first, *rest = run.stderr.splitlines()
    assert run.returncode == 2 and first.startswith("Error: cannot load kernel.py:f: JSONDecode")
    places = [line.rpartition("/")[2].partition(", in")[0] for line in rest if "File " in line]
    assert places[:2] == ['kernel.py", line 1', 'tables.py", line 3'] and len(places) == 3
    assert r"    SIZES = json.loads('\x1b')" in rest
