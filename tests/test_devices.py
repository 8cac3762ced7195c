"""What a GPU needs of the harness, as far as a CPU can show it."""

import ctypes
import os
import subprocess
import sys
import threading
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from support import TARGETS, bench_for, needs_triton, run_script, task_for

from weightcheck.impls.adapters import adapter_for
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.failures import trouble_from
from weightcheck.impls.interface import Trouble
from weightcheck.impls.layouts import lay_out
from weightcheck.impls.references.layers_numpy import WeightNormLayer
from weightcheck.processes.worker import Loaded, NoDevice
from weightcheck.processes.worker_pool import GPU_BYTES, Pool, Session
from weightcheck.properties.checks.accuracy import matches_oracle
from weightcheck.properties.trial import Trial
from weightcheck.reproduce.scripts import standalone_script


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("CUDA error: an illegal memory access was encountered", "crashed"),
        ("Triton Error [CUDA]: device-side assert triggered", "crashed"),
        ("INTERNAL: Failed to launch: CUDA_ERROR_ILLEGAL_ADDRESS", "crashed"),
        ("(External) CUDA error(700), an illegal memory access was encountered", "crashed"),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", "unsupported"),
        ("CUDA error: out of memory", "unsupported"),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes", "unsupported"),
        ("Out of memory error on GPU 0", "unsupported"),
        ("RESOURCE_EXHAUSTED: Failed to allocate request for 8GiB on device 0", "unsupported"),
        ("RESOURCE_EXHAUSTED: Shared memory size limit exceeded: requested 262144", "raised"),
        ("No valid triton configs. OutOfResources: out of resource: shared memory", "raised"),
        ("expected a CUDA tensor of rank 2", "raised"),
    ],
)
def test_errors_of_a_gpu_are_told_apart(text, kind):
    trouble = trouble_from(RuntimeError(text), adapter_for("numpy"), "cuda:0")
    assert trouble.kind == kind and text in trouble.detail
    assert trouble.detail.startswith("the GPU is out of memory") == (kind == "unsupported")


def test_an_error_is_told_by_all_of_its_message():
    error = RuntimeError(f"{'before ' * 99} CUDA error: misaligned address {'after ' * 99} why")
    trouble = trouble_from(error, adapter_for("numpy"), "cuda:0")
    assert trouble.kind == "crashed" and trouble.detail.endswith("why")
    assert len(trouble.detail) < 500


