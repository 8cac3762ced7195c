"""Beyond 2³¹ elements: with a narrower index, without memory, and on a GPU that is only named."""

import threading
from contextlib import closing
from dataclasses import replace
from math import prod

import jax
import numpy as np
import pytest
import restricted
import torch
import wrapping
from support import (
    FORMULAS,
    TARGETS,
    bench_for,
    bench_of,
    run_script,
    statuses,
    sweep,
    task_for,
    traced,
)
from support import weightcheck as command
from torch.utils._python_dispatch import TorchDispatchMode

import weightcheck
from weightcheck.impls.adapters import adapter_for
from weightcheck.impls.execution import bound
from weightcheck.impls.interface import Reply, Trouble
from weightcheck.processes.worker_pool import Pool
from weightcheck.properties.case import PROFILES
from weightcheck.properties.operation import Bench
from weightcheck.properties.outcomes import Unsupported
from weightcheck.properties.trial import Trial
from weightcheck.report.storage import to_json
from weightcheck.running import gpu_memory, probing

GIB = 2**30
WHOLE = ("spectral_norm", "clip_global_norm", "resnet_unit", "resnet_layer")


def narrow(bench, **more):
    return replace(bench, setting=replace(bench.setting, index_bits=wrapping.BITS, **more))


def by_default(bench):
    return sweep(narrow(bench, huge=True), "huge_shapes").tallies["huge_shapes"]


def violations(function, shape, framework="numpy"):
    """On each case of the shape, without shrinking."""
    bench = narrow(bench_for(function, "rms_norm", framework, shapes=[shape]))
    (prop,) = (prop for prop in bench.operation.properties if prop.name == "given_shapes")
    return [Trial(bench, case).violation(prop.check) for case in prop.cases(bench.setting)]


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (wrapping.reads_signed, (2**9 + 1, 2**12)),
        (wrapping.reads_signed, (2099, 1000)),
        (wrapping.reads_unsigned, (2**7 + 1, 2**15)),  # eight sampled rows divide the wrap
        (wrapping.reads_unsigned, (3, 1399, 1000)),
        (wrapping.reads_bytes, (2**5 + 1, 2**15)),
        (wrapping.loses_the_carry, (5000, 1000)),  # in one row alone
        (wrapping.loses_the_carry, (2, 300, 7001)),
        (wrapping.writes_unsigned, (4197, 1000)),
    ],
)
def test_every_case_shows_a_wrapped_offset(function, shape):
    found = violations(function, shape)
    assert len(found) == 3 and all(x and x.kind == "inaccurate" for x in found)


def test_a_wrap_in_the_backward_pass_alone_shows():
    found = violations(wrapping.backward_reads_signed, (2099, 1000), "torch")
    assert found and all("the gradient for x is outside" in x.message for x in found)


def test_wide_offsets_pass():
    bench = bench_for(wrapping.correct, "rms_norm", shapes=[(3, 1399, 1000)])
    assert statuses(sweep(narrow(bench), "given_shapes")) == {"given_shapes": "pass"}
    assert (tally := by_default(bench)).status == "pass" and tally.informative == 3


@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize("shape", [(2**20 + 9, 4096), (150_001, 30_000), (9, 100_003, 5000)])
def test_both_sides_of_each_wrap_are_sampled(framework, shape):
    setting = (task := task_for("rms_norm", framework)).setting
    case = next(task.operation.of_shape(shape, setting))
    places = [case.sample.get(("rows", k), (n, range(n)))[1] for k, n in enumerate(shape[:-1])]
    rows = np.ravel_multi_index(np.ix_(*places), shape[:-1])
    for first in (2**29, 2**30, 2**31, 2**32):
        assert (first - 1) // shape[-1] in rows and -(-first // shape[-1]) in rows


