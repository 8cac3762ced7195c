"""Initializers through the whole product: diagnosis, real libraries, scripts and replay."""

import re
import sys
from dataclasses import replace
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from faulty_initializers import WARNED
from support import (
    TARGETS,
    audit,
    bench_for,
    bench_of,
    examine,
    marked,
    run_script,
    statuses,
    sweep,
    task_for,
    weightcheck,
)

from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.interface import PART, Trouble
from weightcheck.oracles.bands import ALPHA, VALUES_PER_TEST, Bands
from weightcheck.oracles.formats import BFLOAT16, FLOAT16, FLOAT32
from weightcheck.oracles.laws import Normal, Uniform
from weightcheck.processes.loading import load
from weightcheck.processes.worker import Loaded
from weightcheck.properties.initializers import outliers
from weightcheck.properties.initializers.sampler import LARGE
from weightcheck.properties.initializers.samplers import SAMPLERS
from weightcheck.properties.trial import Trial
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
        ("jax/uniform", "bfloat16", "coarse"),
        ("jax/trunc_normal", "float32", "extreme_parameters"),
        ("jax/xavier_normal", "float16", "extreme_parameters"),
        ("keras/normal", "bfloat16", "shape"),
        ("paddle/trunc_normal", "float32", "extreme_parameters"),
        ("paddle/normal", "float32", "views"),
        ("torch/trunc_normal", "bfloat16", "mean"),
        ("timm/trunc_normal", "bfloat16", "outliers"),
        ("jax/variance_scaling", "float16", "extreme_parameters"),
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


def shows_an_outlier(run):
    return "AssertionError" in run.stderr and "-2.0" in run.stdout + run.stderr.splitlines()[-1]


def test_timms_rare_outliers_are_found_and_shown_without_torchvision(tmp_path):
    run, report = audit("timm/trunc_normal", "--dtype", "float32", cwd=tmp_path)
    (finding,) = (f for f in report["findings"] if f["severity"] == "error")
    assert (run.returncode, finding["property"]) == (1, "outliers")
    assert "std=0.02  a=-2  b=2" in finding["input"] and "timm" in report["environment"]
    script = f"sys.modules['torchvision'] = None\n{finding['script']}"
    assert shows_an_outlier(run_script(script, tmp_path))


def test_without_timm_its_targets_say_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    load("weightcheck.impls.bindings.timm:weight_init").cache_clear()
    (tally,) = sweep(bench_of("timm/lecun_normal", "float32"), "runs").tallies.values()
    assert tally.status == "unsupported" and "pip install --no-deps timm" in tally.detail


@pytest.mark.parametrize(
    ("name", "untruncated_normal"),
    [("jax", "unsupported"), ("keras", "pass"), ("timm", "unsupported")],
)
def test_each_library_is_held_to_its_own_names(name, untruncated_normal):
    bench = bench_of(f"{name}/variance_scaling", "float32")
    for spelling, status in (("normal", "pass"), ("untruncated_normal", untruncated_normal)):
        assert statuses(sweep(bench, f"spelled_{spelling}")) == {f"spelled_{spelling}": status}


def test_a_normal_that_is_declared_truncated_and_is_not_gets_its_flag():
    reference = load(BUILT_IN["ref-numpy/variance_scaling"].source)
    options = {"set": {"normal_means": "truncated"}, "profile": "quick"}
    (tally,) = examine(bench_for(reference, "variance_scaling", **options)).failures
    assert tally.explained_by == [{"normal_means": "untruncated"}]


