"""The normalization family: the references hold, and live faults of real libraries are found."""

import numpy as np
import pytest
import torch
from support import bench_of, statuses, sweep

from weightcheck.impls.adapters import adapter_for
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.processes.loading import load

X, PAIR, FOUR = np.ones((2, 4), "f"), np.ones(2, "f"), np.ones(4, "f")


def call(name, *arguments):
    target = BUILT_IN[name]
    adapter = adapter_for(target.framework)
    placed = (adapter.put(x, "cpu") if isinstance(x, np.ndarray) else x for x in arguments)
    return load(target.source)(*placed)


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax", "paddle"])
def test_a_reference_names_the_invalid_argument(framework):
    for op, arguments, name in [
        ("rms_norm", (X, PAIR, 1e-5), "weight"),
        ("rms_norm", (X, None, -1e-5), "eps"),
        ("layer_norm", (X, FOUR, PAIR, 1e-5), "bias"),
        ("add_rms_norm", (X, FOUR, None, 1e-5), "residual"),
        ("group_norm", (X, 3, None, None, 1e-5), "groups"),
        ("l2_normalize", (X, 2, 1e-5), "dim"),
        ("spectral_norm", (X, FOUR, FOUR, 1, 1e-5), "u"),
        ("spectral_norm", (X, PAIR, FOUR, -1, 1e-5), "steps"),
    ]:
        with pytest.raises(ValueError, match=f"^{name} "):
            call(f"ref-{framework}/{op}", *arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "prop"),
    [
        ("torch/group_norm", "float16", "gradient_with_graph"),
        ("torch/group_norm", "float32", "views"),  # one pass where channels are last
        ("torch/layer_norm", "float16", "gradient"),  # 1/√(var + eps) is saved in float16
        ("torch/normalize", "float16", "accuracy"),
        ("paddle/group_norm", "float32", "accuracy"),  # a one-pass variance
        ("paddle/group_norm", "float32", "gradient"),  # wrong where a weight is zero
        ("paddle/normalize", "float32", "gradient"),  # its backward pass adds eps to the norm
        ("paddle/spectral_norm", "float32", "gradient"),
        ("paddle/spectral_norm", "float32", "vectors"),  # they never advance
        ("flax/layer_norm", "float32", "accuracy"),  # a one-pass variance
    ],
)
def test_a_fault_is_found_and_shrunk(name, dtype, prop):
    failures = sweep(bench_of(name, dtype), prop).failures
    assert failures and min(tally.failure[0].first.size for tally in failures) <= 4


@pytest.mark.slow
def test_torch_sums_the_bias_gradient_in_bfloat16():
    """Each thread has a sum of its own, which stops growing at 256."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        failures = sweep(bench_of("torch/layer_norm", "bfloat16"), "gradient").failures
    finally:
        torch.set_num_threads(threads)
    assert any("gradient for bias" in tally.failure[1].message for tally in failures)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "torch/spectral_norm",
        "torch/utils_spectral_norm",
        "paddle/spectral_norm",
        "paddle/utils_spectral_norm",
        "flax/spectral_norm",
        "flax/layer_norm_two_pass",
    ],
)
def test_a_library_is_accurate_under_its_convention(name):
    assert statuses(sweep(bench_of(name, "float32"), "accuracy")) == {"accuracy": "pass"}
