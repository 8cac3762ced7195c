"""The baseline, over the life of a project."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import TARGETS, bench_for

import weightcheck
from weightcheck import UsageError
from weightcheck.cli.progress import Progress
from weightcheck.gate import baseline, known, ratchet
from weightcheck.gate.shards import without_baseline
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.processes.loading import load
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.registry import OPERATIONS
from weightcheck.running.replay import replay

STORED = TARGETS.parent / "stored/baseline-1.json"
FILE = Path("baseline.json")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def gate(*changes, target="kernel.py:weight_norm", **options):
    source = (TARGETS / "evolving.py").read_text()
    Path("kernel.py").write_text(source.replace("CHANGES = ()", f"CHANGES = {changes}"))
    options = {"dtypes": "float32", "profile": "quick", "baseline": FILE} | options
    return weightcheck.audit(target, "weight_norm", "numpy", **options)


def failing(report):
    return [finding.property for finding in report.failing]


def entries():
    return {f"{f.property} {f.corner}".strip(): f for f in baseline.read(FILE).findings}


@pytest.mark.slow
def test_rms_error_may_not_grow():
    assert gate(update_baseline=True).ok
    assert gate("reordered", seed=1, target="./kernel.py:weight_norm").ok
    report = gate("sequential", json="report.json")
    (finding,) = report.failing
    assert finding.property == "rms_error" and "so it comes with size" in finding.cause
    assert finding.command.endswith("--baseline baseline.json")
    again = replay(Path("report.json"), None, False, Progress())
    assert again.verdict == "inconclusive" and "needs the baseline" in again.notes[0]

    assert failing(lost := gate("no float32")) == ["coverage"] and not lost.fixed
    assert failing(gate("no rank 5")) == ["coverage"]


def test_a_fault_is_accepted_explained_and_fixed():
    accepted = gate("negative g", update_baseline=True)
    assert accepted.ok and "new error of kernel.py:weight_norm" in accepted.notes[-1]
    assert failing(without_baseline(accepted))[0] == "accuracy"
    FILE.write_text(text := FILE.read_text().replace('"reason": ""', '"reason": "naïve"', 1))
    report = gate("negative g", seed=7, update_baseline=True)
    assert (report.findings[0].known, report.findings[0].reason) == (True, "naïve")
    assert FILE.read_text() == text and "ERROR" not in str(report)

    # Both of these fail the very property that the baseline accepts.
    (behind,) = gate("negative g", "rank 4").failing
    assert "was right in the baseline" in behind.message and behind.script
    instead = gate("rank 4")
    assert "accuracy" in failing(instead) and instead.fixed[0]["reason"] == "naïve"

    fixed = gate(update_baseline=True)
    assert "Fixed since the baseline" in str(fixed) and "accuracy" not in entries()


@pytest.mark.slow
@pytest.mark.parametrize("largest_witness", [known.LARGEST_WITNESS, 0])
def test_a_fault_that_few_seeds_find_is_not_fixed_on_the_others(largest_witness, monkeypatch):
    monkeypatch.setattr(known, "LARGEST_WITNESS", largest_witness)

    def finds(seed):
        return not gate("six by two", seed=seed, baseline=None).ok

    lucky, unlucky = (next(s for s in range(99) if finds(s) == wanted) for wanted in (True, False))
    gate("six by two", seed=lucky, update_baseline=True)
    entry = next(entry for entry in entries().values() if entry.property == "accuracy")
    assert (entry.witness.case is None) == (largest_witness == 0)
    report = gate("six by two", seed=unlucky)
    assert report.ok and not report.fixed and report.summaries[0].status == "fail"


@pytest.mark.slow
def test_a_baseline_of_format_1_still_serves_and_a_partial_run_keeps_it():
    shutil.copy(STORED, FILE)
    old = baseline.read(FILE)
    assert baseline.as_text(old) == STORED.read_text()
    report = gate("negative g")
    assert report.ok and report.findings[0].reason == "g is never negative in our models"

    gate(dtypes="float64", update_baseline=True)
    assert not gate(device="cuda", update_baseline=True).ok
    new = baseline.read(FILE)
    assert [f for f in new.findings if f.dtype == "float32"] == old.findings
    assert [entry.dtype for entry in new.measured] == ["float32", "float64"]


def test_a_run_of_a_lower_order_calls_nothing_fixed():
    FILE.write_text(text := STORED.read_text().replace('"order": 0', '"order": 1'))
    assert not gate(update_baseline=True).fixed
    assert FILE.read_text().count('"order": 1') == text.count('"order": 1') > 0


def test_a_target_without_figures_is_not_said_to_keep_them():
    FILE.write_text(baseline.as_text(baseline.EMPTY))
    (result,) = [result for result in gate().results if result.property == "rms_error"]
    assert result.status == "inconclusive" and "update it" in result.detail


def test_updates_at_the_same_time_lose_nothing():
    def update(number):
        key = (f"target {number}", "renorm", "float32", "cpu")
        baseline.update(FILE, {key: ([], baseline.Measured(*key, [], {}))}, {})

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(update, range(32)))
    assert len(baseline.read(FILE).measured) == 32 and [*Path().iterdir()] == [FILE]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format": 1', '"format": 2', "Upgrade weightcheck"),
        ('"kind": "baseline",', "", "an audit's report, not a baseline"),
        ('"reason"', '"reasons"', "Did you mean 'reason'"),
        ('"message"', '"reason": "mine", "message"', "'reason' twice"),
        ('"float32"', '"float33"', "unknown dtype"),
        ('"small": ', '"small": -', "negative"),
        (' "findings"', '<<<<<<< HEAD\n "findings"', "merge conflict"),
    ],
)
def test_a_damaged_baseline_is_refused_and_kept(old, new, words):
    FILE.write_text(text := STORED.read_text().replace(old, new, 1))
    with pytest.raises(UsageError, match=words):
        gate(update_baseline=True)
    assert FILE.read_text() == text


def test_wrong_usage():
    with pytest.raises(UsageError, match="Write it with --update-baseline"):
        gate()
    with pytest.raises(UsageError, match="which baseline"):
        gate(baseline=None, update_baseline=True)
    shutil.copy(STORED, FILE)
    for options in ({}, {"baseline": None}):
        with pytest.raises(UsageError, match="will not write the json report"):
            gate(json=FILE, **options)
    assert json.loads(FILE.read_text())["kind"] == "baseline"


@pytest.mark.parametrize(
    "op", [op.name for op in OPERATIONS.values() if isinstance(op, TensorOperation)]
)
def test_every_formula_has_figures(op):
    bench = bench_for(load(BUILT_IN[f"ref-numpy/{op}"].source), op)
    with np.errstate(all="ignore"):
        cases, scores = ratchet.measure(bench)
    accuracy = ratchet.accuracy(cases, scores["value"])
    sizes = ["small"] if op in ("resnet_layer", "fold_batch_norm") else ["small", "large"]
    assert accuracy.marks == "" and all(0 < accuracy.rms[size] < 1 for size in sizes)
