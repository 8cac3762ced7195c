"""`--domain`, and the domain that an audit works out from a target's refusals."""

import json
from dataclasses import replace
from itertools import chain

import pytest
import restricted
from restricted import is_aligned_matrix, only
from support import (
    TARGETS,
    audit,
    bench_for,
    bench_of,
    errors_not_passed,
    examine,
    marked,
    run_script,
    statuses,
    sweep,
    task_for,
)
from support import weightcheck as command

import weightcheck
from weightcheck.impls.references import init_numpy, normalization_numpy
from weightcheck.properties.domain import Domain
from weightcheck.running import refusals

ALIGNED = {"rank": 2, "length_multiple": 8}
BOUNDED = {"min_length": 24, "max_length": 300, "views": "no", "mixed_dtypes": "no"}
QUICK = ["--op", "rms_norm", "--framework", "numpy", "--profile", "quick", "--dtype", "float32"]
KERNELS = TARGETS / "restricted.py"


def quick(function, op="rms_norm", dtype="float32", **options):
    return examine(bench_for(function, op, dtype=dtype, profile="quick", **options))


@pytest.mark.parametrize(
    ("op", "domain"),
    [
        ("rms_norm", ALIGNED | {"weight": "none", "eps": "1e-2"}),
        ("layer_norm", BOUNDED | {"weight": "given"}),
        ("group_norm", {"groups": "2,32", "length_multiple": 6, "rank": 4}),
        ("l2_normalize", {"dim": -1, "min_length": 48, "max_length": 48}),
        ("weight_norm", BOUNDED | {"dim": "none"}),
        ("renorm", {"p": 2, "maxnorm": 1, "dim": "1,3", "max_length": 2}),
        ("spectral_norm", ALIGNED | {"steps": 1}),
        ("batch_norm", {"layout": "NCHW", "training": "true", "length_multiple": 7}),
        ("clip_values", ALIGNED | {"low": 0}),
        ("kaiming_uniform", {"mode": "fan_in", "rank": 2}),
        ("uniform", {"a": 0, "rank": 3}),
    ],
)
def test_cases_are_fitted_and_not_filtered(op, domain):
    task = task_for(op, dtype="float16", profile="quick", domain=domain)
    operation, setting = task.operation, task.setting
    cases = list(operation.cases(setting))
    assert len(cases) >= 0.9 * len(list(operation.cases(replace(setting, domain=Domain()))))
    for case in chain(cases, operation.further_cases(setting)):
        assert operation.in_domain(case, setting) and operation.is_valid(case, setting)


def test_a_target_meets_nothing_outside_its_domain_but_the_few_trials():
    seen = []

    def kernel(x, weight, eps):
        inside = is_aligned_matrix(x) and x.shape[-1] <= 520 and x.flags.c_contiguous
        seen.append((x.shape[-1], inside and weight is not None))
        return restricted.rms_norm(x, weight, eps)

    domain = ALIGNED | {"max_length": 520, "views": "no", "weight": "given"}
    examination = quick(kernel, domain=domain, charts=True)
    assert set(statuses(examination).values()) == {"pass"}
    assert {"long_slices", "large_values", "summation", "invalid_weight"} <= {*examination.tallies}
    assert examination.measured["range"]["value"]["high"] > 1e30
    outside = [length for length, inside in seen if length and not inside]
    assert 0 < len(outside) <= 2 * examination.tallies["outside_domain"].cases
    assert {8, 24, 264, 520} <= {length for length, inside in seen if inside}


def test_a_silent_wrong_answer_outside_is_a_warning_and_a_refusal_is_none():
    silent, loud = (
        quick(f, domain=ALIGNED) for f in (restricted.without_a_tail, restricted.aligned)
    )
    assert statuses(loud)["outside_domain"] == "pass"
    assert errors_not_passed(silent) == errors_not_passed(loud) == {}
    (failure,) = silent.failures
    assert (failure.prop.name, failure.status) == ("outside_domain", "warn")
    assert "outside the declared domain, with slices of 9 elements" in failure.failure[1].message


def test_a_fault_shrinks_inside_the_domain():
    bench = bench_for(restricted.aligned_and_faulty, "rms_norm", profile="quick", domain=ALIGNED)
    witness, _ = sweep(bench, "accuracy").tallies["accuracy"].failure
    assert witness.first.shape == (1, 72)


