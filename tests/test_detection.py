"""Every faulty implementation fails, every correct one passes, and the references pass strictly."""

from itertools import cycle
from zlib import crc32

import pytest
from support import (
    FRAMEWORKS,
    bench_for,
    bench_of,
    errors_not_passed,
    examine,
    marked,
    statuses,
    sweep,
)

from weightcheck.impls.catalog import BUILT_IN, initializers, norms
from weightcheck.oracles.formats import FORMATS

NORMS = ("weight_norm", "renorm")
PARTS = (*FRAMEWORKS, "initializers", "modifiers")

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("framework", "function"),
    [
        pytest.param(fw, function, id=f"{fw}-{name}")
        for fw, name, function in marked("faulty", *PARTS)
    ],
)
def test_a_fault_is_found_and_shrunk_by_the_sweep_that_every_seed_shares(framework, function):
    mark = function.mark
    bench = bench_for(function, mark.op, framework, *mark.dtypes, **mark.options)
    examination = sweep(bench, mark.breaks)
    assert statuses(examination) == {mark.breaks: "fail"}
    witness, _ = examination.tallies[mark.breaks].failure
    assert witness.first.size <= mark.elements
    assert bench.operation.in_range(witness, bench.setting)


def correct_units():
    """Two dtypes each, in turn. benchmarks/detection.py runs all four on the standard profile."""
    for turn, (framework, name, function) in enumerate(
        marked("correct", *PARTS, "routes", "sizes")
    ):
        wide, narrow = ("float32", "float64")[turn % 2], ("float16", "bfloat16")[turn // 2 % 2]
        runs = [
            (wide, "standard" if framework == "numpy" and turn % 3 == 0 else "quick"),
            (narrow, "quick"),
        ]
        for dtype, profile in runs[turn % 2 :][:1] if framework == "jax" else runs:
            dtype = dtype if dtype in function.mark.dtypes else function.mark.dtypes[0]
            id = f"{framework}-{name}-{dtype}"
            yield pytest.param(framework, function, dtype, profile, id=id)


@pytest.mark.parametrize(("framework", "function", "dtype", "profile"), list(correct_units()))
def test_correct_code_has_no_error(framework, function, dtype, profile, request):
    mark, seed = function.mark, crc32(request.node.name.encode())
    bench = bench_for(
        function, mark.op, framework, dtype, profile=profile, seed=seed, **mark.options
    )
    assert errors_not_passed(examine(bench)) == {}


def references():
    """Norms in every dtype, and initializers in one each. JAX compiles slowly, so it gets fewer."""
    on_jax = {"weight_norm": "bfloat16", "renorm": "float64", "trunc_normal": "float32"}
    on_jax |= {"kaiming_uniform": "float16", "reset": "bfloat16", "vector": "float64"}
    targets = (t for t in (*norms.TARGETS, *initializers.TARGETS) if t.name.startswith("ref-"))
    for target, turn in zip(targets, cycle(FORMATS)):
        dtypes = list(FORMATS) if target.op in NORMS and not target.in_place else [turn]
        if target.framework == "jax":
            dtypes = [on_jax[target.op]] if target.op in on_jax else []
        if target.framework == "paddle":
            dtypes = dtypes[-1:]
        yield from ((target.name, dtype) for dtype in dtypes)


@pytest.mark.parametrize(("name", "dtype"), list(references()))
def test_a_reference_passes_every_property_over_the_whole_dtype(name, dtype):
    target = BUILT_IN[name]
    order = {"numpy": 0, "torch": 2, "paddle": 2, "jax": 1}[target.framework]
    if target.framework == "paddle" and target.in_place:
        order = 1  # Paddle cannot differentiate an assignment twice
    examination = examine(bench_of(name, dtype, order=order))
    assert set(statuses(examination).values()) == {"pass"}
    if target.op in NORMS:
        span = examination.measured["range"]["value"]
        assert span["low"] == FORMATS[dtype].smallest_normal
        assert span["high"] > FORMATS[dtype].largest / 2
