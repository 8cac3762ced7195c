"""`weightcheck.audit` and `weightcheck.assert_accurate`."""

import threading

import jax.numpy as jnp
import numpy as np
import psutil
import pytest
import rows
import torch

import weightcheck
from weightcheck import UsageError, assert_accurate

QUICK = {"op": "renorm", "framework": "numpy", "dtypes": ["float32"], "profile": "quick"}


def test_a_closure_is_audited_in_another_process():
    def with_eps(eps):
        return lambda *arguments: rows.renorm(*arguments, lambda r, p: rows.norm(r, p) + eps)

    before = set(psutil.Process().children())
    report = weightcheck.audit(with_eps(1e-5), **QUICK)
    finding = report.findings[0]
    assert not report.ok and not report and "observed" in str(report)
    assert finding.explained_by == [{"eps": 1e-5, "eps_mode": "add"}]
    assert (finding.script, finding.command) == (None, None)
    assert weightcheck.audit(with_eps(1e-5), **QUICK, set={"eps": 1e-5}).ok
    assert set(psutil.Process().children()) <= before


@pytest.mark.slow
def test_an_importable_function_gets_scripts():
    report = weightcheck.audit(rows.renorm, **QUICK)
    assert report.ok and report.findings[0].target == "rows:renorm"
    assert all(finding.script for finding in report.findings)


@pytest.mark.slow
def test_a_built_in_function_of_a_framework():
    options = QUICK | {"framework": "torch", "order": 0, "convention": "torch"}
    report = weightcheck.audit(torch.renorm, **options)
    assert report.ok and report.summaries[0].target == "torch:renorm"


def test_wrong_usage_raises():
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot send"):
        weightcheck.audit(lambda *_: lock, **QUICK)
    with pytest.raises(UsageError, match="Did you mean 'renorm'"):
        weightcheck.audit(rows.renorm, op="renrom", framework="numpy")


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: np.array(x, np.float32),
        lambda x: np.array(x, np.float64),
        lambda x: torch.nn.Parameter(torch.tensor(x, dtype=torch.bfloat16)),
        lambda x: jnp.array(x, jnp.float16),
    ],
)
def test_assert_accurate_on_each_kind_of_array(convert):
    v, g = convert([[3, 4], [5, 12]]), convert([[1], [-13]])
    assert_accurate(convert([[0.6, 0.8], [-5, -12]]), "weight_norm", v, g, 0)
    assert_accurate(convert([[3, 4], [2.5, 6]]), "renorm", v, 2, 0, 6.5)
    with pytest.raises(AssertionError, match=r"(?s)observed.*-11.*right.*-12.*allowed"):
        assert_accurate(convert([[0.6, 0.8], [-5, -11]]), "weight_norm", v, g, 0)


def test_assert_accurate_is_tighter_than_allclose_and_takes_conventions():
    x = torch.tensor([[3.0, 4.0]], dtype=torch.float64)
    y = torch.renorm(x, 2, 0, 1)
    assert torch.allclose(y, x / 5)
    assert_accurate(y, "renorm", x, 2, 0, 1, convention="torch")
    assert_accurate(y, "renorm", x, 2, 0, 1, set={"eps": 1e-7})
    with pytest.raises(AssertionError):
        assert_accurate(y, "renorm", x, 2, 0, 1)


V, G = np.array([[3, 4]], np.float32), np.ones((1, 1), np.float32)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((V.astype(float) / 5, "weight_norm", V, G, 0), AssertionError, "float64"),
        ((V[0] / 5, "weight_norm", V, G, 0), AssertionError, "shape"),
        ((V * np.nan, "weight_norm", V, G, 0), AssertionError, "not finite"),
        ((None, "weight_norm", V, G, 0), AssertionError, "NoneType"),
        ((0 * V, "weight_norm", 0 * V, G, 0), AssertionError, "nothing was checked"),
        ((V, "weight_norm", V, G), UsageError, "2 arguments"),
        ((V, "weight_norm", V, V, 0), UsageError, "g must have shape"),
        ((V, "weight_norm", V, G, 2), UsageError, "out of range"),
        ((V, "weight_norm", V.astype(int), G, 0), UsageError, "int64"),
        ((V, "renorm", V, 2, 0, -1), UsageError, "negative"),
    ],
)
def test_assert_accurate_names_what_is_wrong(arguments, error, words):
    with pytest.raises(error, match=words):
        assert_accurate(*arguments)
