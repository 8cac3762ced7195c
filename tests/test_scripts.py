"""A standalone script fails on the faulty function, and passes on a correct one in its place."""

import pytest
from support import TARGETS, bench_for, length, marked, run_script, task_for

from weightcheck.processes.loading import load
from weightcheck.processes.worker import Loaded
from weightcheck.reproduce.scripts import standalone_script
from weightcheck.running.examination import Examination

FAULTY = {name: (framework, function) for framework, name, function in marked("faulty")}
REFERENCES = TARGETS.parents[1] / "impls" / "references"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prop", "dtype"),
    [
        ("squeezes", None, None),
        ("returns_float32", None, "bfloat16"),
        ("drops_the_tail_of_a_block", None, "bfloat16"),
        ("maxnorm_is_narrowed", None, None),
        ("infinity_is_a_power_like_any", "bounded", None),
        ("assumes_row_major_memory", None, None),
        ("writes_into_a_reshaped_copy", None, None),
        ("writes_between_the_strides", None, None),
        ("ignores_the_offset", None, None),
        ("rounds_at_random", None, None),
        ("nan_ends_it_early", None, None),
        ("rescales_what_it_should_keep", None, None),
        ("divides_by_the_rms", None, "float64"),
        ("forgets_the_root", None, None),
        ("goes_half_way", None, None),
        ("overwrites_its_input", None, None),
        ("reuses_its_buffer", None, None),
        ("caches_the_norm_by_identity", None, None),
        ("loses_the_sign_of_g", "accuracy", "float16"),
        ("p_is_truncated", "invalid_maxnorm", None),
        ("norm_is_detached", None, "bfloat16"),
        ("backward_assumes_a_dense_cotangent", None, None),
        ("tangent_passes_straight_through", None, "float64"),
    ],
)
def test_script(name, prop, dtype, tmp_path):
    framework, function = FAULTY[name]
    mark = function.mark
    prop, dtype = prop or mark.breaks, dtype or mark.dtypes[0]
    examination = Examination(bench_for(function, mark.op, framework, dtype, **mark.options))
    examination.audit(only=prop)
    _, violation = examination.tallies[prop].failure

    def run(source):
        task = task_for(mark.op, framework, dtype, source, **mark.options)
        return run_script(standalone_script(task, Loaded("cpu", ()), prop, violation), tmp_path)

    assert "AssertionError" in run(f"{TARGETS}/faulty_{framework}.py:{name}").stderr
    # A copy under another name, as a user would take it.
    (tmp_path / "fixed.py").write_text((REFERENCES / f"{framework}.py").read_text())
    fixed = run(f"{tmp_path}/fixed.py:{mark.op}{'_' * mark.options.get('in_place', 0)}")
    assert fixed.returncode == 0, fixed.stderr


def test_a_script_finds_a_nan_that_needs_used_memory(tmp_path):
    """The faulty function stands for an allocator whose first blocks are clean."""
    (tmp_path / "late.py").write_text(
        f"import itertools, sys; sys.path.append({str(TARGETS)!r})\n"
        "import rows\n"
        "calls = itertools.count()\n"
        "def renorm(*arguments):\n"
        "    return rows.renorm(*arguments) * (1 if next(calls) < 5 else float('nan'))\n"
    )
    source = f"{tmp_path}/late.py:renorm"
    examination = Examination(bench_for(load(source), "renorm"))
    examination.audit(only="accuracy")
    _, violation = examination.tallies["accuracy"].failure
    task = task_for("renorm", source=source)
    script = standalone_script(task, Loaded("cpu", ()), "accuracy", violation)
    assert "got nan" in run_script(script, tmp_path).stdout and length(script) <= 15


def test_a_script_for_a_swallowed_nan_is_short(tmp_path):
    sound = f"import sys; sys.path.append({str(TARGETS)!r})\nimport numpy as np, rows\n"
    for name, x in [("swallows", "np.nan_to_num(x)"), ("keeps", "x")]:
        renorm = f"def renorm(x, *rest):\n    return rows.renorm({x}, *rest)\n"
        (tmp_path / f"{name}.py").write_text(sound + renorm)
    examination = Examination(bench_for(load(f"{tmp_path}/swallows.py:renorm"), "renorm"))
    examination.audit(only="nan_kept")
    _, violation = examination.tallies["nan_kept"].failure

    def run(name):
        task = task_for("renorm", source=f"{tmp_path}/{name}.py:renorm")
        script = standalone_script(task, Loaded("cpu", ()), "nan_kept", violation)
        assert length(script) <= 16, script
        return run_script(script, tmp_path)

    assert "AssertionError: a NaN in x" in run("swallows").stderr
    assert run("keeps").returncode == 0
