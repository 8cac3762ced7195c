"""The declaration of renorm."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import inf, sqrt
from operator import index
from typing import Any

import numpy as np
from mpmath import mpf
from numpy.random import Generator
from numpy.typing import ArrayLike

from weightcheck.impls.interface import Mode
from weightcheck.oracles import renorm
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.oracles.norms import exact_guard
from weightcheck.oracles.screen import Factor
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.conduct import refuses
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, NotJudged, within
from weightcheck.properties.slices.algebra import modest, norms, norms_source, own_error, wide
from weightcheck.properties.slices.checks import slice_properties
from weightcheck.properties.slices.declaration import SliceDeclaration
from weightcheck.properties.slices.recipes import HIGHEST, LOWEST, Recipe
from weightcheck.properties.trial import Trial

# How near to maxnorm a slice's norm is put, as a fraction of it.
GAP = {"float16": 2**-7, "bfloat16": 2**-4, "float32": 2**-12, "float64": 2**-26}


class Renorm(SliceDeclaration):
    name = "renorm"
    signature = "f(x, p, dim, maxnorm)"
    meaning = "slices with ‖x‖ₚ > maxnorm are scaled to it; the others keep their bits"
    inputs = ("x",)
    keys: tuple[str, ...] = ("eps", "eps_mode", "axis", "min_rank", "rescale")
    oracle = renorm.ORACLE
    orders: tuple[float, ...] = (2.0, inf, 1.0, 3.0, 1.5)
    whole = False

    @cached_property
    def properties(self) -> Sequence[Property]:
        law = partial(Property, follows=("accuracy",), corollary=True)

        def spares_small_slices(setting: Setting) -> bool:
            return setting.convention.rescale == "above"

        return slice_properties(
            self,
            law("bounded", "no slice ends above maxnorm, beyond its budget", self.is_bounded),
            law(
                "idempotent",
                "a second pass changes nothing, beyond its budget",
                self.is_idempotent,
                every=3,
                applies=spares_small_slices,
            ),
            law(
                "exact_below_limit",
                "slices below maxnorm keep their bits",
                self.keeps_small_slices,
                applies=spares_small_slices,
            ),
            Property(
                "legal_slices",
                "where every slice is rescaled, eps does not move those below maxnorm",
                self.spares_legal_slices,
                "warning",
                applies=lambda s: not spares_small_slices(s) and s.convention.eps > 0,
                cases=self.near_eps,
                needs=("runs", "signature"),
                shrinks=False,
            ),
            *self.refusals(),
        )

    def refusals(self) -> Iterator[Property]:
        yield refuses("invalid_p", "a p that is not positive", self.given("p", 0.0, -1.0))
        yield refuses("invalid_maxnorm", "a negative maxnorm", self.given("maxnorm", -1.0))

    def complete(
        self, rng: Generator, recipe: Recipe, rows: Array, setting: Setting
    ) -> tuple[list[Array], dict[str, Any]]:
        p, maxnorm = recipe.p, 0.0
        if recipe.limit is not None:  # a short decimal, which no binary format holds
            maxnorm = significant(0.6 * 2.0**recipe.limit * rows.shape[1] ** (1 / p), 3)
        if recipe.near and maxnorm:
            sides = np.resize([1, -1, 4, -4], (len(rows), 1))
            norm = norms(rows, p, (1,)).astype(np.float64)
            moved = (
                rows * maxnorm * (1 + sides * GAP[setting.format.name]) / np.where(norm, norm, 1)
            )
            peak = np.abs(moved).max(1, keepdims=True)
            rows = np.where((peak >= 2.0**LOWEST) & (peak <= 2.0**HIGHEST), moved, rows)
        return [rows], {"p": p, "dim": recipe.dim, "maxnorm": maxnorm}

    def scaled_to(self, setting: Setting, rows: ArrayLike, length: float, p: float = 2.0) -> Case:
        return self.matrix(setting, [rows], p=p, maxnorm=length)

    def oracle_parameters(self, case: Case, setting: Setting) -> dict[str, Any]:
        p, maxnorm = case.parameters["p"], case.parameters["maxnorm"]
        return {"p": p, "maxnorm": maxnorm, "convention": setting.convention}

    def factor(self, case: Case, setting: Setting) -> tuple[Factor, Convention] | None:
        given = self.oracle_parameters(case, setting)
        if given["p"] != 2 or setting.convention.rescale != "above":
            return None
        limit = given["maxnorm"]
        return lambda n, guarded: np.where(n > limit, limit / guarded, 1), setting.convention

    def passed_parameters(self, case: Case, setting: Setting) -> dict[str, Any]:
        return {name: case.parameters[name] for name in ("p", "dim", "maxnorm")}

    def is_valid(self, case: Case, setting: Setting) -> bool:
        p, maxnorm = case.parameters["p"], case.parameters["maxnorm"]
        return p > 0 and maxnorm >= 0 and super().is_valid(case, setting)

    def in_range(self, case: Case, setting: Setting) -> bool:
        tiny = 0 < case.parameters["maxnorm"] < 2.0 ** (LOWEST - 1)
        return not tiny and super().in_range(case, setting)

    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        x, p, dim, maxnorm = arguments
        p, maxnorm = float(p), float(maxnorm)
        if not p > 0:
            raise ValueError(f"p must be positive, not {p}")
        if not maxnorm >= 0:
            raise ValueError(f"maxnorm must not be negative, not {maxnorm}")
        dim = self.checked_dim(index(dim), x)
        return Case({"x": x}, {"p": p, "dim": dim, "maxnorm": maxnorm})

    def variants(self, before: Case, after: Case, convention: Convention) -> Iterable[Case]:
        """The same maxnorm, and one that keeps its ratio to the largest norm."""
        yield after
        old, new = (self._norms(case, case.first, convention).max() for case in (before, after))
        if 0 < (maxnorm := float(before.parameters["maxnorm"] * new / old)) < inf and new != old:
            yield after.with_parameters(maxnorm=maxnorm)

    def open_questions(self, setting: Setting) -> Iterator[tuple[str, Case, Mode]]:
        for where, row, p, maxnorm in (
            ("at the limit", [3, 4], 2.0, 5.0),
            ("at a tie", [4, 4], inf, 1.0),
            ("at a zero element", [0, 4], 1.0, 1.0),
        ):
            question = f"the gradient {where}: x=[{row}], p={p:g}, maxnorm={maxnorm:g}"
            case = self.scaled_to(setting, [row], maxnorm, p)
            yield f"{question}, cotangent=[[1, 0.5]]", case, "reverse"

    def given(self, name: str, *values: float) -> Callable[[Setting], list[Case]]:
        return lambda setting: [
            self.scaled_to(setting, [[3, 4]], 1.0).with_parameters(**{name: value})
            for value in values
        ]

    def _norms(self, case: Case, array: Array, convention: Convention) -> Array:
        return norms(wide(array), case.parameters["p"], self.slicing(case, convention).reduced)

    def is_bounded(self, trial: Trial) -> Judged:
        modest(trial)
        case, convention = trial.case, trial.setting.convention
        p, maxnorm = case.parameters["p"], self.oracle_parameters(case, trial.setting)["maxnorm"]
        if maxnorm == inf:
            raise NotJudged
        axes = self.slicing(case, convention).reduced
        excess = np.maximum(self._norms(case, trial.result(), convention) - maxnorm, 0)
        budget = self._norms(case, trial.expected()[0].budget, convention)
        budget += own_error(case.first, axes) * maxnorm
        judged = within(
            trial.call(),
            "the norm's excess over maxnorm",
            excess,
            Expected(np.zeros_like(excess), budget),
            f"np.maximum({norms_source('wide(results[0])', p, axes)} - {maxnorm!r}, 0)",
        )
        would_fail = self._norms(case, case.first, convention) > maxnorm + budget
        return replace(judged, informative=bool(would_fail.any()))

    def is_idempotent(self, trial: Trial) -> Judged:
        modest(trial)
        case, convention = trial.case, trial.setting.convention
        y, maxnorm = trial.result(), case.parameters["maxnorm"]
        again = trial.on(case.with_first(y))
        if (
            not maxnorm
            or y.dtype != case.first.dtype
            or not self.in_range(again.case, trial.setting)
        ):
            raise NotJudged
        # The first pass may end this far above maxnorm, and the second then takes that off.
        excess = self._norms(case, trial.expected()[0].budget, convention)
        excess += sqrt(convention.eps) if convention.eps_mode == "sqrt" else convention.eps
        budget = again.expected()[0].budget + np.abs(wide(y)) * excess / maxnorm
        judged = within(
            trial.call(),
            "the change in a second pass",
            wide(again.result()) - wide(y),
            Expected(np.zeros_like(budget), np.nan_to_num(budget, nan=inf, posinf=inf)),
            "wide(value(f, [put(read(results[0]), device)], None, [])[0]) - wide(results[0])",
        )
        return replace(judged, informative=bool((np.abs(wide(y)) > budget).any()))

    def near_eps(self, setting: Setting) -> Iterator[Case]:
        guard = float(exact_guard(mpf(0), setting.convention))
        scale = max(guard / 10, setting.format.smallest_normal)
        yield self.scaled_to(setting, [[3 * scale, 4 * scale]], max(1.0, 10 * scale))

    def spares_legal_slices(self, trial: Trial) -> Judged:
        x, rounding = wide(trial.case.first), trial.expected()[0].budget
        name = "a slice below maxnorm, which the convention's eps moves,"
        return within(trial.call(), name, trial.result(), Expected(x, rounding), "wide(results[0])")

    def keeps_small_slices(self, trial: Trial) -> Judged:
        (right,), x = trial.expected(), trial.case.first
        kept = (right.budget == 0) & (right.value == x.astype(np.float64))
        untouched = Expected(np.where(kept, right.value, 0), np.where(kept, 0, inf))
        name = "an element of a slice below maxnorm"
        return within(trial.call(), name, trial.result(), untouched, "wide(results[0])")
