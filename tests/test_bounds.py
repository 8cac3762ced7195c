"""Each bound holds real low-precision arithmetic, by every route, over the dtype's whole range."""

from fractions import Fraction
from functools import partial, reduce

import numpy as np
import pytest
import scipy.special
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from weightcheck.oracles.bounded import Arithmetic, Bounded
from weightcheck.oracles.evaluation import Program
from weightcheck.oracles.formats import FLOAT16, FORMATS
from weightcheck.oracles.primitives import functions
from weightcheck.oracles.primitives import moments as statistics
from weightcheck.oracles.primitives.convolution import Convolution, convolve
from weightcheck.oracles.primitives.elementary import Node
from weightcheck.oracles.primitives.norms import norm

pytestmark = [
    pytest.mark.parametrize("format", FORMATS.values(), ids=list(FORMATS)),
    pytest.mark.filterwarnings("ignore"),
]

# A number is drawn as its sign and mantissa, and its place from the subnormals (0) to the top (1).
PLACES = st.floats(0, 1) | st.floats(0, 0.2) | st.floats(0.9, 1) | st.floats(0.45, 0.65)
MANTISSAS = st.builds(lambda m, sign: sign * m, st.floats(1, 1.99), st.sampled_from([1, -1]))
NUMBERS = st.tuples(MANTISSAS, PLACES)
ROWS = st.tuples(PLACES, st.sampled_from([2, 3, 17, 300]), st.integers(0, 2**32 - 1))
EXPONENTS = [Fraction(k) for k in (*range(-8, 0), *range(2, 13))]
EXPONENTS += [Fraction(k, 2) for k in (-5, -3, -1, 1, 3, 5, 7)]
EXPONENTS += [Fraction(1, 3), Fraction(2, 3), Fraction(-2, 3), Fraction(2.2), Fraction(-1.7)]


def number(format, drawn):
    mantissa, place = drawn
    lowest = format.min_exponent - format.precision + 1
    return format.round(
        [[mantissa * 2.0 ** round(lowest + place * (format.max_exponent - lowest))]]
    )


def row(format, drawn):
    """Alike, spread, sparse, one above many that it absorbs, or far from zero."""
    place, length, seed = drawn
    rng = np.random.default_rng(seed)
    shapes = (
        np.full(length, rng.uniform(0.5, 1)),
        rng.uniform(-1, 1, length) * 2 ** rng.uniform(-12, 0, length),
        rng.uniform(-1, 1, length) * (rng.random(length) < 0.1),
        np.r_[1, np.full(length - 1, format.accumulator.roundoff ** rng.choice([0.5, 1]) * 1.3)],
        rng.uniform(0.99, 1, length),
    )
    return format.round(shapes[seed % len(shapes)] * float(number(format, (1, place)).item()))[None]


def arithmetic(format):
    return Arithmetic(format, "stepwise", np.longdouble)


def bound_of(formula, format, *arrays):
    inputs = {Node(): arithmetic(format).given(x) for x in arrays}
    (bound,), _ = Program([formula(*inputs)], []).run(arithmetic(format), inputs)
    return bound


def flushed(x, format):
    return np.where(np.abs(wide(x)) < format.accumulator.smallest_normal, 0, x).astype(x.dtype)


def wide(x):
    return np.asarray(x).astype(float).astype(np.longdouble)


def is_normal(x, format):
    return bool(((np.abs(wide(x)) >= format.smallest_normal) & np.isfinite(wide(x))).all())


def holds(bound, observed, format):
    """Unless the right value may overflow, where nothing is demanded."""
    may_overflow = ~(bound.size + bound.error <= format.largest)
    return all(
        (may_overflow | (np.abs(wide(x) - bound.value) <= bound.error)).all()
        for x in (observed, flushed(np.asarray(observed), format))
    )


def nearby(format, x, off):
    """A bounded number with an error, which x lies at the very end of."""
    value = wide(x) / (1 + off * format.roundoff)
    return Bounded(value, np.abs(wide(x) - value), arithmetic(format))


OFF = st.sampled_from([0, 0, 3, -3, 40, -40])  # roundings, by which an operand is off already


@settings(max_examples=150)
@given(NUMBERS, NUMBERS, OFF, OFF)
def test_sum_product_and_quotient(format, a, b, off_a, off_b):
    a, b = number(format, a), number(format, b)
    x, y = nearby(format, a, off_a), nearby(format, b, off_b)
    assert holds(x + y, a + b, format)
    assert holds(x * y, a * b, format)
    assert holds(x / y, a / b, format)
    if is_normal(reciprocal := np.ones_like(b) / b, format):
        assert holds(x / y, a * reciprocal, format)


@given(NUMBERS, st.floats(1, 2))
def test_a_python_number(format, drawn, factor):
    value = float(number(format, drawn).item()) / factor
    assert holds(arithmetic(format).constant(value), format.round(value), format)


