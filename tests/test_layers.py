"""Weight-normed layers, max-norm on models and embeddings, and freezing."""

import json
from dataclasses import replace
from itertools import cycle, islice
from zlib import crc32

import numpy as np
import pytest
from mpmath import mpf
from support import (
    HAS_LONG_DOUBLE,
    ROOT,
    TARGETS,
    audit,
    bench_for,
    examine,
    in_mpmath,
    marked,
    run_script,
    statuses,
    task_for,
    weightcheck,
)

from weightcheck.impls.catalog import BUILT_IN, stateful
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import FLOAT32, FORMATS
from weightcheck.oracles.ops.layers import LIMITED, WRAPPED
from weightcheck.oracles.oracle import Question
from weightcheck.oracles.views import View
from weightcheck.processes.inspection import own_methods
from weightcheck.processes.loading import load
from weightcheck.processes.worker import Loaded
from weightcheck.properties.case import Profile
from weightcheck.properties.stateful import machine
from weightcheck.properties.stateful.steps import Stage
from weightcheck.report.wording import call_text
from weightcheck.reproduce.scripts import standalone_script
from weightcheck.running.examination import Examination

LAYER = "weight_norm_layer"
SWEEP_ONLY = Profile("sweep", full_sweep=False, draws=0)
FAULTY = {name: (framework, f) for framework, name, f in marked("faulty", "layers", "modules")}


def sweeping(bench):
    """With only the part of the sweep that every run shares."""
    return replace(bench, setting=replace(bench.setting, profile=SWEEP_ONLY))


def failure(bench, prop):
    examination = Examination(sweeping(bench))
    examination.audit(only=prop)
    assert statuses(examination)[prop] in ("fail", "warn")
    return examination.tallies[prop].failure


def faulty_bench(name):
    framework, function = FAULTY[name]
    mark = function.mark
    return bench_for(function, mark.op, framework, *mark.dtypes, **mark.options), mark


def built_in(name, dtype="float32"):
    target = BUILT_IN[name]
    options = {"in_place": target.in_place, "convention": target.convention, "profile": "quick"}
    return bench_for(load(target.source), target.op, target.framework, dtype, **options)


def actions(case):
    return " ".join(step[0] for step in case.parameters["steps"])


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found_and_shrunk(name):
    bench, mark = faulty_bench(name)
    case, _ = failure(bench, mark.breaks)
    assert case.first.size <= mark.elements
    assert len(case.parameters.get("steps", case.parameters.get("children", ()))) <= 4
    assert bench.operation.is_valid(case, bench.setting)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "function"),
    [pytest.param(fw, f, id=name) for fw, name, f in marked("correct", "layers", "modules")],
)
def test_correct_code_has_no_error(framework, function):
    mark, seed = function.mark, crc32(function.__name__.encode())
    dtype = mark.dtypes[seed % len(mark.dtypes)]
    options = {"profile": "quick", "seed": seed, **mark.options}
    tallies = examine(bench_for(function, mark.op, framework, dtype, **options)).tallies.values()
    assert {t.status for t in tallies if t.prop.severity == "error"} == {"pass"}


def references():
    """One dtype each, in turn."""
    names = [target.name for target in stateful.TARGETS if target.name.startswith("ref-")]
    for name, dtype in zip(names, cycle(FORMATS)):
        yield name, "float32" if "paddle" in name and "16" in dtype else dtype


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dtype"), list(references()))
def test_a_reference_passes_every_property(name, dtype):
    assert set(statuses(examine(sweeping(built_in(name, dtype)))).values()) == {"pass"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prop", "steps"),
    [
        ("torch/weight_norm_hook", "fresh_weight", "wrap train read"),
        ("torch/weight_norm_hook", "copy", "wrap copy"),
        ("torch/weight_norm_hook", "frozen", "freeze wrap"),
        ("torch/weight_norm_hook", "invalid_dim", "wrap_out_of_range"),
        ("torch/weight_norm_parametrization", "independent_copy", "wrap copy remove run_original"),
        ("paddle/weight_norm_hook", "fresh_weight", "wrap train read"),
        ("paddle/weight_norm_hook", "frozen", "freeze wrap"),
        ("paddle/weight_norm_hook", "wrap_small_weights", "wrap forward"),
        ("flax/nnx.WeightNorm", "gradient", "wrap train"),
        ("flax/nnx.WeightNorm", "parameters_unchanged", "wrap forward"),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_library_fault_comes_with_its_shortest_sequence(name, prop, steps):
    case, _ = failure(built_in(name), prop)
    assert actions(case) == steps


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fixed"),
    [
        ("StartsGAtOne", "ChangesTheDict"),
        ("FlattensG", "ChangesTheDict"),
        ("CopiesShallowly", "ChangesTheDict"),
        ("LeavesGBehind", "ChangesTheDict"),
        ("RemovesTheFirstThatItFinds", "ChangesTheDict"),
        ("SavesOnlyV", "ChangesTheDict"),
        ("limits_columns", "takes_its_limits"),
        ("KeepsGInSingle", "ChangesTheDict"),
        ("IgnoresASecondWrap", "ChangesTheDict"),
        ("NormalizesVInPlace", "ChangesTheDict"),
        ("TakesTheWeightBeforeChecking", "ChangesTheDict"),
        ("limits_batch_norms", "takes_its_limits"),
        ("writes_into_a_flat_copy", "writes_into_the_weight"),
        ("sorts_the_indices", "limits_one_index_at_a_time"),
        ("gives_its_own_memory", "returns_copies"),
    ],
)
def test_a_script_fails_while_the_fault_lasts(name, fixed, tmp_path):
    bench, mark = faulty_bench(name)
    _, violation = failure(bench, mark.breaks)

    def run(source):
        task = task_for(
            mark.op, "numpy", *mark.dtypes[:1], source=f"{TARGETS}/{source}", **mark.options
        )
        loaded = Loaded("cpu", (), methods=own_methods(load(task.target.source)))
        script = standalone_script(task, loaded, mark.breaks, violation)
        return run_script(script, tmp_path)

    error = violation.kind.partition("raised ")[2] or "AssertionError"
    assert run(f"faulty_layers.py:{name}").stderr.splitlines()[-1].startswith(error)
    assert (done := run(f"correct_layers.py:{fixed}")).returncode == 0, done.stderr


@pytest.mark.slow
def test_the_example_is_reported_and_replayed(tmp_path):
    target = f"{ROOT}/examples/my_weight_norm_layer.py:MyWeightNorm"
    options = ["--op", LAYER, "--framework", "torch", "--dtype", "float32", "--profile", "quick"]
    run, report = audit(target, *options, cwd=tmp_path)
    assert run.returncode == 1
    assert "steps: wrap(weight, 0) → infer → edit(weight, g) → infer" in run.stdout

    assert (
        weightcheck("replay", "report.json", "--json", "again.json", cwd=tmp_path).returncode == 1
    )
    again = json.loads((tmp_path / "again.json").read_text())
    assert [f["id"] for f in again["findings"]] == [f["id"] for f in report["findings"]]

    report["findings"][0]["case"]["parameters"]["steps"][1] = ["__init__"]
    (tmp_path / "report.json").write_text(json.dumps(report))
    damaged = weightcheck("replay", "report.json", cwd=tmp_path)
    assert damaged.returncode == 2 and "damaged" in damaged.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, (_, f) in FAULTY.items() if f.mark.explained_by])