@pytest.mark.parametrize("op", ["xavier_uniform", "variance_scaling", "fans", "conv_init"])
def test_the_references_take_the_layout_of_mlx(op):
    reference = partial(load(BUILT_IN[f"ref-numpy/{op}"].source), layout="out_k_in")
    bench = bench_for(reference, op, set={"fan_layout": "out_k_in"}, profile="quick")
    assert set(statuses(examine(bench)).values()) == {"pass"}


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
        "fan_avg_is_a_sum",
        "untruncated_is_found_by_a_substring",
    ],
)
def test_a_script_fails_until_the_fault_is_fixed(name, tmp_path):
    framework, function = FAULTY[name]
    mark = function.mark
    violation = failure(function, mark.op, framework, "float32", mark.breaks)
    task = task_for(mark.op, framework, "float32", "target.py:f")
    script = standalone_script(task, Loaded("cpu", ()), mark.breaks, violation)
    assert_fails_until_fixed(script, function, f"ref-{framework}/{mark.op}")


def assert_fails_until_fixed(script, function, reference):
    def run(f):
        """In this process, with the function in place of the one that the script would load."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "target", SimpleNamespace(f=f))
            patch.setattr(sys, "path", [*sys.path])
            exec(re.sub(r"\nfunction = load\(.*", "", script), {"function": f})

    with pytest.raises(AssertionError):
        run(function)
    run(load(BUILT_IN[reference].source))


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


@pytest.mark.parametrize(
    "law", [Normal(0, 1), Normal(3, 0.02, -2, 5), Normal(0, 1, 3.5, 2000)], ids=str
)
def test_an_outlier_is_as_unlikely_as_promised_and_begins_near_ten_sigma(law):
    low, high = Bands(law, FLOAT32).attainable
    assert law.mass(-np.inf, low) + law.mass(high, np.inf) < ALPHA / VALUES_PER_TEST
    assert 9.9 < (high - law.mean) / law.std < (11 if law.gap else 10)


@pytest.mark.parametrize("operation", SAMPLERS, ids=lambda operation: operation.name)
def test_an_audit_draws_enough_for_rare_outliers_and_few_enough_for_its_false_alarms(operation):
    def values(profile):
        setting = task_for(operation.name, profile=profile).setting
        cases = [*operation.cases(setting)]
        cases += filter(None, [operation.search(case, setting) for case in cases])
        return sum(case.first.size * case.parameters["draws"] for case in cases)

    assert 2**27 < values("standard") < values("deep") < 2**28


def test_a_rare_outlier_is_the_only_error_and_is_shown_by_a_small_script(tmp_path):
    source = f"{TARGETS}/faulty_initializers.py:clamps_an_infinite_quantile"
    options = ["--op", "trunc_normal", "--framework", "torch", "--dtype", "float32"]
    run, report = audit(source, *options, "--seed", 3, cwd=tmp_path)
    (finding,) = (f for f in report["findings"] if f["severity"] == "error")
    assert (run.returncode, finding["property"]) == (1, "outliers")
    assert "100σ from the mean" in finding["message"] and "(16 draws" in finding["input"]
    assert shows_an_outlier(run_script(finding["script"], tmp_path))
    assert weightcheck("replay", "report.json", cwd=tmp_path).returncode == 1


def large_trial(bench):
    cases = bench.operation.cases(bench.setting)
    return Trial(bench, next(case for case in cases if case.first.shape == LARGE))


@pytest.mark.parametrize("prop", ["support", "outliers"])
@pytest.mark.parametrize("value", [np.inf, np.nan, 2, -1])
def test_the_script_of_a_single_value_draws_only_the_part_that_holds_it(prop, value):
    def seldom(rng, shape, dtype, a, b):
        x = rng.random(shape, np.float32)
        x.flat[0] = value if rng.bit_generator.seed_seq.entropy == seed else x.flat[0]
        return x

    trial = large_trial(bench_for(seldom, "uniform", profile="quick"))
    seed = trial.case.parameters["seed"] + 2
    (check,) = (p.check for p in trial.operation.properties if p.name == prop)
    violation = trial.violation(check)
    assert (violation.call.sampling.seed, violation.call.sampling.draws) == (seed, 1)
    script = standalone_script(
        task_for("uniform", source="target.py:f"), Loaded("cpu", ()), prop, violation
    )
    assert_fails_until_fixed(script, seldom, "ref-numpy/uniform")


@pytest.mark.parametrize("hangs", [False, True])
def test_the_search_for_outliers_gives_up_on_a_slow_sampler_and_blames_nothing(hangs, monkeypatch):
    def run(call):
        if hangs and call.inputs[0].values.shape != LARGE:
            raise Trouble("hung", "gave no answer")
        return bench.run(call)

    bench = bench_of("ref-numpy/uniform", "float32", profile="standard")
    monkeypatch.setattr(outliers, "monotonic", count(step=10).__next__)
    judged = outliers.has_no_outliers(large_trial(replace(bench, run=run)))
    assert 16 * PART < judged.samples < 20 * PART


@pytest.mark.parametrize("format", [FLOAT16, BFLOAT16], ids=lambda format: format.name)
@pytest.mark.parametrize("law", [Uniform(0, 1), Normal(0, 1e-3), Normal(1, 2, -3, 5)], ids=str)
def test_the_expected_variety_is_that_of_rounded_values(law, format):
    rng = np.random.default_rng(0)
    x = rng.random(2**18) if isinstance(law, Uniform) else rng.normal(law.mean, law.std, 2**18)
    x = format.round(x[(law.a < x) & (x < law.b)]).astype(float)
    found = (abs(np.unique(x)) >= format.smallest_normal).sum()
    expected, least = Bands(law, format).variety(len(x))
    assert least < found == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("function", "op", "prop", "dtype"), WARNED, ids=[entry[0].__name__ for entry in WARNED]
)
def test_a_warning_has_a_script_that_fails_until_its_fault_is_fixed(function, op, prop, dtype):
    examination = sweep(bench_for(function, op, dtype=dtype), prop)
    assert statuses(examination) == {prop: "warn"}
    task = task_for(op, "numpy", dtype, "target.py:f")
    _, violation = examination.tallies[prop].failure
    script = standalone_script(task, Loaded("cpu", ()), prop, violation)
    assert_fails_until_fixed(script, function, f"ref-numpy/{op}")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_no_sampler_that_draws_in_float32_is_coarse(dtype):
    # These shift a variate that is already rounded, which cancels the small numbers away.
    shifted = ("affine_map_in_the_dtype", "scaled_in_place")
    for framework, name, function in marked("correct", "initializers"):
        mark = function.mark
        if mark.op != "orthogonal" and name not in shifted:
            bench = bench_for(function, mark.op, framework, dtype, **mark.options)
            assert statuses(sweep(bench, "coarse")) == {"coarse": "pass"}, name


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax"])
def test_every_reference_keeps_a_nan(framework):
    ops = ["constant", "vector", "orthogonal", "gain", "prior_bias"]
    ops += [op.name for op in SAMPLERS if op.keywords]
    for op in ops:
        bench = bench_of(f"ref-{framework}/{op}", "float32")
        assert statuses(sweep(bench, "nan_kept")) == {"nan_kept": "pass"}, op


def test_a_loop_that_never_accepts_a_nan_costs_one_short_timeout(tmp_path):
    (tmp_path / "loop.py").write_text(
        "from weightcheck.impls.references.init_numpy import trunc_normal\n"
        "def f(*arguments, **keywords):\n"
        "    while any(x != x for x in keywords.values()): pass\n"
        "    return trunc_normal(*arguments, **keywords)"
    )
    options = ["--op", "trunc_normal", "--framework", "numpy", "--dtype", "float32"]
    run, report = audit("loop.py:f", *options, "--profile", "quick", cwd=tmp_path)
    (finding,) = report["findings"]
    assert (run.returncode, finding["property"], finding["severity"]) == (0, "nan_kept", "warning")
    assert finding["message"] == "given a NaN in mean, the call gave no answer in 5 s"
    assert {result["status"] for result in report["results"]} == {"pass", "warn"}
