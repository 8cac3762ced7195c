"""The definitions against known values, and the fast tier against the definitions."""

from dataclasses import replace
from fractions import Fraction
from functools import partial
from math import inf

import mpmath
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import FORMULAS, HAS_LONG_DOUBLE, answer, own_share, precise

from weightcheck.impls.interface import FRAMEWORKS
from weightcheck.oracles import oracle
from weightcheck.oracles.bounded import Arithmetic
from weightcheck.oracles.conventions import KEYS, Convention, named
from weightcheck.oracles.formats import BFLOAT16, FLOAT16, FLOAT32, FORMATS
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.case import Setting
from weightcheck.properties.generation.strategies import form, of_forms
from weightcheck.properties.registry import OPERATIONS

ORACLES = [op for op in FORMULAS if op != "resnet_layer"]  # that has the unit's


def ask(op, **arguments):
    """Lists are the one slice of each array."""
    arrays = {name: [x] for name, x in arguments.items() if isinstance(x, list)}
    others = {name: x for name, x in arguments.items() if name not in arrays}
    return partial(answer, op, arrays=arrays, **others)


def wn(v, g, **others):
    return ask("weight_norm", v=v, g=g, **others)


def rn(x, **others):
    return ask("renorm", x=x, **others)


KERAS, SQRT = named("keras", "renorm"), Convention(eps=11, eps_mode="sqrt")


@pytest.mark.parametrize(
    ("question", "what", "right"),
    [
        (wn([3, 4], [-2]), "value", [-1.2, -1.6]),
        (wn([300, 400], [1], format=FLOAT16), "value", [0.6, 0.8]),
        (wn([3 * 2.0**63, 2.0**65], [1], format=FLOAT32), "value", [0.6, 0.8]),
        (wn([3, 4], [1], convention=Convention(eps=1)), "value", [0.5, 2 / 3]),
        (wn([3, 4], [1], convention=SQRT), "value", [0.5, 2 / 3]),
        (wn([3, 4], [1], convention=Convention(10, "max")), "value", [0.3, 0.4]),
        (wn([300, 400], [1], cotangent=[1, 0]), "reverse", [0.00128, -0.00096]),
        (wn([3, 4], [1], cotangent=[1, 0], dv=[1, 0], dg=[2]), "forward", [1.328, 1.504]),
        (wn([3, 4], [1], cotangent=[1, 0], dv=[1, 0], dg=[0]), "second", [-0.04608, 0.00256]),
        (rn([3, 4], p=2, maxnorm=0.1), "value", [0.06, 0.08]),
        (rn([3, 4], p=inf, maxnorm=1), "value", [0.75, 1]),
        (rn([3, -4], p=1, maxnorm=3.5), "value", [1.5, -2]),
        (rn([3, 4], p=2, maxnorm=6), "value", [3, 4]),
        (rn([3e-8, 4e-8], maxnorm=1, dim=1, convention=KERAS), "value", [1e-8, 4e-8 / 3]),
        (rn([0, 0], p=2, maxnorm=0, cotangent=[1, 1]), "reverse", [0, 0]),
        (rn([0, 0], p=2, maxnorm=1, cotangent=[1, 2]), "reverse", [1, 2]),
        (ask("clip_global_norm", arrays=[3, 4], maxnorm=2, p=inf), "value", [1.5, 2]),
        (ask("clip_global_norm", arrays=[0, 0], maxnorm=0), "value", [0, 0]),
    ],
)
def test_known_values_in_both_tiers(question, what, right):
    fast = question(what)[0]
    assert np.isfinite(fast.budget).all()
    np.testing.assert_allclose(fast.value.astype(float), [right], rtol=1e-14)
    np.testing.assert_allclose(precise(fast).astype(float), [right], rtol=1e-14)


@pytest.mark.parametrize(
    ("question", "what"),
    [
        (wn([0, 0], [1]), "value"),
        (wn([np.nan, 1], [1]), "value"),
        (rn([np.nan, 1], maxnorm=0), "value"),
        (rn([3, 4], p=2, maxnorm=5, cotangent=[1, 0]), "reverse"),
        (rn([4, 4], p=inf, maxnorm=1, cotangent=[1, 0]), "reverse"),
        (rn([0, 4], p=1, maxnorm=1, cotangent=[1, 0]), "reverse"),
        (wn([2**-12] * 2, [16], format=FLOAT16, cotangent=[16, -16]), "reverse"),
    ],
    ids=["zero slice", "nan", "nan to 0", "threshold", "tie", "zero element", "overflow"],
)
def test_what_is_undefined_is_not_judged(question, what):
    assert np.isinf(question(what)[0].budget).all()


