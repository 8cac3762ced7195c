"""Right values and budgets of any formula and its derivatives, a block of slices at a time."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from inspect import signature
from typing import Any

import numpy as np
from mpmath import fsum, mpf

from weightcheck.oracles.bounded import Arithmetic, Bounded, Model
from weightcheck.oracles.evaluation import Program, in_mpmath, pull_back, steps
from weightcheck.oracles.exact import ORDER, Arrays, Point, Quantity
from weightcheck.oracles.expected import Expected, stored
from weightcheck.oracles.formats import FLOAT64, Array, Format, format_of
from weightcheck.oracles.primitives.elementary import NARROW, Node
from weightcheck.oracles.reductions import anywhere, everywhere, least
from weightcheck.oracles.views import View

OUTPUT = "y"  # the first result
BLOCK = 2**14  # elements at a time, so that temporaries stay in cache
EXTENDED_UP_TO = 2**14  # elements; extended precision is several times slower than float64
EXTENDED_PRODUCTS = 2**18  # of a convolution; extended precision has no fast matrix product
# Where slices repeat after so many, as those of large cases do, the first stand for all.
# It is prime, so that no slip by a block's length lands on a copy.
PERIOD = 61


@dataclass(frozen=True)
class Oracle:
    """Both functions take the arrays and the parameters that they name.

    They return the result, or a dict of results that begins with the outputs. A definition may
    also name `held`: the arrays as no derivative moves them, for what counts as a constant.
    """

    formula: Callable[..., Any]  # on nodes
    definition: Callable[..., Any] | None = None  # on one slice in mpmath; by default the formula

    def trace(self, inputs: Mapping[str, Node], parameters: Mapping[str, Any]) -> dict[str, Node]:
        return _call(self.formula, {**parameters, **inputs})

    def exact(self, inputs: Arrays, held: Arrays, parameters: Mapping[str, Any]) -> Arrays:
        if self.definition:
            return _call(self.definition, {"held": held, **parameters, **inputs})
        nodes = {name: Node() for name in inputs}
        moved, still = ({nodes[k]: x for k, x in arrays.items()} for arrays in (inputs, held))
        return in_mpmath(self.trace(nodes, parameters), moved, None if held is inputs else still)


def cotangent_of(output: str) -> str:
    return "cotangent" if output == OUTPUT else f"cotangent_{output}"


def _call(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    names = _names(function) or given
    results = function(**{name: given[name] for name in names if name in given})
    return results if isinstance(results, dict) else {OUTPUT: results}


@cache
def _names(function: Callable[..., Any]) -> tuple[str, ...]:
    """Nothing, if it takes every keyword."""
    parameters = signature(function).parameters.values()
    return (
        ()
        if any(p.kind is p.VAR_KEYWORD for p in parameters)
        else tuple(p.name for p in parameters)
    )


@dataclass(frozen=True)
class Question:
    oracle: Oracle
    storage: Format  # the narrowest among the arrays
    arrays: Arrays  # the inputs, and any cotangents and tangents: "d" and the name of an input
    inputs: Mapping[str, View]
    results: Mapping[str, View]
    parameters: Mapping[str, Any] = field(default_factory=dict)  # None for an absent array
    on_gpu: bool = False
    wide_inputs: Collection[str] = ()  # that are held in the accumulator's format
    wide_results: Collection[str] = ()
    fixed: Collection[str] = ()  # inputs without a gradient
    outputs: Sequence[str] = (OUTPUT,)  # the results that are differentiated
    taps: int = 0  # the products behind one element of the output, if it is convolved

    def trace(self) -> tuple[dict[str, Node], dict[str, Node]]:
        """The formula's inputs and results."""
        inputs = {name: Node() for name in self.inputs}
        return inputs, self.oracle.trace(inputs, self.parameters)

    def results_that_use(self, name: str) -> list[str]:
        inputs, results = self.trace()
        return [k for k in self.results if k in results and inputs[name] in steps([results[k]])]

    def answer(self, what: Quantity, model: Model = "stepwise") -> dict[Quantity, list[Expected]]:
        """What was asked for, and the value, which comes for free."""
        evaluation = Evaluation(self, what, model)
        found: dict[Quantity, list[Expected]] = {"value": [], what: []}
        with np.errstate(all="ignore"):
            for place, rows in zip(evaluation.places, evaluation.rows(), strict=True):
                found[place.what].append(evaluation.shaped(place, rows))
        return found


