"""Every faulty implementation fails, every correct one passes, and the references pass strictly."""

from dataclasses import replace
from itertools import cycle
from zlib import crc32

import pytest
from support import bench_for, examine, marked, statuses

from weightcheck.examination import Examination
from weightcheck.impls.catalog import BUILT_IN, initializers, norms
from weightcheck.loading import load
from weightcheck.oracles.formats import FORMATS
from weightcheck.properties.case import Profile

NORMS = ("weight_norm", "renorm")
SWEEP_ONLY = Profile("sweep", full_sweep=True, draws=0)


@pytest.mark.parametrize(
    ("framework", "function"),
    [pytest.param(fw, function, id=f"{fw}-{name}") for fw, name, function in marked("faulty")],
)
def test_a_fault_is_found_and_shrunk_by_the_sweep_that_every_seed_shares(framework, function):
    mark = function.mark
    bench = bench_for(function, mark.op, framework, *mark.dtypes, **mark.options)
    bench = replace(bench, setting=replace(bench.setting, profile=SWEEP_ONLY))
    examination = Examination(bench)
    examination.audit(only=mark.breaks)
    assert statuses(examination) == {mark.breaks: "fail"}
    witness, _ = examination.tallies[mark.breaks].failure
    assert witness.first.size <= mark.elements
    assert bench.operation.in_range(witness, bench.setting)


def correct_units():
    """Two dtypes each, in turn. benchmarks/detection.py runs all four on the standard profile."""
    for turn, (framework, name, function) in enumerate(marked("correct")):
        wide, narrow = ("float32", "float64")[turn % 2], ("float16", "bfloat16")[turn // 2 % 2]
        runs = [
            (wide, "standard" if framework == "numpy" and turn % 3 == 0 else "quick"),
            (narrow, "quick"),
        ]
        for dtype, profile in runs[turn % 2 :][:1] if framework == "jax" else runs:
            id = f"{framework}-{name}-{dtype}"
            yield pytest.param(framework, function, dtype, profile, id=id)


@pytest.mark.parametrize(("framework", "function", "dtype", "profile"), list(correct_units()))
def test_correct_code_has_no_error(framework, function, dtype, profile, request):
    mark, seed = function.mark, crc32(request.node.name.encode())
    bench = bench_for(
        function, mark.op, framework, dtype, profile=profile, seed=seed, **mark.options
    )
    tallies = examine(bench).tallies.values()
    assert {t.prop.name: t.status for t in tallies if t.prop.severity == "error"} == {
        t.prop.name: "pass" for t in tallies if t.prop.severity == "error"
    }


def references():
    """Norms in every dtype, and initializers in one each. JAX compiles slowly, so it gets fewer."""
    on_jax = {"weight_norm": "bfloat16", "renorm": "float64", "trunc_normal": "float32"}
    on_jax |= {"kaiming_uniform": "float16", "reset": "bfloat16", "vector": "float64"}
    targets = (t for t in (*norms.TARGETS, *initializers.TARGETS) if t.name.startswith("ref-"))
    for target, turn in zip(targets, cycle(FORMATS)):
        dtypes = list(FORMATS) if target.op in NORMS and not target.in_place else [turn]
        if target.framework == "jax":
            dtypes = [on_jax[target.op]] if target.op in on_jax else []
        yield from ((target.name, dtype) for dtype in dtypes)


@pytest.mark.parametrize(("name", "dtype"), list(references()))
def test_a_reference_passes_every_property_over_the_whole_dtype(name, dtype):
    target = BUILT_IN[name]
    order = {"numpy": 0, "torch": 2, "jax": 1}[target.framework]
    examination = examine(
        bench_for(
            load(target.source),
            target.op,
            target.framework,
            dtype,
            twin=target.twin and load(target.twin),
            in_place=target.in_place,
            order=order,
            convention=target.convention,
            profile="quick",
        )
    )
    assert set(statuses(examination).values()) == {"pass"}
    if target.op in NORMS:
        span = examination.measured["range"]["value"]
        assert span["low"] == FORMATS[dtype].smallest_normal
        assert span["high"] > FORMATS[dtype].largest / 2
