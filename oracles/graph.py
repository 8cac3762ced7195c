"""A formula as plain data, which another process can make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from weightcheck.oracles.evaluation import steps
from weightcheck.oracles.primitives import (
    choices,
    elementary,
    functions,
    matrices,
    moments,
    moving,
    norms,
)
from weightcheck.oracles.primitives.elementary import CONTEXT, Node, Primitive
from weightcheck.oracles.views import Shape

PRIMITIVES = {
    primitive.name: primitive
    for module in (choices, elementary, functions, matrices, moments, moving, norms)
    for primitive in vars(module).values()
    if isinstance(primitive, Primitive)
}


@dataclass(frozen=True)
class Step:
    primitive: str
    operands: tuple[int, ...]  # places among the context, the inputs and the steps, in this order
    settings: Mapping[str, Any]
    ceiling: float


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[str, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]
    shapes: tuple[Shape, ...]  # of the results
    dtypes: tuple[str, ...]
    widest: int  # the most elements that a step has

    @staticmethod
    def of(inputs: Mapping[str, Node], results: Sequence[Node], *details: Any) -> "Graph":
        made = [node for node in steps(results) if node.primitive]
        places = {node: k for k, node in enumerate([CONTEXT, *inputs.values(), *made])}

        def step(node: Node) -> Step:
            assert node.primitive
            operands = tuple(places[operand] for operand in node.operands)
            return Step(node.primitive.name, operands, node.settings, node.ceiling)

        found = tuple(places[node] for node in results)
        return Graph(tuple(inputs), tuple(map(step, made)), found, *details)

    def has(self, primitive: Primitive) -> bool:
        return any(step.primitive == primitive.name for step in self.steps)

    def apply(self, inputs: Mapping[str, Node], tf32: bool = False) -> list[Node]:
        nodes = [CONTEXT, *(inputs[name] for name in self.inputs)]
        for step in self.steps:
            operands = tuple(nodes[k] for k in step.operands)
            settings = {**step.settings, "tf32": tf32} if "tf32" in step.settings else step.settings
            nodes.append(Node(PRIMITIVES[step.primitive], operands, settings, ceiling=step.ceiling))
        return [nodes[k] for k in self.results]
