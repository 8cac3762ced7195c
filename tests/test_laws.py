"""The laws against known values and against mpmath, and the bands against exact probabilities."""

from math import inf, sqrt

import mpmath
import numpy as np
import pytest
from scipy import stats

from weightcheck.oracles.bands import ALPHA, Bands
from weightcheck.oracles.conventions import Convention, named
from weightcheck.oracles.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from weightcheck.oracles.initializers import fans, gain_of, law_of, prior_bias
from weightcheck.oracles.laws import Coordinate, Normal, Rounded, Uniform
from weightcheck.oracles.precision import precisely

LAWS = [
    Uniform(-0.3, 0.7),
    Normal(3, 0.5),
    Normal(0, 1, -2, 2),
    Normal(0, 1, 6, 8),
    Normal(1, 2, -63, -59),
    Normal(0, 1e-3, 1e-3, 2),
    Coordinate(2, 1.5),
    Coordinate(5, 1),
    Coordinate(300, 4),
]


@pytest.mark.parametrize("law", LAWS, ids=str)
def test_the_fast_tier_agrees_with_mpmath(law):
    mean, std = law.moments
    points, weights = law.quadrature
    assert weights @ points == pytest.approx(mean, abs=1e-9 * std)
    assert weights @ (points - mean) ** 2 == pytest.approx(std**2, rel=1e-9)
    for x in np.clip(mean + std * np.array([-5, -1, 0.3, 5]), *law.support):
        with precisely():
            below = law.exact_cdf(mpmath.mpf(x))
            right = [float(below), float(1 - below)]
        assert [law.mass(-inf, x), law.mass(x, inf)] == pytest.approx(right, rel=1e-8, abs=1e-15)


def test_known_values():
    assert Normal(0, 1, 6, 8).moments[0] == pytest.approx(6.1585, abs=5e-5)
    assert Normal(0, 1e-3, 1e-3, 2).moments[0] == pytest.approx(0.001525, abs=5e-7)
    assert Normal(0, 1, -2, 2).moments[1] == pytest.approx(0.87962566103423978)
    assert Normal(0, 1).mass(2.6, inf) == pytest.approx(0.0047, abs=5e-5)
    assert float(prior_bias(0.01)) == pytest.approx(-4.59511985)
    gains = [gain_of(name) for name in ("conv2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu")]
    assert list(map(float, gains)) == pytest.approx([1, 1, 5 / 3, sqrt(2), sqrt(2 / 1.0001), 0.75])


@pytest.mark.parametrize(
    ("layout", "matrix", "kernel"),
    [
        ("out_in", (3, 2), (105, 70)),
        ("in_out", (2, 3), (70, 105)),
        ("k_in_out", (2, 3), (30, 42)),
        ("out_k_in", (3, 2), (105, 30)),
        ("mixed", (2, 3), (105, 70)),
    ],
)
def test_fans(layout, matrix, kernel):
    assert (fans((2, 3), layout), fans((2, 3, 5, 7), layout)) == (matrix, kernel)


def test_conventions_change_the_law():
    he, jax = {"a": 0, "mode": "fan_in", "nonlinearity": "relu"}, named("jax", "kaiming_normal")
    assert law_of("kaiming_normal", (2, 8), Convention(), **he) == Normal(0, 0.5)
    corrected = law_of("kaiming_normal", (8, 2), jax, **he)
    assert corrected.moments[1] == pytest.approx(0.5) and corrected.b == 2 * corrected.std
    assert law_of("trunc_normal", (1,), jax, mean=1, std=3, a=-1, b=2) == Normal(1, 3, -2, 7)
    assert law_of("orthogonal", (2, 3, 5), jax, gain=1) == Coordinate(6, 1)
    assert law_of("xavier_normal", (4096, 4096), jax, gain=0.01).moments[1] == pytest.approx(
        1.5625e-4
    )


@pytest.mark.parametrize(
    ("convention", "distribution", "reach"),
    [
        ("textbook", "uniform", sqrt(3)),
        ("textbook", "truncated_normal", 2 / 0.87962566),
        ("jax", "normal", inf),
        ("timm", "normal", inf),
        ("keras", "normal", 2 / 0.87962566),
        ("keras", "untruncated_normal", inf),
    ],
)
def test_variance_scaling_keeps_its_variance_under_each_name(convention, distribution, reach):
    keywords = {"scale": 1.25, "mode": "fan_avg", "distribution": distribution}
    law = law_of("variance_scaling", (2, 8), named(convention, "variance_scaling"), **keywords)
    assert law.moments == pytest.approx((0, 0.5))
    assert law.support == pytest.approx((-reach / 2, reach / 2))


def test_lecun_has_a_variance_of_one_over_fan_in():
    assert law_of("lecun_normal", (9, 4), Convention()) == Normal(0, 0.5)
    assert law_of("lecun_uniform", (3, 9), named("keras", "lecun_uniform")) == Uniform(-1, 1)


@pytest.mark.parametrize(
    ("law", "format"), [(Uniform(1, 3), BFLOAT16), (Normal(8, 1, 6, 9), FLOAT16)]
)
def test_the_rounded_law_is_that_of_rounded_values(law, format):
    rounded, quantiles = Rounded(law, format), (np.arange(2**20) + 0.5) / 2**20
    ideal = stats.uniform(1, 2) if isinstance(law, Uniform) else stats.truncnorm(-2, 1, 8)
    stored = format.round(ideal.ppf(quantiles)).astype(float)
    assert rounded.support == (stored.min(), stored.max())
    moments = list(map(float, rounded.exact_moments()))
    assert moments == pytest.approx([stored.mean(), stored.var()], rel=2e-6)
    for threshold in stored[:: 2**18]:
        assert float(rounded.exact_cdf(threshold)) == pytest.approx(
            np.mean(stored <= threshold), abs=2e-6
        )


@pytest.mark.parametrize("n", [2, 16, 1000, 2**24])
def test_bands_hold_their_false_alarm_rate_and_are_not_much_wider(n):
    bands = Bands(Normal(0, 1), FLOAT64)
    low, high = bands.rms(n)
    assert stats.chi2.cdf(n * max(low, 0) ** 2, n) + stats.chi2.sf(n * high**2, n) < ALPHA
    assert high - 1 < 1.2 * (sqrt(stats.chi2.isf(ALPHA, n) / n) - 1)
    assert 2 * stats.norm.sf(bands.mean(n)[1] * sqrt(n)) < ALPHA
    for chance in (1e-6, 0.3):
        least, most = bands.count(n, chance, chance)
        outside = stats.binom.cdf(np.ceil(least) - 1, n, chance) + stats.binom.sf(
            np.floor(most), n, chance
        )
        assert outside < ALPHA


def test_three_permille_shows_in_float32():
    for law in (Normal(0, 1), Uniform(-1, 1), Normal(0, 1, -2, 2)):
        assert Bands(law, FLOAT32).detectable_scale_error(2**24) < 0.0025
