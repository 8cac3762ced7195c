"""A script leaves our bindings out, and yet gets the very values that the audit got."""

from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice

import numpy as np
import pytest
from support import bench_for, bench_of, length, sweep, task_for

from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.interface import Reply
from weightcheck.oracles.ops.layers import exactly
from weightcheck.planning import claims
from weightcheck.processes.adapting import adapt
from weightcheck.processes.inspection import own_methods
from weightcheck.processes.loading import load
from weightcheck.processes.worker import Loaded
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.outcomes import NotJudged, Unsupported, Violation, within
from weightcheck.properties.registry import OPERATIONS
from weightcheck.properties.trial import Trial
from weightcheck.reproduce.arrays import Writer
from weightcheck.reproduce.calls import Callee
from weightcheck.reproduce.dialects import DIALECTS
from weightcheck.reproduce.scripts import standalone_script
from weightcheck.reproduce.syntax import parsed
from weightcheck.reproduce.writing import Pen

BINDINGS = {name: x for name, x in BUILT_IN.items() if ".bindings." in x.source}
ON_ARRAYS = [name for name, x in BINDINGS.items() if isinstance(OPERATIONS[x.op], TensorOperation)]
NO_CPU_KERNEL = {"paddle/rms_norm", "paddle/fused_resnet_unit"}
WRAPPERS = [name for name, x in BINDINGS.items() if x.op.endswith("norm_layer")]
ON_LAYERS = [
    name
    for name, x in BUILT_IN.items()
    if name.startswith("ref-")
    and x.op in ("max_norm_model", "embedding_max_norm", "freeze", "conv_init")
]


def as_if_wrong(call, observed, source, **more):
    """A violation that points at the largest element."""
    right = observed.astype(float)
    right.flat[np.argmax(abs(right))] += 1 + abs(right).max()
    with pytest.raises(Violation) as raised:
        within(call, "it", observed, exactly(right), source)
    return replace(raised.value, **more)


def script_for(name, violation, *worse):
    target = BUILT_IN[name]
    task = task_for(target.op, target.framework, source=target.source, in_place=target.in_place)
    return standalone_script(task, Loaded("cpu", ()), "accuracy", violation, worse)


def assert_sees_the_same(script, violation):
    with pytest.raises(AssertionError, match="more than rounding"):
        exec(script, names := {})
    assert names["got"] == violation.mismatch.observed[violation.mismatch.index], script


def violations(bench, modes):
    """Two for each mode, on small cases that the target takes."""

    def found(mode):
        cases = (x for x in bench.operation.cases(bench.setting) if 1 < x.first.size <= 36)
        for case in cases:
            with suppress(Unsupported, NotJudged):
                trial = Trial(bench, case)
                if isinstance(reply := trial.answer(mode), Reply):
                    arrays = {k: x.values for k, x in enumerate(reply.results) if x.kind == "array"}
                    # The result and a derivative; or a statistic, if it gives any.
                    for k in [max(arrays)] if mode == "value" else [0, 1]:
                        yield as_if_wrong(trial.call(mode), arrays[k], f"wide(results[{k}])")

    both = [violation for mode in modes for violation in islice(found(mode), 2)]
    assert both
    return both


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*ON_ARRAYS} - NO_CPU_KERNEL))
def test_a_function(name):
    target = BUILT_IN[name]
    has_gradient = target.has_gradient and target.op != "clip_global_norm"
    modes = ["value", *["reverse", "forward"][: 1 + (target.framework == "jax")] * has_gradient]
    domain = claims.parse_domain(dict(target.domain))
    for violation in violations(bench_of(name, "float32", domain=domain), modes):
        assert_sees_the_same(script := script_for(name, violation), violation)
        assert length(script) <= 30, script


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "op", "framework"),
    [
        ("torch.nn:BatchNorm2d", "batch_norm", "torch"),
        ("torch.nn:RMSNorm", "rms_norm", "torch"),
        ("paddle.nn:GroupNorm", "group_norm", "paddle"),
        ("flax.linen:BatchNorm", "batch_norm", "jax"),
        ("flax.nnx:GroupNorm", "group_norm", "jax"),
        ("equinox.nn:LayerNorm", "layer_norm", "jax"),
    ],
)
def test_a_layer_class(source, op, framework):
    task = task_for(op, framework, source=source)
    adapted = adapt(task.target, load(source), {})
    bench = bench_for(adapted, op, framework, profile="quick")
    for violation in violations(bench, ["value", "reverse"]):
        loaded = Loaded("cpu", (), adaptation=adapted.adaptation)
        assert_sees_the_same(script := standalone_script(task, loaded, "", violation), violation)
        assert length(script) <= 30, script


