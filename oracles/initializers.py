"""What each initializer draws, and the fans and gains behind it."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

from mpmath import log, mpf, sqrt

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.laws import Coordinate, Law, Normal, Uniform
from weightcheck.oracles.precision import precisely

Shape = Sequence[int]

LINEAR = ("linear", "sigmoid", *(f"conv{t}{d}d" for t in ("", "_transpose") for d in (1, 2, 3)))
NONLINEARITIES = ("leaky_relu", "relu", "tanh", "selu", *LINEAR)
MODES = ("fan_in", "fan_out", "fan_avg")
KAIMING_MODES = MODES[:2]
TRUNCATION = 2  # σ, in the libraries that truncate


def fans(shape: Shape, layout: str) -> tuple[int, int]:
    if layout == "mixed":
        layout = "in_out" if len(shape) == 2 else "out_in"
    if layout == "k_in_out":
        *kernel, inputs, outputs = shape
    elif layout == "out_k_in":
        outputs, *kernel, inputs = shape
    elif layout == "in_out":
        inputs, outputs, *kernel = shape
    else:
        outputs, inputs, *kernel = shape
    return inputs * prod(kernel), outputs * prod(kernel)


def fan(fan_in: int, fan_out: int, mode: str) -> float:
    return {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[mode]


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


def _xavier(gain: float) -> tuple[mpf, str]:
    return mpf(gain) ** 2, "fan_avg"


def _kaiming(a: float, mode: str, nonlinearity: str) -> tuple[mpf, str]:
    if mode not in KAIMING_MODES:
        raise ValueError(f"Kaiming has no mode {mode}")
    return gain_of(nonlinearity, a) ** 2, mode


# The initializers whose variance is scale/fan, each with its scale and the fan's mode.
SCALINGS: dict[str, Callable[..., tuple[mpf, str]]] = {
    "xavier_uniform": _xavier,
    "xavier_normal": _xavier,
    "kaiming_uniform": _kaiming,
    "kaiming_normal": _kaiming,
    "lecun_uniform": lambda: (mpf(1), "fan_in"),
    "lecun_normal": lambda: (mpf(1), "fan_in"),
    "variance_scaling": lambda scale, mode, distribution: (mpf(scale), mode),
}


def _scaled_by_fan(op: str, shape: Shape, c: Convention, **parameters: Any) -> Law:
    scale, mode = SCALINGS[op](**parameters)
    variance = scale / fan(*fans(shape, c.fan_layout), mode)
    if op == "variance_scaling":
        return _distributed(parameters["distribution"], variance, c)
    return uniform_with(variance) if op.endswith("uniform") else normal_with(variance, c.truncation)


def _distributed(distribution: str, variance: mpf, c: Convention) -> Law:
    if distribution == "normal":  # JAX and keras disagree
        distribution = f"{c.normal_means}_normal"
    if distribution == "uniform":
        return uniform_with(variance)
    # Its name says that it is truncated, so a convention can only drop the correction.
    truncation = "uncorrected" if c.truncation == "uncorrected" else "corrected"
    by_name = {"truncated_normal": truncation, "untruncated_normal": "none"}
    return normal_with(variance, by_name[distribution])


def _trunc_normal(_: Shape, c: Convention, mean: float, std: float, a: float, b: float) -> Normal:
    if c.bounds == "sigmas":
        a, b = mean + a * std, mean + b * std
    return Normal(mean, std, a, b)


LAWS: dict[str, Callable[..., Law]] = {
    "uniform": lambda shape, c, a, b: Uniform(a, b),
    "normal": lambda shape, c, mean, std: Normal(mean, std),
    "trunc_normal": _trunc_normal,
    **{op: partial(_scaled_by_fan, op) for op in SCALINGS},
    "orthogonal": lambda shape, c, gain: Coordinate(max(matrix_shape(shape, c)), gain),
}


def law_of(op: str, shape: Shape, convention: Convention, **parameters: Any) -> Law:
    with precisely():
        return LAWS[op](shape, convention, **parameters)
