"""Models of common mistakes in a reduction, run on an operation's own formula."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import numpy as np

from weightcheck.oracles.bounded import Arithmetic, Bounded
from weightcheck.oracles.evaluation import steps
from weightcheck.oracles.formats import FORMATS, Array, Format
from weightcheck.oracles.oracle import Question
from weightcheck.oracles.primitives.elementary import CONTEXT, SUM, Node, Primitive
from weightcheck.oracles.primitives.moments import MEAN, MEAN_SQUARE, VARIANCE
from weightcheck.oracles.primitives.norms import CHAINED_SUM, NORM

Total = Callable[[Array], Array]  # from rows of terms to a column of sums
Rules = Mapping[Primitive, Callable[..., Array]]  # from the operands' values to the result's


@dataclass(frozen=True)
class Mistake:
    words: str  # what such code does
    rules: Rules = field(default_factory=dict)

    def answer(self, question: Question, name: str) -> Array:
        """One of the results, as code with this mistake and no other error gives it."""
        inputs, results = question.trace()
        arithmetic = Arithmetic(FORMATS["float64"], "stepwise", np.float64)
        values: dict[Node, Any] = {CONTEXT: arithmetic}
        for key, node in inputs.items():
            values[node] = arithmetic.exact(question.inputs[key].rows(question.arrays[key]))
        for node in steps([results[name]]):
            if node.primitive:
                operands = [values[x] for x in node.operands]
                if rule := self.rules.get(node.primitive):
                    value = rule(*(x.value for x in operands), **node.settings)
                    values[node] = Bounded(value, np.zeros_like(value), arithmetic)
                else:
                    values[node] = node.primitive.bound(*operands, **node.settings)
        view = question.results[name]
        return view.restore(np.broadcast_to(values[results[name]].value, (view.height, view.width)))


def _summing(total: Total, count: int | None = None) -> Rules:
    """Every reduction with this sum. Means divide by `count`, or else by the length."""

    def mean(x: Array, *_: Array) -> Array:
        return np.asarray(total(x) / (count or x.shape[-1]))

    def norm(x: Array, route: Array, p: float) -> Array:
        return route if p == inf else np.asarray(total(np.abs(x) ** p) ** (1 / p))

    return {
        SUM: total,
        CHAINED_SUM: lambda terms, *_, p: total(terms),
        NORM: norm,
        MEAN: mean,
        MEAN_SQUARE: lambda x: mean(x * x),
        VARIANCE: lambda deviations, *_: mean(deviations * deviations),
    }


def _in_each_place(words: str, rules: Rules, has_moments: bool) -> Iterator[Mistake]:
    yield Mistake(words.format("its sums" if has_moments else "its sum"), rules)
    for primitive in (MEAN, VARIANCE) if has_moments else ():
        yield Mistake(words.format(f"the {primitive.name}"), {primitive: rules[primitive]})


def kept_counts(n: int) -> list[int]:
    """Of n terms: all but the last, the whole blocks, or the first block."""
    blocks = [2**k for k in range(1, n.bit_length())]
    return sorted({n - 1, *(n - n % block for block in blocks), *blocks} - {0, n}, reverse=True)


def lost(n: int, kept: int, noun: str) -> str:
    return f"the last {n - kept:,} of {n:,} {noun}"


def dropped_tails(n: int, has_moments: bool) -> Iterator[Mistake]:
    for kept in kept_counts(n):
        for count in (None, kept):
            rules = _summing(lambda x, kept=kept: x[:, :kept].sum(-1, keepdims=True), count)  # type: ignore[misc]
            yield from _in_each_place(
                f"leaves {lost(n, kept, 'elements')} out of {{}}", rules, has_moments
            )


def running_sum(terms: Array, format: Format, lanes: int) -> Array:
    """Each lane adds every so manyth term to a total that is held in this format."""
    padded = np.pad(terms, ((0, 0), (0, -terms.shape[1] % lanes))).reshape(len(terms), -1, lanes)
    totals = np.add.accumulate(format.round(padded), 1, format.dtype)[:, -1]
    return np.asarray(totals.astype(float).sum(-1, keepdims=True))


def narrow_sums(format: Format, lanes: int, has_moments: bool) -> Iterator[Mistake]:
    rules = _summing(lambda terms: running_sum(terms, format, lanes))
    return _in_each_place(f"accumulates {{}} in {format.name}", rules, has_moments)


def one_pass(format: Format) -> Mistake:
    def rounded(x: Array) -> Array:
        return np.asarray(format.round(x), float)

    def variance(deviations: Array, x: Array, mean: Array) -> Array:
        return np.asarray(rounded(rounded(x * x).mean(-1, keepdims=True)) - rounded(mean * mean))

    words = f"takes the variance in one pass, as E[x²] − E[x]², in {format.name}"
    return Mistake(words, {VARIANCE: variance})


def out_of_range(format: Format) -> Iterator[Mistake]:
    """Only the range of the format counts here, and not its precision."""

    def overflowing(terms: Array) -> Array:
        total = terms.sum(-1, keepdims=True)
        return np.asarray(np.where(np.abs(total) > format.largest, np.sign(total) * inf, total))

    def gradual(terms: Array) -> Array:
        is_tiny = np.abs(terms) < format.smallest_normal
        return np.asarray(np.where(is_tiny, format.round(terms), terms).sum(-1, keepdims=True))

    def flushing(terms: Array) -> Array:
        is_tiny = np.abs(terms) < format.smallest_normal
        return np.asarray(np.where(is_tiny, 0, terms).sum(-1, keepdims=True))

    too_large = Mistake(f"lets a sum overflow {format.name}", _summing(overflowing))
    yield too_large
    # A mean may be taken in a wider format, and only its terms be narrow.
    each = _summing(lambda terms: overflowing(terms[..., None])[..., 0].sum(-1, keepdims=True))
    yield replace(too_large, words=f"lets the terms of a sum overflow {format.name}", rules=each)
    for total in (gradual, flushing):
        yield Mistake(f"lets the terms of a sum underflow {format.name}", _summing(total))
