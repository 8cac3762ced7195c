"""The oracles against Arb's ball arithmetic, with each definition written a second time.

Derivatives are coefficients of Arb's power series, so they owe nothing to `mpmath.diff` or to the
fast tier's reverse mode.
"""

from dataclasses import replace
from functools import partial
from itertools import product
from math import inf
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
from flint import acb, arb, arb_series, ctx
from support import answer, in_mpmath, own_share

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import FLOAT32, FLOAT64, FORMATS
from weightcheck.oracles.initializers import law_of
from weightcheck.oracles.precision import precisely
from weightcheck.properties.registry import OPERATIONS


@pytest.fixture(autouse=True)
def _precision():
    with ctx.workprec(400):
        yield


def ball(number):
    """Exactly the number, whether it is mpmath's or of any NumPy float type."""
    if isinstance(number, mpmath.mpf):
        negative, mantissa, exponent, _ = number._mpf_
        return (-1) ** negative * arb(int(mantissa)) * arb(2) ** int(exponent)
    numerator, denominator = np.longdouble(number).as_integer_ratio()
    return arb(numerator) / denominator


def within(ours, right, tolerance):
    """Arb's comparisons are true only if they hold for every point of the balls."""
    assert len(ours) == len(right) > 0
    tolerances = np.broadcast_to(np.array(tolerance, object), len(ours))
    return all(abs(ball(a) - b) <= t for a, b, t in zip(ours, right, tolerances, strict=True))


def along(x, direction=0):
    """x + t·direction, as an array of power series in t."""
    series = np.frompyfunc(lambda a, d: arb_series([float(a), float(d)], prec=3), 2, 1)
    return series(np.asarray(x, float), np.asarray(direction, float))


def coefficient(series, order=0):
    return series[order] if isinstance(series, arb_series) else arb(series if order == 0 else 0)


def derivatives(f, inputs, cotangent, tangents):
    """The flat values of each quantity of the oracles."""

    def taylor(directions, order):
        y = f(*map(along, inputs, directions))
        return np.array([coefficient(element, order) for element in y], object)

    def weighted(directions, order):
        return sum(taylor(directions, order) * cotangent.astype(float).ravel())

    def basis():
        for k, x in enumerate(inputs):
            for row in np.eye(x.size):
                yield [row.reshape(x.shape) if j == k else 0 for j in range(len(inputs))]

    # The mixed derivative along e and t is q(e+t) − q(e) − q(t), for the quadratic term q.
    t = [tangent.astype(float) for tangent in tangents]
    forward, of_t = [*taylor(t, 1)], weighted(t, 2)
    mixed = [weighted(map(np.add, e, t), 2) - weighted(e, 2) - of_t for e in basis()]
    return {
        "value": [*taylor(t, 0)],
        "reverse": [weighted(e, 1) for e in basis()],
        "forward": forward,
        "second": mixed + forward,
    }


def dyadic(rng, *shape):
    """Of either sign and few bits, so that adding 1 is exact."""
    return rng.choice([-1, 1], shape) * rng.integers(8, 128, shape) / 64


def assert_fast_tier(expected, right):
    values = np.concatenate([e.value.ravel() for e in expected])
    budgets = np.concatenate([e.budget.ravel() for e in expected])
    assert np.isfinite(budgets).all()
    assert within(
        values, right, [ball(budget * own_share(0.02)) + arb(2) ** -300 for budget in budgets]
    )


def absolute(x):
    return x if coefficient(x) > 0 else -x


def larger(a, b):
    return a if coefficient(a) > coefficient(b) else b


def guarded(n, convention):
    if convention.eps_mode == "sqrt":
        return (n * n + convention.eps).sqrt()
    return n + convention.eps if convention.eps_mode == "add" else larger(n, convention.eps)


def scaled(x, factor):
    """NumPy would take a lone series for the list of its coefficients."""
    return [element * factor for element in x]


def normed(v, g, convention):
    return scaled(v, g[0] / guarded(sum(v * v).sqrt(), convention))


def limited(x, p, maxnorm, convention):
    sizes = [absolute(element) for element in x]
    if p == inf:
        n = max(sizes, key=coefficient)
    else:
        n = (sum((size.log() * p).exp() for size in sizes).log() / p).exp()
    if coefficient(n) > maxnorm:
        return scaled(x, maxnorm / guarded(n, convention))
    return scaled(x, n / guarded(n, convention)) if convention.rescale == "always" else x


