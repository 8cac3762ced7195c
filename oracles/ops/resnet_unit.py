"""The ResNet unit, act(BN(conv(x)) + r). Each slice is an output channel."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from mpmath import mpf

from weightcheck.oracles.bounded import Arithmetic, Bounded
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.ops import batch_norm
from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.primitives.convolution import Convolution, convolve
from weightcheck.oracles.primitives.elementary import (
    ABOVE,
    RELU,
    WHERE,
    Node,
    blurred,
    exact_relu,
    exactly,
    untouched,
)
from weightcheck.oracles.views import Shape

# The arrays of the main branch. Those of the shortcut, and its results, end in "_z".
VECTORS = ("scale", "bias", "mean", "var")
BRANCH = ("filter", *VECTORS)
SOURCE = {"": "x", "_z": "z"}

Given = Mapping[str, Any]  # the arguments by name, the convention, and the axes' sizes


def convolution_of(end: str, sizes: Mapping[str, Shape], given: Given) -> Convolution:
    n, groups, count = (sizes[axis][0] for axis in ("n", "groups", "o"))
    height, width, depth, k = (sizes[axis + end][0] for axis in ("h", "w", "i", "k"))
    return Convolution(
        (n, height, width, groups * depth),
        (groups * count, k, k, depth),
        given[f"stride{end}"],
        (k - 1) // 2 if given["padding"] is None else given["padding"],
        given["dilation"],
        groups,
        given["convention"].matmul == "tf32",
    )


def _branches(given: Given, branch: Callable[..., dict[str, Any]]) -> dict[str, Any]:
    """The results of BN(conv(·)) for x, and for z if it has a filter."""
    results: dict[str, Any] = {}
    for end, source in SOURCE.items():
        if given[f"filter{end}"] is not None:
            convolution = convolution_of(end, given["sizes"], given)
            found = branch(convolution, given[source], *(given[k + end] for k in BRANCH))
            results |= {name + end: result for name, result in found.items()}
    return results


def _options(given: Given) -> tuple[float, float, bool, Convention]:
    return given["momentum"], given["eps"], given["training"], given["convention"]


def definition(**given: Any) -> dict[str, Array]:
    def branch(
        convolution: Convolution, image: Array, filter: Array, *vectors: Any
    ) -> dict[str, Array]:
        sums, (scale, bias, mean, var) = convolution.exact(image, filter), vectors
        return batch_norm.definition(sums, scale, bias, mean, var, *_options(given)) | {
            "conv": sums
        }

    results = _branches(given, branch)
    y = results["y"] + results.get("y_z", 0 if given["z"] is None else given["z"])
    if given["act"]:
        y = exact_relu(y)
    return results | {"y": y, "mask": np.where(y > 0, mpf(1), mpf(0))}


def formula(**given: Any) -> dict[str, Node]:
    def branch(
        convolution: Convolution, image: Node, filter: Node, *vectors: Node
    ) -> dict[str, Node]:
        sums, (scale, bias, mean, var) = convolve(convolution, image, filter), vectors
        kept = {}
        if not given["training"]:  # once folded, the convolution's sum may start from these two
            kept = {"new_mean": untouched(mean)}
            mean, bias = (blurred(x, _with_the_products, filter) for x in (mean, bias))
        return (
            batch_norm.formula(sums, scale, bias, mean, var, *_options(given))
            | kept
            | {"conv": sums}
        )

    results = _branches(given, branch)
    if given["z"] is not None:  # it may join the bias, or x·gain, first
        results["y"] += blurred(results.get("y_z", given["z"]), 1)
    if given["act"]:
        results["mask"] = WHERE(ABOVE(results["y"], exactly(0)), exactly(1), exactly(0))
        results["y"] = RELU(results["y"])
    return results


def _with_the_products(arithmetic: Arithmetic, filter: Bounded) -> Array:
    terms = np.count_nonzero(filter.value, 1, keepdims=True)
    return np.asarray(terms * arithmetic.addition / arithmetic.step)


ORACLE = Oracle(formula, definition)
