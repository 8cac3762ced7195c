"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from support import ROOT, TARGETS, weightcheck

from weightcheck import job
from weightcheck.gate.testing import AuditTest


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_python_example_runs(tmp_path):
    (code,) = blocks("auditing.md", "python")
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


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
    assert "may have become a sequential one" in (tmp_path / "summary").read_text()


def test_the_other_examples_are_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text(blocks("ci.md", "toml")[1])
    assert len(job.of_names([], {}).units) == 6
    names = {}
    exec(blocks("ci.md", "python")[0] + blocks("extending.md", "python")[0], names)
    assert isinstance(names["test_clip"], AuditTest)
    assert names["rms_norm"].signature == "f(x, weight, eps)"


def test_links():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
