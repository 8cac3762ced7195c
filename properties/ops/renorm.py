"""Renorm, and what the constraints share with it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from math import inf, sqrt

import numpy as np
from mpmath import mpf

from weightcheck.impls.interface import Mode
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.oracles.ops import renorm
from weightcheck.oracles.primitives.norms import exact_guard
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.algebra import modest, norms, norms_source, own_error, wide
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.generation.patterns import HIGHEST, LOWEST
from weightcheck.properties.generation.recipes import Draft
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, NotJudged, within
from weightcheck.properties.spec.arguments import (
    NOT_NEGATIVE,
    POSITIVE,
    Dim,
    Option,
    Tensor,
    by_dim,
)
from weightcheck.properties.spec.geometry import ALONG_DIM
from weightcheck.properties.trial import Trial

# How near to the limit a slice's norm is put, as a fraction of it.
GAP = {"float16": 2**-7, "bfloat16": 2**-4, "float32": 2**-12, "float64": 2**-26}

LIMIT = Option(
    [1.0],
    NOT_NEGATIVE,
    span=(2.0 ** (LOWEST - 1), inf),
    invalid=[-1.0],
    derived=True,
    is_bound=True,
)


class NormLimit(TensorOperation):
    """Slices whose norm is above the argument `sets_norm` are scaled to it."""

    sets_norm: str = "maxnorm"

    def limit(self, case: Case) -> float:
        return float(case.parameters[self.sets_norm])

    def fill(self, draft: Draft) -> None:
        super().fill(draft)
        p, scale, dealt = draft.given.get("p", 2), draft.recipe.limit, draft.rows[self.first]
        if scale is None and 0 in self.options[self.sets_norm].choices:
            draft.given[self.sets_norm] = 0.0
            return
        rows = dealt if self.slices else dealt.reshape(1, -1)
        length = draft.geometry.length * (1 if self.slices else draft.geometry.count)
        # A short decimal, which no binary format holds.
        limit = significant(0.6 * 2.0 ** (1 if scale is None else scale) * length ** (1 / p), 3)
        limit = draft.given[self.sets_norm] = draft.recipe.parameters.get(self.sets_norm) or limit
        if draft.recipe.near:
            gap = max(draft.recipe.gap, GAP[draft.setting.format.name])
            sides = 1 + np.resize([1, -1, 4, -4], (len(rows), 1)) * gap
            norm = norms(rows, p, (1,)).astype(float)
            moved = rows * limit * sides / np.where(norm, norm, 1)
            peak = np.abs(moved).max(1, keepdims=True)
            rows = np.where((peak >= 2.0**LOWEST) & (peak <= 2.0**HIGHEST), moved, rows)
            draft.rows[self.first] = rows.reshape(dealt.shape)

    def variants(self, before: Case, after: Case, setting: Setting) -> Iterable[Case]:
        """The same limit, and one that keeps its ratio to the largest norm."""
        yield after
        old, new = (self._norms(case, case.first, setting).max() for case in (before, after))
        if 0 < (limit := float(before.parameters[self.sets_norm] * new / old)) < inf and new != old:
            yield after.with_parameters(**{self.sets_norm: limit})

    def open_questions(self, setting: Setting) -> Iterator[tuple[str, Case, Mode]]:
        question = f"the gradient at the limit: [[3, 4]], {self.sets_norm}=5, cotangent=[[1, 0.5]]"
        yield question, self.scaled_to(setting, [[3, 4]], 5.0), "reverse"

    def own_properties(self) -> Iterator[Property]:
        def spares_small_slices(setting: Setting) -> bool:
            return setting.convention.rescale == "above"

        law = partial(Property, follows=("accuracy",), corollary=True)
        yield law("bounded", "no slice ends above maxnorm, beyond its budget", self.is_bounded)
        law = partial(law, applies=spares_small_slices)
        meaning = "a second pass changes nothing, beyond its budget"
        yield law("idempotent", meaning, self.is_idempotent, every=3)
        yield law(
            "exact_below_limit", "slices below maxnorm keep their bits", self.keeps_small_slices
        )
        yield Property(
            "legal_slices",
            "where every slice is rescaled, eps does not move those below maxnorm",
            self.spares_legal_slices,
            "warning",
            applies=lambda setting: not spares_small_slices(setting) and setting.convention.eps > 0,
            cases=self.near_eps,
            needs=("runs", "signature"),
            shrinks=False,
        )

    def _norms(self, case: Case, array: Array, setting: Setting) -> Array:
        axes = self.geometry(case, setting.convention).reduced(self.first)
        return norms(wide(array), case.parameters.get("p", 2), axes)

    def is_bounded(self, trial: Trial) -> Judged:
        modest(trial)
        case, setting = trial.case, trial.setting
        p, maxnorm = case.parameters.get("p", 2), self.limit(case)
        if maxnorm == inf:
            raise NotJudged
        axes = self.geometry(case, setting.convention).reduced(self.first)
        excess = np.maximum(self._norms(case, trial.result(), trial.setting) - maxnorm, 0)
        budget = self._norms(case, trial.expected()[0].budget, trial.setting)
        budget += own_error(case.first, axes) * maxnorm
        judged = within(
            trial.call(),
            "the norm's excess over maxnorm",
            excess,
            Expected(np.zeros_like(excess), budget),
            f"np.maximum({norms_source('wide(results[0])', p, axes)} - {maxnorm!r}, 0)",
        )
        would_fail = self._norms(case, case.first, trial.setting) > maxnorm + budget
        return replace(judged, informative=bool(would_fail.any()))

    def is_idempotent(self, trial: Trial) -> Judged:
        modest(trial)
        case, convention = trial.case, trial.setting.convention
        y, maxnorm = trial.result(), case.parameters[self.sets_norm]
        again = trial.on(case.with_first(y))
        if (
            not maxnorm
            or y.dtype != case.first.dtype
            or not self.in_range(again.case, trial.setting)
        ):
            raise NotJudged
        # The first pass may end this far above maxnorm, and the second then takes that off.
        excess = self._norms(case, trial.expected()[0].budget, trial.setting)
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
        modest(trial)
        (right,), x = trial.expected(), trial.case.first
        kept = (right.budget == 0) & (right.value == x.astype(np.float64))
        untouched = Expected(np.where(kept, right.value, 0), np.where(kept, 0, inf))
        name = "an element of a slice below maxnorm"
        return within(trial.call(), name, trial.result(), untouched, "wide(results[0])")


class Renorm(NormLimit):
    name = "renorm"
    meaning = "slices with ‖x‖ₚ > maxnorm are scaled to it; the others keep their bits"
    oracle = renorm.ORACLE
    arguments = {
        "x": Tensor(ALONG_DIM),
        "p": Option([2.0, inf, 1.0, 3.0, 1.5], POSITIVE, invalid=[0.0, -1.0]),
        "dim": Dim(),
        "maxnorm": replace(LIMIT, choices=[1.0, 0.0]),
    }
    slices = staticmethod(by_dim)
    keys: tuple[str, ...] = ("eps", "eps_mode", "axis", "min_rank", "rescale")

    def open_questions(self, setting: Setting) -> Iterator[tuple[str, Case, Mode]]:
        for where, row, p, maxnorm in (
            ("at the limit", [3, 4], 2.0, 5.0),
            ("at a tie", [4, 4], inf, 1.0),
            ("at a zero element", [0, 4], 1.0, 1.0),
        ):
            question = f"the gradient {where}: x=[{row}], p={p:g}, maxnorm={maxnorm:g}"
            case = self.example(setting, [row], p=p, maxnorm=maxnorm)
            yield f"{question}, cotangent=[[1, 0.5]]", case, "reverse"