def clipped(x, low, high):
    return [-larger(-larger(x[0], low), -high)]


def l1_decayed(grad, param, factor):
    return grad + (factor if coefficient(param[0]) > 0 else -factor)


def standardized(x, weight, bias=(0,) * 4, *, eps, convention, centre=True):
    x = [element - sum(x) / len(x) * centre for element in x]
    var = sum(element * element for element in x) / (len(x) - (convention.variance == "unbiased"))
    std = (var + eps).sqrt() if convention.eps_position == "inside" else var.sqrt() + eps
    terms = zip(x, weight, bias, strict=True)
    return [element / std * (w + convention.weight_offset) + b for element, w, b in terms]


def unit_length(x, eps, convention):
    return normed(x, [arb(1)], replace(convention, eps=eps))


ODD = Convention(weight_offset=1, eps_position="outside")
NORMS = [{"eps": 0.01, "convention": c} for c in (Convention(), ODD)]
GUARDS = [Convention(), *map(Convention, (1e-3, 0.7, 9.0), ("add", "sqrt", "max"))]
LIMITS = [
    {"p": p, "maxnorm": maxnorm, "convention": convention}
    for p, maxnorm in product((1.0, 1.5, 2.0, 3.0, inf), (0.1, 30.0))
    for convention in (*GUARDS[:3], Convention(1e-3, rescale="always"))
]
# The second definition, the lengths of its inputs, and its parameters.
SLICES = {
    "weight_norm": (normed, (4, 1), [{"convention": c} for c in GUARDS]),
    "renorm": (limited, (3,), LIMITS),
    "rms_norm": (partial(standardized, centre=False), (4, 4), NORMS),
    "layer_norm": (
        standardized,
        (4, 4, 4),
        [*NORMS, {"eps": 0.01, "convention": Convention(variance="unbiased")}],
    ),
    "l2_normalize": (
        lambda x, dim, **others: unit_length(x, **others),
        (4,),
        [{"dim": 1, "eps": c.eps, "convention": replace(c, eps=0)} for c in GUARDS],
    ),
    "clip_values": (clipped, (1,), [{"low": -0.7, "high": 0.9}] * 6),
    "mask_values": (np.multiply, (1, 1), [{}]),
    "l1_decay": (l1_decayed, (1, 1), [{"factor": 0.1}] * 4),
    "l2_decay": (lambda g, p, factor: g + p * factor, (1, 1), [{"factor": 0.1}]),
}


def assert_both_tiers(fast, right):
    assert_fast_tier(fast, right)
    assert within([number for part in fast for number in in_mpmath(part)], right, arb(2) ** -150)


