"""The TF32 that is in force on a mock of a GPU is detected, judged as such and reported."""

import os
from dataclasses import replace
from itertools import islice
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest
from support import TARGETS, bench_for, task_for, traced

from weightcheck.impls.adapters import adapter_for
from weightcheck.planning.options import Options
from weightcheck.processes import inspection
from weightcheck.processes.worker import Loaded
from weightcheck.processes.worker_pool import Session
from weightcheck.running import arithmetic
from weightcheck.running.runner import Runner

BOTH, CUDNN = {"matmul", "convolution"}, {"convolution"}


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 1.2.3\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    return SimpleNamespace(name="a mock", device_kind="a mock", major=9, compute_capability="9.0")


def facts(framework):
    return inspection.gpu(adapter_for(framework), framework, "cuda:0")


@pytest.fixture
def torch(gpu, monkeypatch):
    import torch

    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (5, 8))
    yield torch
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = True, False


def test_torchs_settings_are_read(torch, gpu, monkeypatch):
    defaults = "matmul False, convolution True"
    assert facts("torch") == (
        {"gpu": "a mock", "driver": "1.2.3", "torch tf32": defaults},
        5,
        CUDNN,
    )
    torch.backends.cuda.matmul.allow_tf32 = True
    assert facts("torch")[2] == BOTH
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    assert facts("torch")[2] == {"matmul"}
    for override, steps in (("0", set()), ("1", BOTH)):
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", override)
        assert facts("torch")[2] == steps
    gpu.major = 7
    assert not facts("torch")[2]


def test_jaxs_settings_are_read(gpu, monkeypatch):
    import jax

    gpu.memory_stats = dict
    monkeypatch.setattr(adapter_for("jax"), "find_device", lambda _: gpu)
    assert facts("jax")[2] == BOTH
    for precision, steps in (("high", BOTH), ("highest", set()), ("float32", set())):
        with jax.default_matmul_precision(precision):
            assert facts("jax")[2] == steps
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert facts("jax")[2] == {"matmul"}


@pytest.mark.slow
def test_paddles_settings_are_read_and_its_layers_run_without_tf32(gpu, monkeypatch):
    paddle = pytest.importorskip("paddle")
    from weightcheck.impls.references.layers_paddle import WeightNormLayer

    gpu.total_memory, seen = 8, []
    monkeypatch.setattr(paddle.device.cuda, "get_device_properties", lambda _: gpu)
    adapter_for("paddle").start_libraries("cpu")

    class Looking(WeightNormLayer):
        def wrap(self, *arguments):
            seen.append(facts("paddle")[2])
            return super().wrap(*arguments)

    assert "error" not in str(first_life(Looking, "paddle"))
    assert seen and not any(seen) and facts("paddle")[2] == CUDNN
    monkeypatch.setattr(paddle.base.core, "globals", lambda: {"FLAGS_cublas_allow_tf32": True})
    assert facts("paddle")[2] == BOTH


def first_life(layer, framework):
    bench = bench_for(layer, "weight_norm_layer", framework)
    case = next(bench.operation.cases(bench.setting))
    return bench.run(bench.operation.call(case, bench.setting, "value")).facts["steps"]


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        ("cudnn.conv", "fp32_precision", "ieee"),
        ("cudnn", "allow_tf32", False),
        ("cuda.matmul", "fp32_precision", "tf32"),
        ("cuda.matmul", "allow_tf32", True),
    ],
)
def test_a_torch_layer_may_use_either_switch_and_runs_without_tf32(owner, name, value, torch):
    from weightcheck.impls.references.layers_torch import WeightNormLayer

    setattr(owner := attrgetter(owner)(torch.backends), name, value)
    seen = set()

    class Looking(WeightNormLayer):
        def wrap(self, *arguments):
            getattr(owner, name)  # torch raises if its switches disagree
            seen.add((torch.backends.cudnn.enabled, "matmul" in facts("torch")[2]))
            return super().wrap(*arguments)

    assert all("state" in step for step in first_life(Looking, "torch"))
    assert seen == {(False, False)}
    assert getattr(owner, name) == value and torch.backends.cudnn.enabled


def test_only_the_steps_of_an_operation_count():
    def judged(op, steps, **keys):
        loaded = Loaded("cuda:0", (), tf32=frozenset(steps))
        return arithmetic.as_in_force(task_for(op, set=keys), loaded).setting.convention.matmul

    product = traced(lambda x, w: x @ w, np.ones((3, 4), "f"), np.ones((4, 5), "f"))
    assert judged("resnet_unit", CUDNN) == judged("resnet_layer", {"matmul"}) == "tf32"
    assert judged(product, {"matmul"}) == judged(product, (), matmul="tf32") == "tf32"
    assert judged(product, CUDNN) == judged("resnet_unit", ()) == "exact"
    assert judged("batch_norm", BOTH) == judged("resnet_unit", BOTH, matmul="exact") == "exact"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "judged", "words"),
    [
        ({}, "tf32", "was judged with matmul=tf32, since"),
        ({"matmul": "exact"}, "exact", "as declared, although"),
    ],
)
def test_a_report_says_what_a_unit_was_judged_under(keys, judged, words, monkeypatch):
    start = Session.start
    on_a_gpu = {"executed": "gpu", "tf32": frozenset(CUDNN)}
    monkeypatch.setattr(Session, "start", lambda session: replace(start(session), **on_a_gpu))
    source = f"{TARGETS}/faulty_units.py:tf32_products"
    task, runner = task_for("resnet_unit", source=source, set=keys), Runner(Options(jobs=1))

    def first_cases(examination):
        operation, setting = examination.bench.operation, examination.bench.setting
        (accuracy,) = (prop for prop in operation.properties if prop.name == "accuracy")
        few = replace(accuracy, cases=lambda _: islice(operation.cases(setting), 24), shrinks=False)
        monkeypatch.setattr(operation, "properties", [few])
        examination.audit(only="accuracy")

    report = runner.each(lambda task: runner.examine(task, first_cases), [task])
    assert [r.status for r in report.results] == ["pass" if judged == "tf32" else "fail"]
    assert report.targets[0]["keys"]["matmul"] == judged
    assert any(words in note for note in report.notes)
    assert any("Winograd" in note for note in report.notes) == (judged == "exact")
    assert all("--set matmul=exact" in finding.command for finding in report.findings)


def test_the_jax_reference_leaves_no_convolution_to_xla():
    import jax

    from weightcheck.impls.references.units_jax import resnet_unit

    def total(x, filter):
        return resnet_unit(x, (filter, None, None, *np.ones((2, 4), "f")), groups=2)[0].sum()

    gradient = jax.jit(jax.grad(total, (0, 1)))
    text = gradient.lower(np.ones((2, 5, 5, 4), "f"), np.ones((4, 3, 3, 2), "f")).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert "stablehlo.convolution" not in text
    assert len(products) == 3 and all("[HIGHEST, HIGHEST]" in line for line in products)
