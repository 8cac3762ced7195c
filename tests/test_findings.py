"""What a finding says beside its smallest case: how bad it gets, its trigger, and its cause."""

from functools import cache, wraps

import faulty_stories
import faulty_units
import numpy as np
import pytest
from sample_reports import finding, report_of
from support import FORMULAS, TARGETS, audit, bench_for, bench_of, examine, run_script, task_for

from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.interface import Operand
from weightcheck.planning import tasks
from weightcheck.planning.options import Options
from weightcheck.processes.loading import load
from weightcheck.processes.worker import Loaded
from weightcheck.report.faults import causes, distinct_faults
from weightcheck.reproduce.arrays import Writer
from weightcheck.reproduce.dialects import DIALECTS
from weightcheck.reproduce.helpers import unpack
from weightcheck.running import examination as running
from weightcheck.running.findings import findings

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

OF_LAYER_NORM = ("one_pass", "off_far_from_zero", "no_weight_without_a_bias")


@cache
def audited(name, dtype="float32"):
    op = "layer_norm" if name in OF_LAYER_NORM else "rms_norm"
    examination = examine(
        bench_for(getattr(faulty_stories, name), op, dtype=dtype, profile="quick")
    )
    task = task_for(op, dtype=dtype, source=f"{TARGETS}/faulty_stories.py:{name}")
    return next(findings(task, examination, Loaded("cpu", ())))


@pytest.mark.parametrize(
    ("name", "trigger"),
    [
        ("from_rank_3", "rank 3 and up; rank 2 is right"),
        ("every_rank_but_2", "every rank but 2; rank 2 is right"),
        ("every_rank_but_2_and_nan_at_1", "every rank but 2; rank 2 is right"),
        ("odd_lengths", "an odd length; an even length is right"),
        ("vectorized_path", "a length that is a multiple of 8; any other is right"),
        ("many_rows", "more than 2,048 rows; a count of 2,048 is right"),
        ("in_memory_order", "x as a view (transposed); a contiguous x is right"),
        ("no_weight_without_a_bias", "bias=None; a call with a bias is right"),
        ("always", ""),
    ],
)
def test_the_trigger(name, trigger):
    assert audited(name).trigger == trigger


def test_a_trigger_of_two_parts():
    wrong, _ = audited("ragged_tail").trigger.split("; ")
    assert wrong == "more than 64 elements in a slice and a length that is no multiple of 64"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "dtype", "trigger"),
    [
        ("paddle/group_norm", "float32", "a zero in weight; a weight without one is right"),
        ("torch/_weight_norm", "float16", "0.003 and dim=-2; the same slice scaled to about 1 or"),
    ],
)
def test_the_trigger_of_a_real_gradient(target, dtype, trigger, tmp_path):
    _, report = audit(target, "--dtype", dtype, "--profile", "quick", cwd=tmp_path)
    assert trigger in next(x["trigger"] for x in report["findings"] if x["property"] == "gradient")


@pytest.mark.slow
@pytest.mark.parametrize("op", [op for op in FORMULAS if op != "resnet_layer"])
def test_every_operation_bears_the_experiments(op):
    """But for the one whose target builds a layer."""

    def scaled(y):
        return type(y)([scaled(y[0]), *y[1:]]) if isinstance(y, tuple | list) else y + y / 4

    @wraps(right := load(BUILT_IN[f"ref-numpy/{op}"].source))
    def wrong(x, *others, **options):
        y = right(x, *others, **options)
        return scaled(y) if sum(map(np.size, x)) > 5 else y

    inquiry = examine(bench_for(wrong, op, profile="quick")).tallies["accuracy"].inquiry
    assert inquiry.worse[-1].damage > 0.1


def test_shrinking_does_not_erase_the_trigger():
    assert audited("odd_lengths").elements == 3
    assert audited("every_rank_but_2").input.startswith("x=[[[")


@pytest.mark.parametrize(
    ("name", "dtype", "cause"),
    [
        ("one_pass", "float32", "in one pass, as E[x²] − E[x]², in float32"),
        ("narrow_sum", "bfloat16", "accumulates its sum in bfloat16"),
        ("narrow_sum", "float16", "lets a sum overflow float16"),
        ("odd_lengths", "float32", "leaves the last 1 of 3 elements out of its sum"),
        ("first_block", "bfloat16", "leaves the last 1 of 1,025 elements out of its sum"),
        ("fixed_eps", "float32", "takes eps to be 1e-06"),
        ("eps_outside", "float32", "--set eps_position=outside"),
        ("single_precision", "float64", "keeps only the digits of float32"),
    ],
)
def test_a_cause_that_gives_the_targets_values_is_named(name, dtype, cause):
    assert cause in audited(name, dtype).cause


@pytest.mark.parametrize("name", ["slightly_scaled", "off_far_from_zero", "always", "from_rank_3"])
def test_no_cause_is_guessed(name):
    assert audited(name).cause == ""


@pytest.mark.parametrize(
    ("name", "wrong"), [("sums_in_half", "one pass"), ("statistics_in_half", "float32")]
)
def test_a_model_that_makes_no_difference_in_half_precision_is_no_cause(name, wrong):
    bench = bench_for(getattr(faulty_units, name), "batch_norm", dtype="float16", profile="quick")
    failures = examine(bench).failures
    assert failures and not any(wrong in (tally.cause or "") for tally in failures)


