"""A pass is earned: by an audit, and by `assert_accurate`."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rows
import torch
from sample_reports import report_of
from support import TARGETS, bench_for, bench_of, sweep

import weightcheck
from weightcheck import AccuracyWarning, UsageError, assert_accurate
from weightcheck.gate.shards import merge
from weightcheck.impls.interface import Trouble
from weightcheck.impls.references import units_numpy
from weightcheck.oracles import judging
from weightcheck.planning import job
from weightcheck.properties.ops.renorm import Renorm
from weightcheck.properties.ops.weight_norm import WeightNorm
from weightcheck.render import junit, markdown
from weightcheck.report.records import Shard
from weightcheck.report.storage import read_report

QUICK = {"profile": "quick", "dtypes": "float32"}


def declining(when):
    def weight_norm(v, g, dim):
        if when(v, g):
            raise NotImplementedError("not this one")
        return rows.weight_norm(v, g, dim)

    return weight_norm


def test_a_target_that_takes_only_tiny_slices_is_inconclusive():
    report = weightcheck.audit(declining(lambda v, g: v.size > 16), "weight_norm", "numpy", **QUICK)
    assert report.verdict == "inconclusive" and "more than 256 elements" in str(report)


@pytest.mark.parametrize(("longest", "status"), [(256, "inconclusive"), (2049, "pass")])
def test_tiny_is_up_to_256_elements_of_a_slice(longest, status):
    kernel = declining(lambda v, g: v.size // g.size > longest)
    bench = bench_for(kernel, "weight_norm", profile="quick")
    assert sweep(bench, "accuracy").tallies["accuracy"].status == status


@pytest.mark.parametrize("op", ["clip_values", "batch_norm", "normal", "max_norm_module"])
def test_so_it_is_in_each_family(op):
    bench = bench_of(f"ref-numpy/{op}", "float32")

    def run(call):
        if call.inputs[0].values.size > 256:
            raise Trouble("unsupported", "too large")
        return bench.run(call)

    assert sweep(replace(bench, run=run), "runs").tallies["runs"].status == "inconclusive"


def test_the_last_line_says_what_share_was_judged_and_strict_wants_all(tmp_path):
    kernel, path = declining(lambda v, g: v.ndim == 5), tmp_path / "r.json"
    report = weightcheck.audit(kernel, "weight_norm", "numpy", json=path, **QUICK)
    runs = report.results[0]
    share = round(100 * runs.cases / (runs.cases + runs.unsupported))
    assert report.ok and 80 < share < 100 and f"judged {share}% of" in str(report).splitlines()[-1]
    strict = replace(read_report(path), strict=True, findings=[])
    assert strict.verdict == "fail" and f"declined {runs.unsupported} of" in strict.reasons[0]


@pytest.mark.slow
def test_a_target_that_declines_everything_does_not_pass_beside_a_good_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("never.py").write_text("def f(*_): raise NotImplementedError('never')")
    Path("pyproject.toml").write_text(
        '[tool.weightcheck]\nop = "renorm"\nframework = "numpy"\njobs = 1\n'
        f'targets = ["never.py:f", "{TARGETS}/rows.py:renorm"]'
    )
    report = weightcheck.audit(json="r.json", **QUICK)
    assert report.verdict == json.loads(Path("r.json").read_text())["verdict"] == "inconclusive"
    assert report.reasons == ["Nothing was checked of never.py:f in float32."]
    assert all("Nothing was checked of never" in x.render(report) for x in (junit, markdown))


def test_a_derivative_that_was_asked_for_must_be_checked():
    report = weightcheck.audit(rows.renorm, "renorm", "numpy", order=1, **QUICK)
    assert report.verdict == "inconclusive" and "of rows:renorm for the gradient" in str(report)


def two_audits(**unchecked):
    """Of two targets in one dtype. Nothing was checked of the second."""
    report = report_of(clean=["a", "b"])
    first, *_, second = report.summaries
    first = replace(first, named=unchecked.get("named", []))
    second = replace(second, dtype=unchecked.pop("dtype", first.dtype), status="unsupported")
    summaries = [first, replace(second, **unchecked)]
    return replace(report, summaries=summaries, results=[], targets=[{"name": "a"}, {"name": "b"}])


@pytest.mark.parametrize(
    ("unchecked", "verdict"),
    [
        ({}, "pass"),
        ({"own": True}, "inconclusive"),
        ({"named": ["dtype"]}, "pass"),
        ({"named": ["dtype"], "dtype": "float16"}, "inconclusive"),
    ],
)
def test_a_built_in_may_lack_what_another_has(unchecked, verdict):
    assert two_audits(**unchecked).verdict == verdict


def test_a_shard_leaves_a_whole_target_to_the_merged_report():
    part = replace(two_audits(own=True), shard=Shard(1, 1, "plan", [0, 1]))
    assert (part.verdict, merge([(Path(), part)]).verdict) == ("pass", "inconclusive")


def test_a_parents_table_serves_a_folder_whose_own_file_has_none(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[tool.weightcheck]\ntargets = ["ref-numpy/renorm"]')
    (tmp_path / "part").mkdir()
    (tmp_path / "part/pyproject.toml").write_text('[project]\nname = "part"')
    monkeypatch.chdir(tmp_path / "part")
    assert {task.target.name for task in job.of_names([], {}).tasks} == {"ref-numpy/renorm"}


def test_a_property_with_its_own_cases_needs_one_and_any_other_eight():
    bench = bench_of("ref-numpy/batch_norm", "float32")
    assert sweep(bench, "long_batches").tallies["long_batches"].needed == 1
    assert sweep(bench, "runs").tallies["runs"].needed == 8


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def outcome(*arguments, **keywords):
    """What `assert_accurate` comes to: "pass", or its warning or its error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", AccuracyWarning)
        try:
            assert_accurate(*arguments, **keywords)
        except (AssertionError, AccuracyWarning) as error:
            return f"{type(error).__name__}: {error}"
    return "pass"


