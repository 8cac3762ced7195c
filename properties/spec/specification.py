"""An operation on tensors as data, and what follows from that: shapes, validity and the range."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Format
from weightcheck.oracles.oracle import OUTPUT, Oracle, cotangent_of
from weightcheck.oracles.views import Shape
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.generation.patterns import MAX_COUNT, MAX_LENGTH, MAX_SIZE
from weightcheck.properties.generation.values import FACTORS
from weightcheck.properties.operation import Operation
from weightcheck.properties.spec.arguments import Given, Option, Result, Tensor, Text, text_of
from weightcheck.properties.spec.geometry import PER_SLICE, Geometry, Pattern, Sizes
from weightcheck.properties.strategies import MAX_RANK


class Specification(Operation):
    oracle: Oracle
    # The first is the tensor, which in-place code writes into.
    arguments: Mapping[str, Tensor | Option]
    slices: Text  # the axes that tell slices apart. Reductions run over the output's others.
    results: Mapping[str, Result] = {OUTPUT: Result()}
    derived: Collection[str] = ()  # axes whose sizes `fit` works out
    longest: Mapping[str, int] = {}  # axes that stay short in the working range
    axis_words: Mapping[str, str] = {}  # how a finding speaks of an axis, with {} for its length
    stripes: str | None = None  # the axes that a filling's lists are dealt along, if not `slices`
    extra_forms: Sequence[Sequence[str]] = [()]  # the extra arrays that can be given together
    formerly: Mapping[str, str] = {}  # the names under which older releases stored parameters

    def fit(self, sizes: Sizes, given: Given) -> Sizes:
        """With the derived axes. Raises ValueError if the arguments do not go together."""
        return sizes

    def can_pass(self, sizes: Sizes, given: Given, setting: Setting) -> bool:
        """Whether this target can be given such a case."""
        return all(
            given[name] == option.usual or name in setting.keywords
            for name, option in self.options.items()
            if option.if_named
        )

    def admits(self, case: Case, setting: Setting) -> bool:
        """What the working range demands of several arguments together."""
        return True

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {name: spec for name, spec in self.arguments.items() if isinstance(spec, Tensor)}

    @cached_property
    def options(self) -> dict[str, Option]:
        return {name: spec for name, spec in self.arguments.items() if isinstance(spec, Option)}

    @cached_property
    def first(self) -> str:
        return next(iter(self.tensors))

    @cached_property
    def outputs(self) -> list[str]:
        return [name for name, result in self.results.items() if result.role == "output"]

    @cached_property
    def cotangents(self) -> list[str]:
        return list(map(cotangent_of, self.outputs))

    @cached_property
    def usual(self) -> dict[str, Any]:
        return {name: option.usual for name, option in self.options.items()}

    @cached_property
    def switches(self) -> list[str]:
        """The options that are usually True, such as `training`."""
        return [name for name, value in self.usual.items() if value is True]

    @cached_property
    def pattern(self) -> Pattern:
        """Of the first array, under the usual parameters."""
        given = self.given(self.tensors, self.usual, Convention())
        return Pattern.of(text_of(self.tensors[self.first].shape, given))

    @cached_property
    def is_elementwise(self) -> bool:
        return isinstance(self.slices, str) and set(self.slices.split()) >= set(self.pattern.axes)

    @cached_property
    def convolves(self) -> bool:
        """Its slices then share their inputs, and cannot be evaluated in blocks."""
        return any(tensor.order for tensor in self.tensors.values())

    def ranks(self, setting: Setting) -> list[int]:
        """Of the first array. A domain's ranks count as far as its pattern can have them."""
        declared, lowest = self.tensors[self.first].ranks, self.pattern.lowest_rank
        highest = MAX_RANK if self.pattern.runs else lowest
        if len(declared) > 1:  # a single rank is only the usual one, and a domain may widen it
            lowest = max(lowest, min(declared))
        lowest = max(lowest, setting.convention.min_rank)
        return [rank for rank in setting.ranks or declared if lowest <= rank <= highest]

    def nearest_rank(self, rank: int, setting: Setting) -> int:
        return min(self.ranks(setting), key=lambda other: abs(other - rank))

    def inputs(self, case: Case) -> list[str]:
        return [name for name in self.tensors if name in case.arrays]

    def given(
        self, present: Collection[str], parameters: Mapping[str, Any], convention: Convention
    ) -> dict[str, Any]:
        arrays = {name: True if name in present else None for name in self.tensors}
        return {"convention": convention, **arrays, **parameters}

    def formats(self, name: str, data: Format) -> tuple[Format, ...]:
        """Those that an input or its tangent may have. The first is the usual one."""
        tensor = self.tensors.get(name) or self.tensors.get(name.removeprefix("d"))
        by_dtype = {"parameter": (data, data.accumulator), "accumulator": (data.accumulator,)}
        return by_dtype.get(tensor.dtype if tensor else "data", (data,))

    def lay_out(self, sizes: Sizes, given: Given) -> Geometry:
        """Raises ValueError if there is no such case."""
        slices = tuple(text_of(self.slices, given).split())
        first = self.tensors[self.first].shape
        output = Pattern.of(text_of(self.results[OUTPUT].shape or first, given))

        def pattern(shape: Text) -> Pattern:
            if (text := text_of(shape, given)) == PER_SLICE:
                return replace(output, blank=frozenset(output.axes).difference(slices))
            return Pattern.of(text)

        present = {name: tensor for name, tensor in self.tensors.items() if given[name]}
        patterns, orders = {"cotangent": output}, {}
        for name, tensor in present.items():
            patterns[name] = patterns[f"d{name}"] = pattern(tensor.shape)
            orders[name] = orders[f"d{name}"] = tensor.order
        results = {
            name: pattern(result.shape or first)
            for name, result in self.results.items()
            if not result.needs or given[result.needs]
        }
        patterns |= {cotangent_of(name): results[name] for name in self.outputs[1:]}
        return Geometry(self.fit(sizes, given), slices, patterns, results, orders)

    def geometry(self, case: Case, convention: Convention) -> Geometry:
        """Raises ValueError, with the cause, unless shapes and parameters are the operation's."""
        shapes = tuple((name, array.shape) for name, array in case.arrays.items())
        return _geometry(self, shapes, tuple(case.parameters.items()), convention)

    def validate(self, case: Case, setting: Setting) -> Geometry:
        """The same, and for the dtypes."""
        for name, array in case.arrays.items():
            formats = dict.fromkeys(self.formats(name, setting.format))
            if all(array.dtype != format.dtype for format in formats):
                names = " or ".join(format.name for format in formats)
                raise ValueError(f"{name} must be {names}, not {array.dtype.name}")
        return self.geometry(case, setting.convention)

    def is_valid(self, case: Case, setting: Setting) -> bool:
        try:
            geometry = self.validate(case, setting)
        except ValueError:
            return False
        given = self.given(case.arrays, case.parameters, setting.convention)
        return (
            case.first.ndim >= setting.convention.min_rank
            and self.can_pass(geometry.sizes, given, setting)
            and all(array.size and np.isfinite(array).all() for array in case.arrays.values())
        )

    def in_range(self, case: Case, setting: Setting) -> bool:
        if not self.is_valid(case, setting):
            return False
        geometry = self.geometry(case, setting.convention)
        stripes = self.striped(geometry)

        def has_its_values(name: str) -> bool:
            tensor = self.tensors.get(name)
            values = tensor.values if tensor else FACTORS
            return bool(values.in_range(stripes.view(name).rows(case.arrays[name]).astype(float)))

        lengths = [n for k, x in geometry.sizes.items() if k not in self.derived for n in x]
        return (
            case.first.ndim in self.ranks(setting)
            and max(lengths) <= MAX_LENGTH
            and all(x.size <= MAX_SIZE for x in case.arrays.values())
            and geometry.count * geometry.length <= MAX_SIZE
            and all(max(geometry.sizes.get(k) or [1]) <= most for k, most in self.longest.items())
            and all(option.in_range(case.parameters[k]) for k, option in self.options.items())
            and all(map(has_its_values, case.arrays))
            and self.admits(case, setting)
        )

    def striped(self, geometry: Geometry) -> Geometry:
        """The slices that each have a magnitude of their own. Elementwise, the tensor is one."""
        return geometry if geometry.within else geometry.sliced(())

    def optional_forms(self, case: Case, setting: Setting) -> list[str]:
        forms = [
            form
            for name, option in self.options.items()
            if option.forms and (form := option.forms.get(case.parameters[name]))
        ]
        for name, tensor in self.tensors.items():
            if tensor.optional and name not in case.arrays:
                forms.append("absent_arrays")
            elif (
                tensor.dtype == "parameter"
                and case.arrays.get(name, case.first).dtype != case.first.dtype
            ):
                forms.append("mixed_dtypes")
        with suppress(ValueError):
            if (geometry := self.geometry(case, setting.convention)).within:
                if geometry.count > MAX_COUNT:
                    forms.append("many_slices")
                if geometry.length == 1:
                    forms.append("single_values")
        return list(dict.fromkeys(forms))

    def slice_length(self, case: Case, setting: Setting) -> int:
        return self.striped(self.geometry(case, setting.convention)).length

    def effort(self, case: Case) -> float:
        inputs = [case.arrays[name] for name in self.inputs(case)]
        return min(max(len(inputs) - 1, 1), 4) * (1 + sum(x.size for x in inputs) / 2**13)

    def upgraded(self, case: Case) -> Case:
        """Older releases left usual parameters out, and stored some that meant nothing."""
        stored = {self.formerly.get(name, name): value for name, value in case.parameters.items()}
        return replace(case, parameters={k: stored.get(k, v) for k, v in self.usual.items()})


