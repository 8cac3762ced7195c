"""A framework that another package adds, by the entry point `weightcheck.frameworks`."""

import re
import subprocess
import sys

import pytest
from support import QUICK_RENORM, ROOT, audit, run_script, weightcheck

TINY = """
import os, sys

if "weightcheck.running.runner" in sys.modules:  # a parent or an auditor
    os._exit(99)


class Tensor:
    def __init__(self, data):
        self.data, self.shape = data, data.shape
"""

KERNELS = """
import numpy as np
import tiny


def right(x, low, high):
    return tiny.Tensor(np.clip(x.data, low, high))


def wrong(x, low, high):
    return tiny.Tensor(np.minimum(x.data, high))
"""

OWN_TEST = """
import pytest, weightcheck
from hypothesis import find
from kernels import right, wrong, tiny
import unloadable, lacking

drawn = weightcheck.strategies.arguments("clip_values", "tiny", "float32")
arguments = find(drawn, lambda args: (args[0].data < args[1] - 1).any())
weightcheck.assert_accurate(right(*arguments), "clip_values", *arguments)
with pytest.raises(AssertionError, match="outside its error budget"):
    weightcheck.assert_accurate(wrong(*arguments), "clip_values", *arguments)

x = arguments[0].data  # None is tried with each framework that is imported, broken or not
weightcheck.assert_accurate(x * 0, "rms_norm", x * 0, None, 1e-5)
with pytest.raises(weightcheck.UsageError, match="'lacking = records:lacking'"):
    weightcheck.assert_accurate(x, "rms_norm", lacking.Tensor(), None, 1e-5)
with pytest.raises(weightcheck.UsageError, match="'lacking = records:lacking'"):
    weightcheck.strategies.arguments("renorm", "lacking")
"""

RECORDS = """
from weightcheck import Framework

no_record = 3
misnamed = Framework("other", ("value",), adapter="tiny_adapter")
bad_mode = Framework("bad_mode", ("value", "backward"), adapter="tiny_adapter")
inside = Framework("inside", ("value",), adapter="inside.adapter")
lacking = Framework("lacking", ("value", "reverse"), mutable=False, adapter="tiny_adapter")
no_adapter = Framework("no_adapter", ("value",), adapter="nowhere")
absent = Framework("absent", ("value",), adapter="tiny_adapter")
"""

# For each broken entry point: what it points to, and the cause that its message gives.
BROKEN = {
    "unloadable": ("nowhere:RECORD", "No module named 'nowhere'"),
    "no_record": ("records:no_record", "must be a Framework"),
    "misnamed": ("records:misnamed", "is named 'misnamed'"),
    "bad_mode": ("records:bad_mode", "its modes must be"),
    "eager": ("eager:RECORD", "must not import eager"),
    "inside": ("records:inside", "must lie outside inside"),
    "lacking": ("records:lacking", "tiny_adapter lacks reverse"),
    "no_adapter": ("records:no_adapter", "importing nowhere raised ModuleNotFoundError"),
}
CLIP = ["--op", "clip_values", "--profile", "quick", "--dtype", "float32", "--framework"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The package of the manual is installed, and so is one with broken entry points."""
    page = (ROOT / "docs" / "extending.md").read_text()
    files = dict(re.findall(r"```py\n# (\w+)\.py\n(.*?)```", page, re.DOTALL))
    files = dict.fromkeys(BROKEN, "class Tensor: ...") | files
    files |= {"tiny": TINY, "records": RECORDS}
    files["eager"] = (
        "import weightcheck; RECORD = weightcheck.Framework('eager', ('value',), adapter='a')"
    )
    points = {name: point for name, (point, _) in BROKEN.items()}
    points |= {"tiny": "tiny_record:TINY", "absent": "records:absent", "numpy": "nowhere:RECORD"}
    (info := tmp_path / "site" / "tiny-1.dist-info").mkdir(parents=True)
    for name, source in files.items():
        (info.parent / f"{name}.py").write_text(source)
    (info / "METADATA").write_text("Name: tiny\nVersion: 1\n")
    lines = ["[weightcheck.frameworks]", *(f"{name} = {point}" for name, point in points.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    (tmp_path / "kernels.py").write_text(KERNELS)
    monkeypatch.setenv("PYTHONPATH", str(info.parent))
    return tmp_path


@pytest.mark.slow
def test_it_is_configured_audited_reproduced_and_replayed(project):
    (project / "pyproject.toml").write_text(
        '[tool.weightcheck]\nframework = "tiny"\nop = "clip_values"\nprofile = "quick"\n'
        'dtypes = ["float32"]\ntargets = ["kernels.py:right", "kernels.py:wrong"]\n'
    )
    run, report = audit("--jobs", 2, cwd=project)
    assert run.returncode == 1 and report["environment"]["tiny"] == "1"
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    assert {finding["target"] for finding in errors} == {"kernels.py:wrong"}
    assert "--framework tiny" in errors[0]["command"]
    assert "AssertionError" in run_script(errors[0]["script"], project).stderr
    assert weightcheck("replay", "report.json", cwd=project).returncode == 1

    (project / "kernels.py").write_text(KERNELS + "wrong = right")
    assert run_script(errors[0]["script"], project).returncode == 0
    assert weightcheck("replay", "report.json", cwd=project).returncode == 0


@pytest.mark.slow
def test_it_works_in_a_users_own_test(project):
    run = subprocess.run([sys.executable, "-c", OWN_TEST], cwd=project, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()


def test_the_list_shows_each_framework_and_what_is_wrong_with_its_record(project):
    listed = weightcheck("list", cwd=project).stdout
    assert re.search(r"^tiny *$", listed, re.MULTILINE)
    assert re.search(r"^mlx +reverse, forward, second *$", listed, re.MULTILINE)
    assert re.search(r"^absent +not installed", listed, re.MULTILINE)
    for name, (point, cause) in list(BROKEN.items())[:-2]:  # adapters load only in workers
        assert re.search(f"'{name} = {point}' of [^=]*{cause}", " ".join(listed.split()))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unloadable", "lacking", "no_adapter"])
def test_a_broken_entry_point_is_named_and_no_target_is_blamed(project, name):
    point, cause = BROKEN[name]
    run = weightcheck("audit", "kernels.py:right", *CLIP, name, cwd=project)
    said = " ".join(run.stderr.split())
    assert run.returncode == 2 and f"'{name} = {point}'" in said and cause in said


@pytest.mark.slow
def test_broken_entry_points_leave_the_built_in_frameworks_alone(project):
    assert weightcheck("audit", "ref-numpy/renorm", *QUICK_RENORM, cwd=project).returncode == 0


@pytest.mark.slow
def test_what_cannot_be_audited_says_why(project):
    run = weightcheck("audit", "kernels.py:right", *CLIP, "absent", cwd=project)
    assert run.returncode == 2 and "needs absent, which is not installed" in run.stderr
    for op in ("freeze", "linear_init"):
        run = weightcheck("audit", "kernels.py:right", *CLIP, "tiny", "--op", op, cwd=project)
        assert run.returncode == 3 and "layers are audited only on" in run.stdout
