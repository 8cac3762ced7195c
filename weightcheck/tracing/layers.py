"""torch's fused norms, activations, convolutions and poolings, on symbols.

An activation is written in its plainest form, whose bound covers the more careful ones.
"""

from collections.abc import Sequence
from functools import partial
from math import inf, pi, prod, sqrt
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.ops import normalization
from weightcheck.oracles.primitives import functions
from weightcheck.oracles.primitives.elementary import Node
from weightcheck.oracles.primitives.moments import affine, invstd
from weightcheck.tracing.functions import (
    above,
    absolute,
    clip,
    erf,
    exp,
    largest,
    ln,
    maximum,
    tanh,
    total,
    where,
)
from weightcheck.tracing.symbols import Axes, Symbol, along, each, rearranged, symbol

Lengths = Sequence[int] | Array
softmax, log_softmax = partial(along, functions.softmax), partial(along, functions.log_softmax)


def gelu(x: Symbol, approximate: str = "none") -> Symbol:
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + erf(x * sqrt(0.5)))


def elu(x: Symbol, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Symbol:
    return where(above(x, 0), x * scale, (exp(x * input_scale) - 1) * (alpha * scale))


def softplus(x: Symbol, beta: float = 1, threshold: float = 20) -> Symbol:
    smooth = (maximum(x * beta, 0) + ln(1 + exp(-absolute(x * beta)))) / beta
    return smooth if threshold == inf else where(above(x * beta, threshold), x, smooth)


def hard_sigmoid(x: Symbol) -> Symbol:
    return clip(x + 3, 0, 6) / 6


def standardized(x: Symbol, axes: Axes, weight: Any, bias: Any, eps: float) -> Symbol:
    formula = partial(normalization.layer_formula, eps=eps, convention=Convention())
    return along(formula, axes, x, weight, bias)


def layer_norm(x: Symbol, shape: Lengths, weight: Any, bias: Any, eps: float) -> Symbol:
    return standardized(x, range(-len(shape), 0), weight, bias, eps)


def rms_norm(x: Symbol, shape: Lengths, weight: Any, eps: float) -> Symbol:
    formula = partial(normalization.rms_formula, eps=eps, convention=Convention())
    return along(formula, range(-len(shape), 0), x, weight)


def group_norm(
    x: Symbol, weight: Any, bias: Any, n: int, c: int, image: int, groups: int, eps: float
) -> Symbol:
    weight, bias = (y and y.reshape(groups, -1, 1) for y in (weight, bias))
    return standardized(x.reshape(n, groups, -1, image), (2, 3), weight, bias, eps)


def batch_norm(x: Symbol, vectors: Sequence[Any], training: bool, eps: float) -> Symbol:
    weight, bias, mean, var = (y and y.reshape(-1, 1) for y in vectors)
    x = x.reshape(*x.shape[:2], -1)
    if training:
        return standardized(x, (0, 2), weight, bias, eps)

    def formula(x: Node, mean: Node, var: Node, weight: Node, bias: Node) -> Node:
        return affine(x, mean, weight * invstd(var, eps), bias)

    return each(formula, x, mean, var, weight or 1, bias or 0)


def _every(steps: Lengths) -> list[slice]:
    return [slice(None, None, step) for step in steps]


def _windows(image: Array, kernel: Lengths, stride: Lengths, dilation: Lengths) -> Array:
    """The image's last axes become the output's, and then the kernel's."""
    rank = len(kernel)
    reach = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    windows = sliding_window_view(image, reach, range(-rank, 0))  # type: ignore[call-overload]
    return np.asarray(windows[..., *_every(stride), *_every(dilation)])


def _padded(image: Array, before: Lengths, after: Lengths) -> Array:
    """A negative padding cuts."""
    rest = [(0, 0)] * (image.ndim - len(before))
    image = np.pad(image, [*rest, *np.array([before, after]).clip(0).T.tolist()])
    cuts = (slice(max(-a, 0), min(b, 0) or None) for a, b in zip(before, after, strict=True))
    return image[..., *cuts]


def convolution(
    x: Symbol,
    weight: Symbol,
    bias: Symbol | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Symbol:
    """A matrix product with the image's windows. A transposed one spreads the image out first."""
    kernel, rank = weight.shape[2:], len(weight.shape) - 2
    stride, padding, dilation, extra = (
        np.resize(y, rank) for y in (stride, padding, dilation, output_padding)
    )

    def windows(image: Array) -> Array:
        if not transposed:
            return _windows(_padded(image, padding, padding), kernel, stride, dilation)
        spread = np.zeros((*image.shape[:2], *(np.subtract(image.shape[2:], 1) * stride + 1)), int)
        spread[:, :, *_every(stride)] = image
        edge = dilation * np.subtract(kernel, 1) - padding
        return _windows(_padded(spread, edge, edge + extra), kernel, [1] * rank, dilation)

    def filters(index: Array) -> Array:
        index = index.reshape(groups, -1, weight.shape[1], prod(kernel))
        index = index.swapaxes(1, 2)[..., ::-1] if transposed else index
        return index.reshape(groups, index.shape[1], -1)

    def columns(index: Array) -> Array:
        index = index.reshape(x.shape[0], groups, x.shape[1] // groups, -1, prod(kernel))
        return index.transpose(1, 2, 4, 0, 3).reshape(groups, -1, x.shape[0] * index.shape[3])

    y = weight.moved(filters) @ rearranged(windows, [x]).moved(columns)
    y = y.reshape(groups * y.shape[1], x.shape[0], -1).moved(lambda index: index.swapaxes(0, 1))
    return y if bias is None else y + bias.reshape(-1, 1)


def _pools(
    image: Array, rank: int, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> Array:
    """With each window along the last axis, and zeros for the padding."""
    k, s, p, d = (np.resize(y, rank) for y in (kernel, stride or kernel, padding, dilation))
    sides = np.array(image.shape[-rank:])
    spare = sides + 2 * p - d * (k - 1) - 1
    more = -spare % s * (spare + -spare % s < sides + p) * ceil  # a last window starts inside
    windows = _windows(_padded(image, p, p + more), k, s, d)
    return windows.reshape(*windows.shape[:-rank], -1)


def max_pool(
    rank: int,
    x: Symbol,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil: bool = False,
) -> Symbol:
    settings = rank, kernel, stride, padding, dilation, ceil
    return largest(rearranged(lambda image: _pools(image, *settings), [x], -inf), -1)


def average_pool(
    rank: int,
    x: Symbol,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Symbol:
    settings = rank, kernel, stride, padding, 1, ceil
    sums = total(rearranged(lambda image: _pools(image, *settings), [x]), -1)
    ones = np.ones(x.shape[-rank:], int)
    counts = _pools(ones, *settings)
    if counts_padding:
        ones = np.ones(ones.shape + 2 * np.resize(padding, rank), int)
        padded = _pools(ones, rank, kernel, stride, 0, 1, ceil)
        counts = padded[tuple(map(slice, counts.shape))]
    return sums / symbol(divisor or counts.sum(-1, keepdims=True))


def adaptive_average_pool(x: Symbol, sides: Lengths) -> Symbol:
    """Axis by axis, as a product with the matrix of each window's weights."""
    for axis, side in enumerate(sides, len(x.shape) - len(sides)):
        n, k = x.shape[axis], np.arange(side)
        inside = (np.arange(n)[:, None] >= k * n // side) & (
            np.arange(n)[:, None] < (k + 1) * n / side
        )
        rows = x.moved(partial(np.swapaxes, axis1=axis, axis2=-1)) @ symbol(inside / inside.sum(0))
        x = rows.moved(partial(np.swapaxes, axis1=axis, axis2=-1))
    return x
