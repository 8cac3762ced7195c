"""Kernels in real workers. WEIGHTCHECK_TEST_DEVICE=cuda runs the same tests on a GPU."""

import json
import linecache
import os
import pickle
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from runpy import run_path
from types import SimpleNamespace

import numpy as np
import pytest
from support import (
    HAS_TRITON,
    NO_TRITON,
    ROOT,
    TARGETS,
    needs_triton,
    run_script,
    task_for,
)

from weightcheck.api import wrap
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.guard_bands import Overrun
from weightcheck.planning import tasks
from weightcheck.planning.options import Options
from weightcheck.processes.worker_pool import Pool
from weightcheck.properties.checks.accuracy import matches_oracle
from weightcheck.properties.outcomes import Unsupported
from weightcheck.properties.trial import Trial
from weightcheck.report.storage import case_from_data, case_to_data
from weightcheck.reproduce.scripts import standalone_script
from weightcheck.running import probing
from weightcheck.running.examination import Examination
from weightcheck.running.runner import Runner

pytestmark = pytest.mark.slow

DEVICE = os.environ.get("WEIGHTCHECK_TEST_DEVICE", "cpu")
EXECUTED = "interpreted" if DEVICE == "cpu" else "gpu"
without_a_gpu = pytest.mark.skipif(DEVICE != "cpu", reason="it is about the interpreter")


@pytest.fixture(scope="module")
def loaded_on():
    pool = Pool(3, timeout=600)

    @contextmanager
    def load(task):
        if task.target.framework == "torch" and not HAS_TRITON:
            pytest.skip(NO_TRITON)
        with pool.session(task.target, DEVICE) as session, np.errstate(all="ignore"):
            yield probing.bench_for(session, task.operation, task.setting)

    yield load
    pool.close()


def own(function, dtype="float32", framework="torch"):
    """Under one name for each framework, so that they share a worker."""
    file = {"torch": "triton_kernels", "jax": "pallas_kernels"}[framework]
    source = f"{TARGETS}/{file}.py:{function}"
    task = task_for("weight_norm", framework, dtype, source, order=0, device=DEVICE)
    return replace(task, target=replace(task.target, name=file))


def built_in(name, dtype):
    (task,) = tasks.of_targets(
        [BUILT_IN[name]], Options(dtypes=[dtype], profile="quick", device=DEVICE)
    )
    return task


def examined(bench, prop):
    examination = Examination(bench)
    examination.audit(only=prop)
    return examination


def first_trial(bench):
    return Trial(bench, next(bench.operation.cases(bench.setting)))


@pytest.mark.parametrize(
    ("name", "dtype", "every"),
    [
        ("ref-triton/weight_norm", "float16", 4),
        ("ref-triton/renorm", "float64", 3),
        ("ref-pallas/weight_norm", "bfloat16", 24),
        ("ref-pallas/renorm", "float32", 19),
    ],
)
def test_a_reference_is_within_budget_forward_and_backward(name, dtype, every, loaded_on):
    with loaded_on(built_in(name, dtype)) as (bench, loaded):
        cases = list(bench.operation.cases(bench.setting))
        longest = max(cases, key=lambda case: max(case.first.shape))
        judged = [matches_oracle(Trial(bench, c), "reverse") for c in [*cases[::every], longest]]
    assert bench.setting.executed == loaded.executed == EXECUTED
    assert sum(each.informative for each in judged) > len(judged) / 2


@pytest.mark.parametrize(("op", "dtype"), [("batch_norm", "float16"), ("resnet_unit", "float32")])
def test_the_reference_stage_is_within_budget(op, dtype, loaded_on):
    wanted = ("accuracy", "running_statistics", "gradient")
    with loaded_on(built_in(f"ref-triton/{op}", dtype)) as (bench, _):
        cases = islice(bench.operation.cases(bench.setting), 0, 40, 5)
        trials = [Trial(bench, case) for case in cases]
        checks = [prop.check for prop in bench.operation.properties if prop.name in wanted]
        assert not any(trial.violation(check) for trial in trials for check in checks)
        assert [any(trial.holds(check) for trial in trials) for check in checks] == [True] * 3


