"""What each initializer draws, and the fans and gains behind it."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from mpmath import log, mpf, sqrt

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.laws import Coordinate, Law, Normal, Uniform
from weightcheck.oracles.precision import precisely

Shape = Sequence[int]

LINEAR = ("linear", "sigmoid", *(f"conv{t}{d}d" for t in ("", "_transpose") for d in (1, 2, 3)))
NONLINEARITIES = ("leaky_relu", "relu", "tanh", "selu", *LINEAR)
MODES = ("fan_in", "fan_out")
TRUNCATION = 2  # σ, in the libraries that truncate


def fans(shape: Shape, layout: str) -> tuple[int, int]:
    if layout == "mixed":
        layout = "in_out" if len(shape) == 2 else "out_in"
    if layout == "k_in_out":
        *kernel, inputs, outputs = shape
    elif layout == "in_out":
        inputs, outputs, *kernel = shape
    else:
        outputs, inputs, *kernel = shape
    return inputs * prod(kernel), outputs * prod(kernel)


def gain_of(nonlinearity: str, slope: float | None = None) -> mpf:
    with precisely():
        if nonlinearity == "leaky_relu":
            return sqrt(2 / (1 + (mpf("0.01") if slope is None else mpf(slope)) ** 2))
        table = {"relu": sqrt(2), "tanh": mpf(5) / 3, "selu": mpf(3) / 4}
        return (table | dict.fromkeys(LINEAR, mpf(1)))[nonlinearity]


def prior_bias(p: float) -> mpf:
    """The bias at which a sigmoid gives p."""
    with precisely():
        return -log((1 - mpf(p)) / p)


def uniform_with(variance: mpf) -> Uniform:
    with precisely():
        bound = float(sqrt(3 * mpf(variance)))
    return Uniform(-bound, bound)


def normal_with(variance: mpf, truncation: str = "none") -> Normal:
    with precisely():
        if truncation == "corrected":  # widened, so that the variance is right after truncation
            variance /= Normal(0, 1, -TRUNCATION, TRUNCATION).exact_moments()[1]
        std = float(sqrt(variance))
    if truncation == "none":
        return Normal(0, std)
    return Normal(0, std, -TRUNCATION * std, TRUNCATION * std)


def layer_law(fan_in: int) -> Uniform:
    """U(±1/√fan_in), for the weight and the bias of a linear or convolution layer."""
    with precisely():
        return uniform_with(1 / mpf(3 * fan_in))


def matrix_shape(shape: Shape, convention: Convention) -> tuple[int, int]:
    split = 1 if convention.matrix_rows == "first" else -1
    return prod(shape[:split]), prod(shape[split:])


def _xavier(shape: Shape, convention: Convention, gain: float) -> mpf:
    return mpf(gain) ** 2 * 2 / sum(fans(shape, convention.fan_layout))


def _kaiming(shape: Shape, convention: Convention, a: float, mode: str, nonlinearity: str) -> mpf:
    return gain_of(nonlinearity, a) ** 2 / fans(shape, convention.fan_layout)[MODES.index(mode)]


def _trunc_normal(_: Shape, c: Convention, mean: float, std: float, a: float, b: float) -> Normal:
    if c.bounds == "sigmas":
        a, b = mean + a * std, mean + b * std
    return Normal(mean, std, a, b)


LAWS: dict[str, Callable[..., Law]] = {
    "uniform": lambda shape, c, a, b: Uniform(a, b),
    "normal": lambda shape, c, mean, std: Normal(mean, std),
    "trunc_normal": _trunc_normal,
    "xavier_uniform": lambda shape, c, **p: uniform_with(_xavier(shape, c, **p)),
    "xavier_normal": lambda shape, c, **p: normal_with(_xavier(shape, c, **p), c.truncation),
    "kaiming_uniform": lambda shape, c, **p: uniform_with(_kaiming(shape, c, **p)),
    "kaiming_normal": lambda shape, c, **p: normal_with(_kaiming(shape, c, **p), c.truncation),
    "orthogonal": lambda shape, c, gain: Coordinate(max(matrix_shape(shape, c)), gain),
}


def law_of(op: str, shape: Shape, convention: Convention, **parameters: Any) -> Law:
    with precisely():
        return LAWS[op](shape, convention, **parameters)
