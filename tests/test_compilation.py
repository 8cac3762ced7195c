"""The references compile for a GPU without one, and compiled targets run compiled code."""

import json
import os
import re
import subprocess
import sys
from functools import partial
from math import inf

import pytest
from support import ROOT, TARGETS, bench_for, needs_triton

from weightcheck.properties.checks.accuracy import matches_oracle
from weightcheck.properties.outcomes import Unsupported
from weightcheck.properties.trial import Trial

# The approximate instructions that oracles/gpu.py has figures for.
BUDGETED = {"div.full", "div.approx", "rcp.approx", "sqrt.approx", "rsqrt.approx"}
BUDGETED |= {"ex2.approx", "lg2.approx"}


@pytest.mark.slow
@needs_triton
def test_every_triton_kernel_compiles_for_sm_90(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, TARGETS / "cross_compile.py", "bfloat16"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    compiled = json.loads(run.stdout)
    assert {each["kernel"] for each in compiled} == {
        f"{file.stem}.{name}"
        for file in (ROOT / "impls/kernels").glob("triton_*.py")
        for name in re.findall(r"@triton.jit\ndef (\w+_kernel)", file.read_text())
    }
    for each in compiled:
        assert ".target sm_90" in each["ptx"] and each["cubin"] > 0
        assert set(re.findall(r"\w+\.(?:approx|full)", each["ptx"])) <= BUDGETED


@pytest.mark.parametrize(
    ("dtype", "p", "shape"),
    [("float32", None, (3, 5000)), ("bfloat16", inf, (70, 3)), ("float16", 1.5, (3, 5000))],
)
def test_the_pallas_kernels_lower_for_cuda(dtype, p, shape):
    import jax

    from weightcheck.impls.kernels import pallas_norms

    def both_passes(x):
        renorm = partial(pallas_norms.renorm, p=p, dim=0, maxnorm=1.0)
        f = renorm if p else lambda v: pallas_norms.weight_norm(v, v[:, :1], 0)
        return jax.vjp(f, x)[1](x)

    traced = jax.jit(both_passes).trace(jax.ShapeDtypeStruct(shape, dtype))
    assert traced.lower(lowering_platforms=("cuda",)).as_text().count("xla.gpu.triton") == 2


@pytest.mark.slow
def test_a_compiled_target_answers_only_from_compiled_code():
    """With the back end that traces and differentiates as the default does, but emits no C++."""
    import torch

    from weightcheck.impls.kernels.compiled import compiled
    from weightcheck.impls.references.torch import renorm

    bench = bench_for(compiled(renorm, "aot_eager"), "renorm", "torch")
    case = bench.operation.scaled_to(bench.setting, [[3, 4, 5], [0.1, 0.2, 0.3]], 1.0)
    assert matches_oracle(Trial(bench, case), "reverse").informative
    with torch.compiler.set_stance("force_eager"), pytest.raises(Unsupported, match="no compiled"):
        Trial(bench, case).reply()