# Code with these faults is right wherever a slice's length is a multiple of 8.
HIDDEN = ("rms_long_rows_lose_tail", "add_rms_tail_of_sum_not_stored")
SHOWING = ("accuracy", "views", "cancellation", "vectors")


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        pytest.param(function, id=name)
        for _, name, function in marked("faulty", "norms")
        if name not in HIDDEN
    ],
)
def test_the_faults_of_the_norms_are_found_inside_a_narrow_domain(function):
    mark = function.mark
    rank = "4,5" if mark.op in ("group_norm", "spectral_norm") else 2
    options = {"dtype": mark.dtypes[0], "domain": {"rank": rank, "length_multiple": 8}}
    for profile in ("quick", "standard"):
        bench = bench_for(function, mark.op, profile=profile, **options)
        names = [prop.name for prop in bench.operation.properties if prop.applies(bench.setting)]
        for name in (name for name in SHOWING if name in names):
            if failure := sweep(bench, name).tallies[name].failure:
                assert bench.operation.in_domain(failure[0], bench.setting)
                return
    pytest.fail("the fault was not found")


def in_groups_of_4(x, groups, *_):
    return x.shape[1] // groups % 4 == 0


def fan_in_only(*arguments, mode, **keywords):
    assert mode == "fan_in"
    return init_numpy.kaiming_uniform(*arguments, mode=mode, **keywords)


@pytest.mark.parametrize(
    ("op", "function", "domain"),
    [
        ("rms_norm", restricted.aligned, {"rank": [2], "length_multiple": 8}),
        (
            "rms_norm",
            only(lambda x, *_: 16 <= x.shape[-1] <= 1000),
            {"min_length": 16, "max_length": 1000},
        ),
        (
            "rms_norm",
            only(lambda x, *_: x.shape[-1] == 768),
            {"min_length": 768, "max_length": 768},
        ),
        (
            "rms_norm",
            only(lambda x, weight, eps: x.flags.c_contiguous and weight is not None),
            {"weight": ["given"], "views": "no"},
        ),
        (
            "l2_normalize",
            only(lambda x, dim, eps: dim == -1, normalization_numpy.l2_normalize),
            {"dim": [-1]},
        ),
        (
            "group_norm",
            only(lambda x, groups, *_: groups == 32, normalization_numpy.group_norm),
            {"groups": [32]},
        ),
        (
            "group_norm",
            only(in_groups_of_4, normalization_numpy.group_norm),
            {"rank": [2], "length_multiple": 4},
        ),
        ("kaiming_uniform", fan_in_only, {"mode": ["fan_in"]}),
    ],
)
def test_experiments_find_the_domain(op, function, domain):
    bench = bench_for(function, op, profile="quick")
    assert refusals.Experiments(bench, ["value"]).widest().as_data() == domain


def test_a_refusal_that_no_domain_explains_has_none():
    examination = quick(only(lambda x, *_: x.any(-1).all()))
    assert [(t.prop.name, t.domain) for t in examination.failures] == [("runs", None)]


@pytest.mark.slow
def test_the_audit_goes_on_behind_a_refusal_and_its_flags_work(tmp_path):
    run, report = audit(f"{KERNELS}:aligned_and_faulty", *QUICK, cwd=tmp_path)
    findings = {finding["property"]: finding for finding in report["findings"]}
    flags = "--domain rank=2 --domain length_multiple=8"
    assert run.returncode == 1 and flags in run.stdout
    assert findings["runs"]["domain"] == {"rank": [2], "length_multiple": 8}
    assert findings["accuracy"]["domain"] is None and findings["accuracy"]["confirmed"]
    assert command("replay", "report.json", cwd=tmp_path).returncode == 1
    run, report = audit(f"{KERNELS}:aligned", *QUICK, *flags.split(), "--strict", cwd=tmp_path)
    assert run.returncode == 0, run.stdout
    assert report["targets"][0]["domain"] == findings["runs"]["domain"]


def declines(condition, **options):
    kernel = only(condition, error=NotImplementedError)
    return weightcheck.audit(
        kernel, "rms_norm", "numpy", dtypes="float32", profile="quick", **options
    )


