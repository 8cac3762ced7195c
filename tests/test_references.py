"""Audits against a traced reference."""

import json

import numpy as np
import pytest
import rewrites
import torch
from support import audit, bench_for, errors_not_passed, examine, first_error, run_script, traced
from support import weightcheck as command

import weightcheck

PROBLEM = """import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.norm = nn.BatchNorm1d(features)

    def forward(self, x):
        return torch.tanh(self.norm(x))

def get_inputs():
    return [torch.rand(6, 3, 10)]

def get_init_inputs():
    return [3]
"""
SOLUTION = """import torch
from torch import nn

class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.norm = nn.BatchNorm1d(features)

    def forward(self, x):
        var, mean = torch.var_mean(x, (0, 2), correction={}, keepdim=True)
        y = (x - mean) * torch.rsqrt(var + 1e-5) * self.norm.weight[:, None]
        return 2 * torch.sigmoid(2 * (y + self.norm.bias[:, None])) - 1
"""
IN_NUMPY = """import numpy as np

def eager(x, scale):
    terms = np.exp(x * scale - (x * scale).max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)

def example():
    return np.ones((4, 6), np.float32), 0.5

def swapped(scale, x):
    return eager(x, scale)

def unshifted(x, scale):
    return np.exp(x * scale) / np.exp(x * scale).sum(-1, keepdims=True)

def sorts(x, scale):
    return np.sort(x)

def raises(x, scale):
    raise KeyError("no such thing")
"""
QUICK = ["--reference", "m.py:eager", "--inputs", "m.py:example", "--profile", "quick"]
NAMES = [reference.__name__ for reference in rewrites.REFERENCES]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "m.py").write_text(IN_NUMPY)
    return tmp_path


def rewrite(name, kind):
    operation = traced(getattr(rewrites, name), *getattr(rewrites, f"{name}_example")())
    return getattr(rewrites, f"{name}_{kind}"), operation, operation.outline.framework


@pytest.mark.slow
@pytest.mark.parametrize(("turn", "name"), list(enumerate(NAMES)))
def test_a_rewrite_by_another_route_passes(turn, name):
    dtype = ("float32", "bfloat16", "float32", "float16")[turn % 4]
    bench = bench_for(*rewrite(name, "right"), dtype, profile="quick")
    assert errors_not_passed(examine(bench)) == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_subtle_fault_fails(name):
    target = rewrite(name, "wrong")
    assert any(first_error(*target, profile=profile) for profile in ("quick", "standard"))


@pytest.mark.slow
def test_a_module_in_kernelbenchs_form_from_finding_to_replay(tmp_path):
    (tmp_path / "problem.py").write_text(PROBLEM)
    (tmp_path / "solution.py").write_text(SOLUTION.format(1))
    flags = ["--reference", "problem.py:Model", "--framework", "torch", "--profile", "quick"]
    run, report = audit("solution.py:ModelNew", *flags, cwd=tmp_path)
    (finding,) = (x for x in report["findings"] if x["property"] == "accuracy")
    assert run.returncode == 1 and finding["confirmed"] and finding["dtype"] == "float32"
    assert "varied: x.shape[0]; x.shape[2]. The others are the example's" in report["notes"][0]
    assert run_script(finding["script"], tmp_path).returncode == 1

    (tmp_path / "solution.py").write_text(SOLUTION.format(0))
    assert run_script(finding["script"], tmp_path).returncode == 0
    assert command("replay", "report.json", cwd=tmp_path).returncode == 0


def test_a_numpy_reference_on_the_command_line(project):
    run, report = audit("m.py:unshifted", *QUICK, cwd=project)
    (finding,) = (x for x in report["findings"] if x["severity"] == "error")
    assert run.returncode == 1 and "not finite" in finding["message"]
    assert " ".join(QUICK[:4]) in finding["command"]
    assert audit("m.py:swapped", *QUICK, "--call", "f(scale, x)", cwd=project)[0].returncode == 0


@pytest.mark.slow
def test_a_reference_in_the_configuration_with_a_baseline_a_domain_and_a_shape(project):
    (project / "pyproject.toml").write_text(
        """[tool.weightcheck]
baseline = "b.json"
profile = "quick"
[[tool.weightcheck.targets]]
target = "m.py:unshifted"
reference = "m.py:eager"
inputs = "m.py:example"
domain = { length_multiple = 4 }
shapes = ["3000x512"]
"""
    )
    assert command("audit", "--update-baseline", cwd=project).returncode == 0
    assert "not finite" in json.dumps(json.loads((project / "b.json").read_text()))
    assert command("audit", cwd=project).returncode == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--reference", "m.py:sorts", *QUICK[2:]], "cannot be traced: sort, in line 17 of"),
        (
            ["--reference", "m.py:raises", *QUICK[2:]],
            "raises KeyError: 'no such thing', in line 20",
        ),
        (QUICK[:2], "Name a function that returns them with --inputs"),
        ([*QUICK, "--op", "rms_norm"], "Give only one"),
    ],
)
def test_a_bad_reference_is_no_fault_of_the_target(project, flags, words):
    run = command("audit", "m.py:eager", *flags, cwd=project)
    assert run.returncode == 2 and words in " ".join(run.stderr.split())


@pytest.mark.slow
def test_in_python_the_framework_and_the_dtypes_follow_from_the_inputs():
    def eager(x, weight, rows):
        return (x.float()[rows] * weight).to(x.dtype)

    def narrow(x, weight, rows):
        return x[rows] * weight.to(torch.float8_e4m3fn).to(x.dtype)

    inputs = torch.ones(3, 8, dtype=torch.bfloat16), torch.ones(8), torch.tensor([2, 0])
    right, wrong = (
        weightcheck.audit(f, reference=eager, inputs=inputs, profile="quick")
        for f in (eager, narrow)
    )
    assert [(x.dtype, x.status) for x in right.summaries] == [("bfloat16", "pass")]
    assert [x.status for x in wrong.summaries] == ["fail"]


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: x.view(-1).tanh().view(x.shape),
        lambda x: x.mul_(3).sin(),
        lambda x: torch.where(x > 0, x, 0),
    ],
    ids=["no views", "writes to its input", "swallows a NaN"],
)
def test_what_the_reference_does_not_do_is_not_demanded(reference):
    bench = bench_for(reference, traced(reference, torch.ones(3, 4)), "torch", profile="quick")
    examination = examine(bench)
    assert errors_not_passed(examination) == {} and not examination.failures


def test_the_examples_own_shape_is_checked():
    def wrong_at_one_shape(x):
        return np.tanh(x) * np.float32(1.01 if x.shape == (37, 91) else 1)

    operation = traced(np.tanh, np.ones((37, 91), np.float32))
    assert first_error(wrong_at_one_shape, operation, profile="quick") == "accuracy"
