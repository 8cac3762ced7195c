"""Audits of batch norm, the unit, its layer and folding: the two sets, and the built-in targets."""

from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
from support import (
    TARGETS,
    audit,
    bench_for,
    errors_not_passed,
    examine,
    marked,
    run_script,
    statuses,
    task_for,
    weightcheck,
)

from weightcheck.impls.catalog import BUILT_IN
from weightcheck.oracles.formats import FORMATS
from weightcheck.processes.loading import load
from weightcheck.processes.worker import Loaded
from weightcheck.properties.case import Profile
from weightcheck.properties.diagnosis import diagnose
from weightcheck.properties.effort import Effort
from weightcheck.properties.experiments import Lab
from weightcheck.properties.inquiry import inquire
from weightcheck.reproduce.scripts import standalone_script
from weightcheck.running.examination import Examination

PARTS = ("units", "units_torch", "units_jax", "folding", "resnet_layers")
SWEEP_ONLY = Profile("sweep", full_sweep=True, draws=0)
REFERENCES = TARGETS.parents[1] / "impls" / "references"
# One for each glue and each kind of assertion.
SCRIPTED = {
    *("one_pass", "narrow_statistics", "updates_in_place", "reads_memory_in_order", "flat_result"),
    *("shares_a_shift", "reuses_its_buffers", "forgets_the_shortcuts_statistics", "ignores_act"),
    *("half_backward", "interleaves_groups", "ignores_global_statistics", "uniform_shortcut"),
}
# These are found late and shrink slowly. benchmarks/detection.py audits them.
SLOW = {"convolves_in_half", "sums_in_bfloat16", "counts_in_16_bits", "ignores_dilation"}
SLOW |= {"shortcut_always_trains", "one_stride", "drops_channels"}


def failure_of(bench, prop):
    examination = Examination(bench)
    with np.errstate(all="ignore"):
        examination.audit(only=prop)
    return examination.tallies[prop]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "name", "function"),
    [pytest.param(*m, id=f"{m[0]}-{m[1]}") for m in marked("faulty", *PARTS) if m[1] not in SLOW],
)
def test_a_fault_is_found_by_the_sweep_shrunk_and_explained(framework, name, function, tmp_path):
    mark = function.mark
    bench = bench_for(function, mark.op, framework, *mark.dtypes, **mark.options)
    bench = replace(bench, setting=replace(bench.setting, profile=SWEEP_ONLY))
    tally = failure_of(bench, mark.breaks)
    assert tally.status == "fail"
    witness, violation = tally.failure
    assert witness.first.size <= mark.elements
    if tally.prop.shrinks:
        assert bench.operation.in_range(witness, bench.setting)
        lab = Lab(bench, tally.prop, Effort(bench), lambda _: True)
        with np.errstate(all="ignore"):
            trigger = inquire(lab, *[lab.failure(witness, violation)] * 2, 500).trigger
            cause = bench.operation.likely_cause(bench, witness, violation, False)
        assert mark.cause in f"{trigger.partition(';')[0]} {cause}"
    if mark.explained_by:
        quick = bench_for(function, mark.op, framework, *mark.dtypes, profile="quick")
        assert diagnose(quick, [(tally.prop, witness)]) == {mark.breaks: [mark.explained_by]}
    if name in SCRIPTED:
        check_script(framework, name, function, violation, tmp_path)


def check_script(framework, name, function, violation, folder):
    """It fails on the fault, and passes on a copy of the reference."""
    mark, reference = function.mark, BUILT_IN[f"ref-{framework}/{function.mark.op}"]

    def run(source):
        task = task_for(mark.op, framework, *mark.dtypes, source)
        return run_script(standalone_script(task, Loaded("cpu", ()), "", violation), folder)

    (part,) = (p for p in PARTS if any(f is function for *_, f in marked("faulty", p)))
    text = (TARGETS / f"faulty_{part}.py").read_text()
    text = text.replace("weightcheck.impls.references.units_numpy", "fixed")
    (folder / "faulty.py").write_text(f"import sys; sys.path.append({str(TARGETS)!r})\n{text}")
    (folder / "fixed.py").write_text((REFERENCES / f"units_{framework}.py").read_text())
    error = "WrongResult" if mark.breaks == "runs" else "AssertionError"
    assert error in run(f"{folder}/faulty.py:{name}").stderr
    fixed = run(f"{folder}/fixed.py:{reference.source.rpartition(':')[2]}")
    assert fixed.returncode == 0, fixed.stderr


