"""[tool.weightcheck], and how it combines with the command line."""

import codecs
import re
from pathlib import Path

import pytest

from weightcheck import UsageError
from weightcheck.planning import job

TABLE = """
[tool.weightcheck]
baseline = "ci/baseline.json"  # naïve
profile = "quick"
dtypes = ["float32", "float64"]
set = { eps = 1e-6 }

[[tool.weightcheck.targets]]
target = "src/kernels.py:renorm"
op = "renorm"
framework = "numpy"
in-place = true
set = { eps_mode = "max" }

[[tool.weightcheck.targets]]
target = "ref-numpy/w*_norm"
dtypes = "float16"
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(text=TABLE, *names, **options):
    Path("pyproject.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return job.of_names(names, job.given(**options))


def labels(work):
    return [(unit.target.name, unit.setting.format.name) for unit in work.tasks]


@pytest.mark.parametrize(
    "saved",
    [
        TABLE.encode(),
        codecs.BOM_UTF8 + TABLE.replace("\n", "\r\n").encode(),
        TABLE.encode("utf-16"),
    ],
    ids=["plain", "BOM and CRLF", "UTF-16"],
)
def test_a_target_has_its_own_keys_and_the_tables(saved):
    work = planned(saved)
    own, convention = "src/kernels.py:renorm", work.tasks[0].setting.convention
    assert labels(work) == [
        (own, "float32"),
        (own, "float64"),
        ("ref-numpy/weight_norm", "float16"),
    ]
    assert (convention.eps, convention.eps_mode, work.tasks[0].target.in_place) == (1e-6, "max", 1)
    assert (work.options.profile, work.options.baseline) == ("quick", Path("ci/baseline.json"))


def test_the_command_line_wins_and_filters():
    work = planned(op="renorm", dtypes="bfloat16", profile="deep", set={"eps": 0}, seed=3)
    (unit,) = work.tasks
    assert (unit.setting.profile.name, unit.setting.convention.eps) == ("deep", 0)
    assert work.command == (
        "weightcheck audit --op renorm --dtype bfloat16 --profile deep --set eps=0 --seed 3"
    )


def test_a_named_target_needs_the_table_only_if_it_is_undeclared():
    assert planned(TABLE, "./src/kernels.py:renorm").tasks[0].target.in_place
    declared = planned(TABLE, "src/kernels.py:renorm", op="renorm", framework="numpy")
    assert declared.options.baseline is None and not declared.tasks[0].target.in_place
    assert len(planned("not TOML", "ref-numpy/renorm").tasks) == 4


def test_paths_start_from_the_file(monkeypatch):
    planned()
    Path("below").mkdir()
    monkeypatch.chdir("below")
    work = job.of_names([], {})
    target = work.tasks[0].target
    assert (target.name, target.source) == ("src/kernels.py:renorm", "../src/kernels.py:renorm")
    assert work.options.baseline == Path("../ci/baseline.json")


def test_without_a_table_missing_libraries_are_noted(monkeypatch):
    monkeypatch.setattr(job, "is_installed", lambda target: target.framework == "numpy")
    work = planned("[tool.ruff]", op="renorm", dtypes="float32")
    assert labels(work) == [("ref-numpy/renorm", "float32"), ("ref-numpy/renorm_", "float32")]
    assert any("ref-jax" in note and "weightcheck[jax]" in note for note in work.notes)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            "baseline =",
            "basline =",
            "[tool.weightcheck]: unknown key 'basline'. Did you mean 'base",
        ),
        ('dtypes = "', 'dtype = "', "target 2: unknown key 'dtype'. Did you mean 'dtypes'?"),
        ("eps_mode", "epsmode", "Did you mean 'eps_mode'?"),
        ("tool.weightcheck", "tool.weight_check", "Did you mean [tool.weightcheck]?"),
        ("tool.weightcheck", "tools.weightcheck", "Did you mean [tool.weightcheck]?"),
        ('dtypes = "float16"', "seed = 1", "seed is for the whole run"),
        ("true", '"yes"', "in_place must be true or false"),
        ('"quick"', "quick", "not valid TOML: Invalid value (at line 4"),
        ('op = "renorm"', "", "say what src/kernels.py:renorm computes"),
        ('target = "ref', 'name = "ref', "needs a key such as target"),
        ('profile = "quick"', 'op = "renorm"', "leave no target of 'ref-numpy/w*_norm'"),
        (TABLE[TABLE.index("[[") :], "", "has no targets"),
        (TABLE[TABLE.index("[[") :], TABLE[TABLE.index("[[") :] * 2, "Give one of them a name"),
    ],
    ids=range(13),
)
def test_a_mistake_is_named(old, new, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        planned(TABLE.replace(old, new))