def test_an_undefined_output_leaves_the_other_results_judged():
    arrays = {"x": np.full((2, 1, 1, 1), 2**-12), "mean": [0], "var": [1]}
    y, new_mean, new_var, *_ = answer("batch_norm", "value", arrays, FLOAT32, eps=0.0)
    assert np.isinf(y.budget).all()
    assert new_mean.budget < 1e-6 and new_var.budget < 1e-5


CONVENTIONS = st.builds(
    Convention,
    eps=st.sampled_from([0, 1e-7, 1e-3, 2.0]),
    **{key: st.sampled_from(KEYS[key].choices) for key in KEYS if key != "eps"},
)


@pytest.mark.parametrize("op", ORACLES)
@settings(max_examples=80)
@given(
    data=st.data(),
    convention=CONVENTIONS,
    format=st.sampled_from(list(FORMATS.values())),
    what=st.sampled_from(["value", "reverse", "forward", "second"]),
)
def test_fast_tier_agrees_with_the_definition(op, data, convention, format, what):
    operation = OPERATIONS[op]
    convention = Convention(**{key: getattr(convention, key) for key in operation.keys})
    setting = Setting(FRAMEWORKS["jax"], format, convention, 2, keywords=frozenset(["p", "groups"]))
    recipes = of_forms(lambda random: form(random, operation, setting, most=8))
    case = operation.build(data.draw(recipes), setting)
    assume(case)
    for ours in operation.answer(case, setting, what)[what]:
        # The oracle's own error is a small part of any budget. mpmath differentiates numerically.
        assert (np.abs(ours.value - precise(ours)) <= ours.budget * own_share(0.02) + 1e-25).all()


@pytest.mark.parametrize("op", ORACLES)
def test_the_primitives_own_rules_agree_with_the_definition(op):
    """A user's formula has no definition but these."""
    operation, setting = OPERATIONS[op], replace(Setting.plain("float64"), keywords={"groups"})
    small = [case for case in operation.sample(setting, 3) if 1 < case.first.size <= 30][:8]
    assert len(small) > 3
    for question in (operation.question(case, setting) for case in small):
        by_rules = replace(question, oracle=replace(question.oracle, definition=None))
        for a, b in zip(*(q.answer("value")["value"] for q in (question, by_rules)), strict=True):
            np.testing.assert_allclose(precise(a), precise(b), rtol=1e-18, atol=1e-60)


@pytest.mark.parametrize("op", ["weight_norm", "batch_norm"])
def test_neither_blocks_nor_repeated_slices_change_an_answer(op, monkeypatch):
    operation, setting = OPERATIONS[op], replace(Setting.plain(), order=1)
    rows = np.random.default_rng(0).normal(size=(oracle.PERIOD, 70))
    case = operation.example(setting, np.resize(rows, (5 * oracle.PERIOD + 3, 70)))
    answers = [operation.answer(case, setting, "reverse")]
    monkeypatch.setattr(oracle, "PERIOD", 10**6)
    for block in (100, 10**6):
        monkeypatch.setattr(oracle, "BLOCK", block)
        answers.append(operation.answer(case, setting, "reverse"))
    for first, *others in zip(*(x["value"] + x["reverse"] for x in answers), strict=True):
        assert all((x.value == first.value).all() for x in others)
        assert all((x.budget == first.budget).all() for x in others)


def test_one_slice_that_breaks_the_repetition_gets_its_own_answer():
    v = np.resize([[3.0, 4]], (5 * oracle.PERIOD, 2))
    v[-1] = 5, 12
    (right,) = answer("weight_norm", "value", {"v": v, "g": np.ones((len(v), 1))})
    np.testing.assert_allclose(right.value[-2:].astype(float), [[0.6, 0.8], [5 / 13, 12 / 13]])


@pytest.mark.skipif(not HAS_LONG_DOUBLE, reason="small cases have no finer carrier either")
def test_large_float64_cases_carry_the_oracles_own_error():
    x = np.random.default_rng(0).uniform(-1, 1, (2**12, 5))
    (large,), (small,) = (
        answer("renorm", "value", {"x": x}, p=3, maxnorm=0.3) for x in (x, x[:50])
    )
    assert (np.abs(large.value[:50] - precise(small)) + small.budget <= large.budget[:50]).all()


def relative_budget(row, format=FLOAT32):
    (expected,) = wn(row.tolist(), [1], format=format)("value")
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
    (kept,) = rn([3, 4], p=2, maxnorm=6)("value")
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
