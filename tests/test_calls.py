"""--call, the expressions that are proposed for it, and layer classes as targets."""

import json
import os
from itertools import islice

import numpy as np
import own_layers
import pytest
from support import TARGETS, bench_for, run_script, task_for
from support import weightcheck as command

import weightcheck
from weightcheck.errors import UsageError
from weightcheck.impls import matching
from weightcheck.processes.adapting import adapt
from weightcheck.processes.loading import load
from weightcheck.properties.checks.accuracy import matches_oracle
from weightcheck.properties.trial import Trial

FILE = TARGETS / "own_layers.py"
QUICK = {"dtypes": "float32", "profile": "quick", "jobs": 1}
GAIN = 1.0


def audit(target, op="rms_norm", framework="numpy", **options):
    target = f"{FILE}:{target}" if isinstance(target, str) and ":" not in target else target
    return weightcheck.audit(target, op, framework, **QUICK, **options)


def errors(report):
    return {f.property: f for f in report.findings if f.severity == "error"}


def proposed(function, op, framework="numpy"):
    return matching.proposal(function, task_for(op, framework).target.signature, framework)


@pytest.mark.parametrize(
    ("function", "op", "expected"),
    [
        (lambda a, b, c: 0, "rms_norm", ""),
        (lambda *arguments, **keywords: 0, "batch_norm", ""),
        (lambda weight, gain, axis: 0, "weight_norm", ""),
        (lambda arrays, max_norm, p=2: 0, "clip_global_norm", ""),
        (lambda model: 0, "max_norm_model", ""),
        (own_layers.rms, "rms_norm", "f(x, eps, weight)"),
        (own_layers.rms_with_eps_outside, "rms_norm", "f(x, epsilon=eps, w=weight)"),
        (lambda x, w, bias=None, eps=0: 0, "rms_norm", "f(x, weight, eps=eps)"),
        (lambda x, w, bias, eps: 0, "rms_norm", "f(x, weight, None, eps)"),
        (lambda X, beta, scale, eps: 0, "layer_norm", "f(x, bias, weight, eps)"),
        (lambda x, w, b, eps, num_groups: 0, "group_norm", "f(x, weight, bias, eps, groups)"),
        (lambda x, w, eps, stream: 0, "rms_norm", "f(x, weight, eps, ...)"),
        (
            lambda out, input, weight, epsilon: 0,
            "rms_norm",
            "(f(out := numpy.empty_like(x), x, weight, eps), out)[1]",
        ),
    ],
)
def test_names_suggest_a_call(function, op, expected):
    assert proposed(function, op) == expected


def test_compiled_functions_are_read_from_their_schema_or_docstring():
    import torch

    class Compiled:
        __signature__ = "none"

        def __call__(self): ...

    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, X, eps, W): ...

    expected = "f(x, x.shape[-1:], weight=weight, bias=bias, eps=eps)"
    for function in (torch.layer_norm, torch.ops.aten.layer_norm):
        assert proposed(function, "layer_norm", "torch") == expected
    assert proposed(Norm, "rms_norm", "torch") == "f.apply(x, eps, weight)"
    compiled = Compiled()
    assert proposed(compiled, "rms_norm") is None
    compiled.__doc__ = "norm(input: Tensor, epsilon: float, gamma: Optional[Tensor]) -> Tensor"
    assert proposed(compiled, "rms_norm") == "f(x, eps, weight)"


def test_a_mismatch_fails_with_the_call_that_cures_it():
    assert '--call "f(x, eps, weight)"' in next(iter(errors(audit("rms")).values())).cause
    assert audit("rms", call="f(x, eps, weight * np.float32(SCALE))").ok


def test_a_function_without_a_source_has_the_names_of_its_file():
    def local(x, eps, weight):
        return own_layers.rms(x, eps, weight)

    assert audit(local, call="f(x, eps, GAIN * weight)").ok


@pytest.mark.parametrize(
    ("target", "op", "call", "message"),
    [
        ("rms", "rms_norm", "f(x,", "not a Python expression: '\\(' was never closed"),
        ("rms", "rms_norm", 3, "takes an expression"),
        ("rms", "rms_norm", "f(x, eps, wieght)", "unknown name 'wieght'. Did you mean 'weight'"),
        ("rms", "rms_norm", "x", "does not use f"),
        ("rms", "rms_norm", "f(x.shpe, eps, weight)", "no attribute 'shpe'"),
        ("rms", "rms_norm", "f(x, eps, weight=weight)", "unexpected keyword argument 'weight'"),
        ("rms", "resnet_layer", "f()", "does not apply to resnet_layer"),
        ("ConfiguredRMSNorm", "rms_norm", None, r"constructor .* f\(\.\.\.\).* --call"),
        ("GatedRMSNorm", "rms_norm", None, "missing 1 required positional argument: 'gate'"),
    ],
)
def test_a_wrong_way_of_calling_is_a_usage_error(target, op, call, message):
    with pytest.raises(UsageError, match=message):
        audit(target, op, call=call)


def test_a_built_in_takes_no_call():
    with pytest.raises(UsageError, match="is a built-in target"):
        weightcheck.audit("ref-numpy/rms_norm", call="f(x, weight, eps)")


def test_an_error_inside_the_target_is_still_its_own():
    def broken(x, eps):
        return x.missing

    assert "missing" in errors(audit(broken, call="f(x, eps)"))["runs"].message


def test_an_expression_runs_only_in_the_worker(tmp_path):
    record = f"open({str(tmp_path / 'pid')!r}, 'w').write(str(__import__('os').getpid()))"
    with pytest.raises(UsageError, match="ZeroDivisionError"):
        audit("rms", call=f"f({record} / 0)")
    assert int((tmp_path / "pid").read_text()) != os.getpid()