@pytest.mark.parametrize("size", [2**21 + 1, pytest.param(25_600_000, marks=pytest.mark.slow)])
def test_a_wrong_result_fails_however_long_its_sum(size):
    x = normal(size)
    y = x / np.float32(np.linalg.norm(x.astype(float)))
    assert outcome([y], "clip_global_norm", [x], 1) == "pass"
    for factor in (1.7, 0.3, 1.01)[: 1 if size > 2**22 else None]:
        assert "AssertionError" in outcome([y * np.float32(factor)], "clip_global_norm", [x], 1)


@pytest.mark.parametrize("size", [2**20 + 2, pytest.param(5_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("mean", [0, 1.5])
def test_so_does_a_batch_norm_that_is_one_percent_off(size, mean):
    one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
    arguments = normal(size, 1, 1, 1) + np.float32(mean), one, zero, zero, one
    y, _ = units_numpy.batch_norm(*arguments, momentum=0.9, eps=1e-5, layout="NHWC", training=True)
    assert outcome(y, "batch_norm", *arguments) == "pass"
    assert "AssertionError" in outcome(y * np.float32(1.01), "batch_norm", *arguments)


def test_a_result_that_only_a_loose_bound_admits_draws_a_warning():
    v, g = normal(4, 36864), np.ones((4, 1), np.float32)
    w = rows.weight_norm(v, g, 0)
    assert outcome(w, "weight_norm", v, g, 0) == "pass"
    with pytest.warns(AccuracyWarning, match="far less accurate than blocked sums") as caught:
        assert_accurate(w * np.float32(1.0005), "weight_norm", v, g, 0)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("spoiled", "words"), [(1, "pass"), (7, "AccuracyWarning: weight_norm")])
def test_so_does_one_of_which_much_was_not_judged(spoiled, words):
    v, g = normal(8, 5), np.ones((8, 1), np.float32)
    v[:spoiled, 0] = np.nan
    assert outcome(rows.weight_norm(v, g, 0), "weight_norm", v, g, 0).startswith(words)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("op", [WeightNorm, Renorm])
def test_the_screen_and_the_oracle_give_one_verdict_at_a_dtypes_ends(op, dtype, monkeypatch):
    format, rng = bench_for(None, op.name, dtype=dtype).setting.format, np.random.default_rng(0)
    ends = (format.min_exponent - 3, format.min_exponent + 2, 0, 0, format.max_exponent - 2)
    asked = []
    for _ in range(150):
        size, length = 2.0 ** rng.choice(ends, 2)
        x = format.round(rng.uniform(0.3, 1, (2, rng.choice([2, 300]))) * size)
        others = [format.round([[length]] * 2), 0] if op is WeightNorm else [2, 0, length]
        exact = getattr(rows, op.name)(x.astype(float), *others)
        off = 1 + format.roundoff * rng.choice([0, 0, 5, 30, 200])
        asked.append((format.round(exact * off), op.name, x, *others))

    def verdicts():
        return [outcome(*arguments).partition(":")[0] for arguments in asked]

    of_the_oracle = verdicts()
    monkeypatch.setattr(judging, "AT_ONCE", 0)
    assert verdicts() == of_the_oracle
    assert {*of_the_oracle} == {"pass", "AccuracyWarning", "AssertionError"}


def test_arguments_may_come_by_keyword():
    v, g, w = np.float32([[3, 4]]), np.float32([[5]]), np.float32([[3, 4]])
    assert_accurate(w, "weight_norm", v, g, dim=0)
    assert_accurate(w, "renorm", maxnorm=6, dim=0, p=2, x=v)
    with pytest.raises(UsageError, match="got dim twice"):
        assert_accurate(w, "weight_norm", v, g, 0, dim=0)
    with pytest.raises(UsageError, match="no dim"):
        assert_accurate(w, "weight_norm", v, g=g)


def test_a_meta_tensor_is_named():
    v, g = torch.empty(1, 2, device="meta"), torch.ones(1, 1)
    with pytest.raises(UsageError, match="v is on the meta device"):
        assert_accurate(torch.ones(1, 2), "weight_norm", v, g, 0)
