"""What can be done with a formula's graph: differentiate it, bound it, and run it in mpmath."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from weightcheck.oracles.bounded import Arithmetic, Bounded
from weightcheck.oracles.formats import Array
from weightcheck.oracles.primitives.elementary import CONTEXT, SMOOTH, Node, exactly, like


def arguments_of(node: Node) -> tuple[Node, ...]:
    """The operands that its meaning depends on, which leaves out a route."""
    return node.operands[:-1] if node.primitive and node.primitive.routed else node.operands


def steps(results: Iterable[Node], routes: bool = True) -> list[Node]:
    """All that the results come from, operands first."""
    found, pending = set[Node](), list(results)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.operands if routes else arguments_of(node)
    return sorted(found, key=attrgetter("number"))


def pull_back(
    results: Sequence[Node], cotangents: Sequence[Node], inputs: Sequence[Node]
) -> list[Node]:
    """The gradient of Σ⟨result, cotangent⟩ for each input.

    It is a formula too, so derivatives of any order come with their error bounds.
    """
    order, relevant = steps(results), set(inputs)
    for node in order:
        if not relevant.isdisjoint(node.operands):
            relevant.add(node)

    gradient: dict[Node, Node] = {}

    def credit(node: Node, share: Node) -> None:
        share = like(share, node)
        gradient[node] = gradient[node] + share if node in gradient else share

    for result, cotangent in zip(results, cotangents, strict=True):
        credit(result, cotangent)
    for node in reversed(order):
        if node.primitive and node in gradient:
            for operand, pullback in zip(node.operands, node.primitive.pullbacks, strict=False):
                if pullback and operand in relevant:
                    credit(operand, pullback(gradient[node], node, *node.operands, **node.settings))
    return [gradient[x] if x in gradient else like(exactly(0), x) for x in inputs]


class Program:
    """The steps to some results, ready to be run on one block of rows after another."""

    def __init__(self, results: Sequence[Node], kinks_of: Sequence[Node]) -> None:
        self.results, self.kinks_of = results, kinks_of
        self.steps = [node for node in steps(results) if node.primitive]
        self.may_bend = set(steps(kinks_of, routes=False))
        self.last_use = {operand: node for node in self.steps for operand in node.operands}
        self.last_use |= dict.fromkeys(results, CONTEXT)

    def run(
        self, arithmetic: Arithmetic, inputs: Mapping[Node, Bounded]
    ) -> tuple[list[Bounded], list[Any]]:
        """The results, and the smoothness of those of them in `kinks_of`."""
        values: dict[Node, Any] = {CONTEXT: arithmetic, **inputs}
        smoothness: dict[Node, Any] = dict.fromkeys(values, SMOOTH)
        for node in self.steps:
            assert node.primitive
            values[node] = node.primitive.bound(*map(values.get, node.operands), **node.settings)
            if node in self.may_bend:
                arguments = arguments_of(node)
                smoothness[node] = node.primitive.kinks(
                    [smoothness[x] for x in arguments], *map(values.get, arguments), **node.settings
                )
            for operand in node.operands:  # a long slice's intermediates would fill the memory
                if self.last_use[operand] is node:
                    values.pop(operand, None)
        return [values[x] for x in self.results], [smoothness[x] for x in self.kinks_of]


def in_mpmath(results: Mapping[str, Node], inputs: Mapping[Node, Array]) -> dict[str, Array]:
    """On one slice."""
    values: dict[Node, Any] = {CONTEXT: None, **inputs}
    for node in steps(results.values(), routes=False):
        if node.primitive:
            arguments = map(values.get, arguments_of(node))
            values[node] = node.primitive.exact(*arguments, **node.settings)
    return {name: values[result] for name, result in results.items()}
