"""mpmath has the last word. Where weightcheck itself is wrong, no target is blamed."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import rows
from own_operations import layer_norm
from support import FORMULAS, QUICK_RENORM, bench_for, bench_of, examine, sweep

import weightcheck
from weightcheck.impls.references import numpy as reference
from weightcheck.oracles import laws, oracle
from weightcheck.oracles.evaluation import pull_back
from weightcheck.oracles.expected import Disagreement, stored
from weightcheck.properties.checks.accuracy import is_accurate
from weightcheck.properties.confirmation import confirmed
from weightcheck.properties.measurement.measurements import arithmetic_model
from weightcheck.properties.trial import Trial

WITH_STATE = ["weight_norm_layer", "max_norm_model", "max_norm_module", "embedding_max_norm"]


@pytest.fixture
def spoil(monkeypatch):
    """Scales what the fast tier gives, for slices from this length up."""

    def spoiled(shortest=0):
        def scaled(result, defined):
            right = stored(result, defined)
            factor = 1.001 if right.value.shape[-1] >= shortest else 1
            return replace(right, value=right.value * factor)

        monkeypatch.setattr(oracle, "stored", scaled)

    return spoiled


@pytest.mark.parametrize("op", FORMULAS + WITH_STATE)
def test_a_spoiled_fast_tier_accuses_no_reference(op, spoil):
    spoil()
    with pytest.raises(Disagreement, match="the fast tier gives"):
        examine(bench_of(f"ref-numpy/{op}", "float32"))


@pytest.mark.parametrize("op", ["weight_norm", "batch_norm", "resnet_unit"])
def test_nor_does_it_on_long_slices_alone(op, spoil):
    spoil(shortest=2000)
    with pytest.raises(Disagreement):
        sweep(bench_of(f"ref-numpy/{op}", "float32"), "accuracy")


@pytest.mark.parametrize("op", ["renorm", "resnet_unit"])
def test_nor_does_it_in_a_derivative(op, monkeypatch):
    def scaled(*arguments):
        return [gradient * 1.001 for gradient in pull_back(*arguments)]

    monkeypatch.setattr(oracle, "pull_back", scaled)
    with pytest.raises(Disagreement, match="gradient"):
        sweep(bench_of(f"ref-torch/{op}", "float32"), "gradient")


def test_nor_does_it_pass_a_target_that_shares_its_mistake(spoil):
    spoil()
    bench = bench_for(lambda *a: reference.weight_norm(*a) * np.float32(1.001), "weight_norm")
    with pytest.raises(Disagreement):
        sweep(bench, "accuracy")


def test_a_spoiled_law_accuses_no_sampler(monkeypatch):
    mass = laws.Normal._mass
    monkeypatch.setattr(laws.Normal, "_mass", lambda *a: mass(*a) * 1.001)
    with pytest.raises(Disagreement, match="mass"):
        sweep(bench_of("ref-numpy/normal", "float32"), "shape")


@pytest.mark.parametrize("op", [*FORMULAS, layer_norm])
def test_a_passing_audit_asks_mpmath(op):
    def by_hand(x, weight, bias, eps):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(
            x.var(-1, keepdims=True) + eps
        ) * weight + bias

    bench = bench_of(f"ref-numpy/{op}", "float32") if op in FORMULAS else None
    tally = sweep(bench or bench_for(by_hand, op, profile="quick"), "accuracy").tallies["accuracy"]
    assert tally.status == "pass" and 0 < tally.confirmed < tally.cases / 8


def test_the_longest_slice_is_no_exception(spoil):
    spoil()
    bench = bench_for(reference.weight_norm, "weight_norm")
    sparse = np.arange(2**17)[None] % 2**16 == 0
    violation = Trial(bench, bench.operation.scaled_to(bench.setting, sparse, 1)).violation(
        is_accurate
    )
    with pytest.raises(Disagreement):
        confirmed(violation, bench.setting.format)


def test_assert_accurate_blames_itself(spoil):
    spoil()
    v, g = np.array([[3.0, 4]]), np.ones((1, 1))
    with pytest.raises(weightcheck.InternalError, match="mpmath"):
        weightcheck.assert_accurate(v / 5, "weight_norm", v, g, 0)


SPOILERS = {
    "mpmath": "from weightcheck.oracles import bounded as b\n"
    "times = b.Bounded.__mul__\n"
    "b.Bounded.__mul__ = lambda x, y: times(x, y).signed(1.001)",
    "ZeroDivisionError": "from weightcheck.properties.measurement import measurements as m\n"
    "m.range_map = lambda *_: 1 / 0",
}


@pytest.mark.parametrize(
    ("cause", "jobs"), [("mpmath", 1), ("mpmath", 2), ("ZeroDivisionError", 1)]
)
def test_the_exit_status_is_4_and_the_report_is_kept(cause, jobs, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SPOILERS[cause])
    asked = ["ref-numpy/renorm", *QUICK_RENORM, "--dtype", "float64", "--jobs", str(jobs)]
    asked += ["--json", "r.json", "--baseline", "b.json", "--update-baseline"]
    run = subprocess.run(
        [sys.executable, "-m", "weightcheck", "audit", *asked],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    report = json.loads((tmp_path / "r.json").read_text())
    assert (run.returncode, report["verdict"], report["findings"]) == (4, "inconclusive", [])
    assert "weightcheck itself failed" in run.stdout and cause in report["internal_errors"][0]
    assert not (tmp_path / "b.json").exists()


def test_python_gets_an_exception(spoil):
    spoil()
    with pytest.raises(weightcheck.InternalError, match="mpmath"):
        weightcheck.audit("ref-numpy/renorm", dtypes="float32", profile="quick")


def test_without_a_longer_long_double_mpmath_tells_how_float64_rounds(monkeypatch):
    monkeypatch.setattr(oracle, "EXTENDED_UP_TO", 0)
    bench = bench_for(rows.weight_norm, "weight_norm", dtype="float64", profile="quick")
    with np.errstate(all="ignore"):
        assert arithmetic_model(bench.operation, bench) == "stepwise"
