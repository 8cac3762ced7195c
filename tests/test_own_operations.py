"""Users' own operations and targets: from a file, from Python and from a package."""

import json
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from own_operations import every_step, layer_norm
from support import ROOT, audit, bench_for, examine, own_share, precise, statuses, sweep
from support import weightcheck as command

import weightcheck
from weightcheck import UsageError
from weightcheck.formulas import Tensor
from weightcheck.processes.loading import load
from weightcheck.properties.trial import Trial

EXAMPLE = ROOT / "examples/rms_norm.py"
RMS_NORM = f"{EXAMPLE}:rms_norm"
QUICK = ["--dtype", "bfloat16", "--profile", "quick", "--jobs", 1]


def errors(function, op, framework="numpy", dtype="float32", **options):
    examination = examine(bench_for(function, op, framework, dtype, profile="quick", **options))
    assert statuses(examination)["accuracy"] in ("pass", "fail")
    return {name for name, status in statuses(examination).items() if status == "fail"}


@pytest.mark.parametrize("op", [layer_norm, every_step])
@pytest.mark.parametrize("what", ["value", "reverse", "forward", "second"])
def test_both_tiers_run_the_same_formula(op, what):
    bench = bench_for(None, op, "jax", "float64", order=2, profile="quick")
    case = next(case for case in op.cases(bench.setting) if case.first.shape == (3, 5))
    for fast in Trial(bench, case).expected(what):
        assert np.isfinite(fast.budget).all()
        assert (np.abs(fast.value - precise(fast)) <= fast.budget * own_share(0.01)).all()


@pytest.mark.slow
def test_the_formula_means_what_numpy_means():
    def kernel(x, gain, shift, power):
        peak = np.abs(x).max(-1, keepdims=True)
        return gain * (1 - (np.abs(x) / peak) ** power) + 2 / (1 + shift**2) + x**3 / peak

    assert not errors(kernel, every_step, dtype="float64")
    assert "accuracy" in errors(lambda *a: kernel(*a[:3], 1.5), every_step, dtype="float64")


@pytest.mark.slow
def test_correct_kernels_pass():
    def by_torch(x, weight, eps):
        return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)

    assert not errors(load(f"{EXAMPLE}:kernel"), RMS_NORM, dtype="float16")
    assert not errors(by_torch, RMS_NORM, "torch", order=2)


@weightcheck.operation()
def fourth_power(x):
    return x**4


@weightcheck.operation()
def eighth_power(x):
    return x**8


@weightcheck.operation()
def over_the_peak_squared(x):
    return x * x.peak() ** -2


def group_norm(x, weight, bias, eps):
    rows = x.reshape(-1, x.shape[-1])
    return torch.group_norm(rows, 1, weight, bias, eps).reshape(x.shape)


@pytest.mark.parametrize(
    ("op", "kernel", "framework", "dtype"),
    [
        (eighth_power, lambda x: np.square(np.square(np.square(x))), "numpy", "float32"),
        (eighth_power, lambda x: np.square(np.square(np.square(x))), "numpy", "bfloat16"),
        (over_the_peak_squared, lambda x: x * abs(x).max(-1)[..., None] ** -2, "numpy", "float16"),
        (layer_norm, group_norm, "torch", "float32"),
        *(
            pytest.param(op, kernel, "jax", dtype, marks=pytest.mark.slow)
            for op, kernel, dtype in (
                (fourth_power, lambda x: x**4, "float16"),
                (fourth_power, lambda x: x**4, "bfloat16"),
                (
                    over_the_peak_squared,
                    lambda x: x * jnp.abs(x).max(-1)[..., None] ** -2,
                    "float16",
                ),
            )
        ),
    ],
)
def test_another_route_to_the_formula_passes(op, kernel, framework, dtype):
    bench = bench_for(kernel, op, framework, dtype, profile="quick")
    assert statuses(sweep(bench, "accuracy")) == {"accuracy": "pass"}


@pytest.mark.slow
def test_a_wrong_gradient_of_a_column_array_is_caught():
    def last_row_only(x, weight, eps):
        rows = (x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps)).reshape(-1, len(weight))
        return torch.cat([rows[:-1] * weight.detach(), rows[-1:] * weight]).reshape(x.shape)

    found = errors(last_row_only, RMS_NORM, "torch")
    assert "gradient" in found and "accuracy" not in found


