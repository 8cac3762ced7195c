"""A baseline hides only what it accepted: no larger fault, no wider one, and no other target's."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import rows
from support import ROOT, TARGETS, bench_for, examine, task_for

import weightcheck
from weightcheck import UsageError
from weightcheck.gate import baseline
from weightcheck.gate.review import Review
from weightcheck.processes.worker import Loaded
from weightcheck.report import files
from weightcheck.report.destinations import Destinations
from weightcheck.running.outcome import outcome_of

FILE = Path("baseline.json")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reviewed(kernel, op, entries=None):
    """An audit in this process, against a baseline's entries or to make them."""
    task, bench = task_for(op, profile="quick"), bench_for(kernel, op, profile="quick")
    outcome = outcome_of(task, examine(bench), loaded := Loaded("cpu", None))
    key = ("target", op, "float32", "cpu")
    with np.errstate(all="ignore"):
        Review(FILE, not entries, False, key, *(entries or ([], None)), {})(outcome, bench, loaded)
    return outcome


def times(factor, when=lambda v, g: True):
    def weight_norm(v, g, dim):
        return rows.weight_norm(v, g, dim) * np.float32(factor if when(v, g) else 1)

    return weight_norm


def on_views(factor, ranks):
    return times(factor, lambda v, g: v.ndim in ranks and not v.flags.c_contiguous)


def normal(factor):
    return lambda rng, shape, dtype, mean, std: rng.normal(mean, factor * std, shape).astype(dtype)


def worse_at_rank_3(v, g, dim):
    return times(-1 if v.ndim == 3 else 1.001)(v, g, dim)


def raises_on_views(v, g, dim):
    assert v.flags.c_contiguous or v.ndim != 3
    return rows.weight_norm(v, g, dim)


ACCEPTED = {
    "0.1%": (times(1.001), "weight_norm"),
    "views": (on_views(1.001, [3]), "weight_norm"),
    "long": (times(1.01, lambda v, g: v.size // g.size > 2000), "weight_norm"),
    "sampler": (normal(1.05), "normal"),
}


@cache
def accepted(name):
    return reviewed(*ACCEPTED[name]).entries


@pytest.mark.parametrize(
    ("name", "today", "how"),
    [
        ("0.1%", times(0), "times as large"),
        ("0.1%", times(1.002), None),
        ("views", on_views(1.001, [3, 4]), "spread"),
        ("views", raises_on_views, "another kind"),
        *(
            pytest.param(*change, marks=pytest.mark.slow)
            for change in [
                ("0.1%", times(2), "times as large"),
                ("0.1%", times(-1), "times as large"),
                ("0.1%", times(np.nan), "far larger"),
                ("0.1%", times(1.0001), None),
                ("0.1%", worse_at_rank_3, "times as large"),
                ("views", on_views(0, [3]), "times as large"),
                ("long", times(0, lambda v, g: v.size // g.size > 2000), "times as large"),
                ("sampler", normal(1.05), None),
                ("sampler", normal(1.5), "spread"),
            ]
        ),
    ],
)
def test_an_accepted_fault_may_not_grow(name, today, how):
    findings = reviewed(today, ACCEPTED[name][1], accepted(name)).findings
    new = [f for f in findings if not f.known and f.severity == "error"]
    if how is None:
        assert findings and not new
    else:
        assert any("the baseline accepts" in f.cause and how in f.cause for f in new)


def configured(name, *changes, **options):
    source = (TARGETS / "evolving.py").read_text().replace("def weight_norm", f"def {name}")
    Path("kernel.py").write_text(source.replace("CHANGES = ()", f"CHANGES = {changes}"))
    Path("pyproject.toml").write_text(
        f'[tool.weightcheck]\ntargets = ["kernel.py:{name}"]\nop = "weight_norm"\n'
        f'framework = "numpy"\nprofile = "quick"\ndtypes = ["float32"]\nbaseline = "{FILE}"'
    )
    return weightcheck.audit(**options)


def names():
    old = baseline.read(FILE)
    return {entry.target for entry in (*old.findings, *old.measured)}


@pytest.mark.slow
def test_a_renamed_target_does_not_pass_on_orphaned_entries():
    configured("old", update_baseline=True)
    report = configured("new", "no rank 5")
    assert report.verdict == "inconclusive" and "kernel.py:old" in report.reasons[0]

    assert configured("new", update_baseline=True).ok and len(names()) == 2
    strict = configured("new", strict=True)
    assert not strict.failing and strict.verdict == "fail" and "--prune" in strict.reasons[0]
    assert configured("new", update_baseline=True, prune=True).ok and names() == {"kernel.py:new"}


@pytest.mark.slow
def test_an_update_says_what_it_could_not_try_and_drops_it_on_request():
    configured("f", "negative g", update_baseline=True)
    kept = configured("f", "no float32", update_baseline=True)
    assert "add --prune" in kept.notes[0] and baseline.read(FILE).findings
    configured("f", "no float32", update_baseline=True, prune=True)
    assert not baseline.read(FILE).findings
    with pytest.raises(UsageError, match="goes with --update-baseline"):
        configured("f", prune=True)


@pytest.mark.slow
def test_a_baseline_that_cannot_be_written_loses_no_report(monkeypatch):
    def write(path, text, write=files.write):
        if path.name == FILE.name:
            raise UsageError(f"cannot write {path}: No space left on device")
        write(path, text)

    monkeypatch.setattr(files, "write", write)
    with pytest.raises(UsageError, match="No space left"):
        configured("f", update_baseline=True, json="r.json")
    assert "No space left" in json.loads(Path("r.json").read_text())["notes"][-1]


STORED = (ROOT / "tests/stored/baseline-1.json").read_text()


@pytest.mark.parametrize(
    "raw",
    [
        json.dumps(json.loads(STORED), sort_keys=True, indent=4).encode(),
        json.dumps(json.loads(STORED), sort_keys=True, separators=(",", ":")).encode(),
        STORED.encode("utf-16"),
        f"<<<<<<< HEAD, {'.' * 99}\n{STORED}".encode(),
    ],
    ids=["sorted", "compact", "utf-16", "conflict"],
)
def test_no_report_is_written_over_a_baseline(raw):
    FILE.write_bytes(raw)
    with pytest.raises(UsageError, match="is a baseline"):
        Destinations({"json": FILE})
