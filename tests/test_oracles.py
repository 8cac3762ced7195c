"""The definitions against known values, and the fast tier against the definitions."""

from dataclasses import replace
from fractions import Fraction
from math import inf

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import HAS_LONG_DOUBLE, own_share, precise

from weightcheck.impls.interface import FRAMEWORKS
from weightcheck.oracles.bounded import Arithmetic
from weightcheck.oracles.conventions import KEYS, Convention, named
from weightcheck.oracles.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FORMATS
from weightcheck.oracles.ops import renorm, weight_norm
from weightcheck.oracles.oracle import Question
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.case import Setting
from weightcheck.properties.registry import OPERATIONS
from weightcheck.properties.slices.strategies import recipes

TEXTBOOK = Convention()


def ask(*inputs, format=FLOAT64, cotangent=None, tangents=(), convention=TEXTBOOK, **parameters):
    def rows(values):
        return format.round([values])

    cotangent = None if cotangent is None else rows(cotangent)
    parameters["convention"] = convention
    return Question(
        format, list(map(rows, inputs)), parameters, cotangent, list(map(rows, tangents))
    )


WN, RN = weight_norm.ORACLE, renorm.ORACLE
KERAS, SQRT = named("keras", "renorm"), Convention(eps=11, eps_mode="sqrt")


@pytest.mark.parametrize(
    ("oracle", "question", "what", "right"),
    [
        (WN, ask([3, 4], [-2]), "value", [-1.2, -1.6]),
        (WN, ask([300, 400], [1], format=FLOAT16), "value", [0.6, 0.8]),
        (WN, ask([3 * 2.0**63, 2.0**65], [1], format=FLOAT32), "value", [0.6, 0.8]),
        (WN, ask([3, 4], [1], convention=Convention(eps=1)), "value", [0.5, 2 / 3]),
        (WN, ask([3, 4], [1], convention=SQRT), "value", [0.5, 2 / 3]),
        (WN, ask([3, 4], [1], convention=Convention(10, "max")), "value", [0.3, 0.4]),
        (WN, ask([300, 400], [1], cotangent=[1, 0]), "reverse", [0.00128, -0.00096]),
        (WN, ask([3, 4], [1], cotangent=[1, 0], tangents=([1, 0], [2])), "forward", [1.328, 1.504]),
        (
            WN,
            ask([3, 4], [1], cotangent=[1, 0], tangents=([1, 0], [0])),
            "second",
            [-0.04608, 0.00256],
        ),
        (RN, ask([3, 4], p=2, maxnorm=0.1), "value", [0.06, 0.08]),
        (RN, ask([3, 4], p=inf, maxnorm=1), "value", [0.75, 1]),
        (RN, ask([3, -4], p=1, maxnorm=3.5), "value", [1.5, -2]),
        (RN, ask([3, 4], p=2, maxnorm=6), "value", [3, 4]),
        (RN, ask([3e-8, 4e-8], p=2, maxnorm=1, convention=KERAS), "value", [1e-8, 4e-8 / 3]),
        (RN, ask([0, 0], p=2, maxnorm=0, cotangent=[1, 1]), "reverse", [0, 0]),
        (RN, ask([0, 0], p=2, maxnorm=1, cotangent=[1, 2]), "reverse", [1, 2]),
    ],
)
def test_known_values_in_both_tiers(oracle, question, what, right):
    fast = oracle.fast(question, what)[0]
    assert np.isfinite(fast.budget).all()
    np.testing.assert_allclose(fast.value.astype(float), [right], rtol=1e-14)
    np.testing.assert_allclose(precise(fast).astype(float), [right], rtol=1e-14)


@pytest.mark.parametrize(
    ("oracle", "question", "what"),
    [
        (WN, ask([0, 0], [1]), "value"),
        (WN, ask([np.nan, 1], [1]), "value"),
        (RN, ask([3, 4], p=2, maxnorm=5, cotangent=[1, 0]), "reverse"),
        (RN, ask([4, 4], p=inf, maxnorm=1, cotangent=[1, 0]), "reverse"),
        (RN, ask([0, 4], p=1, maxnorm=1, cotangent=[1, 0]), "reverse"),
        (WN, ask([2**-12] * 2, [16], format=FLOAT16, cotangent=[16, -16]), "reverse"),
    ],
    ids=["zero slice", "nan", "threshold", "tie", "zero element", "overflowing result"],
)
def test_what_is_undefined_is_not_judged(oracle, question, what):
    assert np.isinf(oracle.fast(question, what)[0].budget).all()


