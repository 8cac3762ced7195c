"""The pytest plugin, in a project of its own."""

import os
import subprocess
import sys

import pytest
from support import TARGETS, weightcheck

CONFIG = """
[tool.pytest.ini_options]
testpaths = ["tests"]

[tool.weightcheck]
baseline = "baseline.json"
profile = "quick"
dtypes = ["float32"]
targets = [{ target = "kernel.py:weight_norm", op = "weight_norm", framework = "numpy" }]
"""

TESTS = """
import weightcheck

test_clip = weightcheck.as_test(lambda x, low, high: x.clip(low, high), "clip_values", "numpy")
test_gpu = weightcheck.as_test("ref-numpy/renorm", device="cuda")
"""


def run_pytest(*arguments, cwd):
    command = [sys.executable, "-m", "pytest", "-p", "no:jaxtyping", "-ra", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600).stdout


def write_kernel(folder, *changes):
    source = (TARGETS / "evolving.py").read_text()
    (folder / "kernel.py").write_text(source.replace("CHANGES = ()", f"CHANGES = {changes}"))


@pytest.fixture
def project(tmp_path):
    (tmp_path / "pyproject.toml").write_text(CONFIG)
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_it.py").write_text(TESTS)
    write_kernel(tmp_path, "negative g")
    return tmp_path


@pytest.mark.slow
def test_known_findings_are_xfails_and_new_ones_fail(project):
    output = run_pytest("-n", "2", "--weightcheck-update-baseline", cwd=project)
    assert "1 passed, 1 skipped, 1 xfailed" in output, output
    assert "XFAIL pyproject.toml::kernel.py:weight_norm[float32] - known: accuracy" in output
    assert "there is no device cuda" in output
    text = (project / "baseline.json").read_text()
    assert "kernel.py:weight_norm" in text and "tests/test_it.py::test_clip" in text

    write_kernel(project, "rank 4")
    output = run_pytest("pyproject.toml::kernel.py:weight_norm[float32]", cwd=project)
    assert "1 failed" in output and "observed" in output and "Traceback" not in output

    write_kernel(project)
    output = run_pytest("-k", "kernel", cwd=project)
    assert "1 passed" in output and "is fixed since the baseline: accuracy" in output


@pytest.mark.slow
def test_paths_leave_the_configured_targets_out_unless_asked(project):
    assert "2 tests collected" in run_pytest("--co", "-q", "tests", cwd=project)
    assert "3 tests collected" in run_pytest("--co", "-q", "--weightcheck", "tests", cwd=project)
    (project / "pyproject.toml").write_text(CONFIG.replace("profile", "profil"))
    assert "Did you mean 'profile'?" in run_pytest("--co", "-q", cwd=project)


@pytest.mark.slow
def test_a_missing_baseline_is_met_with_the_flag_of_pytest(project):
    output = run_pytest("-k", "kernel", cwd=project)
    assert "1 failed" in output and "Write it with pytest --weightcheck-update-baseline" in output
    (project / "pyproject.toml").write_text(CONFIG.replace("baseline =", "# baseline ="))
    output = run_pytest("-k", "kernel", "--weightcheck-update-baseline", cwd=project)
    assert 'needs baseline = "FILE"' in output and "--baseline" not in output


def test_it_imports_nothing_when_unused(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\ndependencies = ["weightcheck"]')
    (tmp_path / "test_it.py").write_text(
        "import sys\ndef test_it():\n"
        "    ours = {name for name in sys.modules if name.startswith('weightcheck.')}\n"
        "    assert 'weightcheck.pytest_plugin' in ours\n"
        "    assert 'weightcheck.planning.options' not in ours"
    )
    assert "1 passed" in run_pytest(cwd=tmp_path)


@pytest.mark.slow
def test_a_renamed_test_does_not_pass_on_orphaned_entries(project):
    run_pytest("tests", "-k", "clip", "--weightcheck-update-baseline", cwd=project)
    (project / "tests/test_it.py").write_text(TESTS.replace("test_clip", "test_clipping"))
    output = run_pytest("tests", "-k", "clip", cwd=project)
    assert (
        "1 failed" in output
        and "The baseline has nothing on tests/test_it.py::test_clipping" in output
    )


@pytest.mark.slow
def test_a_built_in_that_a_test_names_is_no_orphan(project):
    (project / "tests/test_it.py").write_text(TESTS.replace(', device="cuda"', ""))
    run_pytest("-k", "not clip", "--weightcheck-update-baseline", cwd=project)
    assert "ref-numpy/renorm" in (project / "baseline.json").read_text()
    assert weightcheck("audit", "--strict", cwd=project).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("version", ["6.2.5", "7.0.1", "7.1.3"])
def test_an_old_pytest_is_left_alone(version, tmp_path):
    install = [sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path / "old"]
    subprocess.run([*install, f"pytest=={version}"], check=True, capture_output=True)
    (project := tmp_path / "project").mkdir()
    (project / "pyproject.toml").write_text('[project]\ndescription = "lightweight"')
    (project / "test_it.py").write_text("def test_it(): pass")
    environment = {"PYTHONPATH": str(tmp_path / "old"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "weightcheck.pytest_plugin"]
    run = subprocess.run(command, cwd=project, env=os.environ | environment, capture_output=True)
    assert f"pytest-{version}".encode() in run.stdout and b"1 passed" in run.stdout, run.stderr
