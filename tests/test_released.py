"""What release 59b48a9 offered still works, and the files that it wrote still serve."""

import json
import shutil
import subprocess
import sys
from dataclasses import asdict
from pkgutil import resolve_name

import pytest
from released import interface
from support import ROOT, audit, weightcheck

from weightcheck.gate import baseline
from weightcheck.storage import read_report, strict_data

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


def holds(new, old):
    """Whether all of the old data is in the new."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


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
        return {(f.target, f.property) for f in read_report(project / name).findings}

    assert weightcheck("replay", "found.json", "--json", "new.json", cwd=project).returncode == 1
    assert failed("new.json") == failed("found.json")


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(["--op", "weight_norm", "--framework", "numpy"], id="weight_norm"),
        pytest.param([], id="all", marks=pytest.mark.slow),
        pytest.param(["--seed", 5], id="another_seed", marks=pytest.mark.slow),
    ],
)
def test_its_baseline_stays_green_on_unchanged_code(options, project):
    run, report = audit(*options, cwd=project)
    assert run.returncode == 0, run.stdout
    assert report["findings"] and not report["fixed"]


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
