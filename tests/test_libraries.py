"""Live faults of real libraries are found by generation, each under its true convention."""

import pytest
from support import audit, bench_of, length, run_script, statuses, sweep, task_for

from weightcheck.impls.catalog import BUILT_IN
from weightcheck.processes.worker import Loaded
from weightcheck.reproduce.scripts import standalone_script


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "prop", "corner"),
    [
        ("torch/_weight_norm", "float64", "second_derivative", None),
        ("torch/_weight_norm", "float16", "gradient_with_graph", "large values"),
        ("torch/_weight_norm", "float32", "large_values", None),
        ("torch/renorm", "float32", "gradient", "maxnorm=0"),
        ("torch/clip_grad_norm_", "float32", "invalid_maxnorm", None),
        ("paddle/renorm", "float32", "accuracy", "p≠2"),
        ("paddle/renorm", "float64", "accuracy", None),
        ("paddle/weight_norm", "float32", "large_values", None),
        ("paddle/clip_grad_norm_", "float32", "invalid_maxnorm", None),
        ("paddle/clip_grad_norm_of_iterator_", "float32", "accuracy", None),
        ("paddle/ClipGradByGlobalNorm_", "float32", "accuracy", "zero limit"),
        ("optax/clip_by_global_norm", "float32", "accuracy", "zero limit"),
        ("paddle/batch_norm", "float32", "accuracy", "single values"),
        ("paddle/batch_norm", "float32", "gradient", "absent arrays"),
        ("flax/weight_norm", "float16", "accuracy", "large values"),
        ("flax/weight_norm", "float16", "gradient", "small values"),
        ("flax/nnx_weight_norm", "float32", "large_values", None),
        ("equinox/weight_norm", "float16", "accuracy", "large values"),
        ("keras/MaxNorm", "float16", "accuracy", "large values"),
        ("keras/MaxNorm", "float32", "legal_slices", None),
        ("optax/clip_by_global_norm", "float32", "invalid_maxnorm", None),
    ],
)
def test_a_fault_is_found_and_shrunk(name, dtype, prop, corner):
    failures = sweep(bench_of(name, dtype, order=2), prop).failures
    witnesses = [tally.failure[0] for tally in failures if corner in (None, *tally.corners)]
    assert witnesses and witnesses[0].first.size <= 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "torch/clamp",
        "torch/clip_grad_norm_of_iterator_",
        "paddle/weight_norm",
        "paddle/clip",
        "paddle/clip_grad_norm_",
        "paddle/L1Decay_",
        "paddle/L2Decay_",
        "optax/projection_box",
        "optax/add_decayed_weights",
        "keras/NonNeg",
    ],
)
def test_sound_code_is_accurate_under_its_convention(name):
    assert statuses(sweep(bench_of(name, "float32"), "accuracy")) == {"accuracy": "pass"}


def test_keras_is_told_to_keep_float64():
    assert statuses(sweep(bench_of("keras/NonNeg", "float64"), "signature")) == {
        "signature": "pass"
    }


def test_paddle_has_gradients_and_says_what_it_has_no_kernel_for():
    assert statuses(sweep(bench_of("paddle/weight_norm", "float32"), "gradient")) == {
        "gradient": "pass"
    }
    for name, dtype in (("paddle/renorm", "float16"), ("paddle/L1Decay_", "bfloat16")):
        (tally,) = sweep(bench_of(name, dtype), "accuracy").tallies.values()
        assert tally.status == "unsupported"
        assert "is not registered" in tally.obstacle and "Hint" not in tally.obstacle


@pytest.mark.slow
def test_the_script_of_a_binding_needs_only_its_library(tmp_path):
    name = "paddle/clip_grad_norm_of_iterator_"
    _, report = audit(name, "--dtype", "float32", "--profile", "quick", cwd=tmp_path)
    assert "AssertionError" in run_script(report["findings"][0]["script"], tmp_path).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "prop"),
    [
        ("paddle/batch_norm", "float32", "gradient"),
        ("paddle/resnet_unit", "float32", "running_statistics"),
        ("paddle/spectral_norm_hook", "float64", "signature"),
        ("paddle/embedding", "float32", "accuracy"),
        ("paddle/normal", "float32", "views"),
        ("torch/_weight_norm", "float16", "gradient_with_graph"),
    ],
)
def test_a_script_is_short_and_ends_in_its_own_assertion(name, dtype, prop, tmp_path):
    target = BUILT_IN[name]
    task = task_for(target.op, target.framework, dtype, target.source, in_place=target.in_place)
    failures = sweep(bench_of(name, dtype, order=2), prop).failures
    assert failures
    for tally in failures:
        script = standalone_script(task, Loaded("cpu", ()), prop, tally.failure[1])
        run = run_script(script, tmp_path)
        assert run.stdout and "\nAssertionError: " in run.stderr, script
        assert length(script) <= 25