@dataclass(frozen=True, eq=False)
class Place:
    """One array of an answer: a result, or the derivative for an input or for a cotangent."""

    what: Quantity
    name: str
    view: View
    is_wide: bool
    node: Node | None  # None if the formula leaves it open


class Evaluation:
    def __init__(self, question: Question, what: Quantity, model: Model) -> None:
        self.question, self.what = question, what
        self.output = next(iter(question.results.values()))
        self.aligned = all(view.aligned for view in question.inputs.values())
        self.model = model
        self.leaves: dict[str, Node] = {}
        self.views: dict[str, View] = {}  # of each leaf
        self.places = self._trace()
        self.point = lru_cache(maxsize=1)(partial(_point, question, self.views))
        views = [self.output, *(view for view in question.inputs.values() if view.aligned)]
        self.width = max(view.width for view in views)

    @cached_property
    def given(self) -> dict[str, Array]:
        """The rows of each leaf."""
        return {name: view.rows(self.question.arrays[name]) for name, view in self.views.items()}

    @cached_property
    def distinct(self) -> int:
        return PERIOD if self._repeats() else self.output.height

    @cached_property
    def arithmetic(self) -> Arithmetic:
        question, size = self.question, self.distinct * self.width
        small = size <= EXTENDED_UP_TO and size * question.taps <= EXTENDED_PRODUCTS
        carrier = np.longdouble if question.storage is FLOAT64 and small else np.float64
        return Arithmetic(question.storage, self.model, carrier, question.on_gpu)

    def _leaf(self, name: str, view: View) -> Node:
        self.leaves[name], self.views[name] = Node(), view
        return self.leaves[name]

    def _trace(self) -> list[Place]:
        question, what = self.question, self.what
        inputs = {name: self._leaf(name, view) for name, view in question.inputs.items()}
        narrowed = {
            name: NARROW(x)
            for name, x in inputs.items()
            if name in question.wide_inputs or question.arrays[name].dtype != question.storage.dtype
        }
        results = question.oracle.trace(inputs | narrowed, question.parameters)
        places = [
            Place("value", name, view, name in question.wide_results, results.get(name))
            for name, view in question.results.items()
        ]
        if what == "value":
            return places

        learned = {name: x for name, x in inputs.items() if name not in question.fixed}
        views = {cotangent_of(name): question.results[name] for name in question.outputs}
        cotangents = [self._leaf(name, view) for name, view in views.items()]
        outputs = [results[name] for name in question.outputs]
        found = pull_back(outputs, cotangents, list(learned.values()))
        if what != "reverse":
            # The gradient is linear in the cotangent, and its transpose is forward mode.
            tangents = [self._leaf(f"d{name}", question.inputs[name]) for name in learned]
            found = pull_back(found, tangents, [*learned.values(), *cotangents])
        by_name = dict(zip(learned, found, strict=False))
        for name, view in question.inputs.items() if what != "forward" else ():
            places.append(Place(what, name, view, name in question.wide_inputs, by_name.get(name)))
        for (name, view), node in zip(views.items(), found[len(learned) :], strict=False):
            places.append(Place(what, name, view, False, node))
        return places

    def _repeats(self) -> bool:
        return (
            self.aligned
            and self.output.height >= 4 * PERIOD
            and all((x[0] == x[PERIOD]).all() for x in self.given.values())
            and all((x[PERIOD:] == x[:-PERIOD]).all() for x in self.given.values())
        )

    def rows(self) -> list[Expected]:
        """For each place."""
        count = self.output.height
        height = max(1, BLOCK // self.width) if self.aligned else count
        tops = range(0, self.distinct, height)
        blocks = [self._block(slice(top, min(top + height, self.distinct))) for top in tops]

        def joined(parts: Sequence[Array]) -> Array:
            rows = parts[0] if len(parts) == 1 else np.vstack(parts)
            return rows if self.distinct == count else np.resize(rows, (count, rows.shape[1]))

        return [
            Expected(
                joined([part.value for part in parts]), joined([part.budget for part in parts])
            )
            for parts in zip(*blocks, strict=True)
        ]

    @cached_property
    def program(self) -> Program:
        known = [(place.what, place.node) for place in self.places if place.node is not None]
        return Program([x for _, x in known], [x for what, x in known if what == "value"])

    def _block(self, rows: slice) -> list[Expected]:
        found = self.of_rows({name: x[rows] for name, x in self.given.items()})
        height = len(found[self.places[0]].value)

        def unsaid(place: Place) -> Expected:
            """A fixed input's gradient is zero, and an open result anything."""
            zeros = np.zeros((height, place.view.width))
            return Expected(zeros, zeros + np.inf if place.what == "value" else zeros)

        return [found.get(place) or unsaid(place) for place in self.places]

    def of_rows(self, rows: Arrays) -> dict[Place, Expected]:
        """From some rows of each leaf, those of each place that has a node."""
        given = {name: self.arithmetic.given(x, format_of(x)) for name, x in rows.items()}
        leaves = {self.leaves[name]: x for name, x in given.items()}
        bounds, smoothness = self.program.run(self.arithmetic, leaves)
        height = len(bounds[0].value)

        intact = np.ones((height, 1), bool)  # a NaN may spoil all of its slice
        for name in self.question.inputs.keys() - self.question.fixed:
            if len(given[name].value) == height:
                intact &= ~anywhere(np.isnan(given[name].value))

        def has(order: int, smoothness: Any) -> Array:
            return np.asarray(intact & (least(np.atleast_2d(smoothness)) >= order))

        defined = [has(0, x) for x in smoothness]
        if self.what != "value":
            differentiable = everywhere(np.isfinite(bounds[0].value))
            for x in smoothness[: len(self.question.outputs)]:
                differentiable = differentiable & has(ORDER[self.what], x)
            defined += [differentiable] * (len(bounds) - len(defined))

        def expected(place: Place, result: Bounded, defined: Array) -> Expected:
            if len(result.value) != height:
                defined = np.asarray(defined.all())  # every slice has a share in it
            return self.stored(place, result, defined)

        places = [place for place in self.places if place.node is not None]
        return dict(zip(places, map(expected, places, bounds, defined), strict=True))

    def stored(self, place: Place, result: Bounded, defined: Array | bool = True) -> Expected:
        arithmetic = self.arithmetic.wide if place.is_wide else self.arithmetic
        return stored(Bounded(result.value, result.error, arithmetic), np.asarray(defined))

    def shaped(self, place: Place, rows: Expected) -> Expected:
        view = place.view
        if view.is_shared:  # each copy has a share in the gradient
            shares = Bounded(view.copies(rows.value), view.copies(rows.budget), self.arithmetic)
            rows = self.stored(place, shares.sum())
        shaped = Expected(view.from_ordered(rows.value), view.from_ordered(rows.budget))
        return shaped if place.node is None else self.with_mpmath(place, shaped)

    def with_mpmath(self, place: Place, expected: Expected) -> Expected:
        view = place.view
        readers = self.output.height // view.height  # the slices that read one row
        copies = view.height if view.is_shared else 1
        cost = self.width * (1 + self.question.taps) * readers * copies
        return replace(expected, exact=partial(_element, self.point, place, readers), cost=cost)


def _point(question: Question, views: Mapping[str, View], number: int) -> Point:
    """That of one slice. An input with fewer rows has one for each group of slices."""
    count = next(iter(question.results.values())).height
    row = {k: x.row(question.arrays[k], number * x.height // count) for k, x in views.items()}
    return Point(
        partial(question.oracle.exact, parameters=question.parameters),
        {name: row[name] for name in question.inputs},
        {name: row[name] for name in map(cotangent_of, question.outputs) if name in row},
        {name: row[f"d{name}"] for name in question.inputs if f"d{name}" in row},
    )


def _element(point: Callable[[int], Point], place: Place, readers: int, flat: int) -> mpf:
    return fsum(
        point(number).element(place.what, place.name, columns)
        for row, columns in place.view.places(flat).items()
        for number in range(row * readers, (row + 1) * readers)
    )
