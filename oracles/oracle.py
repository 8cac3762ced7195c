"""The two tiers of an operation that works slice by slice, with its derivatives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any, Literal

import mpmath
import numpy as np
from mpmath import mpf

from weightcheck.oracles.bounded import Arithmetic, Bounded, Model
from weightcheck.oracles.formats import FLOAT64, Array, Format
from weightcheck.oracles.precision import precisely
from weightcheck.oracles.traced import Traced, pull_back

# value:   y
# reverse: the gradient of ⟨y, cotangent⟩ for each input
# forward: the derivative of y along the tangents
# second:  the gradient of ⟨reverse, tangents⟩ for each input, then for the cotangent
Quantity = Literal["value", "reverse", "forward", "second"]
ORDER: dict[Quantity, int] = {"value": 0, "reverse": 1, "forward": 1, "second": 2}

BLOCK = 2**14  # elements at a time, so that temporaries stay in cache
EXTENDED_UP_TO = 2**14  # elements; extended precision is several times slower than float64


@dataclass(frozen=True)
class Question:
    """Inputs as rows, one for each slice."""

    storage: Format
    inputs: Sequence[Array]
    parameters: Mapping[str, Any]
    cotangent: Array | None = None
    tangents: Sequence[Array] = ()
    on_gpu: bool = False

    def block(self, rows: slice) -> "Question":
        return Question(
            self.storage,
            [x[rows] for x in self.inputs],
            self.parameters,
            None if self.cotangent is None else self.cotangent[rows],
            [t[rows] for t in self.tangents],
            self.on_gpu,
        )


@dataclass(frozen=True)
class Expected:
    """The right values, and how far each may be off. An infinite budget means not judged."""

    value: Array
    budget: Array

    def admits(self, observed: Array) -> Array:
        """Which elements are within budget, or not judged."""
        with np.errstate(all="ignore"):
            error = np.abs(observed.astype(self.value.dtype) - self.value)
        return np.asarray((error <= self.budget) | np.isinf(self.budget))


@dataclass(frozen=True)
class Oracle:
    definition: Callable[..., list[mpf]]  # one slice, in mpmath
    formula: Callable[..., tuple[Traced, Array]]  # rows → the result and each row's smoothness

    def fast(self, question: Question, what: Quantity, model: Model = "stepwise") -> list[Expected]:
        """Values and budgets, by running the formula on bounded numbers."""
        return self.with_value(question, what, model)[what != "value" :]

    def with_value(self, question: Question, what: Quantity, model: Model) -> list[Expected]:
        """The value, then any derivatives, from one run of the formula."""
        count, length = question.inputs[0].shape
        extended = question.storage is FLOAT64 and count * length <= EXTENDED_UP_TO
        carrier = np.longdouble if extended else np.float64
        arithmetic = Arithmetic(question.storage, model, carrier, question.on_gpu)
        height = max(1, BLOCK // length)
        with np.errstate(all="ignore"):
            blocks = [
                self._bound(question.block(slice(top, top + height)), what, arithmetic)
                for top in range(0, count, height)
            ]
        if len(blocks) == 1:
            return blocks[0]
        return [
            Expected(np.vstack([b.value for b in parts]), np.vstack([b.budget for b in parts]))
            for parts in zip(*blocks, strict=True)
        ]

    def _bound(self, question: Question, what: Quantity, arithmetic: Arithmetic) -> list[Expected]:
        inputs = [Traced(arithmetic.given(x, may_sum_exactly=True)) for x in question.inputs]
        y, smoothness = self.formula(*inputs, **question.parameters)
        results = []
        if what != "value":
            assert question.cotangent is not None
            cotangent = Traced(arithmetic.given(question.cotangent))
            results = pull_back([y], [cotangent], inputs)
            if what != "reverse":
                # The gradient is linear in the cotangent, and its transpose is forward mode.
                tangents = [Traced(arithmetic.given(t)) for t in question.tangents]
                wanted = [cotangent] if what == "forward" else [*inputs, cotangent]
                results = pull_back(results, tangents, wanted)
        finite = reduce(and_, (np.isfinite(x.value).all(-1, keepdims=True) for x in inputs))
        return [
            stored(y.bounded, finite & (smoothness >= 0)),
            *(stored(result.bounded, finite & (smoothness >= ORDER[what])) for result in results),
        ]

    def confirmed(self, question: Question, what: Quantity, model: Model) -> list[Expected]:
        """The fast tier's budgets around mpmath's values."""
        both = zip(self.fast(question, what, model), self.exact(question, what), strict=True)
        return [
            Expected(np.where(np.isinf(fast.budget), 0, to_extended(exact)), fast.budget)
            for fast, exact in both
        ]

    def exact(self, question: Question, what: Quantity) -> list[Array]:
        """The same values from the definition alone, as arrays of mpmath numbers."""
        with precisely():
            rows = [
                self._exact_slice(question.block(slice(row, row + 1)), what)
                for row in range(len(question.inputs[0]))
            ]
        return [np.array(parts, object) for parts in zip(*rows, strict=True)]

    def _exact_slice(self, question: Question, what: Quantity) -> list[Array]:
        def f(inputs: Sequence[Array]) -> Array:
            return np.array(self.definition(*inputs, **question.parameters), object)

        x = [to_mpmath(row) for row in question.inputs]
        if what == "value":
            return [f(x)]
        assert question.cotangent is not None
        c, t = to_mpmath(question.cotangent), [to_mpmath(row) for row in question.tangents]
        # Steps must be small beside the inputs, which may themselves be 10⁻³⁰⁰.
        scale = min((max(abs(row)) for row in x if any(row)), default=mpf(1))

        def derivative(weights: Array, *directions: Sequence[Array]) -> mpf:
            def along(*steps: mpf) -> mpf:
                moved = x
                for step, direction in zip(steps, directions, strict=True):
                    moved = [a + d * (step * scale) for a, d in zip(moved, direction, strict=True)]
                return mpmath.fdot(weights, f(moved))

            order = len(directions)
            return mpmath.diff(along, [0] * order, [1] * order) / scale**order

        def gradients(*directions: Sequence[Array]) -> list[Array]:
            def unit(k: int, row: Array) -> list[Array]:
                return [row if j == k else 0 * other for j, other in enumerate(x)]

            return [
                np.array([derivative(c, unit(k, e), *directions) for e in _basis(row)], object)
                for k, row in enumerate(x)
            ]

        if what == "reverse":
            return gradients()
        forward = np.array([derivative(e, t) for e in _basis(c)], object)
        return [forward] if what == "forward" else [*gradients(t), forward]


def to_mpmath(row: Array) -> Array:
    return np.array([mpf(float(value)) for value in row.ravel()], object)


def to_extended(values: Array) -> Array:
    digits = [mpmath.nstr(value, 25) for value in values.flat]
    return np.array(digits, np.longdouble).reshape(values.shape)


def _basis(row: Array) -> Array:
    return np.eye(len(row), dtype=int).astype(object)


def stored(result: Bounded, defined: Array) -> Expected:
    """The budget of a result once it is written in the storage format."""
    storage, size, budget = result.arithmetic.storage, result.size, result.error
    if result.arithmetic.model == "fused":
        budget = budget + storage.unit * (size + budget)
    # A result that may be subnormal may be flushed to zero, or rounded on the subnormal grid.
    subnormal = (size - budget < storage.smallest_normal) & (size + budget > 0)
    if subnormal.any():
        spacing = 2 * storage.unit * storage.smallest_normal
        budget = np.where(subnormal, np.maximum(budget + spacing, size), budget)
    judged = defined & (size + budget <= storage.largest)
    return Expected(np.where(judged, result.value, 0), np.where(judged, budget, np.inf))
