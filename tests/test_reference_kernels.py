"""The kernels for RMS norm and layer norm, and Pallas's overruns, in real workers.

WEIGHTCHECK_TEST_DEVICE=cuda runs the same tests on a GPU.
"""

import numpy as np
import pytest
import test_kernels
from support import run_script
from test_kernels import EXECUTED, built_in, examined, first_trial, own, without_a_gpu

from weightcheck.properties.case import Case
from weightcheck.properties.checks.accuracy import matches_oracle
from weightcheck.properties.trial import Trial
from weightcheck.reproduce.scripts import standalone_script

pytestmark = pytest.mark.slow

loaded_on = test_kernels.loaded_on


def case_of(bench, shape, scale=1.0, without=(), wide=()):
    """Random values. The parameters may be left out, or be in the accumulator's format."""
    random, format = np.random.default_rng(0), bench.setting.format
    arrays = {"x": format.round(scale * random.normal(1, 1, shape))}
    for name in [*bench.operation.tensors][1:]:
        if name not in without:
            own_format = format.accumulator if name in wide else format
            arrays[name] = own_format.round(random.normal(size=shape[-1]))
    arrays["cotangent"] = format.round(random.normal(size=shape))
    return Case(arrays, {"eps": 1e-5})


@pytest.mark.parametrize(
    ("name", "dtype", "huge"),
    [
        ("ref-triton/rms_norm", "float64", 1e200),
        ("ref-triton/layer_norm", "bfloat16", 1e30),
        ("ref-pallas/rms_norm", "float16", 1e4),
    ],
)
def test_a_norm_is_within_budget_forward_and_backward(name, dtype, huge, loaded_on):
    with loaded_on(built_in(name, dtype)) as (bench, loaded):
        cases = [
            case_of(bench, (2, 3, 5), huge, wide=["weight"]),  # whose squares overflow
            case_of(bench, (3, 4100), without=["bias"]),  # several tiles in a row
            case_of(bench, (4100, 3), wide=["bias"]),  # and in a column
            case_of(bench, (7,), 1e-3, without=["weight"]),  # where eps matters
        ]
        for case in cases:
            for mode in ("reverse", "value"):  # in this order, JAX compiles once
                assert matches_oracle(Trial(bench, case), mode).informative
    assert loaded.executed == EXECUTED


def test_a_pallas_kernel_with_both_masks_passes(loaded_on):
    with loaded_on(own("weight_norm", framework="jax")) as (bench, loaded):
        assert matches_oracle(first_trial(bench), "value").informative
    assert loaded.executed == EXECUTED


@without_a_gpu
def test_a_pallas_store_without_a_mask_is_found_and_shrunk(loaded_on, tmp_path):
    task = own("stores_without_a_mask", framework="jax")
    with loaded_on(task) as (bench, loaded):
        witness, violation = examined(bench, "runs").tallies["runs"].failure
    assert witness.first.size == 3 and violation.kind == "overran"
    script = standalone_script(task, loaded, "runs", violation)
    failed = run_script(script, tmp_path)
    assert failed.returncode
    assert "wrote past the end of axis 1 of w_ref in normalize" in failed.stderr
    fixed = run_script(script.replace(":stores_without_a_mask'", ":weight_norm'"), tmp_path)
    assert fixed.returncode == 0, fixed.stderr