@pytest.mark.parametrize("domain", [{}, {"rank": 4, "length_multiple": 24}])
@pytest.mark.parametrize("op", FORMULAS)
def test_default_shapes_lie_just_beyond_and_inside_the_domain(op, domain):
    task = task_for(op, "torch", "float16", domain=domain)
    operation, setting = task.operation, task.setting
    cases = list(operation.huge_cases(setting))
    assert len(cases) == (0 if op in WHOLE else 3)
    for case in cases:
        shape = operation.full_shape(case, setting)
        assert prod(shape) - prod(shape[1:]) > 2**31 and prod(shape) < 1.1 * 2**31
        assert operation.in_range(case, setting) and operation.in_domain(case, setting)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *(f"ref-numpy/{op}" for op in FORMULAS if op not in WHOLE),
        *("ref-torch/renorm_", "ref-torch/batch_norm"),
    ],
)
def test_references_pass_at_the_default_shapes(name):
    tally = by_default(bench_of(name, "float32"))
    assert tally.status == "pass" and tally.cases == 3


@pytest.mark.slow
def test_a_traced_reference_has_default_shapes():
    def reference(x, weight):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight

    op = traced(reference, np.ones((5, 7), "float32"), np.ones(7, "float32"))
    assert by_default(bench_for(reference, op)).status == "pass"
    wraps = bench_for(lambda x, weight: wrapping.reads_signed(x, weight, 1e-6), op)
    (prop,) = (prop for prop in op.properties if prop.name == "huge_shapes")
    assert Trial(narrow(wraps), next(prop.cases(narrow(wraps).setting))).violation(prop.check)


def in_reverse(function, framework, shape):
    """The expression of a call with a gradient, and its operands."""
    task = task_for("clip_values", framework)
    call = task.operation.call(
        next(task.operation.of_shape(shape, task.setting)), task.setting, "reverse"
    )
    f = bound(function, adapter_for(framework), call.expression, ["x"], call.parameters)
    return f, *(x.values for x in call.operands)


def test_torch_makes_the_arrays_on_their_device():
    """A meta tensor has no memory, so it cannot go by way of the host."""
    shape, made, seen = (2**20 + 3, 4096), [], []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            y = func(*args, **(kwargs or {}))
            if not func.is_view and isinstance(y, torch.Tensor) and "view" not in str(func):
                made.append(y.numel())
            return y

    def target(x, low, high):
        seen.append((x.shape, x.device.type, x.is_contiguous()))
        return x

    f, *arrays = in_reverse(target, "torch", shape)
    x, cotangent = (torch.from_numpy(x).to("meta") for x in arrays)
    with Counting():
        adapter_for("torch").reverse(f, [x], cotangent, [])
    assert seen == [(shape, "meta", True)]
    # x and the cotangent. While it is watched, torch scatters into a copy of the zeros.
    assert 2 * prod(shape) < sum(made) < 3.3 * prod(shape)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2**20 + 3, 4096), (2**31 + 99,)])
def test_xla_compiles_the_arrays_into_little_memory(shape):
    f, x, cotangent = in_reverse(jax.numpy.clip, "jax", shape)
    compiled = adapter_for("jax").together.lower(f, [x], cotangent).compile()
    assert 1 <= compiled.memory_analysis().temp_size_in_bytes / (4 * prod(shape)) < 8


def test_a_gradient_that_does_not_fit_is_no_pass():
    def run_out(gradient):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 8.00 GiB")

    def kernel(x, weight, eps):
        y = torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)
        if y.requires_grad:
            y.register_hook(run_out)
        return y

    bench = bench_for(kernel, "rms_norm", "torch", shapes=[(4100, 256)])
    tally = sweep(bench, "given_shapes").tallies["given_shapes"]
    assert tally.status == "unsupported" and "4100x256 did not fit in memory" in tally.detail


def test_a_default_shape_may_be_refused():
    tally = by_default(bench_for(restricted.only(lambda x, *_: x.size < 2**21), "rms_norm"))
    assert tally.status == "unsupported" and "was declined" in tally.detail


@pytest.fixture
def pool():
    with closing(Pool(2, 30)) as pool:
        yield pool


def on_a_gpu(session, task, memory, run=None):
    loaded = replace(session.loaded, device="cuda:0", memory=memory)
    bench = Bench(task.operation, task.setting, run or session.run)
    bench, loaded = gpu_memory.with_gpu_memory(session, bench, loaded)
    return bench, " ".join(loaded.notes)


def task_of(op="rms_norm", profile="deep"):
    return task_for(op, source=f"{TARGETS / 'wrapping.py'}:correct", profile=profile)


