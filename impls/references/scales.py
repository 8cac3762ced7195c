"""Fans, gains and the other plain numbers behind the initializers of every framework."""

from math import erf, exp, inf, log, log1p, pi, prod, sqrt
from typing import Any

import numpy as np

LINEAR = ("linear", "sigmoid", *(f"conv{t}{d}d" for t in ("", "_transpose") for d in (1, 2, 3)))
GAINS = {"relu": sqrt(2), "tanh": 5 / 3, "selu": 3 / 4} | dict.fromkeys(LINEAR, 1.0)
# The axes of the inputs and of the outputs. The others are the kernel's.
AXES = {"out_in": (1, 0), "in_out": (0, 1), "k_in_out": (-2, -1), "out_k_in": (-1, 0)}
DISTRIBUTIONS = ("truncated_normal", "normal", "untruncated_normal", "uniform")
CUT = 2  # σ, where variance scaling truncates
CUT_STD = sqrt(1 - CUT * sqrt(2 / pi) * exp(-(CUT**2) / 2) / erf(CUT / sqrt(2)))  # what is left


def fans(weight: Any, layout: str = "out_in") -> tuple[int, int]:
    """fan_in and fan_out of an array or a shape."""
    shape = tuple(getattr(weight, "shape", weight))
    if len(shape) < 2:
        raise ValueError(f"fans need at least 2 axes, not shape {shape}")
    if layout not in AXES:
        raise ValueError(f"layout must be one of {', '.join(AXES)}, not {layout!r}")
    axes = [axis % len(shape) for axis in AXES[layout]]
    inputs, outputs = (shape[axis] for axis in axes)
    kernel = prod(side for axis, side in enumerate(shape) if axis not in axes)
    return inputs * kernel, outputs * kernel


def gain(nonlinearity: str, slope: float | None = None) -> float:
    if nonlinearity in GAINS:
        return GAINS[nonlinearity]
    if nonlinearity != "leaky_relu":
        raise ValueError(f"unknown nonlinearity {nonlinearity!r}")
    if isinstance(slope, bool):
        raise TypeError(f"the slope must be a number, not {slope}")
    return sqrt(2 / (1 + (0.01 if slope is None else slope) ** 2))


def prior_bias(p: float) -> float:
    """−log((1−p)/p), the bias at which a sigmoid gives p."""
    if not 0 < p < 1:
        raise ValueError(f"p must lie between 0 and 1, not {p}")
    return log(p) - log1p(-p)


def xavier_std(shape: Any, gain: float, layout: str) -> float:
    return gain * sqrt(2 / max(sum(fans(shape, layout)), 1))


def kaiming_std(shape: Any, a: float, mode: str, nonlinearity: str, layout: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be fan_in or fan_out, not {mode!r}")
    return gain(nonlinearity, a) / sqrt(max(fans(shape, layout)[mode == "fan_out"], 1))


def scaling_width(shape: Any, scale: float, mode: str, distribution: str, layout: str) -> float:
    """For a variance of scale/fan: the uniform's bound, or the normal's σ before any truncation."""
    fan_in, fan_out = fans(shape, layout)
    by_mode = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}
    if not scale > 0:
        raise ValueError(f"scale must be positive, not {scale}")
    if mode not in by_mode:
        raise ValueError(f"mode must be one of {', '.join(by_mode)}, not {mode!r}")
    if distribution not in DISTRIBUTIONS:
        known = ", ".join(DISTRIBUTIONS)
        raise ValueError(f"distribution must be one of {known}, not {distribution!r}")
    widening = {"uniform": sqrt(3), "truncated_normal": 1 / CUT_STD}.get(distribution, 1)
    return widening * sqrt(scale / max(by_mode[mode], 1))


def layer_bound(shape: Any, layout: str) -> float:
    """1/√fan_in. A grouped convolution's weight holds only one group's inputs."""
    return 1 / sqrt(max(fans(shape, layout)[0], 1))


def standard_bounds(mean: float, std: float, a: float, b: float) -> tuple[float, float, float]:
    """Bounds in σ, mirrored so that most of the interval is negative, and the σ that undoes it."""
    if not (std > 0 and a < b):
        raise ValueError(f"std must be positive and a below b, not std={std}, a={a}, b={b}")
    low, high = (a - mean) / std, (b - mean) / std
    return (-high, -low, -std) if high > -low else (low, high, std)


def numbers_within(dtype: Any, low: float, high: float) -> tuple[float, float]:
    """A NumPy dtype's first and last number in [low, high], if it has one there."""
    with np.errstate(over="ignore"):
        ends, inward = np.array([low, high]).astype(dtype), np.array([inf, -inf], dtype)
    outside = [float(ends[0]) < low, float(ends[1]) > high]
    first, last = np.where(outside, np.nextafter(ends, inward), ends).astype(float).tolist()
    return first, max(first, last)


def check_order(low: float, high: float, names: str) -> None:
    if not low <= high:
        raise ValueError(f"{names} must hold, but {low} and {high} were given")
