"""MLX's adapter, references and bindings."""

from itertools import cycle

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from support import audit, bench_for, bench_of, examine, run_script, statuses, sweep

from weightcheck import assert_accurate
from weightcheck.impls.adapters import mlx as adapter
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.references.normalization_mlx import layer_norm, rms_norm
from weightcheck.oracles.formats import FORMATS
from weightcheck.strategies import arguments

REFERENCES = [name for name in BUILT_IN if name.startswith("ref-mlx/")]


@pytest.mark.parametrize("dtype", FORMATS)
def test_an_array_keeps_its_dtype_and_bits(dtype):
    format = FORMATS[dtype]
    values = np.array([[0.1, -0.0], [np.inf, format.smallest_normal / 2]]).astype(format.dtype).T
    array = adapter.put(values, "cpu")
    assert adapter.describe(array) == (dtype, "cpu")
    assert adapter.read(array).tobytes() == values.tobytes()


@pytest.mark.parametrize("mode", ["value", "reverse", "forward", "second"])
def test_a_mode_leaves_no_work_for_later(mode):
    x = mx.ones(2**16)
    mx.eval(x)
    results = getattr(adapter, mode)(lambda x: mx.exp(x * x), [x], x, [x])
    mx.synchronize()
    before = mx.get_active_memory()
    mx.eval(results)
    assert mx.get_active_memory() <= before


def test_each_of_several_outputs_gets_its_own_cotangent():
    x, cotangents = mx.array(3.0), [mx.array(c) for c in (100.0, 10.0, 1.0)]
    _, gradient = adapter.reverse(lambda x: [mx.stop_gradient(x), x, x], [x], cotangents, [])
    assert gradient.item() == 11


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dtype"), list(zip(REFERENCES, cycle(FORMATS))))
def test_a_reference_passes_every_property(name, dtype):
    assert set(statuses(examine(bench_of(name, dtype, order=2))).values()) == {"pass"}


def test_a_wrong_derivative_is_found_in_the_mode_that_has_it():
    def kernel(x, weight, eps):
        forward = mx.custom_function(lambda x: rms_norm(x, None, eps))
        forward.jvp(lambda x, dx: dx)
        return forward(x) if weight is None else (forward(x) * weight).astype(x.dtype)

    bench = bench_for(kernel, "rms_norm", "mlx", profile="quick")
    assert statuses(sweep(bench, "gradient")) == {"gradient": "pass"}
    assert statuses(sweep(bench, "forward_mode")) == {"forward_mode": "fail"}


def test_a_kernel_for_the_gpu_is_unsupported():
    def kernel(x, weight, eps):
        launch = mx.fast.metal_kernel("empty", ["x"], ["y"], "")
        sizes = {"grid": (1, 1, 1), "threadgroup": (1, 1, 1)}
        return launch(inputs=[x], output_shapes=[x.shape], output_dtypes=[x.dtype], **sizes)[0]

    bench = bench_for(kernel, "rms_norm", "mlx", profile="quick")
    assert statuses(sweep(bench, "accuracy")) == {"accuracy": "unsupported"}


@pytest.mark.filterwarnings("ignore::weightcheck.AccuracyWarning")
@settings(max_examples=10)
@given(arguments("layer_norm", "mlx"))
def test_its_arrays_are_drawn_and_judged(drawn):
    assert isinstance(drawn[0], mx.array)
    with adapter.precision(""):
        assert_accurate(layer_norm(*drawn), "layer_norm", *drawn)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prop"),
    [
        ("GroupNorm", "accuracy"),
        ("GroupNorm_pytorch_compatible", "accuracy"),
        ("LayerNorm", "accuracy"),
        ("RMSNorm", "accuracy"),
        ("BatchNorm", "running_statistics"),
        ("clip_grad_norm", "accuracy"),
        ("fans", "accuracy"),
    ],
)
def test_sound_code_is_right_under_its_convention(name, prop):
    assert statuses(sweep(bench_of(f"mlx/{name}", "float32"), prop)) == {prop: "pass"}


@pytest.mark.slow
def test_a_fault_is_found_and_its_script_needs_only_mlx(tmp_path):
    _, report = audit(
        "mlx/clip_grad_norm", "--dtype", "bfloat16", "--profile", "quick", cwd=tmp_path
    )
    (error,) = (finding for finding in report["findings"] if finding["severity"] == "error")
    assert error["property"] == "gradient"
    assert "AssertionError" in run_script(error["script"], tmp_path).stderr