def correct_units():
    """One dtype each, in turn. JAX compiles slowly, so it is left to benchmarks/detection.py."""
    members = marked("correct", "units", "units_torch", "folding")
    for turn, (framework, name, function) in enumerate(members):
        dtype = function.mark.dtypes[(turn + 2) % 4 % len(function.mark.dtypes)]
        yield pytest.param(framework, function, dtype, turn, id=f"{framework}-{name}-{dtype}")


@pytest.mark.slow
@pytest.mark.parametrize(("framework", "function", "dtype", "seed"), list(correct_units()))
def test_correct_code_has_no_error(framework, function, dtype, seed):
    options = {"profile": "quick", "seed": seed, **function.mark.options}
    bench = bench_for(function, function.mark.op, framework, dtype, **options)
    assert errors_not_passed(examine(bench)) == {}


def built_in(name, dtype, profile="quick", **options):
    target = BUILT_IN[name]
    options |= {"convention": target.convention, "profile": profile}
    return bench_for(load(target.source), target.op, target.framework, dtype, **options)


def references():
    ops = ("batch_norm", "resnet_unit", "resnet_layer", "fold_batch_norm")
    yield from zip([f"ref-numpy/{op}" for op in ops], cycle(FORMATS))
    yield from zip([f"ref-torch/{op}" for op in ops], reversed(FORMATS), strict=True)
    yield from (("ref-jax/resnet_layer", "float16"), ("ref-jax/fold_batch_norm", "float32"))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dtype"), list(references()))
def test_a_reference_passes_every_property(name, dtype):
    bench = built_in(name, dtype, order=2 * name.startswith("ref-torch"))
    assert set(statuses(examine(bench)).values()) == {"pass"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "prop", "status"),
    [
        ("torch/batch_norm", "float32", "constant_channel", "warn"),
        ("torch/batch_norm", "float32", "views", "fail"),
        ("torch/fold_batch_norm", "float32", "signature", "fail"),
        ("paddle/batch_norm", "float32", "summation", "warn"),
        ("paddle/batch_norm", "float64", "running_statistics", "fail"),
        ("paddle/resnet_unit", "float32", "nan_kept", "warn"),
        ("paddle/fused_resnet_unit", "float32", "accuracy", "unsupported"),
        ("flax/batch_norm", "float32", "accuracy", "fail"),
    ],
)
def test_what_real_libraries_are_known_to_do(name, dtype, prop, status):
    tally = failure_of(built_in(name, dtype), prop)
    assert tally.status == status
    assert status != "unsupported" or "no resnet_unit kernel" in tally.detail


@pytest.mark.slow
def test_a_nan_that_crosses_groups_in_the_gradient_is_a_warning():
    import jax

    def grouped(x, main, z, shortcut, *, groups, **_):
        numbers = ("NHWC", "OHWI", "NHWC")
        sums = jax.lax.conv_general_dilated(
            x, main[0], (1, 1), "VALID", None, None, numbers, groups
        )
        y, statistics = load(BUILT_IN["ref-jax/batch_norm"].source)(sums, *main[1:])
        return jax.nn.relu(y), statistics, None

    benches = bench_for(grouped, "resnet_unit", "jax"), built_in("ref-jax/resnet_unit", "float32")
    assert [failure_of(bench, "independent_groups").status for bench in benches] == ["warn", "pass"]


@pytest.mark.slow
def test_a_finding_is_replayed_from_its_report_until_it_is_fixed(tmp_path):
    kernel = tmp_path / "kernel.py"
    right = (REFERENCES / "units_numpy.py").read_text()
    kernel.write_text(right.replace(" * (n / max(n - 1, 1))", ""))
    options = ["--framework", "numpy", "--dtype", "bfloat16", "--profile", "quick", "--jobs", "1"]
    run, report = audit("kernel.py:resnet_unit", "--op", "resnet_unit", *options, cwd=tmp_path)
    assert run.returncode == 1
    assert report["findings"][0]["explained_by"] == [{"running_variance": "biased"}]
    assert weightcheck("replay", "report.json", cwd=tmp_path).returncode == 1
    kernel.write_text(right)
    assert weightcheck("replay", "report.json", cwd=tmp_path).returncode == 0
