"""What the declarations of batch norm and the unit share: cases, calls and expected values."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from weightcheck.impls.interface import Call, Mode, Operand
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.resnet_unit import Evaluation
from weightcheck.oracles.unit import INPUTS, VECTORS, stem
from weightcheck.properties.case import QUANTITY, Case, Setting
from weightcheck.properties.operation import Formula
from weightcheck.properties.strategies import examples
from weightcheck.properties.units import arguments, strategies
from weightcheck.properties.units.arguments import (
    FROM_NHWC,
    OPTIONAL,
    STRIDES,
    USUAL,
    format_of,
    permuted,
    unit_of,
    validate,
)
from weightcheck.properties.units.forms import Recipe
from weightcheck.properties.units.recipes import assemble, build
from weightcheck.properties.units.sweep import sweep

GLUE = "weightcheck.impls.glue.units"
FILLINGS_PER_COMPILATION = 16


class UnitOperation(Formula):
    convolves: bool
    steps_glue = f"{GLUE}:unit_steps"

    def cases(self, setting: Setting) -> Iterator[Case]:
        fillings = FILLINGS_PER_COMPILATION if setting.framework.compiles else 1
        strategy = strategies.recipes(self.convolves, setting.keywords, fillings)
        drawn = self.build_all(chain.from_iterable(examples(strategy, setting.seed)), setting)
        yield from self.build_all(sweep(setting, self.convolves), setting)
        yield from islice(drawn, setting.profile.draws)

    def build_all(self, recipes: Iterable[Recipe], setting: Setting) -> Iterator[Case]:
        return (case for recipe in recipes if (case := build(*recipe, setting)))

    def plain(self, setting: Setting, x: ArrayLike, **parameters: Any) -> Case:
        """A new layer on a matrix with a column for each channel. The filter is the identity."""
        matrix = np.asarray(x, float)
        count = matrix.shape[1]
        arrays = {"x": matrix[:, None, None]}
        arrays |= dict(zip(VECTORS, np.outer([1, 0, 0, 1], np.ones(count)), strict=True))
        arrays |= {"filter": np.eye(count)[:, None, None]} if self.convolves else {}
        arrays |= {f"d{name}": np.ones_like(array) for name, array in arrays.items()}
        arrays["cotangent"] = np.resize([1, 0.5, -0.75], arrays["x"].shape)
        strides = STRIDES if self.convolves else {}
        return assemble(arrays, strides | USUAL | parameters, setting)

    def shared_cases(self, setting: Setting) -> Iterable[Case]:
        yield self.plain(setting, [[1], [3], [8]])
        yield self.plain(setting, [[1], [3], [8]], training=False)
        yield self.plain(setting, [[0.001], [0.004]], eps=1e-3)

    def is_valid(self, case: Case, setting: Setting) -> bool:
        try:
            validate(case, setting)
        except ValueError:
            return False
        finite = all(array.size and np.isfinite(array).all() for array in case.arrays.values())
        return finite and arguments.can_be_passed(case, setting)

    def in_range(self, case: Case, setting: Setting) -> bool:
        return self.is_valid(case, setting) and arguments.in_range(unit_of(case, setting))

    def vet(self, case: Case, setting: Setting, valid: bool) -> None:
        names = tuple(name for name in case.arrays if name in INPUTS)
        forms = (INPUTS[:6], INPUTS[:7], INPUTS) if self.convolves else (("x", *VECTORS),)
        if names not in forms or next(iter(case.arrays)) != "x":
            raise ValueError(f"a stored case lacks an input of {self.name}")
        for name, array in case.arrays.items():
            if array.dtype != (format := format_of(name, setting.format)).dtype:
                raise ValueError(f"the stored {name} is not {format.name}")
        for mode in filter(setting.uses, setting.framework.modes):
            hash(self.call(case, setting, mode).parameters)
        if valid:
            unit = validate(case, setting)
            for name, array in unit.arrays.items():
                like = unit.shape if name == "cotangent" else unit.arrays[name.lstrip("d")].shape
                if array.shape != like:
                    raise ValueError(f"the stored {name} has the wrong shape")

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        def operand(name: str) -> Operand:
            layout = case.layouts.get(name, "contiguous") if views else "contiguous"
            return Operand(name, case.arrays[name], layout)

        def tangent(name: str) -> Operand:
            if stem(name) in ("mean", "var"):
                return Operand(f"d{name}", np.zeros_like(case.arrays[name]))
            return operand(f"d{name}")

        given, names = case.parameters, [name for name in INPUTS if name in case.arrays]
        parameters = {key: given[key] for key in (*(STRIDES if self.convolves else ()), *USUAL)}
        if self.convolves and OPTIONAL.keys() & {*setting.keywords, *given}:
            defaults = OPTIONAL | {"padding": (case.arrays["filter"].shape[2] - 1) // 2}
            parameters |= {key: given.get(key, default) for key, default in defaults.items()}
        what, several = QUANTITY[mode], mode in ("value", "eager")
        return Call(
            mode,
            tuple(map(operand, names)),
            tuple(parameters.items()),
            operand("cotangent") if what in ("reverse", "second") else None,
            tuple(map(tangent, names)) if what in ("forward", "second") else (),
            glue=f"{GLUE}:unit_results" if several else f"{GLUE}:unit_output",
            several=several,
        )

    def expect(self, case: Case, setting: Setting, what: Quantity, model: Model) -> list[Expected]:
        return _expected(case, Evaluation(unit_of(case, setting), model), what)

    def expect_with_value(
        self, case: Case, setting: Setting, what: Quantity
    ) -> dict[Quantity, list[Expected]]:
        evaluation = Evaluation(unit_of(case, setting))
        quantities: set[Quantity] = {what, "value"}
        return {quantity: _expected(case, evaluation, quantity) for quantity in quantities}

    def slice_length(self, case: Case, setting: Setting) -> int:
        return prod(unit_of(case, setting).shape[:3])

    def effort(self, case: Case) -> float:
        return 4 + sum(array.size for array in case.arrays.values()) / 2**11


def _expected(case: Case, evaluation: Evaluation, what: Quantity) -> list[Expected]:
    """In the case's layout, and with a zero gradient for each running statistic."""
    unit = evaluation.unit
    found = evaluation.results() if what == "value" else evaluation.derivatives(what)
    if what in ("reverse", "second"):
        zero = Expected(np.zeros(unit.shape[3]), np.zeros(unit.shape[3]))
        for name in unit.statistics:
            found.insert(unit.inputs.index(name), zero)
    axes = FROM_NHWC[case.parameters["layout"]]
    return [expected.rearranged(partial(permuted, axes=axes)) for expected in found]
