"""A traced reference's values, its call and its question to the oracle."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import FORMATS, Array, Format
from weightcheck.oracles.graph import Graph
from weightcheck.oracles.oracle import OUTPUT, Oracle, Question
from weightcheck.oracles.primitives.elementary import Node
from weightcheck.oracles.primitives.matrices import MATMUL
from weightcheck.oracles.primitives.moments import MEAN_SQUARE, VARIANCE
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks import statistics
from weightcheck.properties.generation.patterns import HIGHEST, factors
from weightcheck.properties.generation.recipes import Draft, Recipe
from weightcheck.properties.generation.values import ANY_SCALE, CENTRED_OR_LEVEL, Values
from weightcheck.properties.operation import Property
from weightcheck.properties.spec.arguments import Result, Tensor
from weightcheck.properties.spec.geometry import Sizes
from weightcheck.properties.traced.outline import Outline
from weightcheck.properties.traced.shapes import Trace, TracedShapes

EXAMPLE_IS = {
    "whole": "checked too",
    "sampled": "checked too, on sampled slices",
    "too large": "too large to check",
}


class Traced(TracedShapes):
    def __init__(
        self, outline: Outline, trace: Trace, sources: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(outline, trace)
        self.name, self.sources = outline.name, sources or {}
        self.meaning = f"what the reference {outline.name} computes"
        self.oracle, self.differentiable = Oracle(self._formula), outline.differentiable
        self.keys = ("matmul",) * self.graph.has(MATMUL) + ("overwrites",)

        self.paths = {name: x.path for name, x in outline.inputs.items() if x.path}
        self.buffers = {name: x.fixed for name, x in outline.inputs.items() if x.fixed is not None}
        self.arguments = {name: self._tensor(name) for name in outline.inputs}
        self.call_form = f"f({', '.join([*outline.arguments, *self.paths])})"
        self.takes_layers = not outline.init
        self.results = dict(map(self._result, range(len(outline.outputs))))
        self.returns = tuple(self.results) if outline.several else ()

        first = self.pattern.axes
        has_rows = 0 < len(self.across) == len(self.separable) < len(first)
        self.has_range_map = (
            outline.outputs[0] == first and has_rows and self.fixed.isdisjoint(self.across)
        )

    def _result(self, number: int) -> tuple[str, Result]:
        axes = " ".join(self.outline.outputs[number]) or " "  # no text would mean the first array's
        if not number:
            return OUTPUT, Result(shape=axes)
        return f"{OUTPUT}{number + 1}", Result(f"result {number + 1}", axes)

    @cached_property
    def notes(self) -> list[str]:  # type: ignore[override]
        def lengths(axis: str) -> str:
            inputs, multiple = self.outline.inputs.items(), self.outline.axes[axis].multiple
            places = [
                f"{k}.shape[{i}]" for k, x in inputs for i, a in enumerate(x.axes) if a == axis
            ]
            return " = ".join(places) + f" in multiples of {multiple}" * (multiple > 1)

        free = "; ".join(lengths(axis) for axis in self.outline.axes if axis not in self.fixed)
        varied = f"These lengths are varied: {free}." if free else "No length can vary."
        varied += " The others are the example's." * bool(free and self.fixed)
        example = f"The example's shape is {EXAMPLE_IS[self.example_is]}."
        return [f"The reference {self.name} is traced. {varied} {example}"]

    # Values

    def _tensor(self, name: str) -> Tensor:
        x, first = self.outline.inputs[name], next(iter(self.outline.inputs.values()))
        if name in self.buffers:
            values = Values(self._buffer, lambda rows: True)
        elif x is first:
            values = CENTRED_OR_LEVEL if self.graph.has(VARIANCE) else ANY_SCALE
        else:
            fill = ANY_SCALE.fill if x.axes == first.axes and not x.path else self._factors
            values = Values(fill, lambda rows: np.abs(rows).max() <= 2.0**HIGHEST)
        return Tensor(
            " ".join(x.axes),
            values,
            dtype="data" if x.dtype == self.outline.dtype else "accumulator",
            learned=name not in self.buffers,
            ranks=[len(x.axes)],
        )

    def _buffer(self, draft: Draft, name: str) -> Array:
        return draft.geometry.view(name).rows(self.buffers[name])

    def _factors(self, draft: Draft, name: str) -> Array:
        """Mostly of the example's size, so that what follows a product does not saturate."""
        scale = self.outline.inputs[name].scale - 2 if draft.recipe.seed % 3 else 0
        return np.asarray(factors(draft.rng, draft.shape(name)) * 2.0 ** max(scale, -9))

    def fill(self, draft: Draft) -> None:
        super().fill(draft)
        for name, x in self.outline.inputs.items() if draft.recipe.seed % 5 in (1, 3) else ():
            # It may be a variance or a probability, with no answer for other signs.
            if x.is_positive and self.tensors[name].values is not CENTRED_OR_LEVEL:
                draft.rows[name] = np.abs(draft.rows[name])
        for name in self.cotangents:
            if draft.shape(name) != draft.shape(self.first):
                draft.rows[name] = draft.rng.uniform(-1, 1, draft.shape(name))

    def build(self, recipe: Recipe, setting: Setting) -> Case | None:
        if not self.outline.takes_views:
            recipe = replace(recipe, layouts=("contiguous", "contiguous", recipe.layouts[2]))
        return super().build(recipe, setting)

    def _rounded_buffers(self, setting: Setting) -> dict[str, Array]:
        return {k: self.formats(k, setting.format)[0].round(x) for k, x in self.buffers.items()}

    def is_valid(self, case: Case, setting: Setting) -> bool:
        buffers = self._rounded_buffers(setting).items()
        is_as_given = all(np.array_equal(case.arrays[name], x) for name, x in buffers)
        return is_as_given and super().is_valid(case, setting)

    def by_hand(self, setting: Setting, sizes: Sizes, arguments: Mapping[str, Any]) -> Case:
        case = super().by_hand(setting, sizes, arguments)
        return case.with_arrays(**self._rounded_buffers(setting))

    # The call and the question

    def argument(self, name: str, case: Case) -> str:
        if name in self.outline.written:  # so may the target, and it gets a copy
            return f"{name} * 1"
        return self.outline.literals.get(name) or super().argument(name, case)

    def callee(self, case: Case, setting: Setting) -> str:
        if not self.outline.init or setting.framework.name != "torch":
            return "function"
        paths, buffers = [*self.paths.values()], [self.paths[name] for name in self.buffers]
        built = f"function, {self.outline.init}, {self.outline.training}"
        return f"KIT.module({built}, {paths}, {buffers})"

    def _graph_of(self, case: Case, data: Format) -> Graph:
        return self.graph_for(self.geometry(case, Convention()).sizes, data)

    def output_dtypes(self, case: Case) -> list[str]:
        name = next(name for name, tensor in self.tensors.items() if tensor.dtype == "data")
        data = FORMATS[case.arrays[name].dtype.name]
        return list(dict.fromkeys([data.name, *self._graph_of(case, data).dtypes]))

    def result_dtypes(self, name: str, case: Case, setting: Setting) -> list[str]:
        return [self._graph_of(case, setting.format).dtypes[list(self.results).index(name)]]

    def question(self, case: Case, setting: Setting) -> Question:
        question, graph = super().question(case, setting), self._graph_of(case, setting.format)
        formats = [setting.format, *(FORMATS[dtype] for dtype in graph.dtypes)]
        products = sum(prod(x.settings["sides"]) for x in graph.steps if x.primitive == MATMUL.name)
        width = max(view.width for view in question.inputs.values())
        return replace(
            question,
            storage=min(formats, key=lambda format: format.precision),
            # No argument can have such a name.
            parameters={"the graph": graph, "in TF32": setting.convention.matmul == "tf32"},
            taps=(products + graph.widest) // width - 1,
        )

    def _formula(self, **given: Any) -> dict[str, Node]:
        results = given["the graph"].apply(given, given["in TF32"])
        return dict(zip(self.results, results, strict=True))

    @cached_property
    def properties(self) -> Sequence[Property]:
        """What the reference itself does not do is not demanded."""
        dropped = {"empty"} if self.outline.keeps_nan else {"empty", "nan_kept"}
        return [prop for prop in super().properties if prop.name not in dropped]

    def own_properties(self) -> Iterator[Property]:
        has_long_rows = self.has_range_map and self.pattern.axes[-1] not in self.fixed
        if has_long_rows and any(map(self.graph.has, (MEAN_SQUARE, VARIANCE))):
            yield statistics.long_slices(self)
