"""The declarations of fans, gains and the prior bias: functions that return Python numbers."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from math import log
from typing import Any

import numpy as np

from weightcheck.impls.interface import Call, Mode, Operand, Reply
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.initializers import NONLINEARITIES, fans, gain_of, prior_bias
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.basic import refuses, runs
from weightcheck.properties.initializers.operation import MATRICES, Shape
from weightcheck.properties.initializers.undefined import nan_kept
from weightcheck.properties.operation import Operation, Property
from weightcheck.properties.outcomes import Judged, NotJudged, Violation, within
from weightcheck.properties.trial import Trial

STEPS = 6  # roundings in the longest way to write any of these


class Numbers(Operation):
    """The cases are few and already small, so nothing shrinks."""

    arguments: tuple[str, ...] = ()

    @abstractmethod
    def right(self, case: Case, setting: Setting) -> tuple[Any, float]:
        """The value, and the size that its rounding errors are relative to."""

    @abstractmethod
    def refusals(self) -> Iterator[Property]: ...

    def case(self, setting: Setting, *values: Any, shape: Shape = (0,)) -> Case:
        tensor = np.zeros(shape, setting.format.dtype)
        return Case({"tensor": tensor}, dict(zip(self.arguments, values, strict=True)))

    def is_valid(self, case: Case, setting: Setting) -> bool:
        return True

    def in_range(self, case: Case, setting: Setting) -> bool:
        return True

    def validated(self, case: Case, setting: Setting, valid: bool) -> Case:
        self.call(case, setting, "value")
        if valid:
            self.right(case, setting)
        return case

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        inputs = () if self.arguments else (Operand("tensor", case.first),)
        return Call(
            mode, inputs, tuple((k, case.parameters[k]) for k in self.arguments), plain=True
        )

    @cached_property
    def properties(self) -> Sequence[Property]:
        return [
            Property("runs", "the call returns", runs),
            Property(
                "accuracy",
                "each element is within its error budget",
                self.is_accurate,
                conventional=True,
                decisive=True,
            ),
            *self.refusals(),
        ]

    def is_accurate(self, trial: Trial) -> Judged:
        if not isinstance(reply := trial.answer(), Reply):
            raise NotJudged
        value, size = self.right(trial.case, trial.setting)
        right, observed = np.array(value, float), reply.results[0].values
        if observed is None or observed.shape != right.shape:
            message = f"the result is not {'a pair of numbers' if right.shape else 'a number'}"
            raise Violation(
                "type",
                message,
                trial.call(),
                f"assert np.array(result, float).shape == {right.shape} and result is not None",
            )
        budget = np.full(right.shape, STEPS * trial.setting.format.accumulator.roundoff * size)
        return within(
            trial.call(), "the result", observed, Expected(right, budget), "np.array(result, float)"
        )


class Fans(Numbers):
    name, signature, meaning, keys = "fans", "f(weight)", "(fan_in, fan_out)", ("fan_layout",)

    def right(self, case: Case, setting: Setting) -> tuple[Any, float]:
        return fans(case.first.shape, setting.convention.fan_layout), 0

    def cases(self, setting: Setting) -> Iterator[Case]:
        return (self.case(setting, shape=shape) for shape in ((1, 2), (1, 2, 3), *MATRICES))

    def refusals(self) -> Iterator[Property]:
        yield refuses("invalid_rank", "a shape of rank 1", lambda s: [self.case(s, shape=(5,))])


class Gain(Numbers):
    name, signature, meaning = "gain", "f(nonlinearity, slope)", "the gain; slope may be None"
    arguments = ("nonlinearity", "slope")

    def right(self, case: Case, setting: Setting) -> tuple[Any, float]:
        gain = float(gain_of(**case.parameters))
        return gain, gain

    def cases(self, setting: Setting) -> Iterator[Case]:
        yield from (
            self.case(setting, name, slope) for slope in (None, 0.2) for name in NONLINEARITIES
        )
        yield from (self.case(setting, "leaky_relu", slope) for slope in (0, 0.0, 0.01, 0.5, 1))

    def refusals(self) -> Iterator[Property]:
        yield refuses(
            "invalid_nonlinearity",
            "an unknown nonlinearity",
            lambda s: [self.case(s, "wobbly", None)],
        )
        yield refuses(
            "invalid_slope", "a boolean slope", lambda s: [self.case(s, "leaky_relu", True)]
        )
        yield nan_kept(lambda s: self.case(s, "leaky_relu", 0.2), ["slope"])


class PriorBias(Numbers):
    name, signature, meaning, arguments = "prior_bias", "f(p)", "−log((1−p)/p)", ("p",)

    def right(self, case: Case, setting: Setting) -> tuple[Any, float]:
        p = case.parameters["p"]
        return float(prior_bias(p)), 1 / (1 - p) - log(p) - log(1 - p)

    def cases(self, setting: Setting) -> Iterator[Case]:
        return (
            self.case(setting, p) for p in (0.01, 0.1, 0.25, 0.3, 0.5, 0.6, 0.9, 0.99, 1e-3, 1e-6)
        )

    def refusals(self) -> Iterator[Property]:
        yield refuses("invalid_probability", "a p above 1", lambda s: [self.case(s, 1.5)])
        yield nan_kept(lambda s: self.case(s, 0.5), ["p"])


FORMULAS = (Fans(), Gain(), PriorBias())
