"""The declaration of an embedding lookup with max-norm."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from weightcheck.impls.interface import Call, Mode, Operand
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.oracles.ops.layers import exactly
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.basic import nan_kept
from weightcheck.properties.operation import Pass, Property
from weightcheck.properties.ops.renorm import Renorm
from weightcheck.properties.outcomes import Judged, NotJudged, Violation
from weightcheck.properties.shrinking import complexity
from weightcheck.properties.spec.arguments import Tensor
from weightcheck.properties.spec.geometry import PER_SLICE
from weightcheck.properties.stateful.operation import RUNS, facts_of, is_right, on_views, operand
from weightcheck.properties.stateful.renormed import Renormed
from weightcheck.properties.trial import Trial

# How often each row is looked up, by turns. As an array beside the table, it shrinks with it.
LOOKUPS = (1, 0, 2, 1, 0, 1, 3)


def indices_of(case: Case) -> Array:
    """Unsorted, with repeats apart, and as a matrix where they fill one."""
    counts = case.arrays["lookups"].ravel().astype(int)
    indices = np.concatenate([np.flatnonzero(counts > k)[::-1] for k in range(counts.max())])
    return indices.reshape(2, -1) if len(indices) > 2 and len(indices) % 2 == 0 else indices


class Table(Renorm):
    """What is shrunk."""

    arguments = {**Renorm.arguments, "lookups": Tensor(PER_SLICE)}


class EmbeddingMaxNorm(Renormed):
    name = "embedding_max_norm"
    signature = "f(table, indices, p, maxnorm)"
    meaning = "the rows that are looked up are renormed in the table, and returned"
    keys = ("eps", "eps_mode", "rescale")
    scenario = "embedding_scenario"
    renorm = Renorm()

    @cached_property
    def properties(self) -> Sequence[Property]:
        return (
            RUNS,
            Property(
                "accuracy",
                "each element is within its error budget",
                self.limits_rows,
                conventional=True,
                decisive=True,
            ),
            Property(
                "result",
                "the result holds the limited rows, in the order of the indices",
                self.returns_rows,
                follows=("accuracy",),
                conventional=True,
            ),
            Property("other_rows", "the other rows keep their bits", self.spares_other_rows),
            Property("indices_unchanged", "the indices are not written to", self.spares_indices),
            on_views(self.limits_rows, self.returns_rows),
            nan_kept(
                self.each_with_nan, lambda _, reply, __: (reply.facts["rows"], 'facts["rows"]')
            ),
            self.refuses_negative_limit(),
        )

    def cases(self, setting: Setting) -> Iterator[Case]:
        for turn, case in enumerate(self.renorm_cases(setting)):
            table = self.renorm.rows(case, setting, case.first)
            first = 0 if setting.framework.compiles else turn  # their number is part of the shape
            lookups = np.resize(np.roll(LOOKUPS, -first), (len(table), 1))
            lookups[-1] += not lookups.any()
            arrays = {"x": np.ascontiguousarray(table), "lookups": setting.format.round(lookups)}
            yield replace(case, arrays=arrays).with_parameters(dim=0)

    def example(self, setting: Setting) -> Case:
        return super().example(setting).with_arrays(lookups=setting.format.round([[1]]))

    def is_valid(self, case: Case, setting: Setting) -> bool:
        lookups = case.arrays["lookups"]
        return bool(
            (case.first.ndim, case.parameters["dim"]) == (2, 0)
            and lookups.shape == (len(case.first), 1)
            and np.isin(lookups.astype(float), LOOKUPS).all()
            and lookups.any()
            and super().is_valid(case, setting)
        )

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        x = operand(case, "x", views)
        return self.playing(
            setting,
            [Operand("table", x.values, x.layout)],
            indices=indices_of(case).tolist(),
            p=case.parameters["p"],
            maxnorm=case.parameters["maxnorm"],
            _layout=x.layout,
        )

    def passes(self, setting: Setting) -> Sequence[Pass]:
        return Table().passes(setting)

    def complexity(self, case: Case, setting: Setting) -> tuple[float, ...]:
        return (*complexity(case, setting.format), indices_of(case).size)

    def limits_rows(self, trial: Trial, views: bool = False) -> Judged:
        right = self.right(trial)
        right = replace(right, budget=np.where(_looked_up(trial), right.budget, np.inf))
        judged = _is_right(trial, views, "a row that was looked up", "table", right)
        return replace(judged, informative=not right.admits(trial.case.first).all())

    def returns_rows(self, trial: Trial, views: bool = False) -> Judged:
        right, indices = self.right(trial), indices_of(trial.case)
        rows = right.rearranged(lambda table: table[indices])
        return _is_right(trial, views, "the result", "rows", rows)

    def spares_other_rows(self, trial: Trial) -> Judged:
        table, others = trial.case.first, ~_looked_up(trial)
        kept = exactly(table)
        if facts_of(trial)["table"].shape != table.shape or not others.any():
            raise NotJudged
        kept = replace(kept, budget=np.where(others, kept.budget, np.inf))
        _is_right(trial, False, "a row that was not looked up", "table", kept)
        return Judged(bool((others & ~self.right(trial).admits(table)).any()))

    def spares_indices(self, trial: Trial) -> Judged:
        given = indices_of(trial.case)
        if facts_of(trial)["indices"] != given.tolist():
            assertion = 'assert facts["indices"] == parameters[0]'
            raise Violation("wrote", "the call changed the indices", trial.call(), assertion)
        return Judged(given.size > 1)


def _looked_up(trial: Trial) -> Any:
    return trial.case.arrays["lookups"].astype(bool)


def _is_right(trial: Trial, views: bool, name: str, key: str, right: Expected) -> Judged:
    observed, call = facts_of(trial, views)[key], trial.call(views=views)
    return is_right(call, name, observed, right, trial.setting.format, f"facts[{key!r}]")
