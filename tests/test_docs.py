"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import HAS_TRITON, NO_TRITON, ROOT, TARGETS, bench_for, examine, statuses, weightcheck

from weightcheck.gate.testing import AuditTest
from weightcheck.planning import job

FAULTY = (
    "_weight_norm --dtype float64 --order 2",
    "--op batch_norm",
    "my_renorm",
    "narrow_sum",
    "fast_norm.py:layer_norm",
    "--against",
    "report report.json",
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def commands():
    """Those of ci.md need a project, and have a test of their own."""
    pages = {ROOT / "README.md", *(ROOT / "docs").glob("*.md")} - {ROOT / "docs" / "ci.md"}
    lines = (
        line for page in sorted(pages) for block in blocks(page, "sh") for line in block.split("\n")
    )
    return [line.partition("#")[0].strip() for line in lines if line.startswith("weightcheck ")]


@pytest.mark.slow
@pytest.mark.parametrize("command", commands())
def test_a_command_does_what_its_page_says(command, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "kernel.py").write_text(
        "from weightcheck.impls.references.units_torch import resnet_unit as fused\n"
        "from weightcheck.impls.references.normalization_torch import rms_norm as fast"
    )
    shutil.copy(ROOT / "tests" / "stored" / "report-1.json", tmp_path / "report.json")
    if "my_kernel" in command and not HAS_TRITON:
        pytest.skip(NO_TRITON)
    words = shlex.split(command)[1:]
    if words[0] == "audit":  # a small part of each
        words += ["--profile", "quick", "--shard", "1/999"]
        words += ["--dtype", "float32"] * ("--dtype" not in words)
    run = weightcheck(*words, cwd=tmp_path)
    finds_a_fault = any(name in command for name in FAULTY)
    assert (run.returncode, "Traceback" in run.stderr) == (finds_a_fault, False), run.stdout
    assert all((tmp_path / word).exists() for word in words if word.startswith("report."))


@pytest.mark.slow
def test_the_python_example_runs(tmp_path):
    code = "".join(blocks("auditing.md", "python"))
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


@pytest.mark.slow
def test_five_lines_make_a_gate_that_a_sequential_sum_turns_red(tmp_path):
    configuration = blocks("ci.md", "toml")[0]
    assert len(configuration.splitlines()) == 5
    quicker = 'profile = "quick"\ndtypes = ["float32", "float64"]\njobs = 1'
    (tmp_path / "pyproject.toml").write_text(configuration + quicker)
    (tmp_path / "kernels.py").write_text(source := (TARGETS / "evolving.py").read_text())
    for line in blocks("ci.md", "sh")[0].splitlines():
        assert weightcheck(*shlex.split(line, comments=True)[1:], cwd=tmp_path).returncode == 0

    (tmp_path / "kernels.py").write_text(source.replace("CHANGES = ()", 'CHANGES = ["sequential"]'))
    audit, report = re.findall(r"run: weightcheck (.*)", blocks("ci.md", "yaml")[0])
    steps = [*(audit.replace("${{ matrix.shard }}", shard) for shard in "12"), report]
    for step in steps:
        command = f"{shlex.quote(sys.executable)} -m weightcheck {step}"
        environment = os.environ | {"GITHUB_STEP_SUMMARY": "summary"}
        assert subprocess.run(command, shell=True, cwd=tmp_path, env=environment).returncode == 1
    assert "so it comes with size" in (tmp_path / "summary").read_text()


def test_the_walkthrough_quotes_its_example_and_has_a_configuration_that_works(
    tmp_path, monkeypatch
):
    assert blocks("walkthrough.md", "python")[0] in (ROOT / "examples/fast_norm.py").read_text()
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    Path("pyproject.toml").write_text(*blocks("walkthrough.md", "toml"))
    assert [task.target.call for task in job.of_names([], {}).tasks] == [
        "f(x, eps, weight, bias)"
    ] * 2


def test_the_other_examples_are_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text(blocks("ci.md", "toml")[1])
    assert len(job.of_names([], {}).tasks) == 6
    names = {}
    exec(blocks("ci.md", "python")[0] + "".join(blocks("extending.md", "python")), names)
    assert isinstance(names["test_clip"], AuditTest)
    assert names["rms_norm"].signature == "f(x, weight, eps)"
    assert names["group_norm"].signature == "f(x, groups, weight, bias, eps)"


def test_the_operation_of_the_architecture_page_audits_a_kernel():
    names = {}
    exec(*blocks("architecture.md", "python"), names)

    def kernel(x, weight, eps):
        x = x.astype(float)
        return np.float32(weight * x / np.sqrt((x * x).mean(-1, keepdims=True) + eps))

    found = statuses(examine(bench_for(kernel, names["RmsNorm"](), profile="quick")))
    assert (found["accuracy"], found["invalid_eps"]) == ("pass", "warn")


def test_links():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