@pytest.mark.parametrize(("op", "dtype"), [("uniform", "float16"), ("normal", "float32")])
def test_a_reference_initializer_follows_its_law(op, dtype, loaded_on):
    with loaded_on(built_in(f"ref-triton/{op}", dtype)) as (bench, _):
        case = bench.operation.case(bench.setting, (257, 263), values=2**18, layout="transposed")
        trial = Trial(bench, case)
        for prop in bench.operation.properties:
            if prop.severity == "error" and prop.applies(bench.setting):
                assert prop.check(trial).informative, prop.name


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_kernel_written_for_a_gpu_passes_and_says_how_it_ran(dtype, loaded_on):
    with loaded_on(own("weight_norm", dtype)) as (bench, loaded):
        for case in islice(bench.operation.cases(bench.setting), 8):
            assert matches_oracle(Trial(bench, case), "value", views=True).informative
    assert loaded.executed == EXECUTED
    assert any("did not run on a GPU. Left out" in n for n in loaded.notes) == (DEVICE == "cpu")


@pytest.mark.parametrize(
    ("function", "framework", "prop", "words", "elements"),
    [
        ("loads_without_a_mask", "torch", "accuracy", "outside its error budget", 3),
        ("stores_without_a_mask", "torch", "runs", "wrote past the end of w_ptr in normalize", 3),
        ("takes_the_length_for_the_stride", "torch", "views", "on a view", 2),
        ("has_a_block_of_three", "torch", "runs", "power of 2", 2),
        ("rounds_the_grid_down", "torch", "accuracy", "not finite", 1),
    ],
)
def test_a_fault_is_found_and_shrunk(
    function, framework, prop, words, elements, loaded_on, tmp_path
):
    task = own(function, framework=framework)
    with loaded_on(task) as (bench, loaded):
        witness, violation = examined(bench, prop).tallies[prop].failure
    assert words in violation.message and witness.first.size <= elements
    if "mask" in function:
        script = standalone_script(task, loaded, prop, violation)
        error = run_script(script, tmp_path).stderr.splitlines()[-1]
        assert error.startswith("AssertionError") or words in error
        if prop == "runs":
            fixed = run_script(script.replace(f":{function}'", ":weight_norm'"), tmp_path)
            assert fixed.returncode == 0, fixed.stderr


@without_a_gpu
@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("calls_a_rare_function", "libdevice's j0"),
        ("uses_assembly", "inline assembly"),
        ("takes_ages", "this many steps"),
        ("insists_on_a_gpu", "CUDA|NVIDIA"),
    ],
)
def test_what_cannot_be_interpreted_is_unsupported(function, words, loaded_on):
    if function == "insists_on_a_gpu" and os.path.exists("/dev/nvidiactl"):
        pytest.skip("it finds its GPU")
    with loaded_on(own(function)) as (bench, _), pytest.raises(Unsupported, match=words):
        first_trial(bench).reply()


def test_a_large_launch_is_judged(loaded_on):
    with loaded_on(own("weight_norm")) as (bench, _):
        case = bench.operation.scaled_to(bench.setting, np.ones((70_000, 2)), 1)
        assert matches_oracle(Trial(bench, case), "value").informative


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (
            "drops_a_tail_in_one",
            "scaled(BLOCK=64, num_warps=4, num_stages=3). Of 3 configurations, 2",
        ),
        ("drops_a_tail_in_the_last_of_many", "BLOCK=64, num_warps=4, num_stages=3). Of 20"),
        ("is_not_reset_after_tuning", "under each of 2 autotune configurations"),
    ],
)
def test_a_finding_names_and_keeps_its_autotune_configuration(function, words, loaded_on, tmp_path):
    with loaded_on(task := own(function)) as (bench, loaded):
        tally = examined(bench, "accuracy").tallies["accuracy"]
        witness, violation = tally.failure
        again = Examination(bench)
        again.replay([(tally.prop, case_from_data(case_to_data(witness)))])
    assert witness.first.size <= 2 and words in again.tallies["accuracy"].cause
    if function == "drops_a_tail_in_one":
        script = standalone_script(task, loaded, "accuracy", violation)
        assert run_script(script, tmp_path).stderr.splitlines()[-1].startswith("AssertionError")
        assert run_script(script.replace("choose(2)", "choose(1)"), tmp_path).returncode == 0


