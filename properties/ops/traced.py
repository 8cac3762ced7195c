"""An operation from a traced reference. Each shape has a graph of its own, for one slice."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import FORMATS, Array, Format
from weightcheck.oracles.graph import Graph
from weightcheck.oracles.oracle import OUTPUT, Oracle, Question
from weightcheck.oracles.primitives.choices import COMPARE
from weightcheck.oracles.primitives.elementary import Node
from weightcheck.oracles.primitives.matrices import MATMUL
from weightcheck.oracles.primitives.moments import MEAN_SQUARE, VARIANCE
from weightcheck.oracles.views import Shape
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks import statistics
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.generation import given_shapes
from weightcheck.properties.generation.patterns import HIGHEST, MAX_SIZE, factors
from weightcheck.properties.generation.recipes import Draft, Recipe
from weightcheck.properties.generation.values import ANY_SCALE, CENTRED_OR_LEVEL, Values
from weightcheck.properties.operation import Property
from weightcheck.properties.ops.traced_outline import Outline, TracedGeometry
from weightcheck.properties.spec.arguments import Given, Result, Tensor
from weightcheck.properties.spec.geometry import Geometry, Pattern, Sizes

# The graph for these shapes and dtypes. Raises ValueError if the reference refuses them.
Trace = Callable[[Mapping[str, Shape], Mapping[str, str]], Graph]

ROOMY = 2**16  # elements that a case may have for the sake of its fixed axes
WIDER = 4  # times as many as that, a step may have
ALLOWANCE = 2**24  # elements in all the cases of one stage, where even the smallest is large
WHOLE, SAMPLED = 2**22, 2**27  # elements of an example that is judged whole, and on some slices


class Traced(TensorOperation):
    def __init__(
        self, outline: Outline, trace: Trace, sources: Mapping[str, str] | None = None
    ) -> None:
        self.outline, self.sources, self.name = outline, sources or {}, outline.name
        self.meaning = f"what the reference {outline.name} computes"
        self._trace = lru_cache(maxsize=128)(partial(_remembered, trace))
        self.graph = graph = self._trace_of(outline.small, FORMATS[outline.dtype])
        first = next(iter(outline.inputs.values())).axes

        separable = [axis for axis in first if outline.axes[axis].separable]
        in_all = [k for k in separable if all(k in x.axes for x in outline.inputs.values())]
        # A matrix that slices share is worth a fast product more than they are worth blocks.
        self.slices = " ".join(in_all if graph.has(MATMUL) else separable)
        self.stripes = " ".join(separable if len(separable) < len(first) else first[:-1]) or None
        self.fixed = [axis for axis, lengths in outline.axes.items() if not lengths.multiple]
        self.derived = {
            *self.fixed,
            *(k for y in outline.outputs for k in y if k not in outline.axes),
        }

        self.arguments = {name: self._tensor(name) for name in outline.inputs}
        self.results = {
            f"{OUTPUT}{number + 1}" if number else OUTPUT: Result(
                f"result {number + 1}" if number else "the result",
                lambda _, axes=axes: " ".join(axes),  # type: ignore[misc]
            )
            for number, axes in enumerate(outline.outputs)
        }
        self.returns = tuple(self.results) if outline.several else ()
        self.state = {name: x.path for name, x in outline.inputs.items() if x.path}
        self.call_form = f"f({', '.join([*outline.arguments, *self.state])})"
        self.oracle, self.differentiable = Oracle(self._formula), outline.differentiable
        self.keys = ("matmul",) * graph.has(MATMUL) + ("overwrites",)
        self.takes_layers = not outline.init
        self.keeps_shape = outline.outputs[0] == first
        self.has_range_map = (
            self.keeps_shape
            and 0 < len(separable) < len(first)
            and self.slices.split() == separable
            and self.derived.isdisjoint(separable)
        )

    def _tensor(self, name: str) -> Tensor:
        x, first = self.outline.inputs[name], next(iter(self.outline.inputs.values()))
        if x.fixed is not None:
            values = Values(partial(_buffer, x.fixed), lambda rows: True)
        elif x is first:
            values = CENTRED_OR_LEVEL if self.graph.has(VARIANCE) else ANY_SCALE
        else:
            fill = ANY_SCALE.fill if x.axes == first.axes and not x.path else self._factors
            values = Values(fill, lambda rows: np.abs(rows).max() <= 2.0**HIGHEST)
        return Tensor(
            " ".join(x.axes),
            values,
            dtype="data" if x.dtype == self.outline.dtype else "accumulator",
            learned=x.fixed is None,
            ranks=[len(x.axes)],
        )

    def _factors(self, draft: Draft, name: str) -> Array:
        """Mostly of the example's size, so that what follows a product does not saturate."""
        scale = self.outline.inputs[name].scale - 2 if draft.recipe.seed % 3 else 0
        return np.asarray(factors(draft.rng, draft.shape(name)) * 2.0 ** max(scale, -9))

    def fill(self, draft: Draft) -> None:
        super().fill(draft)
        for name, x in self.outline.inputs.items():
            # Such an array may be a variance or a probability, with no answer for other signs.
            if x.is_positive and draft.recipe.seed % 5 in (1, 3) and name != self._centred:
                draft.rows[name] = np.abs(draft.rows[name])
        for name in self.cotangents:
            if draft.shape(name) != draft.shape(self.first):
                draft.rows[name] = draft.rng.uniform(-1, 1, draft.shape(name))

    @property
    def _centred(self) -> str | None:
        return self.first if self.graph.has(VARIANCE) else None

    # Shapes

    def formats(self, name: str, data: Format) -> tuple[Format, ...]:
        x = self.outline.inputs.get(name) or self.outline.inputs.get(name.removeprefix("d"))
        if x is None or x.dtype == self.outline.dtype:
            return (data,)
        return (FORMATS[x.dtype] if data.name == self.outline.dtype else data.accumulator,)

    def _dtypes(self, data: Format) -> dict[str, str]:
        return {name: self.formats(name, data)[0].name for name in self.outline.inputs}

    def _graph(self, sizes: Sizes, data: Format | None = None) -> Graph:
        sizes = {**sizes, **dict.fromkeys(str(self.slices).split(), (1,))}
        shapes = {
            k: Pattern.of(" ".join(x.axes)).shape(sizes) for k, x in self.outline.inputs.items()
        }
        return self._trace_of(shapes, data or FORMATS[self.outline.dtype])

    def _trace_of(self, shapes: Mapping[str, Shape], data: Format) -> Graph:
        dtypes = self._dtypes(data)
        if isinstance(graph := self._trace(tuple(shapes.items()), tuple(dtypes.items())), str):
            raise ValueError(graph)
        return graph

    def _lengths(self, sizes: Sizes) -> dict[str, Shape]:
        return {k: (x.nearest(sizes.get(k, (1,))[0]),) for k, x in self.outline.axes.items()}

    def fit(self, sizes: Sizes, given: Given) -> Sizes:
        if (0,) in sizes.values():
            raise ValueError("an array is empty")
        found, slices = self._lengths(sizes), str(self.slices).split()
        for axes, shape in zip(self.outline.outputs, self._graph(found).shapes, strict=True):
            for axis, length in zip(axes, shape, strict=True):
                if axis not in slices and found.setdefault(axis, (length,)) != (length,):
                    raise ValueError(f"the reference's result has the unexpected shape {shape}")
        return found

    def lay_out(self, sizes: Sizes, given: Given) -> Geometry:
        plain = super().lay_out(sizes, given)
        return TracedGeometry(
            plain.sizes, plain.slices, plain.patterns, plain.results, {}, self.first
        )

    def _size(self, sizes: Sizes) -> int:
        """Of the largest input, with a copy for each slice."""
        slices = set(str(self.slices).split())
        each = (slices.union(x.axes) for x in self.outline.inputs.values())
        return max(prod(sizes[axis][0] for axis in axes) for axes in each)

    def _exceeds(self, sizes: Sizes, most: int) -> bool:
        """The example gives an estimate first, since tracing too large a case takes long."""
        growth = self.graph.widest / max(map(prod, self.outline.small.values()))
        if self._size(sizes) * max(growth / WIDER, 1) > most:
            return True
        count = prod(sizes[axis][0] for axis in str(self.slices).split())
        return count * self._graph(sizes).widest > WIDER * most

    def plan(self, recipe: Recipe, setting: Setting) -> tuple[Geometry, dict[str, Any]] | None:
        """The free axes give way where the fixed ones or the steps make a case too large."""
        if recipe.sizes.keys().isdisjoint(self.derived) and not setting.shapes:
            sizes = self._lengths(recipe.sizes)
            asked = min(prod(n for (n,) in recipe.sizes.values()), MAX_SIZE)
            most = max(asked, ROOMY, 3 * self._size(self._lengths({})), self.graph.widest // WIDER)
            with suppress(ValueError):
                while self._exceeds(sizes, most):
                    less = {k: self._lengths({k: (n // 2 | 1,)})[k] for k, (n,) in sizes.items()}
                    axis = max(sizes, key=lambda axis: sizes[axis][0] - less[axis][0])
                    if less[axis] == sizes[axis]:
                        break
                    sizes[axis] = less[axis]
            recipe = replace(recipe, sizes=sizes)
        return super().plan(recipe, setting)

    def build(self, recipe: Recipe, setting: Setting) -> Case | None:
        if not self.outline.takes_views:
            recipe = replace(recipe, layouts=("contiguous", "contiguous", recipe.layouts[2]))
        return super().build(recipe, setting)

    def build_all(self, recipes: Iterable[Recipe], setting: Setting) -> Iterator[Case]:
        recipes = list(recipes)
        least = max(self._size(self._lengths({})), self.graph.widest // WIDER)
        every = min(least * len(recipes) // ALLOWANCE, len(recipes) // 12) + 1
        return super().build_all(islice(recipes, 0, None, every), setting)

    def further_cases(self, setting: Setting) -> Iterator[Case]:
        yield from super().further_cases(setting)
        sizes = {axis: (lengths.example,) for axis, lengths in self.outline.axes.items()}
        if self.checks_the_example == "whole":
            for turn, filling in enumerate(given_shapes.FILLINGS):
                recipe = Recipe(sizes, filling, periodic=self._size(sizes) > ROOMY, seed=turn)
                yield from filter(None, [self.build(recipe, replace(setting, shapes=((1,),)))])
        elif self.checks_the_example:
            with suppress(ValueError):  # it may lie outside a declared domain
                yield from self.of_shape(self.pattern.shape(sizes), setting)

    @property
    def checks_the_example(self) -> str:
        """Whether the example's own shape is judged "whole", "on sampled slices", or not at all."""
        sizes = {axis: (lengths.example,) for axis, lengths in self.outline.axes.items()}
        one = {**sizes, **{k: (2,) for k in str(self.slices).split() if k not in self.fixed}}
        with suppress(ValueError):
            if not self._exceeds(sizes, WHOLE):
                return "whole"
            is_all_in_first = {*self.fixed, *self.pattern.axes} >= self.outline.axes.keys()
            if is_all_in_first and self._size(sizes) <= SAMPLED and not self._exceeds(one, WHOLE):
                return "on sampled slices"
        return ""

    @property
    def notes(self) -> list[str]:  # type: ignore[override]
        places: dict[str, list[str]] = {axis: [] for axis in self.outline.axes}
        for name, x in self.outline.inputs.items():
            for k, axis in enumerate(x.axes):
                places[axis].append(f"{name}.shape[{k}]")
        free = [
            " = ".join(places[axis])
            + f" in multiples of {lengths.multiple}" * (lengths.multiple > 1)
            for axis, lengths in self.outline.axes.items()
            if lengths.multiple
        ]
        varied = f"These lengths are varied: {'; '.join(free)}." if free else "No length can vary."
        fixed = " The others are the example's." * bool(free and self.fixed)
        example = {"whole": "is checked too", "": "is too large to check here"}.get(
            self.checks_the_example, "is checked too, on sampled slices"
        )
        return [
            f"The reference {self.name} is traced. {varied}{fixed} The example's shape {example}."
        ]

    def check(self, setting: Setting) -> None:
        try:
            self._trace_of(self.outline.small, setting.format)
        except ValueError as error:
            raise ValueError(f"in {setting.format.name}, {error}") from None

    def in_range(self, case: Case, setting: Setting) -> bool:
        """The example widens it."""
        inputs = self.outline.inputs.values()
        own = [tuple(self.outline.axes[axis].example for axis in x.axes) or (1,) for x in inputs]
        return super().in_range(case, replace(setting, shapes=(*setting.shapes, *own)))

    def is_valid(self, case: Case, setting: Setting) -> bool:
        buffers = {k: x.fixed for k, x in self.outline.inputs.items() if x.fixed is not None}
        return super().is_valid(case, setting) and all(
            np.array_equal(case.arrays[name], self.formats(name, setting.format)[0].round(values))
            for name, values in buffers.items()
        )

    def by_hand(self, setting: Setting, sizes: Sizes, arguments: Mapping[str, Any]) -> Case:
        buffers = {k: x.fixed for k, x in self.outline.inputs.items() if x.fixed is not None}
        return (
            super()
            .by_hand(setting, sizes, arguments)
            .with_arrays(
                **{k: self.formats(k, setting.format)[0].round(x) for k, x in buffers.items()}
            )
        )

    # The call and the question

    def argument(self, name: str, case: Case) -> str:
        return self.outline.literals.get(name) or super().argument(name, case)

    def callee(self, case: Case, setting: Setting) -> str:
        outline = self.outline
        if not outline.init or setting.framework.name != "torch":
            return "function"
        buffers = [x.path for x in outline.inputs.values() if x.fixed is not None]
        paths = tuple(self.state.values())
        return f"KIT.module(function, {outline.init}, {outline.training}, {paths}, {buffers})"

    def output_dtypes(self, case: Case) -> list[str]:
        data = self._data(case)
        return list(dict.fromkeys([data.name, *self._graph_of(case, data).dtypes]))

    def result_dtypes(self, name: str, case: Case, setting: Setting) -> list[str]:
        return [self._graph_of(case, setting.format).dtypes[list(self.results).index(name)]]

    def _data(self, case: Case) -> Format:
        name = next(name for name, tensor in self.tensors.items() if tensor.dtype == "data")
        return FORMATS[case.arrays[name].dtype.name]

    def _graph_of(self, case: Case, data: Format) -> Graph:
        return self._graph(self.geometry(case, Convention()).sizes, data)

    def question(self, case: Case, setting: Setting) -> Question:
        question, graph = super().question(case, setting), self._graph_of(case, setting.format)
        formats = [setting.format, *(FORMATS[dtype] for dtype in graph.dtypes)]
        products = sum(
            prod(step.settings["sides"]) for step in graph.steps if "sides" in step.settings
        )
        width = max(view.width for view in question.inputs.values())
        return replace(
            question,
            storage=min(formats, key=lambda format: format.precision),
            parameters={"_graph": graph, "_tf32": setting.convention.matmul == "tf32"},
            taps=(products + graph.widest) // width - 1,
        )

    def _formula(self, **given: Any) -> dict[str, Node]:
        return dict(zip(self.results, given["_graph"].apply(given, given["_tf32"]), strict=True))

    @cached_property
    def properties(self) -> Sequence[Property]:
        """Where the reference itself has no answer, or may swallow a NaN, nothing is demanded."""
        dropped = {"empty", *["nan_kept"] * self.graph.has(COMPARE)}
        return [prop for prop in super().properties if prop.name not in dropped]

    def own_properties(self) -> Iterator[Property]:
        is_free = self.pattern.axes[-1] not in self.derived
        if self.has_range_map and is_free and any(map(self.graph.has, (MEAN_SQUARE, VARIANCE))):
            yield statistics.long_slices(self)


def _remembered(trace: Trace, shapes: Any, dtypes: Any) -> Graph | str:
    """A refusal is returned, so that it is remembered too."""
    try:
        return trace(dict(shapes), dict(dtypes))
    except ValueError as error:
        return f"the reference raises {error}"


def _buffer(values: Array, draft: Draft, name: str) -> Array:
    return draft.geometry.view(name).rows(values)
