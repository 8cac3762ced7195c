"""The declarations of the initializers that draw nothing."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import cycle
from math import prod
from typing import Any, Protocol, cast

import numpy as np

from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks import claims
from weightcheck.properties.initializers.drawing import basics, can_be_read, courtesies, parts
from weightcheck.properties.initializers.operation import Initializer, Shape, blank
from weightcheck.properties.initializers.undefined import nan_kept
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Pass, Property
from weightcheck.properties.outcomes import Judged, Violation, within
from weightcheck.properties.trial import Trial

VALUES = (0.1, -3.7, 0.0, 1 / 3, 2.0**-12, 1000.5, -1.0, 1.0)


class HasValues(Protocol):
    def right(self, case: Case) -> Array: ...


def is_filled(trial: Trial, views: bool = False) -> Judged:
    can_be_read(trial)
    format, observed = trial.setting.format, next(parts(trial, views))[0]
    right = np.broadcast_to(cast(HasValues, trial.operation).right(trial.case), observed.shape)
    # A number that the format holds must be kept. Any other may be rounded twice on its way.
    budget = np.where(format.round(right).astype(float) == right, 0, format.ulp(right))
    judged = within(
        trial.call(views=views), "the result", observed, Expected(right, budget), "x[0]"
    )
    return Judged(budget_used=judged.budget_used)


class Fill(Initializer):
    def __init__(self, name: str, meaning: str, value: float | None = None) -> None:
        self.name, self.meaning, self.value = name, meaning, value
        self.keywords = {"constant": ("val",), "vector": ("vector",)}.get(name, ())

    def right(self, case: Case) -> Array:
        return np.array(case.parameters[self.keywords[0]] if self.keywords else self.value, float)

    def case(self, setting: Setting, shape: Shape, value: float = 0.1, **how: Any) -> Case:
        keywords: Mapping[str, Any] = dict.fromkeys(
            self.keywords, setting.domain.fit("val", value, sum(shape))
        )
        shape = self.fitted(shape, setting)
        if self.name == "vector":
            shape = (prod(shape),)
            keywords = {"vector": [significant(value + k / 7, 6) for k in range(shape[0])]}
        return blank(setting, shape, keywords, **how)

    def domain_keys(self, setting: Setting) -> Mapping[str, Sequence[Any]]:
        keys = super().domain_keys(setting)
        return {"views": keys["views"]} if self.name == "vector" else keys

    def domain_value(self, key: str, value: Any) -> Any:
        return float(value)

    def unseeded(self, setting: Setting) -> Iterator[Case]:
        for (shape, layout), value in zip(self.shapes(), cycle(VALUES)):
            yield self.case(setting, shape, value, layout=layout)
        if self.name != "vector":
            yield self.case(setting, (1021, 1027))

    def passes(self, setting: Setting) -> Sequence[Pass]:
        def smaller(case: Case, _: Violation) -> Iterator[Case]:
            for shape in ((1,), (2,), (2, 2)):
                value, layout = float(self.right(case).flat[0]), case.layouts.get("tensor")
                yield self.case(setting, shape, value, layout=layout)

        return [smaller]

    @cached_property
    def properties(self) -> Sequence[Property]:
        runs, signature, views = basics(is_filled)
        accuracy = Property(
            "accuracy", "each element is within its error budget", is_filled, decisive=True
        )
        warnings = courtesies(self.case)
        if self.keywords:
            warnings.append(nan_kept(lambda setting: self.case(setting, (2, 3)), self.keywords))
        return [runs, signature, accuracy, views, *claims.properties(self), *warnings]


FILLS = (
    Fill("zeros", "0", 0.0),
    Fill("ones", "1", 1.0),
    Fill("constant", "val"),
    Fill("vector", "a list's values, in a tensor of rank 1"),
)
