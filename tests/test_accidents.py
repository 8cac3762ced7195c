"""What goes wrong around a target is no finding, and loses no report."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from support import QUICK_RENORM, ROOT, TARGETS, audit, is_gone, wait_until, weightcheck

COMMAND = [sys.executable, "-m", "weightcheck"]
STORED = ROOT / "tests/stored"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full or RLIMIT_AS")


def unruly(name, *options, cwd):
    return audit(f"{TARGETS}/unruly.py:{name}", *QUICK_RENORM, *options, cwd=cwd)


def errors(report):
    return [finding for finding in report["findings"] if finding["severity"] == "error"]


def test_a_worker_that_is_killed_from_outside_is_replaced(tmp_path):
    run, report = unruly("is_killed_now_and_then", cwd=tmp_path)
    assert (run.returncode, errors(report)) == (0, [])
    assert len(list(tmp_path.glob("killed-*"))) == 4 and "was killed with SIG" in run.stdout


@pytest.mark.slow
def test_one_that_is_killed_again_in_a_fresh_process_is_blamed(tmp_path):
    run, report = unruly("is_killed_at_rank_3", cwd=tmp_path)
    assert run.returncode == 1 and errors(report)[0]["property"] == "runs"
    assert "SIGKILL" in run.stdout and "also in a fresh process" in run.stdout


@pytest.mark.slow
@on_linux
def test_a_leak_is_called_one_of_memory_and_accuses_no_property(tmp_path):
    run, report = unruly("leaks", cwd=tmp_path)
    assert (run.returncode, errors(report)) == (0, []) and "out of memory" in run.stdout


@pytest.mark.slow
def test_a_call_that_no_process_has_room_for_is_an_error(tmp_path):
    _, report = unruly("wants_too_much_at_rank_3", cwd=tmp_path)
    (finding,) = errors(report)
    assert finding["property"] == "runs" and "out of memory" in finding["message"]


@pytest.mark.parametrize("stop", [signal.SIGHUP, signal.SIGKILL])
def test_a_worker_that_holds_the_gil_ends_with_its_parent(stop, tmp_path):
    asked = [
        f"{TARGETS}/unruly.py:holds_the_gil",
        *QUICK_RENORM,
        "--dtype",
        "float64",
        "--jobs",
        "2",
    ]
    run = subprocess.Popen(
        [*COMMAND, "audit", *asked],
        cwd=tmp_path,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    wait_until((tmp_path / "holding").exists)
    family = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
    run.send_signal(stop)
    run.wait(60)
    wait_until(lambda: all(map(is_gone, family)))


@pytest.mark.parametrize("broken", ["pipe", pytest.param("disk", marks=on_linux)])
def test_a_terminal_that_is_gone_changes_nothing(broken, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    asked = ["audit", "ref-numpy/renorm", *QUICK_RENORM, "--json", "r.json"]
    with open(writer if broken == "pipe" else "/dev/full", "w") as gone:
        run = subprocess.run([*COMMAND, *asked], cwd=tmp_path, stdout=gone, stderr=gone)
    assert (run.returncode, json.loads((tmp_path / "r.json").read_text())["verdict"]) == (0, "pass")


@on_linux
def test_a_full_disk_loses_no_other_report(tmp_path):
    asked = [STORED / "report-1.json", "--json", "/dev/full", "--markdown", "r.md"]
    run = weightcheck("report", *asked, cwd=tmp_path)
    assert run.returncode == 2 and "cannot write /dev/full: No space left" in run.stderr
    assert (tmp_path / "r.md").read_text().startswith("# weightcheck")


@on_linux
def test_a_small_report_needs_little_memory():
    limit = 500_000 * 1024
    run = subprocess.run(
        [*COMMAND, "report", STORED / "report-1.json"],
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)),
    )
    assert (run.returncode, run.stderr) == (1, "") and "FAIL" in run.stdout


@pytest.mark.parametrize("is_package", [True, False])
@pytest.mark.parametrize("file", ["k.py", "fractions.py"])
def test_a_neighbour_hides_no_standard_module(is_package, file, tmp_path):
    (folder := tmp_path / "pkg").mkdir()
    shutil.copy(TARGETS / "rows.py", folder)
    (folder / "statistics.py").write_text("raise RuntimeError('the neighbour')")
    (folder / file).write_text(
        "import fractions, statistics\nfrom rows import renorm\n"
        "assert statistics.mean([fractions.Fraction(1)]) == 1"
    )
    if is_package:
        (folder / "__init__.py").touch()
    code = f"from weightcheck.processes.loading import load; load('pkg/{file}:renorm')"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0