@pytest.mark.slow
def test_the_example_from_finding_to_baseline(tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    (tmp_path / "pyproject.toml").write_text(
        '[tool.weightcheck]\nop = "rms_norm.py:rms_norm"\nframework = "numpy"\n'
        'targets = ["rms_norm.py:kernel_with_a_narrow_sum"]'
    )
    (below := tmp_path / "below").mkdir()
    run, report = audit(*QUICK, cwd=below)
    first = report["findings"][0]
    assert (run.returncode, first["op"], first["property"]) == (1, "rms_norm", "accuracy")
    assert " elements in a slice; " in first["trigger"]
    assert "--op ../rms_norm.py:rms_norm" in first["command"]
    assert command("replay", "below/report.json", cwd=tmp_path).returncode == 1
    gate = [*QUICK, "--baseline", tmp_path / "baseline.json"]
    assert audit(*gate, "--update-baseline", cwd=below)[0].returncode == 0
    assert audit(*gate, cwd=tmp_path)[0].returncode == 0

    (tmp_path / "rms_norm.py").unlink()
    gone = command("replay", "report.json", cwd=below)
    assert gone.returncode == 3 and "there is no file" in gone.stdout


def test_an_operation_that_exists_only_in_this_process():
    @weightcheck.operation()
    def centre(x):
        return x - x.mean()

    def by_median(x):
        return x - np.median(x, -1, keepdims=True)

    report = weightcheck.audit(by_median, centre, "numpy", dtypes="float32", profile="quick")
    assert (report.verdict, report.findings[0].op) == ("fail", "centre")
    assert report.findings[0].elements == 3


@pytest.mark.slow
def test_a_package_adds_operations_and_targets(tmp_path):
    """`python -m` has the working folder on its path, so what lies there counts as installed."""
    source = EXAMPLE.read_text() + (
        '\nTARGETS = {"rms": {"target": "fast:kernel", "op": "rms_norm", "framework": "numpy"}}'
    )
    (tmp_path / "fast.py").write_text(source)
    (info := tmp_path / "fast-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: fast\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[weightcheck.operations]\nrms_norm = fast:rms_norm\n"
        "[weightcheck.targets]\nfast = fast:TARGETS\n"
    )
    listed = command("list", cwd=tmp_path).stdout
    assert "f(x, weight, eps)" in listed and "fast/rms" in listed
    run, report = audit("fast/*", *QUICK, cwd=tmp_path)
    assert run.returncode == 0 and report["summaries"][0]["target"] == "fast/rms"
    assert json.dumps(report["findings"][0]["command"]).count("fast:kernel --op rms_norm") == 1
    assert command("replay", "report.json", "--strict", cwd=tmp_path).returncode == 1


@pytest.mark.parametrize(
    ("arguments", "formula", "words"),
    [
        ({}, lambda x, w: x * w, "say what w is"),
        ({"wieght": "column"}, lambda x, weight: x, "Did you mean 'weight'"),
        ({"w": "columns"}, lambda x, w: x, "Did you mean 'column'"),
        ({"eps": []}, lambda x, eps: x, "finite numbers"),
        ({"x": Tensor("n (g c)")}, lambda x: x, "how long g and c each are"),
        ({"x": Tensor("n *a *b")}, lambda x: x, "the shape of x: .* two runs"),
        ({"x": Tensor("n n")}, lambda x: x, "the shape of x: .* an axis twice"),
        ({"x": Tensor("n c", ranks=[3])}, lambda x: x, "x cannot have the ranks"),
        ({"x": Tensor("n c"), "w": Tensor("d")}, lambda x, w: x, "w has the axis d, which x lacks"),
        ({"w": Tensor("column", dtype="half")}, lambda x, w: x, "dtype of w"),
        ({"w": Tensor("column", "small")}, lambda x, w: x, "the values of w"),
        ({"w": Tensor("column", optional=True)}, lambda x, w: x * w, "with w=None in line"),
        ({"x": Tensor("n (g c)"), "g": [0]}, lambda x, g: x, "g is the length of one axis"),
        ({"dim": [0]}, lambda x, dim: x, "dim is taken"),
        ({}, lambda x: np.exp(x), "It may use"),
        ({}, lambda x: x if x else -x, "cannot branch"),
        ({}, lambda x: x.sum(), "the shape of x"),
    ],
)
def test_a_wrong_declaration_is_refused_at_once(arguments, formula, words):
    with pytest.raises(UsageError, match=words):
        weightcheck.operation(**arguments)(formula)


def test_a_built_in_name_is_not_taken_over():
    @weightcheck.operation()
    def renorm(x):
        return x

    with pytest.raises(UsageError, match="is a built-in operation"):
        weightcheck.audit(abs, renorm, "numpy")