@lru_cache(maxsize=256)
def _geometry(
    operation: Specification,
    shapes: Sequence[tuple[str, Shape]],
    parameters: Sequence[tuple[str, Any]],
    convention: Convention,
) -> Geometry:
    shape_of, given = dict(shapes), operation.given(dict(shapes), dict(parameters), convention)
    for name, option in operation.options.items():
        option.validate(name, given[name])
    rank, dim = len(shape_of[operation.first]), given.get("dim") or 0
    if "dim" in operation.options and not -rank <= dim < rank:
        raise ValueError(f"dim {dim} is out of range for rank {rank}")

    lengths = (name for name in operation.options if name in operation.pattern.axes)
    sizes: dict[str, Shape] = {name: (given[name],) for name in lengths if name != "dim"}
    for name, tensor in operation.tensors.items():
        if name not in shape_of and not (tensor.optional or tensor.extra):
            raise ValueError(f"{name} must be an array, not None")
        if name in shape_of and (text := text_of(tensor.shape, given)) != PER_SLICE:
            sizes |= Pattern.of(text).solve(name, shape_of[name], sizes, dim % max(rank, 1))

    geometry = operation.lay_out(sizes, given)
    for name, shape in shapes:
        if name not in geometry.patterns:
            raise ValueError(f"{operation.name} has no array {name}")
        if shape != geometry.shape(name):
            raise ValueError(f"{name} must have shape {geometry.shape(name)}, not {shape}")
    return geometry
