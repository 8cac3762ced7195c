"""The declaration of a user's own operation, from its formula alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from mpmath import fsum, mpf
from numpy.random import Generator
from numpy.typing import ArrayLike

from weightcheck.impls.interface import Call, Mode
from weightcheck.oracles.bounded import Arithmetic, Bounded, Model
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.oracles.slicing import Slicing
from weightcheck.oracles.written import Rows, oracle_of
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.operation import Move, Property
from weightcheck.properties.outcomes import Judged
from weightcheck.properties.slices.checks import slice_properties, slices_are_independent
from weightcheck.properties.slices.declaration import SliceDeclaration
from weightcheck.properties.slices.recipes import MAX_COUNT, Recipe, factors
from weightcheck.properties.trial import Bench, Trial

# An array beside the first has one number for each column, each row or each element of it.
Kind = Literal["column", "row", "element"]

LAST_AXIS = Convention(axis="reduced")


class Written(SliceDeclaration):
    """It works along the last axis. A case repeats a column array in every row, as shrinking
    expects, and the target gets it once."""

    whole = False
    omits = ("invalid_dim",)

    def __init__(
        self,
        formula: Callable[..., Rows],
        first: str,
        kinds: Mapping[str, Kind],
        numbers: Mapping[str, Sequence[float]],
    ) -> None:
        self.formula, self.kinds, self.numbers = formula, kinds, numbers
        self.name, self.inputs, self.oracle = formula.__name__, (first, *kinds), oracle_of(formula)
        self.meaning = (formula.__doc__ or "").strip().partition("\n")[0]
        self.columns = [name for name, kind in kinds.items() if kind == "column"]
        # The sweep crosses its regimes with these, which here count through each number's values.
        self.orders = tuple(map(float, range(max(map(len, numbers.values()), default=1))))

    @property
    def signature(self) -> str:
        return f"f({', '.join([*self.inputs, *self.numbers])})"

    @cached_property
    def properties(self) -> Sequence[Property]:
        def rows_are_independent(trial: Trial) -> Judged:
            """A NaN in any row reaches all of a column array's gradient."""
            setting = replace(trial.setting, order=0) if self.columns else trial.setting
            bench = replace(trial.bench, setting=setting)
            return slices_are_independent(self, Trial(bench, trial.case))

        return [
            replace(prop, check=rows_are_independent) if prop.name == "independence" else prop
            for prop in slice_properties(self)
        ]

    def slicing(self, case: Case, convention: Convention) -> Slicing:
        return Slicing.of(case.first.shape, -1, LAST_AXIS)

    def build(self, recipe: Recipe, setting: Setting) -> Case:
        """Small tensors keep their axes. In any other, the recipe's slices become rows."""
        shape, as_is = recipe.shape, Slicing.of(recipe.shape, -1, LAST_AXIS)
        if len(shape) == 2 or as_is.count > MAX_COUNT or as_is.length > 2**12:
            slicing = Slicing.of(shape, recipe.dim, setting.convention)
            shape = (slicing.count, slicing.length)
        along_rows = replace(recipe, shape=shape, dim=len(shape) - 1)
        return self._repeated(super().build(along_rows, _along_rows(setting)))

    def complete(
        self, rng: Generator, recipe: Recipe, rows: Array, setting: Setting
    ) -> tuple[list[Array], dict[str, Any]]:
        shapes = [(len(rows), 1) if kind == "row" else rows.shape for kind in self.kinds.values()]
        others = [factors(rng, shape) for shape in shapes]
        return [rows, *others], {**self._chosen(recipe.p), "dim": recipe.dim}

    def scaled_to(self, setting: Setting, rows: ArrayLike, length: float, p: float = 0.0) -> Case:
        ones = [1.0 if kind == "row" else np.ones(np.shape(rows)) for kind in self.kinds.values()]
        return self.matrix(_along_rows(setting), [rows, *ones], **self._chosen(p))

    def is_valid(self, case: Case, setting: Setting) -> bool:
        shape = case.first.shape
        return (
            case.first.size > 0
            and case.parameters["dim"] == len(shape) - 1 >= 0
            and all(case.parameters[name] in values for name, values in self.numbers.items())
            and all(case.arrays[x].shape == self._shape(shape, x) for x in self.kinds)
            and all(np.isfinite(array).all() for array in case.arrays.values())
        )

    def moves(self, setting: Setting) -> Sequence[Move]:
        return super().moves(_along_rows(setting))

    def variants(self, before: Case, after: Case, convention: Convention) -> Iterable[Case]:
        return [self._repeated(after)]

    def rivals(self, bench: Bench) -> Iterable[Convention]:
        return ()

    def open_questions(self, setting: Setting) -> Iterator[tuple[str, Case, Mode]]:
        yield from ()

    def passed_parameters(self, case: Case, setting: Setting) -> Mapping[str, Any]:
        return {name: case.parameters[name] for name in self.numbers}

    def oracle_parameters(self, case: Case, setting: Setting) -> dict[str, Any]:
        return {"numbers": self.passed_parameters(case, setting)}

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        return super().call(case.with_arrays(**self._first_rows(case)), setting, mode, views)

    def expect(self, case: Case, setting: Setting, what: Quantity, model: Model) -> list[Expected]:
        found = super().expect(case, setting, what, model)
        for place, name in enumerate(self.inputs if what in ("reverse", "second") else ()):
            if name in self.columns:
                found[place] = _summed_over_rows(found[place], setting, model)
        return found

    def expect_with_value(
        self, case: Case, setting: Setting, what: Quantity
    ) -> dict[Quantity, list[Expected]]:
        return {what: self.expect(case, setting, what, "stepwise")}

    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        arrays = dict(zip(self.inputs, arguments, strict=False))
        if not (shape := arguments[0].shape):
            raise ValueError(f"{self.inputs[0]} must have an axis")
        for name in self.kinds:
            wanted = shape[-1:] if name in self.columns else self._shape(shape, name)
            if arrays[name].shape != wanted:
                raise ValueError(f"{name} must have shape {wanted}, not {arrays[name].shape}")
        numbers = dict(zip(self.numbers, map(float, arguments[len(self.inputs) :]), strict=True))
        return self._repeated(Case(arrays, {**numbers, "dim": len(shape) - 1}))

    def _chosen(self, turn: float) -> dict[str, float]:
        return {name: values[int(turn) % len(values)] for name, values in self.numbers.items()}

    def _shape(self, first: tuple[int, ...], name: str) -> tuple[int, ...]:
        return (*first[:-1], 1) if self.kinds[name] == "row" else first

    def _first_rows(self, case: Case) -> dict[str, Array]:
        names = [name for x in self.columns for name in (x, f"d{x}") if name in case.arrays]
        length = case.first.shape[-1]
        return {name: np.resize(case.arrays[name].ravel()[:length], length) for name in names}

    def _repeated(self, case: Case) -> Case:
        rows, shape = self._first_rows(case), case.first.shape
        return case.with_arrays(
            **{k: np.broadcast_to(row, shape).copy() for k, row in rows.items()}
        )


def _along_rows(setting: Setting) -> Setting:
    return replace(setting, convention=LAST_AXIS)


def _summed_over_rows(shares: Expected, setting: Setting, model: Model) -> Expected:
    """Every row has a share in a column array's gradient."""
    format, length = setting.format, shares.value.shape[-1]
    arithmetic = Arithmetic(format, model, shares.value.dtype.type, setting.on_gpu)
    columns = (part.reshape(-1, length).T for part in (shares.value, shares.budget))
    with np.errstate(invalid="ignore"):
        total = Bounded(next(columns), next(columns), arithmetic).sum()
        size, budget = total.size.ravel(), total.error.ravel()
        budget = budget + np.minimum(size + budget, format.smallest_normal) * (
            size - budget < format.smallest_normal  # it may be flushed to zero
        )
        judged = size + budget <= format.largest

    def exact(column: int) -> mpf:
        assert shares.exact
        return fsum(map(shares.exact, range(column, shares.value.size, length)))

    return Expected(total.value.ravel(), budget, exact, shares.value.size).only(judged)
