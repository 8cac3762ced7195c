"""`make test-gpu`, rehearsed on small parts."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from math import inf
from types import SimpleNamespace

import psutil
import pytest
from gpu import known, parts, plan, run
from support import ROOT

from weightcheck.gate import baseline
from weightcheck.render import markdown

BASELINES = (ROOT / "reports/gpu-baseline.json", ROOT / "reports/baseline.json")


def shards(stages, folder, device="cpu"):
    (path := folder / "known.json").write_text(baseline.as_text(known.for_device("cpu", BASELINES)))
    return list(parts.shards(stages, device, "quick", path, folder))


def finished(each, deadline=inf):
    run.run(each, 1, deadline, lambda: None)
    return run.report_of(each, "make test-gpu", "known.json", is_final=True)


@pytest.mark.slow
def test_the_long_form_has_each_target_once_and_begins_with_a_huge_shape(tmp_path):
    each = shards(plan.FULL, tmp_path, "cuda")
    report = run.report_of(each, "", "", is_final=False)  # merging refuses what is repeated
    families = {summary.target.partition("/")[0] for summary in report.summaries}
    assert families == {"ref-triton", "ref-pallas", "torch", "ref-torch", "ref-jax", "compiled"}
    assert report.verdict == "inconclusive"
    ((rows, columns),) = each[0].work.options.shapes
    assert (rows - 1) * columns > 2**31
    for part in each:
        for task in part.work.tasks:  # nothing excuses our own code
            is_ours = task.target.name.startswith("ref-") or "reference_" in task.target.source
            assert ("--baseline" in part.command) != is_ours, part.name
            assert ("matmul=exact" in part.command) == is_ours, part.name


def test_a_gpus_own_entries_replace_those_borrowed_from_the_cpu(tmp_path):
    borrowed = known.for_device("cuda", BASELINES)
    assert not borrowed.measured and {f.device for f in borrowed.findings} == {"cuda"}
    assert {(f.witness.rules, len(f.extents)) for f in borrowed.findings} == {(baseline.RULES, 0)}
    own = replace(next(f for f in borrowed.findings if f.target == "torch/renorm"), reason="seen")
    (path := tmp_path / "gpu.json").write_text(baseline.as_text(baseline.Baseline({}, [own], [])))
    found = known.for_device("cuda", [path, *BASELINES]).findings
    assert [f for f in found if f.key == own.key] == [own]


@pytest.mark.slow
def test_a_known_fault_passes_and_one_that_is_not_known_fails(tmp_path):
    stages = [plan.Stage("torch/fold_batch_norm", required=True)]
    report = finished(each := shards(stages, tmp_path))
    assert report.ok and all(f.reason.startswith(known.BORROWED) for f in report.findings)
    data = json.loads((tmp_path / "known.json").read_text())
    data["findings"] = [f for f in data["findings"] if f["property"] != "signature"]
    (tmp_path / "known.json").write_text(json.dumps(data))
    assert [finding.property for finding in finished(each).failing] == ["signature"]


@pytest.mark.slow
def test_what_the_deadline_cuts_off_is_said_and_is_no_pass(tmp_path, monkeypatch):
    stages = [plan.Stage(f"ref-numpy/{op}") for op in ("gain", "resnet_unit", "zeros")]
    done, begun, waiting = each = shards(stages, tmp_path)
    interim, sleep = [], time.sleep

    def until_it_has_a_worker(seconds):
        if begun.process and not interim and psutil.Process(begun.process.pid).children():
            interim.append(run.report_of(each, "", "", is_final=False))
            raise KeyboardInterrupt
        sleep(seconds)

    monkeypatch.setattr(
        run, "time", SimpleNamespace(monotonic=time.monotonic, sleep=until_it_has_a_worker)
    )
    report = finished(each)
    assert interim[0].verdict == "inconclusive" and not waiting.process
    assert [s.detail for s in report.summaries] == ["", parts.CUT_OFF, parts.CUT_OFF]
    assert report.ok and "cut off 2 of 3 audits, which have not passed" in markdown.render(report)
    begun.required = True
    assert run.report_of(each, "", "", is_final=True).verdict == "inconclusive"
    assert not done.unjudged


def test_a_deadline_that_has_passed_starts_nothing(tmp_path):
    (part,) = shards([plan.Stage("ref-numpy/gain")], tmp_path)
    assert finished([part], time.monotonic()).verdict == "inconclusive" and not part.process


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "passed", "failures"), [("pass", True, 0), ("1 / 0", False, 1), (None, False, 1)]
)
def test_a_file_of_tests_must_be_there_and_pass(body, passed, failures, tmp_path):
    if body:
        (tmp_path / "test_it.py").write_text(f"def test_it(): {body}")
    run.run([part := parts.Tests(f"{tmp_path}/test_it.py", tmp_path, "cpu", 1)], 1, inf, list)
    assert (part.passed, len(part.failures)) == (passed, failures)


@pytest.mark.slow
def test_without_the_device_nothing_is_written(tmp_path):
    given = [f"PYTHON={sys.executable}", "DEVICE=cuda:99", f"REPORTS={tmp_path}"]
    made = subprocess.run(["make", "test-gpu", *given], cwd=ROOT, capture_output=True, text=True)
    assert made.returncode and "there is no device cuda:99" in made.stderr
    assert not any(tmp_path.iterdir())
