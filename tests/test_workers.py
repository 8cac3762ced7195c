"""A target that misbehaves becomes a finding or is tolerated, and leaves nothing behind."""

import gc
import json
import signal
import subprocess
import sys
from contextlib import closing
from importlib import import_module
from inspect import getsource
from traceback import extract_stack

import psutil
import pytest
from support import (
    QUICK_RENORM,
    TARGETS,
    audit,
    is_gone,
    needs_triton,
    run_script,
    task_for,
    wait_until,
)

from weightcheck.impls.interface import Trouble
from weightcheck.processes import worker_pool
from weightcheck.processes.compiling import COMPILERS, is_compiling


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prop", "words"),
    [
        ("raises", "runs", "raised RuntimeError: [bold]no[/bad]"),
        ("segfaults", "runs", "crashed with SIGSEGV"),
        ("aborts_at_rank_3", "runs", "crashed with SIGABRT"),
        ("exits", "runs", "called sys.exit(0)"),
        ("ends_its_process", "runs", "ended its process with status 0"),
        ("interrupts", "runs", "raised KeyboardInterrupt"),
        ("returns_none", "signature", "its type is NoneType"),
        ("returns_text", "signature", "is str128, not float32"),
        ("returns_a_huge_view", "signature", "has shape (1048576, 1048576)"),
    ],
)
def test_misbehaviour_is_a_small_finding_with_a_failing_script(name, prop, words, tmp_path):
    run, report = audit(f"{TARGETS}/unruly.py:{name}", *QUICK_RENORM, cwd=tmp_path)
    finding = report["findings"][0]
    assert run.returncode == 1
    assert (finding["property"], finding["severity"]) == (prop, "error")
    assert words in finding["message"] and words in run.stdout
    assert finding["elements"] <= 2
    assert "\x1b" not in run.stdout and "Traceback" not in run.stderr
    script = run_script(finding["script"], tmp_path)
    assert script.returncode != 0
    assert "NameError" not in script.stderr and "SyntaxError" not in script.stderr


@pytest.mark.slow
def test_a_hang_costs_two_timeouts_and_the_run_goes_on(tmp_path):
    targets = [f"{TARGETS}/unruly.py:hangs", "ref-numpy/renorm"]
    run, report = audit(*targets, *QUICK_RENORM, "--timeout", 3, cwd=tmp_path)
    assert run.returncode == 1
    assert (tmp_path / "hangs").read_text() == "xx"
    assert [summary["status"] for summary in report["summaries"]] == ["fail", "pass"]
    assert "no answer in 3 s" in report["findings"][0]["message"]
    assert run_script(report["findings"][0]["script"], tmp_path).returncode != 0


@pytest.mark.slow
def test_compiling_is_no_hang_and_has_a_limit_of_its_own(monkeypatch):
    task = task_for("renorm", source=f"{TARGETS}/slow_compiler.py:by_xla")
    case, pool = task.operation.scaled_to(task.setting, [[3, 4]], 1), worker_pool.Pool(1, 3)

    def run(p, seconds):
        compiling = case.with_parameters(p=p, maxnorm=seconds)
        return session.run(task.operation.call(compiling, task.setting, "value"))

    with closing(pool), pool.session(task.target, "cpu") as session:
        assert run(p=2, seconds=4).results[0].shape == (1, 2)
        with pytest.raises(Trouble, match="gave no answer in 3 s"):
            run(p=1, seconds=1)
        monkeypatch.setattr(worker_pool, "COMPILE_TIMEOUT", 0)
        with pytest.raises(Trouble, match="still compiling after 3 s"):
            run(p=2, seconds=600)


@needs_triton
@pytest.mark.slow
def test_the_installed_compilers_have_the_functions_that_are_watched():
    for module, function in COMPILERS:
        assert f"def {function}(" in getsource(import_module(module)), module


@pytest.mark.slow
def test_noise_is_tolerated_and_not_shown(tmp_path):
    run, _ = audit(f"{TARGETS}/unruly.py:is_noisy", *QUICK_RENORM, cwd=tmp_path)
    assert run.returncode == 0
    assert "noise" not in run.stdout + run.stderr


