"""The shapes that a traced reference can be given, and its graph for each."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from math import prod
from typing import Any, Literal

from weightcheck.oracles.formats import FORMATS, Format
from weightcheck.oracles.graph import Graph
from weightcheck.oracles.primitives.matrices import MATMUL
from weightcheck.oracles.views import Shape, View
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.generation import given_shapes
from weightcheck.properties.generation.patterns import MAX_SIZE
from weightcheck.properties.generation.recipes import Recipe
from weightcheck.properties.spec.arguments import Given
from weightcheck.properties.spec.geometry import Geometry, Pattern, Sizes
from weightcheck.properties.traced.outline import Outline

# The graph for these shapes and dtypes. Raises ValueError if the reference refuses them.
Trace = Callable[[Mapping[str, Shape], Mapping[str, str]], Graph]

ROOMY = 2**16  # elements that a case may have for the sake of its fixed axes
WIDER = 4  # times as many as its arrays, a step may have
ALLOWANCE, FEWEST = 2**24, 12  # elements and cases in one stage, where even the smallest is large
WHOLE, SAMPLED = 2**22, 2**27  # elements of an example that is judged whole, and on some slices


@dataclass(frozen=True, eq=False)
class TracedGeometry(Geometry):
    """In a slice each array keeps its own axes, since the graph does the broadcasting."""

    first: str = ""
    repeats: bool = True  # an array that lacks an axis of the slices has a row for each of them

    @cached_property
    def within(self) -> tuple[str, ...]:
        return tuple(axis for axis in self.patterns[self.first].axes if axis not in self.slices)

    def sliced(self, slices: tuple[str, ...]) -> "TracedGeometry":
        return replace(self, slices=slices, repeats=False)

    def _view(self, pattern: Pattern, order: str) -> View:
        kept = tuple(axis for axis in self.slices if self.repeats or axis in pattern.axes)
        return self._arranged(pattern, kept, [axis for axis in pattern.axes if axis not in kept])


class TracedShapes(TensorOperation):
    def __init__(self, outline: Outline, trace: Trace) -> None:
        self.outline, self._trace = outline, lru_cache(maxsize=128)(partial(_remembered, trace))
        self.graph = self._trace_of(outline.small, FORMATS[outline.dtype])
        inputs = outline.inputs.values()
        first = next(iter(inputs)).axes
        self.separable = [axis for axis in first if outline.axes[axis].separable]
        self.across = self.separable
        if self.graph.has(MATMUL):  # a fast product with a shared matrix is worth more than blocks
            self.across = [k for k in self.separable if all(k in x.axes for x in inputs)]
        self.slices = " ".join(self.across)
        self.stripes = " ".join(self.separable[: len(first) - 1]) or None
        self.fixed = {axis for axis, lengths in outline.axes.items() if not lengths.multiple}
        of_results = {axis for axes in outline.outputs for axis in axes} - outline.axes.keys()
        self.derived = self.fixed | of_results
        self.example_sizes = {axis: (x.example,) for axis, x in outline.axes.items()}

    def formats(self, name: str, data: Format) -> tuple[Format, ...]:
        """An array that is wider than the data in the example stays so."""
        x = self.outline.inputs.get(name) or self.outline.inputs.get(name.removeprefix("d"))
        if x is None or x.dtype == self.outline.dtype:
            return (data,)
        return (FORMATS[x.dtype] if data.name == self.outline.dtype else data.accumulator,)

    def check(self, setting: Setting) -> None:
        try:
            self._trace_of(self.outline.small, setting.format)
        except ValueError as error:
            raise ValueError(f"in {setting.format.name}, {error}") from None

    def graph_for(self, sizes: Sizes, data: Format | None = None) -> Graph:
        """Of one slice."""
        shapes = self._shapes({**sizes, **dict.fromkeys(self.across, (1,))})
        return self._trace_of(shapes, data or FORMATS[self.outline.dtype])

    def _shapes(self, sizes: Sizes) -> dict[str, Shape]:
        inputs = self.outline.inputs.items()
        return {name: tuple(sizes[axis][0] for axis in x.axes) for name, x in inputs}

    def _trace_of(self, shapes: Mapping[str, Shape], data: Format) -> Graph:
        dtypes = tuple((name, self.formats(name, data)[0].name) for name in shapes)
        if isinstance(graph := self._trace(tuple(shapes.items()), dtypes), str):
            raise ValueError(graph)
        return graph

    def _nearest(self, sizes: Sizes) -> dict[str, Shape]:
        return {k: (x.nearest(sizes.get(k, (1,))[0]),) for k, x in self.outline.axes.items()}

    def fit(self, sizes: Sizes, given: Given) -> Sizes:
        if (0,) in sizes.values():
            raise ValueError("an array is empty")
        found = self._nearest(sizes)
        for axes, shape in zip(self.outline.outputs, self.graph_for(found).shapes, strict=True):
            for axis, length in zip(axes, shape, strict=True):
                if axis not in self.across and found.setdefault(axis, (length,)) != (length,):
                    raise ValueError(f"the reference's result has the unexpected shape {shape}")
        return found

    def lay_out(self, sizes: Sizes, given: Given) -> Geometry:
        x = super().lay_out(sizes, given)
        return TracedGeometry(x.sizes, x.slices, x.patterns, x.results, {}, self.first)

    def _size(self, sizes: Sizes) -> int:
        """Of the largest input, with a copy for each slice."""
        each = ({*self.across, *x.axes} for x in self.outline.inputs.values())
        return max(prod(sizes[axis][0] for axis in axes) for axes in each)

    @cached_property
    def _least(self) -> int:
        """The size of a small case."""
        return max(3 * self._size(self._nearest({})), self.graph.widest // WIDER)

    def _exceeds(self, sizes: Sizes, most: int) -> bool:
        """The example gives an estimate first, since tracing too large a case takes long."""
        growth = self.graph.widest / max(map(prod, self.outline.small.values()))
        if self._size(sizes) * max(growth / WIDER, 1) > most:
            return True
        count = prod(sizes[axis][0] for axis in self.across)
        return count * self.graph_for(sizes).widest > WIDER * most

    def plan(self, recipe: Recipe, setting: Setting) -> tuple[Geometry, dict[str, Any]] | None:
        """The free axes give way where the fixed ones or the steps make a case too large."""
        sizes, asked = self._nearest(recipe.sizes), prod(n for (n,) in recipe.sizes.values())
        with suppress(ValueError):
            most = max(min(asked, MAX_SIZE), ROOMY, self._least)
            while not recipe.is_given and self._exceeds(sizes, most):
                halved = self._nearest({axis: (n // 2 | 1,) for axis, (n,) in sizes.items()})
                axis = max(sizes, key=lambda axis: sizes[axis][0] - halved[axis][0])
                if halved[axis] == sizes[axis]:
                    break
                sizes[axis] = halved[axis]
        return super().plan(replace(recipe, sizes=sizes), setting)

    def build_all(self, recipes: Iterable[Recipe], setting: Setting) -> Iterator[Case]:
        recipes = list(recipes)
        every = min(self._least * len(recipes) // ALLOWANCE, len(recipes) // FEWEST) + 1
        return super().build_all(islice(recipes, 0, None, every), setting)

    def further_cases(self, setting: Setting) -> Iterator[Case]:
        yield from super().further_cases(setting)
        sizes = self.example_sizes
        if self.example_is == "sampled":
            with suppress(ValueError):  # it may lie outside a declared domain
                yield from self.of_shape(self.pattern.shape(sizes), setting)
        for seed, filling in enumerate(given_shapes.FILLINGS if self.example_is == "whole" else ()):
            recipe = Recipe(sizes, filling, periodic=self._size(sizes) > ROOMY, is_given=True)
            yield from filter(None, [self.build(replace(recipe, seed=seed), setting)])

    @cached_property
    def example_is(self) -> Literal["whole", "sampled", "too large"]:
        """How its own shape is judged."""
        sizes = self.example_sizes
        few = {**sizes, **{axis: (2,) for axis in self.across if axis not in self.fixed}}
        follows_from_first = {*self.fixed, *self.pattern.axes} >= sizes.keys()
        with suppress(ValueError):
            if not self._exceeds(sizes, WHOLE):
                return "whole"
            if (
                follows_from_first
                and self._size(sizes) <= SAMPLED
                and not self._exceeds(few, WHOLE)
            ):
                return "sampled"
        return "too large"

    def in_range(self, case: Case, setting: Setting) -> bool:
        """The example widens it."""
        own = filter(None, self._shapes(self.example_sizes).values())
        return super().in_range(case, replace(setting, shapes=(*setting.shapes, *own)))


def _remembered(trace: Trace, shapes: Any, dtypes: Any) -> Graph | str:
    """A refusal is returned, so that it is remembered too."""
    try:
        return trace(dict(shapes), dict(dtypes))
    except ValueError as error:
        return f"the reference raises {error}"
