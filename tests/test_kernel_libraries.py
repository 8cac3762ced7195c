"""Liger and FlagGems as they are: right kernels pass, and their faults are found by generation."""

from dataclasses import replace
from importlib.util import find_spec
from itertools import islice

import pytest
from support import run_script
from test_kernels import built_in, examined, loaded_on  # noqa: F401

from weightcheck.impls.kernels import libraries
from weightcheck.properties.checks.accuracy import matches_oracle
from weightcheck.properties.trial import Trial
from weightcheck.reproduce.scripts import standalone_script

needs_both = pytest.mark.skipif(
    not all(map(find_spec, ["triton", *libraries.INSTALL])), reason="needs Liger and FlagGems"
)


@pytest.mark.slow
@needs_both
@pytest.mark.parametrize("name", ["liger/rms_norm", "liger/layer_norm", "flaggems/rms_norm"])
def test_a_right_kernel_passes_in_bfloat16(name, loaded_on):  # noqa: F811
    with loaded_on(built_in(name, "bfloat16")) as (bench, loaded):
        cases = islice(bench.operation.cases(bench.setting), 0, 30, 3)
        judged = [matches_oracle(Trial(bench, case), "reverse") for case in cases]
    assert loaded.executed != "cpu" and sum(each.informative for each in judged) > 5


@pytest.mark.slow
@needs_both
@pytest.mark.parametrize(
    ("name", "prop", "sign"),
    [
        ("liger/group_norm", "accuracy", lambda case: case.first.min() > 10 * case.first.std()),
        ("flaggems/layer_norm", "gradient", lambda case: case.first.ndim != 2),
        ("flaggems/group_norm", "accuracy", lambda case: case.first.size == 6),
        ("flaggems/weight_norm", "views", lambda case: "v" in case.layouts),
        ("flaggems/batch_norm", "gradient", lambda case: not case.parameters["training"]),
    ],
)
def test_a_fault_is_found(name, prop, sign, loaded_on, tmp_path):  # noqa: F811
    task = built_in(name, "float32")
    with loaded_on(task) as (bench, loaded):
        untuned = replace(bench.setting.profile, configurations=1)  # these fail under each
        bench = replace(bench, setting=replace(bench.setting, profile=untuned))
        witness, violation = examined(bench, prop).tallies[prop].failure
    assert violation.mismatch and sign(witness)
    if name in ("flaggems/group_norm", "flaggems/layer_norm"):
        run = run_script(standalone_script(task, loaded, prop, violation), tmp_path)
        assert run.stderr.splitlines()[-1].startswith("AssertionError")


def test_an_absent_library_is_unsupported_with_its_command(monkeypatch):
    monkeypatch.setattr(libraries, "is_present", lambda _: False)
    with pytest.raises(NotImplementedError, match="pip install --no-deps flag-gems"):
        libraries.imported("flag_gems")