@pytest.mark.slow
def test_unsupported_is_neither_pass_nor_fail(tmp_path):
    target = [f"{TARGETS}/unruly.py:lacks_half", *QUICK_RENORM[:-2], "--dtype", "float16"]
    run, report = audit(*target, cwd=tmp_path)
    assert (run.returncode, report["verdict"]) == (3, "inconclusive")
    assert {result["status"] for result in report["results"]} == {"unsupported"}
    assert "no half precision" in run.stdout
    assert audit(*target, "--dtype", "float32", cwd=tmp_path)[0].returncode == 3
    assert audit(*target[:-2], cwd=tmp_path)[0].returncode == 0  # no dtype was asked for by name


@pytest.mark.slow
@pytest.mark.parametrize("beside", [[], ["ref-numpy/renorm"]], ids=["alone", "in_auditors"])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_leaves_no_process_and_keeps_the_findings(stop, beside, tmp_path):
    asked = [f"{TARGETS}/unruly.py:hangs_late_with_a_child", *beside, *QUICK_RENORM, "--jobs", "2"]
    run = subprocess.Popen(
        [sys.executable, "-m", "weightcheck", "audit", *asked, "--json", "r.json"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        # A shell's background job inherits an order to ignore it.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((tmp_path / "pids").exists)
    family = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
    assert {*map(int, (tmp_path / "pids").read_text().split())} <= {*family}
    run.send_signal(stop)
    output, _ = run.communicate(timeout=60)
    wait_until(lambda: all(map(is_gone, family)))
    if stop != signal.SIGKILL:
        report = json.loads((tmp_path / "r.json").read_text())
        assert (run.returncode, report["interrupted"]) == (130, True)
        assert report["findings"][0]["property"] == "accuracy" and "accuracy" in output
        assert "pass" not in {r["status"] for r in report["results"] if r["target"] == asked[0]}


@pytest.mark.slow
def test_auditors_find_what_one_process_finds(tmp_path):
    (tmp_path / "idle.py").write_text("def renorm(x, *_): return x.copy()")
    asked = ["idle.py:renorm", "ref-numpy/renorm", *QUICK_RENORM, "--dtype", "float64"]
    written = []
    for jobs in (1, 2):
        (baseline := tmp_path / "baseline.json").unlink(missing_ok=True)
        gate = ["--baseline", baseline, "--update-baseline"]
        _, report = audit(*asked, *gate, "--jobs", jobs, cwd=tmp_path)
        written.append((report, baseline.read_text()))
    assert report["findings"] and report["disagreements"]
    assert written[0] == written[1]


@pytest.mark.slow
def test_the_work_of_an_auditor_that_dies_is_done_again(tmp_path):
    (tmp_path / "kernel.py").write_text(
        f"import os, pathlib, sys; sys.path.append({str(TARGETS)!r})\n"
        "from rows import renorm\n"
        "if not (once := pathlib.Path('once')).exists():\n"
        "    once.touch()\n"
        "    os.kill(os.getppid(), 9)\n"
    )
    asked = ["kernel.py:renorm", *QUICK_RENORM, "--dtype", "float64", "--jobs", 2]
    run, report = audit(*asked, cwd=tmp_path)
    assert (tmp_path / "once").exists()
    assert (run.returncode, len(report["summaries"])) == (0, 2)
    assert {summary["status"] for summary in report["summaries"]} <= {"pass", "warn"}


def test_no_garbage_is_collected_while_other_threads_frames_are_read():
    """On Python 3.11 that can free a frame under the reader, and crash the worker."""
    amid_the_walk, usual = [], gc.get_threshold()

    def note(*_):
        amid_the_walk.append(any(x.name == "is_compiling" for x in extract_stack()))

    gc.callbacks.append(note)
    gc.set_threshold(1)
    try:
        assert not any(is_compiling() for _ in range(20))
        gc.collect(0)
    finally:
        gc.set_threshold(*usual)
        gc.callbacks.remove(note)
    assert gc.isenabled() and amid_the_walk and not any(amid_the_walk)