@pytest.mark.parametrize(
    ("op", "function", "call", "options"),
    [
        (
            "clip_values",
            lambda bounds, x: np.clip(x, *bounds, out=x),
            "f((low, high), x)",
            {"in_place": True},
        ),
        (
            "normal",
            lambda size, loc, scale, rng: rng.normal(loc, scale, size),
            "f(shape, mean, std, rng).astype(dtype)",
            {},
        ),
        (
            "batch_norm",
            load("weightcheck.impls.references.units_numpy:batch_norm"),
            "f(x, scale, bias, mean, var, momentum=momentum, eps=eps, layout=layout, "
            "training=training)",
            {},
        ),
        ("prior_bias", lambda odds: float(np.log(odds)), "f(p / (1 - p))", {}),
    ],
)
def test_every_kind_of_operation_takes_a_call(op, function, call, options):
    adapted = adapt(task_for(op, call=call, **options).target, function, {})
    bench = bench_for(adapted, op, profile="quick", **options)
    trial = Trial(bench, next(bench.operation.cases(bench.setting)))
    deciding = [p for p in bench.operation.properties if p.decisive and not p.cases]
    assert deciding and all(trial.holds(prop.check) for prop in deciding)


@pytest.mark.slow
def test_the_call_reaches_scripts_commands_reports_replay_and_baselines(tmp_path):
    call = "f(x, epsilon=eps, w=weight)"
    (tmp_path / "pyproject.toml").write_text(f"""
        [tool.weightcheck]
        profile = "quick"
        [[tool.weightcheck.targets]]
        target = "{FILE}:rms_with_eps_outside"
        op = "rms_norm"
        framework = "numpy"
        dtypes = ["float32"]
        call = "{call}"
    """)
    assert command("audit", "--json", "report.json", cwd=tmp_path).returncode == 1
    report = json.loads((tmp_path / "report.json").read_text())
    finding = next(f for f in report["findings"] if f["property"] == "accuracy")
    assert report["targets"][0]["call"] == call and f"--call '{call}'" in finding["command"]
    assert "more than rounding" in run_script(finding["script"], tmp_path).stderr
    replayed = command("replay", "report.json", cwd=tmp_path)
    assert replayed.returncode == 1 and "outside its error budget" in replayed.stdout

    command("audit", "--baseline", "base.json", "--update-baseline", cwd=tmp_path)
    assert json.loads((tmp_path / "base.json").read_text())["measured"][0]["call"] == call
    other = command("audit", "--baseline", "base.json", "--call", f"+{call}", cwd=tmp_path)
    assert other.returncode == 0 and f'with --call "{call}"' in " ".join(other.stdout.split())


@pytest.mark.parametrize(
    ("target", "op", "call", "forms"),
    [
        (own_layers.RMSNorm, "rms_norm", None, "--domain weight=given"),
        ("ConfiguredRMSNorm", "rms_norm", "f({'width': x.shape[-1], 'eps': eps})", ""),
        ("UnbiasedLayerNorm", "layer_norm", None, "--domain bias=none"),
        ("InstanceNorm1d", "group_norm", None, "--domain weight=none"),
        ("BareLayerNorm", "layer_norm", None, "--domain eps=1e-06"),
    ],
)
def test_a_class_is_judged_on_the_forms_that_it_has(target, op, call, forms):
    report = audit(target, op, call=call)
    assert report.ok and forms in " ".join(report.notes)
    assert "invalid_weight" not in {result.property for result in report.results}
    assert "outside_domain" not in {finding.property for finding in report.findings}
    (accuracy,) = (result for result in report.results if result.property == "accuracy")
    assert accuracy.cases > 50 and not accuracy.unsupported


def test_a_gain_of_one_plus_weight_is_explained_and_has_a_script(tmp_path):
    finding = errors(audit("OffsetRMSNorm"))["accuracy"]
    assert finding.explained_by == [{"weight_offset": 1}]
    assert "more than rounding" in run_script(finding.script, tmp_path).stderr


@pytest.mark.slow
def test_the_gradients_of_a_layers_parameters_are_checked():
    import torch

    class Detached(torch.nn.RMSNorm):
        def forward(self, x):
            return torch.rms_norm(x, self.normalized_shape, self.weight.detach(), self.eps)

    found = errors(audit(Detached, framework="torch"))
    assert "accuracy" not in found and "gradient for weight" in found["gradient"].message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "op", "framework", "convention"),
    [
        ("torch.nn:LayerNorm", "layer_norm", "torch", None),
        ("torch.nn:GroupNorm", "group_norm", "torch", None),
        ("torch.nn:BatchNorm1d", "batch_norm", "torch", "torch"),
        ("paddle.nn:LayerNorm", "layer_norm", "paddle", None),
        ("flax.linen:BatchNorm", "batch_norm", "jax", "flax"),
        ("flax.nnx:GroupNorm", "group_norm", "jax", None),
        ("equinox.nn:RMSNorm", "rms_norm", "jax", None),
        ("keras.layers:LayerNormalization", "layer_norm", "jax", None),
    ],
)
def test_each_librarys_layers_are_built_and_loaded(source, op, framework, convention, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    adapted = adapt(task_for(op, framework).target, load(source), {})
    bench = bench_for(adapted, op, framework, profile="quick", convention=convention)
    (case,) = islice(bench.operation.cases(bench.setting), 1)
    for mode in ("value", "reverse"):
        assert matches_oracle(Trial(bench, case, lenient=False), mode).informative
