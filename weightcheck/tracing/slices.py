"""Whether a reference treats each index along an axis alone, and all of them alike."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from weightcheck.oracles.bounded import Arithmetic, Bounded
from weightcheck.oracles.evaluation import steps
from weightcheck.oracles.formats import FLOAT64, Array
from weightcheck.oracles.graph import Graph
from weightcheck.oracles.primitives.elementary import CONTEXT, Node
from weightcheck.oracles.primitives.matrices import MATMUL
from weightcheck.oracles.primitives.moving import GATHER, JOIN, TABLE, joined, taken
from weightcheck.tracing.tracer import Shapes, Tracer

ARITHMETIC = Arithmetic(FLOAT64, "blocked", np.float64)


def is_separable(
    tracer: Tracer,
    whole: Shapes,
    one: Shapes,
    places: Mapping[str, int],
    outputs: Mapping[int, int],
) -> bool:
    """Some slices, each traced alone, give the whole's results, and nothing else reaches those."""
    graph, alone = (tracer.graph(shapes, tracer.dtypes) for shapes in (whole, one))
    if _constants(graph) != _constants(alone):
        return False
    rng, (name, place) = np.random.default_rng(0), next(iter(places.items()))
    arrays = {name: rng.uniform(0.5, 1.5, shape) for name, shape in whole.items()}
    count = whole[name][place]
    chosen = sorted({0, count // 2, count - 1})
    # Each element is marked with its index, counted from 1 and also from the other end.
    marks = {name: np.zeros((2, *shape)) for name, shape in whole.items()}
    for name, place in places.items():
        np.moveaxis(marks[name], place + 1, -1)[...] = _ends(count, len(whole[name]))
    with np.errstate(all="ignore"):
        results = _run(graph, arrays, marks)
        for number, (_, reach) in enumerate(results):
            reach = np.moveaxis(reach, outputs[number] + 1, -1)
            if not (reach <= _ends(count, reach.ndim - 1)).all():
                return False
        for k in chosen:
            part = {
                name: x.take([k], places[name]) if name in places else x
                for name, x in arrays.items()
            }
            blank = {name: np.zeros((2, *x.shape)) for name, x in part.items()}
            for number, (y, _) in enumerate(_run(alone, part, blank)):
                right = results[number][0].take([k], outputs[number])
                if y.shape != right.shape or not np.allclose(y, right, 1e-9, 1e-12, equal_nan=True):
                    return False
    return True


def _ends(count: int, rank: int) -> Array:
    upward = np.arange(1, count + 1)
    return np.stack([upward, upward[::-1]]).reshape(2, *[1] * (rank - 1), count)


def _constants(graph: Graph) -> set[float]:
    tables = (step.settings["numbers"] for step in graph.steps if step.primitive == TABLE.name)
    return {number for numbers in tables for number in numbers[~np.isnan(numbers)].tolist()} - {0}


def _run(
    graph: Graph, arrays: Mapping[str, Array], marks: Mapping[str, Array]
) -> list[tuple[Array, Array]]:
    """Each result, and for each of its elements the largest marks of the inputs that it uses."""
    leaves = {name: Node() for name in arrays}
    results = graph.apply(leaves)
    values: dict[Node, Any] = {CONTEXT: ARITHMETIC}
    values |= {leaves[name]: ARITHMETIC.exact(x.reshape(1, -1)) for name, x in arrays.items()}
    reach = {CONTEXT: np.zeros((2, 1)), **{leaves[k]: x.reshape(2, -1) for k, x in marks.items()}}
    for node in steps(results):
        if node.primitive:
            values[node] = node.primitive.bound(*map(values.get, node.operands), **node.settings)
            reach[node] = _reach(node, values[node], [reach[x] for x in node.operands])
    return [
        (values[y].value.reshape(shape), reach[y].reshape(2, *shape))
        for y, shape in zip(results, graph.shapes, strict=True)
    ]


def _reach(node: Node, result: Bounded, operands: list[Array]) -> Array:
    """Unlike a trial on numbers, this also follows the branches that are not taken."""
    if node.primitive is GATHER:
        return taken(operands[0], node.settings["index"])
    if node.primitive is JOIN:
        return joined(*operands)
    if node.primitive is MATMUL:
        count, m, k, n = node.settings["sides"]
        rows = operands[0].reshape(2, count, m, k).max(3, keepdims=True)
        columns = operands[1].reshape(2, count, k, n).max(2, keepdims=True)
        return np.asarray(np.maximum(rows, columns)).reshape(2, -1)
    if np.ndim(result.value) < 2:  # a constant, such as a length
        return np.zeros((2, 1))
    shape = (2, *result.value.shape[1:])
    alike = (x.reshape(2, 1, 1) if x.ndim < len(shape) else x for x in operands)
    reduced = (x if x.shape[-1] == shape[-1] else x.max(-1, keepdims=True) for x in alike)
    return np.broadcast_to(reduce(np.maximum, reduced), shape)