@pytest.mark.slow
@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize(("rank", "bias"), [(2, False), (3, True), (2, True)])
def test_a_wrapper(name, rank, bias):
    bench, edit = bench_of(name, "float32"), "orig" if "pectral" in name else "g"
    cases = (x for x in bench.operation.cases(bench.setting) if 1 < x.first.size <= 36)
    case = next(x for x in cases if x.first.ndim == rank)
    *_, dim = next(step for step in case.parameters["steps"] if step[0] == "wrap")
    steps = [["wrap", "weight", dim], ["forward"], ["edit", "weight", edit], ["train"], ["infer"]]
    trial = Trial(bench, case.with_parameters(steps=steps, name="weight", bias=bias))
    facts = trial.answer().facts
    _, _, forward, _, train, infer = facts["steps"]
    stored, learned = forward["state"]["arrays"], train["gradients"]
    arrays = {f'[2]["state"]["arrays"][{key!r}]': stored[key] for key in stored}
    arrays |= {f'[4]["gradients"][{key!r}]': learned[key] for key in learned}
    arrays |= {f"[5][{key!r}]": infer[key] for key in ("output", "offset")}
    for path, observed in arrays.items():
        source = f'facts["steps"]{path}.astype(float)'
        violation = as_if_wrong(trial.call(), observed, source, facts=facts)
        assert_sees_the_same(script := script_for(name, violation), violation)
        assert "plugged_in" not in script


def wrong_after(name, *steps):
    bench = bench_of(name, "float32")
    case = next(x for x in bench.operation.cases(bench.setting) if x.first.shape == (3, 2))
    steps = [["wrap", "weight", -1], *([step] for step in steps), ["forward"]]
    trial = Trial(bench, case.with_parameters(steps=steps, name="weight"))
    facts = trial.answer().facts
    source = f"""facts["steps"][{len(steps)}]['output'].astype(float)"""
    return as_if_wrong(trial.call(), facts["steps"][-1]["output"], source, facts=facts)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch/weight_norm_hook", "flax/nnx.SpectralNorm"])
@pytest.mark.parametrize("action", ["save", "load"])
def test_a_checkpoint(name, action):
    violation = wrong_after(name, action)
    assert_sees_the_same(script_for(name, violation), violation)


@pytest.mark.slow
def test_a_worse_case_is_shown_unless_its_story_is_long():
    name = "torch/weight_norm_hook"
    smallest, worse, worst = (wrong_after(name, *x) for x in ([], ["infer"], ["infer", "load"]))
    assert script_for(name, smallest, worse, worst) == script_for(name, worse)


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_LAYERS)
def test_a_constraint_or_a_layers_initializer(name):
    target, bench, op = BUILT_IN[name], bench_of(name, "float32"), BUILT_IN[name].op
    trial = Trial(bench, next(x for x in bench.operation.cases(bench.setting) if x.first.size > 1))
    facts = (reply := trial.answer()).facts
    if op == "conv_init":
        observed, source = reply.results[0].values[0], "x[0]"
    elif op == "max_norm_model":
        key, observed = next(iter(facts["after"]["arrays"].items()))
        source = f'facts["after"]["arrays"][{key!r}].astype(float)'
    elif op == "freeze":
        observed, source = facts["results"][2], 'facts["results"][2].astype(float)'
    else:
        observed, source = facts["table"], "facts['table'].astype(float)"
    violation = as_if_wrong(trial.call(), observed, source)
    module, _, function = target.source.partition(":")
    file = f"{find_spec(module).origin}:{function}"  # as a user's file
    task = task_for(op, target.framework, source=file, in_place=target.in_place)
    assert_sees_the_same(
        script := standalone_script(task, Loaded("cpu", ()), "", violation), violation
    )
    assert "with precision(" not in script