def test_a_convention_that_would_pass_is_named(name):
    bench, mark = faulty_bench(name)
    assert examine(sweeping(bench)).tallies[mark.breaks].explained_by == [mark.explained_by]


@pytest.mark.slow
def test_a_plain_function_stands_for_wrap_and_what_it_lacks_is_no_pass():
    from torch.nn.utils import weight_norm

    with pytest.warns(FutureWarning):
        bench = bench_for(weight_norm, LAYER, "torch", convention="torch", profile="quick")
        for prop, status in (("wrap", "pass"), ("remove", "unsupported")):
            (examination := Examination(bench)).audit(only=prop)
            assert statuses(examination) == {prop: status}


def test_a_class_without_wrap_is_told_so():
    _, violation = failure(bench_for(dict, LAYER), "runs")
    assert "dict has no method wrap" in violation.message


@pytest.mark.slow
def test_the_machine_follows_the_seed_and_takes_every_step():
    def drawn(seed):
        task = task_for(LAYER, "torch", seed=seed)
        cases = list(islice(machine.sequences(task.setting), 40))
        assert all(task.operation.in_range(case, task.setting) for case in cases)
        return cases, [call_text(task.operation.call(c, task.setting, "value")) for c in cases]

    cases, texts = drawn(1)
    assert texts == drawn(1)[1] != drawn(2)[1]
    in_stories = {step[0] for story in machine.stories("w", 0, 2, "") for step in story}
    assert {action for case in cases for action in actions(case).split()} == in_stories


def test_a_step_waits_for_its_turn():
    setting = task_for(LAYER, "torch").setting
    wrap, remove = ["wrap", "weight", 1], ["remove", "weight"]
    steps = [remove, ["wrap", "weight", 2], wrap, wrap, ["run_original"], remove, remove]
    assert list(Stage(setting, {"weight": 2}, FLOAT32).allowed(steps)) == [wrap, remove]


@pytest.mark.parametrize(
    ("oracle", "row", "parameters", "right"),
    [
        (WRAPPED, [3e-7, 4e-7], {"gain": "norm"}, [3e-7, 4e-7]),
        (WRAPPED, [3, 4], {"gain": "ones"}, [0.6, 0.8]),
        (
            WRAPPED,
            [3, 4],
            {"gain": "sqrt", "convention": Convention(144, "max")},
            [13 / 48, 13 / 36],
        ),
        (WRAPPED, [3, 4], {"gain": "guarded", "convention": Convention(5)}, [3, 4]),
        (LIMITED, [3, 4], {"p": 2, "limits": (2, 0.5)}, [0.3, 0.4]),
        (
            LIMITED,
            [3, 4],
            {"p": 2, "limits": (2, 0.5), "convention": Convention(5)},
            [0.05, 0.2 / 3],
        ),
    ],
)
def test_both_tiers_of_an_oracle_give_the_right_value(oracle, row, parameters, right):
    view, parameters = View.of_rows((1, len(row))), {"convention": Convention()} | parameters
    arrays = {"w" if oracle is WRAPPED else "x": np.array([row], float)}
    views = dict.fromkeys(arrays, view)
    question = Question(oracle, FORMATS["float64"], arrays, views, {"y": view}, parameters)
    (fast,) = question.answer("value")["value"]
    assert fast.value[0].astype(float) == pytest.approx(right, rel=1e-15, abs=0)
    assert all(abs(e / mpf(r) - 1) < 1e-15 for e, r in zip(in_mpmath(fast), right, strict=True))
    assert (fast.budget < (2e-14 if HAS_LONG_DOUBLE else 4e-14) * fast.value).all()
