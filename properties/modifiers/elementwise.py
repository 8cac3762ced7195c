"""What the operations that treat each element alone have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from weightcheck.impls.interface import Mode
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import Array
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.operation import Move, Property, like
from weightcheck.properties.outcomes import Violation
from weightcheck.properties.slices import recipes as limits
from weightcheck.properties.slices.causes import from_the_error
from weightcheck.properties.slices.checks import handles_empty, swept_properties
from weightcheck.properties.slices.moves import moves
from weightcheck.properties.slices.operation import SweptOperation, zero_or_between
from weightcheck.properties.slices.ranges import RUNG, still_accurate
from weightcheck.properties.slices.recipes import Recipe
from weightcheck.properties.trial import Bench


class Elementwise(SweptOperation):
    """The sweep of the norms fills its arrays. To the oracle, each element is a slice."""

    orders = (2.0,)
    whole = False
    usual: Mapping[str, float] = {}  # each parameter, with a value for cases written by hand

    @abstractmethod
    def fill(
        self, rng: Generator, recipe: Recipe, rows: Array, setting: Setting, turn: int
    ) -> tuple[list[Array], dict[str, float]]:
        """As `complete`. `turn` chooses among the parameters."""

    def check(self, **parameters: float) -> None:
        """Raises ValueError if these are not valid."""

    def refusals(self) -> Iterable[Property]:
        return ()

    @cached_property
    def properties(self) -> Sequence[Property]:
        extremes = Property(
            "extreme_values",
            "accuracy holds from the dtype's smallest normal number to its largest",
            still_accurate,
            "warning",
            cases=self._ladder,
            needs=("runs", "signature", "accuracy"),
        )
        empty = handles_empty(lambda setting: self.by_hand(setting, np.ones((3, 3))))
        return [*swept_properties(self), extremes, *self.refusals(), empty]

    def by_hand(self, setting: Setting, rows: ArrayLike, **parameters: float) -> Case:
        first = np.asarray(rows, float)
        others = [np.resize([0.5, -1, 0, 1], first.shape)] * (len(self.inputs) - 1)
        case = self.matrix(setting, [first, *others], **{**self.usual, **parameters})
        return case.with_parameters(dim=None)

    def _ladder(self, setting: Setting) -> Iterator[Case]:
        exponents = np.arange(setting.format.min_exponent, setting.format.max_exponent + 1)
        case = self.by_hand(setting, np.ldexp(RUNG, exponents[:, None]))
        yield case
        yield from (case.with_arrays(**{name: case.first}) for name in self.inputs[1:])

    def complete(
        self, rng: Generator, recipe: Recipe, rows: Array, setting: Setting
    ) -> tuple[list[Array], dict[str, Any]]:
        # Where parameters are compiled in, the fillings of one shape share them.
        shared = sum(recipe.shape) + (recipe.dim or 0) + (recipe.limit or 0)
        turn = shared if setting.framework.compiles else recipe.seed
        inputs, parameters = self.fill(rng, recipe, rows, setting, turn)
        return inputs, {**parameters, "dim": None}

    def slicing(self, case: Case, convention: Convention) -> Slicing:
        return Slicing(case.first.shape, ())

    def slice_length(self, case: Case, setting: Setting) -> int:
        return case.first.size

    def passed_parameters(self, case: Case, setting: Setting) -> dict[str, Any]:
        return {name: case.parameters[name] for name in self.usual}

    oracle_parameters = passed_parameters

    def is_valid(self, case: Case, setting: Setting) -> bool:
        try:
            self.check(**self.passed_parameters(case, setting))
        except ValueError:
            return False
        alike = all(x.shape == case.first.shape for x in case.arrays.values())
        finite = all(np.isfinite(x).all() for x in case.arrays.values())
        return alike and finite and case.parameters["dim"] is None and case.first.size > 0

    def in_range(self, case: Case, setting: Setting) -> bool:
        def is_ordinary(name: str, size: Array) -> bool:
            if name in self.inputs:
                return zero_or_between(size.max(), limits.LOWEST, limits.HIGHEST)
            return zero_or_between(size, -limits.FACTOR, limits.FACTOR)

        return self.is_valid(case, setting) and all(
            is_ordinary(name, np.abs(x.astype(np.float64))) for name, x in case.arrays.items()
        )

    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        arrays = dict(zip(self.inputs, arguments, strict=False))
        for name, array in arrays.items():
            like(arguments[0], array, name)
        parameters = dict(zip(self.usual, map(float, arguments[len(arrays) :]), strict=True))
        self.check(**parameters)
        return Case(arrays, {**parameters, "dim": None})

    def shared_cases(self, setting: Setting) -> Iterable[Case]:
        return [self.by_hand(setting, [[3, -0.4, 0.25, 0]])]

    def open_questions(self, setting: Setting) -> Iterable[tuple[str, Case, Mode]]:
        return ()

    def moves(self, setting: Setting) -> Sequence[Move]:
        return moves(self, setting)

    def likely_cause(self, bench: Bench, case: Case, violation: Violation, explained: bool) -> str:
        guess = violation.mismatch and from_the_error(bench.setting.format, violation.mismatch)
        traits = [f"{name} as a view ({layout})" for name, layout in case.layouts.items()]
        traits += [f"{case.first.size} elements"] * (case.first.size > 4)
        traits += [f"rank {case.first.ndim}"] * (case.first.ndim > 2)
        simplest = f"The simplest failing case found has {' and '.join(traits)}." * bool(traits)
        return f"{guess or ''} {simplest}".strip()


def second_rows(rng: Generator, recipe: Recipe, rows: Array, setting: Setting) -> Array:
    """Another filling, in which each pattern and scale meets others than its own."""
    turned = replace(
        recipe, patterns=recipe.patterns[::-1], scales=np.roll(recipe.scales, 1).tolist()
    )
    return limits.fill_rows(rng, turned, rows.shape, setting.format)
