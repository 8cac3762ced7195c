"""What can be done with a formula's graph: differentiate it, bound it, and run it in mpmath."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from math import inf
from operator import attrgetter
from typing import Any

import numpy as np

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
                    before = Node().number
                    share = pullback(gradient[node], node, *node.operands, **node.settings)
                    _hold(share, node.ceiling, before)
                    credit(operand, share)
    return [gradient[x] if x in gradient else like(exactly(0), x) for x in inputs]


def _hold(node: Node, ceiling: float, since: int) -> None:
    """A step's pullback works in that step's format."""
    if node.number > since and ceiling < node.ceiling:
        node.ceiling = ceiling
        for operand in node.operands:
            _hold(operand, ceiling, since)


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
            if node.ceiling < inf:
                values[node] = values[node].below(node.ceiling)
            if node in self.may_bend:
                arguments = arguments_of(node)
                smoothness[node] = node.primitive.kinks(
                    [smoothness[x] for x in arguments], *map(values.get, arguments), **node.settings
                )
            for operand in node.operands:  # a long slice's intermediates would fill the memory
                if self.last_use[operand] is node:
                    values.pop(operand, None)
        return [values[x] for x in self.results], [smoothness[x] for x in self.kinks_of]


def in_mpmath(
    results: Mapping[str, Node],
    inputs: Mapping[Node, Array],
    held: Mapping[Node, Array] | None = None,
) -> dict[str, Array]:
    """On one slice. A step without a derivative, such as a comparison, goes by the held inputs."""
    order = steps(results.values(), routes=False)
    known: dict[Node, Any] = {}
    if held:
        rigid = [node for node in order if node.primitive and not node.primitive.pullbacks]
        values = _exactly(steps(rigid, routes=False), held)
        known = {node: values[node] for node in rigid}
    values = _exactly(order, {**inputs, **known})
    return {name: values[result] for name, result in results.items()}


def _exactly(order: Sequence[Node], known: Mapping[Node, Any]) -> dict[Node, Any]:
    values: dict[Node, Any] = {CONTEXT: None, **known}
    for node in order:
        if not node.primitive or node in values:
            continue
        rule = partial(node.primitive.exact, **node.settings)
        arguments = [values[x] for x in arguments_of(node)]
        heights = [len(x) for x in arguments if np.ndim(x) == 2]
        if node.primitive.moves or not heights:
            values[node] = rule(*arguments)
        else:
            matrices = [np.broadcast_to(x, (heights[0], x.shape[-1])) for x in arguments]
            values[node] = np.array([rule(*rows) for rows in zip(*matrices, strict=True)], object)
    return values