CONVENTIONS = st.builds(
    Convention,
    eps=st.sampled_from([0, 1e-7, 1e-3, 2.0]),
    **{key: st.sampled_from(KEYS[key].choices) for key in KEYS if key != "eps"},
)


@pytest.mark.parametrize("what", ["value", "reverse", "forward", "second"])
@pytest.mark.parametrize("op", ["weight_norm", "renorm"])
@settings(max_examples=60)
@given(data=st.data(), convention=CONVENTIONS, format=st.sampled_from(list(FORMATS.values())))
def test_fast_tier_agrees_with_mpmath(op, what, data, convention, format):
    operation = OPERATIONS[op]
    setting = Setting(FRAMEWORKS["jax"], format, convention, order=2)
    (recipe,) = data.draw(recipes(operation.orders, operation.whole, max_size=10))
    case = operation.build(recipe, setting)
    for ours in operation.expect(case, setting, what, "stepwise"):
        # The oracle's own error is a small part of any budget. mpmath differentiates numerically.
        assert (np.abs(ours.value - precise(ours)) <= ours.budget * own_share(0.02) + 1e-25).all()


@pytest.mark.skipif(not HAS_LONG_DOUBLE, reason="small cases have no finer carrier either")
def test_large_float64_cases_carry_the_oracles_own_error():
    rows = np.random.default_rng(0).uniform(-1, 1, (2**12, 5))
    question = Question(FLOAT64, [rows], {"p": 3.0, "maxnorm": 0.3, "convention": TEXTBOOK})
    (large,), (small,) = (RN.fast(q, "value") for q in (question, question.block(slice(50))))
    assert (np.abs(large.value[:50] - precise(small)) + small.budget <= large.budget[:50]).all()


def relative_budget(row, format=FLOAT32):
    (expected,) = WN.fast(ask(row, [1], format=format), "value")
    return (expected.budget / np.abs(expected.value))[0, 0] / format.roundoff


def test_sparse_inputs_keep_the_budget_tight():
    n, rng = 2**16, np.random.default_rng(0)
    sparse = np.zeros(n)
    sparse[[0, -1]] = 0.7, 1
    assert relative_budget(sparse) < 24
    assert 2 * n < relative_budget(rng.uniform(1, 2, n)) < 2.1 * n


def test_no_sum_is_taken_to_be_exact():
    total = Arithmetic(FLOAT32, "stepwise", np.float64).exact(np.array([[4, 1, 1]])).sum()
    assert total.error / total.value / FLOAT32.roundoff == pytest.approx(3, 1e-3)


def test_what_is_only_copied_keeps_its_bits():
    (kept,) = RN.fast(ask([3, 4], p=2, maxnorm=6), "value")
    assert not kept.budget.any()


@given(st.floats(2**-8, 2**8), st.floats(0, 0.01), st.sampled_from([-0.5, 0.5, 1.5, 2, 3, 1 / 3]))
def test_a_power_covers_its_operands_interval(x, spread, p):
    given = Arithmetic(FLOAT32, "stepwise", np.float64).given(np.array([[x]]))
    result = replace(given, error=given.value * spread).power(Fraction(p))
    for end in (x * (1 - spread), x * (1 + spread)):
        assert abs(mpmath.mpf(end) ** p - result.value.item()) <= result.error.item()


def test_bfloat16_is_rounded_once():
    just_above_a_tie = 1 + 2**-8 + 2**-40
    assert float(BFLOAT16.round(just_above_a_tie)) == 1 + 2**-7
    assert float(BFLOAT16.round(1 + 2**-8)) == 1


@given(st.lists(st.integers(1, 3), min_size=1, max_size=5), st.data(), CONVENTIONS)
def test_slicing_round_trips(shape, data, convention):
    dim = data.draw(st.none() | st.integers(-len(shape), len(shape) - 1))
    x = np.arange(np.prod(shape)).reshape(shape)
    slicing = Slicing.of(x.shape, dim, convention)
    assert (slicing.restore(slicing.rows(x)) == x).all()
    assert (slicing.rows(x).sum(1) == x.sum(slicing.reduced).ravel()).all()
