"""Shards, and `weightcheck report`."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from support import TARGETS, holds
from support import weightcheck as command

import weightcheck
from weightcheck import UsageError
from weightcheck.gate.shards import declaration_in, merge
from weightcheck.planning import job
from weightcheck.report.storage import read_report, to_json

CONFIG = """
[tool.weightcheck]
profile = "quick"
dtypes = "float32"
jobs = 1
targets = [
    { target = "idle.py:renorm", op = "renorm", framework = "numpy" },
    "ref-numpy/constant",
    "ref-numpy/renorm",
]
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("shards")).joinpath("pyproject.toml").write_text(CONFIG)
    (folder / "idle.py").write_text("def renorm(x, *_): return x.copy()")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, shard in (("whole", None), ("1", "1/2"), ("2", "2/2")):
            weightcheck.audit(shard=shard, json=f"{name}.json")
    return folder


@pytest.mark.slow
def test_shards_merge_to_the_whole_run(run):
    outputs = ["--json", "m.json", "--html", "m.html", "--markdown", "m.md", "--junit", "m.xml"]
    merged = command("report", "2.json", "1.json", *outputs, cwd=run)
    whole = json.loads((run / "whole.json").read_text())
    assert whole["findings"] and whole["disagreements"]
    assert json.loads((run / "m.json").read_text()) == whole
    assert merged.returncode == 1 and merged.stdout.endswith("The HTML report is m.html\n")
    assert all("idle.py:renorm" in (run / name).read_text() for name in ("m.html", "m.md"))
    assert ElementTree.parse(run / "m.xml").find(".//failure") is not None


def test_a_missing_shard_is_no_pass(run):
    report = read_report(run / "2.json")
    merged = merge([(run, report)])
    assert (report.verdict, merged.verdict) == ("pass", "inconclusive")
    assert "Shard 1/2 is missing" in str(merged)


def test_reports_that_do_not_belong_together_are_refused(run):
    first, second, whole = (read_report(run / f"{name}.json") for name in ("1", "2", "whole"))
    for reports, words in (
        ((first, second, first), "shard 1/2 is repeated"),
        ((first, replace(second, seed=1)), "differ in seed"),
        ((whole, second), "ref-numpy/constant in float32 is repeated"),
    ):
        with pytest.raises(UsageError, match=words):
            merge([(run, report) for report in reports])


def test_one_target_may_come_from_runs_of_different_orders(run):
    first = read_report(run / "2.json")
    second = replace(
        first,
        targets=[first.targets[0] | {"order": 2}],
        summaries=[replace(first.summaries[0], dtype="float64")],
        results=[],
        shard=None,
    )
    (target,) = merge([(run, first), (run, second)]).targets
    assert [declaration_in(dtype, target)["order"] for dtype in ("float32", "float64")] == [0, 2]


def test_a_report_of_format_1_is_written_again_as_it_was():
    path = TARGETS.parent / "stored/report-1.json"
    old, new = json.loads(path.read_text()), json.loads(to_json(merge([(path, read_report(path))])))
    assert holds(new, old)


@pytest.mark.parametrize(
    ("pattern", "count"), [("*", 7), ("ref-numpy/renorm*", 8), ("*/renorm", 3)]
)
def test_each_task_is_in_one_shard(pattern, count):
    def labels(**shard):
        return [(*task.label.values(),) for task in job.of_names([pattern], shard).tasks]

    shards = [labels(shard=f"{number}/{count}") for number in range(1, count + 1)]
    assert all(shards) and sorted(label for shard in shards for label in shard) == sorted(labels())
