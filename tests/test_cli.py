"""The commands, tried as a user would."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest
from support import QUICK_RENORM, TARGETS, audit, run_script, weightcheck

TORCH_RENORM = ["torch:renorm", "--op", "renorm", "--framework", "torch", "--order", "0"]
TORCH_WEIGHT_NORM = [
    "torch:_weight_norm",
    "--op",
    "weight_norm",
    "--framework",
    "torch",
    "--convention",
    "torch",
]

QUICK = ["--profile", "quick"]

KERNEL = """
from rows import renorm as plain

def renorm(x, p, dim, maxnorm):
    return plain(x, {p}, dim, maxnorm)
"""


@pytest.fixture
def project(tmp_path):
    """A faulty kernel that imports its neighbour, outside the working directory."""
    (folder := tmp_path / "my kernels").mkdir()
    shutil.copy(TARGETS / "rows.py", folder)
    (folder / "kernel.py").write_text(KERNEL.format(p=2))
    return tmp_path


@pytest.mark.slow
def test_torch_renorm_passes_under_its_convention(tmp_path):
    run, report = audit(*TORCH_RENORM, "--convention", "torch", "--dtype", "float32", cwd=tmp_path)
    assert (run.returncode, report["verdict"], report["format"]) == (0, "pass", 1)
    assert {result["executed"] for result in report["results"]} == {"cpu"}
    assert {finding["severity"] for finding in report["findings"]} == {"warning"}
    assert report["environment"]["torch"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.json"]


@pytest.mark.slow
def test_torch_renorm_fails_without_its_eps(tmp_path):
    run, report = audit(
        *TORCH_RENORM, "--set", "min_rank=2", "--dtype", "float64", *QUICK, cwd=tmp_path
    )
    assert run.returncode == 1
    assert report["findings"][0]["explained_by"] == [{"eps": 1e-7, "eps_mode": "add"}]
    assert "eps=1e-07" in run.stdout and "the torch convention" in run.stdout


def test_torch_weight_norm_is_wrong_only_in_its_second_derivative(tmp_path):
    run, report = audit(
        *TORCH_WEIGHT_NORM, "--dtype", "float64", "--order", 2, *QUICK, cwd=tmp_path
    )
    findings = {finding["property"]: finding for finding in report["findings"]}
    assert run.returncode == 1
    assert [name for name, f in findings.items() if f["severity"] == "error"] == [
        "second_derivative"
    ]
    assert "SIGFPE" in findings["empty"]["message"]
    assert (
        "more than rounding" in run_script(findings["second_derivative"]["script"], tmp_path).stderr
    )


@pytest.mark.slow
def test_from_finding_to_fix(project):
    run, report = audit("my kernels/kernel.py:renorm", *QUICK_RENORM, cwd=project)
    finding = report["findings"][0]
    assert run.returncode == 1 and run.stdout.count("ERROR") == 1
    for label in ("input", "observed", "right", "allowed", "cause", "reproduce"):
        assert f"\n  {label} " in run.stdout
    again = weightcheck(*shlex.split(finding["command"])[1:], cwd=project)
    assert again.stdout == run.stdout
    assert weightcheck("replay", "report.json", cwd=project).returncode == 1
    assert weightcheck("replay", project / "report.json", cwd=project.parent).returncode == 1

    (project / "my kernels/kernel.py").write_text(KERNEL.format(p="p"))
    errors = [f for f in report["findings"] if f["severity"] == "error"]
    assert [run_script(f["script"], project).returncode for f in errors] == [0] * len(errors)
    assert weightcheck("replay", "report.json", cwd=project).returncode == 0

    (project / "my kernels/kernel.py").unlink()
    gone = weightcheck("replay", "report.json", cwd=project)
    assert gone.returncode == 3 and "there is no file" in gone.stdout


@pytest.mark.slow
def test_targets_are_compared_with_each_other(project):
    run, report = audit("my kernels/kernel.py:renorm", "ref-numpy/*", *QUICK_RENORM, cwd=project)
    verdicts = {a["target"]: a["verdict"] for a in report["disagreements"][0]["answers"]}
    assert verdicts == {
        "my kernels/kernel.py:renorm": "wrong",
        "ref-numpy/renorm": "right",
        "ref-numpy/renorm_": "right",
    }
    assert "Where targets disagree" in run.stdout


@pytest.mark.slow
def test_a_file_in_a_package_and_a_module_both_load(project):
    package = (project / "my kernels").rename(project / "kernels")
    (package / "__init__.py").touch()
    (package / "kernel.py").write_text(KERNEL.format(p=2).replace("from rows", "from .rows"))
    (elsewhere := project / "elsewhere").mkdir()
    for target in ("kernels/kernel.py:renorm", "kernels.kernel:renorm"):
        _, report = audit(target, *QUICK_RENORM, cwd=project)
        assert "more than rounding" in run_script(report["findings"][0]["script"], elsewhere).stderr


@pytest.mark.slow
def test_strict_fails_on_warnings(tmp_path):
    target = [f"{TARGETS}/rows.py:renorm", *QUICK_RENORM]
    assert audit(*target, cwd=tmp_path)[0].returncode == 0
    assert audit(*target, "--strict", cwd=tmp_path)[0].returncode == 1


@pytest.mark.slow
def test_a_missing_device_is_inconclusive(tmp_path):
    run, report = audit(
        "ref-torch/renorm", "--device", "cuda:99", "--dtype", "float32", cwd=tmp_path
    )
    assert (run.returncode, report["results"]) == (3, [])
    assert "there is no device cuda:99" in run.stdout


OWN = "--op renorm --framework numpy"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("audit ref-numpy/renrom", "Did you mean 'ref-numpy/renorm'?"),
        ("audit --op weightnorm", "Did you mean 'weight_norm'?"),
        ("audit --framework pytorch", "Did you mean 'torch'?"),
        ("audit --dtype flaot32", "Did you mean 'float32'?"),
        ("audit --convention toch", "Did you mean 'torch'?"),
        ("audit --profile quik", "Did you mean 'quick'?"),
        ("audit --set eps_mod=add", "Did you mean 'eps_mode'?"),
        ("audit --set eps_mode=sqr", "Did you mean 'sqrt'?"),
        ("audit --set eps=nan", "finite number"),
        ("audit --set eps", "KEY=VALUE"),
        ("audit --seed -1", "seed"),
        ("audit --order 3", "0, 1 or 2"),
        ("audit --jobs 0", "at least 1"),
        ("audit --timeout 0", "positive"),
        ("audit --device gpu", "cuda:N"),
        ("audit --json good.py", "Python source"),
        ("audit --json .", "is a folder"),
        ("audit ref-numpy/renorm --op weight_norm", "leave no target"),
        ("audit good.py", "good.py:function"),
        ("audit good.py:renorm", "--op"),
        ("audit good.py:renorm --op renorm", "--framework"),
        ("audit good.py:renorm --op renorm --framework jax --in-place", "in place"),
        (f"audit god.py:renorm {OWN}", "Did you mean 'good.py'?"),
        (f"audit good.py:renrom {OWN}", "Did you mean 'renorm'?"),
        (f"audit good.py:np {OWN}", "not a function"),
        (f"audit absent.module:f {OWN}", "No module named 'absent'"),
        (f"audit syntax.py:f {OWN}", "SyntaxError"),
        (f"audit leaves.py:f {OWN}", "SystemExit"),
        (f"audit dies.py:f {OWN}", "SIGABRT"),
        ("audit --shard 3/2", "I from 1 to N"),
        ("audit ref-numpy/renorm --json same --html same", "takes the json report"),
        ("audit --op good.py:renorm", "has no operation 'renorm'"),
        ("report hollow.json", "is missing"),
        ("replay absent.json", "cannot read"),
        ("replay good.py", "not valid JSON"),
        ("replay newer.json", "format 2"),
        ("replay hollow.json", "is missing"),
    ],
)
def test_wrong_usage_gets_one_message_with_the_cause(arguments, words, tmp_path):
    shutil.copy(TARGETS / "rows.py", tmp_path / "good.py")
    for name, text in {
        "syntax.py": "def f(:",
        "leaves.py": "raise SystemExit(0)",
        "dies.py": "import os; os.abort()",
        "newer.json": '{"format": 2}',
        "hollow.json": '{"format": 1}',
    }.items():
        (tmp_path / name).write_text(text)
    run = weightcheck(*arguments.split(), cwd=tmp_path)
    assert run.returncode == 2
    assert words in run.stderr and len(run.stderr.splitlines()) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        lambda finding: finding.update(target="other"),
        lambda finding: finding.update(property="other"),
        lambda finding: finding["case"].update(arrays=[]),
        lambda finding: finding["case"]["arrays"][0].update(shape=[7, 7]),
        lambda finding: finding["case"]["parameters"].update(dim=9),
        lambda finding: finding["case"]["parameters"].update(p=None),
    ],
)
def test_a_damaged_case_is_refused(damage, stored_report, tmp_path):
    report = json.loads(stored_report)
    damage(report["findings"][0])
    (tmp_path / "report.json").write_text(json.dumps(report))
    run = weightcheck("replay", "report.json", cwd=tmp_path)
    assert run.returncode == 2 and "is damaged" in run.stderr


@pytest.fixture
def stored_report():
    return (TARGETS.parent / "stored" / "report-1.json").read_text()


def test_a_report_of_format_1_still_replays():
    run = weightcheck("replay", "stored/report-1.json", cwd=TARGETS.parent)
    assert run.returncode == 1 and "p=1.5" in run.stdout


def test_list_names_everything_and_imports_no_framework():
    command = [sys.executable, "-X", "importtime", "-m", "weightcheck", "list"]
    run = subprocess.run(command, capture_output=True, text=True)
    for name in ("weight_norm", "second_derivative", "equinox", "eps_mode", "ref-jax/renorm"):
        assert name in run.stdout
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"torch", "jax"}


def test_help_imports_nothing_that_an_audit_needs():
    command = [sys.executable, "-X", "importtime", "-m", "weightcheck", "audit", "--help"]
    run = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "--update-baseline" in run.stdout and "typer" in imported
    assert not imported & {"numpy", "mpmath", "hypothesis", "jinja2"}
