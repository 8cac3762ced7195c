"""`weightcheck model`."""

import json

import pytest
from support import ROOT, TARGETS, weightcheck

pytestmark = pytest.mark.slow

MODELS, NETWORKS = TARGETS / "models.py", ROOT / "examples" / "networks.py"


@pytest.fixture
def model(tmp_path):
    def run(*arguments):
        done = weightcheck("model", *arguments, "--json", tmp_path / "model.json")
        assert done.stderr == ""
        return done.returncode, json.loads((tmp_path / "model.json").read_text())

    return run


def outcomes(report):
    return {tuple(entry["names"]): entry["outcome"] for entry in report["pairs"]}


def test_a_port_differs_by_default_and_matches_after_the_reset(model):
    status, report = model(f"{NETWORKS}:in_torch", "--against", f"{NETWORKS}:in_paddle")
    differing = [
        a for (a, b), outcome in outcomes(report).items() if outcome == "differs" and a == b
    ]
    assert (status, differing) == (1, [f"{k}.{role}" for k in "034" for role in ("weight", "bias")])

    after = [f"{MODELS}:paddle_after_reset", "--against", f"{MODELS}:torch_after_reset"]
    status, report = model(*after, "--expect", "reset")
    assert (status, list(outcomes(report).values())) == (0, ["matches"] * 8)


def test_pairing_needs_neither_the_same_names_nor_the_same_layout(model):
    status, report = model(f"{MODELS}:flax_after_reset", "--against", f"{MODELS}:one_percent_wide")
    found = outcomes(report)
    assert (status, found.pop(("Dense_0.kernel", "weight"))) == (1, "differs")
    assert list(found.values()) == ["unpaired"] * 7
    assert report["models"][0]["parameters"][0]["schemes"] == ["torch default"]


@pytest.mark.parametrize("framework", ["torch", "paddle", "flax", "keras"])
def test_each_framework_follows_its_own_defaults(model, framework):
    status, report = model(f"{MODELS}:{framework}_zoo", "--expect", framework, "--seeds", 32)
    rows = report["models"][0]["parameters"]
    found = [row["expected"]["outcome"] for row in rows if row["layer"] != "other"]
    assert (status, report["models"][0]["framework"]) == (0, framework)
    assert len(found) >= 7 and set(found) == {"matches"}


def test_laws_are_named_and_trouble_is_flagged(model):
    status, report = model(f"{MODELS}:troubled", "--expect", "keras")
    rows = {row["name"]: row for row in report["models"][0]["parameters"]}
    assert status == 1
    assert {name: row["flags"] for name, row in rows.items() if row["flags"]} == {
        "forgotten": ["never initialized"],
        "lazy.weight": ["never initialized"],
        "first.weight": ["drawn from the same numbers as halved"],
        "turned.weight": ["a copy of first.weight"],
        "cloned.weight": ["a copy of first.weight"],
        "cloned.bias": ["a copy of first.bias"],
    }
    assert (rows["he.weight"]["family"], rows["he.weight"]["schemes"]) == ("normal", ["He normal"])
    assert rows["half_precision.weight"]["schemes"] == ["torch default"]
    families = [rows[name]["family"] for name in ("haar", "skewed", "tiny.weight")]
    assert families == ["orthogonal", "other", None]
    assert rows["he.weight"]["expected"]["outcome"] == "differs"


def test_too_few_values_are_no_pass(model):
    status, report = model(f"{MODELS}:ignores_the_seed")
    (row,) = report["models"][0]["parameters"]
    assert (status, row["values"]) == (3, 6) and "too few values" in row["law"]
    assert "the seed does not change" in report["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([f"{MODELS}:fails"], "no such backbone"),
        ([f"{MODELS}:is_no_model"], "returned int"),
        ([f"{MODELS}:trobled"], "Did you mean 'troubled'?"),
        ([f"{MODELS}"], "file.py:factory"),
        ([f"{MODELS}:troubled", "--expect", "toch"], "Did you mean 'torch'?"),
    ],
)
def test_wrong_usage(arguments, words):
    run = weightcheck("model", *arguments)
    assert run.returncode == 2 and words in run.stderr and "Traceback" not in run.stderr


@pytest.mark.parametrize(("factory", "lost"), [("in_torch", 4), ("in_paddle", 1)])
def test_an_initialization_that_was_written_to_a_derived_weight_is_flagged(model, factory, lost):
    status, report = model(f"{TARGETS / 'wrapped_models.py'}:{factory}", "--seeds", 4)
    flagged = [row for row in report["models"][0]["parameters"] if row["flags"]]
    assert (status, len(flagged)) == (1, lost)
    assert all(row["name"].startswith("lost") and "untouched" in row["flags"][0] for row in flagged)
