"""A wheel and a git URL both work outside the checkout, with no framework installed."""

import shutil
import subprocess
import sys
import zipfile
from functools import partial
from graphlib import TopologicalSorter
from importlib import import_module

import grimp
import pytest
from support import ROOT

from weightcheck.moved import MOVED

pytestmark = pytest.mark.slow

SOURCES = (
    "weightcheck",
    "impls",
    "oracles",
    "properties",
    "pyproject.toml",
    "README.md",
    "LICENSE",
)


def run(*command, cwd, check=True):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


@pytest.fixture
def source(tmp_path):
    """A repository that holds the working tree as it is now."""
    (folder := tmp_path / "source").mkdir()
    for name in SOURCES:
        copy = partial(shutil.copytree, symlinks=True) if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run("git", *identity, "commit", "-m", "Test", cwd=folder)
    return folder


def test_installing(source, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"weightcheck"}

    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    command = tmp_path / "env/bin/weightcheck"
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python", "install"]
    for origin in ([wheel], ["--force-reinstall", "--no-deps", f"git+{source.as_uri()}"]):
        run(*pip, "--no-compile", *origin, cwd=tmp_path)
        quick = ["--op", "renorm", "--dtype", "bfloat16", "--profile", "quick", "--strict"]
        assert "ref-numpy/renorm" in run(command, "audit", *quick, cwd=tmp_path).stdout

    missing = run(command, "audit", "torch/*", cwd=tmp_path, check=False)
    assert missing.returncode == 2 and "weightcheck[torch]" in missing.stderr


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph("weightcheck", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len([*TopologicalSorter(imports).static_order()]) > 200


@pytest.mark.parametrize("old", MOVED)
def test_a_module_that_moved_keeps_its_import_path(old):
    assert import_module(f"weightcheck.{old}") is import_module(f"weightcheck.{MOVED[old]}")