def test_a_kernel_that_is_right_under_each_configuration_passes(loaded_on):
    with loaded_on(own("is_tuned")) as (bench, _):
        trial = first_trial(bench)
        judged = [matches_oracle(trial.under(k), "value") for k in range(3)]
    assert len(trial.under(0).configurations) == 3 and all(each.informative for each in judged)


@without_a_gpu
def test_a_function_beside_a_kernel_is_not_called_interpreted(loaded_on):
    with loaded_on(own("launches_nothing")) as (bench, loaded):
        assert (loaded.executed, bench.setting.profile.name) == ("cpu", "standard")
    assert "launched no kernel" in loaded.notes[0]


def test_a_kernel_that_is_imported_late_is_watched(loaded_on):
    source = f"{TARGETS}/imports_triton_late.py:weight_norm"
    task = task_for("weight_norm", "torch", source=source, order=0, device=DEVICE)
    with loaded_on(task) as (bench, loaded):
        assert matches_oracle(first_trial(bench), "value").informative
    assert loaded.executed == EXECUTED


@needs_triton
def test_the_example_travels_to_a_worker(loaded_on):
    task = own("weight_norm")
    function = run_path(f"{ROOT}/examples/my_kernel.py")["weight_norm"]
    target = wrap(function, Options(op="weight_norm", framework="torch"))
    with loaded_on(replace(task, target=target)) as (bench, loaded):
        assert matches_oracle(first_trial(bench), "value").informative
    assert loaded.executed == EXECUTED


@needs_triton
def test_the_language_means_what_it_means_on_a_gpu():
    command = [sys.executable, TARGETS / "triton_language.py", DEVICE]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    outcomes = json.loads(run.stdout)
    assert len(outcomes) > 15 and not any(outcomes.values()), "".join(outcomes.values())


@needs_triton
def test_a_kernel_without_a_file_keeps_its_source_and_options(tmp_path):
    import triton

    from weightcheck.processes.sending import pickled

    (file := tmp_path / "gone.py").write_text(
        "import triton, triton.language as tl\n"
        "@triton.jit(do_not_specialize=['n'])\n"
        "def kernel(n, BLOCK: tl.constexpr):\n"
        "    return n\n"
    )
    sent = pickled(run_path(str(file))["kernel"], "kernel")
    file.unlink()
    linecache.clearcache()
    kernel = pickle.loads(sent)
    assert isinstance(kernel, triton.JITFunction) and kernel.src.endswith("return n\n")
    assert kernel.params[0].do_not_specialize and "tl" in kernel.fn.__globals__


@needs_triton
@pytest.mark.parametrize(("function", "matmul"), [("matmul", "tf32"), ("exact_matmul", "exact")])
def test_a_product_is_judged_in_the_arithmetic_that_it_uses(function, matmul):
    file = f"{TARGETS}/triton_kernels.py"
    traced = Options(reference=f"{file}:eager_matmul", inputs=f"{file}:matrices").traced
    task = task_for(traced.op, "torch", source=f"{file}:{function}", order=0, device=DEVICE)
    runner = Runner(Options(jobs=1), None)
    with closing(runner.pool), runner._bench(task) as (_, bench, *_):
        cases = islice(bench.operation.cases(bench.setting), 6)
        judged = [matches_oracle(Trial(bench, case), "value") for case in cases]
    assert bench.setting.convention.matmul == matmul and any(x.informative for x in judged)


@needs_triton
def test_the_guard_bands_of_a_gpu_pass_results_on_and_see_an_overrun():
    import torch

    from weightcheck.impls.kernels.triton_launches import between_guard_bands

    def fill(kernel, x, count):
        x.as_strided([int(count)], [1]).fill_(7)

    kernel, x = SimpleNamespace(arg_names=["x", "count"], fn=fill), torch.zeros(4)
    between_guard_bands(fill, kernel, [x], {"count": np.float64(3)})
    assert x.tolist() == [7, 7, 7, 0]
    with pytest.raises(Overrun, match="past the end of x in fill"):
        between_guard_bands(fill, kernel, [x], {"count": np.float64(5)})