@pytest.mark.slow
def test_the_verdict_respects_the_domain():
    def is_short(x, *_):
        return x.shape[-1] <= 128

    assert declines(is_short, domain={"max_length": 1024}).verdict == "inconclusive"
    assert declines(is_short, domain={"max_length": 128}, strict=True).verdict == "pass"

    def has_weight(x, weight, eps):
        return weight is not None

    assert declines(has_weight, domain={"weight": "given,none"}, strict=True).verdict == "fail"
    assert any("length_multiple=8" in note for note in declines(is_aligned_matrix).notes)


@pytest.mark.slow
def test_a_domain_in_which_the_target_still_declines_is_not_advised():
    report = weightcheck.audit("torch/instance_norm", dtypes="float32", profile="quick", order=0)
    assert any(result.unsupported > result.cases > 0 for result in report.results)
    assert not any("--domain" in note for note in report.notes)


@pytest.mark.slow
def test_configurations_baselines_and_scripts_carry_the_domain(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.weightcheck]\nprofile = "quick"\nbaseline = "baseline.json"\n'
        f'[[tool.weightcheck.targets]]\ntarget = "{KERNELS}:without_a_tail"\n'
        'op = "rms_norm"\nframework = "numpy"\ndtypes = ["float32"]\nshapes = ["5x16"]\n'
        "domain = { rank = [2], length_multiple = 8, views = false }\n"
    )
    _, report = audit("--update-baseline", cwd=tmp_path)
    (finding,) = report["findings"]
    assert "--domain length_multiple=8 --domain views=no --shape 5x16" in finding["command"]
    assert run_script(finding["script"], tmp_path).returncode == 1
    (entry,) = json.loads((tmp_path / "baseline.json").read_text())["measured"]
    assert entry["domain"] == {"rank": [2], "length_multiple": 8, "views": "no"}
    run, report = audit("--domain", "length_multiple=16", cwd=tmp_path)
    assert run.returncode == 0 and report["findings"][0]["known"]
    assert "this run has it with --domain rank=2 --domain length_multiple=16" in str(
        report["notes"]
    )


@pytest.mark.parametrize(
    ("op", "domain", "words"),
    [
        ("renorm", {"ranks": 2}, "Did you mean 'rank'"),
        ("renorm", {"rank": "2,six"}, "unknown rank 'six'"),
        ("renorm", {"rank": []}, "unknown rank"),
        ("renorm", "rank=2", "must be a dict"),
        ("renorm", {"dim": 3, "rank": 2}, "the domain is empty"),
        ("renorm", {"p": -1}, "p must be positive"),
        ("rms_norm", {"min_length": 9, "max_length": 15, "length_multiple": 8}, "is empty"),
        ("rms_norm", {"length_multiple": 0}, "one whole number from 1 up"),
        ("rms_norm", {"views": "perhaps"}, "yes or no"),
        ("rms_norm", {"weight": 1}, "given or none"),
        ("rms_norm", {"eps": ""}, "eps has no value"),
        ("rms_norm", {"x": "given"}, "unknown domain key"),
        ("weight_norm", {"rank": 1, "dim": 0, "min_length": 2}, "the domain is empty"),
        ("resnet_unit", {"rank": [3, 4]}, "rank 3, which resnet_unit cannot be given"),
        ("kaiming_normal", {"mode": "fan_in,sideways"}, "mode sideways, which"),
        ("normal", {"max_length": 8}, "unknown domain key"),
        ("gain", {"rank": 2}, "takes no --domain"),
    ],
)
def test_a_wrong_domain_is_refused(op, domain, words):
    with pytest.raises(weightcheck.UsageError, match=words):
        weightcheck.audit(abs, op, "numpy", domain=domain)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "domain"),
    [
        ("rms_norm", {"rank": 1}),
        ("batch_norm", BOUNDED | {"training": False, "scale": "none"}),
        ("resnet_unit", {"stride": 2, "z": "none", "length_multiple": 4}),
    ],
)
def test_a_reference_passes_inside_a_domain(op, domain):
    examination = examine(bench_of(f"ref-numpy/{op}", "float32", domain=domain, charts=True))
    others = {k: x for k, x in statuses(examination).items() if x != "pass"}
    assert others in ({}, {"independence": "inconclusive"})  # a vector has only one slice
