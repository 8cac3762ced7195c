"""Layers under spectral norm."""

from itertools import cycle

import pytest
from support import TARGETS, bench_for, examine, marked, run_script, statuses, task_for
from test_layers import actions, built_in, failure, sweeping

from weightcheck.impls.catalog import BUILT_IN
from weightcheck.processes.worker import Loaded
from weightcheck.reproduce.scripts import standalone_script

LAYER = "spectral_norm_layer"
FAULTY = {name: (framework, f) for framework, name, f in marked("faulty", "spectral_layers")}


def faulty_bench(name):
    framework, wrapper = FAULTY[name]
    return bench_for(wrapper, LAYER, framework), wrapper.mark


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found_and_shrunk(name):
    bench, mark = faulty_bench(name)
    case, _ = failure(bench, mark.breaks)
    assert case.first.size <= mark.elements
    assert len(case.parameters["steps"]) <= 4
    assert bench.operation.is_valid(case, bench.setting)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, (_, f) in FAULTY.items() if f.mark.explained_by])
def test_a_convention_that_would_pass_is_named(name):
    bench, mark = faulty_bench(name)
    assert examine(sweeping(bench)).tallies[mark.breaks].explained_by == [mark.explained_by]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "wrapper", "dtype"),
    [
        pytest.param(framework, wrapper, dtype, id=name)
        for (framework, name, wrapper), dtype in zip(
            marked("correct", "spectral_layers"), cycle(("float64", "bfloat16", "float16"))
        )
    ],
)
def test_correct_code_passes_every_property(framework, wrapper, dtype):
    bench = bench_for(wrapper, LAYER, framework, dtype, profile="quick", **wrapper.mark.options)
    assert set(statuses(examine(bench)).values()) == {"pass"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prop", "steps"),
    [
        ("torch/spectral_norm_hook", "copy", "wrap forward copy"),
        (
            "torch/spectral_norm_parametrization",
            "independent_copy",
            "wrap copy remove run_original",
        ),
        ("paddle/SpectralNorm", "vectors", "wrap forward"),
        ("paddle/SpectralNorm", "gradient", "wrap train"),
        ("keras/SpectralNormalization_stateless", "vectors", "wrap forward"),
    ],
)
def test_a_library_fault_comes_with_its_shortest_sequence(name, prop, steps):
    case, _ = failure(built_in(name), prop)
    assert actions(case) == steps


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fixed"),
    [
        ("ForgetsItsStep", "InDouble"),
        ("LearnsItsVectors", "InAModule"),
        ("StartsFromOnes", "InDouble"),
    ],
)
def test_a_script_fails_while_the_fault_lasts(name, fixed, tmp_path):
    bench, mark = faulty_bench(name)
    _, violation = failure(bench, mark.breaks)

    def run(source):
        task = task_for(LAYER, FAULTY[name][0], source=f"{TARGETS}/{source}")
        script = standalone_script(task, Loaded("cpu", ()), mark.breaks, violation)
        return run_script(script, tmp_path)

    assert "AssertionError" in run(f"faulty_spectral_layers.py:{name}").stderr
    assert (done := run(f"correct_spectral_layers.py:{fixed}")).returncode == 0, done.stderr


@pytest.mark.slow
def test_the_script_of_a_thawed_weight_asks_the_layer(tmp_path):
    prop, target = "frozen_after_removal", BUILT_IN["torch/spectral_norm_hook"]
    _, violation = failure(built_in(target.name), prop)
    task = task_for(LAYER, "torch", source=target.source)
    script = standalone_script(task, Loaded("cpu", ()), prop, violation)
    assert "AssertionError" in run_script(script, tmp_path).stderr
    mended = script.replace("got, right =", "layer.weight.requires_grad_(False)\ngot, right =")
    assert run_script(mended, tmp_path).returncode == 0