def powers(x, p, format):
    """The library's; by a logarithm; and by multiplying, in each order of the steps."""
    summing = x.astype(format.accumulator.dtype)
    yield x ** format.round(float(p))
    if p not in (2, 0.5, -0.5):
        yield np.exp2(summing.dtype.type(float(p)) * np.log2(summing)).astype(x.dtype)
    if p.denominator > 2:
        return

    def inverse(a):
        return flushed(np.ones_like(a) / a, format) if p < 0 else a

    def in_turn(a, m):
        return reduce(lambda a, b: flushed(a * b, format), [a] * m)

    def by_squaring(a, m):
        if m == 1:
            return a
        square = in_turn(by_squaring(a, m // 2), 2)
        return flushed(square * a, format) if m % 2 else square

    root = np.sqrt(x) if p.denominator == 2 else x
    for multiplied in (in_turn, by_squaring):
        yield multiplied(inverse(root), abs(p.numerator))
        yield inverse(multiplied(root, abs(p.numerator)))


@settings(max_examples=400)
@given(NUMBERS, st.sampled_from(EXPONENTS), OFF, st.booleans())
@example((1.95, 0.85), Fraction(-2), 0, False)  # in float16, 1000⁻² is subnormal
def test_a_power(format, drawn, p, off, result_anywhere):
    x = np.abs(number(format, drawn))
    if result_anywhere and abs(p) > 1:  # or most high powers would leave the range
        x = format.round((wide(x) ** (1 / float(p))).astype(float))
    assume(is_normal(x, format))
    bound = nearby(format, x, off).power(p)
    bound = bound.or_reciprocal() if p < -1 else bound
    assert all(holds(bound, y, format) for y in powers(x, p, format))


def in_order(terms, format):
    return reduce(lambda a, b: flushed(a + b, format), terms.T[..., None])


@settings(max_examples=60)
@given(ROWS)
def test_a_sum_in_any_order(format, drawn):
    x = row(format, drawn)
    terms = x.astype(format.accumulator.dtype)
    assume(np.isfinite(np.abs(terms).sum()))
    bound = arithmetic(format).exact(x).sum()
    for total in (terms.sum(1), *(in_order(t, format) for t in (terms, np.sort(terms)))):
        assert holds(bound, total.astype(x.dtype), format)


@pytest.mark.parametrize("share", [0.26, 0.51, 0.99, 1.01, 1.51])
@pytest.mark.parametrize("length", [65, 4096, 2**17])
def test_tiny_terms_count_for_what_they_can_lose(format, share, length):
    """Each is near half an ulp of the first, where adding it loses the most."""
    summing = format.accumulator
    x = format.round([np.r_[2.0**12, np.full(length - 1, 2**12 * share * summing.roundoff)]])
    bound = arithmetic(format).exact(x).sum()
    for terms in (x[0], x[0, ::-1]):
        assert holds(bound, np.cumsum(terms.astype(summing.dtype))[-1].astype(x.dtype), format)


def norms(x, p, format):
    """Each with the terms that it adds, which must be normal numbers."""
    size = np.abs(x[0]).astype(format.accumulator.dtype)
    p, root = size.dtype.type(p), size.dtype.type(1 / p)
    for scale in (1, 1 / size.max(), 1 / len(size), 0.3, 2.0**-11 / 3, 7e5):
        terms = (size * size.dtype.type(scale)) ** p
        yield np.cumsum(terms)[-1] ** root / size.dtype.type(scale), terms
    yield np.exp2(root * np.log2(np.exp2(p * np.log2(size)).sum())), size**p
    yield reduce(lambda n, t: (n**p + t**p) ** root, size), size**p
    if p == 2:
        yield np.hypot.reduce(size), size


@settings(max_examples=100)
@given(ROWS, st.sampled_from([1, 1.5, 2, 3]))
def test_a_norm_by_any_route(format, drawn, p):
    x = row(format, drawn)
    assume(is_normal(np.abs(x).max(), format))
    bound = bound_of(partial(norm, p=p), format, x)
    for n, terms in norms(x, p, format):
        if is_normal([*terms[x[0] != 0], 2 * terms.sum()], format.accumulator):
            assert holds(bound, n.astype(x.dtype), format)


def moments(x):
    n = len(x)
    mean = np.cumsum(x)[-1] / n
    yield mean, np.cumsum((x - mean) ** 2)[-1] / n
    yield mean, np.hypot.reduce(np.abs(x - mean)) ** 2 / n
    mean = squares = x.dtype.type(0)
    for count, value in enumerate(x, 1):  # Welford's
        step = value - mean
        mean += step / count
        squares += step * (value - mean)
    yield mean, squares / n


@settings(max_examples=100)
@given(ROWS)
def test_mean_and_variance(format, drawn):
    x = row(format, drawn)
    summing = x[0].astype(format.accumulator.dtype)
    assume(is_normal([np.abs(summing).max() ** 2 * k for k in (1e-12, 1e4)], format.accumulator))
    mean = bound_of(lambda x: statistics.moments(x)[0], format, x)
    var = bound_of(lambda x: statistics.moments(x)[1], format, x)
    for observed in moments(summing):
        for bound, value in zip((mean, var), observed, strict=True):
            assert holds(bound, value.astype(x.dtype), format)


@settings(max_examples=150)
@given(NUMBERS, st.floats(-2, 2), NUMBERS, NUMBERS)
def test_an_affine_map_folded_or_not(format, x, ratio, gain, bias):
    x, gain, bias = (number(format, drawn) for drawn in (x, gain, bias))
    mean = format.round(x.astype(float) * ratio)
    assume(np.isfinite(wide([mean, x - mean])).all())
    bound = bound_of(statistics.affine, format, x, mean, gain, bias)
    if is_normal([x - mean, (x - mean) * gain], format):
        assert holds(bound, (x - mean) * gain + bias, format)
    if is_normal([x * gain, mean * gain, bias - mean * gain], format):
        assert holds(bound, x * gain + (bias - mean * gain), format)


@settings(max_examples=60)
@given(ROWS, PLACES)
def test_a_sum_of_products(format, drawn, place):
    x, w = row(format, drawn), row(format, (place, drawn[1], drawn[2] + 1))
    convolution = Convolution((1, 1, 1, x.size), (1, 1, 1, x.size), 1, 0)
    bound = bound_of(partial(convolve, convolution), format, x, w)
    summing = format.accumulator.dtype
    for products in (x.astype(summing) * w.astype(summing), (x * w).astype(summing)):
        if np.isfinite(np.abs(products).sum()):
            total = in_order(flushed(products, format), format)
            assert holds(bound, total.astype(x.dtype), format)


def in_the_accumulator(f):
    return lambda x: f(x.astype(FORMATS[x.dtype.name].accumulator.dtype)).astype(x.dtype)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


ROUTES = {
    functions.EXP: [np.exp, lambda x: np.exp2(x * x.dtype.type(np.log2(np.e)))],
    functions.EXPM1: [np.expm1],
    functions.LOG: [np.log, lambda x: np.log2(x) * x.dtype.type(np.log(2))],
    functions.LOG1P: [np.log1p],
    functions.TANH: [np.tanh, lambda x: 2 * sigmoid(2 * x) - 1],
    functions.SIGMOID: [sigmoid, lambda x: np.tanh(x / 2) / 2 + x.dtype.type(0.5)],
    functions.ERF: [scipy.special.erf, lambda x: 1 - scipy.special.erfc(x)],
    functions.SIN: [np.sin],
    functions.COS: [np.cos],
}


@settings(max_examples=300)
@given(NUMBERS | st.floats(-100, 100), st.sampled_from(list(ROUTES)), OFF)
def test_an_elementary_function(format, drawn, function, off):
    x = number(format, drawn) if isinstance(drawn, tuple) else format.round([[drawn]])
    assume(is_normal(x, format))
    bound = function.bound(nearby(format, x, off))
    assert all(holds(bound, in_the_accumulator(f)(x), format) for f in ROUTES[function])


def online_softmax(x):
    peak, total = x[0, 0], x.dtype.type(1)
    for value in x[0, 1:]:
        higher = max(peak, value)
        peak, total = higher, total * np.exp(peak - higher) + np.exp(value - higher)
    return np.exp(x - peak) / total


@settings(max_examples=60)
@given(st.integers(-8, 10), st.sampled_from([2, 17, 300]), st.integers(0, 2**32 - 1))
def test_softmax_by_any_route(format, scale, length, seed):
    x = np.random.default_rng(seed).uniform(-1, 1, (1, length)) * 2.0**scale
    x = format.round(np.sort(x) if seed % 2 else x)  # then each value is a new maximum
    bound = bound_of(functions.softmax, format, x)
    for f in (online_softmax, lambda x: np.exp(x - scipy.special.logsumexp(x))):
        assert holds(bound, in_the_accumulator(f)(x), format)


@settings(max_examples=60)
@given(ROWS)
def test_a_mean_square(format, drawn):
    x = row(format, drawn)
    summing = x[0].astype(format.accumulator.dtype)
    assume(is_normal([np.abs(summing).max() ** 2 * k for k in (1e-12, 1e4)], format.accumulator))
    bound, running = bound_of(statistics.MEAN_SQUARE, format, x), summing.dtype.type(0)
    for count, value in enumerate(summing, 1):
        running += (value * value - running) / count
    for value in (
        running,
        np.hypot.reduce(summing) ** 2 / x.size,
        np.cumsum(summing**2)[-1] / x.size,
    ):
        assert holds(bound, value.astype(x.dtype), format)


def test_the_bounds_can_fail(format):
    x = format.round([[1.7]])
    bound = arithmetic(format).given(x).power(Fraction(4))
    assert holds(bound, x**4, format) and not holds(
        bound, wide(x**4) * (1 + 40 * format.roundoff), format
    )
    ones = np.ones((1, 4096), format.dtype)
    assert holds(arithmetic(format).given(ones).sum(), 4096, format)
    assert not holds(arithmetic(FLOAT16).given(ones).sum(), 2048, FLOAT16)