@pytest.mark.slow
@pytest.mark.parametrize("name", ["paddle/resnet_unit", "paddle/batch_norm"])
def test_several_steps(name):
    _, found = sweep(bench_of(name, "float64"), "several_steps").tallies["several_steps"].failure
    task = task_for(BUILT_IN[name].op, "paddle", "float64", BUILT_IN[name].source)
    replies = bench_of(name, "float64").run(found.call).results
    for k, reply in enumerate(replies):
        violation = as_if_wrong(found.call, reply.values, f"wide(results[{k}])")
        script = standalone_script(task, Loaded("cpu", ()), "", violation)
        assert_sees_the_same(script, violation)
        assert length(script) <= 30, script


def transcribed(code, expression, tmp_path, monkeypatch):
    module = f"binding_{tmp_path.name}"
    (tmp_path / f"{module}.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    pen = Pen(Callee(parsed("f"), modules=[module]), Writer(DIALECTS["jax"]), frozenset({"x"}))
    steps, result = pen.spelled_out(expression, {"x": np.ones((2, 3), "float32")})
    return [*pen.preamble, *steps, result]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return lib.norm(x, x.shape[-1], x.dtype)", ["lib.norm(x, 3, jnp.float32)"]),
        (
            "a = lib.first(); b = lib.second(); return lib.g(a, b)",
            ["lib.g(lib.first(), lib.second())"],
        ),
        (
            "a = lib.first(); b = lib.second(); return lib.g(b, a)",
            ["a = lib.first()", "lib.g(lib.second(), a)"],
        ),
        (
            "m = lib.M(); old = m.eps; m.eps = 0; return old",
            ["m = lib.M()", "old = m.eps", "m.eps = 0", "old"],
        ),
        ("a = lib.first(); return lib.g(lambda: a)", ["a = lib.first()", "lib.g(lambda: a)"]),
        ("return lib.g(lambda y: y is None)", ["lib.g(lambda y: y is None)"]),
        ("return [y * 2 for y in lib.g(x)]", ["[y * 2 for y in lib.g(x)]"]),
        ("x = lib.g(x); return x * x", ["x2 = lib.g(x)", "x2 * x2"]),
        ("return 1 if lib.g(x) else 2", ["1 if lib.g(x) else 2"]),
        ("return isinstance(lib.g(x), tuple)", ["isinstance(lib.g(x), tuple)"]),
        ("return hasattr(lib.g(x), 'a')", ["hasattr(lib.g(x), 'a')"]),
        ("\n if lib.g(x): return 1\n return 2", ["f(x)"]),
    ],
)
def test_a_transcript_keeps_the_order_of_calls_and_guesses_nothing(
    body, expected, tmp_path, monkeypatch
):
    assert transcribed(f"import lib\ndef f(x): {body}", "f(x)", tmp_path, monkeypatch) == expected


def test_the_expression_that_builds_a_layer_is_not_run():
    expression = "on_a_layer(lambda x: exit(x), run_layer, (), {'is_complete': True})(x)"
    modules = [f"weightcheck.impls.classes.{name}" for name in ("state", "torch")]
    pen = Pen(Callee(parsed("f"), modules=modules), Writer(DIALECTS["torch"]), frozenset({"x"}))
    steps, result = pen.spelled_out(expression, {"x": np.ones(2)})
    assert "exit(x).to(" in " ".join([*steps, result])


class Alone:
    def wrap(self, layer, name, dim):
        self.name = name
        return self.remove(layer, self.name)

    def remove(self, layer, name): ...


class Extends(Alone):
    def wrap(self, layer, name, dim):
        return super().wrap(layer, name, dim)


class ReadsADefault(Alone):
    def weight(self, layer, name):
        return self.parameters(layer)[name]


class ExtendsADefault(Alone):
    def copy(self, layer):
        return super().copy(layer)


class HandsItselfOn(Alone):
    def copy(self, layer):
        return print(self)


def test_only_a_wrapper_that_needs_no_default_is_used_without_them():
    assert own_methods(Alone) == own_methods(Extends) == {"wrap", "remove"}
    assert {own_methods(x) for x in (ReadsADefault, ExtendsADefault, HandsItselfOn)} == {None}
