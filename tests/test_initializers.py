"""Initializers through the whole product: diagnosis, real libraries, scripts and replay."""

import pytest
from support import TARGETS, audit, bench_for, examine, marked, run_script, task_for, weightcheck

from weightcheck.impls.catalog import BUILT_IN
from weightcheck.processes.loading import load
from weightcheck.processes.worker import Loaded
from weightcheck.reproduce.scripts import standalone_script
from weightcheck.running import findings
from weightcheck.running.examination import Examination

pytestmark = pytest.mark.slow

FAULTY = {name: (framework, function) for framework, name, function in marked("faulty")}
EXPLAINED = [
    name
    for name, (_, function) in FAULTY.items()
    if (function.mark.cause or function.mark.explained_by) and function.mark.elements < 100
]


def test_a_torch_initializer_needs_no_adapter(tmp_path):
    options = ["--op", "kaiming_uniform", "--framework", "torch", "--dtype", "float32"]
    run, report = audit("torch.nn.init:kaiming_uniform_", *options, cwd=tmp_path)
    assert run.returncode == 0
    assert {result["status"] for result in report["results"]} == {"pass"}
    (scale,) = (result for result in report["results"] if result["property"] == "scale")
    assert scale["samples"] > 2**24 and scale["detectable_scale_error"] < 0.003


@pytest.mark.parametrize("name", EXPLAINED)
def test_diagnosis(name):
    framework, function = FAULTY[name]
    mark = function.mark
    examination = examine(bench_for(function, mark.op, framework, profile="quick"))
    errors = findings.findings(task_for(mark.op, framework), examination, Loaded("cpu", None))
    (root,) = (f for f in errors if f.severity == "error" and not f.same_fault_as)
    assert mark.cause in root.cause
    assert root.explained_by == ([mark.explained_by] if mark.explained_by else [])


def failure(function, op, framework, dtype, prop, **options):
    examination = Examination(bench_for(function, op, framework, dtype, **options))
    examination.audit(only=prop)
    return examination.tallies[prop].failure[1]


@pytest.mark.parametrize(
    ("name", "dtype", "prop"),
    [
        ("jax/normal", "bfloat16", "shape"),
        ("jax/trunc_normal", "float32", "extreme_parameters"),
        ("jax/xavier_normal", "float16", "extreme_parameters"),
        ("keras/normal", "bfloat16", "shape"),
        ("paddle/trunc_normal", "float32", "extreme_parameters"),
        ("paddle/normal", "float32", "views"),
        ("torch/trunc_normal", "bfloat16", "mean"),
    ],
)
def test_faults_of_real_libraries_are_found_and_confirmed_by_their_scripts(
    name, dtype, prop, tmp_path
):
    target = BUILT_IN[name]
    options = {"convention": target.convention, "profile": "quick"}
    violation = failure(load(target.source), target.op, target.framework, dtype, prop, **options)
    task = task_for(target.op, target.framework, dtype, target.source, **options)
    script = standalone_script(task, Loaded("cpu", ()), prop, violation)
    assert "AssertionError" in run_script(script, tmp_path).stderr


def test_a_hang_beyond_the_working_range_is_a_warning(tmp_path):
    (tmp_path / "slow.py").write_text(
        "from weightcheck.impls.references.init_numpy import trunc_normal\n"
        "def f(*arguments, **keywords):\n"
        "    while keywords['b'] > 1e6: pass\n"
        "    return trunc_normal(*arguments, **keywords)"
    )
    options = ["--op", "trunc_normal", "--framework", "numpy", "--dtype", "float32"]
    run, report = audit("slow.py:f", *options, "--profile", "quick", "--timeout", 5, cwd=tmp_path)
    (finding,) = report["findings"]
    assert (run.returncode, finding["severity"], finding["script"]) == (0, "warning", None)
    assert "b=1000000000" in finding["input"] and "no answer" in finding["message"]


def test_a_sampler_that_fails_only_on_a_half_normal_draws_a_warning(tmp_path):
    (tmp_path / "half.py").write_text(
        "from weightcheck.impls.references.init_numpy import trunc_normal\n"
        "def f(*arguments, **keywords):\n"
        "    half = keywords['a'] == keywords['mean'] and keywords['b'] > 1e6\n"
        "    return trunc_normal(*arguments, **keywords) * (-1 if half else 1)"
    )
    options = ["--op", "trunc_normal", "--framework", "numpy", "--dtype", "float32"]
    run, report = audit("half.py:f", *options, "--profile", "quick", cwd=tmp_path)
    (finding,) = report["findings"]
    assert (run.returncode, finding["severity"]) == (0, "warning")
    assert "b=1000000000" in finding["input"]


@pytest.mark.parametrize(
    "name",
    [
        "b_is_taken_for_the_width",
        "uniform_of_the_right_variance",
        "fan_is_off_by_one",
        "draws_antithetic_pairs",
        "misses_the_tail_of_a_block",
        "brings_its_own_generator",
        "has_19_random_bits",
        "ignores_the_dtype",
        "keeps_the_signs_of_qr",
        "draws_only_rotations",
        "gain_is_three_permille_off",
        "draws_signed_permutations",
        "freezes_the_tensor",
        "forgets_layer_norm",
        "vector_is_reversed",
        "fans_of_the_transpose",
    ],
)
def test_a_script_fails_until_the_fault_is_fixed(name, tmp_path):
    framework, function = FAULTY[name]
    mark = function.mark
    violation = failure(function, mark.op, framework, "float32", mark.breaks)
    task = task_for(mark.op, framework, "float32", "target.py:f")
    script = standalone_script(task, Loaded("cpu", ()), mark.breaks, violation)
    fixed = load(BUILT_IN[f"ref-{framework}/{mark.op}"].source)

    def run(f):
        """In this process, with the function in place of the one that the script would load."""
        start, rest = script.split("\nfunction = load(")
        exec(start + "\n" + rest.partition("\n")[2], {"function": f})

    with pytest.raises(AssertionError):
        run(function)
    run(fixed)


def test_replay(tmp_path):
    source = f"{TARGETS}/faulty_initializers.py:fan_is_off_by_one"
    kernel = tmp_path / "kernel.py"
    kernel.write_text(f"from weightcheck.processes.loading import load\nf = load({source!r})")
    options = ["--op", "kaiming_normal", "--framework", "numpy", "--dtype", "bfloat16"]
    run, _ = audit("kernel.py:f", *options, "--profile", "quick", cwd=tmp_path)
    assert run.returncode == 1 and run.stdout.count("ERROR") == 1
    assert weightcheck("replay", "report.json", cwd=tmp_path).returncode == 1
    kernel.write_text("from weightcheck.impls.references.init_numpy import kaiming_normal as f")
    assert weightcheck("replay", "report.json", "--strict", cwd=tmp_path).returncode == 0