def test_the_deep_profile_gets_them_where_there_is_room(pool):
    with pool.session(task_of().target, "cpu") as session:
        assert not probing.bench_for(session, task_of().operation, task_of().setting)[
            0
        ].setting.huge
        for task, gib, is_huge, words in [
            (task_of(), 8, False, "needs about 20.6 GiB, and the GPU has 6.0 GiB for it."),
            (task_of(), 21, False, "has 19.0 GiB for it. Try --jobs 1."),
            (task_of(), 24, True, ""),
            (task_of(), 3, True, ""),  # as a worker sees it while another holds huge arrays
            (task_of(profile="standard"), 80, False, ""),
            (task_of("spectral_norm"), 80, False, "no such shape that can be sampled."),
        ]:
            bench, note = on_a_gpu(session, task, gib * GIB)
            assert bench.setting.huge == is_huge
            assert note.endswith(words) and bool(note) == bool(words)


def test_a_shape_too_large_for_the_gpu_is_left_out_untried(pool):
    task = task_of(profile="quick")
    with pool.session(task.target, "cpu") as session:
        bench, _ = on_a_gpu(session, task, 8 * GIB, run=pytest.fail)
        bench = replace(bench, setting=replace(bench.setting, shapes=((2**20, 4096),)))
        tally = sweep(bench, "given_shapes").tallies["given_shapes"]
    assert tally.status == "unsupported" and "1048576x4096 did not fit" in tally.detail


@pytest.mark.slow
def test_workers_take_turns_and_give_the_memory_back(pool):
    task, events, refused = task_of(), [], threading.Event()

    def small_call(call):
        if "given back" not in events:
            refused.set()
            raise Trouble("unsupported", "the GPU is out of memory")
        return Reply(())

    def huge_case():
        with second.room(20 * GIB):
            events.append(
                f"turn, with the first worker {'alive' * (process.poll() is None) or 'gone'}"
            )

    with pool.session(task.target, "cpu") as one, pool.session(task.target, "cpu") as other:
        first, second = on_a_gpu(one, task, 24 * GIB)[0], on_a_gpu(other, task, 0, small_call)[0]
        third, process = on_a_gpu(other, task, 0, small_call)[0], one.worker.process
        threads = [
            threading.Thread(target=huge_case),
            threading.Thread(target=lambda: events.append(third.run(None))),
        ]
        with first.room(20 * GIB), first.room(20 * GIB):
            for thread in threads:
                thread.start()
            assert refused.wait(60)
            events.append("given back")
        for thread in threads:
            thread.join()
        assert events[0] == "given back"
        assert set(map(str, events[1:])) == {"turn, with the first worker gone", str(Reply(()))}
        case = next(task.operation.cases(task.setting))
        assert Trial(first, case).reply().results and not one.notes  # in a fresh worker

        with pytest.raises(Unsupported), first.room(20 * GIB):
            one.patience["hung"] = 0
            raise Unsupported
        assert one.patience["hung"]


@pytest.mark.slow
def test_a_finding_says_its_shape_and_can_be_reproduced(tmp_path, monkeypatch):
    def as_if_deep_on_a_gpu(session, bench, loaded):
        deep, gpu = (
            narrow(bench, profile=PROFILES["deep"]),
            replace(loaded, device="cuda:0", memory=GIB),
        )
        huge = gpu_memory.with_gpu_memory(session, deep, gpu)[0]
        return narrow(huge, profile=bench.setting.profile), loaded

    monkeypatch.setattr(probing, "with_gpu_memory", as_if_deep_on_a_gpu)
    target = f"{TARGETS / 'wrapping.py'}:reads_signed"
    options = {"dtypes": "float32", "profile": "quick", "jobs": 1}
    report = weightcheck.audit(target, "rms_norm", "numpy", **options)
    (finding,) = report.failing
    assert finding.property == "huge_shapes" and finding.confirmed
    assert finding.message.startswith("at shape 513x4096") and finding.elements <= 2 * 4096
    assert "offsets do not fit in 22 bits" in finding.cause
    assert "AssertionError" in run_script(finding.script, tmp_path).stderr
    (tmp_path / "report.json").write_text(to_json(report))
    assert command("replay", "report.json", cwd=tmp_path).returncode == 1
