"""The two tiers of an operation that works slice by slice, with its derivatives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from operator import and_
from typing import Any

import numpy as np
from mpmath import mpf

from weightcheck.oracles.bounded import Arithmetic, Model
from weightcheck.oracles.exact import ORDER, Point, Quantity
from weightcheck.oracles.expected import Expected, stored
from weightcheck.oracles.formats import FLOAT64, Array, Format
from weightcheck.oracles.traced import Traced, pull_back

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
class Oracle:
    definition: Callable[..., list[mpf]]  # one slice, in mpmath
    formula: Callable[..., tuple[Traced, Array]]  # rows → the result and each row's smoothness

    def fast(self, question: Question, what: Quantity, model: Model = "stepwise") -> list[Expected]:
        """Values and budgets, by running the formula on bounded numbers."""
        value, *derivatives = self.with_value(question, what, model)
        return derivatives or [value]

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

        @lru_cache(maxsize=1)
        def point(row: int) -> Point:
            one = question.block(slice(row, row + 1))
            f = partial(self.definition, **question.parameters)
            return Point(f, one.inputs, one.cotangent, one.tangents)

        def joined(place: int) -> Expected:
            parts = [block[place] for block in blocks]
            value = _stacked([part.value for part in parts])
            quantity: Quantity = what if place else "value"
            width = value.shape[1]

            def exact(flat: int) -> mpf:
                return point(flat // width).element(quantity, place - 1, flat % width)

            return Expected(value, _stacked([part.budget for part in parts]), exact, length)

        return list(map(joined, range(len(blocks[0]))))

    def _bound(self, question: Question, what: Quantity, arithmetic: Arithmetic) -> list[Expected]:
        inputs = [Traced(arithmetic.given(x)) for x in question.inputs]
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


def _stacked(blocks: list[Array]) -> Array:
    return blocks[0] if len(blocks) == 1 else np.vstack(blocks)
