"""What release 59b48a9 offered still works, and the files that it wrote still serve."""

import json
import shutil
import subprocess
import sys
from dataclasses import asdict
from pkgutil import resolve_name

import pytest
from released import interface
from support import ROOT, audit, holds, weightcheck

from weightcheck.gate import baseline
from weightcheck.report.storage import read_report, strict_data

RELEASE = ROOT / "tests/stored/59b48a9"
OFFERED = json.loads((RELEASE / "interface.json").read_text())


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(RELEASE, tmp_path / "project")


def test_no_name_is_gone():
    today = interface()
    gone = {
        heading: missing
        for heading, names in OFFERED.items()
        if (missing := [name for name in names if name not in today.get(heading, ())])
    }
    assert gone == {}


def test_the_exports_and_the_references_import():
    sources = [f"weightcheck:{name}" for name in OFFERED["exports"]] + OFFERED["references"]
    assert all(callable(resolve_name(source)) for source in sources)


def test_pytest_has_its_options_and_its_marker(tmp_path):
    def said(option):
        command = [sys.executable, "-m", "pytest", "-p", "no:jaxtyping", option]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert {"--weightcheck", "--weightcheck-update-baseline"} <= {*said("--help")}
    assert "@pytest.mark.weightcheck:" in said("--markers")


def test_its_report_opens_whole(project):
    stored = json.loads((project / "found.json").read_text())
    report = read_report(project / "found.json")
    assert holds({"format": 1, "verdict": report.verdict, **strict_data(asdict(report))}, stored)
    run = weightcheck("report", "found.json", "--html", "a.html", "--junit", "a.xml", cwd=project)
    assert run.returncode == 1 and "second_derivative" in run.stdout


def test_its_baseline_opens_whole():
    path = RELEASE / "baseline.json"
    assert baseline.as_text(baseline.read(path)) == path.read_text()


@pytest.mark.slow
def test_its_errors_fail_again_in_a_replay(project):
    def failed(name):
        findings = read_report(project / name).findings
        return {(f.target, f.property) for f in findings if f.severity == "error"}

    assert weightcheck("replay", "found.json", "--json", "new.json", cwd=project).returncode == 1
    assert failed("new.json") == failed("found.json")


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(["kernels.py:wrong_on_long_slices"], id="one"),
        pytest.param([], id="all", marks=pytest.mark.slow),
        pytest.param(
            ["--seed", 5, "--framework", "numpy"], id="another_seed", marks=pytest.mark.slow
        ),
    ],
)
def test_its_baseline_stays_green_on_unchanged_code(options, project):
    run, report = audit(*options, cwd=project)
    assert run.returncode == 0, run.stdout
    assert report["findings"] and not report["fixed"]


@pytest.mark.slow
def test_an_update_renews_its_entries_and_keeps_their_reasons(project):
    path, target = project / "baseline.json", "kernels.py:weight_norm"
    path.write_text(path.read_text().replace('"reason": ""', '"reason": "ours"'))
    assert "Update it" in " ".join(audit(target, cwd=project)[1]["notes"])
    audit(target, "--update-baseline", cwd=project)
    entries = [entry for entry in baseline.read(path).findings if entry.target == target]
    assert entries and all(e.reason == "ours" and e.extents for e in entries)
    run, report = audit(target, cwd=project)
    assert (run.returncode, report["notes"]) == (0, [])


@pytest.mark.slow
def test_its_baseline_still_catches_a_new_fault_behind_a_known_one(project):
    kernels = project / "kernels.py"
    kernels.write_text(kernels.read_text().replace("> 2000 else", "> 2000 or v.ndim == 4 else"))
    run, _ = audit("kernels.py:wrong_on_long_slices", cwd=project)
    assert run.returncode == 1 and "was right in the baseline" in run.stdout


def test_its_baseline_still_catches_a_sequential_sum(project):
    kernels = project / "kernels.py"
    running = "np.cumsum(np.moveaxis(size**p, axes, range(len(axes))).reshape(-1, *kept), 0)[-1]"
    kernels.write_text(
        kernels.read_text().replace(
            "    return (size**p).sum(axes, keepdims=True) ** (1 / p)",
            "    kept = [1 if a in axes else n for a, n in enumerate(x.shape)]\n"
            f"    return {running} ** (1 / p)",
        )
    )
    run, _ = audit("kernels.py:weight_norm", "--dtype", "float32", cwd=project)
    assert run.returncode == 1 and "rms_error" in run.stdout
