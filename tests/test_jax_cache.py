"""A JAX worker keeps its compilations for later runs, and never runs a stale one."""

import numpy as np
import pytest

from weightcheck.impls.interface import Call, Operand, Target
from weightcheck.processes.worker_pool import Pool


@pytest.fixture
def run(tmp_path, monkeypatch):
    """One call of x ↦ factor·x in a new worker. The factor is not in the function's own code."""
    monkeypatch.delenv("JAX_ENABLE_COMPILATION_CACHE")
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))

    def run(factor, setup=""):
        file = tmp_path / "kernel.py"
        file.write_text(f"import jax\n{setup}\nFACTOR = {factor}\nf = lambda x: FACTOR * x\n")
        call = Call("value", (Operand("x", np.float32([1, 2])),), (), expression="function(x)")
        pool = Pool(1, 60)
        try:
            with pool.session(Target("f", "", "jax", f"{file}:f"), "cpu") as session:
                return session.run(call).results[0].values.tolist()
        finally:
            pool.close()

    return run


def kept(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("jit_alone*")}


@pytest.mark.slow
def test_the_same_target_is_compiled_once_and_a_changed_one_anew(run, tmp_path):
    assert run(3) == [3, 6]
    first = kept(tmp_path / "caches" / "weightcheck")
    assert len(first) == 1
    assert (run(3), kept(tmp_path)) == ([3, 6], first)
    assert (run(5), len(kept(tmp_path))) == ([5, 10], 2)
    next(iter(first)).write_bytes(b"half an entry")  # as a killed worker may leave it
    assert run(3) == [3, 6]


@pytest.mark.parametrize("how", ["environment", pytest.param("code", marks=pytest.mark.slow)])
def test_a_folder_of_the_users_is_taken(run, tmp_path, monkeypatch, how):
    own, setup = tmp_path / "own", ""
    if how == "code":
        setup = f"jax.config.update('jax_compilation_cache_dir', {str(own)!r})"
    else:
        monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(own))
    assert run(3, setup) == [3, 6]
    assert kept(own)
    assert not (tmp_path / "caches").exists()


@pytest.mark.slow
def test_it_does_without_a_folder(run, tmp_path):
    (tmp_path / "caches").write_text("a file")
    assert run(3) == [3, 6]
