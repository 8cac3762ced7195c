"""The references compile for a GPU without one, and compiled targets run compiled code."""

import json
import os
import re
import subprocess
import sys
import warnings
from functools import partial
from math import inf

import pytest
from support import ROOT, TARGETS, audit, bench_for, needs_triton, run_script

from weightcheck.impls.catalog import BUILT_IN
from weightcheck.processes.loading import load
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


def lowered_for_cuda(function, *arguments):
    """Without a GPU, JAX 0.11 must be told of one. JAX 0.10 assumes this one."""
    from jax import jit, sharding

    facts = {"device_kind": "NVIDIA H100", "num_cores": None, "platform": "gpu"}
    mesh = sharding.AbstractMesh((), (), abstract_device=sharding.AbstractDevice(**facts))
    with sharding.use_abstract_mesh(mesh), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The Pallas Triton backend is deprecated")
        return jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("op", "dtype", "shape", "arguments", "kernels"),
    [
        ("weight_norm", "float32", (3, 5000), lambda x: (x[:, :1], 0), 2),
        ("renorm", "bfloat16", (70, 3), lambda x: (inf, 0, 1.0), 2),
        ("renorm", "float16", (3, 5000), lambda x: (1.5, 0, 1.0), 2),
        ("rms_norm", "bfloat16", (3, 5000), lambda x: (x[0], 1e-5), 3),
        ("rms_norm", "float32", (5000, 1), lambda x: (x[0], 0.0), 3),
    ],
)
def test_the_pallas_kernels_lower_for_cuda(op, dtype, shape, arguments, kernels):
    import jax

    function = load(BUILT_IN[f"ref-pallas/{op}"].source)

    def both_passes(x):
        return jax.vjp(lambda x: function(x, *arguments(x)), x)[1](x)

    text = lowered_for_cuda(both_passes, jax.ShapeDtypeStruct(shape, dtype))
    assert text.count("xla.gpu.triton") == kernels


def test_the_triton_back_end_adds_no_mask_to_a_ragged_block(capsys):
    """The premise of our Pallas interpreter."""
    from jax import ShapeDtypeStruct, numpy
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import triton as plgpu

    def fill(y_ref):
        y_ref[...] = numpy.ones((1, 4))

    launch = partial(pl.pallas_call, compiler_params=plgpu.CompilerParams(), debug=True)
    block = pl.BlockSpec((1, 4), lambda row: (row, 0))
    lowered_for_cuda(launch(fill, ShapeDtypeStruct((2, 3), "float32"), grid=2, out_specs=block))
    # Four pointers and their values. A mask would be a third operand.
    assert re.search(r"tt.store %\w+, %\w+ : tensor<1x4x!tt.ptr", capsys.readouterr().out)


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


@pytest.mark.slow
def test_a_fault_that_needs_an_earlier_compilation_shows_in_its_script(tmp_path, monkeypatch):
    """torch's compiled backward pass keeps the first maxnorm. No other p explains that."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    flags = "compiled/torch.renorm", "--dtype", "float32", "--profile", "quick"
    _, report = audit(*flags, cwd=tmp_path)
    errors = [f for f in report["findings"] if f["severity"] == "error"]
    assert errors and not any("takes p" in f["cause"] for f in errors)
    for finding in {f["property"]: f for f in errors}.values():
        assert "AssertionError: more than" in run_script(finding["script"], tmp_path).stderr