@pytest.mark.parametrize("op", SLICES)
def test_both_tiers_of_an_operation_on_slices(op):
    (f, lengths, all_parameters), names = SLICES[op], list(OPERATIONS[op].tensors)
    names += ["cotangent", *(f"d{name}" for name in names)]
    rng, formats = np.random.default_rng(0), list(FORMATS.values())
    for turn, parameters in enumerate(all_parameters * 2):
        format = formats[(turn + turn // 4) % 4]
        inputs = [format.round(rng.uniform(0.25, 2, n) * rng.choice([-1, 1], n)) for n in lengths]
        cotangent, *tangents = (format.round(dyadic(rng, n)) for n in (lengths[0], *lengths))
        arrays = {k: x[None] for k, x in zip(names, [*inputs, cotangent, *tangents], strict=True)}
        if op in ("rms_norm", "layer_norm"):  # all slices share their weight and bias
            arrays |= {k: x[0] for k, x in arrays.items() if k.endswith(("weight", "bias"))}
        found = derivatives(lambda *x, k=parameters: f(*x, **k), inputs, cotangent, tangents)
        for what, right in found.items():
            assert_both_tiers(answer(op, what, arrays, format, **parameters), right)


def convolved(x, w, stride, padding, dilation, groups):
    """Each pixel is scattered to the outputs that it reaches, where the oracle gathers."""
    (count, k, _, depth), span = w.shape, dilation * (w.shape[1] - 1) + 1
    sides = [len(range(span, side + 2 * padding + 1, stride)) for side in x.shape[1:3]]
    y = along(np.zeros((len(x), *sides, count)))
    for (n, *pixel, c), tap, o in product(np.ndindex(x.shape), np.ndindex(k, k), range(count)):
        at, off = np.divmod(np.add(pixel, padding) - np.multiply(tap, dilation), stride)
        if not off.any() and all((at >= 0) & (at < sides)) and c // depth == o * groups // count:
            y[n, *at, o] += x[n, *pixel, c] * w[o, *tap, c % depth]
    return y


def unit_results(unit, given):
    convention, y, statistics = unit.convention, 0, []
    for end in ["", "_z"][: 1 + ("filter_z" in given)]:
        x = given["z" if end else "x"]
        if (w := given.get(f"filter{end}")) is not None:
            padding = (w.shape[1] - 1) // 2 if unit.padding is None else unit.padding
            stride = unit.stride_z if end else unit.stride
            x = convolved(x, w, stride, padding, unit.dilation, unit.groups)
        mean, var = kept = [along(unit.arrays[name + end]) for name in ("mean", "var")]
        if unit.training:
            n = x[..., 0].size
            mean = x.sum((0, 1, 2)) / n
            var = (x * x).sum((0, 1, 2)) / n - mean * mean  # nothing cancels at 400 bits
            batch = mean, var * n / (n - (convention.running_variance == "unbiased"))
            share = (
                1 - arb(unit.momentum) if convention.momentum_weights == "old" else unit.momentum
            )
            kept = [old + (new - old) * share for old, new in zip(kept, batch, strict=True)]
        inside = convention.eps_position == "inside"
        std = np.sqrt(var + unit.eps) if inside else np.sqrt(var) + unit.eps
        y = (x - mean) / std * given[f"scale{end}"] + given[f"bias{end}"] + y
        statistics += kept
    y = y + given["z"] if "z" in given and "filter_z" not in given else y
    return np.frompyfunc(larger, 2, 1)(y, 0) if unit.act else y, *statistics


OTHER = Convention(running_variance="biased", momentum_weights="new", eps_position="outside")
UNITS = {
    "batch norm": ({"x": (2, 1, 2, 2)}, {"act": None}),
    "other convention": ({"x": (3, 1, 1, 2)}, {"convention": OTHER, "act": None}),
    "even filter": ({"x": (1, 3, 3, 1), "filter": (2, 2, 2, 1), "z": (1, 2, 2, 2)}, {}),
    "shortcut": (
        {"x": (1, 2, 5, 1), "filter": (2, 3, 3, 1), "z": (1, 1, 7, 1), "filter_z": (2, 1, 1, 1)},
        {"stride": 2, "stride_z": 3},
    ),
    "grouped": (
        {"x": (1, 2, 2, 2), "filter": (2, 2, 2, 1)},
        {"padding": 1, "dilation": 2, "groups": 2, "act": None},
    ),
}


@pytest.mark.parametrize(("format", "training"), [(FLOAT64, True), (FLOAT32, False)])
@pytest.mark.parametrize("form", UNITS)
def test_both_tiers_of_batch_norm_and_the_unit(form, format, training):
    (shapes, keywords), rng = UNITS[form], np.random.default_rng(1)
    arrays = {name: rng.standard_normal(shape) for name, shape in shapes.items()}
    for end in ["", "_z"][: 1 + ("filter_z" in shapes)]:
        arrays |= {name + end: rng.standard_normal(2) for name in ("scale", "bias", "mean")}
        arrays[f"var{end}"] = rng.uniform(0.5, 2, 2)
    arrays |= {f"d{name}": dyadic(rng, *x.shape) for name, x in arrays.items()}
    arrays = {name: format.round(x) for name, x in arrays.items()}
    op = "resnet_unit" if "filter" in shapes else "batch_norm"
    tensors = OPERATIONS[op].tensors
    arrays = {d + k: arrays[d + k] for d in ("", "d") for k in tensors if k in arrays}
    learned = [name for name in tensors if name in arrays and tensors[name].learned]
    usual = {"convention": Convention(), **OPERATIONS[op].usual}
    parameters = usual | {"momentum": 0.7, "eps": 1e-3, "training": training} | keywords
    unit = SimpleNamespace(arrays=arrays, **parameters)

    def results(*inputs):
        return unit_results(unit, dict(zip(learned, inputs, strict=True)))

    inputs, tangents = ([arrays[d + name] for name in learned] for d in ("", "d"))
    values = results(*map(along, inputs))
    arrays["cotangent"] = format.round(dyadic(rng, *values[0].shape))
    fast = answer(op, "value", arrays, format, **parameters)[: len(values)]
    assert_both_tiers(fast, [coefficient(x) for part in values for x in part.flat])
    found = derivatives(lambda *x: results(*x)[0].flat, inputs, arrays["cotangent"], tangents)
    for what in ("reverse", "forward", "second"):
        fast = answer(op, what, arrays, format, **parameters)
        assert_both_tiers([x for x in fast if x.exact], found[what])  # statistics have no gradient


def integral(density, low, high, power=0):
    return acb.integral(lambda x, _: density(x) * x**power, low, high, rel_tol=2.0**-150).real


def bell(mean, std):
    return lambda x: (-(((x - mean) / std) ** 2) / 2).exp()


KERNEL, RELU = (4, 3, 5), {"a": 0.0, "mode": "fan_out", "nonlinearity": "relu"}
# Each density is up to a factor. A normal law's is cut at 20σ, beyond which lies 10⁻⁸⁸.
LAWS = [
    ("uniform", {"a": -0.3, "b": 2.0}, lambda x: acb(1), (-0.3, 2.0)),
    ("normal", {"mean": 3.0, "std": 0.25}, bell(3, 0.25), (-2.0, 8.0)),
    ("trunc_normal", {"mean": 1.0, "std": 0.5, "a": -0.2, "b": 1.3}, bell(1, 0.5), (-0.2, 1.3)),
    ("trunc_normal", {"mean": 0.0, "std": 1.0, "a": 8.0, "b": 9.0}, bell(0, 1), (8.0, 9.0)),
    ("orthogonal", {"gain": 2.0}, lambda x: (4 - x * x) ** 6, (-2.0, 2.0)),  # (15 − 3)/2
]


@pytest.mark.parametrize(("op", "parameters", "density", "ends"), LAWS)
def test_a_law_against_integrals_of_its_density(op, parameters, density, ends):
    law = law_of(op, KERNEL, Convention(), **parameters)
    total, first, second = (integral(density, *ends, power) for power in range(3))
    points = np.interp([0.4, 0.47, 0.6, 0.9], (0, 1), ends)
    cdf = [integral(density, ends[0], x) / total for x in points.tolist()]
    with precisely():
        exact = [*law.exact_moments(), *(law.exact_cdf(mpmath.mpf(x)) for x in points)]
    moments = [first / total, second / total - (first / total) ** 2]
    assert within(exact, moments + cdf, arb(2) ** -120)
    assert within(law.mass(-inf, points), cdf, 1e-13)
    nodes, weights = law.quadrature
    assert within([weights @ nodes, weights @ nodes**2], [first / total, second / total], 1e-11)


@pytest.mark.parametrize("truncation", ["none", "corrected"])
@pytest.mark.parametrize("shape", ["uniform", "normal"])
def test_the_variances_of_xavier_and_kaiming(shape, truncation):
    fan_in, fan_out = arb(3 * 5), arb(4 * 5)
    leaky = {"a": 0.25, "mode": "fan_in", "nonlinearity": "leaky_relu"}
    for scheme, parameters, variance in (
        ("xavier", {"gain": 1.5}, 2 * 1.5**2 / (fan_in + fan_out)),
        ("kaiming", RELU, 2 / fan_out),
        ("kaiming", leaky, 2 / (fan_in * (1 + 0.25**2))),
        ("kaiming", leaky | {"nonlinearity": "tanh"}, 25 / (9 * fan_in)),
    ):
        law = law_of(f"{scheme}_{shape}", KERNEL, Convention(truncation=truncation), **parameters)
        assert within(law.moments, [arb(0), variance.sqrt()], 2.0**-52)


def test_the_comparison_can_fail():
    third = arb(1) / 3
    assert within([1 / 3], [third], 2.0**-54)
    assert not within([1 / 3], [third], 2.0**-56)
    assert not within([1.0], [arb(1, 1e-3)], 1e-6)
