"""An operation on tensors as data, and what follows from that: shapes, validity and the range."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Format
from weightcheck.oracles.oracle import OUTPUT, Oracle, cotangent_of
from weightcheck.oracles.views import Shape
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.domain import GIVEN_NONE, LENGTH_KEYS, YES_NO, Domain, Traits
from weightcheck.properties.generation.patterns import MAX_COUNT, MAX_LENGTH, MAX_SIZE
from weightcheck.properties.generation.values import FACTORS
from weightcheck.properties.operation import Operation
from weightcheck.properties.spec.arguments import Dim, Given, Option, Result, Tensor, Text, text_of
from weightcheck.properties.spec.geometry import PER_SLICE, Geometry, Pattern, Sizes, with_length
from weightcheck.properties.strategies import MAX_RANK

AXIS_LENGTHS = (1, 2, 3, 4, 8, 16, 32, 64)  # for experiments on an argument such as `groups`


class Specification(Operation):
    oracle: Oracle
    # The first is the tensor, which in-place code writes into.
    arguments: Mapping[str, Tensor | Option]
    slices: Text  # the axes that tell slices apart. Reductions run over the output's others.
    results: Mapping[str, Result] = {OUTPUT: Result()}
    derived: Collection[str] = ()  # axes whose sizes `fit` works out
    longest: Mapping[str, int] = {}  # axes that stay short in the working range
    lists: Collection[
        str
    ] = ()  # axes along which a target may get a list, at a cost for each entry
    axis_words: Mapping[str, str] = {}  # how a finding speaks of an axis, with {} for its length
    stripes: str | None = None  # the axes that a filling's lists are dealt along, if not `slices`
    extra_forms: Sequence[Sequence[str]] = [()]  # the extra arrays that can be given together
    groups: Mapping[str, Sequence[str]] = {}  # arguments that are tuples of arrays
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
    def omissible(self) -> dict[str, str]:
        """The arguments that may be None, each with an array that is there if it is given."""
        parts = {part for group in self.groups.values() for part in group}
        names = {k: k for k in self.tensors if k not in parts}
        names |= {name: group[0] for name, group in self.groups.items()}
        return {k: x for k, x in names.items() if self.tensors[x].optional or self.tensors[x].extra}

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
        if dims := setting.domain["dim"]:
            lowest = max(lowest, min(0 if dim is None else max(dim + 1, -dim) for dim in dims))
        return [rank for rank in setting.domain["rank"] or declared if lowest <= rank <= highest]

    def nearest_rank(self, rank: int, setting: Setting) -> int:
        return min(self.ranks(setting), key=lambda other: abs(other - rank))

    def from_sizes(self, sizes: Sizes, dim: int | None) -> dict[str, Any]:
        """The options that are an axis's length or place. `dim` stays None or negative."""
        found: dict[str, Any] = {k: sizes[k][0] for k in self.options if k in self.pattern.axes}
        if "dim" in found:
            from_the_end = len(self.pattern.shape(sizes)) if dim and dim < 0 else 0
            found["dim"] = None if dim is None else len(sizes["before"]) - from_the_end
        return found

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

    def full_geometry(self, case: Case, convention: Convention) -> Geometry:
        """That of the huge arrays which the case is a sample of."""
        geometry = self.geometry(case, convention)
        if not case.sample:
            return geometry
        sizes = geometry.sizes
        for (axis, k), (length, places) in case.sample.items():
            if axis not in geometry.slices or sizes[axis][k : k + 1] != (len(places),):
                raise ValueError(f"the sample does not fit the axis {axis}")
            sizes = with_length(sizes, (axis, k), length)
        return self.lay_out(sizes, self.given(case.arrays, case.parameters, convention))

    def full_shape(self, case: Case, setting: Setting) -> Shape:
        return self.full_geometry(case, setting.convention).shape(self.first)

    def validate(self, case: Case, setting: Setting) -> Geometry:
        """The same, and for the dtypes."""
        for name, array in case.arrays.items():
            formats = dict.fromkeys(self.formats(name, setting.format))
            if all(array.dtype != format.dtype for format in formats):
                names = " or ".join(format.name for format in formats)
                raise ValueError(f"{name} must be {names}, not {array.dtype.name}")
        self.full_geometry(case, setting.convention)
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
        most = max([MAX_SIZE, *map(prod, setting.shapes)])  # a user's shapes and domain widen it
        return (
            case.first.ndim in (*self.ranks(setting), *map(len, setting.shapes))
            and max(lengths) <= max([MAX_LENGTH, *map(max, setting.shapes)])
            and all(x.size <= most for x in case.arrays.values())
            and geometry.count * geometry.length <= most
            and all(max(geometry.sizes.get(k) or [1]) <= most for k, most in self.longest.items())
            and all(
                option.in_range(case.parameters[k]) or case.parameters[k] in setting.domain[k]
                for k, option in self.options.items()
            )
            and all(map(has_its_values, case.arrays))
            and self.admits(case, setting)
        )

    def striped(self, geometry: Geometry) -> Geometry:
        """The slices that each have a magnitude of their own. Elementwise, the tensor is one."""
        return geometry if geometry.within else geometry.sliced(())

    def optional_forms(self, case: Case, setting: Setting) -> list[str]:
        """What the domain names is optional no more."""
        domain = setting.domain
        forms = [
            form
            for name, option in self.options.items()
            if option.forms and (form := option.forms.get(case.parameters[name]))
            if name not in domain
        ]
        for name, tensor in self.tensors.items():
            if tensor.optional and name not in case.arrays and name not in domain:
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
                if geometry.length == 1 and 1 not in domain["min_length"] + domain["max_length"]:
                    forms.append("single_values")
        return [form for form in dict.fromkeys(forms) if form not in domain]

    def domain_keys(self, setting: Setting) -> Mapping[str, Sequence[Any]]:
        ranks = self.ranks(setting := replace(setting, domain=Domain()))
        keys: dict[str, Sequence[Any]] = {"rank": ranks, **dict.fromkeys(LENGTH_KEYS, ())}
        for name, option in self.options.items():
            if isinstance(option, Dim):
                dims = sorted(range(-max(ranks), max(ranks)), key=lambda dim: abs(dim + 0.75))
                keys[name] = [*dims, *[None] * option.whole]
            elif option.if_named and name not in setting.keywords:
                keys[name] = ()
            elif name in self.pattern.axes:
                keys[name] = [n for n in AXIS_LENGTHS if option.in_range(n)]
            elif not option.hidden:
                keys[name] = () if option.derived else list(dict.fromkeys(option.choices))
        for name, array in self.omissible.items():
            keys[name] = GIVEN_NONE if self.tensors[array].optional else GIVEN_NONE[::-1]
        return keys | {"views": YES_NO if setting.framework.mutable else (), "mixed_dtypes": YES_NO}

    def domain_value(self, key: str, value: Any) -> Any:
        if key in self.omissible:
            if (word := "none" if value is None else value) not in GIVEN_NONE:
                raise ValueError(f"{key} is an optional array, and so given or none")
            return word
        self.options[key].validate(key, value := self.options[key].read(value))
        return value

    def traits(self, case: Case, setting: Setting) -> Traits:
        forms = self.optional_forms(case, replace(setting, domain=Domain()))
        traits = {"rank": case.first.ndim, **case.parameters}
        traits |= {k: GIVEN_NONE[x not in case.arrays] for k, x in self.omissible.items()}
        traits["views"] = YES_NO[bool(case.layouts) and setting.framework.mutable]
        traits["mixed_dtypes"] = YES_NO["mixed_dtypes" in forms]
        with suppress(ValueError):
            geometry = self.full_geometry(case, setting.convention)
            traits |= {
                k: geometry.sizes[k][0]
                for k, _ in case.sample
                if k in self.options.keys() - {"dim"}
            }
            if case.first.size:
                traits["length"] = self.striped(geometry).length
        return traits

    def slice_length(self, case: Case, setting: Setting) -> int:
        return self.striped(self.geometry(case, setting.convention)).length

    def effort(self, case: Case) -> float:
        inputs = [case.arrays[name] for name in self.inputs(case)]
        copying = min(case.full_size / 2**15, 60) if case.sample else 0  # no oracle is at work
        return copying + min(max(len(inputs) - 1, 1), 4) * (1 + sum(x.size for x in inputs) / 2**13)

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