@needs_triton
@pytest.mark.slow
def test_a_triton_compile_error_keeps_its_reason():
    run = subprocess.run(
        [sys.executable, TARGETS / "uncompilable.py"],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    direct, called, too_large = run.stdout.splitlines()
    for line in (direct, called):
        assert line.startswith("raised: raised CompilationError") and "…" not in line
        assert "tl.arange(0, 3)" in line and "must be a power of 2" in line
    assert too_large.startswith("raised: raised OutOfResources")


def test_exhausting_the_cpus_memory_stays_a_finding():
    error = RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 8 TiB")
    assert trouble_from(error, adapter_for("numpy"), "cpu").kind == "raised"


@pytest.fixture
def pool():
    yield (pool := Pool(4, timeout=120))
    pool.close()


def test_a_cuda_error_is_followed_by_a_fresh_worker(pool):
    task = task_for("renorm", source=f"{TARGETS}/careless.py:breaks_its_context")
    operation, setting = task.operation, task.setting
    good = operation.scaled_to(setting, [[3, 4]], 1)
    with pool.session(task.target, "cpu") as session:
        with pytest.raises(Trouble, match="illegal memory access"):
            session.run(operation.call(good.with_parameters(maxnorm=0), setting, "value"))
        (result,) = session.run(operation.call(good, setting, "value")).results
    assert result.values.tolist() == [[3, 4]]


@pytest.mark.parametrize("when", ["wrapping", "refusing"])
@pytest.mark.parametrize(
    ("text", "kind"),
    [("CUDA out of memory", "unsupported"), ("CUDA error: device-side assert", "crashed")],
)
def test_a_layer_meets_the_errors_of_a_gpu_as_a_function_does(text, kind, when):
    class Failing(WeightNormLayer):
        def wrap(self, layer, name, dim):
            if when == "wrapping" or f"{name}_g" in layer:
                raise RuntimeError(text)
            return super().wrap(layer, name, dim)

    bench = bench_for(Failing, "weight_norm_layer")
    call = bench.operation.call(next(bench.operation.cases(bench.setting)), bench.setting, "value")
    steps = ("steps", (("wrap", "weight", 0), ("wrap_again", "weight", 0)))
    with pytest.raises(Trouble, match=text) as met:
        bench.run(replace(call, parameters=(*call.parameters[:-1], steps)))
    assert met.value.kind == kind


@pytest.mark.slow
@pytest.mark.parametrize(("name", "workers"), [("torch/renorm", 1), ("compiled/torch.renorm", 2)])
def test_a_compiled_target_never_gets_a_used_worker(name, workers, pool):
    seen = set()
    for _ in range(2):
        with pool.session(BUILT_IN[name], "cpu") as session:
            seen.add(session.worker)
    assert len(seen) == workers


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax"])
def test_a_missing_device_is_named(framework):
    with pytest.raises(LookupError, match=r"GPUs|does not see it|only on the CPU"):
        adapter_for(framework).prepare("cuda:99")


def test_a_missing_device_is_never_replaced_by_the_cpu(pool):
    target = task_for("renorm", source=f"{TARGETS}/careless.py:breaks_its_context").target
    with pytest.raises(NoDevice, match="no device cuda:99"), pool.session(target, "cuda:99"):
        pass


def test_no_more_workers_start_than_the_gpu_has_room_for(pool, monkeypatch):
    loaded = Loaded("cuda:0", (), memory=2 * GPU_BYTES + 1)
    monkeypatch.setattr(Session, "start", lambda _: loaded)
    target, entered = task_for("renorm").target, threading.Event()

    def third():
        with pool.session(target, "cuda"):
            entered.set()

    with pool.session(target, "cuda"):
        with pool.session(target, "cuda"):
            threading.Thread(target=third, daemon=True).start()
            assert not entered.wait(0.2)
        assert entered.wait(60)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("reads_one_too_many", "past the inputs' ends"),
        ("writes_one_too_many", "wrote past the end of x"),
        ("leaves_zeros_unwritten", "free memory"),
    ],
)
def test_poison_shows_a_fault_on_the_cpu_too(name, words, tmp_path):
    import careless

    bench = bench_for(getattr(careless, name), "renorm")
    case = bench.operation.scaled_to(bench.setting, [[3, 4, 0]], 1)
    (prop,) = (p for p in bench.operation.properties if p.name == "repeatable")
    violation = Trial(bench, case).violation(prop.check)
    assert words in violation.message
    task = task_for("renorm", source=f"{TARGETS}/careless.py:{name}")
    script = standalone_script(task, Loaded("cpu", ()), prop.name, violation)
    assert run_script(script, tmp_path).stderr.splitlines()[-1].startswith(("Assert", "Overrun"))


def test_guard_bands_as_on_a_gpu_spare_correct_code_and_catch_a_backward_pass():
    from weightcheck.impls.references.torch import weight_norm

    def overruns_backward(v, g, dim):
        def write(dy):
            ctypes.memset(dy.data_ptr() + dy.nbytes, 0, 1)

        w = weight_norm(v, g, dim)
        if w.requires_grad:
            w.register_hook(write)
        return w

    def violations(function, views):
        bench = bench_for(function, "weight_norm", "torch", "bfloat16", profile="quick")
        bench.run.__self__.always_guarded = True
        trials = (Trial(bench, case) for case in islice(bench.operation.cases(bench.setting), 12))
        return [t.violation(lambda t: matches_oracle(t, "reverse", views)) for t in trials]

    assert not any(violations(weight_norm, views=True))
    for violation in violations(overruns_backward, views=False):
        assert "wrote past the end of cotangent" in violation.message


def test_an_expanded_view_keeps_the_sign_of_each_zero():
    values = np.array([[0.0, -0.0], [0.0, -0.0]], np.float32)
    storage = lay_out(values, "expanded")
    assert storage.strides == (0, 1) and storage.view(storage.memory).tobytes() == values.tobytes()