@pytest.mark.parametrize(
    ("name", "dtype", "least"), [("narrow_sum", "bfloat16", 1), ("one_pass", "float32", 0.01)]
)
def test_the_worst_case_is_far_worse_than_the_smallest(name, dtype, least):
    found = audited(name, dtype)
    smallest = abs(found.mismatch["observed"] / found.mismatch["right"] - 1)
    worst = abs(found.worst["mismatch"]["observed"] / found.worst["mismatch"]["right"] - 1)
    assert min(worst, found.worst["relative_error"]) > max(least, 4 * smallest)


@pytest.mark.slow
def test_an_error_beside_a_cancelled_result_is_not_taken_for_a_large_one():
    """Its gradient is 1e-13 where it should be 0, beside terms near 1."""
    examination = examine(bench_of("paddle/weight_norm", "float64"))
    worst = examination.tallies["gradient"].inquiry.worse[-1]
    assert worst.violation.mismatch and worst.damage < 1e-6


def test_experiments_cost_a_failing_audit_little_and_a_passing_one_nothing(monkeypatch):
    def calls(function):
        bench, made = bench_for(function, "rms_norm", profile="quick"), []
        run = bench.run
        object.__setattr__(bench, "run", lambda call: made.append(call.mode) or run(call))
        examine(bench)
        return len(made)

    both = (faulty_stories.rms_norm, faulty_stories.ragged_tail)
    passing, failing = map(calls, both)
    monkeypatch.setattr(running, "INQUIRY", 0)
    passing_without, failing_without = map(calls, both)
    assert passing == passing_without and failing_without < failing <= 1.5 * failing_without


def test_faults_are_ranked_by_their_worst_case_and_documented_ones_last():
    def harming(target, error, **fields):
        worst = {"relative_error": error, "input": "x", "mismatch": {"observed": 1, "right": 2}}
        return finding(target, worst=worst, **fields)

    report = report_of(
        harming("torch/a", 1e-6),
        harming("flax/b", 5, documented="It says so."),
        harming("timm/c", 0.94),
        harming("jax/d", 1e-3),
    )
    order = ["timm/c", "jax/d", "torch/a", "flax/b"]
    assert [cause.lead.target for cause in causes(distinct_faults(report.findings))] == order
    assert sorted(order, key=lambda name: str(report).index(f"ERROR  {name}")) == order
    assert "at worst   1 where it should be 2 (relative error 0.94), given x" in str(report)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("odd_lengths", "float32"), ("narrow_sum", "bfloat16"), ("in_memory_order", "float32")],
)
def test_a_script_is_short_prints_both_values_and_passes_once_mended(name, dtype, tmp_path):
    script = audited(name, dtype).script
    assert len(script.splitlines()) <= 18 and len(script) < 1000
    failed = run_script(script, tmp_path)
    assert "AssertionError: more than rounding" in failed.stderr and "is right" in failed.stdout
    assert run_script(script.replace(f".{name}(", ".rms_norm("), tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("values", "most"),
    [
        (np.full((4096, 3), 0.25), 50),
        (np.tile([[3.0, -0.1]], (2048, 5)), 70),
        (np.resize([3.0, 4.0], (5, 1001)), 70),
        (np.eye(1, 5000, 4999) * 7 + 1, 120),
        (np.resize(np.eye(1, 90), (4096, 2)), 120),
        (np.resize(np.eye(1, 90, 70), (4096, 2)), 120),
        (np.tile(np.eye(2, 45, 44) + 2, 100)[:, :4096], 120),
        (np.eye(3, 5000, 40) * [[1], [2], [3]], 130),
        (np.random.default_rng(0).random((20, 20)), np.inf),
        (np.zeros((0, 3)), 50),
        (np.array([np.inf, 1e-30]), 60),
    ],
)
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "strided", "flipped"])
def test_an_array_is_written_exactly_and_a_regular_one_briefly(values, most, layout):
    if layout == "contiguous" or values.size:
        source = Writer(DIALECTS["numpy"]).operand(Operand("x", x := values.astype("f"), layout))
        assert np.array_equal(eval(source, {"np": np, "unpack": unpack}), x)
        assert layout != "contiguous" or len(source) <= most


@pytest.mark.slow
def test_torchs_stalling_bias_gradient_is_shown_at_its_worst(tmp_path):
    import torch

    options = Options(dtypes=["bfloat16"], profile="quick")
    (task,) = tasks.of_targets([BUILT_IN["torch/layer_norm"]], options)
    examination = examine(bench_of("torch/layer_norm", "bfloat16"))
    loaded = Loaded("cpu", (), threads=torch.get_num_threads())
    found = next(f for f in findings(task, examination, loaded) if "bias" in f.message)
    assert found.worst["relative_error"] > 0.8 and " rows; " in found.trigger
    assert "accumulates this gradient in bfloat16" in found.cause
    assert len(found.script.splitlines()) <= 18
    # With 16 threads, each would have too few rows to go wrong.
    script = f"import torch; torch.set_num_threads(16)\n{found.script}"
    assert "AssertionError" in run_script(script, tmp_path).stderr


def test_a_keras_constraint_is_not_differentiated_unless_that_is_asked_for():
    (plain,), (asked,) = (
        tasks.of_targets([BUILT_IN["keras/MaxNorm"]], Options(dtypes=["float32"], order=order))
        for order in (None, 1)
    )
    assert (plain.setting.order, asked.setting.order) == (0, 1)
