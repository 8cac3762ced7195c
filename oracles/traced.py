"""Reverse-mode differentiation over bounded values.

The backward pass runs in the same arithmetic and is traced in turn, so derivatives of any order
come with their error bounds.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from graphlib import TopologicalSorter

import numpy as np

from weightcheck.oracles.bounded import Bounded
from weightcheck.oracles.formats import Array

# (cotangent of the result, the result) → cotangent of one operand
Pullback = Callable[["Traced", "Traced"], "Traced"]


class Traced:
    """A bounded value that remembers the operands it came from."""

    def __init__(self, bounded: Bounded, *operands: tuple["Traced", Pullback]) -> None:
        self.bounded = bounded
        self.operands = operands

    @property
    def value(self) -> Array:
        return self.bounded.value

    def constant(self, number: float | Fraction) -> "Traced":
        return Traced(self.bounded.arithmetic.constant(number))

    def exactly(self, number: float) -> "Traced":
        """A constant that every format holds, such as 0 or 1."""
        return Traced(self.bounded.arithmetic.exact(np.array([number])))

    def untouched(self) -> "Traced":
        return Traced(self.bounded.untouched(), (self, lambda c, _: c))

    def __add__(self, other: "Traced") -> "Traced":
        return Traced(self.bounded + other.bounded, (self, lambda c, _: c), (other, lambda c, _: c))

    def __mul__(self, other: "Traced") -> "Traced":
        return Traced(
            self.bounded * other.bounded,
            (self, lambda c, _: c * other),
            (other, lambda c, _: c * self),
        )

    def __truediv__(self, other: "Traced") -> "Traced":
        return Traced(
            self.bounded / other.bounded,
            (self, lambda c, _: c / other),
            (other, lambda c, quotient: -(c * quotient).shaped_like(other) / other),
        )

    def __neg__(self) -> "Traced":
        return self.signed(np.array(-1))

    def signed(self, signs: Array) -> "Traced":
        return Traced(self.bounded.signed(signs), (self, lambda c, _: c.signed(signs)))

    def blurred(self, roundings: Array) -> "Traced":
        return Traced(self.bounded.blurred(roundings), (self, lambda c, _: c.blurred(roundings)))

    def power(self, exponent: float | Fraction, odd: bool = False) -> "Traced":
        """|x|ᵖ, times sign(x) if odd."""
        p = Fraction(exponent)
        if p == 0:
            return Traced(self.bounded.power(p, odd))
        return Traced(
            self.bounded.power(p, odd),
            (self, lambda c, _: c * self.constant(p) * self.power(p - 1, not odd)),
        )

    def or_reciprocal(self) -> "Traced":
        return Traced(self.bounded.or_reciprocal(), (self, lambda c, _: c))

    def sum(self, chain: Array | int = 0) -> "Traced":
        return Traced(self.bounded.sum(chain), (self, lambda c, _: c))

    def peak(self) -> "Traced":
        """Each row's largest magnitude. Code may credit any tied element, so all are credited."""
        peak = self.bounded.peak()
        return Traced(
            peak,
            (self, lambda c, _: c.signed(np.sign(self.value) * (self.bounded.size == peak.value))),
        )

    def where(self, condition: Array, other: "Traced", unsure: Array | bool = False) -> "Traced":
        return Traced(
            self.bounded.where(condition, other.bounded, unsure),
            (self, lambda c, _: c.where(condition, c.exactly(0))),
            (other, lambda c, _: c.exactly(0).where(condition, c)),
        )

    def shaped_like(self, other: "Traced") -> "Traced":
        """Summed or repeated along the rows, which undoes the other of the two."""
        shape = other.value.shape
        if self.value.shape == shape:
            return self
        if self.value.shape[-1] > shape[-1]:
            return self.sum()
        return Traced(self.bounded.broadcast(shape), (self, lambda c, _: c))


def pull_back(
    results: Sequence[Traced], cotangents: Sequence[Traced], inputs: Sequence[Traced]
) -> list[Traced]:
    """The gradient of Σ⟨result, cotangent⟩ with respect to each input."""
    order = _operands_first(results)
    relevant = set(inputs)
    for node in order:
        if any(operand in relevant for operand, _ in node.operands):
            relevant.add(node)

    gradient: dict[Traced, Traced] = {}

    def credit(node: Traced, share: Traced) -> None:
        share = share.shaped_like(node)
        gradient[node] = gradient[node] + share if node in gradient else share

    for result, cotangent in zip(results, cotangents, strict=True):
        credit(result, cotangent)
    for node in reversed(order):
        for operand, pullback in node.operands:
            if operand in relevant:
                credit(operand, pullback(gradient[node], node))
    return [gradient.get(x) or x.exactly(0).shaped_like(x) for x in inputs]


def _operands_first(results: Sequence[Traced]) -> list[Traced]:
    graph: dict[Traced, list[Traced]] = {}
    pending = list(results)
    while pending:
        node = pending.pop()
        if node not in graph:
            graph[node] = [operand for operand, _ in node.operands]
            pending += graph[node]
    return list(TopologicalSorter(graph).static_order())
