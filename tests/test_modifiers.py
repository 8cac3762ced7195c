"""Constraints and value modifiers. Their faulty and correct sets run in test_detection.py."""

import json
from itertools import cycle

import faulty_modifiers
import numpy as np
import pytest
import torch
from support import (
    TARGETS,
    bench_for,
    bench_of,
    examine,
    run_script,
    statuses,
    sweep,
    task_for,
)

from weightcheck import UsageError, assert_accurate
from weightcheck.impls.catalog import modifiers
from weightcheck.impls.references import modifiers_numpy as reference
from weightcheck.impls.references import modifiers_torch
from weightcheck.oracles.formats import FORMATS
from weightcheck.processes.worker import Loaded
from weightcheck.properties.registry import MODIFIERS
from weightcheck.report.storage import case_from_data, case_to_data, strict_data
from weightcheck.reproduce.scripts import standalone_script
from weightcheck.running.examination import Examination

NAMES = [op.name for op in MODIFIERS]
A = np.float32


def references():
    """One dtype each. Of JAX, which compiles slowly, those that do more than call renorm."""
    ours = [target for target in modifiers.TARGETS if target.name.startswith("ref-")]
    for target, dtype in zip(ours, cycle([*FORMATS, "float64"])):
        if target.name != "ref-jax/constrain_l2_norm":
            yield target.name, dtype


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dtype"), list(references()))
def test_a_reference_passes_every_property(name, dtype):
    order = {"order": 0} if name == "ref-jax/clip_global_norm" else {}
    assert set(statuses(examine(bench_of(name, dtype, **order))).values()) == {"pass"}


@pytest.mark.parametrize(
    ("op", "arguments", "right"),
    [
        ("constrain_l2_norm", (np.ones((1, 2, 2), A).T.copy().T, 1), np.full((1, 2, 2), 0.5, A)),
        ("constrain_l2_norm", (A([3, 4]), 1), A([3, 4])),
        ("constrain_l2_norm", (A([[3e-8, 4e-8]]), 1), A([[3e-8, 4e-8]])),
        ("clip_global_norm", ([A([3]), A([[4]])], 1), [A([0.6]), A([[0.8]])]),
        ("clip_global_norm", ([A([3e19, 4e19])], 1), [A([0.6, 0.8])]),
        ("clip_global_norm", ([A([3]), np.float64([4])], 1), [A([0.6]), np.float64([0.8])]),
        ("clip_values", (A([-3, 0.5, 4]), -1, 2), A([-1, 0.5, 2])),
        ("mask_values", (A([3, 4]), np.array([True, False])), A([3, 0])),
        ("l1_decay", (A([-3, 0, 4]), A([1, 1, 1]), 0.5), A([0.5, 1, 1.5])),
        ("l2_decay", (A([-3, 0, 4]), A([1, 1, 1]), 0.5), A([-0.5, 1, 3])),
    ],
)
def test_known_values(op, arguments, right):
    assert_accurate(right, op, *arguments)
    assert_accurate(getattr(reference, op)(*arguments), op, *arguments)
    wrong = [x * A(1.001) for x in right] if isinstance(right, list) else right * A(1.001)
    with pytest.raises(AssertionError, match="outside its error budget"):
        assert_accurate(wrong, op, *arguments)


def test_a_one_shot_iterator_is_clipped():
    x = torch.tensor([3.0, 4.0])
    modifiers_torch.clip_global_norm_(iter([x]), 1)
    assert_accurate([x], "clip_global_norm", iter([torch.tensor([3.0, 4.0])]), 1)


@pytest.mark.parametrize(
    ("op", "arguments", "cause"),
    [
        ("clip_global_norm", ([A([3, 4])], -1), "maxnorm must be 0 or more"),
        ("clip_global_norm", (A([3, 4]), 1), "list of arrays"),
        ("clip_values", (A([3, 4]), 1, -1), "holds no number"),
        ("l2_decay", (A([3]), A([3, 4]), 0.1), "param must have shape"),
    ],
)
def test_invalid_arguments_are_named(op, arguments, cause):
    with pytest.raises(UsageError, match=cause):
        assert_accurate(arguments[0], op, *arguments)


@pytest.mark.slow
@pytest.mark.parametrize("op", NAMES)
def test_stored_cases_fail_again(op):
    def careless(x, *_):
        return [part + 1 for part in x] if isinstance(x, list) else x + 1

    bench = bench_for(careless, op, dtype="bfloat16", profile="quick")
    stored = []
    for tally in examine(bench).failures:
        text = json.dumps(strict_data(case_to_data(tally.failure[0])), allow_nan=False)
        stored.append((tally.prop, case := case_from_data(json.loads(text))))
        bench.operation.validated(case, bench.setting, valid=tally.prop.shrinks)
    (again := Examination(bench)).replay(stored)
    assert len(again.failures) == len(stored) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "clips_each_array_alone",
        "returns_flat_arrays",
        "rebinds_instead_of_writing",
        "scales_the_parameter_in_place",
        "takes_a_zero_bound_for_none",
    ],
)
def test_a_script_fails_until_the_function_is_mended(name, tmp_path):
    function = getattr(faulty_modifiers, name)
    mark = function.mark
    examination = sweep(bench_for(function, mark.op, profile="quick", **mark.options), mark.breaks)

    def run(source):
        task = task_for(mark.op, source=source, **mark.options)
        violation = examination.failures[0].failure[1]
        script = standalone_script(task, Loaded("cpu", (str(tmp_path),)), mark.breaks, violation)
        return run_script(script, tmp_path)

    # Copies, as a user would take them.
    references = TARGETS.parents[1] / "impls" / "references"
    (tmp_path / "norms.py").write_text((references / "numpy.py").read_text())
    mended = (references / "modifiers_numpy.py").read_text()
    (tmp_path / "mended.py").write_text(
        mended.replace("weightcheck.impls.references.numpy", "norms")
    )
    assert (
        run(f"{TARGETS}/faulty_modifiers.py:{name}")
        .stderr.splitlines()[-1]
        .startswith(("AssertionError", "WrongResult: result"))
    )
    fixed = run(f"{tmp_path}/mended.py:{mark.op}{'_' * mark.options.get('in_place', 0)}")
    assert fixed.returncode == 0, fixed.stderr
