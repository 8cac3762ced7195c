"""Damaged and oversized files get one named cause, and no file is lost."""

import gc
import json
import shutil
import tomllib
from contextlib import chdir
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TARGETS
from typer.testing import CliRunner

from weightcheck import UsageError
from weightcheck.cli import app
from weightcheck.report import files
from weightcheck.running.runner import Runner

STORED = TARGETS.parent / "stored"
CONFIG = """[tool.weightcheck]
baseline = "baseline.json"
profile = "quick"
seed = 1
timeout = 9
jobs = 1
strict = true
device = "cpu"
set = { eps = 1e-6 }
targets = [{ target = "kernel.py:f", name = "f", op = "renorm", framework = "numpy", order = 0 }]
"""
ORIGINALS = {
    "report.json": (STORED / "report-1.json").read_bytes(),
    "baseline.json": (STORED / "baseline-1.json").read_bytes(),
    "pyproject.toml": CONFIG.encode(),
}
# An empty shard reads everything that a run does, and starts no worker.
AUDIT = ["audit", "--shard", "2/2", "--update-baseline"]
COMMANDS = {
    "report": ("report.json", ["report", "report.json", "--html", "old", "--markdown", "b"]),
    "junit": ("report.json", ["report", "report.json", "--json", "old", "--junit", "b"]),
    "replay": ("report.json", ["replay", "report.json", "--json", "old"]),
    "baseline": ("baseline.json", [*AUDIT, "--json", "old"]),
    "configuration": ("pyproject.toml", [*AUDIT, "--json", "old"]),
}
ODD = [None, True, -1, 2**70, 0.5, 1e400, "", "nan", "\0:\x1b", [], [[]], {}, {"a": 1}]


def places(data, path=()):
    children = data.items() if isinstance(data, dict) else enumerate(data[:2])
    for key, child in children:
        yield (*path, key)
        if isinstance(child, dict | list):
            yield from places(child, (*path, key))


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k} = {as_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return {"null": "2026-01-01", "Infinity": "inf"}.get(text := json.dumps(value), text)


@st.composite
def damaged(draw, name):
    raw, is_json = ORIGINALS[name], name.endswith(".json")
    if draw(st.integers(0, 4)) == 4:
        start = draw(st.integers(0, len(raw)))
        rest = draw(st.sampled_from([b"", raw[start:], raw[start + 9 :]]))
        return raw[:start] + draw(st.binary(max_size=3)) + rest
    data = json.loads(raw) if is_json else tomllib.loads(raw.decode())
    *path, key = draw(st.sampled_from([*places(data)]))
    parent = reduce(getitem, path, data)
    parent[key] = draw(st.sampled_from([*ODD, ...]))
    if parent[key] is ...:
        del parent[key]
    return (json.dumps(data) if is_json else as_toml(data)[1:-1]).encode()


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    """What a replay then does with a case that was accepted is tested elsewhere."""
    monkeypatch.setattr(Runner, "each", lambda runner, work, units: runner.audit([]))
    monkeypatch.setattr(gc, "freeze", lambda: None)


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_damage_gets_a_cause_and_loses_nothing(command, tmp_path):
    name, arguments = COMMANDS[command]
    refusals = []

    @settings(max_examples=60)
    @given(damaged(name))
    def attempt(raw):
        shutil.rmtree(folder := tmp_path / "project", ignore_errors=True)
        folder.mkdir()
        with chdir(folder):
            before = ORIGINALS | {name: raw, "old": b"an earlier report"}
            for file, content in before.items():
                Path(file).write_bytes(content)
            try:
                ended = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert ended.exit_code in (0, 1, 3)
                del before["old"]
            except UsageError as error:
                refusals.append(str(error))
            assert {file: Path(file).read_bytes() for file in before} == before

    attempt()
    assert len(set(refusals)) > 10 and all(len(cause) < 400 for cause in refusals)


@pytest.mark.parametrize("what", files.LIMITS)
def test_a_file_beyond_its_limit_is_refused_unread(what, tmp_path):
    with (path := tmp_path / "sparse").open("wb") as file:
        file.truncate(files.LIMITS[what] + 1)
    with pytest.raises(UsageError, match=f"too large: a {what} may have"):
        files.read(path, what)


def test_an_endless_file_is_refused():
    with pytest.raises(UsageError, match="too large"):
        files.read(Path("/dev/zero"), "configuration")
